//! The interfaces and RDMA devices, and the transport that a peer would be reached by.

use std::{collections::BTreeMap, fs, path::Path};

use weft_fi::{
    base::{settings::Settings, stats::Transport},
    os::interfaces,
    transport::rdma::{device::SystemDevice, verbs::Verbs},
};

use super::Report;

/// Says whether RDMA would be used.
pub fn survey(report: &mut Report, settings: &Settings) -> bool {
    let reaches_out = interfaces(report, settings);
    let has_devices = devices(report);
    let network = network_path(report, settings, has_devices);

    if settings.transports.allows(Transport::Shm) {
        report.local_transport = Some(Transport::Shm.name());
        report.ok("local peers", "shm, for this user's processes in this network namespace");
    } else if let Ok((transport, _)) = &network {
        report.local_transport = Some(transport.name());
        report.ok("local peers", format!("{}, as FI_WEFT_TRANSPORTS has no shm", transport.name()));
    }
    match &network {
        Ok(_) if !reaches_out => {
            report.ok("remote peers", "none, as no interface in use leaves the host")
        }
        Ok((transport, why)) => {
            report.remote_transport = Some(transport.name());
            report.ok("remote peers", format!("{}{why}", transport.name()));
        }
        Err(_) if !settings.transports.allows_network() => {
            report.ok("remote peers", "none, as FI_WEFT_TRANSPORTS has only shm");
        }
        Err(why) => report.problem(
            "remote peers",
            format!("none: FI_WEFT_TRANSPORTS has no tcp, and {why}"),
            "add tcp to FI_WEFT_TRANSPORTS, or unset it",
        ),
    }
    matches!(network, Ok((Transport::Verbs, _)))
}

/// Says whether one of those that weft would use leads off the host.
fn interfaces(report: &mut Report, settings: &Settings) -> bool {
    let usable = interfaces::usable(settings.iface.as_ref());
    let offered = usable.as_deref().unwrap_or_default();
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for interface in if_addrs::get_if_addrs().unwrap_or_default() {
        by_name.entry(interface.name.clone()).or_default().push(interface.ip().to_string());
    }
    for (name, addresses) in by_name {
        let role = match offered.iter().position(|address| address.interface == name) {
            Some(0) => "peers try it first",
            Some(_) => "peers may try it",
            None => "not used",
        };
        report.ok("interface", format!("{name} {}; {role}", addresses.join(" ")));
    }
    if let (Err(why), true) = (&usable, settings.transports.allows_network()) {
        let fix = match settings.iface {
            Some(_) => "set it to an interface above, or unset it",
            None => "`ip link set lo up`, or FI_WEFT_TRANSPORTS=shm",
        };
        report.problem("interface", why, fix);
    }
    offered.iter().any(|address| !address.ip.is_loopback())
}

/// Lists every port that the kernel knows, usable or not. Says whether there is any.
fn devices(report: &mut Report) -> bool {
    let children = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| (entry.file_name(), entry.path())).collect::<BTreeMap<_, _>>()
    };
    let devices = children("/sys/class/infiniband".as_ref());
    for (device, folder) in &devices {
        for (number, port) in children(&folder.join("ports")) {
            let [link, state, rate] = ["link_layer", "state", "rate"]
                .map(|file| fs::read_to_string(port.join(file)).unwrap_or_default());
            // The state reads, for example, "4: ACTIVE".
            let state = state.split_whitespace().last().unwrap_or_default().to_lowercase();
            let (device, number) = (device.display(), number.display());
            let found = format!("{device}:{number} {}, {state}, {}", link.trim(), rate.trim());
            report.ok("rdma device", found);
        }
    }
    if devices.is_empty() {
        report.ok("rdma device", "none");
    }
    !devices.is_empty()
}

/// The best transport that leaves the host and the reason, or why RDMA cannot stand in for TCP.
fn network_path(
    report: &mut Report,
    settings: &Settings,
    has_devices: bool,
) -> Result<(Transport, String), String> {
    let allows_tcp = settings.transports.allows(Transport::Tcp);
    let why = match settings.transports.allows(Transport::Verbs).then(|| Verbs::open(settings)) {
        Some(Ok(verbs)) => {
            let port = verbs.port();
            let others = if allows_tcp { "; tcp to hosts without RDMA" } else { "" };
            return Ok((Transport::Verbs, format!(" on {port} ({}){others}", port.address)));
        }
        Some(Err(why)) if has_devices || settings.device.is_some() => {
            report.warning(
                "rdma",
                &why,
                "install rdma-core, `modprobe rdma_ucm`, give an active port's interface an IP \
                 address, and check FI_WEFT_DEVICE and FI_WEFT_IFACE",
            );
            "no RDMA port is usable"
        }
        Some(Err(_)) => "there is no RDMA device",
        None => "FI_WEFT_TRANSPORTS has no verbs",
    };
    if allows_tcp { Ok((Transport::Tcp, format!(", as {why}"))) } else { Err(why.to_owned()) }
}

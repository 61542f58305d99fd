//! Chooses the RDMA port to use, and describes it.

use std::{
    ffi::CStr,
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{
    cm::{Events, Id},
    sys::{self, check, library},
};
use crate::{base::settings::Settings, os::pinning};

/// An active port of an RDMA device, and an IP address on it.
#[derive(Clone, Debug)]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port's number on the device, from 1.
    pub number: u8,
    /// The address that rdma_cm knows it by.
    pub address: IpAddr,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// The path MTU in bytes.
    pub mtu: usize,
    /// The link's speed in bits a second.
    pub speed: u64,
    /// The longest message in bytes.
    pub max_message: usize,
    /// The device's folder in sysfs.
    pub sysfs: PathBuf,
}

impl Port {
    /// The port that `settings` ask for, or else the nearest. The error says why there is none.
    pub fn choose(settings: &Settings) -> Result<Self, String> {
        // Most hosts have no device, and need not pay for opening the libraries.
        if !Path::new("/dev/infiniband/rdma_cm").exists() {
            return Err("there is no RDMA device (/dev/infiniband/rdma_cm is missing)".to_owned());
        }
        sys::load()?;
        let events = Events::new().map_err(|error| format!("cannot open rdma_cm: {error}"))?;
        let interfaces = if_addrs::get_if_addrs().map_err(|error| error.to_string())?;
        let allowed = interfaces.iter().filter(|interface| {
            let wanted = settings.iface.as_ref();
            !interface.is_loopback()
                && wanted.is_none_or(|wanted| wanted.covers(&interface.name, interface.ip()))
        });
        let node = pinning::numa_node();
        allowed
            .filter_map(|interface| Self::at(&events, interface.ip()))
            .filter(|port| settings.device.as_ref().is_none_or(|name| port.is_called(name)))
            .min_by_key(|port| {
                let far = port.numa_node().is_some_and(|other| other != node);
                (far, std::cmp::Reverse(port.speed), port.address.is_ipv6())
            })
            .ok_or_else(|| match (&settings.device, &settings.iface) {
                (Some(name), _) => {
                    format!("FI_WEFT_DEVICE={name:?} names no active port with a usable IP address")
                }
                (None, Some(_)) => "FI_WEFT_IFACE covers no active RDMA port".to_owned(),
                (None, None) => "no active RDMA port has an IP address".to_owned(),
            })
    }

    /// Takes `mlx5_0` or `mlx5_0:1`.
    fn is_called(&self, name: &str) -> bool {
        [self.device.clone(), self.to_string()].iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The active port that has `address`.
    fn at(events: &Events, address: IpAddr) -> Option<Self> {
        let id = Id::bound(events, SocketAddr::new(address, 0), None).ok()?;
        let (context, number) = id.device()?;
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the id keeps the context and its device alive, the output is at least as large
        // as the function expects, and the device's strings are terminated.
        let (device, sysfs) = unsafe {
            let raw = std::ptr::from_ref(context).cast_mut();
            check(library().ibv_query_port(raw, number, (&raw mut attributes).cast())).ok()?;
            let device = &*context.device;
            (CStr::from_ptr(device.name.as_ptr()), CStr::from_ptr(device.ibdev_path.as_ptr()))
        };
        let sysfs = PathBuf::from(sysfs.to_str().ok()?);
        let read = |file| read_line(&sysfs.join(format!("ports/{number}/{file}")));
        // The file reads, for example, "2.5 Gb/sec (1X SDR)".
        let gigabits = read("rate").and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok());
        (attributes.state == sys::IBV_PORT_ACTIVE).then(|| Self {
            device: device.to_string_lossy().into_owned(),
            number,
            address,
            link_layer: read("link_layer").unwrap_or_default(),
            mtu: 128 << attributes.active_mtu,
            speed: (gigabits.unwrap_or(0.0) * 1e9) as u64,
            max_message: attributes.max_msg_sz as usize,
            sysfs: sysfs.clone(),
        })
    }

    /// The NUMA node that the device is attached to.
    pub fn numa_node(&self) -> Option<u32> {
        read_number(&self.sysfs.join("device/numa_node"))
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

/// The number in a file of sysfs.
pub fn read_number<T: FromStr>(path: &Path) -> Option<T> {
    read_line(path)?.parse().ok()
}

fn read_line(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

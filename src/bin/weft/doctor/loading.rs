//! Whether libfabric finds and loads weft, and whether messages then arrive.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use weft_fi::base::{settings::Settings, stats::Transport};

use super::Report;
use crate::{client, locate, mpi::Mpi, record::Record};

const SECONDS_FOR_A_TEST: u32 = 40;
/// Where MPI distributions keep a libfabric of their own, below their prefix.
const BUNDLED: [&str; 3] = ["lib", "opt/mpi/libfabric/lib", "libfabric/lib"];

/// Gives the provider, if there is one that loads.
pub fn provider(report: &mut Report) -> Option<PathBuf> {
    if let Ok(path) = locate::libfabric() {
        report.ok("libfabric", format!("{} at {}", client::core_version(), path.display()));
    }
    let Ok(provider) = locate::provider() else {
        let found =
            format!("no {} beside this command or in libfabric's path", locate::INSTALLED_NAME);
        report.problem("provider", found, "`weft install`");
        return None;
    };
    // libfabric 1.17 drops a provider that fails here without a word.
    // SAFETY: weft runs no code when it is loaded.
    if let Err(error) = unsafe { libloading::Library::new(&provider) } {
        report.problem("provider", error, "build it on this system, and repeat `weft install`");
        return None;
    }
    let same = |folder: &PathBuf| folder.canonicalize().ok().as_deref() == provider.parent();
    let reach = if locate::searched_folders().iter().any(same) {
        "where libfabric looks"
    } else {
        "found through `weft run`, or with its folder in FI_PROVIDER_PATH"
    };
    report.ok("provider", format!("{}, {reach}", provider.display()));
    Some(provider)
}

/// Gives the MPI's own libfabric, if it brings one.
pub fn mpi(report: &mut Report) -> Option<PathBuf> {
    let Some(launcher) = ["mpirun", "mpiexec"].into_iter().find_map(locate::program) else {
        report.ok("mpi", "no mpirun or mpiexec on PATH");
        return None;
    };
    match Mpi::of_launcher(launcher.as_os_str()) {
        Some(mpi) => report.ok("mpi", format!("{mpi} at {}", launcher.display())),
        None => report.warning(
            "mpi",
            format!("{} is not Open MPI, MPICH or Intel MPI", launcher.display()),
            "turn on its libfabric (OFI) transport yourself; `weft run` does the rest",
        ),
    }
    let prefix = launcher.canonicalize().ok()?.parent()?.parent()?.to_owned();
    let bundled = |folder| prefix.join(folder).join("libfabric.so.1").canonicalize().ok();
    let bundled = BUNDLED.into_iter().find_map(bundled)?;
    (locate::libfabric().ok()? != bundled).then_some(bundled)
}

/// Tests each transport that would be used, and then the MPI's own libfabric.
pub fn self_tests(report: &mut Report, settings: &Settings, provider: &Path, mpis: Option<&Path>) {
    const CHECK: &str = "self-test";
    const FIX: &str = "`FI_LOG_LEVEL=info weft self-test` shows how far it gets";
    let chosen = [report.local_transport, report.remote_transport];
    for transport in Transport::ALL {
        let is_fallback = transport == Transport::Tcp && settings.transports.allows(transport);
        if is_fallback || chosen.contains(&Some(transport.name())) {
            match self_test(provider, "FI_WEFT_TRANSPORTS", transport.name().as_ref()) {
                Ok(found) => report.ok(CHECK, found),
                Err(error) => report.problem(CHECK, format!("{}: {error}", transport.name()), FIX),
            }
        }
    }
    let Some(libfabric) = mpis else { return };
    match self_test(provider, "LD_PRELOAD", libfabric) {
        Ok(_) => report.ok("mpi's libfabric", format!("{} loads weft", libfabric.display())),
        Err(error) => report.problem(
            "mpi's libfabric",
            format!("{}: {error}", libfabric.display()),
            "weft needs libfabric 1.17 or later; put such a one first in LD_LIBRARY_PATH",
        ),
    }
}

/// Runs in a process of its own, so that a crash or a hang is a finding like any other.
fn self_test(provider: &Path, variable: &str, value: &Path) -> Result<String> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["self-test", "--size", "256k", "--messages", "10"]);
    command.env("FI_PROVIDER_PATH", locate::provider_path(provider)?).env("FI_WEFT_STATS", "1");
    let set_alarm = || {
        nix::unistd::alarm::set(SECONDS_FOR_A_TEST);
        Ok(())
    };
    // SAFETY: the closure makes one system call and nothing else.
    let output = unsafe { command.env(variable, value).pre_exec(set_alarm) }.output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let (records, prose): (Vec<_>, Vec<_>) =
        stderr.lines().partition(|line| Record::parse(line).is_some());
    if !output.status.success() {
        let causes = prose.iter().map(|line| line.trim_start_matches("weft: "));
        bail!("{} ({})", causes.collect::<Vec<_>>().join("; "), output.status);
    }
    let carrier = |line| Some(Record::parse(line)?.about("transport")?.to_owned());
    let carrier = records.into_iter().find_map(carrier).context("weft counted no traffic")?;
    Ok(format!("checked messages arrived over {carrier}"))
}

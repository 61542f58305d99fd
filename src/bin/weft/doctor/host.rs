//! The limits and permissions of this process, which a job started from here inherits.

use std::{
    env, fs,
    io::{self, IoSliceMut},
    os::unix::process::CommandExt,
    process::Command,
};

use indicatif::HumanBytes;
use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::getpid,
};
use rustix::process::{Resource, getrlimit};
use weft_fi::{base::settings::Settings, os::pinning};

use super::Report;

/// Below this, the registration cache holds few of an ordinary job's buffers.
const AMPLE_LOCKED_MEMORY: usize = 1 << 30;
const AMPLE_DESCRIPTORS: u64 = 4096;

pub fn locked_memory(report: &mut Report, uses_rdma: bool) {
    const CHECK: &str = "locked memory";
    let Some(limit) = pinning::limit() else { return report.ok(CHECK, "no limit") };
    let shown = HumanBytes(limit as u64);
    if !uses_rdma {
        report.ok(CHECK, format!("{shown}, which matters only to RDMA"));
    } else if limit >= AMPLE_LOCKED_MEMORY {
        report.ok(CHECK, shown);
    } else {
        report.warning(
            CHECK,
            format!("{shown}; past it, RDMA transfers are copied or stay on TCP"),
            "`ulimit -l unlimited`; if that is refused, add `* - memlock unlimited` to \
             /etc/security/limits.conf and log in again",
        );
    }
}

pub fn descriptors(report: &mut Report) {
    const CHECK: &str = "descriptors";
    let limits = getrlimit(Resource::Nofile);
    let (soft, hard) = (limits.current.unwrap_or(u64::MAX), limits.maximum.unwrap_or(u64::MAX));
    let found = format!("{soft} for a process; each peer that it talks to takes at least one");
    if soft >= AMPLE_DESCRIPTORS {
        report.ok(CHECK, found);
    } else if hard >= AMPLE_DESCRIPTORS {
        report.warning(CHECK, found, &format!("for large jobs, `ulimit -n {hard}`"));
    } else {
        report.warning(CHECK, found, "for large jobs, raise nofile in /etc/security/limits.conf");
    }
}

pub fn cross_process_copy(report: &mut Report, settings: &Settings) {
    const CHECK: &str = "cross-process copy";
    const COST: &str = "large local messages are copied twice";
    if !settings.cross_process_copy {
        return report.ok(CHECK, format!("off by FI_WEFT_CROSS_PROCESS_COPY; {COST}"));
    }
    let Err(error) = let_a_child_read() else { return report.ok(CHECK, "allowed") };
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let fix = match yama.trim() {
        "1" | "2" => "`sudo sysctl kernel.yama.ptrace_scope=0`",
        "3" => "set kernel.yama.ptrace_scope=0 in /etc/sysctl.conf, and reboot",
        _ => "allow process_vm_readv and process_vm_writev; in Docker, `--cap-add SYS_PTRACE`",
    };
    report.warning(CHECK, format!("refused: {error}; {COST}"), fix);
}

/// A parent may read its child where ranks may not read each other, so this goes the other way.
fn let_a_child_read() -> io::Result<()> {
    static TARGET: u8 = 0;
    let (parent, remote) = (getpid(), [RemoteIoVec { base: (&raw const TARGET).addr(), len: 1 }]);
    let read = move || {
        process_vm_readv(parent, &mut [IoSliceMut::new(&mut [0])], &remote)?;
        Ok(())
    };
    let mut child = Command::new(env::current_exe()?);
    // SAFETY: the closure makes one system call and nothing else.
    unsafe { child.arg("--version").pre_exec(read) }.output().map(drop)
}

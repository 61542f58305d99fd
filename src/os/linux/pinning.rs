//! Memory that a device holds on to.

use std::io;

use memmap2::{Advice, MmapMut};
use rustix::process::{Resource, getrlimit};

/// How many bytes the process may pin; `None` if there is no limit.
pub fn limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current.and_then(|bytes| bytes.try_into().ok())
}

/// Adds the limit and the amount to an error from pinning `needed` bytes, if the limit may be
/// its cause.
pub fn explain(error: io::Error, needed: usize) -> io::Error {
    let (Some(libc::ENOMEM | libc::EPERM), Some(limit)) = (error.raw_os_error(), limit()) else {
        return error;
    };
    let (needed, limit) = (needed.div_ceil(1024), limit / 1024);
    let text = format!("cannot lock {needed} KiB more; RLIMIT_MEMLOCK (ulimit -l) is {limit} KiB");
    io::Error::new(io::ErrorKind::OutOfMemory, text)
}

/// The NUMA node that this thread runs on, and so takes its pages from.
pub fn numa_node() -> u32 {
    let (mut cpu, mut node) = (0u32, 0u32);
    // SAFETY: the call fills two integers, and ignores its last argument.
    unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0usize) };
    node
}

/// Pages for a device to use, which a `fork` neither copies nor shares.
pub fn allocate(len: usize) -> io::Result<MmapMut> {
    let pages = MmapMut::map_anon(len)?;
    pages.advise(Advice::DontFork)?;
    Ok(pages)
}

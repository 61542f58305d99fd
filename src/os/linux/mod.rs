//! The Linux side.

pub mod fork;
pub mod heap;
mod mappings;
pub mod monitor;
pub mod numa;
pub mod pinning;
pub mod poll;
pub mod process;
pub mod shared;
pub mod shares;
pub mod socket;
pub mod thread;
pub mod udp;
pub mod unmaps;

use std::io;

use rustix::process::{Resource, getrlimit};

/// `AF_INET` and `AF_INET6`.
pub(super) const IP_FAMILIES: [u16; 2] = [libc::AF_INET as u16, libc::AF_INET6 as u16];

/// Whether `error` says that this process or host has run out of something.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS))
}

/// The text of `error`, with the limit behind it where there is one.
pub fn explain(error: &io::Error) -> String {
    match (error.raw_os_error(), getrlimit(Resource::Nofile).current) {
        (Some(libc::EMFILE), Some(limit)) => {
            format!(
                "{error}; RLIMIT_NOFILE is {limit}, and each peer takes one (raise it with ulimit -n)"
            )
        }
        _ if error.kind() == io::ErrorKind::OutOfMemory && error.get_ref().is_none() => {
            let limits = [
                (Resource::As, "RLIMIT_AS (ulimit -v)"),
                (Resource::Data, "RLIMIT_DATA (ulimit -d)"),
            ];
            let named = limits.into_iter().filter_map(|(resource, name)| {
                Some(format!("; {name} is {} KiB", getrlimit(resource).current? / 1024))
            });
            error.to_string() + &named.collect::<String>()
        }
        _ => error.to_string(),
    }
}

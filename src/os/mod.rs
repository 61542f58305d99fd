//! What depends on the operating system.

pub mod atomics;
pub mod biased;
pub mod fork;
pub mod interfaces;
mod mappings;
pub mod numa;
pub mod pinning;
pub mod poll;
pub mod process;
pub mod shared;
pub mod shares;
pub mod sockaddr;
pub mod socket;
pub mod thread;
pub mod udp;
pub mod unmaps;

use std::io;

use rustix::process::{Resource, getrlimit};

/// Unguessable bytes.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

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
        _ => error.to_string(),
    }
}

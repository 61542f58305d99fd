//! What depends on the operating system. `linux/` and `windows/` offer the same names, but for
//! the features that only Linux has.

mod arrival;
pub mod atomics;
pub mod biased;
pub mod cpu;
pub mod interfaces;
#[cfg(unix)]
mod linux;
pub mod named;
mod place;
pub mod sockaddr;
mod span;
#[cfg(windows)]
mod windows;

pub use arrival::Arrival;
#[cfg(unix)]
pub use linux::*;
#[cfg(windows)]
pub use windows::*;

/// Unguessable bytes.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

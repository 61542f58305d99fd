//! What a UDP socket tells of the bytes that it has received.

use std::net::SocketAddr;

/// A datagram, or a train of them.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The sender.
    pub from: SocketAddr,
    /// The whole length, even if less was stored.
    pub len: usize,
    /// The length of each datagram but the last.
    pub segment: usize,
}

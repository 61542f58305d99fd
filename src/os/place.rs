//! The addresses of stream sockets.

use std::net::SocketAddr;

/// Where a socket listens or connects.
#[derive(Clone, Debug)]
pub enum Place {
    /// A TCP address.
    Network(SocketAddr),
    /// A name on this host, which vanishes with its socket.
    Local(String),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Network(address) => address.fmt(f),
            Self::Local(name) => write!(f, "@{name}"),
        }
    }
}

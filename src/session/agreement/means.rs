//! What each side can carry data with, and what follows for the two of them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{
    base::stats::Transport,
    os,
    session::{Observer, Sessions, handshake::Failure},
    transport::{network::Plan, rdma::Token},
};

/// One side's transports, as they travel.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Means {
    /// Whether its settings let this connection, or the memory passed over it, carry data.
    is_usable: u16,
    /// Where its RDMA device listens. The port is 0 if it has none.
    port: u16,
    ip: [u8; 16],
    /// What it wants to be shown there.
    token: Token,
}

impl Means {
    fn rdma(&self) -> Option<SocketAddr> {
        (self.port != 0).then(|| (Ipv6Addr::from(self.ip).to_canonical(), self.port).into())
    }

    /// Whether anything can carry data between the two.
    pub fn reaches(&self, theirs: &Self) -> bool {
        (self.is_usable != 0 && theirs.is_usable != 0) || (self.port != 0 && theirs.port != 0)
    }

    /// How to move up to RDMA, if both have it. The side that `decides` has its link first, so it
    /// is the one that accepts.
    pub fn plan(&self, theirs: &Self, decides: bool) -> Option<Plan> {
        let target = self.rdma().and(theirs.rdma())?;
        Some(Plan {
            target: (!decides).then_some(target),
            token: if decides { self.token } else { theirs.token },
            allows_tcp: self.is_usable != 0 && theirs.is_usable != 0,
        })
    }
}

impl<H: Observer> Sessions<H> {
    /// This side's means, for a connection within the host or over TCP.
    pub(super) fn means(&mut self, is_local: bool) -> Means {
        if is_local {
            return Means { is_usable: 1, ..Means::new_zeroed() };
        }
        let is_usable = self.settings.transports.allows(Transport::Tcp);
        let none = Means { is_usable: is_usable.into(), ..Means::new_zeroed() };
        match self.links.network.rdma_address(&self.settings) {
            Ok(address) => {
                let ip = match address.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                    IpAddr::V6(ip) => ip,
                };
                Means { port: address.port(), ip: ip.octets(), token: os::random(), ..none }
            }
            // Most hosts have no RDMA, so only a user who has named a device is warned.
            Err(why) if is_usable && self.settings.device.is_some() => {
                self.links.network.explain_tcp(&why);
                none
            }
            Err(why) => {
                tracing::debug!("no RDMA: {why}");
                none
            }
        }
    }

    /// Why this side's means do not reach a peer's.
    pub(super) fn lack_of_means(&mut self) -> Failure {
        if self.settings.transports.allows(Transport::Tcp) {
            return Failure::NoTransport;
        }
        let why = self.links.network.rdma_address(&self.settings).err();
        Failure::NoRdma(why.unwrap_or_else(|| "the peer has no RDMA port".to_owned()))
    }
}

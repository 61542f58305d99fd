//! Gives an endpoint its name, and the sockets that make the name reachable.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use super::{Key, Name, Opaque};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        stats::Transport,
    },
    os::{
        self, interfaces,
        socket::{Place, Socket},
    },
    protocol::Token,
    transport::udp::Udp,
};

/// A name, and its listening sockets. Callers wait in their backlogs until they are served.
#[derive(Debug)]
pub struct Binding {
    /// What `fi_getname` gives.
    pub name: Name,
    /// Tells this endpoint from any other, also from an earlier one of the same name.
    pub(super) id: u64,
    pub(super) listeners: Vec<Socket>,
}

impl Binding {
    /// Listens at `source`, or under a new opaque name if that is not a sockaddr.
    pub fn listen(source: Option<&Name>, settings: &Settings) -> Result<Self> {
        let bound = match source {
            Some(Name::Socket(address)) => Self::at(*address, settings),
            _ => Self::opaque(settings),
        };
        Ok(bound.inspect_err(|error| {
            let at = source
                .filter(|name| name.is_complete())
                .map(|name| format!(" at {name}"))
                .unwrap_or_default();
            tracing::error!("cannot listen{at}: {}", os::explain(error));
        })?)
    }

    /// Binds a UDP socket to `source`, with room for `depth` sends to wait.
    pub fn for_datagrams(
        source: Option<&Name>,
        depth: usize,
        settings: &Settings,
    ) -> Result<(Self, Udp<Token>)> {
        let Some(&Name::Socket(address)) = source else { return Err(Error::INVALID) };
        let udp = in_port_range(address, settings, |address| Udp::bind(address, depth, settings));
        let udp = udp.inspect_err(|error| {
            tracing::error!("cannot receive datagrams at {address}: {}", os::explain(error));
        })?;
        let name = reachable(udp.address(), settings)?;
        Ok((Self::silent(Some(&name)), udp))
    }

    /// For an endpoint that only makes or takes one connection.
    pub fn silent(source: Option<&Name>) -> Self {
        let id = new_id();
        let name = source.filter(|name| matches!(name, Name::Socket(_)) || name.is_complete());
        Self {
            name: name.copied().unwrap_or_else(|| Name::Opaque(Opaque::new(id, 0, &[]))),
            id,
            listeners: Vec::new(),
        }
    }

    fn opaque(settings: &Settings) -> io::Result<Self> {
        let (id, mut listeners, mut ips, mut port) = (new_id(), Vec::new(), Vec::new(), 0);
        if settings.transports.allows_network() {
            ips = interfaces::usable(settings.iface.as_ref())?
                .iter()
                .map(|address| address.ip)
                .collect();
            let ip = match ips[..] {
                [only] => only,
                // An IPv6 wildcard takes IPv4 as well.
                _ if ips.iter().any(IpAddr::is_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
                _ => Ipv4Addr::UNSPECIFIED.into(),
            };
            let (listener, bound) = listen_in_range((ip, 0).into(), settings)?;
            port = bound.port();
            listeners.push(listener);
        }
        if settings.transports.allows(Transport::Shm) {
            listeners.push(Socket::listen(&Place::Local(Key::Id(id).local_name()))?);
        }
        Ok(Self { name: Name::Opaque(Opaque::new(id, port, &ips)), id, listeners })
    }

    /// The TCP port is taken even if no network transport may be used, to keep the name unique.
    fn at(address: SocketAddr, settings: &Settings) -> io::Result<Self> {
        let (listener, bound) = listen_in_range(address, settings)?;
        let mut listeners = vec![listener];
        if settings.transports.allows(Transport::Shm) {
            listeners.push(Socket::listen(&Place::Local(Key::Socket(bound).local_name()))?);
        }
        Ok(Self { name: reachable(bound, settings)?, id: new_id(), listeners })
    }
}

/// The name for a socket at `bound`, which may be a wildcard.
fn reachable(mut bound: SocketAddr, settings: &Settings) -> io::Result<Name> {
    if bound.ip().is_unspecified() {
        let usable = interfaces::usable(settings.iface.as_ref())?;
        let ip = usable.iter().map(|address| address.ip).find(|ip| ip.is_ipv4() == bound.is_ipv4());
        bound.set_ip(ip.unwrap_or(if bound.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        }));
    }
    Ok(Name::Socket(bound))
}

fn new_id() -> u64 {
    u64::from_ne_bytes(os::random()).max(1)
}

fn listen_in_range(address: SocketAddr, settings: &Settings) -> io::Result<(Socket, SocketAddr)> {
    in_port_range(address, settings, |address| {
        let socket = Socket::listen(&Place::Network(address))?;
        let bound = socket.address().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok((socket, bound))
    })
}

/// Calls `bind` with `address` or, if that has no port, with each one allowed until one is free.
fn in_port_range<T>(
    address: SocketAddr,
    settings: &Settings,
    bind: impl Fn(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let listen = |port| {
        let mut address = address;
        address.set_port(port);
        bind(address)
    };
    let Some(range) = settings.port_range.clone().filter(|_| address.port() == 0) else {
        return listen(address.port());
    };
    let is_taken = |result: &io::Result<_>| {
        result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
    };
    let full =
        format!("every port of FI_WEFT_PORT_RANGE={}-{} is in use", range.start(), range.end());
    range
        .map(listen)
        .find(|result| !is_taken(result))
        .unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::AddrInUse, full)))
}

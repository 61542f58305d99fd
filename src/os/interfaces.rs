//! This host's IP addresses.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
};

use crate::base::settings::Interface;

/// An address of a network interface.
#[derive(Clone, Debug)]
pub struct Address {
    /// The interface's name.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
}

impl Address {
    /// One of the interface's attributes in sysfs, such as `mtu`.
    pub fn attribute(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(format!("/sys/class/net/{}/{name}", self.interface));
        Some(text.ok()?.trim().to_owned())
    }
}

/// The addresses by which peers might reach this host, the likeliest first: the default route's,
/// then IPv4 before IPv6. Loopback counts only if it is asked for or there is nothing else.
pub fn usable(wanted: Option<&Interface>) -> io::Result<Vec<Address>> {
    let mut found = if_addrs::get_if_addrs()?;
    found.retain(|found| match wanted {
        Some(wanted) => wanted.covers(&found.name, found.ip()),
        None => found.is_oper_up() || found.is_loopback(),
    });
    found.retain(|found| !(found.is_link_local() && found.ip().is_ipv6()));
    if found.iter().any(|found| !found.is_loopback()) {
        found.retain(|found| !found.is_loopback());
    }
    if found.is_empty() {
        let why = if wanted.is_some() {
            "no address matches FI_WEFT_IFACE"
        } else {
            "no interface has an address"
        };
        return Err(io::Error::new(io::ErrorKind::AddrNotAvailable, why));
    }
    // An address set aside for documentation, so that only a default route leads there.
    let routed = source_towards((Ipv4Addr::new(203, 0, 113, 1), 9).into());
    found.sort_by_key(|found| (Some(found.ip()) != routed, found.ip().is_ipv6()));
    Ok(found.into_iter().map(|found| Address { ip: found.ip(), interface: found.name }).collect())
}

/// The address that the routes give to traffic for `destination`. Nothing is sent.
pub fn source_towards(destination: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((any_like(destination.ip()), 0)).ok()?;
    socket.connect(destination).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The interface that has `ip`.
pub fn having(ip: IpAddr) -> Option<if_addrs::Interface> {
    let has_it = |found: &if_addrs::Interface| {
        found.ip() == ip.to_canonical() || (found.is_loopback() && ip.to_canonical().is_loopback())
    };
    if_addrs::get_if_addrs().ok()?.into_iter().find(has_it)
}

/// Its name.
pub fn name_of(ip: IpAddr) -> Option<String> {
    having(ip).map(|interface| interface.name)
}

/// Whether `ip` is one of this host's.
pub fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified() || source_towards((ip, 9).into()) == Some(ip)
}

/// The wildcard address of the same family.
pub fn any_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

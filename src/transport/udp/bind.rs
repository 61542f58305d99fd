//! Makes an endpoint's sockets.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

use crate::{base::settings::Settings, os::udp};

/// Enough that a batch of the largest datagrams leaves in one call.
const SEND_BUFFER: usize = 4 << 20;

fn new_socket(address: IpAddr) -> io::Result<Socket> {
    let domain = if address.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 };
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    udp::ignore_other_groups(&socket, address)?;
    Ok(socket)
}

/// The socket that an endpoint sends from and receives at. Its multicasts leave by `interface`.
pub fn endpoint(address: SocketAddr, interface: u32, settings: &Settings) -> io::Result<Socket> {
    let socket = new_socket(address.ip())?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    settings.tos.map_or(Ok(()), |class| udp::set_class(&socket, address.ip(), class))?;
    match address.ip() {
        IpAddr::V4(own) => socket.set_multicast_if_v4(&own)?,
        IpAddr::V6(_) => socket.set_multicast_if_v6(interface)?,
    }
    socket.bind(&address.into()).map(|()| socket)
}

/// A socket for the traffic of `group` alone. Every member on the host gets its own copy.
pub fn group(mut group: SocketAddr, interface: u32) -> io::Result<Socket> {
    let socket = new_socket(group.ip())?;
    socket.set_reuse_address(true)?;
    if let SocketAddr::V6(group) = &mut group
        && group.scope_id() == 0
    {
        group.set_scope_id(interface);
    }
    socket.bind(&udp::group_binding(group).into()).map(|()| socket)
}

/// Has `socket` join or leave `group` on the interface that has the address `own` and that index;
/// with a wildcard, on the one that the routes give.
pub fn set_member(
    socket: &Socket,
    group: IpAddr,
    (own, index): (IpAddr, u32),
    joins: bool,
) -> io::Result<()> {
    match (group, own, joins) {
        (IpAddr::V4(group), IpAddr::V4(own), true) => socket.join_multicast_v4(&group, &own),
        (IpAddr::V4(group), IpAddr::V4(own), false) => socket.leave_multicast_v4(&group, &own),
        (IpAddr::V4(_), IpAddr::V6(_), _) => Err(io::ErrorKind::InvalidInput.into()),
        (IpAddr::V6(group), _, true) => socket.join_multicast_v6(&group, index),
        (IpAddr::V6(group), _, false) => socket.leave_multicast_v6(&group, index),
    }
}

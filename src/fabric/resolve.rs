//! Turns the node, service and addresses that `fi_getinfo` is given into names.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use dns_lookup::{AddrFamily, AddrInfoHints, SockType};

use super::negotiate::Query;
use crate::{
    base::{
        error::{self, Error},
        settings::Settings,
        sys,
    },
    os::interfaces,
    session::{Name, Opaque},
};

/// The addresses of an offer.
#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    /// Their format.
    pub format: u32,
    /// Where the endpoint will be.
    pub source: Name,
    /// Where its peer is.
    pub destination: Option<Name>,
}

/// The format of a name.
pub fn format_of(name: &Name) -> u32 {
    match name {
        Name::Opaque(_) => sys::FI_FORMAT_UNSPEC,
        Name::Socket(SocketAddr::V4(_)) => sys::FI_SOCKADDR_IN,
        Name::Socket(SocketAddr::V6(_)) => sys::FI_SOCKADDR_IN6,
    }
}

fn fits(format: u32, ip: IpAddr) -> bool {
    format != if ip.is_ipv4() { sys::FI_SOCKADDR_IN6 } else { sys::FI_SOCKADDR_IN }
}

/// Looks up a host, which may also be given as `fi_av_straddr` prints it, and a service.
/// With no node, the address is the wildcard for a source, and otherwise loopback.
pub fn look_up(
    node: Option<&str>,
    service: Option<&str>,
    format: u32,
    is_source: bool,
) -> Result<SocketAddr, String> {
    let (node, service) = (node.map(str::trim), service.map(str::trim));
    if let Some((_, address)) = node.and_then(|node| node.split_once("://")) {
        return address.parse().map_err(|_| format!("{address:?} is not an address and a port"));
    }
    let family = if format == sys::FI_SOCKADDR_IN6 { AddrFamily::Inet6 } else { AddrFamily::Inet };
    let hints = AddrInfoHints {
        socktype: SockType::Stream.into(),
        address: if node.is_none() { family.into() } else { 0 },
        ..Default::default()
    };
    let what = || {
        format!("node {:?}, service {:?}", node.unwrap_or_default(), service.unwrap_or_default())
    };
    let found = dns_lookup::getaddrinfo(node, service, Some(hints));
    let found = found.map_err(|error| {
        format!("{} cannot be resolved: {}", what(), std::io::Error::from(error))
    })?;
    let found =
        found.flatten().map(|found| found.sockaddr).filter(|address| fits(format, address.ip()));
    let mut address = found
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| format!("{} has no address of that format", what()))?;
    if node.is_none() && is_source {
        address.set_ip(interfaces::any_like(address.ip()));
    }
    Ok(address)
}

/// The addresses that a query asks for, or why there are none.
pub fn addresses(
    query: &Query<'_>,
    settings: &Settings,
    needs_sockaddr: bool,
) -> Result<Addresses, String> {
    let (hints, asked) = (query.hints, query.hints.addr_format);
    let formats = [
        sys::FI_FORMAT_UNSPEC,
        sys::FI_SOCKADDR,
        sys::FI_SOCKADDR_IN,
        sys::FI_SOCKADDR_IN6,
        sys::FI_SOCKADDR_IP,
    ];
    if !formats.contains(&asked) {
        return Err(format!(
            "addr_format {asked} was asked for; weft has its own and the IP sockaddrs"
        ));
    }
    let (mut source, mut destination) = (hints.source, hints.destination);
    if query.node.is_some() || query.service.is_some() {
        let is_source = query.flags & sys::FI_SOURCE != 0;
        let other = if is_source { destination } else { source };
        let format =
            other.filter(|_| asked == sys::FI_FORMAT_UNSPEC).as_ref().map_or(asked, format_of);
        let name = Name::Socket(look_up(query.node, query.service, format, is_source)?);
        *if is_source { &mut source } else { &mut destination } = Some(name);
    }

    let wants_sockaddr = needs_sockaddr || asked != sys::FI_FORMAT_UNSPEC;
    let source = match (source, destination) {
        (Some(Name::Socket(source)), _) => Name::Socket(source),
        (_, Some(Name::Socket(destination))) => Name::Socket(
            (source_for(Some(destination), format_of(&Name::Socket(destination)), settings)?, 0)
                .into(),
        ),
        _ if wants_sockaddr => Name::Socket((source_for(None, asked, settings)?, 0).into()),
        _ => Name::Opaque(Opaque::blank()),
    };
    if matches!(source, Name::Socket(address) if !fits(asked, address.ip())) {
        return Err(format!("{source} is not of addr_format {asked}"));
    }
    Ok(Addresses {
        format: if asked == sys::FI_FORMAT_UNSPEC { format_of(&source) } else { asked },
        source,
        destination,
    })
}

fn source_for(
    destination: Option<SocketAddr>,
    format: u32,
    settings: &Settings,
) -> Result<IpAddr, String> {
    if let Some(routed) =
        destination.filter(|_| settings.iface.is_none()).and_then(interfaces::source_towards)
    {
        return Ok(routed);
    }
    let usable = interfaces::usable(settings.iface.as_ref()).map_err(|error| error.to_string())?;
    let loopback = if format == sys::FI_SOCKADDR_IN6 {
        Ipv6Addr::LOCALHOST.into()
    } else {
        Ipv4Addr::LOCALHOST.into()
    };
    let ips =
        usable.iter().map(|address| address.ip).chain(settings.iface.is_none().then_some(loopback));
    ips.into_iter()
        .find(|&ip| fits(format, ip))
        .ok_or_else(|| format!("FI_WEFT_IFACE has no address of addr_format {format}"))
}

/// The names of `fi_av_insertsym`: each of some consecutive hosts, with each of some consecutive ports.
pub fn symmetric<'a>(
    (node, nodes): (&'a str, usize),
    (service, services): (Option<&'a str>, usize),
    format: u32,
) -> impl Iterator<Item = error::Result<Name>> + 'a {
    (0..nodes).flat_map(move |step| {
        let first = nth_node(node, step)
            .ok_or_else(|| format!("{node:?} does not end in a number"))
            .and_then(|node| look_up(Some(&node), service, format, false));
        let first =
            first.inspect_err(|reason| tracing::warn!("cannot insert an address: {reason}")).ok();
        (0..services).map(move |step| {
            let mut address = first.ok_or(Error::ADDRESS_NOT_AVAILABLE)?;
            address.set_port(
                usize::from(address.port())
                    .saturating_add(step)
                    .try_into()
                    .map_err(|_| Error::INVALID)?,
            );
            Ok(Name::Socket(address))
        })
    })
}

/// The host `step` after `node`, which is an IP address or ends in a number.
fn nth_node(node: &str, step: usize) -> Option<String> {
    let stem = node.trim_end_matches(|c: char| c.is_ascii_digit());
    Some(match node.parse() {
        _ if step == 0 => node.to_owned(),
        Ok(IpAddr::V4(ip)) => {
            Ipv4Addr::from_bits(ip.to_bits().checked_add(step.try_into().ok()?)?).to_string()
        }
        Ok(IpAddr::V6(ip)) => {
            Ipv6Addr::from_bits(ip.to_bits().checked_add(step as u128)?).to_string()
        }
        Err(_) => format!(
            "{stem}{:0width$}",
            node[stem.len()..].parse::<usize>().ok()?.checked_add(step)?,
            width = node.len() - stem.len()
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_count_on_by_address_or_by_their_trailing_number() {
        assert_eq!(nth_node("10.0.0.255", 1).unwrap(), "10.0.1.0");
        assert_eq!(nth_node("fd00::ffff", 2).unwrap(), "fd00::1:1");
        assert_eq!(nth_node("node009", 3).unwrap(), "node012");
        assert_eq!(nth_node("login", 1), None);
    }
}

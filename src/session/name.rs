//! Endpoint names.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use zerocopy::{
    FromBytes, FromZeros, Immutable, IntoBytes,
    byteorder::little_endian::{U16, U64},
};

use crate::os::{self, sockaddr};

/// Starts an opaque name. With the byte after it, it is no sockaddr family in either byte order.
const MAGIC: u8 = 0xe7;
/// The length of an opaque name, and the most that any name takes.
pub const MAX_NAME: usize = size_of::<Opaque>();

/// A name that is also the right to connect.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Opaque {
    magic: u8,
    /// The number of IPv4 addresses, and in the upper four bits of IPv6 ones, which follow them.
    counts: u8,
    port: U16,
    id: U64,
    secret: [u8; 16],
    addresses: [u8; 28],
}

impl Opaque {
    /// A name with a new secret, and with those of `addresses` that fit.
    pub fn new(id: u64, port: u16, addresses: &[IpAddr]) -> Self {
        let mut name =
            Self { port: port.into(), id: id.into(), secret: os::random(), ..Self::blank() };
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for address in addresses {
            match (address, name.addresses.len() - v4.len() - v6.len()) {
                (IpAddr::V4(address), 4..) => v4.extend(address.octets()),
                (IpAddr::V6(address), 16..) => v6.extend(address.octets()),
                _ => {}
            }
        }
        name.counts = ((v4.len() / 4) | (v6.len() / 16) << 4) as u8;
        name.addresses.iter_mut().zip(v4.into_iter().chain(v6)).for_each(|(to, byte)| *to = byte);
        name
    }

    /// What `fi_getinfo` gives as a source address: the format, and no endpoint.
    pub fn blank() -> Self {
        Self { magic: MAGIC, ..Self::new_zeroed() }
    }

    /// The public id.
    pub fn id(&self) -> u64 {
        self.id.get()
    }

    fn places(&self) -> Vec<SocketAddr> {
        let (v4, v6) =
            self.addresses.split_at(self.addresses.len().min(4 * usize::from(self.counts & 15)));
        let v4 = v4.as_chunks::<4>().0.iter().map(|&octets| IpAddr::from(octets));
        let v6 = v6
            .as_chunks::<16>()
            .0
            .iter()
            .take(usize::from(self.counts >> 4))
            .map(|&octets| IpAddr::from(octets));
        v4.chain(v6).map(|ip| SocketAddr::new(ip, self.port.get())).collect()
    }
}

/// What an endpoint is reached by.
#[derive(Clone, Copy)]
pub enum Name {
    /// Admits only those who hold it.
    Opaque(Opaque),
    /// Admits whoever reaches it.
    Socket(SocketAddr),
}

/// The public part of a name. Names with equal keys stand for the same endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// Of an opaque name.
    Id(u64),
    /// Of a sockaddr.
    Socket(SocketAddr),
}

impl Name {
    /// The length of a name that starts with these bytes, if any does.
    pub fn len_of(start: [u8; 2]) -> Option<usize> {
        if start[0] == MAGIC { Some(MAX_NAME) } else { sockaddr::len_of(start) }
    }

    /// Reads a name from the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.first()? {
            &MAGIC => Some(Self::Opaque(Opaque::read_from_prefix(bytes).ok()?.0)),
            _ => sockaddr::decode(bytes).map(Self::Socket),
        }
    }

    /// The reverse of [`Self::decode`].
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Opaque(name) => name.as_bytes().to_vec(),
            Self::Socket(address) => sockaddr::encode(*address),
        }
    }

    /// The length of its bytes.
    pub fn encoded_len(&self) -> usize {
        match self {
            Self::Opaque(_) => MAX_NAME,
            Self::Socket(address) => sockaddr::encode(*address).len(),
        }
    }

    /// Whether it names one endpoint, rather than a format or a host.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Opaque(name) => name.id() != 0,
            Self::Socket(address) => address.port() != 0,
        }
    }

    /// The public part.
    pub fn key(&self) -> Key {
        match self {
            Self::Opaque(name) => Key::Id(name.id()),
            Self::Socket(address) => Key::Socket(*address),
        }
    }

    /// The TCP addresses at which it may be listening, the likeliest first.
    pub fn places(&self) -> Vec<SocketAddr> {
        match self {
            Self::Opaque(name) => name.places(),
            Self::Socket(address) => vec![*address],
        }
    }

    pub(super) fn secret(&self) -> [u8; 16] {
        match self {
            Self::Opaque(name) => name.secret,
            Self::Socket(_) => [0; 16],
        }
    }
}

impl Key {
    /// The name of the socket at which peers on the same host find the endpoint.
    pub(super) fn local_name(&self) -> String {
        match self {
            Self::Id(id) => format!("weft/{id:016x}"),
            Self::Socket(address) => format!("weft/{address}"),
        }
    }
}

/// Shows only the public part.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Opaque(name) => {
                let places: Vec<_> = name.places().iter().map(SocketAddr::to_string).collect();
                let at = if places.is_empty() { "" } else { "@" };
                write!(f, "weft://{:016x}{at}{}", name.id(), places.join(","))
            }
            Self::Socket(address @ SocketAddr::V4(_)) => write!(f, "fi_sockaddr_in://{address}"),
            Self::Socket(address) => write!(f, "fi_sockaddr_in6://{address}"),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn a_name_survives_its_bytes(id: u64, port: u16, ips: Vec<IpAddr>, address: SocketAddr) {
            let address = SocketAddr::new(address.ip(), address.port());
            for name in [Name::Opaque(Opaque::new(id, port, &ips)), Name::Socket(address)] {
                let bytes = name.encode();
                prop_assert_eq!(Name::len_of([bytes[0], bytes[1]]), Some(bytes.len()));
                let decoded = Name::decode(&bytes).unwrap();
                prop_assert_eq!((decoded.key(), decoded.secret(), decoded.places()), (name.key(), name.secret(), name.places()));
                prop_assert!(Name::decode(&bytes[..bytes.len() - 1]).is_none());
            }
            let places = Opaque::new(id, port, &ips).places();
            prop_assert!(places.iter().all(|place| ips.contains(&place.ip()) && place.port() == port));
            prop_assert!(ips.first().is_none_or(|&first| places.contains(&(first, port).into())));
        }

        #[test]
        fn any_bytes_are_a_printable_name_or_none(
            first in prop_oneof![Just(MAGIC), Just(2), Just(10), any::<u8>()],
            second in prop_oneof![Just(0), any::<u8>()],
            rest in prop::collection::vec(any::<u8>(), 0..70),
        ) {
            let bytes = [&[first, second], &rest[..]].concat();
            let name = Name::decode(&bytes);
            prop_assert_eq!(name.is_some(), Name::len_of([first, second]).is_some_and(|len| len <= bytes.len()));
            prop_assert!(name.is_none_or(|name| name.to_string().is_ascii()));
        }
    }
}

//! IP addresses as the bytes of a C `sockaddr`.

use std::net::{SocketAddr, SocketAddrV6};

const V4: u16 = super::IP_FAMILIES[0];
const V6: u16 = super::IP_FAMILIES[1];

/// The length of a sockaddr that starts with these bytes; `None` if it is not an IP address.
pub fn len_of(start: [u8; 2]) -> Option<usize> {
    match u16::from_ne_bytes(start) {
        V4 => Some(16),
        V6 => Some(28),
        _ => None,
    }
}

/// Reads a `sockaddr_in` or `sockaddr_in6` from the start of `bytes`.
pub fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let family = *bytes.first_chunk()?;
    let bytes = bytes.get(..len_of(family)?)?;
    let port = u16::from_be_bytes(*bytes[2..].first_chunk()?);
    Some(match u16::from_ne_bytes(family) {
        V4 => (*bytes[4..].first_chunk::<4>()?, port).into(),
        _ => {
            let scope = u32::from_ne_bytes(*bytes[24..].first_chunk()?);
            SocketAddrV6::new((*bytes[8..].first_chunk::<16>()?).into(), port, 0, scope).into()
        }
    })
}

/// The reverse of [`decode`].
pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = &address.port().to_be_bytes()[..];
    match address {
        SocketAddr::V4(v4) => [&V4.to_ne_bytes(), port, &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            [&V6.to_ne_bytes(), port, &[0; 4], &v6.ip().octets(), &v6.scope_id().to_ne_bytes()]
                .concat()
        }
    }
}

//! Chooses the adapter to use.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    ptr::null_mut,
    slice,
};

use socket2::SockAddr;
use windows_sys::Win32::Networking::WinSock::{SOCKADDR, SOCKET_ADDRESS, SOCKET_ADDRESS_LIST};

use super::{adapter::Adapter, catalog, status::Status, sys::Provider};
use crate::{base::settings::Settings, os::sockaddr};

/// An adapter, and an IP address on it.
#[derive(Clone, Debug)]
pub struct Port {
    /// The provider's number for the adapter.
    pub adapter: u64,
    /// The address that connections know it by.
    pub address: IpAddr,
}

impl Port {
    /// Opens the first adapter that `settings` allow, by an IPv4 address if one has any.
    /// The error says why there is none.
    pub(super) fn open(settings: &Settings) -> Result<(Self, Adapter), String> {
        let providers = catalog::providers()
            .map_err(|error| format!("cannot read the Winsock catalog: {error}"))?;
        if providers.is_empty() {
            return Err("no NetworkDirect provider is installed".to_owned());
        }
        let interfaces = if_addrs::get_if_addrs().map_err(|error| error.to_string())?;
        let mut ports: Vec<_> = providers
            .iter()
            .flat_map(|provider| Self::all(provider).into_iter().map(move |port| (provider, port)))
            .filter(|(_, port)| {
                let interface = interfaces.iter().find(|interface| interface.ip() == port.address);
                let name = interface.map_or("", |interface| &interface.name);
                settings.iface.as_ref().is_none_or(|wanted| wanted.covers(name, port.address))
                    && settings.device.as_ref().is_none_or(|wanted| port.is_called(wanted, name))
            })
            .collect();
        ports.sort_by_key(|(_, port)| port.address.is_ipv6());

        let mut reason = match (&settings.device, &settings.iface) {
            (Some(name), _) => format!("FI_WEFT_DEVICE={name:?} names no NetworkDirect adapter"),
            (None, Some(_)) => "FI_WEFT_IFACE covers no NetworkDirect adapter".to_owned(),
            (None, None) => "no NetworkDirect adapter has an IP address".to_owned(),
        };
        for (provider, port) in ports {
            match Adapter::open(provider, port.adapter) {
                Ok(adapter) => return Ok((port, adapter)),
                Err(error) => reason = format!("cannot use {port}: {error}"),
            }
        }
        Err(reason)
    }

    /// Takes the address, or the name of the interface that has it.
    fn is_called(&self, wanted: &str, interface: &str) -> bool {
        wanted.parse() == Ok(self.address) || wanted.eq_ignore_ascii_case(interface)
    }

    fn all(provider: &Provider) -> Vec<Self> {
        let addresses = addresses(provider).unwrap_or_else(|error| {
            tracing::warn!("a NetworkDirect provider does not list its addresses: {error}");
            Vec::new()
        });
        // A link-local address means nothing to a peer without this host's scope.
        let usable = addresses.into_iter().filter(|address| match address.ip() {
            IpAddr::V4(_) => true,
            IpAddr::V6(address) => !address.is_unicast_link_local(),
        });
        let port = |address: SocketAddr| {
            let mut adapter = 0;
            // SAFETY: the arguments outlive the call.
            let status = with_raw(address, |raw, len| unsafe {
                provider.resolve(raw, len, &raw mut adapter)
            });
            status.check().ok().map(|()| Self { adapter, address: address.ip() })
        };
        usable.filter_map(port).collect()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NetworkDirect adapter {}", self.address)
    }
}

fn addresses(provider: &Provider) -> Result<Vec<SocketAddr>, Status> {
    let (mut words, mut len) = (Vec::<u64>::new(), 0);
    loop {
        words.resize((len as usize).div_ceil(size_of::<u64>()), 0);
        let list: *mut SOCKET_ADDRESS_LIST =
            if words.is_empty() { null_mut() } else { words.as_mut_ptr().cast() };
        // SAFETY: the buffer has `len` bytes, and on success holds the list and its addresses.
        unsafe {
            match provider.addresses(list, &raw mut len).check() {
                Err(Status::BUFFER_OVERFLOW) if len as usize > size_of_val(&*words) => continue,
                status => status?,
            }
            if list.is_null() {
                return Ok(Vec::new());
            }
            let first = (&raw const (*list).Address).cast::<SOCKET_ADDRESS>();
            let entries = slice::from_raw_parts(first, (*list).iAddressCount as usize);
            let decode = |entry: &SOCKET_ADDRESS| {
                let len = entry.iSockaddrLength as usize;
                sockaddr::decode(slice::from_raw_parts(entry.lpSockaddr.cast(), len))
            };
            return Ok(entries.iter().filter_map(decode).collect());
        }
    }
}

/// Lends `address` to `call` as a sockaddr and its length.
pub(super) fn with_raw<T>(address: SocketAddr, call: impl FnOnce(*const SOCKADDR, u32) -> T) -> T {
    let address = SockAddr::from(address);
    call(address.as_ptr().cast(), address.len().cast_unsigned())
}

/// The sockaddr that `fill` stores. It is given the room, and sets the length.
pub(super) fn from_raw(
    fill: impl FnOnce(*mut SOCKADDR, &mut u32) -> Result<(), Status>,
) -> io::Result<SocketAddr> {
    // SAFETY: the storage starts out zeroed, and fits an address of any family.
    let ((), address) =
        unsafe { SockAddr::try_init(|raw, len| Ok(fill(raw.cast(), &mut *len.cast())?)) }?;
    address.as_socket().ok_or(io::ErrorKind::AddrNotAvailable.into())
}

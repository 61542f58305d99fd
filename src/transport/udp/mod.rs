//! Plain UDP for datagram endpoints, with no header of weft's own.
//!
//! [`Udp`] sends, and fills a [`Ring`] of posted receives from its sockets and, where a device
//! allows it, from a raw-packet queue. `docs/datagrams.md` describes what users see.

mod bind;
mod inbound;
mod outbound;
mod raw;
mod ring;
#[cfg(test)]
mod tests;

use std::{
    fmt, io, iter,
    net::SocketAddr,
    sync::Once,
    time::{Duration, Instant},
};

use inbound::Inbound;
use outbound::Outbound;
use raw::RawPath;
pub use ring::{Received, Ring};

use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        stats::Transport,
    },
    memory::{buffer::Buffer, placement::Placement},
    os::{interfaces, numa, poll::Poller},
    transport::rdma::packets::Refusal,
};

/// The longest datagram: what IPv4 can carry.
pub const MAX_DATAGRAM: usize = 65_507;

/// A send that comes later than this after the one before leaves at once.
const PAUSE: Duration = Duration::from_micros(50);
/// While the raw path is busy, the sockets get one poll in this many.
const SOCKET_INTERVAL: u32 = 16;

/// Takes the ends of operations, each known by a `T`.
pub trait Sink<T> {
    /// The kernel has taken a datagram of `len` bytes, or refused it.
    fn sent(&mut self, operation: T, len: usize, outcome: Result<()>);

    /// A receive holds a datagram.
    fn received(&mut self, operation: &T, received: Received);

    /// A receive has ended with no datagram: a multi-receive had too little room for the next
    /// one, or the kernel could not fill the buffer.
    fn released(&mut self, operation: T, outcome: Result<()>);
}

/// Datagrams that reached the host, and never a receive. Laid out as `struct fi_weft_drops`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Drops {
    /// The kernel had no room for them, or found a wrong checksum.
    pub kernel: u64,
    /// The raw-packet queue had no room for them.
    pub device: u64,
    /// Their headers failed the raw path's checks.
    pub malformed: u64,
    /// They still waited when their socket or queue closed.
    pub unread: u64,
}

impl Drops {
    /// All of them.
    pub fn total(&self) -> u64 {
        self.kernel + self.device + self.malformed + self.unread
    }
}

impl fmt::Display for Drops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, device, malformed, unread } = self;
        write!(f, "dropped={} kernel_drops={kernel} device_drops={device} ", self.total())?;
        write!(f, "malformed={malformed} unread={unread}")
    }
}

/// One datagram endpoint's sockets.
///
/// A send leaves at once if it is the first since a poll or a pause; later ones gather into a
/// batch. So whoever sends must poll again soon, for as long as [`Self::has_unsent`].
pub struct Udp<T> {
    own: Inbound,
    outbound: Outbound<T>,
    /// When a send last left within its own call, unless there has been a poll since.
    last_sent: Option<Instant>,
    /// The groups joined, each with its own socket unless `own` hears it.
    groups: Vec<(SocketAddr, Option<Inbound>)>,
    first_socket: usize,
    raw: Option<RawPath>,
    raw_polls: u32,

    address: SocketAddr,
    /// The index of the interface that has the address; 0 for a wildcard.
    interface: u32,
    placement: Placement,
    wants_trains: bool,
    /// Those of sockets and devices that are gone, and those found here.
    drops: Drops,
}

impl<T> Udp<T> {
    /// Binds to `address`, with room for `depth` sends to wait.
    pub fn bind(address: SocketAddr, depth: usize, settings: &Settings) -> io::Result<Self> {
        let interface = interfaces::having(address.ip());
        let node = interface.as_ref().and_then(|found| numa::node_of_interface(&found.name));
        let placement = Placement::new(settings, node);
        let interface = interface.and_then(|found| found.index).unwrap_or(0);
        let socket = bind::endpoint(address, interface, settings)?;
        Ok(Self {
            address: socket.local_addr()?.as_socket().expect("it is an IP socket"),
            outbound: Outbound::new(&socket, depth),
            own: Inbound::new(socket, settings.udp_gro, placement)?,
            last_sent: None,
            groups: Vec::new(),
            first_socket: 0,
            raw: None,
            raw_polls: 0,
            interface,
            placement,
            wants_trains: settings.udp_gro,
            drops: Drops::default(),
        })
    }

    /// Where it receives.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where its memory comes from.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// Also receives through a raw-packet queue of `depth` slots, or says once why not. The
    /// sockets still get what the device does not steer.
    pub fn bypass_kernel(&mut self, depth: usize, settings: &Settings) {
        static NO_DEVICE: Once = Once::new();
        static REFUSED: Once = Once::new();
        let opened = if settings.transports.allows(Transport::Verbs) {
            raw::open(self.address, depth, self.placement, settings)
        } else {
            Err(Refusal::NoDevice("FI_WEFT_TRANSPORTS leaves out verbs".to_owned()))
        };
        match opened {
            Ok((device, flow)) => self.raw = Some(RawPath::new(device, flow)),
            Err(why @ Refusal::NoDevice(_)) => {
                NO_DEVICE.call_once(|| tracing::info!("datagrams come through sockets: {why}"));
            }
            Err(why) => {
                REFUSED.call_once(|| tracing::warn!("datagrams come through sockets: {why}"))
            }
        }
    }

    /// Accepts a send.
    #[inline]
    pub fn send(
        &mut self,
        to: SocketAddr,
        buffer: Buffer,
        Manner { copy, more }: Manner,
        operation: T,
        sink: &mut impl Sink<T>,
    ) -> Result<()> {
        if buffer.len() > MAX_DATAGRAM {
            return Err(Error::MESSAGE_SIZE);
        }
        let gathers =
            more || self.has_unsent() || self.last_sent.is_some_and(|at| at.elapsed() < PAUSE);
        let outcome = self.outbound.push(to, buffer, copy, operation);
        if !gathers || self.outbound.has_whole_batch() {
            self.outbound.flush(&self.own.socket, sink);
            self.last_sent = Some(Instant::now());
        }
        outcome
    }

    /// Whether sends wait for a poll.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.outbound.is_empty()
    }

    /// Sends what waits, and fills receives with one batch from each source. True if there may be
    /// more to receive.
    #[inline]
    pub fn poll(&mut self, ring: &mut Ring<T>, sink: &mut impl Sink<T>) -> bool {
        self.last_sent = None;
        if self.has_unsent() {
            self.outbound.flush(&self.own.socket, sink);
        }
        let found = self.raw.is_some() && self.poll_raw(ring, sink);
        if found && !self.raw_polls.is_multiple_of(SOCKET_INTERVAL) {
            return true;
        }
        found
            | if self.groups.is_empty() {
                self.own.poll(ring, sink)
            } else {
                self.poll_in_turn(ring, sink)
            }
    }

    /// Each socket is first in turn, so that a flood on one starves no other.
    fn poll_in_turn(&mut self, ring: &mut Ring<T>, sink: &mut impl Sink<T>) -> bool {
        let mut found = false;
        self.first_socket = (self.first_socket + 1) % (self.groups.len() + 1);
        let first = self.first_socket;
        self.sockets().skip(first).for_each(|socket| found |= socket.poll(ring, sink));
        self.sockets().take(first).for_each(|socket| found |= socket.poll(ring, sink));
        found
    }

    fn poll_raw(&mut self, ring: &mut Ring<T>, sink: &mut impl Sink<T>) -> bool {
        let Some(raw) = &mut self.raw else { return false };
        self.raw_polls = self.raw_polls.wrapping_add(1);
        raw.poll(ring, sink, &mut self.drops.malformed).unwrap_or_else(|error| {
            let address = self.address;
            tracing::warn!(
                "{address} now receives through its socket: raw packets failed: {error}"
            );
            self.close_raw();
            false
        })
    }

    fn close_raw(&mut self) {
        if let Some(raw) = self.raw.take() {
            self.drops.device += raw.device.missed();
            self.drops.unread += raw.discard();
        }
    }

    fn sockets(&mut self) -> impl Iterator<Item = &mut Inbound> {
        iter::once(&mut self.own).chain(self.groups.iter_mut().filter_map(|group| group.1.as_mut()))
    }

    /// Lets the sockets hold as much as `ring`, after a receive has been posted there.
    #[inline]
    pub fn match_buffers(&mut self, ring: &Ring<T>) {
        self.sockets().for_each(|socket| socket.match_buffer(ring.bytes()));
    }

    /// Starts to receive what is sent to `group`.
    pub fn join(&mut self, group: SocketAddr) -> io::Result<()> {
        if self.groups.iter().any(|(joined, _)| *joined == group) {
            return Err(io::Error::new(io::ErrorKind::AddrInUse, "it has been joined already"));
        }
        let own_hears = self.address.ip().is_unspecified() && self.address.port() == group.port();
        let inbound = (!own_hears).then(|| {
            Inbound::new(bind::group(group, self.interface)?, self.wants_trains, self.placement)
        });
        let inbound = inbound.transpose()?;
        let socket = &inbound.as_ref().unwrap_or(&self.own).socket;
        bind::set_member(socket, group.ip(), (self.address.ip(), self.interface), true)?;
        self.groups.push((group, inbound));
        Ok(())
    }

    /// Undoes [`Self::join`].
    pub fn leave(&mut self, group: SocketAddr) {
        let Some(index) = self.groups.iter().position(|joined| joined.0 == group) else { return };
        let (_, inbound) = self.groups.remove(index);
        let socket = &inbound.as_ref().unwrap_or(&self.own).socket;
        // It fails only if the interface has gone, and the membership with it.
        _ = bind::set_member(socket, group.ip(), (self.address.ip(), self.interface), false);
        if let Some(inbound) = inbound {
            inbound.close(&mut self.drops);
        }
    }

    /// Has `poller` report `key` when a datagram arrives, or with `None` stop.
    pub fn watch(&mut self, poller: &Poller, key: Option<u64>) -> io::Result<()> {
        self.raw.iter().try_for_each(|raw| raw.device.watch(poller, key))?;
        self.sockets().try_for_each(|Inbound { socket, .. }| match key {
            Some(key) => poller.add(socket, key),
            None => Ok(poller.remove(socket)),
        })
    }

    /// Whether datagrams that have left the kernel wait for a receive.
    #[inline]
    pub fn has_staged(&mut self) -> bool {
        self.sockets().any(|socket| socket.has_staged())
    }

    /// Prepares for a sleep on the poller. False if a poll is due instead.
    pub fn may_sleep(&mut self, ring: &Ring<T>) -> bool {
        let has_frames = self.raw.as_mut().is_some_and(|raw| {
            raw.device.arm();
            raw.has_frames()
        });
        let has_datagrams = has_frames || self.has_staged();
        (ring.is_empty() || !has_datagrams) && !self.has_unsent()
    }

    /// The drops so far.
    pub fn drops(&mut self) -> Drops {
        let kernel = self.drops.kernel + self.sockets().map(Inbound::drops).sum::<u64>();
        let device = self.drops.device + self.raw.as_ref().map_or(0, |raw| raw.device.missed());
        Drops { kernel, device, ..self.drops }
    }

    /// Closes the sockets, and gives the final drops.
    pub fn close(mut self) -> Drops {
        self.close_raw();
        let groups = self.groups.into_iter().filter_map(|group| group.1);
        groups.chain([self.own]).for_each(|inbound| inbound.close(&mut self.drops));
        self.drops
    }
}

/// How to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    /// The buffer is the caller's again when the call returns.
    pub copy: bool,
    /// Another send follows at once.
    pub more: bool,
}

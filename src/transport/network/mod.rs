//! Links between hosts: a [`Stream`] of frames over a TCP connection.

mod outbox;
mod stream;

use std::{
    io::{self, IoSliceMut},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

pub use stream::Stream;

use super::{Ending, Endings};
use crate::{
    base::{settings::Settings, sparse::SparseMap, stats::Transport},
    memory::buffer::Buffer,
    os::{poll::Poller, socket::Socket},
    protocol::{Limits, Links, Locations, PeerId, Sink, TransferId, wire::Header},
};

/// A lent payload saves a copy, but its send waits a round trip.
const LIMITS: Limits = Limits { pushed: 4 << 20, copied: 64 << 10, chunk: 1 << 20 };
/// With this much unsent, a link takes no more frames.
const BACKLOG: usize = 256 << 10;
/// Frames that follow each other closely wait for the next poll, or until there is this much.
const BATCH: usize = 32 << 10;
/// A frame that comes later than this after the one before leaves at once.
const PAUSE: Duration = Duration::from_micros(50);
/// Up to this many sockets are simply read, which beats asking which are ready.
const FEW: usize = 2;
const READ_SIZE: usize = 64 << 10;
/// The most reads of one socket in one poll.
const READS: usize = 16;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

struct Link {
    stream: Stream,
    /// `None` between connections.
    socket: Option<Socket>,
    /// It is on the list of links with bytes to write.
    is_listed: bool,
    /// The poll after which, and the time at which, a frame last left within its own call.
    last_prompt: (u64, Instant),
    is_batching: bool,
    watches_writes: bool,
}

impl Link {
    /// Returns whether nothing is left that waits for room in the socket.
    fn write(&mut self) -> bool {
        self.is_batching = false;
        let Some(socket) = &self.socket else { return true };
        // A failure is noticed by reading, after whatever arrived before it.
        self.stream.write_with(|slices| socket.write(slices).unwrap_or(0))
    }

    /// Reads once. Returns the bytes read, and whether there may be more.
    fn read(
        &mut self,
        peer: PeerId,
        scratch: &mut [u8],
        sink: &mut impl Sink,
    ) -> Result<(usize, bool), Ending> {
        let Some(socket) = &self.socket else { return Ok((0, false)) };
        let mut space = self.stream.space(peer, sink);
        let direct = space.piece_mut(0);
        // What follows a large frame is likely the lead of another, whose bytes should not be copied.
        let (room, spare) = (direct.len(), if direct.len() < READ_SIZE { READ_SIZE } else { 256 });
        let read = match room {
            0 => socket.read(scratch),
            _ => socket.read_vectored(&mut [
                IoSliceMut::new(direct),
                IoSliceMut::new(&mut scratch[..spare]),
            ]),
        };
        let len = match read {
            Ok(0) => return Err(Ending::Broken(io::ErrorKind::ConnectionReset.into())),
            Ok(len) => len,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok((0, false)),
            Err(error) => return Err(Ending::Broken(error)),
        };
        self.stream.filled(peer, len.min(room), sink).map_err(Ending::Violation)?;
        self.stream
            .feed(peer, &scratch[..len.saturating_sub(room)], sink)
            .map_err(Ending::Violation)?;
        if self.stream.has_farewell() {
            Err(Ending::Closed)
        } else {
            Ok((len, len == room + spare))
        }
    }
}

/// A domain's network links.
pub struct Hub {
    links: SparseMap<PeerId, Link>,
    connected: Vec<PeerId>,
    unwritten: Vec<PeerId>,
    poller: Arc<Poller>,
    scratch: Vec<u8>,
    polls: u64,
    /// How long packets may go unanswered before a connection counts as broken.
    patience: Duration,
    last_check: Instant,
}

impl Hub {
    pub(super) fn new(poller: Arc<Poller>, settings: &Settings) -> Self {
        Self {
            links: SparseMap::default(),
            connected: Vec::new(),
            unwritten: Vec::new(),
            poller,
            scratch: Vec::new(),
            polls: 0,
            patience: settings.timeout / 2,
            last_check: Instant::now(),
        }
    }

    /// Has the peer's link, which is made if need be, go on over `socket`.
    pub fn connect(&mut self, peer: PeerId, socket: Socket) -> io::Result<()> {
        self.poller.add(&socket, peer.0.into())?;
        self.disconnect(peer);
        if !self.has(peer) {
            let (stream, last_prompt) = (Stream::default(), (u64::MAX, Instant::now()));
            let link = Link {
                stream,
                socket: None,
                is_listed: false,
                last_prompt,
                is_batching: false,
                watches_writes: false,
            };
            self.links.insert(peer, link);
        }
        self.links[peer].socket = Some(socket);
        self.links[peer].stream.reconnect();
        self.connected.push(peer);
        self.scratch.resize(READ_SIZE, 0);
        self.list(peer);
        Ok(())
    }

    fn disconnect(&mut self, peer: PeerId) {
        if let Some(socket) = self.links.get_mut(peer).and_then(|link| link.socket.take()) {
            self.poller.remove(&socket);
            self.links[peer].watches_writes = false;
            self.connected.retain(|&other| other != peer);
        }
    }

    /// Whether the peer's link has ever carried frames.
    pub fn has_opened(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_some_and(|link| link.stream.has_opened())
    }

    /// Whether closing the peer's link now would lose nothing that it was given.
    pub fn is_drained(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_none_or(|link| {
            link.stream.unsent_len() == 0 && link.socket.as_ref().is_some_and(Socket::is_drained)
        })
    }

    #[inline]
    pub(super) fn has(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_some()
    }

    pub(super) fn transport(&self, peer: PeerId) -> Option<Transport> {
        self.has(peer).then_some(Transport::Tcp)
    }

    /// Whether no link has a connection.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.connected.is_empty()
    }

    pub(super) fn remove(&mut self, peer: PeerId, farewell: bool) {
        if let Some(link) = self.links.get_mut(peer).filter(|_| farewell) {
            link.stream.push_farewell();
            link.write();
        }
        self.disconnect(peer);
        if self.links.remove(peer).is_some_and(|link| link.is_listed) {
            self.unwritten.retain(|&other| other != peer);
        }
    }

    #[inline]
    fn list(&mut self, peer: PeerId) {
        if !mem::replace(&mut self.links[peer].is_listed, true) {
            self.unwritten.push(peer);
        }
    }

    /// Reads the sockets, if they are few. Returns whether anything came.
    pub(super) fn poll(&mut self, sink: &mut impl Sink, endings: &mut Endings) -> Option<bool> {
        self.polls += 1;
        if self.connected.len() > FEW {
            return None;
        }
        let mut has_read = false;
        // Backwards, because a socket that fails leaves the list.
        for index in (0..self.connected.len()).rev() {
            has_read |= self.read_socket(self.connected[index], sink, endings);
        }
        Some(has_read)
    }

    pub(super) fn read_socket(
        &mut self,
        peer: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) -> bool {
        let Some(link) = self.links.get_mut(peer) else { return false };
        let mut total = 0;
        for _ in 0..READS {
            match link.read(peer, &mut self.scratch, sink) {
                Ok((len, may_have_more)) => {
                    total += len;
                    if !may_have_more {
                        break;
                    }
                }
                Err(ending) => {
                    self.disconnect(peer);
                    endings.push((peer, ending));
                    return true;
                }
            }
        }
        if total > 0 && link.stream.unsent_len() > 0 {
            self.list(peer);
        }
        total > 0
    }

    /// Whether any link has bytes to write.
    #[inline]
    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// Writes what the sockets take.
    pub fn write(&mut self) {
        self.write_each(Link::write);
    }

    /// Writes after a send, unless that came close behind another.
    pub fn write_unless_batching(&mut self) {
        let polls = self.polls;
        self.write_each(|link| {
            link.is_batching = link.is_batching
                || (link.last_prompt.0 == polls && link.last_prompt.1.elapsed() < PAUSE);
            if link.is_batching && link.stream.unsent_len() < BATCH {
                return false;
            }
            let is_done = link.write();
            link.last_prompt = (polls, Instant::now());
            is_done
        });
    }

    fn write_each(&mut self, mut write: impl FnMut(&mut Link) -> bool) {
        self.unwritten.retain(|&peer| {
            let link = &mut self.links[peer];
            link.is_listed = !write(link);
            if let Some(socket) =
                link.socket.as_ref().filter(|_| link.watches_writes && !link.is_listed)
            {
                self.poller.watch_writes(socket, peer.0.into(), false);
                link.watches_writes = false;
            }
            link.is_listed
        });
    }

    pub(super) fn doze(&mut self) {
        for &peer in &self.unwritten {
            let link = &mut self.links[peer];
            if let Some(socket) = link.socket.as_ref().filter(|_| !link.watches_writes) {
                self.poller.watch_writes(socket, peer.0.into(), true);
                link.watches_writes = true;
            }
        }
    }

    /// Gives up connections whose packets go unanswered. Keep-alive covers the idle ones.
    pub(super) fn tend(&mut self, endings: &mut Endings) {
        if self.is_empty() || self.last_check.elapsed() < CHECK_INTERVAL {
            return;
        }
        self.last_check = Instant::now();
        for peer in self.connected.clone() {
            let link = &mut self.links[peer];
            link.stream.shrink();
            if link.socket.as_ref().is_some_and(|socket| socket.is_unanswered(self.patience)) {
                self.disconnect(peer);
                endings.push((peer, Ending::Broken(io::ErrorKind::TimedOut.into())));
            }
        }
    }
}

impl Links for Hub {
    fn limits(&self, _: PeerId) -> Limits {
        LIMITS
    }

    #[inline(never)]
    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool {
        let link = &mut self.links[peer];
        if link.stream.unsent_len() >= BACKLOG {
            link.write();
        }
        let has_room = link.stream.unsent_len() < BACKLOG && link.stream.has_room();
        if has_room {
            link.stream.push(header, prefix, payload, loan);
            self.list(peer);
        }
        has_room
    }

    fn expose(&mut self, _: PeerId, _: TransferId, _: &Buffer) -> Locations {
        Locations::new()
    }

    fn withdraw(&mut self, peer: PeerId, id: TransferId, _: bool) {
        self.links[peer].stream.reclaim(id);
    }

    fn pull(&mut self, _: PeerId, _: TransferId, _: &[u8], _: Buffer) -> bool {
        false
    }

    fn abandon(&mut self, _: PeerId, _: TransferId) {}
}

//! Links between hosts: a [`Stream`] of frames over a TCP connection, or over the RDMA channel
//! that it has moved up to.

mod direct;
mod outbox;
mod pacing;
mod stream;
mod upgrade;

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use pacing::Pacing;
pub use stream::Stream;
pub use upgrade::Plan;
use upgrade::{CONTROL, Station, Upgrade, WAKE_UP};

use super::{
    Ending, Endings,
    rdma::{ChannelId, Native, Rdma},
};
use crate::{
    base::{settings::Settings, sparse::SparseMap, stats::Transport},
    memory::buffer::Buffer,
    os::{poll::Poller, socket::Socket},
    protocol::{Limits, Links, Locations, PeerId, Sink, TransferId, wire::Header},
};

/// A lent payload saves a copy, but its send waits a round trip.
const LIMITS: Limits = Limits { whole: 0, pushed: 4 << 20, copied: 64 << 10, chunk: 1 << 20 };
const RDMA_LIMITS: Limits = Limits { whole: 0, pushed: 32 << 10, copied: 32 << 10, chunk: 1 << 20 };
/// With this much unsent, a link takes no more frames.
const BACKLOG: usize = 256 << 10;
/// Frames that follow each other closely wait for the next poll, or until there is this much.
const BATCH: usize = 32 << 10;
/// A frame that comes later than this after the one before leaves at once.
const PAUSE: Duration = Duration::from_micros(50);
/// Up to this many sockets are simply read, which beats asking which are ready.
const FEW: usize = 2;
const READ_SIZE: usize = 64 << 10;
/// Reading this much in place is worth a second system call, after one that takes only a glance.
const LARGE: usize = 24 << 10;
const GLANCE: usize = 256;
/// The most reads of one socket in one poll.
const READS: usize = 16;
/// While a link is moving up, one poll in this many asks the kernel for the device's news.
const UNSETTLED_POLLS: u64 = 16;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

struct Link {
    stream: Stream,
    /// `None` between connections.
    socket: Option<Socket>,
    /// `None` if the two sides have no RDMA in common.
    upgrade: Option<Box<Upgrade>>,
    /// What its traffic is counted under.
    transport: Transport,
    /// It is on the list of links with bytes to write.
    is_listed: bool,
    /// The poll after which, and the time at which, a frame last left within its own call.
    last_prompt: (u64, Instant),
    is_batching: bool,
    watches_writes: bool,
}

impl Link {
    /// The socket, if it carries the stream.
    #[inline]
    fn tcp(&self) -> Option<&Socket> {
        self.socket.as_ref().filter(|_| self.upgrade.as_ref().is_none_or(|rdma| rdma.is_on_tcp()))
    }

    /// The RDMA channel, if it carries the stream.
    #[inline]
    fn channel(&self) -> Option<ChannelId> {
        self.upgrade.as_ref()?.channel()
    }

    fn watch_writes(&mut self, poller: &Poller, peer: PeerId, watch: bool) {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.watches_writes != watch) {
            poller.watch_writes(socket, peer.0.into(), watch);
            self.watches_writes = watch;
        }
    }

    /// Tells the peer that this side is closing, as far as that can be done at once.
    fn bid_farewell(&mut self, rdma: Option<&mut Rdma<Native>>) {
        if self.tcp().is_some() {
            self.stream.push_farewell();
        }
        self.write(rdma);
        let farewell = self.upgrade.as_ref().and_then(|rdma| rdma.farewell(&self.stream));
        if let (Some(farewell), Some(socket)) = (farewell, &self.socket) {
            // Without it, the peer only takes this side for dead.
            let _ = socket.write(&[IoSlice::new(farewell)]);
        }
    }

    /// Returns whether nothing is left that waits for room in the socket or the channel.
    fn write(&mut self, rdma: Option<&mut Rdma<Native>>) -> bool {
        self.is_batching = false;
        if let (Some(channel), Some(rdma)) = (self.channel(), rdma) {
            return self.stream.write_with(|slices| rdma.write(channel, slices));
        }
        let (true, Some(socket)) = (self.tcp().is_some(), &self.socket) else { return true };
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
        let room = direct.len();
        let spare = if self.stream.last_payload() >= LARGE { GLANCE } else { READ_SIZE };
        let read = match room {
            0 => socket.read(&mut scratch[..spare]),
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
    /// Declared first, so that the device has stopped before the links' buffers go.
    station: Station,
    links: SparseMap<PeerId, Link>,
    /// How many links have a connection, and those whose stream it carries.
    connections: usize,
    on_tcp: Vec<PeerId>,
    /// Pulls that ended with their channel, and are yet to be reported.
    failed_pulls: Vec<(PeerId, TransferId)>,
    unwritten: Vec<PeerId>,
    /// `None` unless a share is set.
    pacing: Option<Box<Pacing>>,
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
            station: Station::default(),
            connections: 0,
            on_tcp: Vec::new(),
            failed_pulls: Vec::new(),
            unwritten: Vec::new(),
            pacing: Pacing::new(settings),
            poller,
            scratch: Vec::new(),
            polls: 0,
            patience: settings.timeout / 2,
            last_check: Instant::now(),
        }
    }

    /// Has the peer's link, which is made if need be, go on over `socket`, and move up by `plan`.
    pub fn connect(&mut self, peer: PeerId, socket: Socket, plan: Option<Plan>) -> io::Result<()> {
        self.poller.add(&socket, peer.0.into())?;
        self.disconnect(peer);
        if !self.has(peer) {
            let (stream, last_prompt) = (Stream::default(), (u64::MAX, Instant::now()));
            let link = Link {
                stream,
                socket: None,
                upgrade: None,
                transport: Transport::Tcp,
                is_listed: false,
                last_prompt,
                is_batching: false,
                watches_writes: false,
            };
            self.links.insert(peer, link);
        }
        self.links[peer].socket = Some(socket);
        self.links[peer].stream.reconnect();
        self.connections += 1;
        self.start_upgrade(peer, plan);
        self.on_tcp.extend(self.links[peer].tcp().map(|_| peer));
        self.scratch.resize(READ_SIZE, 0);
        self.list(peer);
        Ok(())
    }

    fn disconnect(&mut self, peer: PeerId) {
        if let Some(socket) = self.links.get_mut(peer).and_then(|link| link.socket.take()) {
            self.poller.remove(&socket);
            self.links[peer].watches_writes = false;
            self.connections -= 1;
            self.on_tcp.retain(|&other| other != peer);
            self.stop_upgrade(peer);
        }
    }

    fn end(&mut self, peer: PeerId, ending: Ending, endings: &mut Endings) {
        self.disconnect(peer);
        endings.push((peer, ending));
    }

    /// Whether the peer's link has ever carried frames.
    pub fn has_opened(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_some_and(|link| link.stream.has_opened())
    }

    /// Whether closing the peer's link now would lose nothing that it was given.
    pub fn is_drained(&mut self, peer: PeerId) -> bool {
        let Some(link) = self.links.get_mut(peer) else { return true };
        link.stream.unsent_len() == 0
            && match (link.channel(), &mut self.station.rdma) {
                (Some(channel), Some(rdma)) => {
                    link.stream.is_answered() && rdma.is_drained(channel)
                }
                _ if link.upgrade.as_ref().is_some_and(|rdma| rdma.is_awaited()) => false,
                _ => match link.tcp().map(Socket::is_drained) {
                    None => false,
                    Some(Some(is_drained)) => is_drained,
                    Some(None) => {
                        let is_confirmed = link.stream.confirm();
                        self.list(peer);
                        is_confirmed
                    }
                },
            }
    }

    #[inline]
    pub(super) fn has(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_some()
    }

    pub(super) fn transport(&self, peer: PeerId) -> Option<Transport> {
        self.links.get(peer).map(|link| link.transport)
    }

    /// Whether no link has a connection.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.connections == 0
    }

    /// Whether a poll makes a system call.
    #[inline]
    pub fn has_tcp(&self) -> bool {
        !self.on_tcp.is_empty()
    }

    pub(super) fn remove(&mut self, peer: PeerId, farewell: bool) {
        if let Some(link) = self.links.get_mut(peer).filter(|_| farewell) {
            link.bid_farewell(self.station.rdma.as_deref_mut());
        }
        self.disconnect(peer);
        self.failed_pulls.retain(|&(other, _)| other != peer);
        self.pacing.iter_mut().for_each(|pacing| pacing.forget(peer));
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

    /// Polls the RDMA device, and reads the sockets if they are few. Returns whether anything came,
    /// and whether the poller should be asked as well.
    pub(super) fn poll(&mut self, sink: &mut impl Sink, endings: &mut Endings) -> (bool, bool) {
        self.polls += 1;
        let mut moved = self.poll_device(sink, endings);
        if self.pacing.is_some() {
            self.poll_pacing();
        }
        while let Some((peer, id)) = self.failed_pulls.pop() {
            sink.pulled(peer, id, false);
        }
        if self.on_tcp.len() > FEW
            || (!self.station.unsettled.is_empty() && self.polls.is_multiple_of(UNSETTLED_POLLS))
        {
            return (moved, true);
        }
        // Backwards, because a socket that fails leaves the list.
        for index in (0..self.on_tcp.len()).rev() {
            moved |= self.read_socket(self.on_tcp[index], sink, endings);
        }
        (moved, false)
    }

    pub(super) fn read_socket(
        &mut self,
        peer: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) -> bool {
        let Some(link) = self.links.get_mut(peer) else {
            return matches!(peer, CONTROL | WAKE_UP) && self.attend_device(peer, sink, endings);
        };
        if link.tcp().is_none() {
            self.read_lifeline(peer, sink, endings);
            return false;
        }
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
                    self.end(peer, ending, endings);
                    return true;
                }
            }
        }
        if total > 0 && link.stream.unsent_len() > 0 {
            self.list(peer);
        }
        total > 0
    }

    #[inline(always)]
    fn send_now(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool {
        let link = &mut self.links[peer];
        if link.stream.unsent_len() >= BACKLOG {
            link.write(self.station.rdma.as_deref_mut());
        }
        let has_room = link.stream.unsent_len() < BACKLOG && link.stream.has_room();
        if has_room {
            link.stream.push(header, prefix, payload, loan);
        }
        self.list(peer);
        has_room
    }

    /// Whether any link has bytes to write, or a share has work to watch.
    #[inline]
    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty() || (self.pacing.is_some() && self.pause().is_some())
    }

    /// Writes what the sockets take.
    pub fn write(&mut self) {
        self.write_each(Link::write);
    }

    /// Writes after a send, unless that came close behind another.
    pub fn write_unless_batching(&mut self) {
        let polls = self.polls;
        self.write_each(|link, rdma| {
            link.is_batching = link.is_batching
                || (link.last_prompt.0 == polls && link.last_prompt.1.elapsed() < PAUSE);
            if link.is_batching && link.stream.unsent_len() < BATCH {
                return false;
            }
            let is_done = link.write(rdma);
            link.last_prompt = (polls, Instant::now());
            is_done
        });
    }

    fn write_each(&mut self, mut write: impl FnMut(&mut Link, Option<&mut Rdma<Native>>) -> bool) {
        self.unwritten.retain(|&peer| {
            let link = &mut self.links[peer];
            link.is_listed = !write(link, self.station.rdma.as_deref_mut());
            if !link.is_listed {
                link.watch_writes(&self.poller, peer, false);
            }
            link.is_listed
        });
    }

    /// Has any news make the poller ready. Returns false if there is news already.
    pub(super) fn doze(&mut self) -> bool {
        for &peer in &self.unwritten {
            let link = &mut self.links[peer];
            link.watch_writes(&self.poller, peer, link.tcp().is_some());
        }
        if let Some(rdma) = &mut self.station.rdma
            && !mem::replace(&mut self.station.is_armed, true)
        {
            rdma.arm();
        }
        self.is_dozing()
    }

    /// Whether the latest [`Self::doze`] still holds.
    pub(super) fn is_dozing(&self) -> bool {
        let Station { rdma, is_armed, .. } = &self.station;
        self.is_empty()
            || (self.failed_pulls.is_empty()
                && rdma.as_ref().is_none_or(|rdma| *is_armed && !rdma.has_work()))
    }

    /// Asks the device for news, and gives up connections whose packets go unanswered. Keep-alive
    /// covers the idle ones.
    pub(super) fn tend(&mut self, endings: &mut Endings) {
        self.settle(endings);
        if self.is_empty() || self.last_check.elapsed() < CHECK_INTERVAL {
            return;
        }
        self.last_check = Instant::now();
        self.station.rdma.iter_mut().for_each(|rdma| rdma.handle_control());
        self.links.iter_mut().for_each(|(_, link)| link.stream.shrink());
        for peer in self.on_tcp.clone() {
            let link = &self.links[peer];
            if link.socket.as_ref().is_some_and(|socket| socket.is_unanswered(self.patience)) {
                self.end(peer, Ending::Broken(io::ErrorKind::TimedOut.into()), endings);
            }
        }
    }
}

impl Links for Hub {
    fn limits(&self, peer: PeerId) -> Limits {
        let limits =
            if self.links[peer].transport == Transport::Tcp { LIMITS } else { RDMA_LIMITS };
        let chunk = self.pacing.as_ref().map_or(usize::MAX, |pacing| pacing.chunk(peer));
        Limits { chunk: chunk.min(limits.chunk), ..limits }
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
        match self.pacing {
            None => self.send_now(peer, header, prefix, payload, loan),
            Some(_) => self.send_paced(peer, *header, (prefix, payload, loan)),
        }
    }

    fn expose(&mut self, peer: PeerId, id: TransferId, buffer: &Buffer) -> Locations {
        if self.may_expose(peer) { self.expose_buffer(peer, id, buffer) } else { Locations::new() }
    }

    fn withdraw(&mut self, peer: PeerId, id: TransferId, is_early: bool) {
        self.links[peer].stream.reclaim(id);
        self.withdraw_buffer(peer, id, is_early);
    }

    fn pull(&mut self, peer: PeerId, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        self.pull_paced(peer, id, locations, into)
    }

    fn abandon(&mut self, peer: PeerId, id: TransferId) {
        self.pacing.iter_mut().for_each(|pacing| pacing.abandon(peer, id));
        self.stop_pull(peer, id);
    }
}

//! Links between hosts: a [`Stream`] of frames over a TCP connection, or over the RDMA channel
//! that it has moved up to.

mod direct;
mod link;
mod outbox;
mod pacing;
mod stream;
mod upgrade;

use std::{
    io, mem,
    sync::Arc,
    time::{Duration, Instant},
};

use link::{Link, READ_SIZE};
use pacing::Pacing;
pub use stream::Stream;
pub use upgrade::Plan;
use upgrade::{CONTROL, Station, WAKE_UP};

use super::{
    Ending, Endings,
    rdma::{Native, Rdma},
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
/// Up to this many sockets are simply read, which beats asking which are ready.
const FEW: usize = 2;
/// The most reads of one socket in one poll.
const READS: usize = 16;
/// While a link is moving up, one poll in this many asks the kernel for the device's news.
const UNSETTLED_POLLS: u64 = 16;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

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
            self.links.insert(peer, Link::new());
        }
        self.links[peer].stream.is_fragile = socket.is_drained().is_none();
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
                    Some(Some(is_drained)) if !link.stream.is_peer_fragile() => is_drained,
                    Some(_) => {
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
        self.write_each(|link, rdma| link.write_unless_batching(rdma, polls));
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

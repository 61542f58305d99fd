//! Links between processes on one host.
//!
//! Each pair of peers shares two rings. Only the rings with recent traffic are polled; the others
//! are found by a doorbell, so idle peers cost nothing.

mod channel;
mod choice;
mod job;
mod locations;
mod lull;
mod memory;
mod neighbour;
mod pull;
mod rhythm;
mod ring;
mod wake;

use std::{io, mem, sync::Arc, time::Instant};

pub use channel::Channel;
use choice::Way;
pub use memory::{Doorbell, Rings};
use pull::Copier;
use ring::Ring;
use wake::Bell;

use super::{Ending, Endings};
use crate::{
    base::sparse::SparseMap,
    memory::buffer::Buffer,
    os::{atomics::Ordering::Relaxed, poll::Poller, process::Process, shared::Ticket},
    protocol::{Limits, Links, Locations, PeerId, Sink, TransferId, wire::Header},
};

/// The receiver copies one chunk out while the sender copies the next in. Each costs the crossing of
/// a line or two, so smaller ones are slower.
const CHUNK: usize = 24 << 10;
const LIMITS: Limits = Limits { whole: CHUNK, pushed: 128 << 10, copied: usize::MAX, chunk: CHUNK };

struct Link {
    channel: Channel,
    copier: Copier,
    /// The copier may not be idle.
    is_copying: bool,
    /// The bit of this domain's bell that the peer rings.
    bit: u32,
    /// It is on the list of links to poll.
    is_hot: bool,
    /// It has had traffic since it was last tended.
    is_used: bool,
    has_ended: bool,
    /// The poll after which it last read the peer's memory on the spot.
    last_read: u32,
}

impl Link {
    fn has_work(&self) -> bool {
        !self.has_ended && (self.channel.has_frame() || self.copier.has_work(&self.channel))
    }

    fn heat(&mut self, peer: PeerId, hot: &mut Vec<PeerId>) {
        if !mem::replace(&mut self.is_hot, true) {
            self.channel.own().attention.0.wake();
            hot.push(peer);
        }
    }

    fn cool(&mut self, must_wake: bool) {
        self.is_hot = false;
        self.channel.own().attention.0.doze(must_wake);
    }

    #[inline(always)]
    fn receive(&mut self, peer: PeerId, sink: &mut impl Sink, endings: &mut Endings) {
        self.is_used = true;
        if !self.has_ended
            && let Err(violation) = self.channel.receive(peer, sink)
        {
            self.has_ended = true;
            endings.push((peer, Ending::Violation(violation)));
        }
    }

    #[inline(never)]
    fn copy(&mut self, peer: PeerId, sink: &mut impl Sink) -> bool {
        // Each side copies its own receives first, so two-way traffic splits evenly.
        let ended = |id, succeeded| sink.pulled(peer, id, succeeded);
        let moved = self.copier.step(&mut self.channel, ended) || self.copier.help(&self.channel);
        self.is_used |= moved;
        self.is_copying = !self.copier.is_idle();
        moved
    }
}

/// A domain's shared-memory links.
pub struct Hub {
    links: SparseMap<PeerId, Link>,
    hot: Vec<PeerId>,
    by_bit: [Vec<PeerId>; Bell::BITS],
    next_bit: u32,
    doorbell: Option<(Doorbell, Arc<Ticket>)>,
    poller: Arc<Poller>,
    may_copy: bool,
    /// The domain has blocked before, so its peers fence.
    must_wake: bool,
    polls: u32,
}

impl Hub {
    pub(super) fn new(poller: Arc<Poller>, may_copy: bool) -> Self {
        Self {
            links: SparseMap::default(),
            hot: Vec::new(),
            by_bit: [const { Vec::new() }; _],
            next_bit: 0,
            doorbell: None,
            poller,
            may_copy,
            must_wake: false,
            polls: 0,
        }
    }

    /// What a peer opens as this domain's [`Doorbell`], and the bit for it to ring.
    pub fn doorbell(&mut self) -> io::Result<(Arc<Ticket>, u32)> {
        self.next_bit = (self.next_bit + 1) % Bell::BITS as u32;
        let made = self
            .doorbell
            .take()
            .map_or_else(|| Doorbell::create().map(|(bell, ticket)| (bell, ticket.into())), Ok)?;
        Ok((self.doorbell.insert(made).1.clone(), self.next_bit))
    }

    /// Adds a link whose peer rings `bit`. `process` is the peer's, if this one can name it.
    pub fn insert(
        &mut self,
        peer: PeerId,
        channel: Channel,
        bit: u32,
        process: Option<Process>,
    ) -> io::Result<()> {
        self.poller.add(&channel.socket, peer.0.into())?;
        let copier = Copier::new(&channel, process.filter(|_| self.may_copy));
        self.links.insert(
            peer,
            Link {
                channel,
                copier,
                is_copying: false,
                bit,
                is_hot: false,
                is_used: true,
                has_ended: false,
                last_read: 0,
            },
        );
        self.links[peer].heat(peer, &mut self.hot);
        self.by_bit[bit as usize].push(peer);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn has(&self, peer: PeerId) -> bool {
        self.links.get(peer).is_some()
    }

    pub(super) fn remove(&mut self, peer: PeerId, farewell: bool) {
        let Some(mut link) = self.links.remove(peer) else { return };
        if farewell {
            link.channel.own().attention.0.close();
        }
        link.copier.close(&link.channel);
        self.poller.remove(&link.channel.socket);
        self.hot.retain(|&other| other != peer);
        self.by_bit[link.bit as usize].retain(|&other| other != peer);
    }

    #[inline(always)]
    fn bell(&self) -> Option<&Bell> {
        self.doorbell.as_ref().map(|(doorbell, _)| doorbell.bell())
    }

    /// Notes that the application has looked for completions.
    #[inline(always)]
    pub fn count_poll(&mut self) {
        self.polls = self.polls.wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, sink: &mut impl Sink, endings: &mut Endings) -> bool {
        if self.bell().is_some_and(Bell::is_rung) {
            self.answer_bell();
        }
        self.count_poll();
        let mut moved = false;
        for &peer in &self.hot {
            let link = &mut self.links[peer];
            if link.channel.poll() {
                link.receive(peer, sink, endings);
                moved = true;
            }
            if link.is_copying {
                moved |= link.copy(peer, sink);
            }
        }
        moved
    }

    #[inline(never)]
    fn answer_bell(&mut self) {
        let mut rung = self.bell().map_or(0, Bell::answer);
        while rung != 0 {
            for &peer in &self.by_bit[rung.trailing_zeros() as usize] {
                let link = &mut self.links[peer];
                if !link.channel.own().attention.0.is_dozing() {
                    link.heat(peer, &mut self.hot);
                }
            }
            rung &= rung - 1;
        }
    }

    /// Takes the bytes that woke this side, or learns that the peer is gone.
    pub(super) fn read_socket(
        &mut self,
        peer: PeerId,
        sink: &mut impl Sink,
        endings: &mut Endings,
    ) {
        let link = &mut self.links[peer];
        match link.channel.socket.read(&mut [0; 64]) {
            Ok(1..) => return,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            _ => {}
        }
        // A ring holds no more frames than this, whatever the peer does to it.
        for _ in 0..memory::Direction::CAPACITY / ring::LINE {
            if link.channel.has_frame() {
                link.receive(peer, sink, endings);
            }
        }
        if !mem::replace(&mut link.has_ended, true) {
            endings.push((
                peer,
                if link.channel.peers().attention.0.is_closed() {
                    Ending::Closed
                } else {
                    Ending::Died
                },
            ));
        }
    }

    /// Stops polling the links that have gone quiet, and sweeps the others for a missed frame.
    pub(super) fn tend(&mut self) {
        let now = Instant::now();
        for (peer, link) in self.links.iter_mut() {
            link.channel.tend(now);
            if link.has_work() {
                link.heat(peer, &mut self.hot);
            } else if !mem::take(&mut link.is_used) && link.is_hot {
                link.cool(self.must_wake);
            }
        }
        self.hot.retain(|&peer| self.links[peer].is_hot);
    }

    pub(super) fn doze(&mut self, must_wake: bool) -> bool {
        if must_wake && !mem::replace(&mut self.must_wake, true) {
            self.links.iter_mut().for_each(|(peer, link)| link.heat(peer, &mut self.hot));
        }
        let Some((doorbell, _)) = &self.doorbell else { return true };
        self.hot.iter().for_each(|&peer| self.links[peer].cool(self.must_wake));
        doorbell.bell().sleep();
        for peer in mem::take(&mut self.hot) {
            if self.links[peer].has_work() {
                self.links[peer].heat(peer, &mut self.hot);
            }
        }
        self.is_dozing()
    }

    pub(super) fn is_dozing(&self) -> bool {
        self.hot.is_empty() && self.bell().is_none_or(|bell| bell.is_asleep() && !bell.is_rung())
    }

    fn can_be_pulled(&self, peer: PeerId) -> bool {
        self.may_copy && self.links[peer].channel.peers().refuses_pulls.load(Relaxed) == 0
    }
}

impl Links for Hub {
    fn limits(&self, _: PeerId) -> Limits {
        LIMITS
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        self.can_be_pulled(peer) && self.links[peer].channel.choose(len) == Way::Direct
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        _: Option<TransferId>,
    ) -> bool {
        self.links[peer].channel.send(header, prefix, payload)
    }

    fn expose(&mut self, peer: PeerId, id: TransferId, buffer: &Buffer) -> Locations {
        if !self.can_be_pulled(peer) {
            return Locations::new();
        }
        let link = &mut self.links[peer];
        link.is_copying = true;
        link.copier.expose(&link.channel, id, buffer)
    }

    fn withdraw(&mut self, peer: PeerId, id: TransferId, is_early: bool) {
        let link = &mut self.links[peer];
        link.copier.withdraw(&link.channel, id, is_early);
    }

    fn pull(&mut self, peer: PeerId, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        let link = &mut self.links[peer];
        link.is_copying = true;
        link.heat(peer, &mut self.hot);
        link.copier.pull(id, locations, into)
    }

    fn locate(&self, peer: PeerId, buffer: &Buffer) -> Locations {
        let channel = &self.links[peer].channel;
        if self.can_be_pulled(peer) { locations::encode(channel, buffer) } else { Locations::new() }
    }

    fn revoke(&mut self, peer: PeerId) {
        locations::revoke(&self.links[peer].channel);
    }

    /// A read takes a system call, so a series of them is faster as frames.
    fn may_read(&mut self, peer: PeerId) -> bool {
        mem::replace(&mut self.links[peer].last_read, self.polls) != self.polls
    }

    fn read(&mut self, peer: PeerId, locations: &[u8], offset: usize, into: &Buffer) -> bool {
        let link = &mut self.links[peer];
        link.copier.read(&link.channel, locations, offset, into)
    }

    fn abandon(&mut self, peer: PeerId, id: TransferId) {
        let link = &mut self.links[peer];
        link.copier.abandon(&link.channel, |pull| pull == id);
    }
}

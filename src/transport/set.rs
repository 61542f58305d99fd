//! All of a domain's links, behind the protocol's one interface.

use std::{io, sync::Arc};

use super::{Ending, Endings, loopback, network, shm};
use crate::{
    base::{settings::Settings, stats::Transport},
    memory::buffer::Buffer,
    os::{cpu::out_of_line, poll::Poller},
    protocol::{Limits, Links, Locations, PeerId, Sink, TransferId, wire::Header},
};

/// A domain's links. A peer has at most one.
pub struct LinkSet {
    /// Links within the host.
    pub shm: shm::Hub,
    /// Links over TCP and RDMA.
    pub network: network::Hub,
    /// Links from endpoints to themselves.
    pub loopback: loopback::Hub,
    poller: Arc<Poller>,
    endings: Endings,
}

/// Evaluates `$call` with `$hub` as the hub that has the peer's link.
macro_rules! with_hub {
    ($set:ident, $peer:ident, ($($borrow:tt)+) $hub:ident => $call:expr) => {
        if $set.shm.has($peer) {
            let $hub = $($borrow)+ $set.shm;
            $call
        } else if $set.network.has($peer) {
            let $hub = $($borrow)+ $set.network;
            $call
        } else {
            let $hub = $($borrow)+ $set.loopback;
            $call
        }
    };
}

impl LinkSet {
    /// A set with no links.
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let poller = Arc::new(Poller::new()?);
        Ok(Self {
            shm: shm::Hub::new(poller.clone(), settings.cross_process_copy),
            network: network::Hub::new(poller.clone(), settings),
            loopback: loopback::Hub::default(),
            poller,
            endings: Vec::new(),
        })
    }

    /// Becomes ready when there is news, from a successful [`Self::doze`] until the next poll.
    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    /// What carries the peer's frames, if it has a link.
    pub fn transport(&self, peer: PeerId) -> Option<Transport> {
        let shm = self.shm.has(peer).then_some(Transport::Shm);
        let loopback = self.loopback.has(peer).then_some(Transport::Loopback);
        shm.or(loopback).or_else(|| self.network.transport(peer))
    }

    /// Delivers what has arrived. Returns whether anything moved. With only local peers this makes
    /// no system call, unless a large transfer does.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let moved = self.shm.poll(sink, &mut self.endings);
        if self.network.is_empty() && self.loopback.is_idle() {
            moved
        } else {
            self.poll_others(sink) || moved
        }
    }

    #[inline(never)]
    fn poll_others(&mut self, sink: &mut impl Sink) -> bool {
        let moved = self.loopback.poll(sink);
        let (has_read, must_ask) = self.network.poll(sink, &mut self.endings);
        (must_ask && self.poll_sockets(sink)) || has_read || moved
    }

    /// Looks at the sockets that the kernel says are ready.
    pub fn poll_sockets(&mut self, sink: &mut impl Sink) -> bool {
        let ready = self.poller.ready();
        for peer in ready.iter().map(|&key| PeerId(key as u32)) {
            if self.shm.has(peer) {
                self.shm.read_socket(peer, sink, &mut self.endings);
            } else {
                self.network.read_socket(peer, sink, &mut self.endings);
            }
        }
        !ready.is_empty()
    }

    /// Does what is due every few tens of milliseconds.
    pub fn tend(&mut self, sink: &mut impl Sink) {
        self.poll_sockets(sink);
        self.shm.tend();
        self.network.tend(&mut self.endings);
    }

    /// Has any news make [`Self::poller`] ready, until a poll moves something. Returns false if
    /// there is news already. A sleeper that `must_wake` at once costs local senders a fence.
    pub fn doze(&mut self, must_wake: bool) -> bool {
        (self.network.doze() & self.shm.doze(must_wake))
            && self.loopback.is_idle()
            && self.endings.is_empty()
    }

    /// Whether the latest [`Self::doze`] still holds.
    pub fn is_dozing(&self) -> bool {
        self.shm.is_dozing() && self.network.is_dozing() && self.loopback.is_idle()
    }

    /// Whether any link has stopped.
    #[inline(always)]
    pub fn has_endings(&self) -> bool {
        !self.endings.is_empty()
    }

    /// Takes one report of a link that has stopped.
    #[inline]
    pub fn next_ending(&mut self) -> Option<(PeerId, Ending)> {
        self.endings.pop()
    }

    /// Drops the peer's link, if it has one, and with it every buffer that it held. With
    /// `farewell`, the peer learns that this was meant.
    pub fn remove(&mut self, peer: PeerId, farewell: bool) {
        self.shm.remove(peer, farewell);
        self.network.remove(peer, farewell);
        self.loopback.remove(peer);
        self.endings.retain(|(ended, _)| *ended != peer);
    }
}

impl Links for LinkSet {
    fn limits(&self, peer: PeerId) -> Limits {
        with_hub!(self, peer, (&) hub => hub.limits(peer))
    }

    fn prefers_pull(&mut self, peer: PeerId, len: usize) -> bool {
        with_hub!(self, peer, (&mut) hub => hub.prefers_pull(peer, len))
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: PeerId,
        header: &Header,
        prefix: &[u8],
        payload: &Buffer,
        loan: Option<TransferId>,
    ) -> bool {
        if self.shm.has(peer) {
            return self.shm.send(peer, header, prefix, payload, loan);
        }
        // A copy, so that the original can stay in registers.
        let header = *header;
        out_of_line(
            move || with_hub!(self, peer, (&mut) hub => hub.send(peer, &header, prefix, payload, loan)),
        )
    }

    fn expose(&mut self, peer: PeerId, id: TransferId, buffer: &Buffer) -> Locations {
        with_hub!(self, peer, (&mut) hub => hub.expose(peer, id, buffer))
    }

    fn withdraw(&mut self, peer: PeerId, id: TransferId, is_early: bool) {
        with_hub!(self, peer, (&mut) hub => hub.withdraw(peer, id, is_early));
    }

    fn pull(&mut self, peer: PeerId, id: TransferId, locations: &[u8], into: Buffer) -> bool {
        with_hub!(self, peer, (&mut) hub => hub.pull(peer, id, locations, into))
    }

    fn abandon(&mut self, peer: PeerId, id: TransferId) {
        with_hub!(self, peer, (&mut) hub => hub.abandon(peer, id));
    }

    fn locate(&self, peer: PeerId, buffer: &Buffer) -> Locations {
        with_hub!(self, peer, (&) hub => hub.locate(peer, buffer))
    }

    fn revoke(&mut self, peer: PeerId) {
        with_hub!(self, peer, (&mut) hub => hub.revoke(peer));
    }

    fn may_read(&mut self, peer: PeerId) -> bool {
        with_hub!(self, peer, (&mut) hub => hub.may_read(peer))
    }

    fn read(&mut self, peer: PeerId, locations: &[u8], offset: usize, into: &Buffer) -> bool {
        with_hub!(self, peer, (&mut) hub => Links::read(hub, peer, locations, offset, into))
    }
}

//! Sessions: which peer a name stands for, who is admitted, and which link a peer has.
//!
//! Connections are made on the service thread, which takes the domain's lock only to hand over a
//! finished one. So a rank that computes for minutes holds up nobody's connection.

#![forbid(unsafe_code)]

mod agreement;
mod binding;
mod connection;
mod contact;
mod datagrams;
mod dial;
mod grants;
mod handshake;
mod line;
mod listen;
mod name;
mod port;
mod service;
#[cfg(test)]
mod tampering;

use std::{
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

pub use binding::Binding;
pub use connection::{Caller, Listener, MAX_CM_DATA, News};
use contact::Contact;
pub use datagrams::Datagrams;
pub use grants::Neighbour;
pub use name::{Key, MAX_NAME, Name, Opaque};
use port::Port;
pub use service::{Service, Task};

use crate::{
    base::{error::Error, settings::Settings, sparse::SparseMap, sys},
    memory::reserve,
    protocol::{Budget, Engine, Host, PeerId, PortId, QueueId},
    transport::LinkSet,
};

const TEND_INTERVAL: Duration = Duration::from_millis(10);

/// What sessions need from the objects above them.
pub trait Observer: Host + Send + 'static {
    /// Where the port's address vector has this name, or `FI_ADDR_NOTAVAIL`.
    fn address_of(&self, port: PortId, name: &Name) -> sys::fi_addr_t;

    /// A MSG endpoint's connection changed.
    fn connection_changed(&mut self, port: PortId, news: News);
}

/// The lock around a domain's sessions.
pub trait Home<H>: Send + Sync {
    /// Runs `visit` under the lock, and then sends what it made ready.
    fn visit(&self, visit: &mut dyn FnMut(&mut Sessions<H>));
}

/// A domain's protocol, links and peers.
pub struct Sessions<H> {
    /// The protocol.
    pub engine: Engine<H>,
    /// The links.
    pub links: LinkSet,
    /// The datagram endpoints.
    pub datagrams: Datagrams,
    ports: SparseMap<PortId, Port>,
    contacts: SparseMap<PeerId, Contact>,
    /// Peers that are gone, and are forgotten once their messages have been received.
    departed: Vec<PeerId>,
    /// Numbers the attempts to connect, so that a late one is known.
    dials: u64,
    last_tended: Instant,
    settings: Arc<Settings>,
    home: Weak<dyn Home<H>>,
}

impl<H: Observer> Sessions<H> {
    /// Sessions that will live in `home`.
    pub fn new(host: H, links: LinkSet, settings: Arc<Settings>, home: Weak<dyn Home<H>>) -> Self {
        let budget = Budget::new(
            settings.unexpected_budget.0,
            settings.unexpected_limit.0,
            Budget::FIRST_WINDOW,
        );
        reserve::refill();
        let (ports, contacts) = Default::default();
        Self {
            engine: Engine::new(host, budget),
            datagrams: Datagrams::new(links.poller().clone()),
            links,
            ports,
            contacts,
            departed: Vec::new(),
            dials: 0,
            last_tended: Instant::now(),
            settings,
            home,
        }
    }

    /// The settings in force.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// Adds a queue of receives, for datagrams or for messages.
    pub fn open_queue(&mut self, takes_datagrams: bool) -> QueueId {
        let queue = self.engine.open_queue();
        if takes_datagrams {
            self.datagrams.open_ring(queue);
        }
        queue
    }

    /// Removes a queue, and drops its receives.
    pub fn close_queue(&mut self, queue: QueueId) {
        self.datagrams.close_ring(queue);
        self.engine.close_queue(queue);
    }

    /// Cancels the posted receive that has this context.
    pub fn cancel(&mut self, queue: QueueId, context: usize) {
        match self.datagrams.cancel(queue, context) {
            Some(token) => self.engine.host.ended(token, Some(Error::CANCELED)),
            None => self.engine.cancel(queue, context),
        }
    }

    /// Whether [`Self::progress`] makes a system call.
    #[inline(always)]
    pub fn polls_sockets(&self) -> bool {
        self.links.network.has_tcp() || !self.datagrams.is_empty()
    }

    /// Stands for a [`Self::progress`] that the application had no need of.
    #[inline(always)]
    pub fn skip_progress(&mut self) {
        self.links.shm.count_poll();
    }

    /// Takes what has arrived, and sends what can be sent. Returns whether anything arrived.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let mut moved = self.links.poll(&mut self.engine);
        if !self.datagrams.is_empty() {
            moved |= self.datagrams.poll(&mut self.engine.host);
        }
        if self.has_leftovers() || self.links.has_endings() {
            self.finish_progress();
        }
        moved
    }

    #[inline(never)]
    fn finish_progress(&mut self) {
        self.flush();
        while let Some((peer, ending)) = self.links.next_ending() {
            self.handle_ending(peer, ending);
        }
    }

    /// Sends what can be sent.
    #[inline]
    pub fn flush(&mut self) {
        if self.engine.has_work() {
            self.engine.flush(&mut self.links);
        }
        if self.links.network.has_unwritten() {
            self.links.network.write();
        }
    }

    /// Whether something waits for a later call to be sent.
    #[inline(always)]
    pub fn has_leftovers(&self) -> bool {
        self.engine.has_work() || self.links.network.has_unwritten() || self.datagrams.has_unsent()
    }

    /// Does what is due now and then. Call it every few tens of milliseconds, or more often.
    #[inline(never)]
    pub fn tend(&mut self) {
        if self.last_tended.elapsed() < TEND_INTERVAL {
            return;
        }
        self.last_tended = Instant::now();
        if reserve::refill() {
            self.engine.restore_budget();
        }
        self.links.tend(&mut self.engine);
        self.finish_progress();
        for peer in std::mem::take(&mut self.departed) {
            self.forget_if_unused(peer);
        }
    }

    /// Has any news make the links' poller ready. Returns false if there is news already.
    pub fn doze(&mut self, must_wake: bool) -> bool {
        self.links.poll_sockets(&mut self.engine);
        self.finish_progress();
        // A peer that made room just before this did not ring, so what waits for room tries again.
        self.datagrams.doze() && self.links.doze(must_wake) && {
            self.flush();
            self.links.doze(must_wake)
        }
    }
}

/// Runs `visit` on the sessions in `home`, unless they are gone.
fn visit<H, T>(
    home: &Weak<dyn Home<H>>,
    visit: impl FnOnce(&mut Sessions<H>) -> Option<T>,
) -> io::Result<T> {
    let (mut visit, mut result) = (Some(visit), None);
    if let Some(home) = home.upgrade() {
        home.visit(&mut |sessions| result = visit.take().and_then(|visit| visit(sessions)));
    }
    result
        .ok_or_else(|| io::Error::new(io::ErrorKind::ConnectionRefused, "the endpoint has closed"))
}

//! A domain's datagram endpoints. They have no peers and no protocol: each datagram goes straight
//! between a socket and the objects above.

use std::{io, net::SocketAddr, sync::Arc};

use super::{Name, Observer};
use crate::{
    base::{
        error::{Error, Result},
        settings::Settings,
        sparse::SparseMap,
        stats::{Traffic, Transport},
        sys::FI_ADDR_NOTAVAIL,
    },
    memory::{buffer::Buffer, placement::Placement},
    os::poll::Poller,
    protocol::{Origin, Outcome, PortId, QueueId, Receiver, Token},
    transport::udp::{self, Drops, Manner, Received, Ring, Udp},
};

/// The sockets' key in the domain's poller, which is no peer's.
const KEY: u64 = 1 << 31;

/// What an endpoint has carried, and what it knows of its senders.
struct Ledger {
    port: PortId,
    receiver: Receiver,
    traffic: Traffic,
    /// The last sender, if the application wants to know them.
    sender: Option<Option<SocketAddr>>,
    origin: Origin,
}

struct Endpoint {
    udp: Udp<Token>,
    ledger: Ledger,
    /// Its sockets are in the poller, as they are unless someone dozed with no receive posted.
    is_watched: bool,
}

/// Passes the ends of one endpoint's operations to the host.
struct Reports<'a, H>(&'a mut Ledger, &'a mut H);

impl<H: Observer> udp::Sink<Token> for Reports<'_, H> {
    #[inline]
    fn sent(&mut self, token: Token, len: usize, outcome: Result<()>) {
        if outcome.is_ok() {
            self.0.traffic.tx.message(len);
        }
        self.1.ended(token, outcome.err());
    }

    #[inline]
    fn received(&mut self, &token: &Token, received: Received) {
        let Self(ledger, host) = self;
        let Received { from, address, len, overflow, releases } = received;
        if ledger.sender.is_some_and(|last| last != Some(from)) {
            let name = Name::Socket(from);
            let address = host.address_of(ledger.port, &name);
            (ledger.sender, ledger.origin) =
                (Some(Some(from)), Origin { address, name: name.encode().into() });
        }
        ledger.traffic.rx.message(len);
        let (origin, reporter) = (&ledger.origin, ledger.receiver.reporter);
        let outcome =
            Outcome { len, overflow, address, tag: 0, data: None, origin, releases, error: None };
        host.received(Token { reporter, ..token }, outcome);
    }

    fn released(&mut self, token: Token, outcome: Result<()>) {
        let token = Token { reporter: self.0.receiver.reporter, ..token };
        match outcome {
            Ok(()) => self.1.released(token, None),
            Err(error) => self.1.ended(token, Some(error)),
        }
    }
}

impl Endpoint {
    fn watch(&mut self, poller: &Poller, is_watched: bool) {
        if std::mem::replace(&mut self.is_watched, is_watched) != is_watched
            && let Err(error) = self.udp.watch(poller, is_watched.then_some(KEY))
        {
            tracing::error!("datagrams for {} cannot end a wait: {error}", self.udp.address());
        }
    }
}

/// The datagram endpoints that are enabled, and their posted receives.
pub struct Datagrams {
    endpoints: Vec<Endpoint>,
    rings: SparseMap<QueueId, Ring<Token>>,
    poller: Arc<Poller>,
    has_unsent: bool,
}

impl Datagrams {
    pub(super) fn new(poller: Arc<Poller>) -> Self {
        Self { endpoints: Vec::new(), rings: SparseMap::default(), poller, has_unsent: false }
    }

    /// Whether there is no endpoint to poll.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
    }

    /// Whether sends may wait for a poll.
    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    /// Makes the ring of a queue that takes datagrams.
    pub fn open_ring(&mut self, queue: QueueId) {
        self.rings.insert(queue, Ring::default());
    }

    /// Drops a queue's ring and its receives, if it has one.
    pub fn close_ring(&mut self, queue: QueueId) {
        self.rings.remove(queue);
    }

    /// Starts to use `udp` for `port`, which expects `depth` posted receives.
    pub fn serve(
        &mut self,
        (port, receiver): (PortId, Receiver),
        mut udp: Udp<Token>,
        wants_sources: bool,
        (depth, settings): (usize, &Settings),
    ) {
        udp.bypass_kernel(depth, settings);
        udp.match_buffers(&self.rings[receiver.queue]);
        let origin = Origin { address: FI_ADDR_NOTAVAIL, name: Box::default() };
        let (traffic, sender) = (Traffic::default(), wants_sources.then_some(None));
        let ledger = Ledger { port, receiver, traffic, sender, origin };
        self.endpoints
            .push_mut(Endpoint { udp, ledger, is_watched: false })
            .watch(&self.poller, true);
    }

    /// Closes the port's sockets, if it has any. Gives its line of statistics, if it saw traffic.
    pub fn close(&mut self, port: PortId) -> Option<String> {
        let mut endpoint =
            self.endpoints.extract_if(.., |found| found.ledger.port == port).next()?;
        endpoint.watch(&self.poller, false);
        let (address, traffic) = (endpoint.udp.address(), endpoint.ledger.traffic);
        let drops = endpoint.udp.close();
        if drops.total() > drops.unread {
            tracing::warn!("{address} did not receive all that was sent to it: {drops}");
        }
        let is_used = traffic != Traffic::default() || drops.total() > 0;
        is_used.then(|| statistics(traffic, drops))
    }

    /// The line of statistics so far, if the port is a datagram endpoint's.
    pub fn statistics(&mut self, port: PortId) -> Option<String> {
        let Endpoint { udp, ledger, .. } = self.endpoint(port).ok()?;
        Some(statistics(ledger.traffic, udp.drops()))
    }

    #[inline]
    fn endpoint(&mut self, port: PortId) -> Result<&mut Endpoint> {
        self.endpoints.iter_mut().find(|found| found.ledger.port == port).ok_or(Error::BAD_STATE)
    }

    /// Accepts a send.
    #[inline]
    pub fn send(
        &mut self,
        (port, to): (PortId, SocketAddr),
        buffer: Buffer,
        manner: Manner,
        token: Token,
        host: &mut impl Observer,
    ) -> Result<()> {
        let Endpoint { udp, ledger, .. } = self.endpoint(port)?;
        let outcome = udp.send(to, buffer, manner, token, &mut Reports(ledger, host));
        self.has_unsent |= udp.has_unsent();
        outcome
    }

    /// Posts a receive for one datagram or, given `least_room`, for as many as leave that much.
    #[inline]
    pub fn receive(
        &mut self,
        queue: QueueId,
        (buffer, least_room): (Buffer, Option<usize>),
        token: Token,
        host: &mut impl Observer,
    ) {
        let ring = &mut self.rings[queue];
        ring.post(buffer, least_room, token);
        for endpoint in self.endpoints.iter_mut().filter(|e| e.ledger.receiver.queue == queue) {
            endpoint.udp.match_buffers(ring);
            // No descriptor shows what has left the kernel already, so nobody may sleep on it.
            if endpoint.udp.has_staged() {
                endpoint.udp.poll(ring, &mut Reports(&mut endpoint.ledger, host));
            }
            endpoint.watch(&self.poller, true);
        }
    }

    /// Takes back the receive that has this context.
    pub fn cancel(&mut self, queue: QueueId, context: usize) -> Option<Token> {
        self.rings.get_mut(queue)?.cancel(|token| token.context == context)
    }

    /// Sends what waits, and fills receives. Returns whether anything arrived.
    #[inline(never)]
    pub(super) fn poll(&mut self, host: &mut impl Observer) -> bool {
        let mut moved = false;
        self.has_unsent = false;
        for Endpoint { udp, ledger, .. } in &mut self.endpoints {
            moved |= udp.poll(&mut self.rings[ledger.receiver.queue], &mut Reports(ledger, host));
            self.has_unsent |= udp.has_unsent();
        }
        // The order goes round, so that one endpoint cannot take all the receives of a shared ring.
        self.endpoints.rotate_left(1);
        moved
    }

    /// Has a datagram that can be received make the poller ready. False if a poll is due instead.
    pub(super) fn doze(&mut self) -> bool {
        self.endpoints.iter_mut().all(|endpoint| {
            let ring = &self.rings[endpoint.ledger.receiver.queue];
            endpoint.watch(&self.poller, !ring.is_empty());
            endpoint.udp.may_sleep(ring)
        })
    }

    /// Says that the port's address vector has changed.
    pub fn forget_sender(&mut self, port: PortId) {
        if let Ok(Endpoint { ledger: Ledger { sender: Some(last), .. }, .. }) = self.endpoint(port)
        {
            *last = None;
        }
    }

    /// Joins or leaves a multicast group.
    pub fn set_member(&mut self, port: PortId, group: SocketAddr, joins: bool) -> io::Result<()> {
        let poller = self.poller.clone();
        let endpoint = self.endpoint(port).map_err(io::Error::other)?;
        endpoint.watch(&poller, false);
        let outcome = if joins { endpoint.udp.join(group) } else { Ok(endpoint.udp.leave(group)) };
        endpoint.watch(&poller, true);
        outcome
    }

    /// Where the port's memory comes from. It fails until the port is served.
    pub fn placement(&mut self, port: PortId) -> Result<Placement> {
        Ok(self.endpoint(port)?.udp.placement())
    }

    /// What the port has dropped so far.
    pub fn drops(&mut self, port: PortId) -> Result<Drops> {
        Ok(self.endpoint(port)?.udp.drops())
    }
}

fn statistics(traffic: Traffic, drops: Drops) -> String {
    format!("weft: transport={} {traffic} {drops}\n", Transport::Udp.name())
}

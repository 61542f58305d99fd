//! The protocol's state, and the comings and goings of ports, queues and peers.

use std::{collections::VecDeque, mem};

use foldhash::{HashMap, HashSet};
use slab::Slab;

use super::{
    Budget, Host, Origin, PeerId, QUEUE_LIMIT, ReporterId, TransferId,
    credit::Window,
    inbound::Inbound,
    mapped::Mappings,
    multi::MultiBuffer,
    peer::{Answer, Peer, Session},
    receive::Queue,
    request::{Request, RequestId},
    stored::Stash,
    wire::{Header, Kind},
};
use crate::{
    base::{error::Error, sparse::SparseMap, stats::Traffic, table::Table},
    memory::region::{AuthKey, RegionId, Regions},
    table_id,
};

table_id! {
    /// Names an endpoint as its peers see it.
    PortId
}

table_id! {
    /// Names a set of posted receives and unexpected messages.
    QueueId
}

/// Where the traffic for one receive context goes. Several may share a queue.
#[derive(Clone, Copy, Debug)]
pub struct Receiver {
    /// Matches its messages.
    pub queue: QueueId,
    /// Reports them, and peers' accesses.
    pub reporter: ReporterId,
}

#[derive(Debug)]
pub(super) struct Port {
    pub receivers: Vec<Receiver>,
    pub auth_key: Option<AuthKey>,
}

/// The protocol for one domain.
///
/// After feeding it frames, posting a receive or opening a session, call [`Self::flush`] if
/// [`Self::has_work`]: answers are queued, never sent from within those calls.
pub struct Engine<H> {
    /// Hears how operations end.
    pub host: H,
    /// What peers may access. Remove regions with [`Self::close_region`].
    pub regions: Regions,
    /// [`QUEUE_LIMIT`], unless the host lifts it for operations that it cannot refuse.
    pub queue_limit: usize,
    pub(super) budget: Budget,
    pub(super) ports: Table<PortId, Port>,
    pub(super) queues: Table<QueueId, Queue>,
    pub(super) peers: Table<PeerId, Peer>,
    /// Peers that may have something to send.
    pub(super) dirty: VecDeque<PeerId>,
    pub(super) requests: Table<RequestId, Request>,
    /// Requests that peers are done with, and how each went.
    pub(super) finished: Vec<(RequestId, Option<Error>)>,
    pub(super) inbound: HashMap<(PeerId, TransferId), Inbound>,
    pub(super) stashes: Slab<Stash>,
    pub(super) multi_buffers: Slab<MultiBuffer>,
    pub(super) mappings: SparseMap<PeerId, Mappings>,
    /// The peers that may have a permit for a region.
    pub(super) permitted: HashSet<(RegionId, PeerId)>,
    /// Lent to whatever needs room for some bytes, and empty in between.
    pub(super) scratch: Vec<u8>,
}

impl<H: Host> Engine<H> {
    /// An engine with no ports.
    pub fn new(host: H, budget: Budget) -> Self {
        Self {
            host,
            regions: Regions::default(),
            queue_limit: QUEUE_LIMIT,
            budget,
            ports: Table::default(),
            queues: Table::default(),
            peers: Table::default(),
            dirty: VecDeque::new(),
            requests: Table::default(),
            finished: Vec::new(),
            inbound: HashMap::default(),
            stashes: Slab::new(),
            multi_buffers: Slab::new(),
            mappings: SparseMap::default(),
            permitted: HashSet::default(),
            scratch: Vec::new(),
        }
    }

    /// Adds a port, with no receive contexts yet.
    pub fn open_port(&mut self, auth_key: Option<AuthKey>) -> PortId {
        self.ports.insert(Port { receivers: Vec::new(), auth_key })
    }

    /// The port's receive contexts, which may be changed while it has no peers.
    pub fn receivers(&mut self, port: PortId) -> &mut Vec<Receiver> {
        &mut self.ports[port].receivers
    }

    /// Removes a port, and its peers with their stored messages. Their sessions have ended.
    pub fn close_port(&mut self, port: PortId) {
        for receiver in self.ports.remove(port).receivers {
            self.drop_messages(receiver.queue, |peer| peer.port == port);
        }
        for peer in self.peers.ids_where(|peer| peer.port == port) {
            self.remove_peer(peer);
        }
    }

    /// Adds a peer. Operations to it wait until its session opens.
    pub fn add_peer(&mut self, port: PortId, origin: Origin) -> PeerId {
        let (traffic, session) = Default::default();
        self.peers.insert(Peer {
            port,
            origin,
            traffic,
            incarnation: 0,
            stored: 0,
            is_dirty: false,
            session,
        })
    }

    /// How many of the peer's messages wait for receives.
    pub fn unexpected_from(&self, peer: PeerId) -> usize {
        self.peers[peer].stored
    }

    /// Removes a peer that has no session, operations, messages or directed receives.
    pub fn remove_peer(&mut self, peer: PeerId) {
        if self.peers.remove(peer).is_dirty {
            self.dirty.retain(|&dirty| dirty != peer);
        }
    }

    /// What the application knows the peer as.
    pub fn origin(&mut self, peer: PeerId) -> &mut Origin {
        &mut self.peers[peer].origin
    }

    /// The traffic with a peer since this was last reset.
    pub fn traffic(&mut self, peer: PeerId) -> &mut Traffic {
        &mut self.peers[peer].traffic
    }

    /// Starts a session, now that the peer has a link. If that `is_local`, a frame is at the peer
    /// as soon as the link has taken it.
    pub fn open_session(&mut self, peer: PeerId, is_local: bool) {
        let session = &mut self.peers[peer].session;
        (session.is_open, session.is_local) = (true, is_local);
        session.credit = self.budget.first_window() as i32;
        session.window = Window::open(&self.budget);
        self.mark_dirty(peer);
    }

    /// Fails all that is under way with a peer, whose link must be gone. Whole messages that have
    /// arrived stay receivable, and a new session may follow.
    pub fn end_session(&mut self, id: PeerId, error: Error) {
        self.mappings.remove(id);
        self.permitted.retain(|&(_, peer)| peer != id);
        self.fail_inbound(id, error);
        for token in mem::take(&mut self.peers[id].session.unacknowledged) {
            self.host.ended(token, Some(error));
        }
        let (done, others): (Vec<_>, _) =
            self.finished.iter().partition(|(request, _)| self.requests[*request].peer == id);
        self.finished = others;
        for (request, error) in done {
            self.finish_request(request, error);
        }
        for request in self.requests.ids_where(|request| request.peer == id) {
            self.finish_request(request, Some(error));
        }
        let peer = &mut self.peers[id];
        let Session { mut window, queue, .. } = mem::take(&mut peer.session);
        peer.incarnation = peer.incarnation.wrapping_add(1);
        window.close(&mut self.budget);
        queue.into_iter().for_each(|queued| self.host.ended(queued.order.token, Some(error)));
    }

    /// Replaces `alias`, which has no session, with the peer that it turned out to be.
    pub fn merge(&mut self, alias: PeerId, peer: PeerId) {
        let mut queue = mem::take(&mut self.peers[alias].session.queue);
        self.peers[peer].session.queue.append(&mut queue);
        self.mark_dirty(peer);
        self.redirect_receives(alias, peer);
        // Messages from an earlier endpoint of that name keep it until the port closes.
        if self.unexpected_from(alias) == 0 {
            self.remove_peer(alias);
        }
    }

    /// Whether frames for the peer have yet to reach its link.
    pub fn has_unsent(&self, peer: PeerId) -> bool {
        let session = &self.peers[peer].session;
        !session.is_clear() || session.acks_owed > 0
    }

    #[inline]
    pub(super) fn answer(&mut self, peer: PeerId, answer: Answer) {
        self.peers[peer].session.answers.push_back(answer);
        self.mark_dirty(peer);
    }

    /// Answers request `to` with the bytes that `fill` appends.
    #[inline]
    pub(super) fn reply(&mut self, peer: PeerId, to: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        let bodies = &mut self.peers[peer].session.bodies;
        if bodies.capacity() == 0 {
            mem::swap(bodies, &mut self.scratch);
        }
        let start = bodies.len();
        fill(bodies);
        let answer = Answer::Frame(Header::new(Kind::Reply, to, 0), start..bodies.len());
        self.answer(peer, answer);
    }

    #[inline]
    pub(super) fn mark_dirty(&mut self, peer: PeerId) {
        if !mem::replace(&mut self.peers[peer].is_dirty, true) {
            self.dirty.push_back(peer);
        }
    }
}

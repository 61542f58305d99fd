//! An enabled endpoint's place among the sessions: its listeners, and its routes to peers.

use std::{mem, sync::Arc};

use foldhash::HashMap;

use super::{
    Binding, Key, Name, Observer, Service, Sessions, Task, agreement::Seat, contact::Phase,
    grants::Grants, handshake::Identity, listen,
};
use crate::{
    base::{
        error::{Error, Result},
        stats::Stats,
        sys,
    },
    memory::region::AuthKey,
    protocol::{PeerId, PortId},
};

pub(super) struct Port {
    pub own: Arc<Identity>,
    pub service: Service,
    /// By place in the address vector, the peers that have a session or are getting one.
    pub routes: Vec<Option<PeerId>>,
    pub by_key: HashMap<Key, PeerId>,
    /// The peers that have a session.
    pub by_id: HashMap<u64, PeerId>,
    /// The traffic of links that are gone.
    pub stats: Stats,
    pub grants: Option<Arc<Grants>>,
    pub listeners: Vec<Task>,
}

impl<H: Observer> Sessions<H> {
    /// Starts to serve one of the engine's ports. A MSG endpoint `is_connected`.
    pub fn serve(
        &mut self,
        port: PortId,
        service: Service,
        binding: Binding,
        auth_key: Option<AuthKey>,
        is_connected: bool,
    ) {
        let Binding { name, id, listeners } = binding;
        let own = Arc::new(Identity { name, id, auth_key, is_connected });
        let seat = Seat { home: self.home.clone(), port, own: own.clone(), dial: None };
        let listeners =
            listen::serve(&service, listeners, (&own, &self.settings), move |line, caller| {
                let seat = seat.clone();
                async move {
                    // An endpoint that calls itself by another name learns so from the handshake.
                    if caller.id == seat.own.id {
                        return Ok(());
                    }
                    seat.agree(line, caller, seat.own.id < caller.id, None).await
                }
            });
        let (routes, by_key, by_id, stats, grants) = Default::default();
        self.ports
            .insert(port, Port { own, service, routes, by_key, by_id, stats, grants, listeners });
    }

    /// The peer at this place in the address vector, if operations can simply be submitted to it.
    /// A MSG endpoint's peer is at 0.
    #[inline(always)]
    pub fn route(&self, port: PortId, address: sys::fi_addr_t) -> Option<PeerId> {
        *self.ports.get(port)?.routes.get(address as usize)?
    }

    /// The peer that has `name`, which is at `address`, with a session under way.
    pub fn reach(&mut self, port: PortId, address: sys::fi_addr_t, name: &Name) -> Result<PeerId> {
        let peer = self.contact(port, name);
        match self.contacts[peer].phase {
            Phase::Failed(error) => return Err(error),
            Phase::Idle => self.dial(peer),
            Phase::Dialing { .. } | Phase::Up => {}
        }
        self.add_route(port, address, peer);
        Ok(peer)
    }

    /// The peer that a directed receive names, and the error if it can send no more.
    ///
    /// An opaque name's endpoint has existed, so it is called, and its death does not leave the
    /// receive waiting. Nothing need be at a sockaddr yet.
    pub fn expect(
        &mut self,
        port: PortId,
        address: sys::fi_addr_t,
        name: &Name,
    ) -> (PeerId, Option<Error>) {
        let peer = self.contact(port, name);
        let is_unknown =
            matches!((name, &self.contacts[peer].phase), (Name::Socket(_), Phase::Idle));
        (peer, if is_unknown { None } else { self.reach(port, address, name).err() })
    }

    pub(super) fn add_route(&mut self, port: PortId, address: sys::fi_addr_t, peer: PeerId) {
        let routes = &mut self.ports[port].routes;
        routes.resize(routes.len().max(address as usize + 1), None);
        routes[address as usize] = Some(peer);
    }

    /// Says that the port's address vector gained or lost `name`, at `address`.
    pub fn address_changed(&mut self, port: PortId, address: sys::fi_addr_t, name: &Name) {
        let Some(served) = self.ports.get_mut(port) else { return };
        served.routes.get_mut(address as usize).map(Option::take);
        if let Some(&peer) = served.by_key.get(&name.key()) {
            self.update_origin(peer);
            self.forget_if_unused(peer);
        }
    }

    fn peers_of(&self, port: PortId) -> impl Iterator<Item = PeerId> {
        let by_key = self.ports.get(port).into_iter().flat_map(|port| &port.by_key);
        by_key
            .filter(|(key, peer)| self.contacts[**peer].names[0].key() == **key)
            .map(|(_, &peer)| peer)
    }

    /// Whether closing the port now could lose a message that it has accepted.
    pub fn is_lingering(&mut self, port: PortId) -> bool {
        // Every link is asked, since over RDMA the answer takes a round trip.
        self.peers_of(port).collect::<Vec<_>>().into_iter().fold(false, |is_lingering, peer| {
            (self.engine.has_unsent(peer) || !self.links.network.is_drained(peer)) | is_lingering
        })
    }

    /// How many peers the port has a session with, and how many messages wait for receives.
    pub fn peers_and_unexpected(&self, port: PortId) -> (usize, usize) {
        let peers = self.ports.get(port).map_or(0, |port| port.by_id.len());
        (peers, self.peers_of(port).map(|peer| self.engine.unexpected_from(peer)).sum())
    }

    /// The port's traffic so far.
    pub fn stats(&mut self, port: PortId) -> Stats {
        self.peers_of(port)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|peer| self.count_traffic(peer));
        let mut stats = self.ports.get(port).map(|port| port.stats.clone()).unwrap_or_default();
        if let Some((transport, counters)) = self.links.network.rdma_counters() {
            stats.annotate(transport, &counters);
        }
        stats
    }

    /// Ends the port's sessions with a farewell, and cancels what is under way in them.
    pub fn hang_up(&mut self, port: PortId) {
        for peer in self.peers_of(port).collect::<Vec<_>>() {
            self.end_session(peer, Error::CANCELED, true);
            self.contacts[peer].phase = Phase::Failed(Error::NOT_CONNECTED);
        }
    }

    /// Removes a port from the sessions and the engine. Returns its listeners, to be stopped.
    pub fn close_port(&mut self, port: PortId) -> Vec<Task> {
        self.hang_up(port);
        for peer in self.peers_of(port).collect::<Vec<_>>() {
            self.engine.fail_directed_receives(peer, Error::CANCELED);
            self.contacts.remove(peer);
        }
        self.departed.retain(|&peer| self.contacts.get(peer).is_some());
        self.engine.close_port(port);
        self.ports.remove(port).map(|mut port| mem::take(&mut port.listeners)).unwrap_or_default()
    }
}

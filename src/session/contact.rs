//! The life of one peer: known, called, up, called again, gone.

use std::{mem, net::SocketAddr, time::Duration};

use smallvec::{SmallVec, smallvec};

use super::{
    Name, News, Observer, Sessions, Task,
    agreement::{Seat, Terms},
    dial::Dialer,
    handshake::Failure,
};
use crate::{
    base::{error::Error, stats::Transport, sys},
    protocol::{Origin, PeerId, PortId},
    transport::Ending,
};

/// Enough for the service thread to look at its other connections once.
const LAST_WORDS: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) enum Phase {
    /// It has no session, and is called when it is next needed.
    Idle,
    /// It has no session yet, or its session has lost its connection.
    Dialing {
        number: u64,
        _task: Task,
    },
    Up,
    /// Operations to it get this error.
    Failed(Error),
}

/// A session, as both sides know it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Agreed {
    /// The peer's public id.
    pub id: u64,
    pub terms: Terms,
    /// Where its latest TCP connection led.
    pub address: Option<SocketAddr>,
}

#[derive(Debug)]
pub(super) struct Contact {
    pub port: PortId,
    /// The name that it was first known by, then any aliases.
    pub names: SmallVec<[Name; 1]>,
    pub phase: Phase,
    pub session: Option<Agreed>,
}

impl<H: Observer> Sessions<H> {
    /// The peer that has `name`, which is added if need be.
    pub(super) fn contact(&mut self, port: PortId, name: &Name) -> PeerId {
        if let Some(&peer) = self.ports[port].by_key.get(&name.key()) {
            return peer;
        }
        let origin =
            Origin { address: self.engine.host.address_of(port, name), name: name.encode().into() };
        let peer = self.engine.add_peer(port, origin);
        self.contacts.insert(
            peer,
            Contact { port, names: smallvec![*name], phase: Phase::Idle, session: None },
        );
        self.ports[port].by_key.insert(name.key(), peer);
        peer
    }

    pub(super) fn update_origin(&mut self, peer: PeerId) {
        let Contact { port, names, .. } = &self.contacts[peer];
        let address = names.iter().map(|name| self.engine.host.address_of(*port, name)).min();
        self.engine.origin(peer).address = address.unwrap_or(sys::FI_ADDR_NOTAVAIL);
    }

    /// Starts to call a peer.
    pub(super) fn dial(&mut self, peer: PeerId) {
        let Contact { port, names, .. } = &self.contacts[peer];
        if names[0].key() == self.ports[*port].own.name.key() {
            return self.loop_back(peer);
        }
        self.start_task(peer, async |seat, mut dialer| {
            let failure = loop {
                let failure = match dialer.dial().await {
                    Ok((line, other)) => {
                        match seat.agree(line, other, seat.own.id < other.id, None).await {
                            Ok(()) => return,
                            Err(failure) => failure,
                        }
                    }
                    Err(failure) => break failure,
                };
                if let Err(failure) = dialer.back_off(failure).await {
                    break failure;
                }
            };
            // A peer that has left may have called first. What it sent then is taken in meanwhile.
            tokio::time::sleep(LAST_WORDS).await;
            seat.give_up(&failure, Vec::new());
        });
    }

    /// Runs `connect` on the service thread, as the one attempt to get the peer a connection.
    pub(super) fn start_task<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        peer: PeerId,
        connect: impl FnOnce(Seat<H>, Dialer) -> F,
    ) {
        let contact = &mut self.contacts[peer];
        let port = &self.ports[contact.port];
        self.dials += 1;
        let seat = Seat {
            home: self.home.clone(),
            port: contact.port,
            own: port.own.clone(),
            dial: Some((peer, self.dials)),
        };
        let known = contact.session.and_then(|session| session.address);
        let dialer = Dialer::new(port.own.clone(), self.settings.clone(), contact.names[0], known);
        contact.phase =
            Phase::Dialing { number: self.dials, _task: port.service.spawn(connect(seat, dialer)) };
    }

    /// Gives a peer that is the endpoint itself its link.
    pub(super) fn loop_back(&mut self, peer: PeerId) {
        if !matches!(mem::replace(&mut self.contacts[peer].phase, Phase::Up), Phase::Up) {
            self.links.loopback.insert(peer);
            self.engine.open_session(peer, true);
        }
    }

    /// Makes `alias`, which has no session, another name for `peer`.
    pub(super) fn merge(&mut self, alias: PeerId, peer: PeerId) {
        let Contact { port, names, .. } = *self.contacts.remove(alias).expect("it is known");
        let port = &mut self.ports[port];
        port.by_key.extend(names.iter().map(|name| (name.key(), peer)));
        port.routes
            .iter_mut()
            .filter(|route| **route == Some(alias))
            .for_each(|route| *route = Some(peer));
        self.contacts[peer].names.extend(names);
        self.departed.retain(|&departed| departed != alias);
        self.engine.merge(alias, peer);
        self.update_origin(peer);
    }

    pub(super) fn handle_ending(&mut self, peer: PeerId, ending: Ending) {
        let Contact { port, names, .. } = &self.contacts[peer];
        let name = names[0];
        match ending {
            Ending::Broken(error) if !self.ports[*port].own.is_connected => {
                tracing::info!("the connection to {name} broke ({error}); making another");
                self.dial(peer);
            }
            Ending::Moved(from) => self.book_traffic(peer, from),
            Ending::Unreachable(why) => {
                tracing::error!("cannot reach {name}: {}", Failure::NoRdma(why));
                self.lose(peer, Error::HOST_UNREACHABLE, false);
            }
            Ending::Closed => self.lose(peer, Error::CONNECTION_RESET, true),
            Ending::Broken(_) | Ending::Died => {
                tracing::warn!("{name} is gone, and did not close its endpoint");
                self.lose(peer, Error::CONNECTION_RESET, false);
            }
            Ending::Violation(violation) => {
                tracing::error!("ending the session with {name}: {violation}");
                self.lose(peer, Error::REMOTE_IO, false);
            }
        }
    }

    /// Fails the operations of a peer that could not be called.
    pub(super) fn give_up(&mut self, peer: PeerId, failure: &Failure, data: Vec<u8>) {
        let Contact { port, names, session, .. } = &self.contacts[peer];
        let (port, name, had_session) = (*port, names[0], session.is_some());
        // A refusal is what the error entry says already. Other causes would be hard to find.
        if failure.error() == Error::CONNECTION_REFUSED && matches!(failure, Failure::Io(_)) {
            tracing::warn!("cannot reach {name}: {failure}");
        } else {
            tracing::error!("cannot reach {name}: {failure}");
        }
        if self.ports[port].own.is_connected {
            self.engine.host.connection_changed(port, News::Failed(failure.error(), data));
        }
        let is_reset = had_session && failure.error() == Error::CONNECTION_REFUSED;
        self.lose(peer, if is_reset { Error::CONNECTION_RESET } else { failure.error() }, false);
    }

    /// Ends a peer's session, or the attempt at one, for a reason of the peer's.
    pub(super) fn lose(&mut self, peer: PeerId, error: Error, was_orderly: bool) {
        let Contact { port, names, session, .. } = &self.contacts[peer];
        let (port, is_opaque, had_session) =
            (*port, matches!(names[0], Name::Opaque(_)), session.is_some());
        self.end_session(peer, error, false);
        if self.ports[port].own.is_connected {
            self.contacts[peer].phase = Phase::Failed(Error::NOT_CONNECTED);
            if had_session {
                self.engine.host.connection_changed(port, News::Shutdown);
            }
            if had_session && !was_orderly {
                self.engine.fail_own_receives(port, error);
            }
            return;
        }
        // A sockaddr may get a new endpoint. An opaque name's messages must not go on after a gap.
        if is_opaque && had_session {
            self.contacts[peer].phase = Phase::Failed(error);
        }
        if is_opaque || (had_session && !was_orderly) {
            self.engine.fail_directed_receives(peer, error);
        }
        self.forget_if_unused(peer);
    }

    /// Ends the sessions of peers whose transfers there is no memory to go on with.
    pub fn lose_for_memory(&mut self, mut peers: Vec<PeerId>) {
        while let Some(peer) = peers.pop() {
            peers.retain(|&other| other != peer);
            self.lose(peer, Error::NO_MEMORY, false);
        }
    }

    /// Drops a peer's link and fails what was under way, which leaves it idle.
    pub(super) fn end_session(&mut self, peer: PeerId, error: Error, farewell: bool) {
        self.count_traffic(peer);
        self.links.remove(peer, farewell);
        self.engine.end_session(peer, error);
        let contact = &mut self.contacts[peer];
        let port = &mut self.ports[contact.port];
        contact.phase = Phase::Idle;
        contact.session.take().map(|session| port.by_id.remove(&session.id));
        match (&contact.names[..], self.engine.origin(peer).address) {
            ([_], sys::FI_ADDR_NOTAVAIL) if !port.own.is_connected => {}
            _ => {
                port.routes.iter_mut().for_each(|route| _ = route.take_if(|routed| *routed == peer))
            }
        }
    }

    /// Books the peer's traffic so far to the transport that it has now.
    pub(super) fn count_traffic(&mut self, peer: PeerId) {
        if let Some(transport) = self.links.transport(peer) {
            self.book_traffic(peer, transport);
        }
    }

    fn book_traffic(&mut self, peer: PeerId, transport: Transport) {
        let traffic = mem::take(self.engine.traffic(peer));
        self.ports[self.contacts[peer].port].stats.add(transport, traffic);
    }

    /// Forgets a peer that has no session and that the application cannot name.
    pub(super) fn forget_if_unused(&mut self, peer: PeerId) {
        let is_inactive = matches!(self.contacts[peer].phase, Phase::Idle | Phase::Failed(_));
        if !is_inactive || self.engine.origin(peer).address != sys::FI_ADDR_NOTAVAIL {
            return;
        }
        self.departed.retain(|&departed| departed != peer);
        if self.engine.unexpected_from(peer) > 0 {
            return self.departed.push(peer);
        }
        self.engine.fail_directed_receives(peer, Error::CANCELED);
        self.engine.remove_peer(peer);
        let Contact { port, names, .. } = *self.contacts.remove(peer).expect("it is known");
        names.iter().for_each(|name| _ = self.ports[port].by_key.remove(&name.key()));
    }
}

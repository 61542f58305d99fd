//! Turns a connection between two proved endpoints into a link, unless they have one already.
//!
//! ```text
//! decider                        the other
//!   Status (session, means)   <->  Status
//!                             <-   Ready (only within a host)
//!   Verdict                    ->
//! ```
//!
//! Both may call at once, at first contact or after a reset. Only one of them, the one with the
//! lower id, decides which connection stands, so they cannot disagree. All that can fail is done
//! before the verdict.

mod means;

use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use means::Means;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    Home, Name, News, Observer, Sessions,
    contact::{Agreed, Contact, Phase},
    handshake::{Acquaintance, Failure, Identity},
    line::{Line, Reach},
    visit,
};
use crate::{
    base::{error::Error, stats::Transport},
    memory::placement::Placement,
    os::{self, shared::Ticket},
    protocol::{PeerId, PortId},
    transport::{
        network::Plan,
        shm::{Channel, Doorbell, Rings},
    },
};

/// How long a caller that was turned away waits for the connection that was preferred.
const DUPLICATE_PAUSE: Duration = Duration::from_millis(50);

/// Names a session and one of its connections. All zeros stand for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Terms {
    session: u64,
    connection: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Status {
    terms: Terms,
    /// How long its sender lets packets go unanswered.
    patience_ms: u64,
    /// The bit of its sender's doorbell to ring.
    bit: u16,
    /// Its sender has given up their session, and will have no other.
    is_over: u16,
    means: Means,
}

/// What the link will be made of.
struct Parts {
    line: Line,
    /// The rings, the peer's doorbell, the bit to ring there, and the bit that the peer rings here.
    shared: Option<(Rings, Doorbell, u32, u32)>,
    plan: Option<Plan>,
}

/// The place of a task on the service thread: whose connection it is making.
pub(super) struct Seat<H> {
    pub home: Weak<dyn Home<H>>,
    pub port: PortId,
    pub own: Arc<Identity>,
    /// The peer that is being called, and the number of that attempt.
    pub dial: Option<(PeerId, u64)>,
}

impl<H> Clone for Seat<H> {
    fn clone(&self) -> Self {
        Self { home: self.home.clone(), own: self.own.clone(), ..*self }
    }
}

impl<H: Observer> Seat<H> {
    /// Runs `work` on the sessions, if the endpoint is still open and this attempt still wanted.
    fn visit<T>(&self, work: impl FnOnce(&mut Sessions<H>) -> T) -> io::Result<T> {
        visit(&self.home, |sessions| {
            // An earlier endpoint of the same name may have ended unnoticed.
            sessions.links.poll_sockets(&mut sessions.engine);
            sessions.finish_progress();
            sessions.ports.get(self.port).filter(|port| Arc::ptr_eq(&port.own, &self.own))?;
            let is_current = |(peer, dial)| {
                sessions.contacts.get(peer).is_some_and(|contact| matches!(contact.phase, Phase::Dialing { number, .. } if number == dial))
            };
            self.dial.is_none_or(is_current).then(|| work(sessions))
        })
    }

    pub fn give_up(&self, failure: &Failure, data: Vec<u8>) {
        let _ =
            self.visit(|sessions| self.dial.map(|(peer, _)| sessions.give_up(peer, failure, data)));
    }

    /// Makes `line` the peer's link, or finds that it has one. A MSG endpoint passes the data
    /// for its `FI_CONNECTED` event.
    pub async fn agree(
        &self,
        line: Line,
        other: Acquaintance,
        decides: bool,
        greeting: Option<Vec<u8>>,
    ) -> Result<(), Failure> {
        let is_local = matches!(line.reach, Reach::Local(_));
        let Some((status, doorbell)) =
            self.visit(|sessions| sessions.status(self, other, &line))??
        else {
            return Ok(());
        };
        let made = (is_local && !decides).then(Rings::create).transpose()?;
        let tickets: Vec<&Ticket> = doorbell
            .as_deref()
            .into_iter()
            .chain(made.as_ref().map(|(_, ticket)| ticket))
            .collect();
        line.send(&status, &tickets)?;

        let (theirs, tickets) = line.receive_with_tickets::<Status>().await?;
        if status.is_over | theirs.is_over != 0 {
            return Err(Failure::Over);
        }
        line.reassure(Duration::from_millis(theirs.patience_ms))?;
        let bits = (theirs.bit.into(), status.bit.into());
        let plan = status.means.plan(&theirs.means, decides);
        if !status.means.reaches(&theirs.means) {
            return Err(self.visit(Sessions::lack_of_means)?);
        }
        if let Some(rings) = made.as_ref().map(|(_, ticket)| ticket).or(tickets.get(1)) {
            self.visit(|sessions| Placement::new(sessions.settings(), None))?
                .direct_shared(rings)?;
        }
        let shared = match (made, &tickets[..]) {
            _ if !is_local => None,
            (Some((rings, _)), [doorbell]) => {
                Some((rings, Doorbell::open(doorbell)?, bits.0, bits.1))
            }
            (None, [doorbell, rings]) => {
                Some((Rings::open(rings)?, Doorbell::open(doorbell)?, bits.0, bits.1))
            }
            _ => return Err(Failure::Stranger),
        };
        drop(tickets);
        // Mapping takes descriptors and memory, and a link that one side lacks looks like a death.
        match (is_local, decides) {
            (true, true) => _ = line.receive::<u8>().await?,
            (true, false) => line.send(&0u8, &[])?,
            (false, _) => {}
        }

        let verdict = if decides { None } else { Some(line.receive::<Terms>().await?) };
        let is_attached = self.visit(|sessions| {
            let terms = verdict.unwrap_or_else(|| sessions.decide(self, other, theirs.terms));
            if decides {
                line.send(&terms, &[])?;
            }
            sessions.attach(self, other, terms, Parts { line, shared, plan }, greeting)
        })??;
        if is_attached || self.dial.is_none() {
            return Ok(());
        }
        // This task is cancelled when the other connection is attached.
        tokio::time::sleep(DUPLICATE_PAUSE).await;
        Err(io::Error::from(io::ErrorKind::ConnectionReset).into())
    }
}

impl<H: Observer> Sessions<H> {
    fn session_with(&self, port: PortId, other: Acquaintance) -> Option<(PeerId, Terms)> {
        let peer = *self.ports[port].by_id.get(&other.id)?;
        Some((peer, self.contacts[peer].session?.terms))
    }

    /// What to tell the peer. `None` if the name that was called is only an alias.
    fn status(
        &mut self,
        seat: &Seat<H>,
        other: Acquaintance,
        line: &Line,
    ) -> io::Result<Option<(Status, Option<Arc<Ticket>>)>> {
        let is_local = matches!(line.reach, Reach::Local(_));
        let session = self.session_with(seat.port, other);
        let mut known = session.map(|(peer, _)| peer);
        if other.id == seat.own.id {
            let itself = self.contact(seat.port, &seat.own.name);
            self.loop_back(itself);
            known = Some(itself);
        }
        if let (Some((called, _)), Some(peer)) = (seat.dial, known)
            && called != peer
        {
            self.adopt_alias(called, peer);
            return Ok(None);
        }
        let (doorbell, bit) = is_local.then(|| self.links.shm.doorbell()).transpose()?.unzip();
        let means = self.means(is_local);
        let terms = session.map(|(_, terms)| terms).unwrap_or_default();
        let named = self.ports[seat.port].by_key.get(&other.name.key());
        let is_over =
            named.is_some_and(|&peer| matches!(self.contacts[peer].phase, Phase::Failed(_)));
        let (bit, is_over) = (bit.unwrap_or(0) as u16, is_over.into());
        let patience_ms = line.patience.as_millis() as u64;
        Ok(Some((Status { terms, patience_ms, bit, is_over, means }, doorbell)))
    }

    fn adopt_alias(&mut self, alias: PeerId, peer: PeerId) {
        if self.contacts[alias].session.is_some() {
            // It was being called again, and another endpoint has its address now.
            self.lose(alias, Error::CONNECTION_RESET, false);
        } else {
            self.merge(alias, peer);
        }
    }

    /// The terms on which a new connection stands, or none if the present one does.
    fn decide(&self, seat: &Seat<H>, other: Acquaintance, theirs: Terms) -> Terms {
        let fresh = Terms { session: u64::from_ne_bytes(os::random()).max(1), connection: 0 };
        let Some((peer, ours)) = self.session_with(seat.port, other) else { return fresh };
        let is_up = matches!(self.contacts[peer].phase, Phase::Up);
        if is_up && (theirs != ours || self.links.transport(peer) == Some(Transport::Shm)) {
            // The peer spoke before it heard of the present connection.
            Terms::default()
        } else if theirs.session == ours.session || !self.links.network.has_opened(peer) {
            Terms { connection: ours.connection + 1, ..ours }
        } else if seat.dial.is_some() {
            fresh
        } else {
            // This call may be older than the session. The one that this side is making is not.
            Terms::default()
        }
    }

    /// Gives the peer its link. Returns false if `terms` say that another connection stands.
    fn attach(
        &mut self,
        seat: &Seat<H>,
        other: Acquaintance,
        terms: Terms,
        parts: Parts,
        greeting: Option<Vec<u8>>,
    ) -> io::Result<bool> {
        let (known, called) =
            (self.session_with(seat.port, other), seat.dial.map(|(peer, _)| peer));
        let resumed = known.map(|(_, ours)| ours).filter(|ours| ours.session == terms.session);
        if terms == Terms::default()
            || resumed
                .is_some_and(|ours| ours.connection >= terms.connection || parts.shared.is_some())
        {
            return Ok(false);
        }
        let peer = known
            .map(|(peer, _)| peer)
            .or(called)
            .unwrap_or_else(|| self.contact(seat.port, &other.name));
        if let Some(alias) = called.filter(|&called| called != peer) {
            self.adopt_alias(alias, peer);
        }
        let Contact { names, session, .. } = &self.contacts[peer];
        if resumed.is_none() && session.is_some() && matches!(names[0], Name::Opaque(_)) {
            tracing::error!("cannot reach {}: {}", names[0], Failure::Over);
            self.lose(peer, Failure::Over.error(), false);
            return Ok(false);
        }
        if resumed.is_none()
            && (self.contacts[peer].session.is_some() || self.links.transport(peer).is_some())
        {
            self.end_session(peer, Error::CONNECTION_RESET, false);
        }

        let (reach, socket) = (parts.line.reach, parts.line.into_socket());
        let linked = match (parts.shared, reach) {
            (Some((rings, doorbell, their_bit, own_bit)), Reach::Local(process)) => self
                .links
                .shm
                .insert(peer, Channel::new(socket, rings, doorbell, their_bit), own_bit, process),
            _ => {
                self.count_traffic(peer);
                self.links.network.connect(peer, socket, parts.plan)
            }
        };
        linked.inspect_err(|_| self.forget_if_unused(peer))?;

        let address = if let Reach::Network(address) = reach { Some(address) } else { None };
        self.contacts[peer].session = Some(Agreed { id: other.id, terms, address });
        self.contacts[peer].phase = Phase::Up;
        self.ports[seat.port].by_id.insert(other.id, peer);
        if resumed.is_none() {
            self.engine.open_session(peer, address.is_none());
        }
        if let Some(data) = greeting {
            self.add_route(seat.port, 0, peer);
            self.engine.host.connection_changed(seat.port, News::Connected(data));
        }
        Ok(true)
    }
}

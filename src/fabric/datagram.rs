//! What only datagram endpoints do: their sends and receives, multicast, and their extension.

use std::net::SocketAddr;

use super::{
    domain::State,
    endpoint::Endpoint,
    event_queue::{Event, Subject},
    post::{Receive, Transmit},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    os,
    protocol::{Action, PortId, QueueId, Token},
    session::{Name, Sessions},
    transport::udp::{Drops, Manner},
};

/// Marks the address of a multicast group, whose other bits are its place in the endpoint's list.
pub(super) const GROUP: fi_addr_t = 1 << 31;

/// Flags that need a header on the wire, or an answer from the receiver.
const BEYOND_UDP: u64 = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE;

impl State {
    #[inline(never)]
    pub(super) fn send_datagram(
        &mut self,
        (port, index): (PortId, fi_addr_t),
        token: Token,
        Transmit { action, payload, flags, .. }: Transmit<'_>,
    ) -> Result<()> {
        if !matches!(action, Action::Send(None)) {
            return Err(Error::NOT_SUPPORTED);
        } else if flags & BEYOND_UDP != 0 {
            return Err(Error::BAD_FLAGS);
        }
        let to = if index & GROUP == 0 {
            self.name_at(port, index)?
        } else {
            let group = self.objects().endpoints[port].groups.get((index ^ GROUP) as usize);
            Name::Socket(*group.ok_or(Error::INVALID)?)
        };
        let Name::Socket(to) = to else { return Err(Error::INVALID) };
        let manner = Manner { copy: flags & FI_INJECT != 0, more: flags & FI_MORE != 0 };
        let Sessions { datagrams, engine, .. } = &mut self.sessions;
        datagrams.send((port, to), payload.clone(), manner, token, &mut engine.host)
    }

    #[inline(never)]
    pub(super) fn receive_datagram(
        &mut self,
        queue: QueueId,
        token: Token,
        Receive { buffer, tag, flags, .. }: Receive<'_>,
    ) -> Result<()> {
        if tag.is_some() {
            return Err(Error::NOT_SUPPORTED);
        } else if flags & (FI_PEEK | FI_CLAIM | FI_DISCARD | FI_TRIGGER) != 0 {
            return Err(Error::BAD_FLAGS);
        }
        let Sessions { datagrams, engine, .. } = &mut self.sessions;
        let least_room = engine.host.contexts[token.reporter].min_multi_receive;
        let least_room = (flags & FI_MULTI_RECV != 0).then_some(least_room);
        datagrams.receive(queue, (buffer.clone(), least_room), token, &mut engine.host);
        Ok(())
    }
}

/// An endpoint's part in a multicast group.
#[derive(Debug)]
pub struct Membership {
    /// What to send to.
    pub address: fi_addr_t,
    place: usize,
    receives: bool,
}

impl Endpoint {
    /// Joins a group, for the directions that `flags` name or else for all that the endpoint has.
    /// A group with no port has the endpoint's.
    pub fn join(&self, name: Name, flags: u64) -> Result<Membership> {
        let roles = self.info.caps & (FI_SEND | FI_RECV);
        let (true, Name::Socket(own)) = (self.info.is_datagram(), self.name()) else {
            return Err(Error::NOT_IMPLEMENTED);
        };
        let is_group =
            |group: SocketAddr| group.ip().is_multicast() && group.is_ipv4() == own.is_ipv4();
        let mut group = match name {
            _ if flags & !roles != 0 => return Err(Error::BAD_FLAGS),
            Name::Socket(group) if is_group(group) => group,
            _ => {
                tracing::warn!("cannot join {name}: it is no multicast group that {own} can reach");
                return Err(Error::INVALID);
            }
        };
        if group.port() == 0 {
            group.set_port(own.port());
        }
        let receives = if flags == 0 { roles } else { flags } & FI_RECV != 0;
        self.domain.with(|state| {
            state.objects().endpoints[self.port].events.as_ref().ok_or(Error::NO_EQ)?;
            let datagrams = &mut state.sessions.datagrams;
            datagrams.placement(self.port)?;
            if receives {
                datagrams.set_member(self.port, group, true).inspect_err(|error| {
                    tracing::error!("cannot join {group}: {}", os::explain(error));
                })?;
            }
            let place = state.objects().endpoints[self.port].groups.insert(group);
            Ok(Membership { address: GROUP | place as fi_addr_t, place, receives })
        })
    }

    /// Tells the application that the join which made `subject` has completed.
    pub fn announce_join(&self, subject: Subject) {
        let event = Event::Plain { kind: FI_JOIN_COMPLETE, subject, data: 0 };
        self.with(|endpoint| endpoint.events.as_ref().map(|events| events.push(event)));
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, membership: &Membership, subject: Subject) {
        self.domain.with(|state| {
            let endpoint = &mut state.objects().endpoints[self.port];
            let group = endpoint.groups.remove(membership.place);
            endpoint.events.as_ref().inspect(|events| events.forget(subject.fid));
            if membership.receives {
                _ = state.sessions.datagrams.set_member(self.port, group, false);
            }
        });
    }

    /// Gives `len` bytes on the endpoint's NUMA node, which last until it closes.
    pub fn allocate(&self, len: usize) -> Result<*mut u8> {
        let placement = self.domain.with(|state| state.sessions.datagrams.placement(self.port))?;
        let pages = placement.allocate(len).map_err(|error| {
            tracing::warn!("cannot allocate {len} bytes: {error}");
            Error::NO_MEMORY
        })?;
        let start = pages.as_mut_ptr();
        self.with(|endpoint| endpoint.allocations.push(pages));
        Ok(start)
    }

    /// What it has dropped so far.
    pub fn drops(&self) -> Result<Drops> {
        self.domain.with(|state| state.sessions.datagrams.drops(self.port))
    }
}

//! Joining a collective group, and posting to it.

use std::sync::{Arc, OnceLock};

use super::{AddressSet, Kind, Operation, Report, plan::Plan};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    fabric::{
        domain::{Domain, State},
        endpoint::Endpoint,
        event_queue::{EventQueue, Subject},
        objects::UNCOUNTED,
    },
    memory::buffer::Buffer,
    protocol::{PortId, ReporterId, Token, wire::MAX_MESSAGE},
};

/// Groups' addresses follow this one, which is beyond any address vector's.
pub const NO_GROUP: fi_addr_t = 1 << 48;

/// The part of a group that is under its domain's lock.
pub(super) struct Membership {
    port: PortId,
    /// The endpoint's context for collectives.
    channel: ReporterId,
    /// By rank.
    addresses: Arc<[fi_addr_t]>,
    rank: usize,
    /// Members post a group's collectives in one order, so each counts its way to the same tags.
    next_tag: u64,
}

/// A call of a collective.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Which one.
    pub kind: Kind<fi_addr_t>,
    /// The group's address.
    pub group: fi_addr_t,
    /// The bytes of one member's share.
    pub len: usize,
    /// The application's context.
    pub context: usize,
    /// libfabric's flags.
    pub flags: u64,
}

/// `fid_mc`, for a collective group.
pub struct Group {
    domain: Arc<Domain>,
    events: Arc<EventQueue>,
    subject: OnceLock<Subject>,
    /// What collectives name it by.
    pub address: fi_addr_t,
}

impl Group {
    /// Makes `endpoint` a member of the group that `set` lists. [`Self::join`] comes next.
    pub fn open(endpoint: &Endpoint, set: &AddressSet) -> Result<Self> {
        endpoint.context().check_domain(&set.domain)?;
        let (port, addresses) = (endpoint.port, set.addresses());
        endpoint.domain.with(|state| {
            let objects = state.objects();
            let own = &objects.endpoints[port];
            let (key, events) = (own.name.key(), own.events.clone().ok_or(Error::NO_EQ)?);
            if !objects.contexts[endpoint.context().id].is_enabled {
                return Err(Error::BAD_STATE);
            } else if own.av != Some(set.av) {
                return Err(Error::INVALID);
            }

            // The members' names give the first tag, so that no message is needed to agree on it.
            let (mut digest, mut rank) = (blake3::Hasher::new(), None);
            let names = state.addresses(set.av);
            for (place, &address) in addresses.iter().enumerate() {
                let name = names.get(address).ok_or(Error::INVALID)?;
                digest.update(&name.encode());
                rank = rank.or((name.key() == key).then_some(place));
            }
            let rank = rank.ok_or_else(|| {
                tracing::warn!("an endpoint can join only a set that has its own name");
                Error::INVALID
            })?;
            let collectives = &mut state.agenda.collectives;
            let channel = collectives.channels.get_mut(&port).ok_or_else(|| {
                tracing::warn!("collectives need a plain endpoint whose caps have FI_COLLECTIVE");
                Error::NOT_SUPPORTED
            })?;
            let joins = channel.joins.entry(digest.finalize()).or_default();
            *joins += 1;
            let hash = digest.update(&joins.to_le_bytes()).finalize();
            let next_tag = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it is long"));

            let (channel, addresses) = (channel.context, addresses.into());
            collectives.groups_opened += 1;
            let address = NO_GROUP + collectives.groups_opened;
            collectives
                .groups
                .insert(address, Membership { port, channel, addresses, rank, next_tag });
            Ok(Self { domain: endpoint.domain.clone(), events, subject: OnceLock::new(), address })
        })
    }

    /// Has `FI_JOIN_COMPLETE` name `subject` once every member has joined.
    pub fn join(&self, subject: Subject) {
        let subject = *self.subject.get_or_init(|| subject);
        let report = Report::Join { group: self.address, events: self.events.clone(), subject };
        self.domain.with(|state| {
            let membership = &state.agenda.collectives.groups[&self.address];
            let steps = membership.plan().steps(Kind::Barrier, &Buffer::EMPTY, &Buffer::EMPTY);
            state.start_collective(self.address, steps.expect("a barrier copies nothing"), report);
        });
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.domain.with(|state| {
            let collectives = &mut state.agenda.collectives;
            collectives.groups.remove(&self.address);
            for (_, operation) in &mut collectives.operations {
                if matches!(operation.report, Report::Join { group, .. } if group == self.address) {
                    operation.report = Report::Nothing;
                }
            }
        });
        self.subject.get().inspect(|subject| self.events.forget(subject.fid));
    }
}

impl Membership {
    fn plan(&self) -> Plan {
        Plan::new(self.rank, self.addresses.len())
    }
}

impl Endpoint {
    /// Posts a collective. `buffers` is told the lengths of this member's input and result.
    pub fn post_collective(
        &self,
        call: Call,
        buffers: impl FnOnce([usize; 2]) -> Result<[Buffer; 2]>,
    ) -> Result<()> {
        let flags = FI_COLLECTIVE | UNCOUNTED | call.flags & FI_COMPLETION;
        let token = Token { context: call.context, flags, reporter: self.context().id };
        self.domain.with(|state| {
            let membership = state.agenda.collectives.groups.get(&call.group);
            let membership = membership.filter(|m| m.port == self.port).ok_or(Error::INVALID)?;
            let rank_of = |root| membership.addresses.iter().position(|&member| member == root);
            let kind = call.kind.with_rank(rank_of).ok_or(Error::INVALID)?;
            let plan = membership.plan();
            let lens = plan.shares(kind).map(|shares| shares.saturating_mul(call.len));
            if lens.iter().any(|&len| len > MAX_MESSAGE) {
                return Err(Error::MESSAGE_SIZE);
            }
            let [mut input, result] = buffers(lens)?;
            let reaches =
                |one: &Buffer, other: &Buffer| one.address() + one.len() > other.address();
            if call.flags & FI_INJECT != 0 || (reaches(&input, &result) && reaches(&result, &input))
            {
                input = input.try_copy()?;
            }
            let steps = plan.steps(kind, &input, &result)?;
            Ok(state.start_collective(call.group, steps, Report::Completion(token)))
        })
    }
}

impl State {
    fn start_collective(&mut self, group: fi_addr_t, steps: super::Steps, report: Report) {
        let collectives = &mut self.plan().collectives;
        let membership = collectives.groups.get_mut(&group).expect("it is open");
        membership.next_tag = membership.next_tag.wrapping_add(1);
        let operation = collectives.operations.insert(Operation {
            channel: membership.channel,
            addresses: membership.addresses.clone(),
            tag: membership.next_tag,
            steps,
            under_way: 0,
            bytes_due: 0,
            error: None,
            report,
        });
        collectives.unstarted.push(operation);
    }
}

//! Collectives, made of tagged messages.
//!
//! An endpoint with `FI_COLLECTIVE` has a second, hidden receive context for them, so they never
//! meet the application's messages. A member that meets an error still takes every step, but sends
//! the error in place of its data. So all who depend on it fail too, and none is left waiting.

mod group;
mod plan;
mod set;

use std::{collections::VecDeque, mem, sync::Arc};

use foldhash::HashMap;
use group::Membership;
pub use group::{Call, Group, NO_GROUP};
pub use plan::Kind;
use plan::Step;
pub use set::AddressSet;
use slab::Slab;

use super::{
    agenda::STEP,
    context::Context,
    domain::State,
    event_queue::{Event, EventQueue, Fault, Subject},
    info::Info,
    post::{Receive, Transmit},
};
use crate::{
    base::{
        error::{Error, Result},
        sys::*,
    },
    memory::buffer::Buffer,
    protocol::{Action, Host, PortId, Receiver, ReporterId, Token},
};

/// In an address, as the hidden context reads it: the peer's hidden context, which is its second.
const CONTEXT_BITS: u32 = 1;
const TO_CHANNEL: fi_addr_t = 1 << (u64::BITS - CONTEXT_BITS);

type Steps = VecDeque<Step>;

/// An endpoint's hidden context.
struct Channel {
    context: ReporterId,
    /// How often it has joined each list of members.
    joins: HashMap<blake3::Hash, u64>,
}

/// How a collective's end is told.
enum Report {
    Completion(Token),
    Join { group: fi_addr_t, events: Arc<EventQueue>, subject: Subject },
    Nothing,
}

struct Operation {
    channel: ReporterId,
    /// By rank.
    addresses: Arc<[fi_addr_t]>,
    tag: u64,
    steps: Steps,
    /// Sends and receives that have not ended.
    under_way: usize,
    /// What those receives should bring.
    bytes_due: usize,
    error: Option<Error>,
    report: Report,
}

/// How a send or receive of a collective ended.
pub(super) struct StepEnd {
    pub operation: usize,
    pub len: usize,
    pub error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Collectives {
    channels: HashMap<PortId, Channel>,
    groups: HashMap<fi_addr_t, Membership>,
    groups_opened: u64,
    operations: Slab<Operation>,
    unstarted: Vec<usize>,
}

impl Collectives {
    pub fn is_idle(&self) -> bool {
        self.operations.is_empty()
    }
}

impl State {
    /// Gives a plain endpoint that has just been opened its hidden context.
    pub(super) fn open_channel(&mut self, port: PortId, info: &Info) {
        let engine = &mut self.sessions.engine;
        let queue = engine.open_queue();
        let context = engine.host.contexts.insert(Context {
            index_mask: !TO_CHANNEL,
            context_bits: CONTEXT_BITS,
            is_enabled: true,
            transmits: true,
            is_directed: true,
            ..Context::new(info, Some(port), Some(queue))
        });
        engine.receivers(port).push(Receiver { queue, reporter: context });
        self.agenda
            .collectives
            .channels
            .insert(port, Channel { context, joins: HashMap::default() });
    }

    /// Drops the hidden context and the collectives of a port that has been closed.
    pub(super) fn close_channel(&mut self, port: PortId) {
        let Collectives { channels, operations, .. } = &mut self.agenda.collectives;
        let Some(Channel { context, .. }) = channels.remove(&port) else { return };
        operations.retain(|_, operation| operation.channel != context);
        let engine = &mut self.sessions.engine;
        engine.host.followers.steps.retain(|end| operations.contains(end.operation));
        let queue = engine.host.contexts.remove(context).queue;
        engine.close_queue(queue.expect("it receives"));
    }

    /// Takes the steps that have become possible. Returns whether any had.
    pub(super) fn advance_collectives(&mut self) -> bool {
        let mut ready = mem::take(&mut self.agenda.collectives.unstarted);
        for end in self.sessions.engine.host.followers.steps.drain(..) {
            let operation = &mut self.agenda.collectives.operations[end.operation];
            operation.under_way -= 1;
            operation.bytes_due -= end.len;
            operation.error = operation.error.or(end.error);
            ready.extend((operation.under_way == 0).then_some(end.operation));
        }
        ready.iter().for_each(|&id| self.advance(id));
        !ready.is_empty()
    }

    /// Takes an operation that has nothing under way to its next wait, or to its end.
    fn advance(&mut self, id: usize) {
        loop {
            let operation = &mut self.agenda.collectives.operations[id];
            if operation.under_way == 0 && mem::take(&mut operation.bytes_due) > 0 {
                // Another member was called with a smaller count.
                operation.error.get_or_insert(Error::MESSAGE_SIZE);
            }
            let started = match operation.steps.pop_front() {
                None => return self.finish(id),
                Some(Step::Wait) if operation.under_way > 0 => return,
                Some(Step::Wait) => continue,
                Some(Step::Copy { from, to }) => {
                    to.fill_from(&from);
                    continue;
                }
                Some(Step::Combine { how, from, to }) => {
                    how.apply(&to, from.contiguous().expect("it is owned"), &mut Vec::new());
                    continue;
                }
                Some(Step::Send(rank, bytes)) => self.send_step(id, rank, &bytes),
                Some(Step::Receive(rank, buffer)) => self.receive_step(id, rank, &buffer),
            };
            let operation = &mut self.agenda.collectives.operations[id];
            operation.under_way += usize::from(started.is_ok());
            operation.error = operation.error.or(started.err());
        }
    }

    fn send_step(&mut self, id: usize, rank: usize, bytes: &Buffer) -> Result<()> {
        let operation = &self.agenda.collectives.operations[id];
        // Only an acknowledged message shows that a peer lacks the hidden context.
        let is_join = matches!(operation.report, Report::Join { .. });
        let transmit = Transmit {
            action: Action::Send(Some(operation.tag)),
            payload: if operation.error.is_some() { &Buffer::EMPTY } else { bytes },
            result: &Buffer::EMPTY,
            segments: &[],
            address: operation.addresses[rank] | TO_CHANNEL,
            data: operation.error.map_or(0, |error| error.code() as u64),
            context: id,
            flags: FI_REMOTE_CQ_DATA | if is_join { FI_DELIVERY_COMPLETE } else { 0 },
        };
        let token = Token { context: id, flags: FI_SEND | STEP, reporter: operation.channel };
        self.transmit(token, transmit)
    }

    fn receive_step(&mut self, id: usize, rank: usize, buffer: &Buffer) -> Result<()> {
        let operation = &mut self.agenda.collectives.operations[id];
        operation.bytes_due += buffer.len();
        let token = Token { context: id, flags: FI_RECV | STEP, reporter: operation.channel };
        let (address, tag) = (operation.addresses[rank], Some((operation.tag, 0)));
        self.receive(token, Receive { buffer, address, tag, context: id, flags: 0 })
    }

    fn finish(&mut self, id: usize) {
        let Operation { report, error, .. } = self.agenda.collectives.operations.remove(id);
        match report {
            Report::Completion(token) => self.objects().ended(token, error),
            Report::Join { events, subject, .. } => events.push(match error {
                None => Event::Plain { kind: FI_JOIN_COMPLETE, subject, data: 0 },
                Some(error) => Event::Failed(Fault { subject, data: 0, error, detail: Vec::new() }),
            }),
            Report::Nothing => {}
        }
    }
}

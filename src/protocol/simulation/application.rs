//! The calls that an application makes, chosen at random.

use super::{
    NODES, World,
    ledger::{Purpose, SPOILT, contents},
    reference::{Message, Receive},
    wires::Side,
};
use crate::{
    base::{error::Error, sys},
    memory::{
        atomic::{Atomic, Family},
        buffer::Buffer,
        region::{Access, Region},
    },
    protocol::{
        Action, Found, Level, Operation, Order, Pattern, PeerId, QueueId, Reception, Token,
        wire::{MAX_INJECT, MAX_WHOLE, Segment},
    },
};

const QUEUE: QueueId = QueueId(0);
/// The key of the word that atomics add to. Other regions have an operation's context as theirs.
pub const COUNTER: u64 = u64::MAX;
const LONGEST: usize = 40_000;

pub fn region(key: u64, memory: Buffer) -> Region {
    Region { memory, base: 0, key, access: Access::all(), auth_key: None }
}

impl World {
    fn any_len(&mut self) -> usize {
        match self.rng.u8(..8) {
            0 => 0,
            1..4 => self.rng.usize(..300),
            4 => [MAX_INJECT, MAX_WHOLE][self.rng.usize(..2)] + self.rng.usize(..3) - 1,
            _ => self.rng.usize(..LONGEST),
        }
    }

    fn any_order(&mut self, action: Action, token: Token) -> Order {
        let levels = [Level::Inject, Level::Transmit, Level::Delivery, Level::Match];
        Order {
            action,
            context: 0,
            data: Some(token.context as u64),
            level: levels[self.rng.usize(..4)],
            is_fenced: self.rng.u8(..16) == 0,
            is_ordered: self.rng.bool(),
            token,
        }
    }

    /// Submits an operation whose payload or result is the buffer in its record.
    fn submit(&mut self, to: usize, order: Order, key: Option<u64>) {
        let record = &mut self.records[order.token.context];
        record.session = Some((to, self.pairs[record.node][to].epoch));
        let (node, buffer, one) = (record.node, &record.buffer, Buffer::owned(1u64.to_ne_bytes()));
        let is_transient = buffer.len() <= MAX_INJECT && self.rng.bool();
        let (payload, result) = match order.action {
            Action::Read => (Buffer::EMPTY, buffer.clone()),
            Action::Atomic(atomic) if atomic.family() == Family::Write => (one, Buffer::EMPTY),
            Action::Atomic(_) => (one, buffer.clone()),
            _ if is_transient => (Buffer::owned(buffer.to_vec()), Buffer::EMPTY),
            _ => (buffer.clone(), Buffer::EMPTY),
        };
        let segment = key.map(|key| Segment { address: 0, len: buffer.len() as u64, key });
        let (payload, result, segments) = (&payload, &result, segment.as_slice());
        let operation = Operation { order, payload, is_transient, result, segments };
        let links = &mut Side(&mut self.wires, node);
        self.nodes[node].engine.submit(links, PeerId(to as u32), operation).expect("it has room");
        if is_transient {
            payload.write(0, &vec![SPOILT; payload.len()]);
        }
    }

    pub(super) fn send(&mut self, node: usize, to: usize) {
        let (len, number) = (self.any_len(), self.records.len());
        let tag = (self.rng.u8(..4) > 0).then(|| self.rng.u64(..6));
        let token = self.record(node, contents(number, len), Purpose::Other);
        let mut order = self.any_order(Action::Send(tag), token);
        if self.rng.u8(..32) == 0 {
            // A receive context that the peer does not have.
            (order.context, order.level) = (1, order.level.max(Level::Delivery));
            self.records[number].purpose = Purpose::Refused(Error::INVALID);
        } else {
            self.records[number].purpose = Purpose::Send(order.level);
            let message = Message { number, source: PeerId(node as u32), tag, len };
            self.pairs[node][to].sent.push_back(message);
        }
        self.submit(to, order, None);
    }

    /// Writes a new region, and reads it back with no wait in between.
    pub(super) fn write_and_read(&mut self, node: usize, to: usize) {
        let (len, key) = (self.any_len(), self.records.len());
        let memory = Buffer::owned(vec![0; len]);
        let exists = self.rng.u8(..8) > 0;
        if exists {
            let id = self.nodes[to].engine.regions.insert(region(key as u64, memory.clone()));
            self.nodes[to].regions.insert(key, (id.expect("the key is new"), memory.clone()));
        }
        let purpose =
            |purpose| if exists { purpose } else { Purpose::Refused(Error::KEY_REJECTED) };
        let token = self.record(node, contents(key, len), purpose(Purpose::Write(memory)));
        let write = self.any_order(Action::Write, token);
        self.submit(to, write, Some(key as u64));
        let token = self.record(node, vec![0; len], purpose(Purpose::Read(key)));
        let read = Order { is_fenced: !write.is_ordered, ..self.any_order(Action::Read, token) };
        self.submit(to, read, Some(key as u64));
    }

    /// Waits for one read after another of a region that `node` wrote, and closes it on the way.
    pub(super) fn read_again(&mut self, node: usize, to: usize) {
        let newest = self.nodes[to].regions.last_key_value().map(|(&key, _)| key);
        let Some(key) = newest.filter(|&key| self.records[key].node == node) else { return };
        let closed_at = self.rng.usize(..6);
        for round in 0..6 {
            if round == closed_at {
                self.close_region(to);
            }
            let token =
                self.record(node, vec![0; self.records[key].buffer.len()], Purpose::Read(key));
            let order = self.any_order(Action::Read, token);
            self.submit(to, Order { data: None, is_ordered: false, ..order }, Some(key as u64));
            self.audit(node);
            self.tally.read_by_permit += usize::from(self.records[token.context].has_ended);
            self.drain();
        }
    }

    pub(super) fn add_one(&mut self, node: usize, to: usize) {
        let family = if self.rng.bool() { Family::Write } else { Family::Fetch };
        let atomic = Atomic::new(family, sys::FI_UINT64, sys::FI_SUM).expect("it is supported");
        let token = self.record(node, vec![0; 8], Purpose::Add(family));
        let order = self.any_order(Action::Atomic(atomic), token);
        self.submit(to, order, Some(COUNTER));
    }

    pub(super) fn close_region(&mut self, node: usize) {
        let Some((_, (id, memory))) = self.nodes[node].regions.pop_last() else { return };
        self.nodes[node].engine.close_region(&mut Side(&mut self.wires, node), id);
        self.spoil(memory);
    }

    fn any_receive(&mut self, node: usize) -> Receive {
        let is_tagged = self.rng.u8(..4) > 0;
        let (tag, ignore) = (self.rng.u64(..6), [0, 0, 1, 6, u64::MAX][self.rng.usize(..5)]);
        let (tag, ignore) = if is_tagged { (tag, ignore) } else { (0, 0) };
        let source = (node + self.rng.usize(1..NODES)) % NODES;
        let source = self.rng.bool().then_some(PeerId(source as u32));
        let len = if self.rng.bool() { LONGEST } else { self.any_len() };
        let pattern = Pattern { source, tag, ignore };
        Receive { context: self.records.len(), is_tagged, pattern, len, multi: None }
    }

    fn reception(&mut self, node: usize, receive: &Receive, purpose: Purpose) -> Reception {
        let token = self.record(node, vec![0; receive.len], purpose);
        Reception { queue: QUEUE, is_tagged: receive.is_tagged, pattern: receive.pattern, token }
    }

    fn post(&mut self, node: usize, receive: Receive) {
        let reception = self.reception(node, &receive, Purpose::Receive(receive.multi.is_some()));
        let (buffer, node) = (self.records[receive.context].buffer.clone(), &mut self.nodes[node]);
        node.reference.post(receive);
        match receive.multi {
            Some((minimum, _)) => node.engine.receive_many(reception, buffer, minimum),
            None => node.engine.receive(reception, &buffer),
        }
    }

    pub(super) fn receive(&mut self, node: usize) {
        let multi = (self.rng.u8(..6) == 0).then(|| (self.rng.usize(1..2_000), None));
        let receive = Receive { multi, ..self.any_receive(node) };
        self.post(node, receive);
    }

    /// Receives the oldest message that waits.
    pub(super) fn receive_oldest(&mut self, node: usize) {
        let Some(message) = self.nodes[node].reference.unexpected.first().copied() else { return };
        let pattern = Pattern { source: None, tag: message.tag.unwrap_or(0), ignore: 0 };
        let (context, is_tagged) = (self.records.len(), message.tag.is_some());
        self.post(node, Receive { context, is_tagged, pattern, len: message.len, multi: None });
    }

    pub(super) fn peek(&mut self, node: usize) {
        let receive = Receive { is_tagged: true, len: 0, ..self.any_receive(node) };
        let then = [Found::Leave, Found::Claim, Found::Discard][self.rng.usize(..3)];
        let place = self.nodes[node].reference.find(&receive);
        let purpose = place.map_or(Purpose::Refused(Error::NO_MESSAGE), |_| Purpose::Other);
        let (reception, node) = (self.reception(node, &receive, purpose), &mut self.nodes[node]);
        if let Some(place) = place {
            let message = node.reference.unexpected[place];
            node.reference.expect(receive.context, message, 0, message.len);
            if then != Found::Leave {
                node.reference.unexpected.remove(place);
            }
            node.claimed.extend((then == Found::Claim).then_some((reception.token, message)));
        }
        node.engine.peek(reception, then).expect("the context is new");
    }

    pub(super) fn take_claimed(&mut self, node: usize) {
        let Some((token, message)) = self.nodes[node].claimed.pop() else { return };
        let buffer = self.rng.bool().then(|| Buffer::owned(vec![0; self.any_len()]));
        // The peek's context is used again.
        let record = &mut self.records[token.context];
        record.has_ended = false;
        if let Some(buffer) = &buffer {
            (record.buffer, record.purpose) = (buffer.clone(), Purpose::Receive(false));
        }
        let room = buffer.as_ref().map_or(message.len, Buffer::len);
        self.nodes[node].reference.expect(token.context, message, 0, room);
        self.nodes[node].engine.take_claimed(QUEUE, token, buffer).expect("it was claimed");
    }

    pub(super) fn cancel(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        let Some(place) = self.rng.choice(0..node.reference.posted.len()) else { return };
        let context = node.reference.posted.remove(place).context;
        self.records[context].dismissal = Some(Error::CANCELED);
        node.engine.cancel(QUEUE, context);
    }
}

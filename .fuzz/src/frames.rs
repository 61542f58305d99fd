//! An engine, and a peer that sends it anything.

use std::collections::BTreeSet;

use weft_fi::{
    base::{error::Error, sys},
    memory::{
        atomic::{Atomic, Family},
        buffer::Buffer,
        region::{Access, Region, RegionId},
    },
    protocol::{wire::*, *},
};
use zerocopy::IntoBytes;

use super::Choices;

const BYSTANDER: PeerId = PeerId(0);
const OFFENDER: PeerId = PeerId(1);
const QUEUE: QueueId = QueueId(0);
const SIZES: [usize; 6] = [0, 8, 64, MAX_INJECT, MAX_WHOLE + 8, REGION];
const REGION: usize = 20_000;
const READ_ONLY: u64 = 0;
const WRITABLE: u64 = 1;

/// The operations that have yet to end.
#[derive(Default)]
struct Pending(BTreeSet<usize>);

impl Host for Pending {
    fn ended(&mut self, token: Token, _: Option<Error>) {
        assert!(self.0.remove(&token.context), "it has ended before");
    }

    fn received(&mut self, token: Token, outcome: Outcome<'_>) {
        assert!(self.0.contains(&token.context) && outcome.len <= REGION);
        if token.flags != sys::FI_MULTI_RECV || outcome.releases {
            self.ended(token, None);
        }
    }

    fn released(&mut self, token: Token, error: Option<Error>) {
        self.ended(token, error);
    }

    fn accessed(&mut self, _: RemoteAccess<'_>) {}
}

/// Links that lead nowhere.
#[derive(Default)]
struct Void {
    is_full: bool,
    pulls: Vec<TransferId>,
}

impl Links for Void {
    fn limits(&self, _: PeerId) -> Limits {
        Limits { whole: 0, pushed: MAX_WHOLE + 8, copied: MAX_WHOLE, chunk: MAX_WHOLE }
    }

    fn send(&mut self, _: PeerId, _: &Header, _: &[u8], _: &Buffer, _: Option<TransferId>) -> bool {
        !self.is_full
    }

    fn expose(&mut self, _: PeerId, _: TransferId, _: &Buffer) -> Locations {
        Locations::from_slice(b"here")
    }

    fn withdraw(&mut self, _: PeerId, _: TransferId, _: bool) {}

    fn pull(&mut self, _: PeerId, id: TransferId, _: &[u8], _: Buffer) -> bool {
        self.pulls.push(id);
        true
    }

    fn abandon(&mut self, _: PeerId, id: TransferId) {
        self.pulls.retain(|&pull| pull != id);
    }
}

struct Target<'a> {
    engine: Engine<Pending>,
    links: Void,
    choices: Choices<'a>,
    operations: usize,
}

impl Target<'_> {
    fn token(&mut self, flags: u64) -> Token {
        self.operations += 1;
        self.engine.host.0.insert(self.operations);
        Token { context: self.operations, flags, reporter: ReporterId(0) }
    }

    fn register(&mut self, key: u64, memory: &Buffer) -> RegionId {
        let access = if key == READ_ONLY { Access::READ } else { Access::all() };
        let region = Region { memory: memory.clone(), base: 0, key, access, auth_key: None };
        self.engine.regions.insert(region).unwrap()
    }

    fn submit(&mut self, peer: PeerId, action: Action, len: usize) {
        let (level, token) = (self.choices.pick(&[Level::Delivery, Level::Match]), self.token(0));
        let (is_fenced, is_ordered) = (self.choices.one_in(8), self.choices.one_in(8));
        let order = Order { action, context: 0, data: None, level, is_fenced, is_ordered, token };
        let (buffer, none) = (&Buffer::owned(vec![0; len]), &Buffer::EMPTY);
        let (payload, result) =
            if matches!(action, Action::Read) { (none, buffer) } else { (buffer, none) };
        let operation = Operation { order, payload, is_transient: false, result, segments: &[] };
        if self.engine.submit(&mut self.links, peer, operation).is_err() {
            self.engine.host.ended(token, None);
        }
    }

    fn receive(&mut self) {
        let flags = self.choices.pick(&[0, 0, sys::FI_MULTI_RECV]);
        let pattern = Pattern { source: None, tag: 0, ignore: self.choices.pick(&[!0, 1]) };
        let (is_tagged, token) = (self.choices.one_in(2), self.token(flags));
        let reception = Reception { queue: QUEUE, is_tagged, pattern, token };
        let buffer = Buffer::owned(vec![0; self.choices.pick(&SIZES)]);
        match flags {
            0 => self.engine.receive(reception, &buffer),
            _ => self.engine.receive_many(reception, buffer, 16),
        }
    }

    /// A frame that is nearly right.
    fn offend(&mut self) -> Result<(), Violation> {
        let choices = &mut self.choices;
        let (kind, len, id) = (choices.below(13) as u8, choices.pick(&SIZES), choices.below(5));
        let sum = Atomic::new(Family::Fetch, sys::FI_UINT64, sys::FI_SUM).unwrap().to_bits();
        let atomic = if choices.one_in(2) { sum.into() } else { choices.below(1 << 16) as u64 };
        let is_one_sided = (Kind::Write as u8..=Kind::Atomic as u8).contains(&kind);
        let mut header = Header {
            kind,
            flags: choices.byte()
                & if choices.one_in(2) { !0 } else { !flag::PUSHED & !flag::OFFERED },
            context: choices.usually(0) as u8,
            segments: choices.usually(is_one_sided.into()) as u8,
            len: 0,
            acks: choices.usually(0) as u16,
            credit: choices.usually(8) as u16,
            tag: id as u64 | atomic << 32,
            data: if choices.one_in(2) { choices.usually(len as u64) } else { 0 },
        };
        let (mut body, segments) = (Vec::new(), usize::from(header.segments).min(MAX_SEGMENTS + 1));
        for _ in 0..segments {
            let (address, key) = (choices.usually(0), choices.below(3) as u64);
            let len = choices.usually((len / segments) as u64);
            body.extend(Segment { address, len, key }.as_bytes());
        }
        if header.has(flag::PUSHED | flag::OFFERED) {
            body.extend(Bulk { len: choices.usually(len as u64), id: id as u32 }.as_bytes());
            body.resize(body.len() + choices.below(3), 1);
        } else {
            body.resize(body.len() + len, 1);
        }
        body.truncate(choices.usually(body.len() as u64) as usize);
        header.len = body.len() as u32;
        self.engine.frame(OFFENDER, &header, &body)
    }

    fn end_session(&mut self) {
        self.links.pulls.clear();
        self.engine.end_session(OFFENDER, Error::REMOTE_IO);
    }
}

/// Nothing panics, every operation ends once, read-only memory keeps its bytes, and another
/// peer's operations are untouched.
pub fn frames(input: &[u8]) {
    let mut memory = [READ_ONLY, WRITABLE].map(|_| vec![0u8; REGION]);
    // SAFETY: `memory` outlives the engine, and is not touched until that is gone.
    let buffers =
        memory.each_mut().map(|bytes| unsafe { Buffer::lent(bytes.as_mut_ptr(), REGION) });
    let mut engine = Engine::new(Pending::default(), Budget::new(30_000, 100_000, 256));
    let (port, queue) = (engine.open_port(None), engine.open_queue());
    engine.receivers(port).push(Receiver { queue, reporter: ReporterId(0) });
    for address in 0..2 {
        let peer = engine.add_peer(port, Origin { address, name: Box::default() });
        engine.open_session(peer, false);
    }
    let mut target =
        Target { engine, links: Void::default(), choices: Choices(input), operations: 0 };
    target.submit(BYSTANDER, Action::Send(None), REGION);
    target.register(READ_ONLY, &buffers[0]);
    let mut writable = target.register(WRITABLE, &buffers[1]);

    while !target.choices.is_over() {
        match target.choices.below(16) {
            0 | 1 => target.receive(),
            2 | 3 => {
                let action =
                    target.choices.pick(&[Action::Send(None), Action::Write, Action::Read]);
                let len = target.choices.pick(&SIZES);
                target.submit(OFFENDER, action, len);
            }
            4..=6 => {
                target.links.is_full = target.choices.one_in(4);
                target.engine.flush(&mut target.links);
            }
            7 if let Some(id) = target.links.pulls.pop() => {
                target.engine.pulled(OFFENDER, id, target.choices.one_in(2))
            }
            8 => {
                target.engine.close_region(&mut target.links, writable);
                writable = target.register(WRITABLE, &buffers[1]);
            }
            _ if target.offend().is_err() => {
                target.end_session();
                target.engine.open_session(OFFENDER, false);
            }
            _ => {}
        }
    }
    target.end_session();
    target.engine.fail_receives(QUEUE, Error::CANCELED, |_, _| true);
    assert_eq!(target.engine.host.0, [1].into());
    target.engine.end_session(BYSTANDER, Error::CANCELED);
    target.engine.close_port(port);
    drop(target);
    assert!(memory[0] == [0; REGION]);
}

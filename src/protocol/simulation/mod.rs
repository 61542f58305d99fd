//! Several engines, driven at random over fake links, and held to a plain reference.
//!
//! A run is fixed by its seed, which a failure names. `WEFT_SEEDS=FIRST..END` picks other runs.

mod application;
mod ledger;
mod reference;
mod wires;

use std::{
    array,
    collections::{BTreeMap, BTreeSet, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
};

use fastrand::Rng;
use ledger::{Purpose, Record, Reports, SPOILT};
use reference::{Message, Reference};
use wires::{Side, Wire, Wires};

use super::{Budget, Engine, Origin, PeerId, Receiver, ReporterId, Token, wire::Kind};
use crate::{
    base::error::Error,
    memory::{buffer::Buffer, region::RegionId},
};

const NODES: usize = 3;
const STEPS: usize = 2_000;

struct Node {
    engine: Engine<Reports>,
    reference: Reference,
    claimed: Vec<(Token, Message)>,
    regions: BTreeMap<usize, (RegionId, Buffer)>,
    /// The word that atomics add to, how many have succeeded, and the values that they fetched.
    counter: Buffer,
    additions: u64,
    fetched: BTreeSet<Vec<u8>>,
    is_dead: bool,
}

/// One node's dealings with another.
#[derive(Default)]
struct Pair {
    /// Odd from when either side ends their session until both have a new one.
    epoch: u32,
    has_ended: bool,
    /// The messages that have yet to arrive.
    sent: VecDeque<Message>,
}

/// Shows that the runs reach what they are meant to.
#[derive(Debug, Default)]
struct Tally {
    delivered: usize,
    failed: usize,
    read_by_permit: usize,
    steps_scarce: usize,
    steps_exhausted: usize,
}

struct World {
    rng: Rng,
    nodes: [Node; NODES],
    wires: Wires,
    pairs: [[Pair; NODES]; NODES],
    records: Vec<Record>,
    spoilt: Vec<Buffer>,
    tally: Tally,
}

fn peer(node: usize) -> PeerId {
    PeerId(node as u32)
}

fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..NODES).flat_map(|a| (0..NODES).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

impl Node {
    fn new(window: u32, rng: &mut Rng) -> Self {
        let budget = [0, 30_000, 1 << 22][rng.usize(..3)];
        let limit = [0, 5_000, 60_000, usize::MAX][rng.usize(..4)];
        let mut engine = Engine::new(Reports::default(), Budget::new(budget, limit, window));
        let (port, queue) = (engine.open_port(None), engine.open_queue());
        engine.receivers(port).push(Receiver { queue, reporter: ReporterId(0) });
        for address in 0..NODES as u64 {
            engine.add_peer(port, Origin { address, name: Box::default() });
        }
        let counter = Buffer::owned([0; 8]);
        engine.regions.insert(application::region(application::COUNTER, counter.clone())).unwrap();
        let (reference, claimed, regions, fetched, is_dead) = Default::default();
        Self { engine, reference, claimed, regions, counter, additions: 0, fetched, is_dead }
    }
}

impl World {
    fn new(seed: u64, tally: Tally) -> Self {
        let mut rng = Rng::with_seed(seed);
        let window = [1, 2, 7, 64, Budget::FIRST_WINDOW][rng.usize(..5)];
        let nodes = array::from_fn(|_| Node::new(window, &mut rng));
        let wires = array::from_fn(|_| array::from_fn(|_| Wire::new(&mut rng)));
        let (pairs, records, spoilt) = Default::default();
        let mut world = Self { rng, nodes, wires, pairs, records, spoilt, tally };
        for (a, b) in self::pairs() {
            world.nodes[a].engine.open_session(peer(b), seed.is_multiple_of(3));
        }
        world
    }

    fn flush(&mut self, node: usize) {
        if self.nodes[node].engine.has_work() {
            self.nodes[node].engine.flush(&mut Side(&mut self.wires, node));
        }
    }

    /// Moves one frame or pull along.
    fn carry(&mut self, from: usize, to: usize) {
        if self.pairs[to][from].has_ended {
            return self.wires[from][to].lose_receiver();
        }
        if self.rng.u8(..4) == 0 {
            let engine = &mut self.nodes[to].engine;
            return self.wires[from][to].finish_pull(peer(from), engine, &mut self.rng);
        }
        let header = self.wires[from][to].next_header();
        if let Some(header) = header.filter(|h| h.kind() == Some(Kind::Message) && h.context == 0) {
            let message = loop {
                let message = self.pairs[from][to].sent.pop_front().expect("it was sent");
                if message.number as u64 == header.data {
                    break message;
                }
                assert!(self.is_excused(message.number), "{message:?} was overtaken");
            };
            self.records[message.number].has_arrived = true;
            self.nodes[to].reference.arrive(message);
        }
        self.wires[from][to].deliver(peer(from), &mut self.nodes[to].engine, &mut self.rng);
    }

    /// Has `node` give up its session with `other`, which learns of that later.
    fn end_session(&mut self, node: usize, other: usize) {
        if std::mem::replace(&mut self.pairs[node][other].has_ended, true) {
            return;
        }
        self.pairs[node][other].epoch |= 1;
        self.pairs[other][node].epoch |= 1;
        self.wires[node][other].lose_sender(&mut self.rng);
        self.wires[other][node].lose_receiver();
        self.nodes[node].engine.end_session(peer(other), Error::CONNECTION_RESET);
        if self.nodes[other].is_dead {
            let Node { engine, reference, .. } = &mut self.nodes[node];
            for receive in
                reference.posted.extract_if(.., |r| r.pattern.source == Some(peer(other)))
            {
                self.records[receive.context].dismissal = Some(Error::CONNECTION_RESET);
            }
            engine.fail_directed_receives(peer(other), Error::CONNECTION_RESET);
        }
    }

    /// Takes a broken pair one step towards a new session.
    fn recover(&mut self, node: usize, other: usize) {
        let (ours, theirs) = (&self.pairs[node][other], &self.pairs[other][node]);
        if theirs.has_ended && !ours.has_ended {
            self.end_session(node, other);
        } else if theirs.has_ended && !self.nodes[node].is_dead && !self.nodes[other].is_dead {
            for (a, b) in [(node, other), (other, node)] {
                self.wires[a][b] = Wire::new(&mut self.rng);
                self.pairs[a][b].epoch += 1;
                self.pairs[a][b].has_ended = false;
                self.nodes[a].engine.open_session(peer(b), false);
            }
        }
    }

    /// A dead node's engine is still audited, as one whose endpoint has closed.
    fn kill(&mut self, node: usize) {
        self.nodes[node].is_dead = true;
        for (_, other) in pairs().filter(|pair| pair.0 == node) {
            for (a, b) in [(node, other), (other, node)] {
                // What waited for a new session fails too.
                if std::mem::take(&mut self.pairs[a][b].has_ended) || a == node {
                    self.end_session(a, b);
                }
            }
        }
    }

    fn step(&mut self, eagerness: u32, has_faults: bool) {
        let node = self.rng.usize(..NODES);
        let other = (node + self.rng.usize(1..NODES)) % NODES;
        let is_gone = self.nodes[node].is_dead || self.nodes[other].is_dead;
        let can_submit = !(is_gone && self.pairs[node][other].has_ended);
        match self.rng.u32(..1000) {
            0..90 if can_submit => self.send(node, other),
            90..110 if can_submit => self.write_and_read(node, other),
            110..125 if can_submit => self.add_one(node, other),
            125..135 => self.close_region(node),
            135..155 => self.peek(node),
            155..165 => self.take_claimed(node),
            165..175 => self.cancel(node),
            175..178 if has_faults => self.end_session(node, other),
            178 if has_faults && self.rng.u8(..4) == 0 => self.kill(node),
            180..200 => self.recover(node, other),
            roll @ 200..350 if roll - 200 < eagerness => self.receive(node),
            350..550 => self.flush(node),
            _ => (0..self.rng.u8(1..4)).for_each(|_| self.carry(other, node)),
        }
        (0..NODES).for_each(|node| self.audit(node));
        self.tally.steps_scarce += usize::from(self.nodes[node].engine.budget.is_scarce());
        self.tally.steps_exhausted += usize::from(self.nodes[node].engine.budget.is_exhausted());
    }

    /// Receives every message. Whatever has not ended by then never would.
    fn drain(&mut self) {
        let is_busy = |world: &Self, (a, b): (usize, usize)| {
            let (node, pair) = (&world.nodes[a], &world.pairs[a][b]);
            let is_recovering = pair.epoch % 2 == 1
                && !(pair.has_ended && (node.is_dead || world.nodes[b].is_dead));
            is_recovering
                || node.engine.has_work()
                || node.reference.unexpected.len() + node.claimed.len() > 0
                || !world.wires[a][b].is_idle()
        };
        for round in 0.. {
            assert!(round < 100_000, "the engines never come to rest");
            if !pairs().any(|pair| is_busy(self, pair)) {
                break;
            }
            for (a, b) in pairs() {
                self.recover(a, b);
                self.take_claimed(a);
                self.receive_oldest(a);
                self.carry(b, a);
                self.flush(a);
                self.audit(a);
            }
        }
        for node in 0..NODES {
            (0..self.nodes[node].reference.posted.len()).for_each(|_| self.cancel(node));
            self.audit(node);
        }
    }

    fn check_nothing_is_left(&self) {
        self.records.iter().for_each(|record| assert!(record.has_ended, "{record:?} never ended"));
        for (a, b) in pairs() {
            assert!(self.pairs[a][b].sent.iter().all(|message| self.is_excused(message.number)));
            assert!(!self.wires[a][b].holds_buffers());
            assert_eq!(self.nodes[a].engine.unexpected_from(peer(b)), 0);
        }
        assert!(self.spoilt.iter().all(|buffer| buffer.piece(0) == vec![SPOILT; buffer.len()]));
        for (index, Node { engine, reference, counter, additions, .. }) in
            self.nodes.iter().enumerate()
        {
            assert!(reference.matches.is_empty());
            assert!(engine.requests.is_empty() && engine.inbound.is_empty());
            assert!(engine.stashes.is_empty() && engine.multi_buffers.is_empty());
            let is_addition = |record: &&Record| matches!((&record.purpose, record.session), (Purpose::Add(_), Some((to, _))) if to == index);
            let attempts = self.records.iter().filter(is_addition).count() as u64;
            let count = u64::from_ne_bytes(counter.to_vec().try_into().unwrap());
            assert!((*additions..=attempts).contains(&count));
        }
    }
}

fn simulate(has_faults: bool) -> Tally {
    let seeds = std::env::var("WEFT_SEEDS").unwrap_or("0..150".into());
    let seeds = seeds.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    seeds.expect("WEFT_SEEDS is FIRST..END").fold(Tally::default(), |tally, seed| {
        let mut world = World::new(seed, tally);
        let run = AssertUnwindSafe(|| {
            let eagerness = world.rng.u32(..150);
            (0..STEPS).for_each(|_| world.step(eagerness, has_faults));
            world.drain();
            for (a, b) in pairs() {
                if !world.pairs[a][b].has_ended {
                    world.read_again(a, b);
                }
            }
            world.check_nothing_is_left();
        });
        assert!(catch_unwind(run).is_ok(), "the run with seed {seed} failed");
        world.tally
    })
}

#[test]
fn every_operation_ends_once_and_as_the_reference_says() {
    let tally = simulate(false);
    let Tally { delivered, read_by_permit, steps_scarce, steps_exhausted, .. } = tally;
    assert!(![delivered, read_by_permit, steps_scarce, steps_exhausted].contains(&0), "{tally:?}");
}

#[test]
fn resets_and_deaths_fail_only_their_own_operations() {
    let tally = simulate(true);
    assert!(tally.delivered > tally.failed && tally.failed > 0, "{tally:?}");
}

//! The policy on a simulated device, with processes that run at seeded, uneven times.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::{
    pacer::{Load, Pacer},
    schedule::{Nanos, PERIOD, Report},
};

const TICK: Nanos = 25_000;
/// Ticks from one arrival of work to the next.
const BURST: u64 = 44;
const SECOND: Nanos = 100 * PERIOD;
/// The device's speed in bytes a tick: 1, 10 and 100 Gbit/s.
const SPEEDS: [usize; 3] = [3_125, 31_250, 312_500];

struct Process {
    pacer: Pacer,
    /// The part of the device that it would use alone.
    appetite: f64,
    backlog: usize,
    in_flight: usize,
    moved: usize,
    report: Option<Report>,
    is_stopped: bool,
}

fn process(tenant: u64, percent: f64, is_fixed: bool, appetite: f64) -> Process {
    let pacer = Pacer::new(tenant, percent, is_fixed);
    Process { pacer, appetite, backlog: 0, in_flight: 0, moved: 0, report: None, is_stopped: false }
}

fn fixed(tenant: u64, percent: f64) -> Process {
    process(tenant, percent, true, 2.0)
}

fn elastic(tenant: u64, percent: f64) -> Process {
    process(tenant, percent, false, 2.0)
}

/// A device that serves work in the order that it was started.
struct Host {
    processes: Vec<Process>,
    queue: VecDeque<(usize, usize)>,
    speed: usize,
    /// What a process starts at a time, whether or not all of it is allowed.
    chunk: usize,
    now: Nanos,
    random: fastrand::Rng,
}

impl Host {
    fn new((seed, speed, chunk): World, processes: impl Into<Vec<Process>>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (processes, now) = (processes.into(), random.u64(SECOND..1 << 50));
        let mut host = Self { processes, queue: VecDeque::new(), speed, chunk, now, random };
        host.run(SECOND / 5);
        host
    }

    /// The percentage of the device that each process got.
    fn run(&mut self, time: Nanos) -> Vec<f64> {
        self.processes.iter_mut().for_each(|process| process.moved = 0);
        for _ in 0..time / TICK {
            self.now += TICK;
            self.serve();
            (0..self.processes.len()).for_each(|index| self.step(index));
        }
        let capacity = (time / TICK) as f64 * self.speed as f64;
        self.processes.iter().map(|process| 100.0 * process.moved as f64 / capacity).collect()
    }

    fn serve(&mut self) {
        let mut room = self.speed;
        while let Some((index, left)) = self.queue.front_mut().filter(|_| room > 0) {
            let (process, bytes) = (&mut self.processes[*index], room.min(*left));
            (process.in_flight, process.moved) = (process.in_flight - bytes, process.moved + bytes);
            (room, *left) = (room - bytes, *left - bytes);
            self.queue.pop_front_if(|(_, left)| *left == 0);
        }
    }

    fn step(&mut self, index: usize) {
        let process = &mut self.processes[index];
        if (self.now / TICK).is_multiple_of(BURST) {
            process.backlog += (process.appetite * (BURST * self.speed as u64) as f64) as usize;
        }
        if process.is_stopped || self.random.bool() {
            return;
        }
        let load = Load { is_waiting: process.backlog >= self.chunk, in_flight: process.in_flight };
        if process.pacer.advance(self.now, load) {
            process.report = None;
            let reports = self.processes.iter().filter_map(|other| other.report);
            let others: Vec<_> = reports.filter(|report| report.is_live(self.now)).collect();
            self.processes[index].report = Some(self.processes[index].pacer.exchange(&others));
        }
        let process = &mut self.processes[index];
        while process.backlog >= self.chunk
            && process.pacer.allowance() > 0
            && process.in_flight < 4 << 20
        {
            process.pacer.started(self.chunk);
            process.backlog -= self.chunk;
            process.in_flight += self.chunk;
            self.queue.push_back((index, self.chunk));
        }
    }
}

type World = (u64, usize, usize);

fn worlds() -> impl Strategy<Value = World> {
    (any::<u64>(), prop::sample::select(&SPEEDS), prop::sample::select(&[8 << 10, 64 << 10]))
}

#[track_caller]
fn assert_near(found: &[f64], wanted: &[f64]) {
    let is_near = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= 4.0);
    assert!(is_near, "got {found:.1?}, not {wanted:.1?}");
}

proptest! {
    #![proptest_config(crate::base::seeded(24))]

    #[test]
    fn alone_fixed_gets_its_share_and_elastic_everything(world in worlds(), percent in 1.0..99.0) {
        assert_near(&Host::new(world, [fixed(1, percent)]).run(SECOND), &[percent]);
        assert_near(&Host::new(world, [elastic(1, percent)]).run(SECOND), &[100.0]);
    }

    #[test]
    fn work_that_outlasts_a_turn_is_paid_for((seed, speed, _) in worlds(), percent in 5.0..50.0) {
        let world = (seed, speed, 2 << 20);
        assert_near(&Host::new(world, [fixed(1, percent)]).run(SECOND), &[percent]);
    }

    #[test]
    fn busy_tenants_split_the_device_by_their_shares(world in worlds(), first in 10.0..90.0) {
        let split = Host::new(world, [elastic(1, first), elastic(2, 100.0 - first)]).run(SECOND);
        assert_near(&split, &[first, 100.0 - first]);
        let split = Host::new(world, [elastic(1, 10.0), fixed(2, 20.0), elastic(3, 30.0)]).run(SECOND);
        assert_near(&split, &[20.0, 20.0, 60.0]);
    }

    #[test]
    fn shares_past_100_are_scaled_down(world in worlds()) {
        let split = Host::new(world, [fixed(1, 100.0), fixed(2, 50.0), elastic(3, 50.0)]).run(SECOND);
        assert_near(&split, &[50.0, 25.0, 25.0]);
    }

    #[test]
    fn more_processes_get_a_tenant_no_more(world in worlds()) {
        let split = Host::new(world, [1, 2, 2].map(|tenant| elastic(tenant, 50.0))).run(SECOND);
        assert_near(&[split[0], split[1] + split[2]], &[50.0, 50.0]);
        let split = Host::new(world, [fixed(1, 25.0), fixed(1, 25.0)]).run(SECOND);
        assert_near(&[split[0] + split[1]], &[25.0]);
    }

    #[test]
    fn an_under_used_turn_is_lent_and_taken_back(world in worlds()) {
        let mut host = Host::new(world, [process(1, 75.0, false, 0.1), elastic(2, 25.0)]);
        let split = host.run(SECOND);
        prop_assert!(split[0] > 9.5 && split[1] > 75.0, "{split:?}");
        host.processes[0].appetite = 2.0;
        host.run(SECOND / 5);
        assert_near(&host.run(SECOND), &[75.0, 25.0]);
    }

    #[test]
    fn a_tenant_that_stops_at_any_moment_is_passed_over(world in worlds(), moment in 0..PERIOD) {
        let mut host = Host::new(world, [elastic(1, 75.0), elastic(2, 25.0)]);
        host.run(moment);
        host.processes[0].is_stopped = true;
        host.run(SECOND / 10);
        assert_near(&host.run(SECOND / 4), &[0.0, 100.0]);
        host.processes[0].is_stopped = false;
        host.run(SECOND / 10);
        assert_near(&host.run(SECOND / 2), &[75.0, 25.0]);
    }
}

#[test]
fn small_messages_have_an_allowance_each_period() {
    let mut pacer = Pacer::new(1, 1.0, true);
    for period in 1..3 {
        pacer.advance(period * PERIOD + PERIOD / 2, Load::default());
        assert!(!pacer.admits_small(5000));
        assert_eq!((0..100).filter(|_| pacer.admits_small(1024)).count(), 64);
    }
    assert_eq!(pacer.pause(), None);
}

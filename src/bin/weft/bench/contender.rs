//! One provider in a comparison: its processes, and the way of calling it that suits it best.

use std::time::Instant;

use super::{
    case::Pattern,
    control::{Job, Problem, Sample, Tuning},
    report::Cell,
    team::Team,
};
use crate::provider::Provider;

/// One trial could be unlucky.
const TRIALS: usize = 2;

pub struct Contender<'a> {
    provider: &'a Provider,
    remote: Vec<String>,
    team: Option<Team>,
}

impl<'a> Contender<'a> {
    pub fn new(provider: &'a Provider, remote: &str) -> Self {
        Self { provider, remote: remote.split_whitespace().map(Into::into).collect(), team: None }
    }

    /// Tries each way to call the provider for `job`, and starts a cell with the fastest.
    pub fn tune(&mut self, job: &Job) -> Cell {
        let mut candidates = vec![job.tuning];
        if job.case.call.is_one_sided() {
            candidates.push(Tuning { virtual_addresses: false, ..job.tuning });
        }
        if job.case.needs_new_processes() {
            return Cell::new(job.tuning);
        }
        let mut trials = Vec::new();
        for _ in 0..TRIALS {
            for &tuning in &candidates {
                let trial = self.try_out(job, tuning);
                let injected = matches!(trial, Ok(Sample { injected: true, .. }));
                trials.push((tuning, trial));
                if injected && job.case.inject.is_none() {
                    let tuning = Tuning { inject: false, ..tuning };
                    trials.push((tuning, self.try_out(job, tuning)));
                }
            }
            if trials.len() == 1 || trials.iter().any(|(_, trial)| trial.is_err()) {
                break;
            }
        }
        // A way that is not offered loses; one that goes wrong is reported even if another works.
        let order = |trial: &Result<Sample, Problem>| match trial {
            Ok(sample) => sample.nanoseconds,
            Err(Problem::NotOffered(_)) => f64::INFINITY,
            Err(_) => f64::NEG_INFINITY,
        };
        let best = trials.into_iter().min_by(|(_, a), (_, b)| order(a).total_cmp(&order(b)));
        let (tuning, trial) = best.expect("there is always a candidate");
        Cell { problem: trial.err(), ..Cell::new(tuning) }
    }

    /// Adds a run to `cell`, unless it has met a problem.
    pub fn sample(&mut self, job: &Job, cell: &mut Cell) {
        if cell.problem.is_none() {
            cell.record(self.run(&Job { tuning: cell.tuning, ..job.clone() }));
        }
    }

    fn try_out(&mut self, job: &Job, tuning: Tuning) -> Result<Sample, Problem> {
        self.run(&Job { tuning, time: job.time / 4, ..job.clone() })
    }

    fn run(&mut self, job: &Job) -> Result<Sample, Problem> {
        let start = Instant::now();
        let reuses = !job.case.needs_new_processes();
        let mut team = match self.team.take_if(|_| reuses) {
            Some(team) => team,
            None => Team::start(self.provider, job.case.ranks(), &self.remote)?,
        };
        let mut outcome = team.run(job);
        if let (Pattern::AllToAll(_), Ok(sample)) = (job.case.pattern, &mut outcome) {
            sample.nanoseconds = start.elapsed().as_nanos() as f64;
        }
        if reuses && team.is_ready() {
            self.team = Some(team);
        }
        outcome
    }
}

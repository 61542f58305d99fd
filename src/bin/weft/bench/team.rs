//! The coordinator's side of a set of rank processes, all of one provider.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    RANK_COMMAND,
    control::{Job, Problem, Reply, Sample, write_line},
};
use crate::provider::Provider;

const GRACE: Duration = Duration::from_millis(500);

pub struct Team {
    ranks: Vec<Child>,
    /// A rank's number and its next reply; `None` when it has ended.
    replies: Receiver<(usize, Option<Reply>)>,
    /// Whether every rank waits for a job.
    ready: bool,
}

impl Team {
    /// Starts `count` ranks, the odd ones through the `remote` command if it has any words.
    pub fn start(provider: &Provider, count: usize, remote: &[String]) -> Result<Self> {
        let (sender, replies) = mpsc::channel();
        let mut team = Self { ranks: Vec::new(), replies, ready: true };
        for rank in 0..count {
            let launcher = if rank % 2 == 1 { remote } else { &[] };
            let mut words: Vec<_> = launcher.iter().map(Into::into).collect();
            words.extend([env::current_exe()?, RANK_COMMAND.into()]);
            let mut child = Command::new(&words[0])
                .args(&words[1..])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .with_context(|| format!("cannot start {}", words[0].display()))?;
            let (output, sender) = (child.stdout.take().context("no pipe")?, sender.clone());
            team.ranks.push(child);
            thread::spawn(move || {
                // A login script may print lines of its own.
                let lines = BufReader::new(output).lines().map_while(Result::ok);
                let replies = lines.filter_map(|line| serde_json::from_str(&line).ok());
                replies.map(Some).chain([None]).try_for_each(|reply| sender.send((rank, reply)))
            });
            team.tell(rank, &(provider, rank));
        }
        Ok(team)
    }

    /// Whether it can take another job.
    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// Runs `job` on all ranks, and gives what the first measured.
    pub fn run(&mut self, job: &Job) -> Result<Sample, Problem> {
        self.ready = false;
        let (count, deadline) = (self.ranks.len(), Instant::now() + job.timeout);
        (0..count).for_each(|rank| self.tell(rank, job));
        let (mut shared, mut outcomes) = (vec![None; count], vec![None; count]);
        while outcomes.iter().any(Option::is_none) {
            let patience = deadline.saturating_duration_since(Instant::now());
            match self.replies.recv_timeout(patience) {
                Ok((rank, Some(Reply::Share(value)))) => shared[rank] = Some(value),
                Ok((rank, Some(Reply::Done(outcome)))) => match outcome {
                    Ok(_) | Err(Problem::NotOffered(_)) => outcomes[rank] = Some(outcome),
                    Err(problem) => return Err(problem),
                },
                Ok((rank, None)) => return Err(self.ended(rank)),
                Err(_) => return Err(Problem::Hung(format!("no result in {:?}", job.timeout))),
            }
            // On two hosts the provider may be missing from one only.
            if let Some(Err(problem)) = outcomes.iter().flatten().next()
                && shared.iter().any(Option::is_some)
            {
                return Err(problem.clone());
            }
            if shared.iter().all(Option::is_some) {
                (0..count).for_each(|rank| self.tell(rank, &shared));
                shared.fill(None);
            }
        }
        self.ready = true;
        outcomes.into_iter().flatten().collect::<Result<Vec<_>, _>>().map(|samples| samples[0])
    }

    /// A rank that cannot be written to has ended, which its reader reports.
    fn tell(&self, rank: usize, value: &impl serde::Serialize) {
        let _ = self.ranks[rank].stdin.as_ref().map(|pipe| write_line(pipe, value));
    }

    fn ended(&mut self, rank: usize) -> Problem {
        let status = reap(&mut self.ranks[rank], Instant::now() + GRACE);
        Problem::Failed(format!("rank {rank} ended ({status})"))
    }
}

/// Waits for `child` until `deadline`, then kills it, and says how it ended.
fn reap(child: &mut Child, deadline: Instant) -> String {
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    let status = child.kill().and_then(|()| child.wait());
    status.map_or_else(|error| error.to_string(), |status| status.to_string())
}

impl Drop for Team {
    fn drop(&mut self) {
        for child in &mut self.ranks {
            // SIGTERM first, on which upstream's `shm` removes its files.
            if !self.ready && matches!(child.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
            child.stdin = None;
        }
        let deadline = Instant::now() + GRACE;
        for child in &mut self.ranks {
            reap(child, deadline);
        }
    }
}

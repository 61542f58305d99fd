//! A rank process: takes jobs from the coordinator, and times them.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_setaffinity},
};
use weft_fi::base::sys;

use super::{
    case::{Call, Pattern},
    control::{Control, Job, Reply, Sample},
    crowd,
    link::Link,
};
use crate::{
    client::{Offer, Request},
    provider::Provider,
};

/// A trial of few rounds predicts badly, so the next is at most this many times longer.
const MOST_GROWTH: f64 = 30.0;

/// Runs jobs until the coordinator closes the pipe.
pub fn serve() -> Result<()> {
    let mut control = Control::from_stdio()?;
    let (provider, rank): (Provider, usize) = control.read()?.context("no coordinator")?;
    // SAFETY: `main` comes straight here, with one thread.
    unsafe { provider.enter_environment() }?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    while let Some(job) = control.read::<Job>()? {
        // The coordinator cannot kill a hung rank on another host. A watchdog thread would
        // make every provider pay for the C library's multi-threaded locks.
        die_after(job.timeout + Duration::from_secs(2));
        let outcome = run(&provider, rank, &job, &mut control).map_err(Into::into);
        die_after(Duration::ZERO);
        control.reply(&Reply::Done(outcome))?;
    }
    Ok(())
}

/// Zero cancels.
fn die_after(time: Duration) {
    // SAFETY: it only sets a timer.
    unsafe { libc::alarm(time.as_secs().try_into().unwrap_or(u32::MAX)) };
}

fn run(provider: &Provider, rank: usize, job: &Job, control: &mut Control) -> Result<Sample> {
    let cpu = job.cpus[if job.case.one_core { 0 } else { rank % job.cpus.len() }];
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    sched_setaffinity(None, &cpus).with_context(|| format!("cannot run on CPU {cpu}"))?;

    let offer = Offer::find(&request(provider, job))?;
    if let Pattern::AllToAll(ranks) = job.case.pattern {
        return crowd::all_to_all(&offer, rank, ranks, job.size, control);
    }
    if rank == 2 {
        let _peers = crowd::hold_idle_peers(&offer, job.case.idle, control)?;
        while control.share(0, None)?[0] != 0_u64 {}
        return Ok(Sample::default());
    }
    let mut link = Link::open(&offer, rank, job, control)?;
    let resident_each = crowd::surround(&mut link, &offer, &job.case, control)?;
    let nanoseconds = measure(&mut link, job, control)?;
    Ok(Sample { nanoseconds, injected: link.inject, resident_each })
}

fn request(provider: &Provider, job: &Job) -> Request {
    let case = &job.case;
    let caps = match case.call {
        Call::Tagged if case.has_depth() => sys::FI_TAGGED | sys::FI_DIRECTED_RECV,
        Call::Tagged => sys::FI_TAGGED,
        Call::Untagged => sys::FI_MSG,
        Call::Write | Call::Read => sys::FI_MSG | sys::FI_RMA,
        Call::FetchAdd => sys::FI_MSG | sys::FI_ATOMIC,
    };
    Request {
        kind: case.kind,
        message_size: job.size,
        thread_safe: case.thread_safe,
        delivery_complete: case.delivery,
        virtual_addresses: job.tuning.virtual_addresses,
        shareable: case.mapped,
        ..Request::new(&provider.name, caps)
    }
}

/// Runs ever more rounds, which also warms up, until they fill most of the job's time, and gives
/// the nanoseconds for each operation of that last attempt. Rank 0's clock decides.
fn measure(link: &mut Link, job: &Job, control: &mut Control) -> Result<f64> {
    // The first round pays for connections and page faults.
    link.timed(1)?;
    let (mut rounds, mut nanoseconds) = (control.share(1, Some(&mut link.endpoint))?[0], 0.0);
    while rounds > 0 {
        let elapsed = link.timed(rounds)?;
        nanoseconds = elapsed.as_nanos() as f64 / (rounds * link.operations_per_round()) as f64;
        let growth = job.time.div_duration_f64(elapsed);
        let next = if growth < 1.5 { 0.0 } else { rounds as f64 * growth.min(MOST_GROWTH) };
        rounds = control.share(next.ceil() as u64, Some(&mut link.endpoint))?[0];
    }
    Ok(nanoseconds)
}

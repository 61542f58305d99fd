//! `weft bench`: measures providers side by side through the public libfabric API.
//!
//! This process coordinates and never opens a fabric. Each provider has its own rank processes,
//! which sleep while another's run, so the runs can alternate and share the machine's moods.

mod case;
mod contender;
mod control;
mod crowd;
mod link;
mod plot;
mod rank;
mod report;
mod team;
mod traffic;

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
pub use case::parse_size;
use case::{Call, Case};
use contender::Contender;
use control::{Job, Tuning};
use indicatif::{ProgressBar, ProgressStyle};
pub use rank::serve;
use report::{Report, Row};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::provider::Provider;

/// The hidden subcommand that runs [`serve`].
pub const RANK_COMMAND: &str = "bench-rank";

#[derive(clap::Args)]
#[command(after_help = case::HELP)]
pub struct Options {
    /// A comma list of providers, or one with its environment: -p 'weft FI_WEFT_TRANSPORTS=tcp'
    /// -p tcp. A ratio is the first one's time over the best of the rest, as a median of run pairs
    #[arg(short, long, default_value = "weft,shm", value_parser = Provider::parse_list)]
    providers: Vec<std::vec::Vec<Provider>>,
    /// A comma list of cases; see below
    #[arg(short, long, default_value = "latency,stream", value_delimiter = ',')]
    cases: Vec<Case>,
    /// A comma list of sizes and ranges; 0..64m has each power of two and the size one past it
    #[arg(short, long, default_value = "8,256,4k,64k,1m,16m")]
    #[arg(value_delimiter = ',', value_parser = case::parse_sizes)]
    sizes: Vec<std::vec::Vec<usize>>,
    /// Runs of each provider, of which the median counts
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// The timed part of a run
    #[arg(short, long, default_value = "20ms", value_parser = parse_time)]
    time: Duration,
    /// How much longer a run may take before it counts as hung
    #[arg(long, default_value = "10s", value_parser = parse_time)]
    timeout: Duration,
    /// The most operations that a stream keeps in flight
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(2..))]
    window: u16,
    /// A comma list of the CPUs that ranks are pinned to, in turn [default: all allowed]
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u16).range(..CpuSet::MAX_CPU as i64))]
    cpus: Vec<u16>,
    /// Start the second rank through this command, such as 'ssh node2'; weft must be at the same
    /// path there
    #[arg(long, value_name = "COMMAND")]
    remote: Option<String>,
    /// Write every run's result here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Plot time against size here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn parse_time(text: &str) -> Result<Duration> {
    let time: Duration = crate::settings::parse(text)?;
    ensure!(!time.is_zero() && time <= Duration::from_hours(1), "it must be above 0 and up to 1h");
    Ok(time)
}

impl Options {
    /// Every case at every size that it has.
    fn jobs(&self) -> Result<Vec<Job>> {
        let mut cpus: Vec<_> = self.cpus.iter().map(|&cpu| usize::from(cpu)).collect();
        if cpus.is_empty() {
            let allowed = sched_getaffinity(None)?;
            cpus.extend((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
        }
        let mut jobs = Vec::new();
        for case in &self.cases {
            let sizes = if case.call == Call::FetchAdd { vec![8] } else { self.sizes.concat() };
            jobs.extend(sizes.into_iter().map(|size| Job {
                case: case.clone(),
                size,
                tuning: Tuning { inject: case.inject.unwrap_or(true), virtual_addresses: true },
                window: self.window.into(),
                cpus: cpus.clone(),
                time: self.time,
                timeout: self.timeout + 3 * self.time,
            }));
        }
        Ok(jobs)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let write = |path: &PathBuf, text: &str| {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
    };
    // A wrong path should not cost the whole measurement.
    options.json.iter().chain(&options.svg).try_for_each(|path| write(path, ""))?;

    let (providers, jobs) = (options.providers.concat(), options.jobs()?);
    let remote = options.remote.as_deref().unwrap_or_default();
    let mut contenders: Vec<_> =
        providers.iter().map(|provider| Contender::new(provider, remote)).collect();
    let mut report = Report::new(&providers, &jobs[0], options.runs);
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left  {msg}")?;
    let progress = ProgressBar::new(jobs.len() as u64).with_style(style);
    for job in &jobs {
        progress.set_message(format!("{} {}", job.case.name, report::size_text(job.size)));
        let mut cells: Vec<_> = contenders.iter_mut().map(|each| each.tune(job)).collect();
        for _ in 0..options.runs {
            contenders.iter_mut().zip(&mut cells).for_each(|(each, cell)| each.sample(job, cell));
        }
        report.rows.push(Row::new(job, cells));
        progress.inc(1);
    }
    progress.finish_and_clear();

    if let Some(path) = &options.json {
        write(path, &serde_json::to_string_pretty(&report)?)?;
    }
    if let Some(path) = &options.svg {
        write(path, &plot::svg(&report)?)?;
    }
    report.print()?;
    report.verdict()
}

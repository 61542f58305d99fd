//! The results, as JSON and as a table.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use anyhow::{Result, ensure};
use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};
use serde::Serialize;

use super::{
    case::Pattern,
    control::{Job, Problem, Sample, Tuning},
};
use crate::{client, provider::Provider};

/// A median is marked as unsteady when over a third of its runs are further from it than this.
const STEADY: f64 = 0.2;

#[derive(Serialize)]
pub struct Report {
    libfabric: String,
    cpus: Vec<usize>,
    runs: u16,
    seconds_per_run: f64,
    window: usize,
    pub providers: Vec<String>,
    pub rows: Vec<Row>,
}

/// One case at one size.
#[derive(Serialize)]
pub struct Row {
    pub case: String,
    pub size: usize,
    /// The first provider's time over that of the best of the others. It is the median over pairs
    /// of neighbouring runs, which holds when the machine's speed changes between runs.
    ratio: Option<f64>,
    /// In the order of the providers.
    pub results: Vec<Cell>,
    #[serde(skip)]
    shows_bandwidth: bool,
}

/// One provider's runs of a row.
#[derive(Serialize)]
pub struct Cell {
    pub median_ns: Option<f64>,
    pub runs_ns: Vec<f64>,
    pub resident_bytes_each: Option<f64>,
    #[serde(flatten)]
    pub tuning: Tuning,
    pub problem: Option<Problem>,
}

impl Cell {
    pub fn new(tuning: Tuning) -> Self {
        Self { median_ns: None, runs_ns: vec![], resident_bytes_each: None, tuning, problem: None }
    }

    pub fn record(&mut self, outcome: Result<Sample, Problem>) {
        match outcome {
            Ok(sample) => {
                self.runs_ns.push(sample.nanoseconds);
                self.median_ns = Some(median(self.runs_ns.clone()));
                self.tuning.inject = sample.injected;
                let resident = self.resident_bytes_each.into_iter().chain(sample.resident_each);
                self.resident_bytes_each = resident.reduce(f64::max);
            }
            Err(problem) => (self.median_ns, self.problem) = (None, Some(problem)),
        }
    }

    fn text(&self, row: &Row) -> String {
        let Some(time) = self.median_ns else {
            return self.problem.as_ref().map_or("", |problem| describe(problem).0).to_owned();
        };
        let note = match self.resident_bytes_each {
            Some(bytes) => format!(" ({bytes:.0} B each)"),
            None if row.shows_bandwidth => format!(" ({:.2} GB/s)", row.size as f64 / time),
            None => String::new(),
        };
        let near = self.runs_ns.iter().filter(|&&run| (run / time - 1.0).abs() <= STEADY).count();
        let mark = if near * 3 < self.runs_ns.len() * 2 { "~" } else { "" };
        format!("{mark}{}{note}", time_text(time))
    }
}

impl Row {
    pub fn new(job: &Job, results: Vec<Cell>) -> Self {
        let others = results[1..].iter().filter_map(|cell| Some((cell.median_ns?, &cell.runs_ns)));
        let best = others.min_by(|a, b| a.0.total_cmp(&b.0));
        let ratio = best.filter(|_| results[0].problem.is_none()).map(|(_, theirs)| {
            median(
                results[0].runs_ns.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect(),
            )
        });
        Self {
            case: job.case.name.clone(),
            size: job.size,
            ratio,
            results,
            shows_bandwidth: job.case.pattern == Pattern::Stream && job.size >= 1024,
        }
    }
}

impl Report {
    pub fn new(providers: &[Provider], job: &Job, runs: u16) -> Self {
        Self {
            libfabric: client::core_version(),
            cpus: job.cpus.clone(),
            runs,
            seconds_per_run: job.time.as_secs_f64(),
            window: job.window,
            providers: providers.iter().map(ToString::to_string).collect(),
            rows: Vec::new(),
        }
    }

    /// Prints a Markdown table, and under it the reason for each kind of gap.
    pub fn print(&self) -> Result<()> {
        let mut table = Table::new();
        let providers = self.providers.iter().map(String::as_str);
        let header = ["case", "size"].into_iter().chain(providers).chain(["ratio"]);
        table.load_preset(ASCII_MARKDOWN).set_header(header.map(|text| text.replace('|', r"\|")));
        let mut notes = BTreeSet::new();
        for row in &self.rows {
            let mut texts = vec![row.case.clone(), size_text(row.size)];
            texts.extend(row.results.iter().map(|cell| cell.text(row)));
            texts.push(row.ratio.map_or("-".into(), |ratio| format!("{ratio:.3}")));
            table.add_row(texts);
            for (provider, cell) in self.providers.iter().zip(&row.results) {
                let problem = cell.problem.as_ref().map(describe);
                notes.extend(problem.map(|(_, why)| format!("{provider}, {}: {why}", row.case)));
            }
        }
        table.column_iter_mut().skip(1).for_each(|c| c.set_cell_alignment(CellAlignment::Right));
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "{table}\n\nlibfabric {}; medians of {}; ~ marks runs that disagree.",
            self.libfabric, self.runs
        )?;
        Ok(notes.iter().try_for_each(|note| writeln!(out, "- {note}"))?)
    }

    /// Gaps are part of a comparison; wrong bytes and having nothing to compare are failures.
    pub fn verdict(&self) -> Result<()> {
        for (index, provider) in self.providers.iter().enumerate() {
            let mut cells = self.rows.iter().map(|row| &row.results[index]);
            let wrong = |cell: &Cell| matches!(cell.problem, Some(Problem::WrongData(_)));
            ensure!(!cells.clone().any(wrong), "{provider} delivered wrong data");
            let measured = cells.any(|cell| cell.median_ns.is_some());
            ensure!(measured || index > 0, "nothing could be measured on {provider}");
        }
        Ok(())
    }
}

fn describe(problem: &Problem) -> (&'static str, &str) {
    match problem {
        Problem::NotOffered(why) => ("not offered", why),
        Problem::WrongData(why) => ("WRONG DATA", why),
        Problem::Hung(why) => ("hung", why),
        Problem::Failed(why) => ("failed", why),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// Three digits and a unit.
pub fn time_text(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|unit| nanoseconds >= unit.0).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

/// Exact, in the largest unit that divides it.
pub fn size_text(bytes: usize) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let exact = |&(scale, _): &(usize, _)| bytes > 0 && bytes.is_multiple_of(scale);
    let (scale, unit) = units.into_iter().find(exact).unwrap_or((1, "B"));
    format!("{} {unit}", bytes / scale)
}

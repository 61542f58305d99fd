//! `weft top`: a live view of this user's endpoints on this host.

mod sample;
mod view;

use std::{
    io::Write,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use console::Term;

use sample::Sample;

#[derive(clap::Args)]
pub struct Options {
    /// The time between views, such as 2s or 500ms
    #[arg(short = 'd', long, default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Stop after this many views [default: at Ctrl-C]
    #[arg(short = 'n', long)]
    count: Option<u64>,
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = crate::settings::parse(text)?;
    ensure!(interval >= Duration::from_millis(100), "the shortest interval is 100ms");
    Ok(interval)
}

pub fn run(options: &Options) -> Result<()> {
    let mut terminal = Term::buffered_stdout();
    let (mut began, mut before) = (Instant::now(), Sample::take()?);
    for _ in 0..options.count.unwrap_or(u64::MAX) {
        thread::sleep(options.interval.saturating_sub(began.elapsed()));
        began = Instant::now();
        let now = Sample::take()?;
        let mut text = view::render(&before, &now);
        if let Some((rows, columns)) = terminal.size_checked().filter(|_| terminal.is_term()) {
            text = view::fit(&text, rows.into(), columns.into());
            terminal.clear_screen()?;
        }
        writeln!(terminal, "{text}")?;
        terminal.flush()?;
        before = now;
    }
    Ok(())
}

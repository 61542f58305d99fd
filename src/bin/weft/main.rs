//! The `weft` command.

mod bench;
mod client;
mod doctor;
mod install;
mod locate;
mod mpi;
mod provider;
mod record;
mod run;
mod self_test;
mod settings;
mod top;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::Parser;

/// Tools for the weft libfabric provider.
#[derive(Parser)]
#[command(name = "weft", version)]
enum Command {
    /// Start an MPI job on weft, and say what weft carried
    Run(run::Options),
    /// Check this host, and give the fix for each problem
    Doctor(doctor::Options),
    /// Show this user's endpoints on this host as they run
    Top(top::Options),
    /// Install the provider, this command, the C headers and the man page
    Install(install::Options),
    /// Print the reference of the FI_WEFT_* settings
    Settings,
    /// Measure libfabric providers side by side
    Bench(bench::Options),
    /// Send checked messages between two endpoints of this process
    SelfTest(self_test::Options),
    /// One process of a benchmark, driven through its standard input and output
    #[command(hide = true, name = bench::RANK_COMMAND)]
    BenchRank,
}

fn main() -> ExitCode {
    dispatch(Command::parse()).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        let kind = error.downcast_ref().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("weft: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(options) => return run::run(&options),
        Command::Doctor(options) => return doctor::run(&options),
        Command::Top(options) => top::run(&options)?,
        Command::Install(options) => install::run(&options)?,
        Command::Settings => io::stdout().write_all(settings::markdown().as_bytes())?,
        Command::Bench(options) => bench::run(&options)?,
        Command::SelfTest(options) => self_test::run(&options)?,
        Command::BenchRank => bench::serve()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A property-test configuration that tries the same `cases` inputs on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..<_>::default() }
}

//! The `weft` command.

mod bench;
mod client;
mod provider;
mod self_test;

use std::process::ExitCode;

use clap::Parser;

/// Tools for the weft libfabric provider.
#[derive(Parser)]
#[command(name = "weft", version)]
enum Command {
    /// Measure libfabric providers side by side
    Bench(bench::Options),
    /// Send checked messages between two endpoints of this process
    SelfTest(self_test::Options),
    /// One process of a benchmark, driven through its standard input and output
    #[command(hide = true, name = bench::RANK_COMMAND)]
    BenchRank,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(options) => bench::run(&options),
        Command::SelfTest(options) => self_test::run(&options),
        Command::BenchRank => bench::serve(),
    };
    if let Err(error) = &outcome {
        eprintln!("weft: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

/// A property-test configuration that tries the same `cases` inputs on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..<_>::default() }
}

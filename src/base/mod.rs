//! What every layer needs: bindings, errors, settings, the log and statistics.

#[cfg_attr(unix, path = "errno/linux.rs")]
#[cfg_attr(windows, path = "errno/windows.rs")]
mod errno;
pub mod error;
pub mod log;
pub mod settings;
pub mod sparse;
pub mod stats;
pub mod sys;
pub mod table;

/// A property-test configuration that tries the same `cases` inputs on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

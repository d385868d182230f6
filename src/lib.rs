//! An append-only evidence ledger and replay auditor for LLM evaluations.

mod audit;
mod cli;
mod error;
mod evidence;
mod grade;
mod import;
mod ledger;
mod privacy;
mod progress;
mod proof;
mod publish;
mod replay;
mod store;
mod wire;
mod words;

#[doc(hidden)]
pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

//! An append-only evidence ledger and replay auditor for LLM evaluations.
//!
//! Keep runs in a [`Ledger`], or take one straight from a harness's files with [`read_run`], then [`diagnose`] two.
//!
//! ```
#![doc = include_str!("../docs/library.rs")]
//! ```

mod audit;
mod cli;
mod dialect;
mod error;
mod evidence;
mod grade;
mod import;
mod ledger;
mod library;
mod parallel;
mod privacy;
mod progress;
mod proof;
mod publish;
mod replay;
mod store;
mod verify;
mod wire;
mod words;
mod workspace;

pub use audit::{Class, DiagnoseOptions, Diagnosis, Finding, Verdict, diagnose};
pub use error::{Error, Fault};
pub use evidence::{Layer, Run};
pub use ledger::{Home, Verification, VerifyStatus};
pub use library::{Ledger, read_run};
pub use workspace::*;

#[doc(hidden)]
pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

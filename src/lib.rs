//! An append-only evidence ledger and replay auditor for LLM evaluations.
//!
//! [`Workspace`] has a method for each command of `evl`. For less than that, keep runs in a [`Ledger`], or take one
//! straight from a harness's files with [`read_run`], then [`diagnose`] two:
//!
//! ```
#![doc = include_str!("../docs/library.rs")]
//! ```
//!
//! Without the default feature `native`, what is left is [`verify_bundle`], [`verify_proof`] and the rules that they
//! apply. It touches no file, clock, thread or socket, and builds for wasm32.

#![warn(missing_docs, unnameable_types)]
// The modules that are always built also hold what only the native ones call.
#![cfg_attr(not(feature = "native"), allow(dead_code, unused_imports, unnameable_types))]

mod audit;
mod error;
mod evidence;
mod grade;
mod parallel;
mod progress;
mod proof;
mod verify;
mod words;

#[cfg(feature = "native")]
mod cli;
#[cfg(feature = "native")]
mod dialect;
#[cfg(feature = "native")]
mod import;
#[cfg(feature = "native")]
mod ledger;
#[cfg(feature = "native")]
mod library;
#[cfg(feature = "native")]
mod privacy;
#[cfg(feature = "native")]
mod publish;
#[cfg(feature = "native")]
mod replay;
#[cfg(feature = "native")]
mod store;
#[cfg(feature = "native")]
mod wire;
#[cfg(feature = "native")]
mod workspace;

pub use audit::{Class, Code, DiagnoseOptions, Diagnosis, Finding, Verdict, diagnose};
pub use error::{Error, Fault};
pub use evidence::{Digest, Disposition, GradeCounts, GraderOrigin, Layer, Provenance, Run, Setting};
pub use proof::{PublicKey, RunId};
pub use verify::{AuditPack, Disclosed, PackedRecord, PackedResults, PackedRun, Period, verify_pack};
pub use verify::{
    BaselineOverview, Claim, ClaimCode, ClaimState, Claims, Members, ReadAt, RelatedRun, Roots, RunOverview, RunState,
    TaskScore, Trust, Verification, VerifyStatus, Warning, WarningCode, Zip, check_time_stamp, verify_bundle,
    verify_proof,
};
pub use verify::{ErasedExtent, MarkedRun, ReceiptCounts, RecordOutcome, Retention};

#[cfg(feature = "native")]
pub use {
    ledger::{Doubt, Home},
    library::{Ledger, read_run},
    workspace::*,
};

#[cfg(feature = "native")]
#[doc(hidden)]
pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(2027);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

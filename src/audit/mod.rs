//! Judges evidence: one run, two runs, or a run against rules. It knows no harness and no ledger.

mod check;
mod compare;
mod diagnose;
mod distribution;
mod explain;
mod finding;
mod gate;
mod inventory;
mod layers;
mod noise;
mod pairing;
mod rules;
pub mod stats;
mod suite;
mod tally;

pub use check::{Check, Labels, Segment, check};
pub use compare::{Comparison, PairedScores};
pub use diagnose::{DiagnoseOptions, Diagnosis, Example, Side, Verdict, diagnose};
pub use distribution::{SameDistribution, same_distribution};
pub use finding::{Class, Finding};
pub use gate::{Decision, Outcome, Reference, gate};
pub use inventory::FieldState;
pub use layers::{Change, LayerStatus};
pub use pairing::{Pair, Pairing};
pub use rules::{BaselineRule, Rules, Tasks};
pub use tally::{Coverage, Score, case_score, has_failed};

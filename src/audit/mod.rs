//! Judges evidence: one run, two runs, or a run against rules. It knows no harness and no ledger.

mod check;
mod compare;
mod diagnose;
mod distribution;
mod finding;
mod gate;
mod inventory;
mod layers;
#[cfg(test)]
mod losses;
mod noise;
mod pairing;
mod rules;
mod segments;
#[cfg(test)]
mod sketch;
pub mod stats;
mod suite;
mod tally;
mod vet;

pub use check::{Check, Labels, check};
pub use compare::{Comparison, Paired, PairedScores, Unpaired};
pub use diagnose::{Attribution, DiagnoseOptions, Diagnosis, Example, PairCounts, Side, Verdict, diagnose};
pub use distribution::{SameDistribution, same_distribution};
pub use finding::{Class, Code, Finding, Severity, WhichRun};
pub use gate::{Decision, GatedTask, Outcome, Reference, RuleCheck, gate};
pub use inventory::{Field, FieldState, Sent};
pub use layers::{Change, LayerReport, LayerStatus, compare as compare_layers};
pub use noise::Noise;
pub use pairing::Pairing;
pub use rules::{BaselineRule, Limit, Rules, TaskRule, Tasks};
pub use segments::Segment;
pub use tally::{Coverage, Score, Tally, Weights, case_score, has_failed};
pub use vet::vet_baseline;

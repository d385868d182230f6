//! Graders: the built-in ones, a command that the user names, and what a log's own grader amounts to.

#[cfg(feature = "native")]
mod command;
mod grader;
mod mapping;
mod ported;
mod python;
mod recheck;
mod regrade;

pub use grader::{Grader, GraderKind, GraderSet};
pub use recheck::{GradeMatcher, load, load_shared};
pub use regrade::Regrade;

//! Graders: the built-in ones, a command that the user names, and what a log's own grader amounts to.

mod command;
mod grader;
mod mapping;

pub use grader::{Grader, GraderKind, GraderSet};
pub use mapping::Mapping;

//! All that each command prints, and its exit code, for its main outcomes. `snapshots/` has a file for each command.
//!
//! To accept a change, run `INSTA_UPDATE=always cargo test --test cli snapshots::` and read the diff.

mod engineers;
mod ledger;
mod publishers;
mod reviewers;
mod transcript;

//! `evl` as its users run it. Tests marked `ignore` need what `.ci/run` installs, or the folder in `EVL_SHARED`.

mod authority;
mod bucket;
mod clock;
mod diagnose;
mod docs;
mod durability;
mod faults;
mod format_1;
mod gate;
mod harnesses;
mod import;
mod labels;
mod log;
mod privacy;
mod publish;
mod reading;
mod released;
mod replay;
mod retention;
mod snapshots;
mod support;
mod tables;
mod transcripts;
mod verdicts;
mod verify;
mod wire;

//! `evl` as its users run it. Tests marked `ignore` need what `.ci/run` installs, or the folder in `EVL_SHARED`.

mod authority;
mod bucket;
mod diagnose;
mod durability;
mod gate;
mod import;
mod labels;
mod privacy;
mod publish;
mod replay;
mod support;
mod verify;
mod wire;

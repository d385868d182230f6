//! The words of every finding. Nothing else writes them, and nothing reads them.

mod message;
mod next;

pub(super) use message::message;
pub use message::{effect, names};
pub(super) use next::next;

//! Making new runs: by recording a harness, replaying or regrading an old run, or running an evaluation.

mod engine;
mod eval;
mod harness;
mod isolate;
mod plan;
mod record;
mod regrade;
mod subset;

pub use engine::{Destination, Execution};
pub use eval::Eval;
pub use harness::{Harness, serve};
pub use isolate::{Effect, Isolation, Isolator};
pub use plan::{Plan, Skipped};
pub use record::Recording;
pub use regrade::Regraded;
pub use subset::Subset;

/// A runtime that leaves one core to the thread that writes the ledger.
fn runtime() -> crate::error::Result<tokio::runtime::Runtime> {
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 8));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

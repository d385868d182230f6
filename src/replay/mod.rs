//! Making new runs: by recording a harness, replaying or regrading an old run, or running an evaluation.

mod asked;
mod double;
mod engine;
mod eval;
mod harness;
mod isolate;
mod job;
mod journal;
mod mix;
mod plan;
mod record;
mod regrade;
mod shares;
mod subset;

pub use engine::{Destination, Execution, MadeRun};
pub use eval::Eval;
pub use harness::{Harness, serve};
pub use isolate::{Contender, Isolator};
pub use plan::{RequestPlan, Skipped};
pub use record::Recording;
pub use regrade::Regraded;
pub use shares::{Effect, Isolation};
pub use subset::Subset;

use crate::error::Result;
use crate::evidence::Item;
use crate::ledger::Appender;

/// A run that is open in an appender.
struct RunOutput<'a> {
    appender: &'a mut Appender,
    name: &'a str,
}

impl RunOutput<'_> {
    /// Returns once the items are durable.
    fn write(&mut self, items: Vec<Item>) -> Result<()> {
        self.appender.append(items.into_iter().map(|item| (self.name.into(), item)).collect())?;
        Ok(())
    }
}

/// A runtime that leaves one core to the thread that writes the ledger.
fn runtime() -> Result<tokio::runtime::Runtime> {
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).clamp(1, 8));
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

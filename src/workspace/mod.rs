//! The library: a method of [`Workspace`] for each command, which returns that command's result.

mod append;
mod audit;
mod bundle;
mod cases;
mod check;
mod diagnose;
mod diagnosis_record;
mod erase;
mod export;
mod find;
mod freeze;
mod gate;
mod hold;
mod import;
mod isolate;
mod key;
mod label;
mod log;
mod playback;
mod policy;
mod prove;
mod record;
mod regrade;
mod replay;
mod replay_lineage;
mod replay_sending;
mod report;
pub(crate) mod resolve;
mod run;
mod runs;
mod session;
mod show;
mod show_case;
mod trust;
mod types;
mod verify;

pub use append::*;
pub use bundle::*;
pub use diagnose::*;
pub use erase::*;
pub use export::*;
pub use find::*;
pub use freeze::*;
pub use gate::*;
pub use hold::*;
pub use import::*;
pub use isolate::*;
pub use key::*;
pub use label::*;
pub use log::*;
pub use playback::*;
pub use policy::*;
pub use prove::*;
pub use record::*;
pub use regrade::*;
pub use replay::*;
pub use replay_sending::*;
pub use report::*;
pub use run::*;
pub use runs::*;
pub(crate) use session::Session;
pub use show::*;
pub use show_case::*;
pub use trust::*;
pub use types::*;
pub use verify::*;

use crate::error::Result;
use crate::import::Hints;
use crate::ledger::{Doubt, Home};
use crate::store::Location;
use crate::verify::Trust;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The folder that holds a project's ledger, unless another is named.
const LEDGER_FOLDER: &str = ".evl";

/// A ledger, this machine's keys, and whom to trust. Each call sees the ledger as it is then.
///
/// Wherever a method takes a run, it takes what the command does: a run's name or id, a baseline's name, a harness's
/// file or folder, or a bundle. The calls block.
#[derive(Clone)]
pub struct Workspace {
    pub(crate) location: Location,
    pub(crate) home: Home,
    pub(crate) hints: Hints,
    also_trusted: Trust,
    listener: Arc<dyn Fn(&Notice) + Send + Sync>,
}

/// Something that happened on the way to a result, which a user should hear of even if the call then fails.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Notice {
    /// The first write made a ledger, a signing key, or both.
    Made {
        /// Where the new ledger is.
        ledger: Option<String>,
        /// Where the new key is.
        key_folder: Option<PathBuf>,
    },
    /// Files were imported, as the call needs their run in the ledger.
    Imported {
        /// The path, as it was given.
        argument: String,
        /// What became of it.
        run: AppendSummary,
    },
    /// The call read from a ledger that cannot be relied on.
    LedgerInDoubt(Vec<Doubt>),
}

impl Workspace {
    /// Names a ledger, in a folder or at `s3://bucket/prefix`. Nothing is made until the first write.
    pub fn open(place: impl AsRef<Path>, home: Home) -> Self {
        Self {
            location: Location::new(place.as_ref()),
            home,
            hints: Hints::default(),
            also_trusted: Trust::default(),
            listener: Arc::new(|_| {}),
        }
    }

    /// Names the nearest `.evl` in or above the working folder, or else a new one in it.
    pub fn nearest(home: Home) -> Self {
        let depth = std::env::current_dir().map_or(0, |folder| folder.ancestors().count());
        let mut candidates = (0..depth).map(|up| PathBuf::from("../".repeat(up) + LEDGER_FOLDER));
        Self::open(candidates.find(|path| path.is_dir()).unwrap_or(LEDGER_FOLDER.into()), home)
    }

    /// Trusts the public keys in `keys`, one a line, beside those of the home.
    pub fn trust_also(&mut self, keys: &str) -> Result<()> {
        self.also_trusted.add(keys)
    }

    /// For tables of cases: says that `column` holds `field`, as in `("output", "answer")`.
    pub fn name_column(&mut self, field: &str, column: &str) {
        self.hints.columns.insert(field.into(), column.into());
    }

    /// Calls `listener` with each notice. Without one they are dropped.
    pub fn on_notice(&mut self, listener: impl Fn(&Notice) + Send + Sync + 'static) {
        self.listener = Arc::new(listener);
    }

    pub(crate) fn trusted_keys(&self) -> Result<Trust> {
        let mut trust = self.home.trust()?;
        trust.extend(&self.also_trusted);
        Ok(trust)
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.listener)(&notice);
    }
}

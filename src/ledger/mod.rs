//! The ledger: append, read, verify and erase, over any store.
//!
//! A [`Log`] is the commits in a store. A [`Ledger`] adds what it takes to find and open records: the catalog, this
//! machine's keys, and its memory. A [`Writer`] signs commits, and an [`Appender`] turns events into them.

mod annotate;
mod append;
mod attempts;
mod baseline;
mod catalog;
mod draft;
mod erase;
mod erase_matching;
mod erase_mentions;
mod erase_plan;
mod find;
mod home;
mod intake;
mod last_seen;
mod log;
mod masking;
mod members;
mod mirror;
mod names;
mod narrator;
mod numbering;
mod open_run;
mod openings;
mod policies;
mod prover;
mod read;
mod recover;
mod retention;
mod run_writer;
mod runs;
mod sharing;
mod trusted;
mod verify;
mod writer;

pub use append::{Appender, Naming};
pub use catalog::Key;
pub use draft::{Draft, PolicyChoice};
pub use erase_matching::MatchingErasure;
pub use erase_plan::{Erased, Selection};
pub use find::{Match, Search, Unread};
pub use home::Home;
pub use mirror::{Mirrored, mirror};
pub use narrator::{Narrator, Told, unless_damaged};
pub use open_run::NewRun;
pub use recover::adopt;
pub use retention::now;
pub use run_writer::AppendSummary;
pub use runs::{SharedRun, SourceFiles, StoredRun};
pub use trusted::{Doubt, TrustedLedger};
pub use verify::{Against, check_ledger};
pub use writer::Writer;

use crate::error::Result;
use crate::evidence::DigestKey;
use crate::proof::{Authority, Checkpoint};
use crate::store::{Location, Store};
use catalog::Catalog;
use last_seen::LastSeen;
use log::Log;
use names::Names;
use read::{DataKeys, SharedTexts};
use std::sync::OnceLock;

/// A ledger as it stood when it was opened.
pub struct Ledger {
    log: Log,
    catalog: Catalog,
    home: Home,
    last_seen: LastSeen,
    data_keys: DataKeys,
    shared_texts: SharedTexts,
    names: Names,
    digest_key: OnceLock<Option<DigestKey>>,
}

impl Ledger {
    /// Opens a ledger that must exist.
    pub(crate) fn open_at(location: &Location, home: &Home) -> Result<Self> {
        let (log, last_seen) = Log::open(location.open(&home.cache(), true)?, home)?;
        log.require_ledger(location)?;
        Self::over_log(log, last_seen, home)
    }

    /// Opens a store that may hold no ledger yet.
    fn over(store: Box<dyn Store>, home: &Home) -> Result<Self> {
        let (log, last_seen) = Log::open(store, home)?;
        Self::over_log(log, last_seen, home)
    }

    fn over_log(log: Log, last_seen: LastSeen, home: &Home) -> Result<Self> {
        let catalog = Catalog::load(&log, home)?;
        last_seen.keep_unless_rolled_back(&log)?;
        Ok(Self::new(log, catalog, last_seen, home))
    }

    fn new(log: Log, catalog: Catalog, last_seen: LastSeen, home: &Home) -> Self {
        Self {
            log,
            catalog,
            home: home.clone(),
            last_seen,
            data_keys: DataKeys::default(),
            shared_texts: SharedTexts::default(),
            names: Names::default(),
            digest_key: OnceLock::new(),
        }
    }

    /// The number of records.
    pub fn size(&self) -> u64 {
        self.log.size()
    }

    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        self.log.checkpoint()
    }

    pub(crate) fn authority(&self) -> &Authority {
        self.log.chain.authority()
    }

    /// The key under which this machine's signing key stores digests here. Reading needs none.
    pub(crate) fn digest_key(&self) -> Option<DigestKey> {
        *self.digest_key.get_or_init(|| Some(DigestKey::of(&self.home.signer().ok()??, &self.checkpoint().origin)))
    }

    pub(crate) fn chain(&self) -> &crate::verify::Chain {
        &self.log.chain
    }

    pub(crate) fn prover(&self) -> prover::Prover<'_> {
        prover::Prover::new(&self.log)
    }

    /// How the ledger fails to extend `earlier`, if it does. `source` says where that came from, as "the proof has".
    pub(crate) fn contradiction(&self, earlier: &Checkpoint, source: &str) -> Result<Option<String>> {
        prover::contradiction(&self.log, earlier, source)
    }
}

#[cfg(test)]
mod tests;

//! The ledger: append, read, verify and erase, over any store.

mod append;
mod baseline;
mod catalog;
mod draft;
mod erase;
mod home;
mod intake;
mod members;
mod memory;
mod mirror;
mod read;
mod runs;
mod state;
mod tree;
mod trusted;
mod verify;
mod writer;

pub use append::{AppendSummary, Appender, Naming};
pub use baseline::StoredBaseline;
pub use catalog::Key;
pub use draft::{Draft, PolicyChoice};
pub use erase::{Erased, Selection};
pub use home::Home;
pub use mirror::{Mirrored, mirror};
pub use runs::{SharedRun, StoredRun, name_number};
pub use trusted::{Doubt, TrustedLedger};
pub use verify::{Verification, VerifyStatus};
pub use writer::Writer;

use crate::error::{Error, Result};
use crate::privacy::DataKey;
use crate::proof::{Authority, Checkpoint};
use crate::store::{Location, Store};
use catalog::Catalog;
use memory::LastSeen;
use state::State;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A ledger as it stood when it was opened.
pub struct Ledger {
    store: Box<dyn Store>,
    home: Home,
    state: State,
    catalog: Catalog,
    memory: LastSeen,
    /// By id; None for a key that this reader cannot unwrap.
    data_keys: Mutex<HashMap<u64, Option<Arc<DataKey>>>>,
}

impl Ledger {
    pub(crate) fn open_at(location: &Location, home: &Home) -> Result<Self> {
        Self::over(location.open(&home.cache(), true)?, home)?.existing(location)?.indexed()
    }

    /// Opens a store that may hold no ledger yet. The catalog is still empty.
    fn over(store: Box<dyn Store>, home: &Home) -> Result<Self> {
        let lock = store.lock(false, 0)?;
        let mut state = State::at_head(&*store)?;
        // The memory is read before the end is found, or a faster writer's checkpoint would look like a rollback.
        let recalled =
            state.tip.checkpoint.as_ref().map(|head| LastSeen::recall(home, &store.location(), &head.origin));
        state.advance(&*store, false, &mut |_| {})?;
        drop(lock);
        let origin = state.tip.checkpoint.as_ref().map(|tip| tip.origin.as_str());
        let memory = recalled.unwrap_or_else(|| LastSeen::recall(home, &store.location(), origin.unwrap_or_default()));
        Ok(Self { store, home: home.clone(), state, catalog: Catalog::default(), memory, data_keys: Mutex::default() })
    }

    fn existing(self, location: &Location) -> Result<Self> {
        match self.size() {
            0 if self.store.stray_bytes(0)? > 0 => {
                Err(Error::failed(format!("{location}: the head is missing and the first commit is damaged")))
            }
            0 => Err(Error::input(format!("there is no ledger at {location}"))
                .hint("`evl import PATH` or `evl init` makes one; --ledger names another")),
            _ => Ok(self),
        }
    }

    fn indexed(mut self) -> Result<Self> {
        self.catalog = Catalog::load(&self)?;
        if self.size() > 0 && self.rollback()?.is_none() {
            self.memory.keep(self.checkpoint());
        }
        Ok(self)
    }

    /// The number of records.
    pub fn size(&self) -> u64 {
        self.state.tip.size()
    }

    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        self.state.tip.checkpoint.as_ref().expect("only a ledger with a first record is handed out")
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.state.authority
    }
}

#[cfg(test)]
mod tests;

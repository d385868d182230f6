//! `trust` and `mirror`: whose ledgers this machine accepts, and copies of them.

use super::Workspace;
use crate::error::Result;
use crate::ledger::Mirrored;
use crate::store::Location;
use crate::verify::Trust;
use schemars::JsonSchema;
use serde::Serialize;
use std::path::Path;

/// What to change about this machine's trust.
#[derive(Debug, Clone)]
pub enum TrustChange {
    /// Only list the keys.
    Nothing,
    /// Trust these public keys, one a line.
    Add(String),
    /// Stop trusting them.
    Remove(String),
    /// Adopt the ledger although it has shrunk, forked or lost its head. Nothing is cut from it.
    AcceptLedger,
}

/// The keys that this machine trusts, beside its own.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Trusted {
    /// The public keys.
    pub trusted: Vec<String>,
    /// The checkpoint that adopting the ledger gave up.
    pub abandoned: Option<String>,
    /// How many records that checkpoint had.
    pub abandoned_size: Option<u64>,
}

impl Workspace {
    /// Changes, for good, what the home trusts, and lists the keys that it then does.
    pub fn trust(&self, change: &TrustChange) -> Result<Trusted> {
        let mut given = Trust::default();
        let mut abandoned = None;
        match change {
            TrustChange::Nothing => {}
            TrustChange::Add(keys) => {
                given.add(keys)?;
                self.home.add_trusted(given.keys())?;
            }
            TrustChange::Remove(keys) => {
                given.add(keys)?;
                let mut kept = self.home.trusted()?;
                kept.retain(|key| !given.accepts(key));
                self.home.set_trusted(&kept)?;
            }
            TrustChange::AcceptLedger => abandoned = crate::ledger::adopt(&self.location, &self.home)?,
        }
        Ok(Trusted {
            trusted: self.home.trusted()?.iter().map(ToString::to_string).collect(),
            abandoned: abandoned.as_ref().map(|old| old.as_str().into()),
            abandoned_size: abandoned.map(|old| old.size),
        })
    }

    /// Copies what is new of the ledger at `from` to `to`, each a folder or `s3://bucket/prefix`. It checks each
    /// commit, carries erasures across, and refuses a fork.
    pub fn mirror(&self, from: &Path, to: &Path) -> Result<Mirrored> {
        let copy = || crate::ledger::mirror(&Location::new(from), &Location::new(to), &self.home);
        crate::progress::while_reading("copying", None, copy)
    }
}

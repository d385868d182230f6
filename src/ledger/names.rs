//! Which runs may have a name, so that finding one need not read the opening of every run.
//!
//! No entry has a look-up number made from a name, as that would confirm a guess long after the name's erasure. This
//! machine keeps its own instead: under its own key, in one file of the index, which every erasure removes.

use super::{Ledger, catalog};
use crate::error::Result;
use crate::evidence::{Absence, Digest};
use crate::proof::merkle::hmac;
use crate::proof::{Hash, RunId, control};
use crate::store::index::Index;
use crate::verify::Opening;
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, PoisonError};

/// Fewer runs than this are quicker to read again than the file is to write.
const UNSAVED_MAX: usize = 32;

/// None until the first look-up.
#[derive(Default)]
pub struct Names(Mutex<Option<Directory>>);

#[derive(Default, Serialize, Deserialize)]
struct Directory {
    /// It lists the runs among this many records, which have this root.
    size: u64,
    root: Hash,
    runs: Vec<Listed>,
    #[serde(skip)]
    key: [u8; 32],
}

#[derive(Serialize, Deserialize)]
struct Listed {
    id: serde_bytes::ByteArray<16>,
    /// The index of the record that has its name.
    record: u64,
    /// Made from its name or, while that is locked, from its keyed name.
    number: Option<u64>,
    /// The data key that this machine lacked.
    locked_by: Option<u64>,
}

/// The digest from which a name's keyed form is made.
pub fn digest_of_name(name: &str) -> Digest {
    Digest::of_parts(["name", name])
}

impl Directory {
    fn number_of(&self, digest: Digest) -> u64 {
        Digest(hmac(&self.key, &digest.0)).number()
    }

    fn listing(&self, opening: &Opening) -> Listed {
        let digest = match opening.header.name_absent {
            None => Some(digest_of_name(&opening.header.name)),
            Some(_) => opening.keyed_name.map(|keyed| keyed.name),
        };
        let is_locked = opening.header.name_absent == Some(Absence::Locked);
        Listed {
            id: opening.id.0.into(),
            record: opening.name_entry.index,
            number: digest.map(|digest| self.number_of(digest)),
            locked_by: opening.name_entry.seal.filter(|_| is_locked).map(|seal| seal.key),
        }
    }
}

impl Ledger {
    /// Every run that has one of these digests of a name, and perhaps others.
    pub(super) fn runs_that_may_be_called(&self, digests: &[Digest]) -> Result<Vec<RunId>> {
        let lock = || self.names.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().take();
        let mut directory = match known {
            Some(directory) => directory,
            None => self.load_directory()?,
        };
        self.extend_directory(&mut directory)?;
        let numbers: Vec<_> = digests.iter().map(|digest| Some(directory.number_of(*digest))).collect();
        let found = directory.runs.iter().filter(|run| numbers.contains(&run.number));
        let ids = found.map(|run| RunId(run.id.into_array())).collect();
        *lock() = Some(directory);
        Ok(ids)
    }

    /// Reads the file, brings it up to date, and saves it if that is due.
    fn load_directory(&self) -> Result<Directory> {
        let Some(index) = catalog::index(&self.log, &self.home) else { return Ok(Directory::default()) };
        let mut directory = Directory { key: index.key, ..self.saved_directory(&index).unwrap_or_default() };
        let saved = directory.runs.len();
        // The erasure may have been made on another machine.
        directory.runs.retain(|run| self.authority().erasure_of(run.record).is_none());
        let kept = directory.runs.len();
        let unlocked = self.unlock_names(&mut directory)?;
        self.extend_directory(&mut directory)?;
        if kept < saved || unlocked + directory.runs.len() - kept >= UNSAVED_MAX {
            directory.root = self.log.tip.frontier.root();
            index.save_names(&control::encode(&directory));
        }
        Ok(directory)
    }

    /// None unless it is of this very history.
    fn saved_directory(&self, index: &Index) -> Option<Directory> {
        let directory: Directory = ciborium::from_reader(&index.names()?[..]).ok()?;
        (catalog::root_at(&self.log, directory.size) == Some(directory.root)).then_some(directory)
    }

    /// Lists afresh the runs whose data key this machine has come by, and counts them.
    fn unlock_names(&self, directory: &mut Directory) -> Result<usize> {
        let mut unlocked = 0;
        if directory.runs.iter().all(|run| run.locked_by.is_none()) || self.home.identities()?.recipients.is_empty() {
            return Ok(unlocked);
        }
        for place in 0..directory.runs.len() {
            let run = &directory.runs[place];
            if let Some(key) = run.locked_by
                && self.data_key(key)?.is_some()
                && let Some(opening) = self.opening(RunId(run.id.into_array()))?
            {
                directory.runs[place] = directory.listing(&opening);
                unlocked += 1;
            }
        }
        Ok(unlocked)
    }

    fn extend_directory(&self, directory: &mut Directory) -> Result<()> {
        for opening in self.openings_from(directory.size)? {
            if opening.header.name_absent != Some(Absence::Erased) {
                directory.runs.push(directory.listing(&opening));
            }
        }
        directory.size = self.size();
        Ok(())
    }
}

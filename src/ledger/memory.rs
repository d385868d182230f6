//! The newest checkpoint that this machine saw of one ledger at one place. It is what exposes a rollback.

use super::{Home, Ledger};
use crate::error::{At, Result};
use crate::evidence::Digest;
use crate::proof::Checkpoint;
use crate::store::{Location, create_private_dir, write_private};
use std::path::PathBuf;

pub struct LastSeen {
    path: PathBuf,
    /// As it was when the ledger was opened.
    pub recalled: Option<Checkpoint>,
}

impl LastSeen {
    pub fn recall(home: &Home, location: &str, origin: &str) -> Self {
        let path = home.path("seen").join(Digest::of_parts([location, origin]).to_string());
        Self { recalled: read(&path), path }
    }

    /// Remembers `checkpoint` unless a newer one is remembered. A read-only home is no reason to fail.
    pub fn keep(&self, checkpoint: &Checkpoint) {
        let keep = || {
            let folder = self.path.parent().unwrap_or(&self.path);
            create_private_dir(folder)?;
            let lock = std::fs::File::open(folder)?;
            lock.lock()?;
            let is_newer = read(&self.path).is_none_or(|known| known.size < checkpoint.size);
            if is_newer { write_private(&self.path, checkpoint.as_str().as_bytes(), false) } else { Ok(()) }
        };
        if self.recalled.as_ref() != Some(checkpoint) {
            _ = keep().inspect_err(|error| tracing::debug!(%error, "the checkpoint was not remembered"));
        }
    }

    /// The checkpoint that was given up by `evl trust --accept`, until a commit records that.
    pub fn abandoned(&self) -> Option<Checkpoint> {
        read(&self.path.with_extension("abandoned"))
    }

    pub fn forget_abandoned(&self) {
        _ = std::fs::remove_file(self.path.with_extension("abandoned"));
    }
}

fn read(path: &std::path::Path) -> Option<Checkpoint> {
    Checkpoint::parse(&std::fs::read(path).ok()?).ok()
}

impl Ledger {
    /// How the ledger contradicts what this machine saw of it before.
    pub(crate) fn rollback(&self) -> Result<Option<String>> {
        self.memory.recalled.as_ref().map_or(Ok(None), |seen| self.contradiction(seen, "this machine saw"))
    }

    /// How the ledger fails to extend `earlier`, if it does.
    pub(crate) fn contradiction(&self, earlier: &Checkpoint, source: &str) -> Result<Option<String>> {
        let (ours, size) = (self.checkpoint(), earlier.size);
        Ok(match () {
            () if earlier.origin != ours.origin => {
                Some(format!("{source} the ledger {}, and this is {}", earlier.origin, ours.origin))
            }
            () if size > ours.size => Some(format!(
                "records {} to {} are gone: {source} {size} records, and {} remain",
                ours.size,
                size - 1,
                ours.size
            )),
            () if !self.extends(earlier)? => {
                Some(format!("the ledger has forked: {source} other records among the first {size}"))
            }
            () => None,
        })
    }

    /// Adopts the ledger as it now is. Returns the checkpoint that was given up, if any was.
    pub(crate) fn accept(location: &Location, home: &Home) -> Result<Option<Checkpoint>> {
        let mut ledger = Self::over(location.open(&home.cache(), false)?, home)?.existing(location)?;
        if !ledger.state.has_head {
            let _lock = ledger.store.lock(true, ledger.size())?;
            ledger.state.advance(&*ledger.store, true, &mut |_| {})?;
            ledger.store.set_head(ledger.checkpoint().as_str().as_bytes(), true)?;
        }
        let abandoned = ledger.rollback()?.and(ledger.memory.recalled.clone());
        if let Some(abandoned) = &abandoned {
            write_private(&ledger.memory.path.with_extension("abandoned"), abandoned.as_str().as_bytes(), false)?;
            std::fs::remove_file(&ledger.memory.path).at(ledger.memory.path.display())?;
        }
        ledger.memory.keep(ledger.checkpoint());
        Ok(abandoned)
    }
}

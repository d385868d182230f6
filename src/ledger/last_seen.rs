//! The newest checkpoint that this machine saw of one ledger at one place. It is what exposes a rollback.

use super::prover::contradiction;
use super::{Home, Log};
use crate::error::{At, Result};
use crate::evidence::Digest;
use crate::proof::Checkpoint;
use crate::store::{create_private_dir, write_private};
use std::path::{Path, PathBuf};

pub struct LastSeen {
    path: PathBuf,
    /// As it was when the ledger was opened.
    pub recalled: Option<Checkpoint>,
}

impl LastSeen {
    pub const SOURCE: &str = "this machine saw";

    pub fn recall(home: &Home, log: &Log) -> Self {
        let origin = log.tip.checkpoint.as_ref().map_or("", |last| &last.origin);
        let path = path_for(home, &log.store.location(), origin);
        Self { recalled: read(&path), path }
    }

    /// Whether this machine saw any ledger at `place`, whatever its origin.
    pub fn knows_place(home: &Home, place: &str) -> bool {
        let files = std::fs::read_dir(home.path("seen")).into_iter().flatten().flatten();
        let mut paths = files.map(|file| file.path());
        paths.any(|path| read(&path).is_some_and(|seen| path == path_for(home, place, &seen.origin)))
    }

    /// How `log` contradicts what this machine saw of it before, if it does.
    pub fn rollback(&self, log: &Log) -> Result<Option<String>> {
        match &self.recalled {
            Some(seen) => contradiction(log, seen, Self::SOURCE),
            None => Ok(None),
        }
    }

    /// A ledger that was rolled back must not overwrite the memory that shows it.
    pub fn keep_unless_rolled_back(&self, log: &Log) -> Result<()> {
        if log.size() > 0 && self.rollback(log)?.is_none() {
            self.keep(log.checkpoint());
        }
        Ok(())
    }

    /// Remembers `checkpoint` unless a newer one is remembered. A read-only home is no reason to fail.
    pub fn keep(&self, checkpoint: &Checkpoint) {
        if self.recalled.as_ref() != Some(checkpoint)
            && let Err(error) = self.write_if_newer(checkpoint)
        {
            tracing::debug!(%error, "the checkpoint was not remembered");
        }
    }

    fn write_if_newer(&self, checkpoint: &Checkpoint) -> Result<()> {
        let folder = self.path.parent().unwrap_or(&self.path);
        create_private_dir(folder)?;
        let lock = std::fs::File::open(folder)?;
        lock.lock()?;
        if read(&self.path).is_none_or(|known| known.size < checkpoint.size) {
            write_private(&self.path, checkpoint.as_str().as_bytes(), false)?;
        }
        Ok(())
    }

    /// Remembers `log` as it is. Returns the checkpoint that this gave up, which the next commit records.
    pub fn start_again(&self, log: &Log) -> Result<Option<Checkpoint>> {
        let abandoned = self.rollback(log)?.and(self.recalled.clone());
        if let Some(abandoned) = &abandoned {
            write_private(&self.abandoned_path(), abandoned.as_str().as_bytes(), false)?;
            std::fs::remove_file(&self.path).at(self.path.display())?;
        }
        self.keep(log.checkpoint());
        Ok(abandoned)
    }

    /// The checkpoint that [`Self::start_again`] gave up, until a commit has recorded that.
    pub fn abandoned(&self) -> Option<Checkpoint> {
        read(&self.abandoned_path())
    }

    pub fn forget_abandoned(&self) {
        if let Err(error) = std::fs::remove_file(self.abandoned_path()) {
            tracing::debug!(%error, "the abandoned checkpoint will be recorded again");
        }
    }

    fn abandoned_path(&self) -> PathBuf {
        self.path.with_extension("abandoned")
    }
}

fn path_for(home: &Home, place: &str, origin: &str) -> PathBuf {
    home.path("seen").join(Digest::of_parts([place, origin]).to_string())
}

fn read(path: &Path) -> Option<Checkpoint> {
    Checkpoint::parse(&std::fs::read(path).ok()?).ok()
}

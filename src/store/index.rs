//! The sled index: numbered pages of bytes, each authenticated with this machine's own key.
//!
//! It is only ever a shortcut. Whatever goes wrong with it, from a lock to a forged page, there are simply fewer pages.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::path::{Path, PathBuf};

/// It lies beside sled's files, as sled keeps old values on disk, and an erasure must be rid of these.
const NAMES_FILE: &str = "names";

/// Removes the look-up numbers of the runs' names from the index in `folder`, whichever machine wrote them.
pub fn forget_names(folder: &Path) -> std::io::Result<()> {
    super::disk::found(std::fs::remove_file(folder.join(NAMES_FILE)))?;
    Ok(())
}

pub struct Index {
    pub folder: PathBuf,
    pub key: [u8; 32],
}

impl Index {
    /// The genuine pages, in order of their numbers.
    pub fn pages(&self) -> Vec<Vec<u8>> {
        if !self.folder.join("db").exists() {
            return Vec::new();
        }
        let read = |db: &sled::Db| Ok(db.iter().values().map_while(|page| self.content_of(&page.ok()?)).collect());
        self.with_db(read).unwrap_or_default()
    }

    /// Adds a page. Page 0 replaces all the others.
    pub fn add(&self, number: u64, content: &[u8]) {
        if super::create_private_dir(&self.folder).is_err() {
            return;
        }
        match self.with_db(|db| self.write_page(db, number, content)) {
            Err(error) if !is_in_use(&error) => {
                let removed = std::fs::remove_dir_all(&self.folder).is_ok();
                tracing::debug!(%error, removed, "the index is damaged, and will be rebuilt");
            }
            outcome => tracing::debug!(number, saved = outcome.is_ok(), "index page"),
        }
    }

    pub fn names(&self) -> Option<Vec<u8>> {
        self.content_of(&std::fs::read(self.folder.join(NAMES_FILE)).ok()?)
    }

    pub fn save_names(&self, content: &[u8]) {
        let saved =
            super::OutputFile::write(&self.folder.join(NAMES_FILE), super::Readers::Owner, self.tagged(content));
        tracing::debug!(saved = saved.is_ok(), "index of names");
    }

    fn tagged(&self, content: &[u8]) -> Vec<u8> {
        [&self.mac(content).finalize().into_bytes()[..], content].concat()
    }

    fn write_page(&self, db: &sled::Db, number: u64, content: &[u8]) -> sled::Result<()> {
        if number == 0 {
            db.clear()?;
        }
        db.insert(number.to_be_bytes(), self.tagged(content))?;
        db.flush()?;
        Ok(())
    }

    /// What a stored page holds, if this machine wrote it.
    fn content_of(&self, page: &[u8]) -> Option<Vec<u8>> {
        let (tag, content) = page.split_at_checked(32)?;
        self.mac(content).verify_slice(tag).ok()?;
        Some(content.to_vec())
    }

    fn mac(&self, content: &[u8]) -> Hmac<Sha256> {
        Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes a key of any length").chain_update(content)
    }

    /// sled admits one process at a time, so it is opened for one operation only. It can panic on damaged files.
    fn with_db<T>(&self, act: impl FnOnce(&sled::Db) -> sled::Result<T>) -> sled::Result<T> {
        let config =
            sled::Config::new().path(&self.folder).flush_every_ms(None).cache_capacity(16 << 20).segment_size(1 << 16);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| act(&config.open()?)))
            .unwrap_or(Err(sled::Error::Unsupported("sled panicked".into())))
    }
}

/// Another process has the index open. sled reports that as a plain I/O error, which only its text tells apart.
fn is_in_use(error: &sled::Error) -> bool {
    matches!(error, sled::Error::Io(error) if error.to_string().starts_with("could not acquire lock"))
}

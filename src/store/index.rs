//! The sled index: numbered pages of bytes, each authenticated with this machine's own key.
//!
//! It is only ever a shortcut. Whatever goes wrong with it, from a lock to a forged page, there are simply fewer pages.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::path::PathBuf;

pub struct Index {
    pub folder: PathBuf,
    pub key: [u8; 32],
}

impl Index {
    /// The genuine pages, in order of their numbers.
    pub fn pages(&self) -> Vec<Vec<u8>> {
        let read = |db: &sled::Db| {
            let genuine = |page: sled::IVec| {
                let (tag, content) = page.split_at_checked(32)?;
                self.mac(content).verify_slice(tag).is_ok().then(|| content.to_vec())
            };
            Ok(db.iter().values().map_while(|page| genuine(page.ok()?)).collect())
        };
        self.folder.join("db").exists().then(|| self.with_db(read)).and_then(Result::ok).unwrap_or_default()
    }

    /// Adds a page. Page 0 replaces all the others.
    pub fn add(&self, number: u64, content: &[u8]) {
        let write = |db: &sled::Db| {
            if number == 0 {
                db.clear()?;
            }
            db.insert(number.to_be_bytes(), [&self.mac(content).finalize().into_bytes()[..], content].concat())?;
            db.flush().map(drop)
        };
        if super::create_private_dir(&self.folder).is_err() {
            return;
        }
        match self.with_db(write) {
            Err(error) if !error.to_string().contains("lock") => {
                tracing::debug!(%error, "the index is damaged, and will be rebuilt");
                _ = std::fs::remove_dir_all(&self.folder);
            }
            outcome => tracing::debug!(number, saved = outcome.is_ok(), "index page"),
        }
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

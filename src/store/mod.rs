//! Where the bytes live. A store keeps commits by their first index, and judges none of them.

mod bucket;
mod disk;
mod folder;
mod git;
pub mod index;
mod output;
mod s3;
#[cfg(test)]
pub mod simulated;

use crate::error::{Error, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use disk::{create_private_dir, write_private};
pub use output::{OutputFile, Readers};

/// Where a ledger is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    /// `s3://bucket/prefix`
    Bucket(String),
}

impl Location {
    pub fn new(given: &Path) -> Self {
        match given.to_str().filter(|text| text.starts_with("s3://")) {
            Some(url) => Self::Bucket(url.trim_end_matches('/').into()),
            None => Self::Folder(given.into()),
        }
    }

    /// Whether it is a folder that once had a ledger's files, and has no head now.
    pub fn is_headless_folder(&self) -> bool {
        let Self::Folder(path) = self else { return false };
        path.join("segments").exists() && !path.join("head").metadata().is_ok_and(|head| head.len() > 0)
    }

    /// Touches nothing until the store is used. A bucket keeps its index and cache under `local`.
    pub fn open(&self, local: &Path, use_cache: bool) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::Folder(path) => Box::new(folder::Folder::new(disk::RealDisk::new(path), folder::SEGMENT_BYTES)),
            Self::Bucket(url) => Box::new(bucket::Bucket::new(s3::S3::new(url)?, Some(local), use_cache)),
        })
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Bucket(url) => f.write_str(url),
        }
    }
}

/// Held for one commit, or while a reader finds the end.
pub struct Lock(#[expect(dead_code, reason = "closing the file releases the lock")] Option<std::fs::File>);

#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    Durable,
    /// Another writer's commit has this first index.
    LostRace,
}

/// The bytes that follow the last whole commit.
pub struct Tail {
    pub bytes: Vec<u8>,
    /// Where they start in their file.
    pub offset: u64,
    /// There is more in other files, which one write cannot have left.
    pub has_later_segments: bool,
}

pub trait Store: Send + Sync {
    /// Names the place in full, the same from any working folder.
    fn location(&self) -> String;

    /// Names, for a message, where the commit that holds or would hold a record lies.
    fn place(&self, index: u64) -> String;

    fn index_folder(&self) -> Option<PathBuf>;

    /// Whether a crash can leave part of a commit behind.
    fn can_tear(&self) -> bool;

    /// Takes a turn, and forgets what was learned of records from `known` on, which another writer may have replaced.
    fn lock(&self, to_write: bool, known: u64) -> Result<Lock>;

    fn head(&self) -> Result<Option<Vec<u8>>>;

    /// Without `durably`, a crash may leave an earlier head.
    fn set_head(&self, note: &[u8], durably: bool) -> Result<()>;

    /// The first index of the commit that holds a record.
    fn first_of(&self, index: u64) -> Result<Option<u64>>;

    /// The fronts of the next few commits that start in `range`, from its very start. Empty if none starts there.
    fn fronts(&self, range: Range<u64>) -> Result<Vec<Vec<u8>>>;

    /// Some bytes of the commit that starts at `first`.
    fn read(&self, first: u64, bytes: Range<u64>) -> Result<Vec<u8>>;

    /// As [`Self::read`] for several commits, at once where that is quicker.
    fn read_many(&self, wanted: &[(u64, Range<u64>)]) -> Result<Vec<Vec<u8>>> {
        let mut read = Vec::with_capacity(wanted.len());
        for (first, bytes) in wanted {
            read.push(if bytes.is_empty() { Vec::new() } else { self.read(*first, bytes.clone())? });
        }
        Ok(read)
    }

    /// Adds a commit, given as its front and then its bodies in any number of pieces. Needs the write lock.
    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended>;

    /// Fails if the commits of the first `size` records have anything between them, or a gap after them.
    fn require_no_gap(&self, size: u64) -> Result<()>;

    /// Makes durable a commit that a writer wrote and then died. This and the next three are for stores that tear.
    fn adopt(&self, _first: u64) -> Result<()> {
        Ok(())
    }

    /// Whatever lies beyond the first `size` records.
    fn tail(&self, _size: u64) -> Result<Option<Tail>> {
        Ok(None)
    }

    /// Durably moves the tail to a file of its own, and names that file. Needs the write lock.
    fn set_aside(&self, _size: u64) -> Result<String> {
        Err(Error::failed("this store has no tail to set aside"))
    }

    /// Overwrites and removes every tail that was set aside.
    fn destroy_set_aside(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if overwritten bytes would live on: anywhere, or in the commits with these first indexes.
    fn require_erasable(&self, commits: &[u64]) -> Result<()>;

    /// Durably overwrites parts of a commit with zeros.
    fn zero(&self, first: u64, bytes: &[Range<u64>]) -> Result<()>;
}

/// Zero-padded, so that names sort as numbers do.
fn name_of(first: u64) -> String {
    format!("{first:020}")
}

fn first_in(name: &str) -> Option<u64> {
    name.parse().ok().filter(|first| name_of(*first) == name)
}

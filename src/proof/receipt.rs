//! One record's offline proof (c2sp.org/tlog-proof). The `extra` line carries the entry, which the proof covers.

use super::merkle::{self, Hash};
use super::{Checkpoint, Commit, Entry};
use crate::error::{Error, Result};
use base64::prelude::*;

/// Shows that a record is part of a commit that its author signed.
#[derive(Debug, Clone)]
pub struct Receipt {
    pub entry: Entry,
    pub checkpoint: Checkpoint,
    path: Vec<Hash>,
}

impl Receipt {
    pub const FIRST_LINE: &str = "c2sp.org/tlog-proof@v1";

    /// For a record of `commit`.
    pub fn new(commit: &Commit, index: u64) -> Result<Self> {
        let path = merkle::prove_inclusion(index, commit.checkpoint.size, &mut |range| Ok(commit.own_subtree(range)))?;
        Ok(Self {
            entry: commit.entries[(index - commit.header.first) as usize].clone(),
            checkpoint: commit.checkpoint.clone(),
            path,
        })
    }

    /// Reads a proof and checks its path. Who signed the checkpoint is the caller's question.
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::failed("the proof is malformed");
        let (head, note) = text.split_once("\n\n").ok_or_else(malformed)?;
        let (encoded, index, path) = parse_head(head).ok_or_else(malformed)?;
        let entry = Entry::parse(&encoded)?;
        let checkpoint = Checkpoint::parse(note.as_bytes())?;
        if entry.index != index
            || !merkle::is_included(merkle::leaf(&encoded), index, checkpoint.size, &path, &checkpoint.root)
        {
            return Err(Error::failed(format!("record {index}: the proof does not lead to the signed root")));
        }
        if index < checkpoint.first {
            return Err(Error::failed(format!(
                "record {index}: the checkpoint is of a later commit, so it does not show the author"
            )));
        }
        Ok(Self { entry, checkpoint, path })
    }
}

/// The encoded entry, its index and its path.
fn parse_head(head: &str) -> Option<(Vec<u8>, u64, Vec<Hash>)> {
    let mut lines = head.split('\n');
    if lines.next()? != Receipt::FIRST_LINE {
        return None;
    }
    let entry = BASE64_STANDARD.decode(lines.next()?.strip_prefix("extra ")?).ok()?;
    let index = lines.next()?.strip_prefix("index ")?.parse().ok()?;
    let mut path = Vec::new();
    for line in lines {
        path.push(BASE64_STANDARD.decode(line).ok()?.try_into().ok()?);
    }
    Some((entry, index, path))
}

impl std::fmt::Display for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(
            f,
            "{}\nextra {}\nindex {}",
            Self::FIRST_LINE,
            BASE64_STANDARD.encode(self.entry.to_bytes()),
            self.entry.index
        )?;
        for hash in &self.path {
            writeln!(f, "{}", BASE64_STANDARD.encode(hash))?;
        }
        write!(f, "\n{}", self.checkpoint.as_str())
    }
}

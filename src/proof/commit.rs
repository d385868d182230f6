//! A commit: records by one author, and that author's signature on the checkpoint that results.
//!
//! ```text
//! "evl1" | first u64 | count u32 | entries u32 | note u32 | bodies u64     big-endian; the last three are lengths
//! frontier    the tree before this commit: 32 bytes for each set bit of `first`
//! entries     back to back
//! note        the signed checkpoint
//! bodies      back to back
//! ```
//!
//! All but the bodies is the commit's front. The frontier lets a commit be checked, and any subtree be hashed, alone.

use super::merkle::{self, Frontier, Hash};
use super::{Checkpoint, Entry, Signer};
use crate::error::{At, Error, Result};
use std::ops::Range;

pub const HEADER_BYTES: usize = 32;
pub const RECORDS_MAX: usize = 8192;
const ENTRY_BYTES_MAX: u64 = 512;
const NOTE_BYTES_MAX: u64 = 1024;
const BODIES_BYTES_MAX: u64 = 4 << 30;
const MAGIC: &[u8; 4] = b"evl1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub first: u64,
    pub count: u64,
    entries_bytes: u64,
    note_bytes: u64,
    bodies_bytes: u64,
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..HEADER_BYTES).filter(|bytes| bytes.starts_with(MAGIC))?;
        let number = |range: Range<usize>| bytes[range].iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let header = Self {
            first: number(4..12),
            count: number(12..16),
            entries_bytes: number(16..20),
            note_bytes: number(20..24),
            bodies_bytes: number(24..32),
        };
        let is_bounded = header.first < 1 << 62
            && (1..=RECORDS_MAX as u64).contains(&header.count)
            && header.entries_bytes <= header.count * ENTRY_BYTES_MAX
            && header.note_bytes <= NOTE_BYTES_MAX
            && header.bodies_bytes <= BODIES_BYTES_MAX;
        is_bounded.then_some(header)
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(self.first.to_be_bytes());
        for narrow in [self.count, self.entries_bytes, self.note_bytes] {
            bytes.extend((narrow as u32).to_be_bytes());
        }
        bytes.extend(self.bodies_bytes.to_be_bytes());
        bytes
    }

    /// The index after the commit's last record.
    pub fn end(&self) -> u64 {
        self.first + self.count
    }

    fn frontier_bytes(&self) -> u64 {
        32 * u64::from(self.first.count_ones())
    }

    /// Where the checkpoint begins.
    pub fn note_start(&self) -> u64 {
        HEADER_BYTES as u64 + self.frontier_bytes() + self.entries_bytes
    }

    pub fn front_bytes(&self) -> u64 {
        self.note_start() + self.note_bytes
    }

    pub fn frame_bytes(&self) -> u64 {
        self.front_bytes() + self.bodies_bytes
    }
}

/// The end of a ledger: all that the next commit must link to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tip {
    pub frontier: Frontier,
    pub last_leaf: Hash,
    /// None for a ledger with no record yet.
    pub checkpoint: Option<Checkpoint>,
}

impl Tip {
    pub fn size(&self) -> u64 {
        self.frontier.size()
    }

    /// The origin of a commit that comes next and starts with `first_leaf`. A ledger's first leaf gives its origin.
    fn origin_for(&self, first_leaf: &Hash) -> String {
        match &self.checkpoint {
            Some(last) => last.origin.clone(),
            None => Checkpoint::origin_of(first_leaf),
        }
    }
}

/// A commit whose entries chain together and give the root in its checkpoint. Its signature is checked apart.
#[derive(Debug, Clone)]
pub struct Commit {
    pub header: Header,
    pub before: Frontier,
    pub entries: Vec<Entry>,
    pub leaves: Vec<Hash>,
    pub checkpoint: Checkpoint,
    after: Frontier,
}

impl Commit {
    /// Links `entries` onto `tip` and signs them. Returns the commit and its front.
    pub fn sign(tip: &Tip, mut entries: Vec<Entry>, signer: &Signer) -> Result<(Self, Vec<u8>)> {
        let first = tip.size();
        let mut front = Vec::with_capacity(entries.len() * 150 + 2048);
        front.extend([0; HEADER_BYTES]);
        front.extend(tip.frontier.as_bytes());
        let entries_start = front.len();
        let mut after = tip.frontier.clone();
        let mut leaves = Vec::with_capacity(entries.len());
        for entry in &mut entries {
            entry.index = after.size();
            entry.previous = leaves.last().copied().unwrap_or(tip.last_leaf);
            let start = front.len();
            entry.encode(&mut front);
            let leaf = merkle::leaf(&front[start..]);
            after.push(leaf);
            leaves.push(leaf);
        }
        let checkpoint = Checkpoint::sign(tip.origin_for(&leaves[0]), after.size(), after.root(), first, signer);
        let header = Header {
            first,
            count: entries.len() as u64,
            entries_bytes: (front.len() - entries_start) as u64,
            note_bytes: checkpoint.as_str().len() as u64,
            bodies_bytes: entries.iter().map(|entry| u64::from(entry.length)).sum(),
        };
        front[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        front.extend(checkpoint.as_str().bytes());
        Header::parse(&front).ok_or_else(|| Error::input("too many or too large records for one commit"))?;
        Ok((Self { header, before: tip.frontier.clone(), entries, leaves, checkpoint, after }, front))
    }

    pub fn parse(front: &[u8]) -> Result<Self> {
        let header = Header::parse(front).filter(|header| header.front_bytes() == front.len() as u64);
        let header = header.ok_or_else(|| Error::failed("the commit's header is malformed"))?;
        let (frontier, rest) = front[HEADER_BYTES..].split_at(header.frontier_bytes() as usize);
        let (encoded, note) = rest.split_at(header.entries_bytes as usize);
        let before = Frontier::from_bytes(header.first, frontier)
            .ok_or_else(|| Error::failed("the commit's frontier is malformed"))?;
        let (entries, leaves) = decode_entries(&header, encoded)?;
        let mut after = before.clone();
        for leaf in &leaves {
            after.push(*leaf);
        }

        let place = || describe_records(header.first..header.end());
        let checkpoint = Checkpoint::parse(note).map_err(|error| error.at(place()))?;
        if entries.iter().map(|entry| u64::from(entry.length)).sum::<u64>() != header.bodies_bytes {
            return Err(Error::failed("the commit's lengths do not add up").at(place()));
        }
        if checkpoint.first != header.first || checkpoint.tree() != (header.end(), &after.root()) {
            return Err(Error::failed("the entries do not give the root that was signed").at(place()));
        }
        Ok(Self { header, before, entries, leaves, checkpoint, after })
    }

    pub fn author(&self) -> u64 {
        self.entries[0].author
    }

    pub fn tip(&self) -> Tip {
        Tip {
            frontier: self.after.clone(),
            last_leaf: self.leaves[self.leaves.len() - 1],
            checkpoint: Some(self.checkpoint.clone()),
        }
    }

    pub fn require_follows(&self, tip: &Tip) -> Result<()> {
        let follows = self.before == tip.frontier
            && self.entries[0].previous == tip.last_leaf
            && self.checkpoint.origin == tip.origin_for(&self.leaves[0]);
        if !follows {
            let place = self.checkpoint.describe_commit();
            return Err(Error::failed("the commit does not follow from the one before it").at(place));
        }
        Ok(())
    }

    /// Each entry with the place of its body in the frame.
    pub fn placed(&self) -> impl Iterator<Item = (&Entry, Range<u64>)> {
        self.entries.iter().scan(self.header.front_bytes(), |at, entry| {
            let start = std::mem::replace(at, *at + u64::from(entry.length));
            Some((entry, start..*at))
        })
    }

    /// The root of a subtree whose last leaf is in this commit.
    pub fn subtree(&self, range: Range<u64>) -> Hash {
        let last = (range.end - self.header.first - 1) as usize;
        let mut frontier = self.before.clone();
        for leaf in &self.leaves[..last] {
            frontier.push(*leaf);
        }
        frontier.subtree_ending_with(range.start, self.leaves[last])
    }

    /// As [`Self::subtree`], also for the subtrees that lie wholly in the frontier before the commit.
    pub fn own_subtree(&self, range: Range<u64>) -> Hash {
        if range.end > self.header.first {
            return self.subtree(range);
        }
        let (hashes, _) = self.before.as_bytes().as_chunks();
        hashes[range.start.count_ones() as usize]
    }
}

/// The entries of a commit and their leaf hashes, once each is shown to follow the one before.
fn decode_entries(header: &Header, mut encoded: &[u8]) -> Result<(Vec<Entry>, Vec<Hash>)> {
    let mut entries = Vec::<Entry>::with_capacity(header.count as usize);
    let mut leaves = Vec::with_capacity(header.count as usize);
    for index in header.first..header.end() {
        let start = encoded;
        let entry = Entry::decode(&mut encoded, entries.last()).at(format_args!("record {index}"))?;
        if entry.index != index {
            return Err(Error::failed(format!("record {index}: the entry says that it is record {}", entry.index)));
        }
        if leaves.last().is_some_and(|last| *last != entry.previous) {
            let before = index - 1;
            return Err(Error::failed(format!("records {before} and {index}: the hash chain between them is broken")));
        }
        leaves.push(merkle::leaf(&start[..start.len() - encoded.len()]));
        entries.push(entry);
    }
    if !encoded.is_empty() {
        return Err(
            Error::failed("the commit's lengths do not add up").at(describe_records(header.first..header.end()))
        );
    }
    Ok((entries, leaves))
}

pub(super) fn describe_records(indexes: Range<u64>) -> String {
    let last = indexes.end - 1;
    if indexes.start == last { format!("record {last}") } else { format!("records {} to {last}", indexes.start) }
}

//! The one place that recovers from a crash. It never destroys bytes that may have been acknowledged.
//!
//! A writer syncs a commit before it starts the next, so a crash leaves at most one commit in part: cut short, or with
//! sectors that never reached the disk and read as zeros. The head is no proof that bytes were never acknowledged, as
//! it may lag, or be lost or restored. So whatever else lies after the last whole commit is damage, and stops every
//! command. And even what looks like a crash's work is moved to a file of its own, not dropped.

use super::log::{Access, Log};
use super::{Doubt, Home};
use crate::error::{Error, Result};
use crate::proof::merkle::sha256;
use crate::proof::{Checkpoint, Commit, HEADER_BYTES, Header};
use crate::store::{Location, Lock, Store, Tail};

pub const RESTORE: &str = "restore the ledger from a copy; evl never repairs damage by cutting";
const SECTOR_BYTES: usize = 512;
/// A ledger's first commit holds one short record.
const FIRST_COMMIT_BYTES_MAX: usize = 4096;

impl Log {
    /// Takes the write lock, takes in what others wrote, and sets aside what a writer that died left.
    pub fn take_turn(&mut self, seen: &mut dyn FnMut(&Commit)) -> Result<Lock> {
        let lock = self.store.lock(true, self.size())?;
        self.advance(Access::Write, seen)?;
        if let Some(index) = self.chain.authority().unknown_critical() {
            let problem = format!("record {index} is of a kind that this version must understand, and does not");
            return Err(Error::unestablished(problem).hint("upgrade evl"));
        }
        let is_torn = torn_bytes(self)? > 0;
        // Only the making of a ledger can be cut short before there is a head.
        let is_being_made = self.size() == 0 || (self.size() == 1 && !is_torn);
        if !self.has_head && self.store.can_tear() && !is_being_made {
            return Err(Error::from(&Doubt::HeadMissing));
        }
        if is_torn {
            let file = self.store.set_aside(self.size())?;
            tracing::warn!("part of a commit that a crash left behind was moved to {file}");
        }
        if !self.has_head && self.size() > 0 {
            self.move_head(true)?;
        }
        Ok(lock)
    }
}

/// How many bytes a crash left after the last whole commit. It is an error if they could be anything else.
pub fn torn_bytes(log: &Log) -> Result<u64> {
    let size = log.size();
    let Some(tail) = log.store.tail(size)? else { return Ok(0) };
    if is_torn(&tail, size) {
        return Ok(tail.bytes.len() as u64);
    }
    let place = log.store.place(size);
    let problem = format!("{place}: record {size} or a later one is damaged, and may have been acknowledged");
    Err(Error::failed(problem).hint(format!(
        "{RESTORE}. If there is no copy, keep one of the folder as it is, cut that segment at that byte and \
        delete any later one yourself, and run `evl trust --accept`"
    )))
}

/// Whether `tail` is what a crash can leave of one commit that follows `size` records.
fn is_torn(tail: &Tail, size: u64) -> bool {
    let bytes = &tail.bytes[..];
    let checkpoints = later_checkpoints(bytes, size);
    if tail.has_later_segments || checkpoints.iter().any(|first| *first != size) || checkpoints.len() > 1 {
        return false;
    }
    let Some(header) = Header::parse(bytes) else {
        // With neither its header nor its checkpoint, nothing says that it ever was a commit.
        let is_too_long = size == 0 && bytes.len() > FIRST_COMMIT_BYTES_MAX;
        let header_sectors = &bytes[..bytes.len().min(HEADER_BYTES + SECTOR_BYTES)];
        return !is_too_long && (checkpoints.is_empty() || has_blank_sector(header_sectors, tail.offset));
    };
    let length = bytes.len() as u64;
    if length > header.frame_bytes() && !has_blank_sector(&bytes[..HEADER_BYTES], tail.offset) {
        return false;
    }
    if has_blank_sector(bytes, tail.offset) {
        return true;
    }
    match bytes.get(..header.front_bytes() as usize).map(Commit::parse) {
        // A mirror copies erased bodies as zeros, and may be stopped before it has moved the head past them.
        Some(Ok(commit)) => length < header.frame_bytes() || wrong_bodies_are_blank(&commit, bytes),
        Some(Err(_)) => false,
        // A whole checkpoint here means that the front is not cut short, and that its header is wrong.
        None => checkpoints.is_empty() || !bytes.ends_with(b"=\n") && is_inside_note(&header, length),
    }
}

/// Whether a commit's first `length` bytes end within its checkpoint.
fn is_inside_note(header: &Header, length: u64) -> bool {
    (header.note_start()..header.front_bytes()).contains(&length)
}

/// The first record of each commit from `size` on whose checkpoint's last line is among `bytes`.
fn later_checkpoints(bytes: &[u8], size: u64) -> Vec<u64> {
    const LAST_LINE: &[u8] = b"\ncommit ";
    let mut found = Vec::new();
    for at in memchr::memmem::find_iter(bytes, LAST_LINE) {
        let rest = &bytes[at + LAST_LINE.len()..];
        let (digits, after) = rest.split_at(rest.iter().take(20).take_while(|byte| byte.is_ascii_digit()).count());
        // Time-stamps and `accept` records quote earlier checkpoints.
        if let Ok(first) = String::from_utf8_lossy(digits).parse::<u64>()
            && first >= size
            && after.starts_with("\n\n— ".as_bytes())
        {
            found.push(first);
        }
    }
    found
}

/// Whether some sector's share of `bytes`, which start at `offset` of their file, is all zeros.
fn has_blank_sector(bytes: &[u8], offset: u64) -> bool {
    let rest_of_first = SECTOR_BYTES - (offset % SECTOR_BYTES as u64) as usize;
    let (first, others) = bytes.split_at(rest_of_first.min(bytes.len()));
    others.chunks(SECTOR_BYTES).chain([first]).any(|sector| sector.iter().all(|&byte| byte == 0))
}

fn wrong_bodies_are_blank(commit: &Commit, frame: &[u8]) -> bool {
    commit.placed().all(|(entry, place)| {
        let body = &frame[place.start as usize..place.end as usize];
        sha256(body) == *entry.stored_hash() || body.iter().all(|&byte| byte == 0)
    })
}

/// Whether a commit beyond the head is the last, and has a body that is not what it signed. One that has a successor
/// was synced whole, so a wrong body in it was erased or damaged later, which whoever reads it will find out.
pub fn lacks_bodies(store: &dyn Store, commit: &Commit) -> Result<bool> {
    if store.first_of(commit.header.end())?.is_some() {
        return Ok(false);
    }
    let frame = store.read(commit.header.first, 0..commit.header.frame_bytes())?;
    let mut bodies = commit.placed();
    Ok(bodies.any(|(entry, place)| sha256(&frame[place.start as usize..place.end as usize]) != *entry.stored_hash()))
}

/// Adopts a ledger as it now is, although it has shrunk, forked or lost its head. It cuts nothing, and refuses one
/// that is damaged. Returns the checkpoint that was given up, if any was.
pub fn adopt(location: &Location, home: &Home) -> Result<Option<Checkpoint>> {
    let (log, last_seen) = Log::open(location.open(&home.cache(), false)?, home)?;
    log.require_ledger(location)?;
    adopt_log(log, &last_seen)
}

pub(super) fn adopt_log(mut log: Log, last_seen: &super::LastSeen) -> Result<Option<Checkpoint>> {
    if !log.has_head {
        let _lock = log.store.lock(true, log.size())?;
        log.advance(Access::Write, &mut |_| {})?;
        log.move_head(true)?;
    }
    last_seen.start_again(&log)
}

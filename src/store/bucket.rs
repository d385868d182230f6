//! A ledger in a bucket: `head`, and `commits/`, one object a commit. A conditional PUT decides who goes next.

use super::{Appended, Lock, Store, first_in, name_of, write_private};
use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::proof::{HEADER_BYTES, Header, RECORDS_MAX};
use bytes::Bytes;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const FRONTS_MAX: usize = 256;
const FRONTS_RECORDS: u64 = 1 << 15;
/// How many commits at the end are found one by one before the rest are listed.
const FOLLOWED_MAX: usize = 16;
const TRIES_MAX: u32 = 64;
const PROBE: &str = "probe";

/// The few object operations that a ledger needs. Keys are relative to its prefix.
pub trait Objects: Send + Sync {
    fn url(&self) -> String;
    /// Up to `most` objects in `folder` whose names sort after `after`.
    fn list(&self, folder: &str, after: &str, most: usize) -> Result<Vec<Listed>>;
    /// The whole object, or only its first `most` bytes.
    fn get(&self, key: &str, most: Option<u64>) -> Result<Option<Object>>;
    /// Fetches all the ranges at once.
    fn get_ranges(&self, wanted: &[(String, Range<u64>)]) -> Result<Vec<Vec<u8>>>;
    /// Returns false if the condition did not hold. It may have been broken by an earlier try of this same PUT.
    fn put(&self, key: &str, bytes: Bytes, condition: Condition) -> Result<bool>;
}

pub struct Listed {
    pub name: String,
    pub size: u64,
    pub tag: Option<String>,
}

pub struct Object {
    pub bytes: Vec<u8>,
    /// Of the whole object.
    pub size: u64,
    pub tag: Option<String>,
    /// The bucket keeps earlier versions of the object.
    pub is_versioned: bool,
}

pub enum Condition {
    None,
    Absent,
    Unchanged(Option<String>),
}

pub struct Bucket<O> {
    objects: O,
    local: Option<PathBuf>,
    use_cache: bool,
    /// A probe has shown that the store honours conditional PUT.
    is_conditional: AtomicBool,
    /// A probe has shown that the bucket keeps no earlier versions of what is written to it.
    is_unversioned: AtomicBool,
    /// A listing reached the end. Listing again could take longer than others take to add as much.
    is_near_end: AtomicBool,
}

/// A commit's object, with its header if that has been read.
struct Found {
    first: u64,
    size: u64,
    tag: Option<String>,
    header: Option<Header>,
}

fn key(first: u64) -> String {
    format!("commits/{}", name_of(first))
}

impl<O: Objects> Bucket<O> {
    pub fn new(objects: O, local: Option<&Path>, use_cache: bool) -> Self {
        let local = local.map(|local| local.join(Digest::of(objects.url()).short()));
        Self {
            objects,
            local,
            use_cache,
            is_conditional: AtomicBool::new(false),
            is_unversioned: AtomicBool::new(false),
            is_near_end: AtomicBool::new(false),
        }
    }

    fn list_from(&self, first: u64, most: usize) -> Result<Vec<Found>> {
        let after = first.checked_sub(1).map(name_of).unwrap_or_default();
        let mut found = Vec::new();
        for Listed { name, size, tag } in self.objects.list("commits", &after, most)? {
            if let Some(first) = first_in(&name) {
                found.push(Found { first, size, tag, header: None });
            }
        }
        Ok(found)
    }

    /// Reads a commit's header. That is quicker and cheaper than a listing, which on MinIO reads the whole folder.
    fn peek(&self, first: u64) -> Result<Option<Object>> {
        self.objects.get(&key(first), Some(HEADER_BYTES as u64))
    }

    /// The next few commits that start in `range`, from its very start.
    fn find(&self, range: Range<u64>) -> Result<Vec<Found>> {
        let is_open = range.end == u64::MAX;
        let end = range.end.min(range.start + FRONTS_RECORDS);
        let followed_max = if is_open { FOLLOWED_MAX } else { 1 };
        let mut found = Vec::new();
        let mut next = range.start;
        // Each header says where the next commit starts.
        while next < end && found.len() < followed_max {
            let Some(Object { bytes, size, tag, .. }) = self.peek(next)? else {
                self.is_near_end.store(false, Relaxed);
                return Ok(found);
            };
            let header = header_of(next, size, &bytes)?;
            found.push(Found { first: next, size, tag, header: Some(header) });
            next = header.end();
        }
        if next < end && !(is_open && self.is_near_end.load(Relaxed)) {
            let listed = self.list_from(next, (end - next).min(FRONTS_MAX as u64) as usize)?;
            self.is_near_end.store(is_open && listed.len() < FRONTS_MAX, Relaxed);
            if listed.first().is_some_and(|listed| listed.first == next) {
                found.extend(listed.into_iter().filter(|listed| listed.first < end));
            }
        }
        Ok(found)
    }

    /// The cache holds fronts and never a body, so an erasure has nothing to remove from it.
    fn cache_path(&self, commit: &Found) -> Option<PathBuf> {
        if !self.use_cache {
            return None;
        }
        let tag = commit.tag.as_ref()?.trim_matches('"');
        let name = Digest::of_parts([name_of(commit.first).as_str(), tag]).to_string();
        Some(self.local.as_ref()?.join("fronts").join(&name[..2]).join(name))
    }

    /// A cached front is only used if it is whole and its own checksum fits.
    fn cached_front(&self, commit: &Found) -> Option<Vec<u8>> {
        let mut front = std::fs::read(self.cache_path(commit)?).ok()?;
        let checksum = front.split_off(front.len().checked_sub(32)?);
        (Digest::of(&front).0[..] == checksum).then_some(front)
    }

    fn cache_front(&self, commit: &Found, front: &[u8]) {
        let Some(path) = self.cache_path(commit) else {
            return;
        };
        if let Err(error) = write_private(&path, &[front, &Digest::of(front).0[..]].concat(), false) {
            tracing::debug!(%error, "a commit's front was not cached");
        }
    }

    /// Fetches the headers that are not known yet, then every front, each step in one round of requests.
    fn fetch_fronts(&self, commits: &[&Found]) -> Result<Vec<Vec<u8>>> {
        let mut unread = Vec::new();
        for commit in commits {
            if commit.header.is_none() {
                unread.push((key(commit.first), 0..commit.size.min(HEADER_BYTES as u64)));
            }
        }
        let mut headers = self.objects.get_ranges(&unread)?.into_iter();
        let mut fronts = Vec::new();
        for commit in commits {
            let header = match commit.header {
                Some(header) => header,
                None => header_of(commit.first, commit.size, &headers.next().unwrap_or_default())?,
            };
            fronts.push((key(commit.first), 0..header.front_bytes()));
        }
        self.objects.get_ranges(&fronts)
    }

    /// A store that ignores the conditions would let two writers overwrite each other's commits.
    fn require_conditional_put(&self) -> Result<()> {
        if self.is_conditional.load(Relaxed) {
            return Ok(());
        }
        self.objects.put(PROBE, Bytes::new(), Condition::Absent)?;
        let wrong_tag = Condition::Unchanged(Some("\"0123456789abcdef0123456789abcdef\"".into()));
        if self.objects.put(PROBE, Bytes::new(), Condition::Absent)?
            || self.objects.put(PROBE, Bytes::new(), wrong_tag)?
        {
            let url = self.objects.url();
            let message = format!("{url} does not honour conditional PUT, so writers could overwrite each other");
            return Err(Error::input(message)
                .hint("use a store that supports If-None-Match and If-Match, or write to a folder"));
        }
        self.is_conditional.store(true, Relaxed);
        Ok(())
    }
}

fn header_of(first: u64, size: u64, bytes: &[u8]) -> Result<Header> {
    let header = Header::parse(bytes).filter(|header| header.first == first && header.frame_bytes() == size);
    header.ok_or_else(|| Error::failed(format!("{}: record {first}: the object is not one whole commit", key(first))))
}

fn require_unversioned(object: Option<&Object>) -> Result<()> {
    if object.is_some_and(|object| object.is_versioned) {
        let message = "the bucket keeps old versions of objects, so overwriting would not erase anything";
        return Err(Error::failed(message).hint(
            "`evl mirror` the ledger to a bucket without versioning or object lock, erase there, and destroy this one",
        ));
    }
    Ok(())
}

impl<O: Objects> Store for Bucket<O> {
    fn location(&self) -> String {
        self.objects.url()
    }

    fn place(&self, index: u64) -> String {
        key(self.first_of(index).ok().flatten().unwrap_or(index))
    }

    fn index_folder(&self) -> Option<PathBuf> {
        self.local.as_ref().map(|local| local.join("index"))
    }

    fn can_tear(&self) -> bool {
        false
    }

    fn lock(&self, to_write: bool, _: u64) -> Result<Lock> {
        if to_write {
            self.require_conditional_put()?;
        }
        Ok(Lock(None))
    }

    fn head(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.objects.get("head", None)?.map(|head| head.bytes))
    }

    fn set_head(&self, note: &[u8], _: bool) -> Result<()> {
        // A slow writer may put back an older head. Readers go on past it, so nothing is lost.
        self.objects.put("head", Bytes::copy_from_slice(note), Condition::None)?;
        Ok(())
    }

    fn first_of(&self, index: u64) -> Result<Option<u64>> {
        for reach in [64, RECORDS_MAX as u64] {
            let listed = self.list_from(index.saturating_sub(reach), reach as usize + 1)?;
            if let Some(found) = listed.iter().rfind(|found| found.first <= index) {
                return Ok(Some(found.first));
            }
        }
        Ok(None)
    }

    fn fronts(&self, range: Range<u64>) -> Result<Vec<Vec<u8>>> {
        let listed = self.find(range)?;
        let mut held = Vec::new();
        let mut lacking = Vec::new();
        for commit in &listed {
            let front = self.cached_front(commit);
            if front.is_none() {
                lacking.push(commit);
            }
            held.push(front);
        }
        let fetched = self.fetch_fronts(&lacking)?;
        for (commit, front) in lacking.iter().zip(&fetched) {
            self.cache_front(commit, front);
        }
        let mut fetched = fetched.into_iter();
        Ok(held.into_iter().filter_map(|held| held.or_else(|| fetched.next())).collect())
    }

    fn read(&self, first: u64, bytes: Range<u64>) -> Result<Vec<u8>> {
        Ok(self.read_many(&[(first, bytes)])?.pop().unwrap_or_default())
    }

    fn read_many(&self, wanted: &[(u64, Range<u64>)]) -> Result<Vec<Vec<u8>>> {
        let keyed: Vec<_> = wanted.iter().map(|(first, bytes)| (key(*first), bytes.clone())).collect();
        let all = self.objects.get_ranges(&keyed)?;
        for ((key, range), read) in keyed.iter().zip(&all) {
            if read.len() as u64 != range.end - range.start {
                return Err(Error::failed("the commit is cut short").at(key));
            }
        }
        Ok(all)
    }

    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended> {
        let bytes = Bytes::from(frame.concat());
        let ours = frame.first().copied().unwrap_or_default();
        for tries in 0..TRIES_MAX {
            let outcome = self.objects.put(&key(first), bytes.clone(), Condition::Absent);
            if matches!(outcome, Ok(true)) {
                return Ok(Appended::Durable);
            }
            // The PUT may have landed though its answer was lost, and a retry then finds its own object in the way.
            if let Some(there) = self.peek(first)? {
                let is_ours = ours.starts_with(&there.bytes) && self.read(first, 0..ours.len() as u64)? == ours;
                return Ok(if is_ours { Appended::Durable } else { Appended::LostRace });
            }
            // What was in the way is still on its way in, and may be ours: only this same commit is safe to send.
            outcome?;
            std::thread::sleep(Duration::from_millis(10) * tries);
        }
        Err(Error::environment(format!("{}: the store refuses the object, yet does not have it", key(first))))
    }

    fn require_no_gap(&self, size: u64) -> Result<()> {
        // Objects are whole or absent, so one beyond the end is a newer commit, or lies past a gap.
        match self.list_from(size, 1)?.first() {
            Some(Found { first, .. }) if *first != size => {
                Err(Error::failed(format!("{}: records {size} to {} are missing", key(size), first - 1)))
            }
            _ => Ok(()),
        }
    }

    fn require_erasable(&self, commits: &[u64]) -> Result<()> {
        if !self.is_unversioned.load(Relaxed) {
            self.objects.put(PROBE, Bytes::new(), Condition::None)?;
            require_unversioned(self.objects.get(PROBE, None)?.as_ref())?;
            self.is_unversioned.store(true, Relaxed);
        }
        // Where versioning was suspended, what was written before that keeps its versions.
        for first in commits {
            require_unversioned(self.peek(*first)?.as_ref())?;
        }
        Ok(())
    }

    fn zero(&self, first: u64, bytes: &[Range<u64>]) -> Result<()> {
        self.require_erasable(&[])?;
        // Without the condition, two erasures of one commit could each bring back what the other removed.
        for _ in 0..TRIES_MAX {
            let Some(mut object) = self.objects.get(&key(first), None)? else {
                return Err(Error::failed("the commit is gone").at(key(first)));
            };
            require_unversioned(Some(&object))?;
            for range in bytes {
                let body = object.bytes.get_mut(range.start as usize..range.end as usize);
                body.ok_or_else(|| Error::failed("the commit is cut short")).at(key(first))?.fill(0);
            }
            if self.objects.put(&key(first), object.bytes.into(), Condition::Unchanged(object.tag))? {
                return Ok(());
            }
        }
        Err(Error::environment(format!("{} kept changing while it was being erased", key(first))))
    }
}

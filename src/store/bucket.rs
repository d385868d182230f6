//! A ledger in a bucket: `head`, and `commits/`, one object a commit. A conditional PUT decides who goes next.

use super::{Appended, Lock, Store, first_in, name_of, write_private};
use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::proof::{HEADER_BYTES, Header, RECORDS_MAX};
use bytes::Bytes;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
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
    is_conditional: OnceLock<()>,
    is_unversioned: OnceLock<()>,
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
        let (is_conditional, is_unversioned, is_near_end) = Default::default();
        Self { objects, local, use_cache, is_conditional, is_unversioned, is_near_end }
    }

    fn list_from(&self, first: u64, most: usize) -> Result<Vec<Found>> {
        let listed = self.objects.list("commits", &first.checked_sub(1).map(name_of).unwrap_or_default(), most)?;
        let found = |Listed { name, size, tag }| Some(Found { first: first_in(&name)?, size, tag, header: None });
        Ok(listed.into_iter().filter_map(found).collect())
    }

    /// Reads a commit's header. That is quicker and cheaper than a listing, which on MinIO reads the whole folder.
    fn peek(&self, first: u64) -> Result<Option<Object>> {
        self.objects.get(&key(first), Some(HEADER_BYTES as u64))
    }

    /// The next few commits that start in `range`, from its very start.
    fn find(&self, range: Range<u64>) -> Result<Vec<Found>> {
        let (mut found, mut next, is_open) = (Vec::new(), range.start, range.end == u64::MAX);
        let end = range.end.min(range.start + FRONTS_RECORDS);
        // Each header says where the next commit starts.
        while next < end && found.len() < if is_open { FOLLOWED_MAX } else { 1 } {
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
    fn cached(&self, commit: &Found) -> Option<PathBuf> {
        let name =
            Digest::of_parts([name_of(commit.first).as_str(), commit.tag.as_ref()?.trim_matches('"')]).to_string();
        self.local.as_ref().filter(|_| self.use_cache).map(|local| local.join("fronts").join(&name[..2]).join(name))
    }

    fn fetch_fronts(&self, commits: &[&Found]) -> Result<Vec<Vec<u8>>> {
        let unread = commits.iter().filter(|commit| commit.header.is_none());
        let unread: Vec<_> =
            unread.map(|commit| (key(commit.first), 0..commit.size.min(HEADER_BYTES as u64))).collect();
        let mut headers = self.objects.get_ranges(&unread)?.into_iter();
        let front = |&&Found { first, size, header, .. }: &&Found| {
            let header = header.map_or_else(|| header_of(first, size, &headers.next().unwrap_or_default()), Ok)?;
            Ok((key(first), 0..header.front_bytes()))
        };
        self.objects.get_ranges(&commits.iter().map(front).collect::<Result<Vec<_>>>()?)
    }

    /// A store that ignores the conditions would let two writers overwrite each other's commits.
    fn require_conditional_put(&self) -> Result<()> {
        if self.is_conditional.get().is_none() {
            self.objects.put(PROBE, Bytes::new(), Condition::Absent)?;
            let wrong_tag = Condition::Unchanged(Some("\"0123456789abcdef0123456789abcdef\"".into()));
            if self.objects.put(PROBE, Bytes::new(), Condition::Absent)?
                || self.objects.put(PROBE, Bytes::new(), wrong_tag)?
            {
                return Err(Error::input(format!(
                    "{} does not honour conditional PUT, so writers could overwrite each other",
                    self.objects.url()
                ))
                .hint("use a store that supports If-None-Match and If-Match, or write to a folder"));
            }
            _ = self.is_conditional.set(());
        }
        Ok(())
    }
}

fn header_of(first: u64, size: u64, bytes: &[u8]) -> Result<Header> {
    let header = Header::parse(bytes).filter(|header| header.first == first && header.frame_bytes() == size);
    header.ok_or_else(|| Error::failed(format!("{}: record {first}: the object is not one whole commit", key(first))))
}

fn keeps_versions() -> Error {
    Error::failed("the bucket keeps old versions of objects, so overwriting would not erase anything").hint(
        "`evl mirror` the ledger to a bucket without versioning or object lock, erase there, and destroy this one",
    )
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
        self.objects.put("head", Bytes::copy_from_slice(note), Condition::None).map(drop)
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
        // A cached front is only used if it is whole and its own checksum fits.
        let read = |path: PathBuf| {
            let mut front = std::fs::read(path).ok()?;
            let sum = front.split_off(front.len().checked_sub(32)?);
            (Digest::of(&front).0[..] == sum).then_some(front)
        };
        let held: Vec<_> = listed.iter().map(|commit| self.cached(commit).and_then(read)).collect();
        let lacking: Vec<_> =
            listed.iter().zip(&held).filter(|(_, held)| held.is_none()).map(|(commit, _)| commit).collect();
        let fetched = self.fetch_fronts(&lacking)?;
        for (path, front) in
            lacking.iter().zip(&fetched).filter_map(|(commit, front)| Some((self.cached(commit)?, front)))
        {
            _ = write_private(&path, &[front, &Digest::of(front).0[..]].concat(), false);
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
        match keyed.iter().zip(&all).find(|((_, bytes), read)| read.len() as u64 != bytes.end - bytes.start) {
            Some(((key, _), _)) => Err(Error::failed("the commit is cut short").at(key)),
            None => Ok(all),
        }
    }

    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended> {
        let (bytes, ours) = (Bytes::from(frame.concat()), frame.first().copied().unwrap_or_default());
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

    fn adopt(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn stray_bytes(&self, size: u64) -> Result<u64> {
        // Objects are whole or absent, so one beyond the end is a newer commit, or lies past a gap.
        match self.list_from(size, 1)?.first() {
            Some(Found { first, .. }) if *first != size => {
                Err(Error::failed(format!("{}: records {size} to {} are missing", key(size), first - 1)))
            }
            _ => Ok(0),
        }
    }

    fn drop_from(&self, size: u64) -> Result<()> {
        self.stray_bytes(size).map(drop)
    }

    fn require_erasable(&self, commits: &[u64]) -> Result<()> {
        let refuse = |object: Option<Object>| match object.is_some_and(|object| object.is_versioned) {
            true => Err(keeps_versions()),
            false => Ok(()),
        };
        if self.is_unversioned.get().is_none() {
            self.objects.put(PROBE, Bytes::new(), Condition::None)?;
            refuse(self.objects.get(PROBE, None)?)?;
            _ = self.is_unversioned.set(());
        }
        // Where versioning was suspended, what was written before that keeps its versions.
        commits.iter().try_for_each(|first| refuse(self.peek(*first)?))
    }

    fn zero(&self, first: u64, bytes: &[Range<u64>]) -> Result<()> {
        self.require_erasable(&[])?;
        // Without the condition, two erasures of one commit could each bring back what the other removed.
        for _ in 0..TRIES_MAX {
            let mut object = self
                .objects
                .get(&key(first), None)?
                .ok_or_else(|| Error::failed("the commit is gone"))
                .at(key(first))?;
            if object.is_versioned {
                return Err(keeps_versions());
            }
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

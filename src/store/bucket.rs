//! A ledger in a bucket: `head`, and `commits/`, one object a commit. A conditional PUT decides who goes next.

use super::{Appended, Lock, Store, first_in, name_of, write_private};
use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::proof::{HEADER_BYTES, Header, RECORDS_MAX};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const FRONTS_MAX: usize = 256;
const FRONTS_RECORDS: u64 = 1 << 15;
const PROBE: &str = "probe";

/// The few object operations that a ledger needs. Keys are relative to its prefix.
pub trait Objects: Send + Sync {
    fn url(&self) -> String;
    /// Up to `most` objects in `folder` whose names sort after `after`.
    fn list(&self, folder: &str, after: &str, most: usize) -> Result<Vec<Listed>>;
    fn get(&self, key: &str) -> Result<Option<Object>>;
    /// Fetches all the ranges at once.
    fn get_ranges(&self, wanted: &[(String, Range<u64>)]) -> Result<Vec<Vec<u8>>>;
    /// Returns false if the condition did not hold.
    fn put(&self, key: &str, bytes: Vec<u8>, condition: Condition) -> Result<bool>;
}

pub struct Listed {
    pub name: String,
    pub size: u64,
    pub tag: Option<String>,
}

pub struct Object {
    pub bytes: Vec<u8>,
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
}

fn key(first: u64) -> String {
    format!("commits/{}", name_of(first))
}

impl<O: Objects> Bucket<O> {
    pub fn new(objects: O, local: Option<&Path>, use_cache: bool) -> Self {
        let local = local.map(|local| local.join(Digest::of(objects.url()).short()));
        Self { objects, local, use_cache, is_conditional: OnceLock::new() }
    }

    fn list_from(&self, first: u64, most: usize) -> Result<Vec<(u64, Listed)>> {
        let listed = self.objects.list("commits", &first.checked_sub(1).map(name_of).unwrap_or_default(), most)?;
        Ok(listed.into_iter().filter_map(|object| Some((first_in(&object.name)?, object))).collect())
    }

    /// The cache holds fronts and never a body, so an erasure has nothing to remove from it.
    fn cached(&self, object: &Listed) -> Option<PathBuf> {
        let name = Digest::of_parts([&object.name, object.tag.as_ref()?]).to_string();
        self.local.as_ref().filter(|_| self.use_cache).map(|local| local.join("fronts").join(&name[..2]).join(name))
    }

    fn fetch_fronts(&self, objects: &[&(u64, Listed)]) -> Result<Vec<Vec<u8>>> {
        let headers: Vec<_> =
            objects.iter().map(|(first, object)| (key(*first), 0..object.size.min(HEADER_BYTES as u64))).collect();
        let front = |((first, object), header): (&&(u64, Listed), Vec<u8>)| {
            let header =
                Header::parse(&header).filter(|header| header.first == *first && header.frame_bytes() == object.size);
            let header = header.ok_or_else(|| {
                Error::failed(format!("{}: record {first}: the object is not one whole commit", key(*first)))
            })?;
            Ok((key(*first), 0..header.front_bytes()))
        };
        let wanted = objects.iter().zip(self.objects.get_ranges(&headers)?).map(front).collect::<Result<Vec<_>>>()?;
        self.objects.get_ranges(&wanted)
    }

    /// A store that ignores the conditions would let two writers overwrite each other's commits.
    fn require_conditional_put(&self) -> Result<()> {
        if self.is_conditional.get().is_none() {
            self.objects.put(PROBE, Vec::new(), Condition::Absent)?;
            let wrong_tag = Condition::Unchanged(Some("\"0123456789abcdef0123456789abcdef\"".into()));
            if self.objects.put(PROBE, Vec::new(), Condition::Absent)?
                || self.objects.put(PROBE, Vec::new(), wrong_tag)?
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
        Ok(self.objects.get("head")?.map(|head| head.bytes))
    }

    fn set_head(&self, note: &[u8], _: bool) -> Result<()> {
        // A slow writer may put back an older head. Readers go on past it, so nothing is lost.
        self.objects.put("head", note.into(), Condition::None).map(drop)
    }

    fn first_of(&self, index: u64) -> Result<Option<u64>> {
        for reach in [0, 64, RECORDS_MAX as u64] {
            let listed = self.list_from(index.saturating_sub(reach), reach as usize + 1)?;
            if let Some((first, _)) = listed.iter().rfind(|(first, _)| *first <= index) {
                return Ok(Some(*first));
            }
        }
        Ok(None)
    }

    fn fronts(&self, range: Range<u64>) -> Result<Vec<Vec<u8>>> {
        let mut listed = self.list_from(range.start, (range.end - range.start).min(FRONTS_MAX as u64) as usize)?;
        listed.retain(|(first, _)| *first < range.end.min(range.start + FRONTS_RECORDS));
        if listed.first().is_none_or(|(first, _)| *first != range.start) {
            return Ok(Vec::new());
        }
        // A cached front is only used if it is whole and its own checksum fits.
        let read = |path: PathBuf| {
            let mut front = std::fs::read(path).ok()?;
            let sum = front.split_off(front.len().checked_sub(32)?);
            (Digest::of(&front).0[..] == sum).then_some(front)
        };
        let held: Vec<_> = listed.iter().map(|(_, object)| self.cached(object).and_then(read)).collect();
        let lacking: Vec<_> =
            listed.iter().zip(&held).filter(|(_, held)| held.is_none()).map(|(object, _)| object).collect();
        let fetched = self.fetch_fronts(&lacking)?;
        for (path, front) in
            lacking.iter().zip(&fetched).filter_map(|((_, object), front)| Some((self.cached(object)?, front)))
        {
            _ = write_private(&path, &[front, &Digest::of(front).0[..]].concat(), false);
        }
        let mut fetched = fetched.into_iter();
        Ok(held.into_iter().filter_map(|held| held.or_else(|| fetched.next())).collect())
    }

    fn read(&self, first: u64, bytes: Range<u64>) -> Result<Vec<u8>> {
        let read = self.objects.get_ranges(&[(key(first), bytes.clone())])?.pop();
        read.filter(|read| read.len() as u64 == bytes.end - bytes.start)
            .ok_or_else(|| Error::failed("the commit is cut short"))
            .at(key(first))
    }

    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended> {
        let outcome = self.objects.put(&key(first), frame.concat(), Condition::Absent);
        if matches!(outcome, Ok(true)) {
            return Ok(Appended::Durable);
        }
        // The PUT may have landed though its answer was lost, and a retry of it then finds its own object in the way.
        let ours = frame.first().copied().unwrap_or_default();
        let there = self.list_from(first, 1)?.into_iter().find(|(listed, _)| *listed == first);
        match there {
            Some((_, object))
                if object.size == frame.iter().map(|piece| piece.len() as u64).sum::<u64>()
                    && self.read(first, 0..ours.len() as u64)? == ours =>
            {
                Ok(Appended::Durable)
            }
            Some(_) => Ok(Appended::LostRace),
            None => outcome.map(|_| Appended::LostRace),
        }
    }

    fn adopt(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn stray_bytes(&self, size: u64) -> Result<u64> {
        // Objects are whole or absent, so one beyond the end is a newer commit, or lies past a gap.
        match self.list_from(size, 1)?.first() {
            Some((first, _)) if *first != size => {
                Err(Error::failed(format!("{}: records {size} to {} are missing", key(size), first - 1)))
            }
            _ => Ok(0),
        }
    }

    fn drop_from(&self, size: u64) -> Result<()> {
        self.stray_bytes(size).map(drop)
    }

    fn require_erasable(&self) -> Result<()> {
        self.objects.put(PROBE, Vec::new(), Condition::None)?;
        if self.objects.get(PROBE)?.is_some_and(|probe| probe.is_versioned) { Err(keeps_versions()) } else { Ok(()) }
    }

    fn zero(&self, first: u64, bytes: &[Range<u64>]) -> Result<()> {
        // Without the condition, two erasures of one commit could each bring back what the other removed.
        for _ in 0..64 {
            let mut object =
                self.objects.get(&key(first))?.ok_or_else(|| Error::failed("the commit is gone")).at(key(first))?;
            if object.is_versioned {
                return Err(keeps_versions());
            }
            for range in bytes {
                let body = object.bytes.get_mut(range.start as usize..range.end as usize);
                body.ok_or_else(|| Error::failed("the commit is cut short")).at(key(first))?.fill(0);
            }
            if self.objects.put(&key(first), object.bytes, Condition::Unchanged(object.tag))? {
                return Ok(());
            }
        }
        Err(Error::environment(format!("{} kept changing while it was being erased", key(first))))
    }
}

//! A ledger in a folder: `head`, and `segments/`, whose files hold commits back to back and are named by their first.

use super::disk::Disk;
use super::{Appended, Lock, Store, Tail, first_in, name_of};
use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::proof::{HEADER_BYTES, Header};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Small enough to walk a segment of one-record commits in a few milliseconds.
pub const SEGMENT_BYTES: u64 = 32 << 20;
const SEGMENTS_KEPT: usize = 8;
const FRONTS_BYTES: u64 = 4 << 20;
const FRONTS_MAX: usize = 1024;
const WINDOW_BYTES: u64 = 128 << 10;
/// Starts the name of a file that holds what a crash left of a commit.
const SET_ASIDE: &str = "torn-";

pub struct Folder<D> {
    disk: D,
    segment_bytes: u64,
    map: Mutex<Map>,
}

/// What has been learned of the segments so far.
#[derive(Default)]
struct Map {
    names: Vec<u64>,
    /// The whole folder has been searched for a tail once. After that, only a writer of this ledger can leave one.
    is_searched: bool,
    /// For some segments, the commits at their start whose headers follow on from each other.
    walked: BTreeMap<u64, Vec<Spot>>,
}

impl Map {
    fn forget_from(&mut self, index: u64) {
        self.names.truncate(self.names.partition_point(|&name| name < index));
        self.walked.retain(|&segment, _| segment < index);
        for commits in self.walked.values_mut() {
            commits.truncate(commits.partition_point(|spot| spot.header.first < index));
        }
    }
}

#[derive(Clone, Copy)]
struct Spot {
    segment: u64,
    offset: u64,
    header: Header,
}

impl Spot {
    fn end(&self) -> u64 {
        self.offset + self.header.frame_bytes()
    }
}

fn file(segment: u64) -> String {
    format!("segments/{}", name_of(segment))
}

/// The folder may also hold the user's own files.
fn is_set_aside(name: &str) -> bool {
    let size = name.strip_prefix(SET_ASIDE).and_then(|rest| rest.split('-').next());
    size.and_then(first_in).is_some()
}

impl<D: Disk> Folder<D> {
    pub fn new(disk: D, segment_bytes: u64) -> Self {
        Self { disk, segment_bytes, map: Mutex::default() }
    }

    fn map(&self) -> MutexGuard<'_, Map> {
        self.map.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn on<T>(&self, name: &str, act: impl FnOnce(&D, &str) -> std::io::Result<T>) -> Result<T> {
        // A ledger's own file that is missing or unreadable is no fault of the user's input.
        act(&self.disk, name).map_err(|error| Error::environment(error).at(self.disk.path(name).display()))
    }

    fn len(&self, segment: u64) -> Result<u64> {
        Ok(self.on(&file(segment), D::len)?.unwrap_or(0))
    }

    fn relist(&self, map: &mut Map) -> Result<()> {
        map.names = self.on("segments", D::list)?.iter().filter_map(|name| first_in(name)).collect();
        map.names.sort_unstable();
        Ok(())
    }

    /// Finds the commit that holds a record.
    fn locate(&self, index: u64) -> Result<Option<Spot>> {
        let map = &mut *self.map();
        let holder = |map: &Map| map.names[..map.names.partition_point(|&name| name <= index)].last().copied();
        if let Some(segment) = holder(map) {
            let spot = self.walk(map, segment, index)?;
            let next = spot.map_or(segment, |spot| spot.header.end());
            // Listing the folder for every commit would be slow, and a new segment can have only one name.
            if index < next || next == segment || self.on(&file(next), D::len)?.is_none() {
                return Ok(spot.filter(|_| index < next));
            }
        }
        self.relist(map)?;
        let spot = holder(map).map(|segment| self.walk(map, segment, index)).transpose()?.flatten();
        Ok(spot.filter(|spot| index < spot.header.end()))
    }

    /// Reads a segment's headers as far as `index`. Returns the commit that holds it, or else the last one.
    fn walk(&self, map: &mut Map, segment: u64, index: u64) -> Result<Option<Spot>> {
        if map.walked.len() >= SEGMENTS_KEPT && !map.walked.contains_key(&segment) {
            map.walked.pop_first();
        }
        let commits = map.walked.entry(segment).or_default();
        if commits.last().is_none_or(|last| last.header.end() <= index) {
            self.read_headers(segment, commits, index)?;
        }
        Ok(commits[..commits.partition_point(|spot| spot.header.first <= index)].last().copied())
    }

    /// Adds to `commits` those that follow on from them in `segment`, as far as the one that holds `index`.
    fn read_headers(&self, segment: u64, commits: &mut Vec<Spot>, index: u64) -> Result<()> {
        let length = self.len(segment)?;
        let mut window = Vec::new();
        let mut window_start = 0;
        loop {
            let offset = commits.last().map_or(0, Spot::end);
            let first = commits.last().map_or(segment, |last| last.header.end());
            if offset >= length || first > index {
                return Ok(());
            }
            if offset + HEADER_BYTES as u64 > window_start + window.len() as u64 {
                let are_small = commits.last().is_some_and(|last| last.header.frame_bytes() < WINDOW_BYTES / 8);
                let size = if are_small { WINDOW_BYTES.min(length - offset) } else { HEADER_BYTES as u64 };
                window = self.read_at(segment, offset, size)?;
                window_start = offset;
            }
            match Header::parse(&window[(offset - window_start) as usize..]) {
                Some(header) if header.first == first && offset + header.frame_bytes() <= length => {
                    commits.push(Spot { segment, offset, header });
                }
                _ => return Ok(()),
            }
        }
    }

    fn read_at(&self, segment: u64, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.on(&file(segment), |disk, name| disk.read(name, offset, length))
    }

    /// Each segment that holds bytes beyond the first `size` records, with the range of those bytes.
    fn beyond(&self, size: u64) -> Result<Vec<(u64, Range<u64>)>> {
        let (last, end) = self.end_of(size)?;
        let length = self.len(last)?;
        if length < end {
            return Err(Error::failed(format!("{}: the segment was cut short while the ledger was open", file(last))));
        }
        let mut found = vec![(last, end..length)];
        // Listing the folder for every commit would be slow, and a new segment can have only one name.
        let mut later = vec![size];
        let map = &mut *self.map();
        if !map.is_searched {
            self.relist(map)?;
            later.clone_from(&map.names);
        }
        for segment in later.into_iter().filter(|segment| *segment > last) {
            found.push((segment, 0..self.len(segment)?));
        }
        // An empty segment is harmless only where the next commit would start it.
        found.retain(|(segment, bytes)| !bytes.is_empty() || (*segment != last && *segment != size));
        map.is_searched |= found.is_empty();
        Ok(found)
    }

    fn spot(&self, first: u64) -> Result<Spot> {
        self.locate(first)?.ok_or_else(|| Error::failed(format!("{}: record {first} is gone", self.place(first))))
    }

    /// The segment and offset at which the first `size` records end.
    fn end_of(&self, size: u64) -> Result<(u64, u64)> {
        size.checked_sub(1).map_or(Ok((0, 0)), |last| self.spot(last).map(|spot| (spot.segment, spot.end())))
    }
}

impl<D: Disk> Store for Folder<D> {
    fn location(&self) -> String {
        let root = self.disk.path("");
        root.canonicalize().unwrap_or(root).display().to_string()
    }

    fn place(&self, index: u64) -> String {
        let spot = self.locate(index).ok().flatten().map(|spot| (spot.segment, spot.offset));
        let after_last = || self.locate(index.checked_sub(1)?).ok().flatten().map(|spot| (spot.segment, spot.end()));
        let own_file = self.map().names.contains(&index).then_some((index, 0));
        match spot.or(own_file).or_else(after_last) {
            Some((segment, offset)) => format!("{}, byte {offset}", file(segment)),
            None => "segments/".into(),
        }
    }

    fn index_folder(&self) -> Option<PathBuf> {
        Some(self.disk.path("index")).filter(|_| self.disk.path("segments").exists())
    }

    fn can_tear(&self) -> bool {
        true
    }

    fn lock(&self, to_write: bool, known: u64) -> Result<Lock> {
        let lock = match self.disk.lock(to_write) {
            // The user chose a folder that cannot hold a ledger.
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error).at(self.location()),
            locked => self.on("lock", |_, _| locked)?,
        };
        self.map().forget_from(known);
        Ok(lock)
    }

    fn head(&self) -> Result<Option<Vec<u8>>> {
        self.on("head", |disk, name| disk.len(name)?.map(|length| disk.read(name, 0, length.min(1 << 16))).transpose())
    }

    fn set_head(&self, note: &[u8], durably: bool) -> Result<()> {
        // One sector rewritten in place is old or new after a crash, and costs no second sync.
        if self.on("head", D::len)? == Some(note.len() as u64) && note.len() <= 512 {
            self.on("head", |disk, name| disk.write(name, &[(0, note)]))?;
            return if durably { self.on("head", D::sync).and_then(|()| self.on("", D::sync_folder)) } else { Ok(()) };
        }
        self.on("head.new", |disk, name| {
            disk.truncate(name, 0)?;
            disk.write(name, &[(0, note)])?;
            disk.sync(name)?;
            disk.rename(name, "head")?;
            disk.sync_folder("")
        })
    }

    fn first_of(&self, index: u64) -> Result<Option<u64>> {
        Ok(self.locate(index)?.map(|spot| spot.header.first))
    }

    fn fronts(&self, range: Range<u64>) -> Result<Vec<Vec<u8>>> {
        if self.locate(range.start)?.is_none() {
            return Ok(Vec::new());
        }
        self.locate(range.end.min(range.start + FRONTS_MAX as u64).saturating_sub(1))?;
        let mut spots = Vec::<Spot>::new();
        let mut next = range.start;
        let mut bytes = 0;
        while next < range.end && bytes < FRONTS_BYTES && spots.len() < FRONTS_MAX {
            let Some(spot) = self.locate(next)?.filter(|spot| spot.header.first == next) else { break };
            next = spot.header.end();
            bytes += spot.header.front_bytes();
            spots.push(spot);
        }
        let mut fronts = Vec::with_capacity(spots.len());
        // Small commits are read many at a time.
        for near in
            spots.chunk_by(|a, b| a.segment == b.segment && a.header.frame_bytes() - a.header.front_bytes() < 4096)
        {
            let first = near[0];
            let last = near[near.len() - 1];
            let span =
                self.read_at(first.segment, first.offset, last.offset + last.header.front_bytes() - first.offset)?;
            if near.len() == 1 {
                fronts.push(span);
                continue;
            }
            let front = |spot: &Spot| {
                span.get((spot.offset - first.offset) as usize..)?.get(..spot.header.front_bytes() as usize)
            };
            fronts.extend(near.iter().map(|spot| front(spot).unwrap_or_default().to_vec()));
        }
        Ok(fronts)
    }

    fn read(&self, first: u64, bytes: Range<u64>) -> Result<Vec<u8>> {
        let spot = self.spot(first)?;
        let length = bytes.end - bytes.start;
        let read = self.read_at(spot.segment, spot.offset + bytes.start, length)?;
        if read.len() as u64 != length {
            return Err(Error::failed("the commit is cut short")).at(self.place(first));
        }
        Ok(read)
    }

    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended> {
        let (mut segment, mut offset) = self.end_of(first)?;
        if offset >= self.segment_bytes {
            segment = first;
            offset = 0;
        }
        let name = file(segment);
        let written = self.on(&name, |disk, name| {
            disk.write_durably(name, offset, frame)?;
            if offset == 0 { disk.sync_folder("segments") } else { Ok(()) }
        });
        if let Err(error) = written {
            // After a failed sync the cache may hold bytes that the disk does not, and no one may build on them.
            // They are this call's own, so they were never acknowledged.
            if let Err(error) = self.disk.truncate(&name, offset).and_then(|()| self.disk.sync(&name)) {
                tracing::debug!(%error, "the failed commit is left for the next writer");
            }
            return Err(error);
        }
        if let Some(header) = frame.first().and_then(|front| Header::parse(front))
            && let Some(commits) = self.map().walked.get_mut(&segment)
            && commits.last().map_or(0, Spot::end) == offset
        {
            commits.push(Spot { segment, offset, header });
        }
        Ok(Appended::Durable)
    }

    fn adopt(&self, first: u64) -> Result<()> {
        self.on(&file(self.spot(first)?.segment), D::sync)?;
        self.on("segments", D::sync_folder)
    }

    fn require_no_gap(&self, size: u64) -> Result<()> {
        let (last, _) = self.end_of(size)?;
        let map = &mut *self.map();
        self.relist(map)?;
        let names = map.names.clone();
        for (&segment, &next) in names.iter().zip(names.iter().skip(1)).filter(|(segment, _)| **segment < last) {
            let spot = self.walk(map, segment, u64::MAX)?;
            let end = spot.map_or(0, |spot| spot.end());
            if end != self.len(segment)? || spot.is_none_or(|spot| spot.header.end() != next) {
                let problem = format!("{}, byte {end}: the segment does not end where the next begins", file(segment));
                return Err(Error::failed(problem));
            }
        }
        Ok(())
    }

    fn tail(&self, size: u64) -> Result<Option<Tail>> {
        let beyond = self.beyond(size)?;
        let Some((segment, bytes)) = beyond.first() else { return Ok(None) };
        Ok(Some(Tail {
            bytes: self.read_at(*segment, bytes.start, bytes.end - bytes.start)?,
            offset: bytes.start,
            has_later_segments: beyond.len() > 1 || (bytes.start == 0 && *segment != size),
        }))
    }

    fn set_aside(&self, size: u64) -> Result<String> {
        let [(segment, bytes)] = &self.beyond(size)?[..] else {
            return Err(Error::failed("the segments changed while the ledger was locked"));
        };
        let tail = self.read_at(*segment, bytes.start, bytes.end - bytes.start)?;
        // Its digest is in its name, so no tail takes the place of another.
        let kept = format!("{SET_ASIDE}{}-{}", name_of(size), Digest::of(&tail).short());
        self.on(&kept, |disk, name| {
            disk.write(name, &[(0, &tail)])?;
            disk.sync(name)?;
            disk.sync_folder("")
        })?;
        self.on(&file(*segment), |disk, name| {
            disk.truncate(name, bytes.start)?;
            disk.sync(name)
        })?;
        self.map().forget_from(size);
        Ok(self.disk.path(&kept).display().to_string())
    }

    fn destroy_set_aside(&self) -> Result<()> {
        for name in self.on("", D::list)?.iter().filter(|name| is_set_aside(name)) {
            self.on(name, |disk, name| {
                let Some(length) = disk.len(name)? else { return Ok(()) };
                disk.write(name, &[(0, &vec![0; length as usize])])?;
                disk.sync(name)?;
                disk.remove(name)?;
                disk.sync_folder("")
            })?;
        }
        Ok(())
    }

    fn require_erasable(&self, _: &[u64]) -> Result<()> {
        Ok(())
    }

    fn zero(&self, first: u64, bytes: &[Range<u64>]) -> Result<()> {
        let spot = self.spot(first)?;
        let zeros = vec![0; bytes.iter().map(|range| range.end - range.start).max().unwrap_or(0) as usize];
        let pieces: Vec<_> = bytes
            .iter()
            .map(|range| (spot.offset + range.start, &zeros[..(range.end - range.start) as usize]))
            .collect();
        self.on(&file(spot.segment), |disk, name| disk.write(name, &pieces).and_then(|()| disk.sync(name)))
    }
}

//! A ledger in a folder: `head`, and `segments/`, whose files hold commits back to back and are named by their first.

use super::disk::Disk;
use super::{Appended, Lock, Store, first_in, name_of};
use crate::error::{At, Error, Result};
use crate::proof::{HEADER_BYTES, Header};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Small enough to walk a segment of one-record commits in a few milliseconds.
pub const SEGMENT_BYTES: u64 = 32 << 20;
const SEGMENTS_KEPT: usize = 8;
const FRONTS_BYTES: u64 = 4 << 20;
const FRONTS_MAX: usize = 1024;
const WINDOW_BYTES: u64 = 128 << 10;

pub struct Folder<D> {
    disk: D,
    segment_bytes: u64,
    map: Mutex<Map>,
}

/// What has been learned of the segments so far.
#[derive(Default)]
struct Map {
    names: Vec<u64>,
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
            let (length, mut window, mut window_start) = (self.len(segment)?, Vec::new(), 0);
            loop {
                let (offset, first) = commits.last().map_or((0, segment), |last| (last.end(), last.header.end()));
                if offset >= length || first > index {
                    break;
                }
                if offset + HEADER_BYTES as u64 > window_start + window.len() as u64 {
                    let are_small = commits.last().is_some_and(|last| last.header.frame_bytes() < WINDOW_BYTES / 8);
                    let size = if are_small { WINDOW_BYTES.min(length - offset) } else { HEADER_BYTES as u64 };
                    (window, window_start) =
                        (self.on(&file(segment), |disk, name| disk.read(name, offset, size))?, offset);
                }
                match Header::parse(&window[(offset - window_start) as usize..]) {
                    Some(header) if header.first == first && offset + header.frame_bytes() <= length => {
                        commits.push(Spot { segment, offset, header })
                    }
                    _ => break,
                }
            }
        }
        Ok(commits[..commits.partition_point(|spot| spot.header.first <= index)].last().copied())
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
        let lock = self.on("lock", |disk, _| disk.lock(to_write))?;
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
        let (mut spots, mut next, mut bytes) = (Vec::<Spot>::new(), range.start, 0);
        if self.locate(range.start)?.is_none() {
            return Ok(Vec::new());
        }
        self.locate(range.end.min(range.start + FRONTS_MAX as u64).saturating_sub(1))?;
        while next < range.end && bytes < FRONTS_BYTES && spots.len() < FRONTS_MAX {
            let Some(spot) = self.locate(next)?.filter(|spot| spot.header.first == next) else { break };
            (next, bytes) = (spot.header.end(), bytes + spot.header.front_bytes());
            spots.push(spot);
        }
        let mut fronts = Vec::with_capacity(spots.len());
        // Small commits are read many at a time.
        for near in
            spots.chunk_by(|a, b| a.segment == b.segment && a.header.frame_bytes() - a.header.front_bytes() < 4096)
        {
            let (first, last) = (near[0], near[near.len() - 1]);
            let span = self.on(&file(first.segment), |disk, name| {
                disk.read(name, first.offset, last.offset + last.header.front_bytes() - first.offset)
            })?;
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
        let read = self.on(&file(spot.segment), |disk, name| {
            disk.read(name, spot.offset + bytes.start, bytes.end - bytes.start)
        })?;
        match read.len() as u64 == bytes.end - bytes.start {
            true => Ok(read),
            false => Err(Error::failed("the commit is cut short")).at(self.place(first)),
        }
    }

    fn append(&self, first: u64, frame: &[&[u8]]) -> Result<Appended> {
        let (segment, offset) =
            Some(self.end_of(first)?).filter(|(_, offset)| *offset < self.segment_bytes).unwrap_or((first, 0));
        let written = self.on(&file(segment), |disk, name| {
            disk.write_durably(name, offset, frame)?;
            if offset == 0 { disk.sync_folder("segments") } else { Ok(()) }
        });
        if written.is_err() {
            // After a failed sync the cache may hold bytes that the disk does not, and no one may build on them.
            _ = self.disk.truncate(&file(segment), offset);
        }
        written?;
        let (map, header) = (&mut *self.map(), frame.first().and_then(|front| Header::parse(front)));
        if let Some((commits, header)) = map.walked.get_mut(&segment).zip(header) {
            commits.extend((commits.last().map_or(0, Spot::end) == offset).then_some(Spot { segment, offset, header }));
        }
        Ok(Appended::Durable)
    }

    fn adopt(&self, first: u64) -> Result<()> {
        self.on(&file(self.spot(first)?.segment), D::sync)?;
        self.on("segments", D::sync_folder)
    }

    fn stray_bytes(&self, size: u64) -> Result<u64> {
        let (last, end) = self.end_of(size)?;
        let map = &mut *self.map();
        self.relist(map)?;
        let (names, mut stray) = (map.names.clone(), 0);
        for (at, &segment) in names.iter().enumerate() {
            let length = self.len(segment)?;
            if segment >= last {
                stray += length.saturating_sub(if segment == last { end } else { 0 });
                continue;
            }
            let spot = self.walk(map, segment, u64::MAX)?;
            if spot.is_none_or(|spot| spot.end() != length || Some(&spot.header.end()) != names.get(at + 1)) {
                let offset = spot.map_or(0, |spot| spot.end());
                return Err(Error::failed(format!(
                    "{}, byte {offset}: the segment does not end where the next begins",
                    file(segment)
                )));
            }
        }
        Ok(stray)
    }

    fn drop_from(&self, size: u64) -> Result<()> {
        let (segment, end) = self.end_of(size)?;
        let length = self.len(segment)?;
        if length < end {
            return Err(Error::failed(format!(
                "{}: the segment was cut short while the ledger was open",
                file(segment)
            )));
        }
        if length > end {
            self.on(&file(segment), |disk, name| disk.truncate(name, end).and_then(|()| disk.sync(name)))?;
        }
        if size > 0 && self.on(&file(size), D::len)?.is_some() {
            self.on(&file(size), D::remove)?;
            self.on("segments", D::sync_folder)?;
        }
        self.map().forget_from(size);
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

//! The members of an `.eval` zip. Where a name repeats, the last member counts.

use crate::error::{At, Error, Result};
use crate::import::read::{self, BATCH_BYTES, PIECE_BYTES_MAX, Scrubbed};
use crate::privacy::Scope;
use rayon::prelude::*;
use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use zip::ZipArchive;

/// Real logs unpack to 5 to 30 times their size.
const UNPACKED_RATIO_MAX: u64 = 1000;

pub struct Archive {
    path: PathBuf,
    zip: ZipArchive<SharedFile>,
    /// Each sample's place in the zip and its unpacked size.
    samples: Vec<(usize, usize)>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path).at(path.display())?;
        let length = file.metadata().at(path.display())?.len();
        let shared = SharedFile { file: Arc::new(file), length, at: 0, window: Vec::new(), window_start: 0 };
        let zip = ZipArchive::new(shared).map_err(damaged).at(path.display())?;
        let mut samples = Vec::new();
        let mut unpacked = 0_u64;
        for place in 0..zip.len() {
            let member = zip.by_index_data(place).map_err(damaged).at(path.display())?;
            if member.name_raw().starts_with(b"samples/") && member.name_raw().ends_with(b".json") {
                unpacked = unpacked.saturating_add(member.size());
                samples.push((place, member.size() as usize));
            }
        }
        if unpacked > length.saturating_mul(UNPACKED_RATIO_MAX).max(PIECE_BYTES_MAX as u64) {
            return Err(Error::input(format!(
                "{}: unpacks to over {UNPACKED_RATIO_MAX} times its size, which is the limit",
                path.display()
            ))
            .hint("convert it with `inspect log convert --to json` if it is a real log"));
        }
        Ok(Self { path: path.into(), zip, samples })
    }

    /// An unfinished log has only the start of its journal.
    pub fn header(&mut self) -> Result<Vec<u8>> {
        let place = ["header.json", "_journal/start.json"].iter().find_map(|name| self.zip.index_for_name(name));
        let missing = || Error::input("the zip has no header.json").hint("this is not an Inspect log");
        member(&mut self.zip, place.ok_or_else(missing)?, |bytes| Ok(bytes.to_vec()))
    }

    pub fn samples<T: Send>(
        &self,
        parse: &(impl Fn(Scrubbed) -> Result<T> + Sync),
        mut take: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let read =
            |zip: &mut _, &(place, _): &_| member(zip, place, |bytes| parse(Scrubbed::new(bytes, Scope::Content)));
        let mut rest = &self.samples[..];
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(batch_length(rest));
            rest = later;
            let parsed: Vec<_> = batch.par_iter().with_min_len(8).map_init(|| self.zip.clone(), read).collect();
            take(parsed.into_iter().collect::<Result<_>>().at(self.path.display())?)?;
        }
        Ok(())
    }
}

/// How many of `samples` are parsed together.
fn batch_length(samples: &[(usize, usize)]) -> usize {
    let mut bytes = 0_usize;
    for (place, &(_, size)) in samples.iter().enumerate() {
        bytes = bytes.saturating_add(size).saturating_add(1);
        if bytes > 2 * BATCH_BYTES {
            return place + 1;
        }
    }
    samples.len()
}

fn member<T>(zip: &mut ZipArchive<SharedFile>, place: usize, parse: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
    let parsed = unpack(zip, place).and_then(|bytes| parse(&bytes));
    let name = || zip.by_index_data(place).map(|member| String::from_utf8_lossy(member.name_raw()).into_owned());
    parsed.map_err(|error| error.at(name().unwrap_or_default()))
}

fn unpack(zip: &mut ZipArchive<SharedFile>, place: usize) -> Result<Vec<u8>> {
    thread_local! {
        /// The zip library makes a new one for each member, which costs half as much as unpacking a sample.
        static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    }
    let member = zip.by_index_data(place).map_err(damaged)?;
    let size = member.size();
    let packed_size = member.compressed_size();
    let checksum = member.crc32();
    crate::progress::advance(packed_size);
    if size > PIECE_BYTES_MAX as u64 {
        return Err(read::too_large());
    }
    // The declared size was checked against the limits, so a member must keep to it.
    let bytes = if member.compression() == zip::CompressionMethod::Zstd {
        let packed = read::read_bounded(zip.by_index_raw(place).map_err(damaged)?, packed_size as usize);
        let packed = packed.map_err(damaged)?;
        let bytes = ZSTD.with_borrow_mut(|zstd| zstd.decompress(&packed, size as usize)).map_err(damaged)?;
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        if crc.sum() != checksum {
            return Err(damaged("wrong checksum"));
        }
        bytes
    } else {
        read::read_bounded(zip.by_index(place).map_err(damaged)?.take(size + 1), size as usize).map_err(damaged)?
    };
    if bytes.len() as u64 == size { Ok(bytes) } else { Err(damaged("wrong size")) }
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::input(format!("not a readable zip ({problem})"))
        .hint("copy the file again; if Inspect crashed while writing it, try `inspect log recover`")
}

/// A file that many threads read at once, each at its own place and through its own window.
struct SharedFile {
    file: Arc<std::fs::File>,
    length: u64,
    at: u64,
    window: Vec<u8>,
    window_start: u64,
}

impl Clone for SharedFile {
    fn clone(&self) -> Self {
        Self { file: self.file.clone(), window: Vec::new(), ..*self }
    }
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !(self.window_start..self.window_start + self.window.len() as u64).contains(&self.at) {
            self.window.resize(1 << 15, 0);
            let count = self.file.read_at(&mut self.window, self.at)?;
            self.window.truncate(count);
            self.window_start = self.at;
        }
        let count = (&self.window[(self.at - self.window_start) as usize..]).read(buffer)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for SharedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::Current(by) => self.at.checked_add_signed(by),
            SeekFrom::End(by) => self.length.checked_add_signed(by),
        };
        self.at = at.filter(|&at| at <= i64::MAX as u64 / 2).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

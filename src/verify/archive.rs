//! The files of a bundle, and the zip around them. Its members have fixed names and are never unpacked to disk.

use crate::error::{Error, Result};
use crate::evidence::Digest;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;
use zip::{CompressionMethod, ZipArchive};

pub const STATEMENT: &str = "statement.dsse.json";
pub const CHECKPOINT: &str = "checkpoint";
/// Stored without compression, so that it can unpack to no more than the file's own size.
pub const RECORDS: &str = "records";
const MEMBERS_MAX: usize = 16;
const UNPACKED_RATIO_MAX: u64 = 100;

/// The files of a bundle, wherever they lie.
pub trait Members: Send + Sync {
    /// The name of every member.
    fn names(&self) -> Vec<String>;

    /// Whether someone packed these very files together. In a folder, others may have come to lie among them.
    fn is_packed(&self) -> bool;

    /// Gives `take` the bytes of a member. It is an error if there is none of that name.
    fn read(&self, name: &str, take: &mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()>;

    /// The SHA-256 of the zip, if they are in one.
    fn digest(&self) -> Result<Option<Digest>>;
}

/// Bytes that several readers can read at once, each from a place of its own.
pub trait ReadAt: Send + Sync {
    /// How many there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills as much of `buffer` as it can from `offset` on, and returns how much that was.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        rest.unwrap_or_default().read(buffer)
    }
}

/// A bundle's zip. It is opened once, so every pass over it reads the same file.
pub struct Zip {
    archive: ZipArchive<Cursor>,
    start: Cursor,
}

pub fn missing(name: &str) -> Error {
    Error::failed(format!("the member `{name}` is missing"))
}

pub fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::failed(format!("the zip is damaged ({problem})"))
}

impl Zip {
    /// Refuses a zip that no bundle could be, before anything in it is unpacked.
    pub fn open(bytes: impl ReadAt + 'static) -> Result<Self> {
        let start = Cursor { size: bytes.size()?, bytes: Arc::new(bytes), position: 0 };
        let archive = ZipArchive::new(start.clone()).map_err(damaged)?;
        let listed = count_listed(Cursor { position: archive.central_directory_start(), ..start.clone() });
        if archive.len() > MEMBERS_MAX || listed != archive.len() {
            return Err(Error::failed("the zip repeats a member, or has more than a bundle does"));
        }
        let mut unpacked = 0_u64;
        for place in 0..archive.len() {
            let member = archive.by_index_data(place).map_err(damaged)?;
            let name = String::from_utf8_lossy(member.name_raw());
            if !is_member_name(&name) {
                return Err(Error::failed(format!("the member `{name}` has a path, which no bundle's member does")));
            }
            if name == RECORDS && (member.compression() != CompressionMethod::Stored || member.size() > start.size) {
                return Err(Error::failed("the records unpack to more than they take up, which no bundle's do"));
            }
            unpacked = unpacked.saturating_add(member.size());
        }
        if unpacked > start.size.saturating_mul(UNPACKED_RATIO_MAX) {
            let problem = format!("the zip unpacks to over {UNPACKED_RATIO_MAX} times its size, which is the limit");
            return Err(Error::failed(problem));
        }
        Ok(Self { archive, start })
    }
}

pub fn is_member_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
}

impl Members for Zip {
    fn names(&self) -> Vec<String> {
        let members = (0..self.archive.len()).filter_map(|place| self.archive.by_index_data(place).ok());
        members.map(|member| String::from_utf8_lossy(member.name_raw()).into_owned()).collect()
    }

    fn is_packed(&self) -> bool {
        true
    }

    fn read(&self, name: &str, take: &mut dyn FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        let mut archive = self.archive.clone();
        let member = archive.by_name(name).map_err(|_| missing(name))?;
        // One byte more than it declares shows that it lies, and no more than that is unpacked.
        let most = member.size().saturating_add(1);
        take(&mut BufReader::with_capacity(1 << 16, member.take(most)))
    }

    fn digest(&self) -> Result<Option<Digest>> {
        Ok(Some(Digest::of_reader(self.start.clone())?))
    }
}

/// The zip library keeps one member of a name, so the directory's own entries are counted.
fn count_listed(mut directory: Cursor) -> usize {
    /// Where an entry gives the lengths of its name, its extra field and its comment.
    const LENGTHS_AT: [usize; 3] = [28, 30, 32];
    let mut header = [0; 46];
    let mut count = 0;
    while count <= MEMBERS_MAX && directory.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        for at in LENGTHS_AT {
            directory.position += u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        }
        count += 1;
    }
    count
}

#[derive(Clone)]
struct Cursor {
    bytes: Arc<dyn ReadAt>,
    size: u64,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        let count = self.bytes.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

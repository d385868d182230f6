//! The zip around a bundle. Its members have fixed names and are never unpacked to disk.

use super::attestation::Statement;
use crate::error::{At, Error, Result};
use crate::evidence::Digest;
use crate::proof::PublicKey;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use zip::{CompressionMethod, ZipArchive};

pub const STATEMENT: &str = "statement.dsse.json";
pub const CHECKPOINT: &str = "checkpoint";
/// Stored without compression, so that it can unpack to no more than the file's own size.
pub const RECORDS: &str = "records";
const MEMBERS_MAX: usize = 16;
const SMALL_BYTES_MAX: u64 = 1 << 20;
const UNPACKED_RATIO_MAX: u64 = 100;

/// Whether a file is meant as a bundle, however damaged it is.
pub fn is_bundle(path: &Path) -> bool {
    let mut start = [0; 2];
    let is_zip = File::open(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"PK";
    let is_inspect = || {
        File::open(path).ok().and_then(|file| ZipArchive::new(BufReader::new(file)).ok()).is_some_and(|zip| {
            ["header.json", "_journal/start.json"].iter().any(|name| zip.index_for_name(name).is_some())
        })
    };
    is_zip && path.extension().is_none_or(|end| end != "eval" && end != "xlsx") && !is_inspect()
}

pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::failed(format!("the zip is damaged ({problem})"))
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).at(path.display())?;
        let (length, directory) = (file.metadata()?.len(), file.try_clone()?);
        let zip = ZipArchive::new(BufReader::with_capacity(1 << 16, file)).map_err(damaged)?;
        if zip.len() > MEMBERS_MAX || listed(&directory, zip.central_directory_start()) != zip.len() {
            return Err(Error::failed("the zip repeats a member, or has more than a bundle does"));
        }
        let mut unpacked = 0_u64;
        for at in 0..zip.len() {
            let member = zip.by_index_data(at).map_err(damaged)?;
            let name = String::from_utf8_lossy(member.name_raw());
            if name.starts_with('.') || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.') {
                return Err(Error::failed(format!("the member `{name}` has a path, which no bundle's member does")));
            }
            if name == RECORDS && (member.compression() != CompressionMethod::Stored || member.size() > length) {
                return Err(Error::failed("the records unpack to more than they take up, which no bundle's do"));
            }
            unpacked = unpacked.saturating_add(member.size());
        }
        if unpacked > length.saturating_mul(UNPACKED_RATIO_MAX) {
            return Err(Error::failed(format!(
                "the zip unpacks to over {UNPACKED_RATIO_MAX} times its size, which is the limit"
            )));
        }
        Ok(Self { zip })
    }

    /// A member's bytes, cut at the size that it declares.
    pub fn member(&mut self, name: &str) -> Result<impl Read> {
        let member = self.zip.by_name(name).map_err(|_| Error::failed(format!("the member `{name}` is missing")))?;
        let size = member.size();
        Ok(member.take(size + 1))
    }

    pub fn small(&mut self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.member(name)?.take(SMALL_BYTES_MAX).read_to_end(&mut bytes).map_err(damaged)?;
        Ok(bytes)
    }

    /// The statement and its signer, once every other member is shown to be the one that it names.
    pub fn statement(&mut self) -> Result<(Statement, PublicKey)> {
        let (statement, signer) = Statement::open(&self.small(STATEMENT)?)?;
        let named: BTreeSet<_> =
            statement.subject.iter().map(|member| member.name.as_str()).chain([STATEMENT]).collect();
        for at in 0..self.zip.len() {
            let name = String::from_utf8_lossy(self.zip.by_index_data(at).map_err(damaged)?.name_raw()).into_owned();
            if !named.contains(name.as_str()) {
                return Err(Error::failed(format!("the member `{name}` was added: the statement does not cover it")));
            }
        }
        for member in &statement.subject {
            if Digest::of_reader(self.member(&member.name)?).map_err(damaged)? != member.digest.sha256 {
                return Err(Error::failed(format!("the member `{}` was changed", member.name)));
            }
        }
        Ok((statement, signer))
    }
}

/// The zip library keeps one member of a name, so the directory's own entries are counted.
fn listed(file: &File, mut at: u64) -> usize {
    let (mut header, mut count) = ([0; 46], 0);
    while count <= MEMBERS_MAX && file.read_exact_at(&mut header, at).is_ok() && header.starts_with(b"PK\x01\x02") {
        at += 46
            + [28, 30, 32]
                .map(|field| u64::from(u16::from_le_bytes([header[field], header[field + 1]])))
                .iter()
                .sum::<u64>();
        count += 1;
    }
    count
}

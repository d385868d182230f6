//! The bytes of an audit pack: a page, then its records and its signed statement in comments that no browser shows.

use super::AuditPack;
use super::attestation::Statement;
use crate::error::{Error, Result};
use crate::evidence::Digest;
use crate::proof::{PublicKey, Signer};
use base64::prelude::*;
use memchr::memmem;

/// What the statement and the zip call the page.
const PAGE_NAME: &str = "audit.html";
const START: &[u8] = b"<!-- evl audit pack -->\n";
const RECORDS_START: &[u8] = b"\n<!-- evl records\n";
const STATEMENT_START: &[u8] = b"-->\n<!-- evl statement\n";
const END: &[u8] = b"\nend of evl audit pack -->\n";
/// How much of each end of a file [`is_pack`] needs.
pub const END_BYTES: usize = 80;
const ZIP_NAME_AT: usize = 30;
const ZIP_BYTES_BEFORE: usize = ZIP_NAME_AT + PAGE_NAME.len();
const ZIP_BYTES_AFTER: usize = 46 + PAGE_NAME.len() + 22;

/// A pack whose every byte is as its signer made it. Whether to trust that signer is another matter.
pub struct PackFile<'a> {
    pub page: &'a [u8],
    pub excerpts: Vec<Vec<u8>>,
    pub pack: AuditPack,
    pub signer: PublicKey,
}

/// Whether a file that starts and ends so is meant as a pack. Either end tells, so that a damaged pack is still one.
pub fn is_pack(start: &[u8], end: &[u8]) -> bool {
    let is_zip_of_page =
        start.starts_with(b"PK") && start.get(ZIP_NAME_AT..ZIP_BYTES_BEFORE) == Some(PAGE_NAME.as_bytes());
    is_zip_of_page || memmem::find(start, START).is_some() || end.trim_ascii_end().ends_with(END.trim_ascii())
}

impl<'a> PackFile<'a> {
    pub fn seal(page: &str, excerpts: &[Vec<u8>], pack: AuditPack, signer: &Signer) -> Result<Vec<u8>> {
        let mut file = [START, page.as_bytes(), RECORDS_START].concat();
        for excerpt in excerpts {
            file.extend(BASE64_STANDARD.encode(excerpt).bytes());
            file.push(b'\n');
        }
        file.extend(STATEMENT_START);
        let envelope = Statement::new(&[(PAGE_NAME, Digest::of(&file))], pack).seal(signer)?;
        file.extend(envelope);
        file.extend(END);
        Ok(file)
    }

    /// Takes the page, or the zip that holds it.
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let file = if file.starts_with(b"PK") { unzipped(file)? } else { file };
        let has_other_end = !file.ends_with(END) && file.trim_ascii_end().ends_with(END.trim_ascii());
        if has_other_end || file.starts_with(&[START.trim_ascii_end(), b"\r"].concat()) {
            return Err(Error::failed("the pack was changed: its line ends are not those that were signed")
                .hint("an editor, a mail program or Git may have converted them; ask for it as a zip"));
        }
        let changed = || Error::failed("the pack was changed: it does not end in its signed statement");
        let before_end = file.strip_suffix(END).ok_or_else(changed)?;
        let (signed, envelope) = before_end.split_at(memchr::memrchr(b'\n', before_end).ok_or_else(changed)? + 1);
        let (statement, signer) = Statement::<AuditPack>::open(envelope)?;
        if statement.require_digest(PAGE_NAME, Digest::of(signed)).is_err() {
            return Err(Error::failed("the pack was changed after it was signed"));
        }

        let malformed = || Error::failed("the pack is not laid out as a pack is");
        let inside = signed.strip_prefix(START).and_then(|rest| rest.strip_suffix(STATEMENT_START));
        let inside = inside.ok_or_else(malformed)?;
        let (page, rest) = inside.split_at(memmem::rfind(inside, RECORDS_START).ok_or_else(malformed)?);
        let mut excerpts = Vec::new();
        for line in rest[RECORDS_START.len()..].split_inclusive(|byte| *byte == b'\n') {
            excerpts.push(BASE64_STANDARD.decode(line.trim_ascii_end()).map_err(|_| malformed())?);
        }
        Ok(Self { page, excerpts, pack: statement.predicate, signer })
    }
}

/// No signature covers the zip itself, so only the one zip that the page makes is taken.
fn unzipped(zip: &[u8]) -> Result<&[u8]> {
    match zip.get(ZIP_BYTES_BEFORE..zip.len().saturating_sub(ZIP_BYTES_AFTER)) {
        Some(page) if zipped(page).is_ok_and(|expected| expected == zip) => Ok(page),
        _ => Err(Error::failed("the pack's zip was changed")
            .hint(format!("if it was only zipped afresh, unzip it and verify {PAGE_NAME}"))),
    }
}

/// The zip of a pack. It is laid out here, as a library's next version might choose other bytes for the same page.
pub fn zipped(page: &[u8]) -> Result<Vec<u8>> {
    const VERSION: u16 = 10;
    const MADE_ON_UNIX: u16 = 3 << 8;
    const FIRST_OF_JANUARY_1980: u16 = 0x21;
    const FILE_FOR_ITS_OWNER: u32 = 0o100_600 << 16;
    let too_large = |_| Error::input("the pack is too large for a zip");
    let directory_at = u32::try_from(ZIP_BYTES_BEFORE + page.len()).map_err(too_large)?;
    let size = directory_at - ZIP_BYTES_BEFORE as u32;
    let mut crc = flate2::Crc::new();
    crc.update(page);
    // What both of the member's headers say: no flags, no compression, midnight, and no extra field.
    let described = [
        [VERSION, 0, 0, 0, FIRST_OF_JANUARY_1980].map(u16::to_le_bytes).as_flattened(),
        [crc.sum(), size, size].map(u32::to_le_bytes).as_flattened(),
        [PAGE_NAME.len() as u16, 0].map(u16::to_le_bytes).as_flattened(),
    ]
    .concat();
    let name = PAGE_NAME.as_bytes();
    let made_by = (MADE_ON_UNIX | VERSION).to_le_bytes();
    let mode = FILE_FOR_ITS_OWNER.to_le_bytes();
    let directory = [b"PK\x01\x02", &made_by[..], &described, &[0; 6], &mode, &[0; 4], name].concat();
    let place = [directory.len() as u32, directory_at].map(u32::to_le_bytes);
    let end = [b"PK\x05\x06", &[0, 0, 0, 0, 1, 0, 1, 0][..], place.as_flattened(), &[0; 2]].concat();
    Ok([b"PK\x03\x04", &described[..], name, page, &directory, &end].concat())
}

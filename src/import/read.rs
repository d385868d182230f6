//! The one way in for a harness's bytes: decoded, bounded, and with secrets removed.

use crate::error::{At, Error, Result};
use crate::evidence::{CaseRef, Detail, Event, Item, Raw, json};
use crate::privacy::{Scope, scrub};
use rayon::prelude::*;
use serde_json::Value;
use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

/// The most that one line, one zip member or one header may hold.
pub const PIECE_BYTES_MAX: usize = 256 << 20;
/// How much is parsed and committed at a time.
pub const BATCH_BYTES: usize = 2 << 20;

/// UTF-8, whichever byte-order mark the text was saved with.
pub fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn open(path: &Path) -> Result<impl Read + use<>> {
    let file = std::fs::File::open(path).at(path.display())?;
    Ok(crate::progress::counted(decoded(file)))
}

pub fn too_large() -> Error {
    Error::input(format!("larger than the limit of {} MiB for one line, sample or header", PIECE_BYTES_MAX >> 20))
        .hint("split it, or leave out embedded media")
}

pub fn read_bounded(reader: impl Read, expected: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(expected.min(BATCH_BYTES) + 1);
    reader.take(PIECE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > PIECE_BYTES_MAX { Err(too_large()) } else { Ok(bytes) }
}

/// A whole small file that a person wrote, such as a policy.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read_bounded(open(path)?, 0).at(path.display())?;
    String::from_utf8(bytes).map_err(|error| Error::input(error).at(path.display()).hint("save the file as UTF-8"))
}

/// A piece of a file, safe to store and to print.
#[derive(Clone)]
pub struct Scrubbed<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub redacted: bool,
}

impl<'a> Scrubbed<'a> {
    pub fn new(bytes: &'a [u8], scope: Scope) -> Self {
        let bytes = scrub(bytes, scope);
        Self { redacted: matches!(bytes, Cow::Owned(_)), bytes }
    }

    /// Reads a whole file.
    pub fn file(path: &Path, scope: Scope) -> Result<Scrubbed<'static>> {
        let bytes = read_bounded(open(path)?, 0).at(path.display())?;
        Ok(Scrubbed::new(&bytes, scope).into_owned())
    }

    pub fn into_owned(self) -> Scrubbed<'static> {
        Scrubbed { bytes: self.bytes.into_owned().into(), redacted: self.redacted }
    }

    pub fn value(&self) -> Result<Value> {
        json::value(&self.bytes)
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        json::parse(&self.bytes)
    }

    /// The events that were read from this piece, then the piece itself as their raw evidence.
    pub fn with_events(&self, events: impl IntoIterator<Item = Event>, want: Detail) -> Vec<Item> {
        let mut items: Vec<_> = events.into_iter().map(|event| self.item(event)).collect();
        if want == Detail::WithRaw {
            let case = items.iter().find_map(|item| item.event.case());
            let case = case.map(|(task, case)| CaseRef { task: task.into(), case: case.into() });
            items.push(self.item(Event::Raw(Raw { case, bytes: self.bytes.to_vec() })));
        }
        items
    }

    pub fn item(&self, event: Event) -> Item {
        Item { redacted: self.redacted, ..event.into() }
    }
}

/// Numbered pieces of a file that are parsed together.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    pieces: Vec<(u64, std::ops::Range<usize>)>,
}

impl Batch {
    pub fn push(&mut self, number: u64, piece: &[u8]) {
        self.pieces.push((number, self.bytes.len()..self.bytes.len() + piece.len()));
        self.bytes.extend_from_slice(piece);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES
    }

    /// Applies `parse` to each piece and its number, on all cores if there are many.
    pub fn map<T: Send>(&self, parse: impl Fn(u64, &[u8]) -> T + Sync) -> Vec<T> {
        let parse = |(number, range): &(u64, std::ops::Range<usize>)| parse(*number, &self.bytes[range.clone()]);
        if self.bytes.len() < 1 << 16 {
            self.pieces.iter().map(parse).collect()
        } else {
            self.pieces.par_iter().map(parse).collect()
        }
    }

    /// Parses each piece with its secrets removed. An error names the first bad piece, as in "line 7".
    pub fn parse<T: Send>(&self, noun: &str, parse: impl Fn(Scrubbed) -> Result<T> + Sync) -> Result<Vec<T>> {
        let parse =
            |number, piece: &[u8]| parse(Scrubbed::new(piece, Scope::Content)).at(format_args!("{noun} {number}"));
        self.map(parse).into_iter().collect()
    }

    /// As [`Self::parse`], into what each piece says and the piece itself.
    pub fn typed<T: serde::de::DeserializeOwned + Send>(&self, noun: &str) -> Result<Vec<(T, Scrubbed<'static>)>> {
        self.parse(noun, |clean| Ok((clean.parse()?, clean.into_owned())))
    }
}

/// Cuts a stream into batches of whole lines, leaving out blank ones.
#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
    count: u64,
}

impl Lines {
    /// Takes the next bytes, and returns the lines that they complete. No bytes means the end.
    pub fn feed(&mut self, more: &[u8]) -> Result<Batch> {
        if self.unfinished.len() + memchr::memchr(b'\n', more).unwrap_or(more.len()) > PIECE_BYTES_MAX {
            return Err(too_large().at(format_args!("line {}", self.count + 1)));
        }
        let is_end = more.is_empty();
        let complete = match memchr::memrchr(b'\n', more) {
            Some(last_break) => last_break + 1,
            None if is_end => 0,
            None => {
                self.unfinished.extend(more);
                return Ok(Batch::default());
            }
        };
        let bytes = [&self.unfinished, &more[..complete]].concat();
        self.unfinished = more[complete..].into();
        let mut ends: Vec<_> = memchr::memchr_iter(b'\n', &bytes).collect();
        if is_end {
            ends.push(bytes.len());
        }
        let mut pieces = Vec::new();
        let mut start = 0;
        for end in ends {
            let line = bytes[start..end].trim_ascii_start();
            self.count += 1;
            if !line.is_empty() {
                let first = end - line.len();
                pieces.push((self.count, first..first + line.trim_ascii_end().len()));
            }
            start = end + 1;
        }
        Ok(Batch { bytes, pieces })
    }
}

/// Calls `take` with each batch of a file's lines.
pub fn each_line_batch(path: &Path, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
    let mut file = open(path)?;
    let mut lines = Lines::default();
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        let is_end = (&mut file).take(BATCH_BYTES as u64).read_to_end(&mut bytes).at(path.display())? == 0;
        take(lines.feed(&bytes).at(path.display())?)?;
        if is_end {
            return Ok(());
        }
    }
}

/// Calls `take` with what each line of a JSONL file says, and the line itself.
pub fn each_line<T: serde::de::DeserializeOwned + Send>(
    path: &Path,
    mut take: impl FnMut(T, Scrubbed<'static>) -> Result<()>,
) -> Result<()> {
    each_line_batch(path, |batch| {
        for (parsed, raw) in batch.typed("line").at(path.display())? {
            take(parsed, raw)?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn lines_do_not_depend_on_where_reads_end(text in "[ab \r\n]{0,40}", size in 1..9_usize) {
            let mut lines = Lines::default();
            let mut found = Vec::new();
            for bytes in text.as_bytes().chunks(size).chain([&[][..]]) {
                found.extend(lines.feed(bytes).unwrap().map(|number, line| (number, line.to_vec())));
            }
            let expected = (1..).zip(text.split('\n')).map(|(number, line)| (number, line.trim().as_bytes().to_vec()));
            prop_assert_eq!(found, expected.filter(|(_, line)| !line.is_empty()).collect::<Vec<_>>());
        }
    }
}

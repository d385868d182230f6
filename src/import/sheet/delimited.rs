//! CSV and its kin: finding the header, and turning each row under it into a JSON object.

use super::plain_name;
use super::quotes::{self, line_breaks};
use crate::error::{At, Error, Result};
use crate::evidence::json;
use crate::import::read::{self, Batch, PIECE_BYTES_MAX};
use csv::ByteRecord;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

const DELIMITERS: [u8; 4] = *b",;\t|";
const TITLE_ROWS_MAX: usize = 20;

#[derive(Clone)]
pub struct Header {
    pub delimiter: u8,
    /// How many rows that are not blank stand above it.
    title_rows: usize,
    /// It has a space after each delimiter, so that space is no part of a cell.
    is_spaced: bool,
    pub names: Vec<String>,
}

impl Header {
    /// The first row, under any delimiter, whose names pass `is_header`.
    pub fn find(start: &[u8], is_header: impl Fn(&[String]) -> bool) -> Result<Option<Self>> {
        if let Some(header) = Self::search(start, &is_header, true) {
            return Ok(Some(header));
        }
        // A quote that opens in a title or in the header itself hides the header.
        if let Some(header) = Self::search(start, &is_header, false)
            && let Some(line) = quotes::first_line_left_open(start, header.delimiter)
        {
            return Err(quotes::unclosed(line));
        }
        Ok(None)
    }

    fn search(start: &[u8], is_header: &impl Fn(&[String]) -> bool, has_quoting: bool) -> Option<Self> {
        let mut found = Vec::new();
        for delimiter in DELIMITERS {
            let reader = builder(delimiter).quoting(has_quoting).from_reader(start.trim_ascii_start());
            let rows = reader.into_byte_records().map_while(Result::ok).filter(|row| !is_blank(row));
            for (title_rows, row) in rows.take(TITLE_ROWS_MAX).enumerate() {
                let names: Vec<_> = row.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
                if is_header(&names) {
                    let is_spaced = row.iter().skip(1).all(|name| name.starts_with(b" "));
                    found.push(Self { delimiter, title_rows, is_spaced, names });
                    break;
                }
            }
        }
        found.into_iter().min_by_key(|header| (header.title_rows, Reverse(header.names.len())))
    }

    /// Calls `take` with the rows under the header, each as a JSON object and numbered by its first line.
    pub fn each_row_batch(&self, path: &Path, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.require_distinct_names().at(path.display())?;
        let mut records = Records::new(read::open(path)?, self);
        let mut record = ByteRecord::new();
        let mut batch = Batch::default();
        let mut rows_to_skip = self.title_rows + 1;
        while let Some(line) = records.read(&mut record).at(path.display())? {
            if is_blank(&record) {
                continue;
            }
            if rows_to_skip > 0 {
                rows_to_skip -= 1;
                continue;
            }
            if record.iter().map(<[u8]>::trim_ascii).eq(self.names.iter().map(String::as_bytes)) {
                continue;
            }
            batch.push(line, &self.to_json(&record).at(format_args!("{}: line {line}", path.display()))?);
            if batch.is_full() {
                take(std::mem::take(&mut batch))?;
            }
        }
        take(batch)
    }

    fn require_distinct_names(&self) -> Result<()> {
        let mut seen = BTreeSet::new();
        for name in &self.names {
            if !name.is_empty() && !seen.insert(plain_name(name)) {
                return Err(Error::input(format!("two columns are called `{name}`")).hint("rename or remove one"));
            }
        }
        Ok(())
    }

    fn to_json(&self, record: &ByteRecord) -> Result<Vec<u8>> {
        if self.is_another_header(record) {
            return Err(Error::input("the row is a second header, with other columns or another order")
                .hint("give all rows the same columns, or save each table in a file of its own"));
        }
        if record.iter().skip(self.names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
            let problem = format!("the row has {} cells, and the header {}", record.len(), self.names.len());
            return Err(Error::input(problem).hint("quote any cell that holds the delimiter"));
        }
        let mut cells = BTreeMap::new();
        for (name, bytes) in self.names.iter().zip(record) {
            if name.is_empty() {
                continue;
            }
            let text = std::str::from_utf8(self.unspaced(bytes))
                .map_err(|_| Error::input("the text is not UTF-8").hint("save the file as \"CSV UTF-8\""))?;
            cells.insert(name, text);
        }
        Ok(json::to_vec(&cells))
    }

    /// Files that were joined end to end leave their headers among the rows.
    fn is_another_header(&self, record: &ByteRecord) -> bool {
        self.names.iter().all(|name| name.is_empty() || record.iter().any(|cell| cell.trim_ascii() == name.as_bytes()))
    }

    pub fn unspaced<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        if self.is_spaced { cell.strip_prefix(b" ").unwrap_or(cell) } else { cell }
    }
}

fn builder(delimiter: u8) -> csv::ReaderBuilder {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

fn is_blank(row: &ByteRecord) -> bool {
    row.iter().all(|cell| cell.trim_ascii().is_empty())
}

/// The records of a file. The `csv` crate forgives any quote, so each record's own text is checked as well.
struct Records<'a, R> {
    reader: csv::Reader<Recording<io::Take<R>>>,
    header: &'a Header,
    /// Where the next record starts in the recording.
    start: usize,
    line: u64,
    /// The reader ends a record between the two bytes of CRLF.
    is_after_return: bool,
}

impl<'a, R: Read> Records<'a, R> {
    fn new(source: R, header: &'a Header) -> Self {
        let recording = Recording { source: source.take(0), bytes: Vec::new() };
        let reader = builder(header.delimiter).from_reader(recording);
        Self { reader, header, start: 0, line: 1, is_after_return: false }
    }

    /// Returns the line on which the record begins, or None at the end.
    fn read(&mut self, record: &mut ByteRecord) -> Result<Option<u64>> {
        let recording = self.reader.get_mut();
        recording.source.set_limit(PIECE_BYTES_MAX as u64);
        if self.start > 1 << 16 {
            recording.bytes.drain(..self.start);
            self.start = 0;
        }
        let offset = self.reader.position().byte();
        if !self.reader.read_byte_record(record).map_err(Error::input)? {
            return Ok(None);
        }
        let length = (self.reader.position().byte() - offset) as usize;
        let recording = self.reader.get_ref();
        let mut text = &recording.bytes[self.start..self.start + length];
        self.start += length;
        if self.is_after_return {
            text = text.strip_prefix(b"\n").unwrap_or(text);
        }
        self.is_after_return = text.ends_with(b"\r");
        let (blank_lines, text) = text.split_at(text.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        let line = self.line + line_breaks(blank_lines);
        self.line = line + line_breaks(text);
        quotes::check(text, record, self.header, line)?;
        if recording.source.limit() == 0 {
            return Err(read::too_large().at(format_args!("line {line}")));
        }
        Ok(Some(line))
    }
}

/// Keeps a copy of what is read through it.
struct Recording<R> {
    source: R,
    bytes: Vec<u8>,
}

impl<R: Read> Read for Recording<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

//! Tables as people and spreadsheets save them: CSV with any usual delimiter and a title above the header, or JSONL.

use super::read::{self, Batch, Scrubbed};
use crate::error::{At, Error, Result};
use crate::evidence::{Fields, json};
use crate::privacy::Scope;
use serde_json::Value;
use std::io::Read;
use std::path::Path;

const TITLE_ROWS_MAX: usize = 20;

/// One row, by the plain names of its columns. Empty cells are left out.
pub struct Row {
    pub line: u64,
    pub cells: Fields,
    /// The row as JSON, under the columns' own names.
    pub raw: Scrubbed<'static>,
    /// A comma in a number is a decimal comma.
    has_decimal_comma: bool,
}

impl Row {
    pub fn text(&self, column: &str) -> Option<String> {
        self.cells.get(column).map(|cell| json::text(cell).into_owned())
    }

    /// A number, a percentage, or a word for pass or fail.
    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let Some(cell) = self.cells.get(column) else { return Ok(None) };
        let Some(text) = cell.as_str().map(|text| text.trim().to_lowercase().replace('\u{2212}', "-")) else {
            return json::number(cell).map(Some).ok_or_else(|| Error::input(format!("{column} is not a number")));
        };
        let (digits, scale) = text.strip_suffix('%').map_or((text.as_str(), 1.0), |digits| (digits.trim_end(), 0.01));
        let is_grouped = |mark: char| {
            digits.rsplit_once(mark).is_some_and(|(whole, rest)| {
                rest.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
            })
        };
        let number = match digits {
            "true" | "yes" | "pass" | "passed" | "correct" => Some(1.0),
            "false" | "no" | "fail" | "failed" | "incorrect" => Some(0.0),
            "nan" | "n/a" | "na" | "#n/a" | "null" | "none" | "-" => return Ok(None),
            // 1,234 is a thousand in one country and a little over one in another.
            _ if is_grouped(',') || (self.has_decimal_comma && is_grouped('.')) => None,
            _ => digits.replacen(',', ".", 1).parse::<f64>().ok().filter(|number| number.is_finite()),
        };
        let unclear = || {
            Error::input(format!("{column} is `{text}`, which is not clearly one number"))
                .hint("write numbers with a decimal point and no thousands separator")
        };
        number.map(|number| Some(number * scale)).ok_or_else(unclear)
    }
}

/// `Case ID`, `case-id` and `case_id` are one name.
pub fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '@').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Where a table's header is, and what it says.
#[derive(Clone)]
pub struct Layout {
    /// None for JSONL.
    delimiter: Option<u8>,
    header_row: usize,
    /// The header has a space after each delimiter, so that space is no part of a cell.
    is_spaced: bool,

    /// As written.
    pub columns: Vec<String>,
}

impl Layout {
    /// Finds the first row, under any delimiter, whose plain names pass `is_header`.
    pub fn find(start: &[u8], is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        let passes = |columns: &[String]| is_header(&columns.iter().map(|name| plain_name(name)).collect::<Vec<_>>());
        let start = start.trim_ascii_start();
        if start.starts_with(b"{") {
            let rows = start
                .split(|&byte| byte == b'\n')
                .filter_map(|line| json::parse::<std::collections::BTreeMap<String, serde::de::IgnoredAny>>(line).ok());
            let columns =
                Vec::from_iter(rows.flat_map(|row| row.into_keys()).collect::<std::collections::BTreeSet<_>>());
            return passes(&columns).then_some(Self { delimiter: None, header_row: 0, is_spaced: false, columns });
        }
        let attempt = |delimiter: u8| {
            let rows = reader(start, delimiter).into_byte_records().map_while(Result::ok).filter(|row| !is_blank(row));
            let names = |row: &csv::ByteRecord| {
                row.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect::<Vec<_>>()
            };
            let (header_row, header) = rows.take(TITLE_ROWS_MAX).enumerate().find(|(_, row)| passes(&names(row)))?;
            let is_spaced = header.iter().skip(1).all(|name| name.starts_with(b" "));
            Some(Self { delimiter: Some(delimiter), header_row, is_spaced, columns: names(&header) })
        };
        b",;\t|"
            .iter()
            .filter_map(|&delimiter| attempt(delimiter))
            .min_by_key(|layout| (layout.header_row, usize::MAX - layout.columns.len()))
    }

    /// As [`Self::find`], for a file that must be a table. `needed` says what its header lacks.
    pub fn of(path: &Path, needed: &str, is_header: impl Fn(&[String]) -> bool) -> Result<Self> {
        let mut start = Vec::new();
        read::open(path)?.take(1 << 20).read_to_end(&mut start).at(path.display())?;
        let problem = if start.starts_with(b"PK") {
            "this is a workbook, not CSV".into()
        } else {
            format!("found no header with {needed}")
        };
        Self::find(&start, is_header).ok_or_else(|| {
            Error::input(problem).at(path.display()).hint("save it as CSV UTF-8 or JSONL, with a header row")
        })
    }

    /// Calls `take` with the rows under the header, a batch at a time.
    pub fn rows(&self, path: &Path, mut take: impl FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        let mut parse = |batch: Batch| {
            let row = |line, bytes: &[u8]| {
                self.row(line, Scrubbed::new(bytes, Scope::Content).into_owned())
                    .at(format_args!("{}: line {line}", path.display()))
            };
            take(batch.map(row).into_iter().collect::<Result<_>>()?)
        };
        let Some(delimiter) = self.delimiter else { return read::each_line_batch(path, parse) };
        let mut names = std::collections::BTreeSet::new();
        if let Some(twin) = self.columns.iter().find(|name| !name.is_empty() && !names.insert(plain_name(name))) {
            return Err(Error::input(format!("{}: two columns are called `{twin}`", path.display()))
                .hint("rename or remove one"));
        }
        let (mut rows, mut record) = (reader(read::open(path)?.take(0), delimiter), csv::ByteRecord::new());
        let (mut batch, mut seen) = (Batch::default(), 0);
        loop {
            rows.get_mut().set_limit(read::PIECE_BYTES_MAX as u64);
            if !rows.read_byte_record(&mut record).map_err(Error::input).at(path.display())? {
                return parse(batch);
            }
            let line = record.position().map_or(0, csv::Position::line);
            let place = format_args!("{}: line {line}", path.display());
            if rows.get_ref().limit() == 0 {
                return Err(read::too_large().at(place));
            }
            seen += usize::from(!is_blank(&record));
            let repeats_header = || record.iter().map(<[u8]>::trim_ascii).eq(self.columns.iter().map(String::as_bytes));
            if seen > self.header_row + 1 && !is_blank(&record) && !repeats_header() {
                batch.push(line, &self.to_json(&record).at(place)?);
            }
            if batch.is_full() {
                parse(std::mem::take(&mut batch))?;
            }
        }
    }

    fn to_json(&self, record: &csv::ByteRecord) -> Result<Vec<u8>> {
        if record.iter().skip(self.columns.len()).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(Error::input(format!(
                "the row has {} cells, and the header {}",
                record.len(),
                self.columns.len()
            ))
            .hint("quote any cell that holds the delimiter"));
        }
        let cell = |bytes| {
            std::str::from_utf8(bytes)
                .map(|text| text.strip_prefix(' ').filter(|_| self.is_spaced).unwrap_or(text))
                .map_err(|_| Error::input("the text is not UTF-8").hint("save the file as \"CSV UTF-8\""))
        };
        let cells = self
            .columns
            .iter()
            .zip(record)
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, bytes)| Ok((name.clone(), Value::from(cell(bytes)?))));
        Ok(json::to_vec(&cells.collect::<Result<Fields>>()?))
    }

    fn row(&self, line: u64, raw: Scrubbed<'static>) -> Result<Row> {
        let Value::Object(members) = raw.value()? else { return Err(Error::input("the line is not a JSON object")) };
        let is_empty = |cell: &Value| {
            cell.is_null() || (self.delimiter.is_some() && cell.as_str().is_some_and(|text| text.trim().is_empty()))
        };
        let cells = members
            .into_iter()
            .filter(|(_, cell)| !is_empty(cell))
            .map(|(name, cell)| (plain_name(&name), cell))
            .collect();
        Ok(Row { line, cells, raw, has_decimal_comma: self.delimiter == Some(b';') })
    }
}

fn reader<R: Read>(bytes: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

fn is_blank(row: &csv::ByteRecord) -> bool {
    row.iter().all(|cell| cell.trim_ascii().is_empty())
}

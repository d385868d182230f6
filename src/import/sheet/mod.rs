//! Tables as people and spreadsheets save them: CSV with any usual delimiter and a title above the header, or JSONL.

mod delimited;
mod quotes;
mod row;

pub use row::{Row, plain_name};

use super::read::{self, Batch, Scrubbed};
use crate::error::{At, Error, Result};
use crate::evidence::json;
use crate::privacy::Scope;
use delimited::Header;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

/// How far into a CSV file its header is looked for.
const START_BYTES: u64 = 1 << 20;

/// A table's columns, and how its rows are written.
#[derive(Clone)]
pub struct Layout {
    /// None for JSONL.
    header: Option<Header>,
    /// As written.
    pub columns: Vec<String>,
}

impl Layout {
    /// None unless the file has columns whose plain names pass `is_header`. In JSONL, any row may add a column.
    pub fn find(path: &Path, is_header: impl Fn(&[String]) -> bool) -> Result<Option<Self>> {
        let passes = |columns: &[String]| is_header(&columns.iter().map(|name| plain_name(name)).collect::<Vec<_>>());
        let start = start_of(path)?;
        if start.trim_ascii_start().starts_with(b"{") {
            let columns = keys_of_all_lines(path)?;
            return Ok(passes(&columns).then_some(Self { header: None, columns }));
        }
        let header = Header::find(&start, passes).at(path.display())?;
        Ok(header.map(|header| Self { columns: header.names.clone(), header: Some(header) }))
    }

    /// As [`Self::find`], for a file that must be a table. `needed` says what its header lacks.
    pub fn of(path: &Path, needed: &str, is_header: impl Fn(&[String]) -> bool) -> Result<Self> {
        if let Some(layout) = Self::find(path, is_header)? {
            return Ok(layout);
        }
        let problem = if start_of(path)?.starts_with(b"PK") {
            "this is a workbook, not CSV".into()
        } else {
            format!("found no header with {needed}")
        };
        Err(Error::input(problem).at(path.display()).hint("save it as CSV UTF-8 or JSONL, with a header row"))
    }

    /// Calls `take` with the rows under the header, a batch at a time.
    pub fn rows(&self, path: &Path, mut take: impl FnMut(Vec<Row>) -> Result<()>) -> Result<()> {
        let delimiter = self.header.as_ref().map(|header| header.delimiter);
        let parse_row = |line, bytes: &[u8]| {
            let raw = Scrubbed::new(bytes, Scope::Content).into_owned();
            Row::new(line, raw, delimiter).at(format_args!("{}: line {line}", path.display()))
        };
        let parse_batch = |batch: Batch| take(batch.map(parse_row).into_iter().collect::<Result<_>>()?);
        match &self.header {
            Some(header) => header.each_row_batch(path, parse_batch),
            None => read::each_line_batch(path, parse_batch),
        }
    }
}

fn start_of(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    let file = std::fs::File::open(path).at(path.display())?;
    read::decoded(file).take(START_BYTES).read_to_end(&mut start).at(path.display())?;
    Ok(start)
}

/// A line that is no JSON object adds nothing here. It is refused when the rows are read.
fn keys_of_all_lines(path: &Path) -> Result<Vec<String>> {
    let mut keys = BTreeSet::new();
    read::each_line_batch(path, |batch| {
        let found = batch.map(|_, line| new_keys(line, &keys).unwrap_or_default());
        keys.extend(found.into_iter().flatten());
        Ok(())
    })?;
    Ok(keys.into_iter().collect())
}

fn new_keys(line: &[u8], known: &BTreeSet<String>) -> jiter::JiterResult<Vec<String>> {
    let line = json::spell_out_lone_surrogates(line);
    let mut parser = jiter::Jiter::new(&line).with_allow_inf_nan();
    let mut found = Vec::new();
    let mut next = parser.next_object()?;
    while let Some(key) = next {
        if !known.contains(key) {
            found.push(key.to_owned());
        }
        parser.next_skip()?;
        next = parser.next_key()?;
    }
    parser.finish()?;
    Ok(found)
}

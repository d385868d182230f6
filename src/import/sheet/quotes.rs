//! Finds a quote that opens a cell and was not closed, which would turn the rows after it into that cell's text.

use super::delimited::Header;
use crate::error::{Error, Result};
use csv::ByteRecord;
use memchr::{memchr, memchr2, memchr2_iter};

const REMEDY: &str = "close the quote; if it is part of the text, double it and put the whole cell in quotes";

/// A cell that begins with a quote.
struct QuotedCell {
    column: usize,
    opens_at: usize,
    closes_at: Option<usize>,
    /// More of the cell's text follows its closing quote, as no CSV writer would have it.
    has_tail: bool,
}

/// Checks one record. `text` is the record as written, and begins on `line`.
pub fn check(text: &[u8], record: &ByteRecord, header: &Header, line: u64) -> Result<()> {
    if memchr(b'"', text).is_none() {
        return Ok(());
    }
    let line_at = |offset: usize| line + line_breaks(&text[..offset]);
    for cell in quoted_cells(text, header.delimiter) {
        let Some(closes_at) = cell.closes_at else { return Err(unclosed(line_at(cell.opens_at))) };
        let inside = &text[cell.opens_at..closes_at];
        let is_stray = if memchr2(b'\n', b'\r', inside).is_some() {
            cell.has_tail || holds_rows(record, cell.column, header)
        } else {
            cell.has_tail && inside.contains(&header.delimiter) && record.len() < header.names.len()
        };
        if is_stray {
            let problem = format!(
                "line {}: a quote opens a cell and is not closed, so it takes in everything up to a quote on line {}",
                line_at(cell.opens_at),
                line_at(closes_at)
            );
            return Err(Error::input(problem).hint(format!("{REMEDY}; if all that is one cell, save it as JSONL")));
        }
    }
    Ok(())
}

pub fn unclosed(line: u64) -> Error {
    Error::input(format!("line {line}: a quote opens a cell and is never closed")).hint(REMEDY)
}

/// The first line that ends inside a quoted cell.
pub fn first_line_left_open(text: &[u8], delimiter: u8) -> Option<u64> {
    let is_open = |line: &[u8]| quoted_cells(line, delimiter).iter().any(|cell| cell.closes_at.is_none());
    let index = text.split(|&byte| byte == b'\n').position(is_open)?;
    Some(index as u64 + 1)
}

/// Counts LF, CRLF and a lone CR.
pub fn line_breaks(text: &[u8]) -> u64 {
    let ends_line = |&at: &usize| text[at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr2_iter(b'\n', b'\r', text).filter(ends_line).count() as u64
}

fn quoted_cells(text: &[u8], delimiter: u8) -> Vec<QuotedCell> {
    let cell_end = |from: usize| memchr(delimiter, &text[from..]).map_or(text.len(), |length| from + length);
    let mut cells = Vec::new();
    let mut column = 0;
    let mut start = 0;
    while start < text.len() {
        let end = if text[start] == b'"' {
            let closes_at = closing_quote(text, start);
            let after = closes_at.map_or(text.len(), |at| at + 1);
            let end = cell_end(after);
            let has_tail = !text[after..end].trim_ascii().is_empty();
            cells.push(QuotedCell { column, opens_at: start, closes_at, has_tail });
            end
        } else {
            cell_end(start)
        };
        column += 1;
        start = end + 1;
    }
    cells
}

fn closing_quote(text: &[u8], opens_at: usize) -> Option<usize> {
    let mut from = opens_at + 1;
    loop {
        let at = from + memchr(b'"', &text[from..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        from = at + 2;
    }
}

/// Whether most lines of a cell read as further rows of the table. Such a cell is valid CSV: only that gives it away.
fn holds_rows(record: &ByteRecord, column: usize, header: &Header) -> bool {
    let width = header.names.len();
    let split = |line| cells_of_line(line, header.delimiter);
    let mut lines = record.get(column).unwrap_or_default().split(|byte| b"\r\n".contains(byte));
    let first_line = split(lines.next().unwrap_or_default());
    // The row in which the quote opened, had its cell ended on that line.
    let Some(cells_after) = width.checked_sub(column + 1).filter(|&after| after < first_line.len()) else {
        return false;
    };
    let mut model: Vec<_> = record.iter().take(column).collect();
    model.push(b"");
    model.extend(&first_line[first_line.len() - cells_after..]);

    let mut lines = lines.filter(|line| !line.is_empty()).peekable();
    let mut rows = 0;
    let mut others = 0;
    while let Some(line) = lines.next() {
        let mut row = split(line);
        if lines.peek().is_none() {
            row.extend(record.iter().skip(column + 1));
        }
        if row.len() == width && could_follow(&model, &row, column, header) {
            model = row;
            rows += 1;
        } else {
            others += 1;
        }
    }
    rows > others
}

fn cells_of_line(line: &[u8], delimiter: u8) -> Vec<&[u8]> {
    line.split(|&byte| byte == delimiter).collect()
}

/// Whether `row` is so like the row above it, outside `text_column`, that chance is no good explanation.
fn could_follow(above: &[&[u8]], row: &[&[u8]], text_column: usize, header: &Header) -> bool {
    // A model that prints a matrix gives lines of bare numbers.
    let is_all_numbers = row.iter().all(|cell| is_number(header.unspaced(cell)));
    let mut signs = 0;
    for (column, (upper, cell)) in above.iter().zip(row).enumerate() {
        let upper = header.unspaced(upper);
        let cell = header.unspaced(cell);
        // Prose has a space after each comma.
        if cell.starts_with(b" ") && header.delimiter != b'\t' {
            return false;
        }
        if column == text_column || upper.is_empty() || cell.is_empty() {
            continue;
        }
        if column == 0 && counts_on(upper, cell) {
            signs += 2;
        } else if is_number(upper) && is_number(cell) {
            signs += u32::from(!is_all_numbers);
        } else if is_number(upper) {
            return false;
        } else if upper == cell {
            signs += 2;
        } else if upper.len() == cell.len() && !cell.contains(&b' ') {
            signs += 1;
        }
    }
    signs >= 2
}

fn is_number(cell: &[u8]) -> bool {
    std::str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok())
}

/// As `10` follows `9`, and `q10` follows `q9`.
fn counts_on(earlier: &[u8], later: &[u8]) -> bool {
    match (numbered(earlier), numbered(later)) {
        (Some((stem, number)), Some((later_stem, next))) => stem == later_stem && number.checked_add(1) == Some(next),
        _ => false,
    }
}

fn numbered(id: &[u8]) -> Option<(&str, u64)> {
    let id = std::str::from_utf8(id).ok()?;
    let stem = id.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((stem, id[stem.len()..].parse().ok()?))
}

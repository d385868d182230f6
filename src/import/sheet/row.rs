//! One row of a table, and its cells as text or numbers.

use crate::error::{Error, Result};
use crate::evidence::{Fields, json};
use crate::import::read::Scrubbed;
use serde_json::Value;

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
    /// `delimiter` is None for a line of JSONL, where an empty string is a value.
    pub(super) fn new(line: u64, raw: Scrubbed<'static>, delimiter: Option<u8>) -> Result<Self> {
        let Value::Object(members) = raw.value()? else { return Err(Error::input("the line is not a JSON object")) };
        let mut cells = Fields::new();
        for (name, cell) in members {
            let is_blank = delimiter.is_some() && cell.as_str().is_some_and(|text| text.trim().is_empty());
            if cell.is_null() || is_blank {
                continue;
            }
            let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase());
            cells.insert(if is_plain { name } else { plain_name(&name) }, cell);
        }
        Ok(Self { line, cells, raw, has_decimal_comma: delimiter == Some(b';') })
    }

    pub fn text(&self, column: &str) -> Option<String> {
        self.cells.get(column).map(|cell| json::text(cell).into_owned())
    }

    /// A number, a percentage, or a word for pass or fail.
    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let Some(cell) = self.cells.get(column) else { return Ok(None) };
        let Some(text) = cell.as_str() else {
            let number = json::number(cell).ok_or_else(|| Error::input(format!("{column} is not a number")))?;
            return Ok(Some(number));
        };
        let text = text.trim().to_lowercase().replace('\u{2212}', "-");
        let scale = if text.ends_with('%') { 0.01 } else { 1.0 };
        let digits = text.strip_suffix('%').unwrap_or(&text).trim_end();
        let number = match digits {
            "true" | "yes" | "pass" | "passed" | "correct" => Some(1.0),
            "false" | "no" | "fail" | "failed" | "incorrect" => Some(0.0),
            "nan" | "n/a" | "na" | "#n/a" | "null" | "none" | "-" => return Ok(None),
            // 1,234 is a thousand in one country and a little over one in another.
            _ if is_grouped(digits, ',') || (self.has_decimal_comma && is_grouped(digits, '.')) => None,
            _ => digits.replacen(',', ".", 1).parse::<f64>().ok(),
        };
        match number {
            Some(number) if number.is_finite() => Ok(Some(number * scale)),
            _ => Err(Error::input(format!("{column} is `{text}`, which is not clearly one number"))
                .hint("write numbers with a decimal point and no thousands separator")),
        }
    }
}

/// Whether `mark` could be a thousands separator in `digits`.
fn is_grouped(digits: &str, mark: char) -> bool {
    let Some((whole, rest)) = digits.rsplit_once(mark) else { return false };
    rest.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
}

/// `Case ID`, `case-id` and `case_id` are one name.
pub fn plain_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '@').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

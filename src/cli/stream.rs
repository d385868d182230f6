//! Standard output for results that may be too long to hold.

use super::screen::json_text;
use crate::error::{Error, Result};
use std::io::{self, ErrorKind::BrokenPipe, Write};

const TEXT_HELD_BYTES: usize = 64 << 10;
/// A JSON result that fails within this many bytes prints only its error, so that there is one value on the output.
const JSON_HELD_BYTES: usize = 4 << 20;

/// Buffered standard output that notes when its reader has gone.
pub struct Stream {
    held: Vec<u8>,
    held_bytes_max: usize,
    is_closed: bool,
}

impl Stream {
    pub fn new() -> Self {
        Self { held: Vec::new(), held_bytes_max: TEXT_HELD_BYTES, is_closed: false }
    }

    /// Writes what is left, and passes on the outcome of whatever wrote here. None if a reader such as `head` has
    /// seen enough, which is no failure.
    pub fn finish<T>(mut self, outcome: Result<T>) -> Result<Option<T>> {
        let flushed = self.flush();
        if self.is_closed {
            return Ok(None);
        }
        let result = outcome?;
        flushed.map_err(|error| Error::environment(error).at("standard output"))?;
        Ok(Some(result))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() >= self.held_bytes_max {
            self.flush()?;
        }
        self.held.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let written = out.write_all(&self.held).and_then(|()| out.flush());
        self.held.clear();
        if written.as_ref().is_err_and(|error| error.kind() == BrokenPipe) {
            self.is_closed = true;
        }
        written
    }
}

/// Prints a JSON array a value at a time.
pub struct JsonArray {
    out: Stream,
    is_empty: bool,
}

impl JsonArray {
    pub fn new() -> Self {
        Self { out: Stream { held_bytes_max: JSON_HELD_BYTES, ..Stream::new() }, is_empty: true }
    }

    pub fn push(&mut self, value: &impl serde::Serialize) -> Result<()> {
        let before = if self.is_empty { '[' } else { ',' };
        self.is_empty = false;
        Ok(write!(self.out, "{before}\n  {}", json_text(value)?.replace('\n', "\n  "))?)
    }

    /// As [`Stream::finish`]. After a failure the array is left open, so that no part passes for the whole.
    pub fn finish<T>(mut self, outcome: Result<T>) -> Result<Option<T>> {
        if outcome.is_err() {
            self.out.held.clear();
        } else if self.is_empty {
            self.out.held.extend_from_slice(b"[]\n");
        } else {
            self.out.held.extend_from_slice(b"\n]\n");
        }
        self.out.finish(outcome)
    }
}

//! Walks a JSON file too large for memory, one member or item at a time.

use super::read::{self, BATCH_BYTES, Batch, PIECE_BYTES_MAX};
use crate::error::{At, Error, Result};
use crate::evidence::json;
use jiter::{Jiter, JiterErrorType, JsonErrorType};
use std::io::Read;
use std::path::{Path, PathBuf};

/// This near the end of the buffer, the parser may have stopped only for want of more bytes.
const LOOKAHEAD_BYTES: usize = 16;

pub struct Walk {
    path: PathBuf,
    reader: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    at: usize,
    /// How many lines lie before the buffer.
    lines_dropped: usize,
    is_at_end: bool,
}

impl Walk {
    pub fn open(path: &Path) -> Result<Self> {
        let reader = Box::new(read::open(path)?);
        Ok(Self { path: path.into(), reader, buffer: Vec::new(), at: 0, lines_dropped: 0, is_at_end: false })
    }

    /// The first byte of whatever comes next.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.at = self.buffer.len() - self.buffer[self.at..].trim_ascii_start().len();
            if self.at < self.buffer.len() || !self.refill()? {
                return Ok(self.buffer.get(self.at).copied());
            }
        }
    }

    /// The bytes of the next whole value.
    pub fn value(&mut self) -> Result<&[u8]> {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.at..];
            let mut parser = Jiter::new(rest).with_allow_inf_nan();
            let (end, problem) = match parser.next_skip() {
                Ok(()) => (parser.current_index(), None),
                Err(error) => (error.index, Some(error.error_type)),
            };
            if let Some(JiterErrorType::JsonError(
                JsonErrorType::LoneLeadingSurrogateInHexEscape | JsonErrorType::UnexpectedEndOfHexEscape,
            )) = problem
                && self.mend_surrogate(end)
            {
                continue;
            }
            // A value that touches the end of the buffer may go on, as `12` goes on to `123`.
            if self.at + end + LOOKAHEAD_BYTES >= self.buffer.len() && self.refill()? {
                continue;
            }
            let start = self.at;
            self.at = (start + end).min(self.buffer.len());
            return match problem {
                None => Ok(&self.buffer[start..self.at]),
                Some(problem) => Err(self.error(problem)),
            };
        }
    }

    /// Calls `member` with each key of an object; it must consume the value, and returns whether to go on.
    pub fn members(&mut self, mut member: impl FnMut(&str, &mut Self) -> Result<bool>) -> Result<()> {
        self.sequence(b'{', b'}', |walk| {
            let key = json::parse::<String>(walk.value()?).map_err(|error| walk.error(error))?;
            walk.expect(b':')?;
            member(&key, walk)
        })
    }

    /// Calls `take` at the value of one key of an object, which it must consume, and passes over the other members.
    pub fn only_member(&mut self, wanted: &str, mut take: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.members(|key, walk| {
            if key == wanted {
                take(walk)?;
            } else {
                walk.skip()?;
            }
            Ok(true)
        })
    }

    /// Calls `take` with the items of an array, numbered from 1. Null counts as empty.
    pub fn batches(&mut self, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        if self.peek()? == Some(b'n') {
            return self.skip();
        }
        let mut batch = Batch::default();
        let mut number = 0;
        self.sequence(b'[', b']', |walk| {
            number += 1;
            batch.push(number, walk.value()?);
            if batch.is_full() {
                take(std::mem::take(&mut batch))?;
            }
            Ok(true)
        })?;
        take(batch)
    }

    /// Calls `take` with the values that follow each other to the end of the file, numbered from 1.
    pub fn values(&mut self, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let mut batch = Batch::default();
        let mut number = 0;
        while self.peek()?.is_some() {
            number += 1;
            batch.push(number, self.value()?);
            if batch.is_full() {
                take(std::mem::take(&mut batch))?;
            }
        }
        take(batch)
    }

    /// Passes over a value, however large an array it is.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            Some(b'[') => self.sequence(b'[', b']', |walk| walk.value().map(|_| true)),
            _ => self.value().map(|_| ()),
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        match self.peek()? {
            Some(_) => Err(self.error("more text after the end of the JSON")),
            None => Ok(()),
        }
    }

    fn sequence(&mut self, open: u8, close: u8, mut step: impl FnMut(&mut Self) -> Result<bool>) -> Result<()> {
        self.expect(open)?;
        if self.peek()? == Some(close) {
            return self.expect(close);
        }
        while step(self)? {
            if self.peek()? == Some(close) {
                return self.expect(close);
            }
            self.expect(b',')?;
        }
        Ok(())
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        match self.peek()? {
            Some(found) if found == byte => self.at += 1,
            Some(_) => return Err(self.error(format_args!("expected `{}`", byte as char))),
            None => return Err(self.error("EOF before the end of the JSON")),
        }
        Ok(())
    }

    /// Spells out the half of a surrogate pair that stopped the parser `offset` bytes into the value.
    fn mend_surrogate(&mut self, offset: usize) -> bool {
        if self.at + offset + LOOKAHEAD_BYTES >= self.buffer.len() && !self.is_at_end {
            return false;
        }
        // A pair may straddle the end of the buffer, so the last bytes wait for the next read.
        let tail = self.buffer[self.at..]
            .iter()
            .rev()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'\\')
            .count();
        let whole = self.at..self.buffer.len() - tail;
        let std::borrow::Cow::Owned(mended) = json::spell_out_lone_surrogates(&self.buffer[whole.clone()]) else {
            return self.refill().unwrap_or(false);
        };
        self.buffer.splice(whole, mended);
        true
    }

    /// Reads as much again as is pending, so that parsing a long value twice stays linear.
    fn refill(&mut self) -> Result<bool> {
        if self.is_at_end {
            return Ok(false);
        }
        self.lines_dropped += memchr::memchr_iter(b'\n', &self.buffer[..self.at]).count();
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() > PIECE_BYTES_MAX {
            return Err(read::too_large().at(self.place()));
        }
        let more = self.buffer.len().clamp(BATCH_BYTES / 8, PIECE_BYTES_MAX / 4);
        self.buffer.reserve(more + 1);
        let count = (&mut self.reader).take(more as u64).read_to_end(&mut self.buffer).at(self.path.display())?;
        self.is_at_end = count < more;
        Ok(true)
    }

    fn place(&self) -> String {
        let line = 1 + self.lines_dropped + memchr::memchr_iter(b'\n', &self.buffer[..self.at]).count();
        format!("{}: line {line}", self.path.display())
    }

    fn error(&self, problem: impl std::fmt::Display) -> Error {
        let is_cut_off = self.is_at_end && self.at + LOOKAHEAD_BYTES >= self.buffer.len();
        let remedy = if is_cut_off {
            "the JSON is cut off: copy the file again, or wait until the harness has written it"
        } else {
            "the file is not valid JSON: copy it again from where the harness wrote it"
        };
        Error::input(problem).at(self.place()).hint(remedy)
    }
}

/// Joins members, each with its value's bytes as received, into one object.
pub fn object(members: &[(String, Vec<u8>)]) -> Vec<u8> {
    let members: Vec<_> = members.iter().map(|(key, value)| [&json::to_vec(key)[..], b": ", value].concat()).collect();
    [&b"{"[..], &members.join(&b", "[..]), b"}"].concat()
}

//! The lines of a JSONL file by key, so that two files can be joined with neither in memory.

use super::read::{self, Scrubbed};
use crate::error::{At, Result};
use crate::evidence::json;
use crate::privacy::Scope;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Lookup {
    path: PathBuf,
    file: std::fs::File,
    /// In order of first appearance.
    pub keys: Vec<String>,
    places: HashMap<String, Vec<Place>>,
}

struct Place {
    line: u64,
    offset: u64,
    length: usize,
}

impl Lookup {
    pub fn of<T: DeserializeOwned>(path: &Path, key: impl Fn(T) -> String) -> Result<Self> {
        let file = std::fs::File::open(path).at(path.display())?;
        let mut keys = Vec::new();
        let mut places = HashMap::<String, Vec<Place>>::new();
        let mut reader = BufReader::new(crate::progress::counted(file.try_clone().at(path.display())?));
        let mut bytes = Vec::new();
        let mut end = 0;
        for line in 1.. {
            let at = format_args!("{}: line {line}", path.display());
            bytes.clear();
            match (&mut reader).take(read::PIECE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut bytes).at(at)? {
                0 => break,
                length if length > read::PIECE_BYTES_MAX => return Err(read::too_large().at(at)),
                length => end += length as u64,
            }
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
            if !text.is_empty() {
                let key = key(json::parse(text).at(at)?);
                if !places.contains_key(&key) {
                    keys.push(key.clone());
                }
                let place = Place { line, offset: end - text.len() as u64, length: text.trim_ascii_end().len() };
                places.entry(key).or_default().push(place);
            }
        }
        Ok(Self { path: path.into(), file, keys, places })
    }

    pub fn has(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    /// The lines under `key`: what they say, and the lines themselves.
    pub fn get<T: DeserializeOwned>(&self, key: &str, scope: Scope) -> Result<(Vec<T>, Vec<Scrubbed<'static>>)> {
        let read = |place: &Place| {
            let at = format_args!("{}: line {}", self.path.display(), place.line);
            let mut bytes = vec![0; place.length];
            self.file.read_exact_at(&mut bytes, place.offset).at(at)?;
            let clean = Scrubbed::new(&bytes, scope).into_owned();
            Ok((clean.parse::<T>().at(at)?, clean))
        };
        self.places.get(key).into_iter().flatten().map(read).collect()
    }
}

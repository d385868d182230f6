//! The files under an argument, each with enough of its start to tell its format.

use super::{Hints, read};
use crate::error::{At, Error, Result};
use crate::evidence::json;
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

const START_BYTES: u64 = 1 << 16;
const EXTENSIONS: [&str; 8] = ["json", "jsonl", "ndjson", "eval", "csv", "tsv", "txt", "log"];

pub struct Files {
    root: PathBuf,
    unclaimed: Vec<File>,
    pub hints: Hints,
}

pub struct File {
    pub path: PathBuf,
    pub start: Vec<u8>,
    /// The keys of the first JSON object, as far as `start` reaches. In an array, those of its first item.
    pub keys: Vec<String>,
    /// The user named this very file, so it must be read or refused, never passed over.
    pub is_named: bool,
}

impl Files {
    pub fn scan(root: &Path, hints: &Hints) -> Result<Self> {
        let is_folder = std::fs::metadata(root).at(root.display()).map_err(|e| e.hint("check the path"))?.is_dir();
        let mut paths = Vec::new();
        let walk = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(is_visible) {
            let entry = entry.map_err(std::io::Error::from).at(root.display())?;
            let is_wanted = hints.only.as_ref().is_none_or(|only| only.contains(entry.path()));
            if entry.file_type().is_file() && is_wanted && (!is_folder || has_data_extension(entry.path())) {
                paths.push(entry.into_path());
            } else if !is_folder {
                return Err(Error::input(format!("{}: not a regular file", root.display()))
                    .hint("save it to a file first, or pipe events to `evl append`"));
            }
        }
        let unclaimed = paths.into_par_iter().map(|path| File::open(path, !is_folder)).collect::<Result<_>>()?;
        Ok(Self { root: root.into(), unclaimed, hints: hints.clone() })
    }

    pub fn unclaimed(&self) -> &[File] {
        &self.unclaimed
    }

    /// Takes the files that pass `test`, so that no other format sees them.
    pub fn claim(&mut self, test: impl Fn(&File) -> bool) -> Vec<File> {
        self.unclaimed.extract_if(.., |file| test(file)).collect()
    }

    pub fn why_nothing(&self) -> Error {
        let problem = match &self.unclaimed[..] {
            [] => "the folder holds no log".into(),
            [file] if file.start.trim_ascii().is_empty() => format!("{} is empty", file.name()),
            [file] if file.start.starts_with(b"{") && (file.start.len() as u64) < START_BYTES => {
                let first_line = file.start.split(|&byte| byte == b'\n').next().unwrap_or_default();
                match json::value(first_line).or_else(|_| json::value(&file.start)) {
                    Ok(_) => {
                        format!("unknown format: JSON with the keys {}", file.keys[..file.keys.len().min(8)].join(", "))
                    }
                    Err(error) => return error.at(file.path.display()),
                }
            }
            [file] if file.start.starts_with(b"[") => "a JSON array; events and tables take one object a line".into(),
            [file] if file.is_named => format!("unknown format, which begins `{}`", file.first_words()),
            files => format!("unknown format in all {} data file(s), such as {}", files.len(), files[0].name()),
        };
        Error::input(problem).at(self.root.display())
    }
}

impl File {
    pub fn open(path: PathBuf, is_named: bool) -> Result<Self> {
        let mut start = Vec::new();
        let file = std::fs::File::open(&path).at(path.display())?;
        read::decoded(file).take(START_BYTES).read_to_end(&mut start).at(path.display())?;
        start.drain(..start.len() - start.trim_ascii_start().len());
        let keys = first_keys(&start);
        Ok(Self { path, start, keys, is_named })
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn first_words(&self) -> String {
        let line = self.start.split(|&byte| byte == b'\n').next().unwrap_or_default();
        crate::words::clip(&crate::privacy::scrub_str(&String::from_utf8_lossy(line)), 40)
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub fn has(&self, keys: &[&str]) -> bool {
        keys.iter().all(|wanted| self.keys.iter().any(|key| key == wanted))
    }

    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.start, text.as_bytes()).is_some()
    }
}

fn is_visible(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn has_data_extension(path: &Path) -> bool {
    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

fn first_keys(start: &[u8]) -> Vec<String> {
    let mut keys = Vec::new();
    let mut parser = jiter::Jiter::new(start.strip_prefix(b"[").unwrap_or(start)).with_allow_inf_nan();
    let mut next = parser.next_object();
    while let Ok(Some(key)) = next {
        keys.push(key.to_owned());
        if parser.next_skip().is_err() {
            break;
        }
        next = parser.next_key();
    }
    keys
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Those of `paths` that are files.
pub fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter(|path| path.is_file()).collect()
}

/// The files directly inside `folder`, in order of name.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).at(folder.display())?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>().at(folder.display())?;
    paths.sort();
    Ok(paths)
}

pub fn list_with_extension(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = list(folder)?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    Ok(paths)
}

/// What decides whether logs of single tasks belong to one run.
pub struct Part<'a> {
    pub path: &'a Path,
    pub model: String,
    pub tasks: Vec<&'a str>,
    /// The id of the harness's invocation, where it has one.
    pub invocation: Option<&'a str>,
}

/// A folder with one log per task of one model is one run. Elsewhere only logs of one invocation go together.
/// Each run comes with the path that stands for it.
pub fn group<T>(logs: Vec<T>, part: impl Fn(&T) -> Part) -> Vec<(PathBuf, Vec<T>)> {
    let mut runs = Vec::new();
    for (folder, logs) in split(logs, |log| folder_of(part(log).path).to_owned()) {
        if is_one_run(&logs, &part) {
            runs.push((folder, logs));
            continue;
        }
        let invocation = |log: &T| {
            let Part { path, model, invocation, .. } = part(log);
            (invocation.map_or_else(|| path.display().to_string(), str::to_owned), model)
        };
        for (_, logs) in split(logs, invocation) {
            if is_one_run(&logs, &part) {
                runs.push((part(&logs[0]).path.to_owned(), logs));
                continue;
            }
            for log in logs {
                runs.push((part(&log).path.to_owned(), vec![log]));
            }
        }
    }
    runs
}

/// Whether the logs are of one model, and no task comes twice.
fn is_one_run<T>(logs: &[T], part: &impl Fn(&T) -> Part) -> bool {
    let mut models = BTreeSet::new();
    let mut seen = BTreeSet::new();
    for Part { model, tasks, .. } in logs.iter().map(part) {
        models.insert(model);
        if !tasks.into_iter().all(|task| seen.insert(task)) {
            return false;
        }
    }
    models.len() <= 1
}

/// Sorts `items` into groups by `key`.
pub fn split<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}

//! Harness files to evidence, one module a format. Formats are told apart by content.

mod batch;
mod emitter;
mod events;
mod every_eval_ever;
mod files;
mod forgelm;
mod harbor;
mod helm;
mod inspect;
mod labels;
mod lm_eval;
mod lookup;
mod notes;
mod olmo_eval;
mod open_model;
mod openai_evals;
mod promptfoo;
mod read;
pub mod sheet;
mod table;
mod trajectory;
mod walk;

pub use events::parse_line;
pub use labels::{guarded, read_labels, sheet_key};
pub use read::{BATCH_BYTES, Lines, decoded, read_text};

use crate::error::{Error, Result};
use crate::evidence::{Detail, Digest, Sink, Source};
use files::Files;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What the user said about files whose layout cannot be recognised.
#[derive(Debug, Clone, Default)]
pub struct Hints {
    /// For a table of cases: the column that holds each field.
    pub columns: BTreeMap<String, String>,
    /// In a folder, look at these files only.
    pub only: Option<std::collections::BTreeSet<PathBuf>>,
}

type Reader = Box<dyn Fn(Detail, &mut Sink) -> Result<()> + Send + Sync>;

/// One run in harness files.
pub struct HarnessRun {
    pub name: String,
    pub format: &'static str,
    pub files: Vec<PathBuf>,
    /// Tells the run from others in the same files.
    pub part: Option<String>,
    /// The file or folder that stands for the run.
    place: PathBuf,
    reader: Reader,
}

type Find = fn(&mut Files) -> Result<Vec<HarnessRun>>;

/// Each takes the files that it recognises.
const FORMATS: &[Find] = &[
    inspect::find,
    events::find,
    promptfoo::find,
    lm_eval::find,
    open_model::find,
    olmo_eval::find,
    forgelm::find,
    helm::find,
    harbor::find,
    trajectory::find,
    openai_evals::find,
    batch::find,
    every_eval_ever::find,
];

/// A harness's folder may hold data sets and notes, so these are not looked for there.
const LOOSE_FORMATS: &[Find] = &[notes::find, table::find];

/// Finds every run in a file or folder.
pub fn find(path: &Path, hints: &Hints) -> Result<Vec<HarnessRun>> {
    let mut files = Files::scan(path, hints)?;
    let mut logs = Vec::new();
    for format in FORMATS {
        logs.extend(format(&mut files).map_err(with_remedy)?);
    }
    let taken: std::collections::BTreeSet<_> =
        logs.iter().flat_map(|log| &log.files).map(|file| files::folder_of(file)).collect();
    files.claim(|file| taken.contains(file.folder()));
    for format in LOOSE_FORMATS {
        logs.extend(format(&mut files).map_err(with_remedy)?);
    }
    if logs.is_empty() {
        let hint = "docs/harnesses.md lists the formats; for a table, name its columns, as in --column case=ID --column score=Mark";
        return Err(files.why_nothing().hint(hint));
    }
    logs.sort_by(|a, b| (&a.place, &a.part).cmp(&(&b.place, &b.part)));
    let is_alone = logs.len() == 1;
    for log in logs.iter_mut().filter(|log| log.name.is_empty()) {
        let within = log.place.strip_prefix(path).ok().filter(|within| !is_alone && !within.as_os_str().is_empty());
        let name = match within {
            Some(within) if log.place.is_dir() => within.display().to_string(),
            Some(within) => within.with_extension("").display().to_string(),
            None => own_name(path),
        };
        log.name = match &log.part {
            Some(part) if !is_alone => format!("{name}/{part}"),
            _ => name,
        };
    }
    Ok(logs)
}

fn with_remedy(error: Error) -> Error {
    if error.fault == crate::error::Fault::Input {
        error.hint("mend the file at that place, or copy it again from the harness")
    } else {
        error
    }
}

fn own_name(path: &Path) -> String {
    let full = path.canonicalize().unwrap_or_else(|_| path.into());
    let name = if full.is_dir() { full.file_name() } else { full.file_stem() };
    name.map_or("run".into(), |name| name.to_string_lossy().into_owned())
}

pub fn select(mut logs: Vec<HarnessRun>, argument: &str, selector: Option<&str>) -> Result<HarnessRun> {
    let place = pick(&logs.iter().map(|log| log.name.as_str()).collect::<Vec<_>>(), argument, selector)?;
    Ok(logs.swap_remove(place))
}

/// Picks one of the runs in `argument`: by its name, its number in the list, or a piece of its name.
pub fn pick(names: &[&str], argument: &str, selector: Option<&str>) -> Result<usize> {
    let wanted = selector.unwrap_or_default();
    let tests: [&dyn Fn(&usize) -> bool; 3] =
        [&|&at| names[at] == wanted, &|&at| (at + 1).to_string() == wanted, &|&at| names[at].contains(wanted)];
    let chosen =
        tests.iter().map(|test| (0..names.len()).filter(test).collect::<Vec<_>>()).find(|found| !found.is_empty());
    if let Some([only]) = chosen.as_deref() {
        return Ok(*only);
    }
    let list: String = names.iter().take(40).enumerate().map(|(at, name)| format!("\n{:>2}  {name}", at + 1)).collect();
    let problem = selector.map_or(String::new(), |wanted| format!(", and `{wanted}` does not name exactly one"));
    Err(Error::input(format!("{argument} holds {} run(s){problem}:{list}", names.len()))
        .hint(format!("pick one by number or name, as in '{argument}#1'")))
}

impl HarnessRun {
    fn new(
        format: &'static str,
        place: &Path,
        files: Vec<PathBuf>,
        reader: impl Fn(Detail, &mut Sink) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: String::new(), format, files, part: None, place: place.into(), reader: Box::new(reader) }
    }

    /// The SHA-256 of each file, as it lies on disk.
    pub fn digests(&self) -> Result<Vec<Digest>> {
        self.files.par_iter().map(|path| Digest::of_file(path)).collect()
    }
}

impl Source for HarnessRun {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        (self.reader)(want, sink).map_err(with_remedy)
    }
}

//! Harness files to evidence, one module a format. Formats are told apart by content.
//!
//! # Adding a format
//!
//! Write one module with a `find`, and give it a row in [`FORMATS`]. `openai_evals.rs` is a short one to start from.
//!
//! 1. `find` takes its files with [`Files::claim`], and returns a [`HarnessRun`] for each run in them. It reads no
//!    more than it needs to tell the runs apart.
//! 2. The run's reader sends a manifest, the trials and a summary through [`emitter::RunEmitter`]. It may be called
//!    several times, and must send the same each time.
//! 3. All bytes come in through [`read::Scrubbed`], which removes secrets: `Scope::Settings` for a header, and
//!    `Scope::Content` for cases. [`read::each_line`] streams JSONL, [`walk::Walk`] one large JSON file, and
//!    [`lookup::Lookup`] joins two files by a key. No header may hold a case's text, or erasing the case would miss it.
//! 4. Each setting goes into its layer. Four fields of the manifest then tell a diagnosis how to read them:
//!
//! | Field | Put in it | Or else |
//! |---|---|---|
//! | `absent_is_default` | layers whose every set value is logged | a setting that one run lacks is unknown |
//! | `sometimes_recorded` | fields in those layers that only some versions log | an upgrade looks like a change |
//! | `stand_ins` | fields that only say where cases or prompts came from | a moved file looks like other cases |
//! | `follows` | for a field, the changes that would explain its own | one cause is told as two |
//!
//! Set `Setting::NotObservable` for what matters and the log cannot show. Grades are checked only if
//! `grade::mapping` knows the harness's scorer, or the manifest lists built-in `evaluator.graders`.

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
mod lenient;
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
mod transcript;
mod values;
mod walk;

pub use events::parse_line;
pub use labels::{guarded, read_labels, sheet_key};
pub use read::{BATCH_BYTES, Lines, decoded, read_text};

use crate::error::{At, Error, Result};
use crate::evidence::{Detail, Digest, Input, Sink, Source};
use files::Files;
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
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
    /// How many runs in the same files come before it.
    ordinal: usize,
    /// The file or folder that stands for the run.
    place: PathBuf,
    reader: Reader,
}

type Find = fn(&mut Files) -> Result<Vec<HarnessRun>>;

/// Each takes the files that it recognises, and later ones never see those. So a format with a narrow test goes before
/// one whose test it would also pass: promptfoo before lm-eval, as both begin with `results`, and Harbor before
/// trajectories, which lie in its trials' folders. A new format goes last, unless an earlier one takes its files.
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

/// A harness's folder may hold data sets and notes, so these are not looked for there. Almost any file may pass for
/// a table, so that comes last of all.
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
        let hint = "docs/harnesses.md lists the formats; for a table, name its columns, \
                    as in --column case=ID --column score=Mark";
        return Err(files.why_nothing().hint(hint));
    }
    logs.sort_by(|a, b| (&a.place, &a.part).cmp(&(&b.place, &b.part)));
    let is_alone = logs.len() == 1;
    let mut runs_of_files = BTreeMap::new();
    for log in &mut logs {
        let earlier = runs_of_files.entry(log.files.first().cloned()).or_insert(0);
        log.ordinal = *earlier;
        *earlier += 1;
        if log.name.is_empty() {
            log.name = default_name(log, path, is_alone);
        }
    }
    Ok(logs)
}

/// A run is called after the argument, or, among several, after its place under it.
fn default_name(log: &HarnessRun, argument: &Path, is_alone: bool) -> String {
    if is_alone {
        return own_name(argument);
    }
    let within = log.place.strip_prefix(argument).unwrap_or(Path::new(""));
    let name = if within.as_os_str().is_empty() {
        own_name(argument)
    } else if log.place.is_dir() {
        within.display().to_string()
    } else {
        within.with_extension("").display().to_string()
    };
    match &log.part {
        Some(part) => format!("{name}/{part}"),
        None => name,
    }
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
    let mut found: Vec<_> = (0..names.len()).filter(|&at| names[at] == wanted).collect();
    if found.is_empty() {
        found = (0..names.len()).filter(|at| (at + 1).to_string() == wanted).collect();
    }
    if found.is_empty() {
        found = (0..names.len()).filter(|&at| names[at].contains(wanted)).collect();
    }
    if let [only] = found[..] {
        return Ok(only);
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
        Self {
            name: String::new(),
            format,
            files,
            part: None,
            ordinal: 0,
            place: place.into(),
            reader: Box::new(reader),
        }
    }

    /// The SHA-256 of each file, as it lies on disk.
    pub fn digests(&self) -> Result<Vec<Digest>> {
        self.files.par_iter().map(|path| Digest::of_file(path)).collect()
    }

    /// How a ledger knows these files again, given their [`Self::digests`]. The digest is the same whatever they are
    /// called and wherever they lie.
    pub fn input(&self, digests: &[Digest]) -> Result<Input> {
        let part = self.part.as_deref().map(str::as_bytes);
        let sorted: std::collections::BTreeSet<_> = digests.iter().collect();
        let mut size = 0;
        let mut places = Vec::new();
        for path in &self.files {
            let file = std::fs::metadata(path).at(path.display())?;
            size += file.len();
            places.push(format!("{} {} {} {}", file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
        }
        places.push(self.ordinal.to_string());
        Ok(Input {
            digest: Digest::of_parts(sorted.into_iter().map(|digest| &digest.0[..]).chain(part)),
            size,
            stamp: Some(Digest::of_parts(places).number()),
        })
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

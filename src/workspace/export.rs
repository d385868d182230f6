//! `export`: a run as events, as a sheet, or in the Every Eval Ever schema.

use super::Workspace;
use super::cases::{Origin, Texts};
use crate::error::{Error, Result};
use crate::evidence::{Case, CaseText, Detail, Event, Item, KeepText, Trial, json};
use crate::import::{guarded, sheet_key};
use crate::{audit, publish, words};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

const SHEET_COLUMNS: [&str; 15] = [
    "task",
    "case",
    "trial",
    "metric",
    "score",
    "status",
    "finish",
    "input",
    "target",
    "output",
    "extracted",
    "reason",
    "label",
    "note",
    "key",
];
/// Spreadsheets refuse a longer cell.
const CELL_BYTES_MAX: usize = 32_000;

/// What an export of events had to leave out.
#[derive(Debug, Clone, Copy)]
pub struct ExportedEvents {
    /// How many records are locked, withheld or erased.
    pub absent: usize,
}

/// What an Every Eval Ever file says that the run does not.
#[derive(Debug, Clone, Default)]
pub struct EveryEvalEverOptions {
    /// Who ran the evaluation. The default is `unknown`.
    pub organization: Option<String>,
}

/// The files that a command wrote.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Written {
    /// Their paths.
    pub files: Vec<PathBuf>,
}

impl Workspace {
    /// Shows `each` the run's events in order, each as one line of JSON without its newline. They are as they were
    /// received, so appending them makes the same run. An error from `each` ends the export.
    pub fn export(&self, run: &str, mut each: impl FnMut(&[u8]) -> Result<()> + Send) -> Result<ExportedEvents> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let source = resolved.source();
        let mut absent = 0;
        source.stream(Detail::WithCalls, &mut |items| {
            for item in items {
                match item.event {
                    Event::Absent { .. } => absent += 1,
                    Event::Raw(_) | Event::Profile(_) | Event::Keyed(_) | Event::Sources(_) => {}
                    _ => each(&named_line(item, source.name())?)?,
                }
            }
            Ok(())
        })?;
        Ok(ExportedEvents { absent })
    }

    /// Writes a row for each trial, with `label` and `note` columns that [`Self::label_from_sheet`] reads back.
    pub fn export_csv(&self, run: &str, out: impl Write) -> Result<()> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let run = resolved.load(KeepText::Everything)?;
        let cases: Vec<_> = run.all_cases().collect();
        let mut texts = Texts::new(Origin::of(&resolved), &cases);
        let mut metrics = HashMap::new();
        let mut sheet = csv::Writer::from_writer(out);
        sheet.write_record(SHEET_COLUMNS).map_err(Error::environment)?;
        for (place, (task, case)) in cases.iter().enumerate() {
            let metric =
                metrics.entry(task).or_insert_with(|| run.metrics(task).into_iter().next().unwrap_or_default());
            let text = texts.get(place)?;
            for trial in &case.trials {
                sheet.write_record(sheet_row(task, case, trial, &metric.name, text)).map_err(Error::environment)?;
            }
        }
        Ok(sheet.flush()?)
    }

    /// Writes the run into `folder`, laid out as an Every Eval Ever data store. All of its text must be at hand.
    pub fn export_every_eval_ever(&self, run: &str, folder: &Path, options: &EveryEvalEverOptions) -> Result<Written> {
        let session = self.session();
        let run = session.resolve(run)?.load(KeepText::Everything)?;
        let organization = options.organization.as_deref().unwrap_or("unknown");
        let files = publish::write_every_eval_ever(&run, &audit::check(&run), organization, folder)?;
        Ok(Written { files: files.into() })
    }
}

/// The event as it was received, under the run's present name.
fn named_line(item: Item, name: &str) -> Result<Vec<u8>> {
    let line = item.line.unwrap_or_else(|| item.event.to_line());
    match Event::run_of(&line)? {
        Some(own) if own == name => Ok(line),
        Some(_) => {
            let mut event = json::value(&line)?;
            event["run"] = name.into();
            Ok(json::to_vec(&event))
        }
        None => {
            let members = line.trim_ascii_start().get(1..).unwrap_or_default();
            Ok([b"{\"run\":", &json::to_vec(&name)[..], b",", members].concat())
        }
    }
}

fn sheet_row(task: &str, case: &Case, trial: &Trial, metric: &str, text: &CaseText) -> [String; SHEET_COLUMNS.len()] {
    let score = trial.grade(metric).and_then(|grade| grade.score).map(|score| score.to_string());
    let status = case.absence.map_or(trial.status.into(), |why| why.name());
    let said = text.trial(trial.number);
    let graded = said.and_then(|said| said.grade(metric));
    let reason = graded.and_then(|grade| grade.reason.as_deref());
    // A case has one label, so it stands on one row.
    let is_first_row = case.trials.first().is_some_and(|first| first.number == trial.number);
    let label = if is_first_row { case.labels.last() } else { None };
    [
        Some(task),
        Some(&case.id),
        Some(&trial.number.to_string()),
        Some(metric),
        score.as_deref(),
        Some(status),
        trial.finish.as_deref(),
        Some(text.asked.shown()),
        text.asked.target.as_deref(),
        said.and_then(|said| said.output.as_deref()),
        graded.and_then(|grade| grade.extracted.as_deref()),
        reason.or(said.and_then(|said| said.error.as_deref())),
        label.map(|label| label.label.name()),
        label.and_then(|label| label.note.as_deref()),
        Some(&sheet_key(task, &case.id)),
    ]
    .map(|cell| cell_text(cell.unwrap_or_default()))
}

/// A sheet is also printed to terminals, so control characters other than newlines and tabs are spelled out.
fn cell_text(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(CELL_BYTES_MAX)];
    let mut lines = Vec::new();
    for line in kept.split('\n') {
        lines.push(line.split('\t').map(words::plain).collect::<Vec<_>>().join("\t"));
    }
    let mut cell = lines.join("\n");
    if kept.len() < text.len() {
        cell.push('…');
    }
    guarded(&cell).into_owned()
}

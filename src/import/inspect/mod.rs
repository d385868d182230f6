//! Inspect logs, as `.eval` (a zip) or `.json`.

mod archive;
mod grades;
mod header;
mod sample;
mod schema;
mod settings;
mod turns;

use super::HarnessRun;
use super::files::{self, File, Files, Part};
use super::read::Scrubbed;
use super::walk::{self, Walk};
use crate::error::{At, Error, Result};
use crate::evidence::{Detail, Event, Item, Sink, Status, json};
use crate::privacy::Scope;
use archive::Archive;
use header::Header;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// The log of one task.
struct TaskLog {
    path: PathBuf,
    archive: Option<Archive>,
    /// The header as received, less the parts that repeat the text of cases.
    raw: Scrubbed<'static>,
    header: Header,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let is_json = |file: &File| file.has(&["version", "status", "eval"]);
    let is_zip = |file: &File| {
        file.name().ends_with(".eval") || (file.start.starts_with(b"PK") && file.mentions("_journal/start.json"))
    };
    let claimed = files.claim(|file| is_json(file) || is_zip(file));
    let logs = claimed.iter().map(|file| TaskLog::open(&file.path, !is_json(file))).collect::<Result<Vec<_>>>()?;
    let runs = files::group(logs, |log| Part {
        path: &log.path,
        model: log.header.eval.model.clone(),
        tasks: vec![&log.header.eval.task],
        invocation: log.header.eval.run_id.as_deref(),
    });
    let mut logs = Vec::new();
    for (place, run) in runs {
        let paths = run.iter().map(|log| log.path.clone()).collect();
        logs.push(HarnessRun::new("inspect", &place, paths, move |want, sink| stream(&run, want, sink)));
    }
    Ok(logs)
}

impl TaskLog {
    fn open(path: &Path, is_zip: bool) -> Result<Self> {
        let mut archive = if is_zip { Some(Archive::open(path)?) } else { None };
        let bytes = match &mut archive {
            Some(archive) => archive.header().at(path.display())?,
            None => json_header(path)?,
        };
        let mut raw = Scrubbed::new(&bytes, Scope::Settings).into_owned();
        let header = raw
            .parse()
            .at(path.display())
            .map_err(|error: Error| error.hint("this is not the header of an Inspect log"))?;
        let mut value = raw.value()?;
        if remove_case_text(&mut value) {
            raw.bytes = json::to_vec(&value).into();
        }
        Ok(Self { path: path.into(), archive, raw, header })
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let context = self.header.context();
        let parse = |clean: Scrubbed| Ok(clean.with_events(sample::events(&clean, &context)?, want));
        let mut has_failed_sample = false;
        let mut send = |samples: Vec<Vec<Item>>| {
            let items: Vec<_> = samples.into_iter().flatten().collect();
            has_failed_sample |=
                items.iter().any(|item| matches!(&item.event, Event::Response(r) if r.status == Status::Error));
            sink(items)
        };
        match &self.archive {
            Some(archive) => archive.samples(&parse, &mut send)?,
            None => {
                let mut walk = Walk::open(&self.path)?;
                walk.only_member("samples", |walk| {
                    walk.batches(|batch| send(batch.parse("sample", parse).at(self.path.display())?))
                })?;
                walk.finish()?;
            }
        }
        let mut closing = self.raw.with_events([], want);
        // An error that no sample holds is nowhere else, and quotes no case.
        if let Some(error) = self.header.error.as_ref().filter(|_| !has_failed_sample) {
            let error = json::to_vec(&serde_json::json!({"error": error}));
            closing.extend(Scrubbed::new(&error, Scope::Content).with_events([], want));
        }
        closing.push(Event::Summary(self.header.summary()).into());
        sink(closing)
    }
}

/// The members of a `.json` log other than its samples.
fn json_header(path: &Path) -> Result<Vec<u8>> {
    let mut members: Vec<(String, Vec<u8>)> = Vec::new();
    Walk::open(path)?.members(|key, walk| {
        match key {
            // Inspect writes the samples last, so that they need not be read for the header.
            "samples" if members.iter().any(|(key, _)| key == "stats") => return Ok(false),
            "samples" | "reductions" => walk.skip()?,
            _ => members.push((key.into(), walk.value()?.to_vec())),
        }
        Ok(true)
    })?;
    Ok(walk::object(&members))
}

/// Reductions repeat each case's answer, and an error may quote its prompt. Returns whether any were there.
fn remove_case_text(header: &mut Value) -> bool {
    let mut has_removed = false;
    for (parent, key) in [("", "reductions"), ("", "samples"), ("", "error"), ("/results", "sample_reductions")] {
        if let Some(Value::Object(members)) = header.pointer_mut(parent) {
            has_removed |= members.remove(key).is_some_and(|value| !value.is_null());
        }
    }
    has_removed
}

fn stream(run: &[TaskLog], want: Detail, sink: &mut Sink) -> Result<()> {
    let manifest = settings::manifest(&run.iter().map(|log| &log.header).collect::<Vec<_>>());
    sink(vec![run[0].raw.item(Event::Manifest(Box::new(manifest)))])?;
    for log in run {
        log.stream(want, sink)?;
    }
    sink(vec![Event::Close.into()])
}

//! evl's own events, one JSON object a line.

use super::HarnessRun;
use super::files::{File, Files};
use super::read::{self, Scrubbed};
use crate::error::{At, Result};
use crate::evidence::{Event, Grade, Item, Sink, json};
use crate::privacy::Scope;
use std::collections::BTreeSet;
use std::path::Path;

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(holds_events) {
        let runs = run_names(&file.path)?;
        let is_alone = runs.len() == 1;
        for run in runs {
            let path = file.path.clone();
            let wanted = run.clone();
            let emit = move |_, sink: &mut Sink| emit(&path, wanted.as_deref(), is_alone, sink);
            logs.push(HarnessRun {
                name: run.as_deref().map(crate::privacy::scrub_str).unwrap_or_default(),
                part: run,
                ..HarnessRun::new("events", &file.path, vec![file.path.clone()], emit)
            });
        }
    }
    Ok(logs)
}

fn holds_events(file: &File) -> bool {
    file.start.starts_with(b"{") && file.has(&["kind"]) && (file.is_named || file.has(&["run"]))
}

/// None stands for the lines that name no run.
fn run_names(path: &Path) -> Result<BTreeSet<Option<String>>> {
    let mut runs = BTreeSet::new();
    read::each_line_batch(path, |batch| {
        for run in batch.map(|number, line| Event::run_of(line).at(format_args!("line {number}"))) {
            runs.insert(run.at(path.display())?);
        }
        Ok(())
    })?;
    Ok(runs)
}

fn emit(path: &Path, run: Option<&str>, is_alone: bool, sink: &mut Sink) -> Result<()> {
    let parse = |number, line: &[u8]| -> Result<Option<Item>> {
        if !is_alone && Event::run_of(line)?.as_deref() != run {
            return Ok(None);
        }
        let (_, item) = parse_line(line).at(format_args!("line {number}"))?;
        Ok(Some(item))
    };
    read::each_line_batch(path, |batch| {
        let parsed = batch.map(parse);
        let mut items = Vec::with_capacity(parsed.len());
        for item in parsed {
            if let Some(item) = item.at(path.display())? {
                items.push(item);
            }
        }
        sink(items)
    })
}

/// One line, with its secrets removed: the run that it names, and the event with the line as received.
pub fn parse_line(line: &[u8]) -> Result<(Option<String>, Item)> {
    let scrubbed = Scrubbed::new(line, Scope::Content);
    let (run, event) = Event::parse(&scrubbed.bytes)?;
    if !has_settings_to_scrub(&event) {
        return Ok((run, with_line(event, scrubbed)));
    }
    // Among settings, a field's name alone can show that it holds a secret.
    let scrubbed = Scrubbed::new(line, Scope::Settings);
    let (run, event) = Event::parse(&scrubbed.bytes)?;
    Ok((run, with_line(event, scrubbed)))
}

/// A case's own words may talk of passwords, so its line is taken for settings only if a setting in it is a secret.
fn has_settings_to_scrub(event: &Event) -> bool {
    let settings = match event {
        Event::Manifest(_) => return true,
        Event::Response(response) => &response.observed,
        Event::Grade(Grade { judge: Some(judge), .. }) => &judge.settings,
        _ => return false,
    };
    !settings.is_empty() && Scrubbed::new(&json::to_vec(settings), Scope::Settings).redacted
}

fn with_line(event: Event, line: Scrubbed) -> Item {
    Item { redacted: line.redacted, line: Some(line.bytes.into_owned()), ..event.into() }
}

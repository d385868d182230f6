//! evl's own events, one JSON object a line.

use super::HarnessRun;
use super::files::Files;
use super::read::{self, Scrubbed};
use crate::error::{At, Result};
use crate::evidence::{Event, Item};
use crate::privacy::Scope;
use std::collections::BTreeSet;

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in
        files.claim(|file| file.start.starts_with(b"{") && file.has(&["kind"]) && (file.is_named || file.has(&["run"])))
    {
        let mut runs = BTreeSet::new();
        read::each_line_batch(&file.path, |batch| {
            let named = batch.map(|number, line| Event::run_of(line).at(format_args!("line {number}")));
            runs.extend(named.into_iter().collect::<Result<Vec<_>>>().at(file.path.display())?);
            Ok(())
        })?;
        let is_alone = runs.len() == 1;
        for run in runs {
            let (path, wanted) = (file.path.clone(), run.clone());
            let log = HarnessRun::new("events", &file.path, vec![file.path.clone()], move |_, sink| {
                read::each_line_batch(&path, |batch| {
                    let parse = |number, line: &[u8]| match is_alone || Event::run_of(line)? == wanted {
                        true => parse_line(line).map(|(_, item)| Some(item)).at(format_args!("line {number}")),
                        false => Ok(None),
                    };
                    sink(
                        batch
                            .map(parse)
                            .into_iter()
                            .filter_map(Result::transpose)
                            .collect::<Result<_>>()
                            .at(path.display())?,
                    )
                })
            });
            logs.push(HarnessRun {
                name: run.as_deref().map(crate::privacy::scrub_str).unwrap_or_default(),
                part: run,
                ..log
            });
        }
    }
    Ok(logs)
}

/// One line, with its secrets removed: the run that it names, and the event with the line as received.
pub fn parse_line(line: &[u8]) -> Result<(Option<String>, Item)> {
    let mut clean = Scrubbed::new(line, Scope::Content);
    let (mut run, mut event) = Event::parse(&clean.bytes)?;
    if matches!(event, Event::Manifest(_)) {
        clean = Scrubbed::new(line, Scope::Settings);
        (run, event) = Event::parse(&clean.bytes)?;
    }
    Ok((run, Item { event, redacted: clean.redacted, line: Some(clean.bytes.into_owned()), case_number: None }))
}

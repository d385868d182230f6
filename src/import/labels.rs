//! Label sheets: what `export --csv` wrote, after a person filled it in.

use super::sheet::{Layout, Row};
use crate::error::{At, Error, Result};
use crate::evidence::{Case, CaseRef, Digest, Label, Run};
use std::collections::HashMap;
use std::path::Path;

/// The surest first.
const CASE_COLUMNS: [&str; 4] = ["key", "case", "case_id", "id"];

/// Names a case in a way that no spreadsheet will turn into a number or a date.
pub fn sheet_key(task: &str, case: &str) -> String {
    format!("k{}", Digest::of_parts([task, case]).short())
}

/// The labels in a sheet for `run`. One bad row refuses them all.
pub fn read_labels(path: &Path, run: &Run) -> Result<Vec<Label>> {
    let is_header = |names: &[String]| {
        names.iter().any(|name| name == "label") && names.iter().any(|name| CASE_COLUMNS.contains(&name.as_str()))
    };
    let layout = Layout::of(path, "the columns `case` and `label`", is_header)?;
    let by_name = cases_by_name(run);
    let mut labels = Vec::new();
    let mut first_seen = HashMap::new();
    layout.rows(path, |rows| {
        for row in rows {
            let place = format_args!("{}: line {}", path.display(), row.line);
            let Some(label) = label(&row, run, &by_name).at(place)? else { continue };
            let case = CaseRef::new(&label.task, &label.case);
            match first_seen.get(&case) {
                None => {
                    first_seen.insert(case, (row.line, label.label));
                    labels.push(label);
                }
                Some((_, first)) if *first == label.label => {}
                Some((line, _)) => {
                    let problem = format!("line {line} gives case {} another label", label.case);
                    return Err(Error::input(problem).at(place).hint("a case has one label; keep one"));
                }
            }
        }
        Ok(())
    })?;
    Ok(labels)
}

/// Each case with its task, under its key, its id and the data set's own id.
type CasesByName<'a> = HashMap<String, Vec<(&'a str, &'a Case)>>;

fn cases_by_name(run: &Run) -> CasesByName<'_> {
    let mut by_name = CasesByName::new();
    for (task, case) in run.all_cases() {
        let mut names = vec![sheet_key(task, &case.id), case.id.clone()];
        if let Some(native) = &case.native_id
            && *native != case.id
        {
            names.push(native.clone());
        }
        for name in names {
            by_name.entry(name).or_default().push((task, case));
        }
    }
    by_name
}

/// None for a row that was left unlabelled.
fn label(row: &Row, run: &Run, by_name: &CasesByName) -> Result<Option<Label>> {
    let note = cell(row, "note").or_else(|| cell(row, "notes"));
    let Some(label) = cell(row, "label") else {
        if note.is_some() {
            return Err(Error::input("the row has a note but no label").hint("add a label, such as `uncertain`"));
        }
        return Ok(None);
    };
    let Some(id) = CASE_COLUMNS.iter().find_map(|column| cell(row, column)) else {
        return Err(Error::input("the row has a label but no case"));
    };
    let task = cell(row, "task");
    let is_key = row.cells.contains_key("key");
    let mut fitting = by_name.get(&id).cloned().unwrap_or_default();
    if let Some(task) = &task
        && !is_key
    {
        fitting.retain(|(own, _)| own == task);
    }
    let (task, case) = match fitting[..] {
        [only] => only,
        [] if is_key => {
            return Err(Error::input(format!("run {} has no case with the key {id}", run.name))
                .hint("is this the sheet of another run?"));
        }
        _ => run.find_case(task.as_deref(), &id)?,
    };
    let label = label.parse().map_err(Error::input)?;
    Ok(Some(Label { task: task.into(), case: case.id.clone(), label, note, by: None }))
}

fn cell(row: &Row, column: &str) -> Option<String> {
    let text = row.text(column)?;
    let text = unguarded(text.trim());
    (!text.is_empty()).then(|| text.into())
}

/// A cell that a spreadsheet would run as a formula gets an apostrophe, which makes it text.
pub fn guarded(text: &str) -> std::borrow::Cow<'_, str> {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || text.starts_with(['\t', '\r']);
    if is_formula && !text.parse::<f64>().is_ok_and(f64::is_finite) { format!("'{text}").into() } else { text.into() }
}

fn unguarded(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| guarded(rest) == text).unwrap_or(text)
}

//! Label sheets: what `export --csv` wrote, after a person filled it in.

use super::sheet::{Layout, Row};
use crate::error::{At, Error, Result};
use crate::evidence::{Case, Digest, Label, Run};
use std::collections::HashMap;
use std::path::Path;

const CASE_COLUMNS: [&str; 4] = ["case", "case_id", "id", "key"];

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
    let mut by_id = HashMap::<String, Vec<(&str, &Case)>>::new();
    for (task, case) in run.all_cases() {
        for name in
            [Some(sheet_key(task, &case.id)), Some(case.id.clone()), case.native_id.clone().filter(|id| *id != case.id)]
                .into_iter()
                .flatten()
        {
            by_id.entry(name).or_default().push((task, case));
        }
    }
    let (mut labels, mut first_lines) = (Vec::<Label>::new(), HashMap::<_, (u64, usize)>::new());
    layout.rows(path, |rows| {
        for row in rows {
            let place = format_args!("{}: line {}", path.display(), row.line);
            let Some(label) = label(&row, run, &by_id).at(place)? else { continue };
            let (line, at) =
                *first_lines.entry((label.task.clone(), label.case.clone())).or_insert((row.line, labels.len()));
            match labels.get(at) {
                None => labels.push(label),
                Some(first) if first.label == label.label => {}
                Some(_) => {
                    return Err(Error::input(format!("line {line} gives case {} another label", label.case))
                        .at(place)
                        .hint("a case has one label; keep one"));
                }
            }
        }
        Ok(())
    })?;
    Ok(labels)
}

fn label(row: &Row, run: &Run, by_id: &HashMap<String, Vec<(&str, &Case)>>) -> Result<Option<Label>> {
    // The apostrophe is the guard that `export` puts before what a spreadsheet would run.
    let cell =
        |name: &str| row.text(name).map(|text| unguarded(text.trim()).to_owned()).filter(|text| !text.is_empty());
    let note = cell("note").or_else(|| cell("notes"));
    let Some(label) = cell("label") else {
        return if note.is_some() {
            Err(Error::input("the row has a note but no label").hint("add a label, such as `uncertain`"))
        } else {
            Ok(None)
        };
    };
    let (task, id) = (
        cell("task"),
        ["key", "case", "case_id", "id"]
            .into_iter()
            .find_map(cell)
            .ok_or_else(|| Error::input("the row has a label but no case"))?,
    );
    let is_key = row.cells.contains_key("key");
    let fitting = by_id
        .get(&id)
        .into_iter()
        .flatten()
        .filter(|(own, _)| is_key || task.as_deref().is_none_or(|task| task == *own));
    let (task, case) = match fitting.collect::<Vec<_>>()[..] {
        [only] => *only,
        [] if is_key => {
            return Err(Error::input(format!("run {} has no case with the key {id}", run.name))
                .hint("is this the sheet of another run?"));
        }
        _ => run.find_case(task.as_deref(), &id)?,
    };
    Ok(Some(Label {
        task: task.into(),
        case: case.id.clone(),
        label: label.parse().map_err(Error::input)?,
        note,
        by: None,
    }))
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

//! Any CSV or JSONL table with a row for each case. Each model in it is a run.

mod columns;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::sheet::{Layout, Row};
use crate::error::{At, Error, Result};
use crate::evidence::{
    CaseRef, Defect, Detail, Digest, Event, Grade, Layer, Manifest, Metric, Response, Sink, Summary, json,
};
use crate::words::count;
use columns::Columns;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use unicode_normalization::UnicodeNormalization;

struct Table {
    path: PathBuf,
    layout: Layout,
    columns: Columns,
    /// Added to each trial's number, for tables that count from 0.
    first_trial: u32,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let (hints, mut logs) = (files.hints.columns.clone(), Vec::new());
    let layout = |file: &File| Layout::find(&file.start, |names| columns::is_header(names, &hints));
    let is_table = |file: &File| file.is_named || !file.name().ends_with(".json");
    for file in files.claim(|file| is_table(file) && (layout(file).is_some() || (file.is_named && !hints.is_empty()))) {
        let layout =
            Layout::of(&file.path, "the columns given with --column", |names| columns::is_header(names, &hints))?;
        let columns = Columns::of(&layout.columns, &hints).at(file.path.display())?;
        let mut table = Table { path: file.path, layout, columns, first_trial: 0 };
        let (mut models, mut counts_from_zero) = (BTreeSet::new(), false);
        let mut spellings = HashMap::new();
        table.each_row(|row| {
            table.require_one_spelling(&row, &mut spellings)?;
            counts_from_zero |= table.whole_number(&row, "trial")? == Some(0);
            models.extend((!table.is_total(&row)).then(|| table.text(&row, "model")));
            Ok(())
        })?;
        if models.is_empty() {
            return Err(Error::input(format!("{}: the table has no rows", table.path.display()))
                .hint("add a row for each case"));
        }
        table.first_trial = counts_from_zero.into();
        let table = Arc::new(table);
        for model in models {
            // Other columns make another run of the same file.
            let part: Vec<_> =
                model.iter().cloned().chain(hints.iter().map(|(field, name)| format!("{field}={name}"))).collect();
            let shared = table.clone();
            let log = HarnessRun::new("table", &table.path, vec![table.path.clone()], move |want, sink| {
                shared.tell(model.as_deref(), want, sink)
            });
            logs.push(HarnessRun { part: Some(part.join(" ")).filter(|part| !part.is_empty()), ..log });
        }
    }
    Ok(logs)
}

impl Table {
    fn each_row(&self, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.layout.rows(&self.path, |rows| {
            rows.into_iter().try_for_each(|row| {
                let line = row.line;
                take(row).at(format_args!("{}: line {line}", self.path.display()))
            })
        })
    }

    fn text(&self, row: &Row, field: &str) -> Option<String> {
        let text = row.text(self.columns.name(field)?)?;
        Some(if ["input", "output", "target", "reason"].contains(&field) { text } else { text.trim().into() })
    }

    fn number(&self, row: &Row, field: &str) -> Result<Option<f64>> {
        self.columns.name(field).map_or(Ok(None), |name| row.number(name))
    }

    fn whole_number(&self, row: &Row, field: &str) -> Result<Option<u32>> {
        match self.number(row, field)? {
            Some(number) if number.fract() != 0.0 || !(0.0..1e9).contains(&number) => {
                Err(Error::input(format!("{field} is not a whole number")))
            }
            number => Ok(number.map(|number| number as u32)),
        }
    }

    /// `Sums` among `sums` would silently become another task.
    fn require_one_spelling(&self, row: &Row, seen: &mut HashMap<(&'static str, String), String>) -> Result<()> {
        for field in ["task", "model", "metric"] {
            let Some(name) = self.text(row, field) else { continue };
            let folded = name.nfkc().collect::<String>().trim_end_matches('.').to_lowercase();
            let first = seen.entry((field, folded)).or_insert_with(|| name.clone());
            if *first != name {
                return Err(Error::input(format!("the {field} {name:?} was spelled {first:?} before"))
                    .hint("spell it one way, or give the two clearly different names"));
            }
        }
        Ok(())
    }

    /// A spreadsheet's closing row, which would otherwise count as a case.
    fn is_total(&self, row: &Row) -> bool {
        let is_word = |text: &str| {
            let word = text.trim().trim_end_matches(':').to_lowercase();
            ["total", "totals", "grand total", "sum", "mean", "average", "overall"].contains(&word.as_str())
        };
        let names_a_case =
            ["case", "input", "prompt"].iter().filter_map(|field| self.text(row, field)).any(|text| !is_word(&text));
        let has_answer = ["output", "target"].iter().any(|field| self.text(row, field).is_some());
        !names_a_case && !has_answer && row.cells.values().filter_map(|cell| cell.as_str()).any(is_word)
    }

    fn tell(&self, model: Option<&str>, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut manifest = Manifest { format: "table".into(), ..Manifest::default() };
        manifest.settings.set(Layer::Model, "id", model);
        manifest
            .metrics
            .extend(self.columns.scores.iter().filter(|_| self.columns.name("metric").is_none()).map(Metric::named));
        let mut teller = RunEmitter::open(manifest, &[], want, sink);
        let (mut answered, mut lines, mut totals, mut position) = (HashSet::new(), HashMap::new(), 0, 0);
        self.each_row(|row| {
            if self.is_total(&row) {
                totals += 1;
                return Ok(());
            } else if self.text(&row, "model").as_deref() != model {
                return Ok(());
            }
            position += 1;
            let (response, grades) = self.trial(&row, position)?;
            let trial = Digest::of_parts([&response.task, &response.case, &response.trial.to_string()]);
            if let Some(earlier) = lines.insert((trial, self.text(&row, "metric")), row.line) {
                return Err(Error::input(format!("the case `{}` is also on line {earlier}", response.case))
                    .hint("remove one, or tell them apart with a `trial` or `task` column"));
            }
            let case = CaseRef { task: response.task.clone(), case: response.case.clone() };
            let response = answered.insert(trial).then(|| Event::Response(Box::new(response)));
            teller.about(&case, response.into_iter().chain(grades.into_iter().map(Event::Grade)), &[row.raw])
        })?;
        let note = (totals > 0).then(|| Defect::Note(format!("{} of totals left out", count(totals, "row"))));
        teller.close(Summary { defects: Vec::from_iter(note), ..Summary::default() })
    }

    fn trial(&self, row: &Row, position: u64) -> Result<(Response, Vec<Grade>)> {
        let text = |field| self.text(row, field);
        // Merged cells leave all but their first row empty.
        let required = |field, default: String| match self.columns.name(field) {
            Some(name) => {
                text(field).ok_or_else(|| Error::input(format!("`{name}` is empty")).hint("fill it in on every row"))
            }
            None => Ok(default),
        };
        required("model", String::new())?;
        let mut response = Response {
            trial: self.whole_number(row, "trial")?.map_or(1, |trial| trial + self.first_trial),
            input: text("input"),
            target: text("target"),
            output: text("output").or(self.columns.name("output").map(|_| String::new())),
            finish: text("finish"),
            group: text("group"),
            latency_ms: self.number(row, "latency_ms")?,
            cost: self.number(row, "cost")?,
            ..Response::new(required("task", "cases".into())?, required("case", position.to_string())?)
        };
        response.usage.input_tokens = self.whole_number(row, "input_tokens")?.map(Into::into);
        response.usage.output_tokens = self.whole_number(row, "output_tokens")?.map(Into::into);
        let cell = |field| row.cells.get(self.columns.name(field)?).cloned();
        cell("prompt").into_iter().for_each(|prompt| response.set_prompt(prompt));
        response.segments.extend(cell("category").map(|category| ("category".into(), category)));
        response.status =
            text("status").and_then(|status| json::typed(&status.to_lowercase().into()).ok()).unwrap_or_default();
        let error = text("error")
            .filter(|error| !["false", "0", "no", "none", "null", "nan", ""].contains(&&*error.to_lowercase()));
        if error.is_some() || response.status == crate::evidence::Status::Error {
            response.fail(error.or(text("reason")).unwrap_or("error".into()));
        }
        let grade = |name: &String| {
            let grade = response.grade(&required("metric", name.clone())?, row.number(name)?);
            Ok(Grade { reason: text("reason"), extracted: text("extracted"), ..grade })
        };
        let grades = self.columns.scores.iter().map(grade).collect::<Result<_>>()?;
        Ok((response, grades))
    }
}

//! Any CSV or JSONL table with a row for each case. Each model in it is a run.

mod columns;
mod status;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::sheet::{Layout, Row};
use crate::error::{At, Error, Result};
use crate::evidence::{
    CaseRef, Defect, Detail, Digest, Event, Grade, Layer, Manifest, Metric, Response, Sink, Status, Summary, json,
};
use crate::words::count;
use columns::{ColumnHints, Columns};
use serde_json::Value;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use unicode_normalization::UnicodeNormalization;

const WORDS_FOR_TOTAL: [&str; 7] = ["total", "totals", "grand total", "sum", "mean", "average", "overall"];
const WORDS_FOR_NO_ERROR: [&str; 7] = ["false", "0", "no", "none", "null", "nan", ""];

struct Table {
    path: PathBuf,
    layout: Layout,
    columns: Columns,
    /// Added to each trial's number, for tables that count from 0.
    first_trial: u32,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let hints = files.hints.columns.clone();
    let mut layouts = BTreeMap::new();
    for file in files.unclaimed() {
        if let Some(layout) = layout_of(file, &hints)? {
            layouts.insert(file.path.clone(), layout);
        }
    }
    files.claim(|file| layouts.contains_key(&file.path));
    let mut logs = Vec::new();
    for (path, layout) in layouts {
        let columns = Columns::of(&layout.columns, &hints).at(path.display())?;
        let mut table = Table { path, layout, columns, first_trial: 0 };
        let models = table.survey()?;
        let table = Arc::new(table);
        for model in models {
            // Other columns make another run of the same file.
            let mut words = Vec::from_iter(model.clone());
            words.extend(hints.iter().map(|(field, name)| format!("{field}={name}")));
            let part = Some(words.join(" ")).filter(|part| !part.is_empty());
            let shared = table.clone();
            let emit = move |want, sink: &mut Sink| shared.emit(model.as_deref(), want, sink);
            logs.push(HarnessRun { part, ..HarnessRun::new("table", &table.path, vec![table.path.clone()], emit) });
        }
    }
    Ok(logs)
}

/// None if the file is no table of cases.
fn layout_of(file: &File, hints: &ColumnHints) -> Result<Option<Layout>> {
    let is_header = |names: &[String]| columns::is_header(names, hints);
    if file.is_named && !hints.is_empty() {
        return Layout::of(&file.path, "the columns given with --column", is_header).map(Some);
    }
    if !file.is_named && file.name().ends_with(".json") {
        return Ok(None);
    }
    Layout::find(&file.path, is_header)
}

impl Table {
    /// Checks every row, notes whether trials count from 0, and returns the models.
    fn survey(&mut self) -> Result<BTreeSet<Option<String>>> {
        let mut models = BTreeSet::new();
        let mut counts_from_zero = false;
        let mut spellings = Spellings::default();
        self.each_row(|row| {
            for field in ["task", "model", "metric"] {
                if let Some(name) = self.cell_text(&row, field) {
                    spellings.require_one(field, name.trim())?;
                }
            }
            counts_from_zero |= self.whole_number(&row, "trial")? == Some(0);
            if !self.is_total(&row) {
                models.insert(self.required(&row, "model")?);
            }
            Ok(())
        })?;
        if models.is_empty() {
            return Err(Error::input("the table has no rows").at(self.path.display()).hint("add a row for each case"));
        }
        self.first_trial = counts_from_zero.into();
        Ok(models)
    }

    fn each_row(&self, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.layout.rows(&self.path, |rows| {
            for row in rows {
                let line = row.line;
                take(row).at(format_args!("{}: line {line}", self.path.display()))?;
            }
            Ok(())
        })
    }

    fn cell<'a>(&self, row: &'a Row, field: &str) -> Option<&'a Value> {
        row.cells.get(self.columns.name(field)?)
    }

    fn cell_text<'a>(&self, row: &'a Row, field: &str) -> Option<Cow<'a, str>> {
        self.cell(row, field).map(json::text)
    }

    /// Names lose the space around them, and free text keeps it.
    fn text(&self, row: &Row, field: &str) -> Option<String> {
        let text = self.cell_text(row, field)?;
        let is_free_text = ["input", "output", "target", "reason"].contains(&field);
        Some(if is_free_text { text.into_owned() } else { text.trim().into() })
    }

    /// A field that every row must give if the table has its column. Merged cells leave all but their first row empty.
    fn required(&self, row: &Row, field: &str) -> Result<Option<String>> {
        let Some(name) = self.columns.name(field) else { return Ok(None) };
        match self.text(row, field) {
            None => Err(Error::input(format!("`{name}` is empty")).hint("fill it in on every row")),
            text => Ok(text),
        }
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

    /// A spreadsheet's closing row, which would otherwise count as a case.
    fn is_total(&self, row: &Row) -> bool {
        if self.cell(row, "output").is_some() || self.cell(row, "target").is_some() {
            return false;
        }
        for field in ["case", "input", "prompt"] {
            if self.cell_text(row, field).is_some_and(|text| !is_word_for_total(&text)) {
                return false;
            }
        }
        row.cells.values().filter_map(Value::as_str).any(is_word_for_total)
    }

    fn emit(&self, model: Option<&str>, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut manifest = Manifest { format: "table".into(), ..Manifest::default() };
        manifest.settings.set(Layer::Model, "id", model);
        if self.columns.name("metric").is_none() {
            manifest.metrics = self.columns.scores.iter().map(Metric::named).collect();
            manifest.no_main_metric = manifest.metrics.len() > 1 && !self.columns.are_scores_named;
        }
        let mut emitter = RunEmitter::open(manifest, &[], want, sink);
        let mut answered = HashSet::new();
        let mut lines = HashMap::new();
        let mut totals = 0;
        let mut position = 0;
        self.each_row(|row| {
            if self.is_total(&row) {
                totals += 1;
                return Ok(());
            }
            if self.text(&row, "model").as_deref() != model {
                return Ok(());
            }
            position += 1;
            let response = self.response(&row, position)?;
            let grades = self.grades(&row, &response)?;
            let trial = Digest::of_parts([&response.task, &response.case, &response.trial.to_string()]);
            if let Some(earlier) = lines.insert((trial, self.text(&row, "metric")), row.line) {
                return Err(Error::input(format!("the case `{}` is also on line {earlier}", response.case))
                    .hint("remove one, or tell them apart with a `trial` or `task` column"));
            }
            if answered.insert(trial) {
                return emitter.trial(response, grades, &[row.raw]);
            }
            let case = CaseRef { task: response.task, case: response.case };
            emitter.about(&case, grades.into_iter().map(Event::Grade), &[row.raw])
        })?;
        let mut summary = Summary::default();
        if totals > 0 {
            summary.defects.push(Defect::Note(format!("{} of totals left out", count(totals, "row"))));
        }
        emitter.close(summary)
    }

    fn response(&self, row: &Row, position: u64) -> Result<Response> {
        let text = |field| self.text(row, field);
        let task = self.required(row, "task")?.unwrap_or_else(|| "cases".into());
        let case = self.required(row, "case")?.unwrap_or_else(|| position.to_string());
        let mut response = Response {
            trial: self.whole_number(row, "trial")?.map_or(1, |trial| trial + self.first_trial),
            input: text("input"),
            target: text("target"),
            output: text("output").or(self.columns.name("output").map(|_| String::new())),
            finish: text("finish"),
            group: text("group"),
            latency_ms: self.number(row, "latency_ms")?,
            cost: self.number(row, "cost")?,
            ..Response::new(task, case)
        };
        response.usage.input_tokens = self.whole_number(row, "input_tokens")?.map(Into::into);
        response.usage.output_tokens = self.whole_number(row, "output_tokens")?.map(Into::into);
        if let Some(prompt) = self.cell(row, "prompt") {
            response.set_prompt(prompt.clone());
        }
        if let Some(category) = self.cell(row, "category") {
            response.segments.insert("category".into(), category.clone());
        }
        if let Some(word) = text("status") {
            let mut is_marked_wrong = false;
            for column in &self.columns.scores {
                is_marked_wrong |= row.number(column)?.is_some_and(|score| score < 1.0);
            }
            response.status = status::read(&word, is_marked_wrong)?;
        }
        let error = text("error").filter(|error| !WORDS_FOR_NO_ERROR.contains(&error.to_lowercase().as_str()));
        if error.is_some() || response.status == Status::Error {
            response.fail(error.or(text("reason")).unwrap_or("error".into()));
        }
        Ok(response)
    }

    fn grades(&self, row: &Row, response: &Response) -> Result<Vec<Grade>> {
        let mut grades = Vec::new();
        for column in &self.columns.scores {
            let metric = self.required(row, "metric")?;
            let grade = response.grade(metric.as_ref().unwrap_or(column), row.number(column)?);
            grades.push(Grade { reason: self.text(row, "reason"), extracted: self.text(row, "extracted"), ..grade });
        }
        Ok(grades)
    }
}

fn is_word_for_total(text: &str) -> bool {
    let word = text.trim().trim_end_matches(':');
    WORDS_FOR_TOTAL.iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// The first spelling of each task, model and metric. `Sums` among `sums` would silently become another task.
#[derive(Default)]
struct Spellings(HashMap<(&'static str, String), String>);

impl Spellings {
    fn require_one(&mut self, field: &'static str, name: &str) -> Result<()> {
        let folded = if name.is_ascii() { name.to_lowercase() } else { name.nfkc().collect::<String>().to_lowercase() };
        let first = self.0.entry((field, folded.trim_end_matches('.').into())).or_insert_with(|| name.into());
        if first != name {
            return Err(Error::input(format!("the {field} {name:?} was spelled {first:?} before"))
                .hint("spell it one way, or give the two clearly different names"));
        }
        Ok(())
    }
}

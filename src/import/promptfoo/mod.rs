//! promptfoo: summaries of versions 1 to 3, and bare rows. Each provider and prompt in a file is a run.

mod judge;
mod row;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::read::{Batch, Scrubbed};
use super::values::{moment, one_or_many};
use super::walk::{self, Walk};
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime};
use crate::evidence::{Detail, Digest, Headline, Manifest, Metric, Setting, Sink, Summary, json};
use crate::privacy::Scope;
use row::{Row, System};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

/// A file, and where each of its rows belongs.
struct Survey {
    path: PathBuf,
    is_bare: bool,
    raw: Option<Scrubbed<'static>>,
    header: Value,
    systems: Vec<Column>,
    /// One for each row, in the file's order.
    seats: Vec<Seat>,
}

#[derive(Clone, Copy, Default)]
struct Seat {
    system: usize,
    case: u64,
    trial: u32,
}

/// A row before it has a seat. Rows sort into the order of their tests.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    test_order: u64,
    row: usize,
    test: Digest,
}

struct Column {
    system: System,
    config: Value,
    cases: u64,
    trials: u32,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(|file| is_bare(file) || is_summary(file)) {
        let survey = Arc::new(Survey::of(file.path.clone(), is_bare(&file))?);
        for (at, column) in survey.systems.iter().enumerate() {
            let shared = survey.clone();
            let log = HarnessRun::new("promptfoo", &file.path, vec![file.path.clone()], move |want, sink| {
                shared.emit(at, want, sink)
            });
            logs.push(HarnessRun {
                part: Some(format!("{}-{}", at + 1, column.system.provider.name().unwrap_or("prompt"))),
                ..log
            });
        }
    }
    Ok(logs)
}

fn is_bare(file: &File) -> bool {
    file.has(&["prompt", "vars", "success"]) || file.has(&["promptIdx", "testCase"])
}

fn is_summary(file: &File) -> bool {
    let is_wrapped = file.keys.first().is_some_and(|key| key == "results") && file.mentions("\"version\"");
    let has_rows = file.mentions("\"vars\"") && file.mentions("\"prompt\"");
    file.has(&["evalId", "results"]) || ((is_wrapped || file.has(&["version", "results"])) && has_rows)
}

/// `openai:chat:smol` is the model `smol`, as other harnesses name it, by way of `openai:chat`.
fn split_provider(id: &str) -> (&str, &str) {
    let Some((_, rest)) = id.split_once(':').filter(|(_, rest)| !rest.starts_with("//")) else { return ("", id) };
    let model = ["chat:", "completion:", "responses:", "messages:"]
        .iter()
        .find_map(|api| rest.strip_prefix(api))
        .unwrap_or(rest);
    (&id[..id.len() - model.len() - 1], model)
}

/// Reads a summary object, and returns it without its rows or any other copy of the cases.
fn read_summary(walk: &mut Walk, depth: u8, rows: &mut dyn FnMut(Batch) -> Result<()>) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    walk.members(|key, walk| {
        match (key, walk.peek()?) {
            ("results", Some(b'[')) => walk.batches(&mut *rows)?,
            ("tests" | "scenarios" | "body" | "traces", _) => walk.skip()?,
            ("results" | "config" | "table", Some(b'{')) if depth < 2 => {
                members.push((key.to_owned(), read_summary(walk, depth + 1, rows)?));
            }
            _ => members.push((key.to_owned(), walk.value()?.to_vec())),
        }
        Ok(true)
    })?;
    Ok(walk::object(&members))
}

impl Survey {
    /// Calls `take` with each row in the file's order, and returns the header.
    fn read(&self, mut take: impl FnMut(Row, Scrubbed) -> Result<()>) -> Result<Option<Vec<u8>>> {
        let mut rows = |batch: Batch| {
            for (row, raw) in batch.typed("row").at(self.path.display())? {
                take(row, raw)?;
            }
            Ok(())
        };
        let mut walk = Walk::open(&self.path)?;
        if self.is_bare {
            walk.values(rows)?;
            return Ok(None);
        }
        let header = read_summary(&mut walk, 0, &mut rows)?;
        walk.finish()?;
        Ok(Some(header))
    }

    fn of(path: PathBuf, is_bare: bool) -> Result<Self> {
        let mut survey = Self { path, is_bare, raw: None, header: Value::Null, systems: Vec::new(), seats: Vec::new() };
        let mut found = BTreeMap::<System, (Value, Vec<Arrival>)>::new();
        let mut first_seen = HashMap::new();
        let mut count = 0;
        let header = survey.read(|row, _| {
            let test = row.test();
            let next = first_seen.len() as u64;
            let order_of_arrival = *first_seen.entry(test).or_insert(next);
            let (_, rows) = found.entry(row.system()).or_insert_with(|| (row.provider_config(), Vec::new()));
            rows.push(Arrival { test_order: row.test_idx.unwrap_or(order_of_arrival), row: count, test });
            count += 1;
            Ok(())
        })?;
        if let Some(header) = header {
            let raw = Scrubbed::new(&header, Scope::Settings).into_owned();
            survey.header = raw.value().at(survey.path.display())?;
            survey.raw = Some(raw);
        }
        survey.seats = vec![Seat::default(); count];
        for (system, (config, rows)) in found {
            survey.add_system(system, config, rows);
        }
        Ok(survey)
    }

    fn add_system(&mut self, system: System, config: Value, mut rows: Vec<Arrival>) {
        rows.sort_unstable();
        let mut times = HashMap::<Digest, u32>::new();
        for row in &rows {
            *times.entry(row.test).or_default() += 1;
        }
        // Repeats leave no mark but their equal content. Uneven copies are separate tests.
        let least = times.values().min().copied().unwrap_or(1);
        let trials = if times.values().all(|&each| each == least) { least } else { 1 };
        let mut last_seats = HashMap::<Digest, Seat>::new();
        for (position, row) in (0..).zip(&rows) {
            let mut seat = Seat { system: self.systems.len(), case: position, trial: 1 };
            if trials > 1 {
                let unseen = Seat { case: last_seats.len() as u64, trial: 0, ..seat };
                let last = last_seats.entry(row.test).or_insert(unseen);
                last.trial += 1;
                seat = *last;
            }
            self.seats[row.row] = seat;
        }
        self.systems.push(Column { system, config, cases: rows.len() as u64 / u64::from(trials), trials });
    }

    fn emit(&self, at: usize, want: Detail, sink: &mut Sink) -> Result<()> {
        let task = self.header["config"]["description"].as_str().filter(|name| !name.is_empty()).unwrap_or("tests");
        let column = &self.systems[at];
        let (scores, rows) = self.headlines(column, task);
        let mut manifest = self.manifest(column);
        manifest.plan.set_size(task, column.cases.max(rows / u64::from(column.trials)));
        let mut emitter = RunEmitter::open(manifest, &Vec::from_iter(&self.raw), want, sink);
        let mut seats = self.seats.iter();
        let default_judge = &self.header["config"]["defaultTest"]["options"]["provider"];
        self.read(|row, raw| match seats.next() {
            Some(&Seat { system, case, trial }) if system == at => {
                let (response, grades) = row.into_trial(task, case, trial, default_judge);
                emitter.trial(response, grades, &[raw])
            }
            _ => Ok(()),
        })?;
        emitter.close(Summary { scores, ..Summary::default() })
    }

    /// What promptfoo counted for the column, and over how many rows.
    fn headlines(&self, column: &Column, task: &str) -> (Vec<Headline>, u64) {
        let summary = self.header.get("results").unwrap_or(&self.header);
        let prompts = summary.get("prompts").unwrap_or(&summary["table"]["head"]["prompts"]);
        let is_own = |prompt: &&Value| {
            let label = prompt.get("label").unwrap_or(&prompt["display"]);
            *label == column.system.prompt && prompt["provider"].as_str() == column.system.provider.name()
        };
        let own =
            column.system.index.and_then(|at| prompts.get(at)).or_else(|| prompts.as_array()?.iter().find(is_own));
        let (counts, names) = match own.and_then(|prompt| prompt.get("metrics")) {
            Some(metrics) => (metrics, ["testPassCount", "testFailCount", "testErrorCount"]),
            None if self.systems.len() == 1 => (&summary["stats"], ["successes", "failures", "errors"]),
            None => return (Vec::new(), 0),
        };
        let rows: f64 = names.iter().filter_map(|name| counts[name].as_f64()).sum();
        let mut headlines = Vec::new();
        for (metric, sum) in [("pass", &counts[names[0]]), ("score", &counts["score"])] {
            if let Some(sum) = sum.as_f64()
                && rows > 0.0
            {
                headlines.push(Headline::new(task, metric, Some(sum / rows)));
            }
        }
        (headlines, rows as u64)
    }

    fn manifest(&self, column: &Column) -> Manifest {
        let mut manifest =
            Manifest { format: "promptfoo".into(), metrics: vec![Metric::named("pass")], ..Manifest::default() };
        manifest.started = moment(&self.header.get("results").unwrap_or(&self.header)["timestamp"]);
        let settings = &mut manifest.settings;
        let config = &self.header["config"];
        let provider = &column.system.provider;
        let listed = one_or_many(&config["providers"]);
        let id_of = |entry: &Value| entry.get("id").unwrap_or(entry).as_str().map(str::to_owned);
        let is_own = |entry: &&Value| id_of(entry) == provider.id && entry["label"].as_str() == provider.label();
        let entry = match &listed.iter().filter(is_own).collect::<Vec<_>>()[..] {
            [only] => Some(*only),
            _ => listed.first().filter(|entry| listed.len() == 1 && provider.id.is_none() && !entry.is_null()),
        };
        if let Some(id) = provider.id.clone().or_else(|| id_of(entry?)) {
            let (route, model) = split_provider(&id);
            settings.set(Model, "id", model);
            settings.set(Model, "route", route);
        }
        settings.set(Model, "revision", Setting::NotObservable);
        let options = column.config.as_object().or_else(|| entry?["config"].as_object());
        for (name, value) in options.into_iter().flatten() {
            match name.as_str() {
                "basePath" | "apiKey" | "apiKeyEnvar" => {}
                "apiBaseUrl" | "apiHost" | "url" => settings.set_circumstance("endpoint", value.clone()),
                "headers" | "organization" | "region" => settings.set_circumstance(name, value.clone()),
                "tools" | "functions" | "tool_choice" | "instructions" => settings.set(Messages, name, value.clone()),
                "model" => settings.set(Model, "requested", value.clone()),
                "maxRetries" | "timeoutMs" => settings.set(Runtime, name, value.clone()),
                _ => settings.set(Decoding, name, value.clone()),
            }
        }
        let grading = &config["defaultTest"]["options"];
        for (field, name) in [("judge", "provider"), ("rubric", "rubricPrompt"), ("transform", "transform")] {
            settings.set(Evaluator, field, grading[name].clone());
        }
        let about = &self.header["metadata"];
        settings.set_circumstance("harness_version", about["promptfooVersion"].clone());
        if let Some(arch) = about.get("arch") {
            settings.set_circumstance("hardware", format!("{} {}", json::text(&about["platform"]), json::text(arch)));
        }
        settings.set_circumstance("concurrency", self.header["runtimeOptions"]["maxConcurrency"].clone());
        settings.set_circumstance("trials", column.trials);
        if entry.is_some() || options.is_some() {
            manifest.absent_is_default.insert(Decoding);
        }
        if config.is_object() {
            manifest.absent_is_default.insert(Evaluator);
        }
        manifest
    }
}

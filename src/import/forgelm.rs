//! ForgeLM: `benchmark_results.json`, and the hash-chained `audit_log.jsonl` above it.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::read::{self, Scrubbed};
use crate::error::{At, Error, Result};
use crate::evidence::{Defect, Detail, Digest, Headline, Layer, Manifest, Sink, Suite, Summary, TaskSpec, json};
use crate::privacy::Scope;
use crate::words::{count, some_of};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const AUDIT_LOG: &str = "audit_log.jsonl";
const RESULTS: &str = "benchmark_results.json";
const BENCHMARK_EVENT: &str = "benchmark.evaluation_completed";

/// The results file, and the audit event that repeats part of it.
#[derive(Deserialize, Default)]
#[serde(default)]
struct Benchmark {
    tasks: Option<Vec<String>>,
    scores: BTreeMap<String, Value>,
    #[serde(alias = "average")]
    average_score: Value,
    passed: bool,
    num_fewshot: Value,
    limit: Value,
}

#[derive(Deserialize)]
struct Line {
    run_id: String,
    event: String,
    prev_hash: Option<String>,
    model: Option<Value>,
}

struct Entry {
    number: u64,
    line: Line,
    raw: Scrubbed<'static>,
}

#[derive(Default)]
struct Audit {
    entries: Vec<Entry>,
    defects: Vec<Defect>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut folders = BTreeMap::<PathBuf, [PathBuf; 2]>::new();
    for file in files.claim(|file| file.has(&["run_id", "event", "prev_hash"])) {
        let beside = files::existing([file.folder().join(RESULTS)]).pop();
        let results = beside.unwrap_or_else(|| file.folder().join("benchmark").join(RESULTS));
        folders.insert(file.folder().into(), [results, file.path]);
    }
    for file in files.claim(|file| file.has(&["tasks", "scores", "average_score", "passed"])) {
        let is_nested = file.folder().canonicalize().is_ok_and(|folder| folder.ends_with("benchmark"));
        let above =
            file.folder().parent().filter(|above| above.is_dir()).map_or(file.folder().join(".."), Path::to_owned);
        let folder = if is_nested { above } else { file.folder().into() };
        let log = folder.join(AUDIT_LOG);
        folders.entry(folder).or_insert([file.path, log]);
    }
    let mut logs = Vec::new();
    for (folder, [results, log]) in folders {
        let audit = std::sync::Arc::new(Audit::read(&log)?);
        let mut runs: Vec<_> = audit.events(BENCHMARK_EVENT).map(|entry| Some(entry.line.run_id.clone())).collect();
        runs.dedup();
        if runs.is_empty() && !results.is_file() {
            return Err(Error::input(format!("{}: this ForgeLM log records no benchmark", log.display()))
                .hint("turn on ForgeLM's benchmark, or import another run"));
        }
        if runs.is_empty() {
            runs.push(None);
        }
        let last = runs.len() - 1;
        let sources = files::existing([results.clone(), log.clone(), first_line_pin(&log)]);
        for (at, run) in runs.into_iter().enumerate() {
            // Each run overwrites the results file, so it speaks for the last one only.
            let results = Some(results.clone()).filter(|path| at == last && path.is_file());
            let audit = audit.clone();
            let part = if last > 0 { run.clone() } else { None };
            let emit = move |want, sink: &mut Sink| emit(&audit, run.as_deref(), results.as_deref(), want, sink);
            logs.push(HarnessRun { part, ..HarnessRun::new("forgelm", &folder, sources.clone(), emit) });
        }
    }
    Ok(logs)
}

fn first_line_pin(log: &Path) -> PathBuf {
    log.with_added_extension("manifest.json")
}

impl Audit {
    fn read(path: &Path) -> Result<Self> {
        let mut audit = Self::default();
        if !path.is_file() {
            return Ok(audit);
        }
        let mut hashes = vec!["genesis".to_owned()];
        let mut broken = None;
        read::each_line_batch(path, |batch| {
            let lines =
                batch.map(|number, line| (number, Digest::of(line), Scrubbed::new(line, Scope::Settings).into_owned()));
            for (number, digest, raw) in lines {
                let line: Line = raw.parse().at(format_args!("{}: line {number}", path.display()))?;
                if broken.is_none() && line.prev_hash.as_ref() != hashes.last() {
                    broken = Some(number);
                }
                hashes.push(digest.to_string());
                audit.entries.push(Entry { number, line, raw });
            }
            Ok(())
        })?;
        let pin_path = first_line_pin(path);
        let mut is_replaced = false;
        if pin_path.is_file() {
            let pin = Scrubbed::file(&pin_path, Scope::Content)?.value().at(pin_path.display())?;
            is_replaced = pin["first_entry_sha256"].as_str() != hashes.get(1).map(String::as_str);
        }
        audit.defects.push(match broken {
            Some(line) => Defect::Evidence(format!("the hash chain of the audit log breaks at line {line}")),
            None if is_replaced => Defect::Evidence("the audit log does not begin as its manifest says".into()),
            None => Defect::Note(format!(
                "the audit log's hash chain holds over {}; nothing pins its last line, and no HMAC was checked",
                count(audit.entries.len(), "line")
            )),
        });
        Ok(audit)
    }

    fn events(&self, name: &str) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.line.event == name)
    }
}

fn emit(audit: &Audit, run: Option<&str>, results: Option<&Path>, want: Detail, sink: &mut Sink) -> Result<()> {
    let is_own = |entry: &&Entry| run.is_none_or(|run| entry.line.run_id == run);
    let event = audit.events(BENCHMARK_EVENT).rfind(is_own);
    let mut benchmark: Benchmark = match event {
        Some(Entry { number, raw, .. }) => raw.parse().at(format_args!("line {number}"))?,
        None => Benchmark::default(),
    };
    let mut summary = Summary { defects: audit.defects.clone(), ..Summary::default() };
    let mut manifest = Manifest { format: "forgelm".into(), ..Manifest::default() };
    let mut results_raw = None;
    if let Some(path) = results {
        let raw = Scrubbed::file(path, Scope::Settings)?;
        let saved: Benchmark = raw.parse().at(path.display())?;
        if event.is_some() && saved.outcome() != benchmark.outcome() {
            summary.defects.push(Defect::Evidence(format!("{RESULTS} disagrees with the audit log")));
        }
        benchmark = saved;
        results_raw = Some(raw);
        manifest.absent_is_default = [Layer::Messages, Layer::Task].into();
    }
    summary.defects.extend(benchmark.faults());

    let entries: Vec<_> = audit.entries.iter().filter(is_own).collect();
    manifest.settings.set(Layer::Model, "id", entries.iter().find_map(|entry| entry.line.model.clone()));
    manifest.settings.set(Layer::Messages, "num_fewshot", benchmark.num_fewshot.clone());
    manifest.settings.set(Layer::Task, "limit", benchmark.limit.clone());
    let members = benchmark.tasks.clone().unwrap_or_else(|| benchmark.scores.keys().cloned().collect());
    manifest.tasks = members.iter().map(|task| (task.clone(), TaskSpec::default())).collect();
    manifest.suites.insert("average".into(), Suite { members, ..Suite::default() });
    for (task, score) in &benchmark.scores {
        summary.scores.push(Headline::new(task, "score", json::number(score)));
    }
    // With no scores ForgeLM writes 0.0, which is no score.
    let average = if benchmark.scores.is_empty() { None } else { json::number(&benchmark.average_score) };
    summary.scores.push(Headline::new("average", "score", average));
    let headers: Vec<_> = results_raw.iter().chain(entries.iter().map(|entry| &entry.raw)).collect();
    RunEmitter::open(manifest, &headers, want, sink).close(summary)
}

impl Benchmark {
    fn outcome(&self) -> (&BTreeMap<String, Value>, &Value, bool) {
        (&self.scores, &self.average_score, self.passed)
    }

    fn faults(&self) -> Vec<Defect> {
        let Some(tasks) = &self.tasks else {
            return vec![Defect::Note("the configured tasks are not recorded, so a dropped one cannot be seen".into())];
        };
        let configured = BTreeSet::from_iter(tasks);
        let scored = BTreeSet::from_iter(self.scores.keys());
        let verdict = format!("the recorded `passed: {}`", self.passed);
        let mut faults = Vec::new();
        let dropped = some_of(configured.difference(&scored));
        if !dropped.is_empty() {
            faults.push(Defect::Contract(format!("{verdict} leaves out the configured task {dropped}")));
        }
        let extra = some_of(scored.difference(&configured));
        if !extra.is_empty() {
            faults.push(Defect::Contract(format!(
                "{verdict} averages in rows that were not configured, such as a group's subtasks: {extra}"
            )));
        }
        faults
    }
}

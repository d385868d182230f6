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

#[derive(Default)]
struct Audit {
    /// Each with its number and its own bytes.
    lines: Vec<(u64, Line, Scrubbed<'static>)>,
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
        let mut runs: Vec<_> = audit.events(BENCHMARK_EVENT).map(|(_, line, _)| Some(line.run_id.clone())).collect();
        runs.dedup();
        if runs.is_empty() && !results.is_file() {
            return Err(Error::input(format!("{}: this ForgeLM log records no benchmark", log.display()))
                .hint("turn on ForgeLM's benchmark, or import another run"));
        }
        runs.extend(runs.is_empty().then_some(None));
        let (last, sources) = (runs.len() - 1, files::existing([results.clone(), log.clone(), first_line_pin(&log)]));
        for (at, run) in runs.into_iter().enumerate() {
            // Each run overwrites the results file, so it speaks for the last one only.
            let results = Some(results.clone()).filter(|path| at == last && path.is_file());
            let (audit, part) = (audit.clone(), run.clone());
            let tell = move |want, sink: &mut Sink| tell(&audit, run.as_deref(), results.as_deref(), want, sink);
            logs.push(HarnessRun {
                part: part.filter(|_| last > 0),
                ..HarnessRun::new("forgelm", &folder, sources.clone(), tell)
            });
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
        let (mut hashes, mut broken) = (vec!["genesis".to_owned()], None);
        read::each_line_batch(path, |batch| {
            let lines =
                batch.map(|number, line| (number, Digest::of(line), Scrubbed::new(line, Scope::Settings).into_owned()));
            for (number, digest, raw) in lines {
                let line: Line = raw.parse().at(format_args!("{}: line {number}", path.display()))?;
                broken = broken.or((line.prev_hash.as_ref() != hashes.last()).then_some(number));
                hashes.push(digest.to_string());
                audit.lines.push((number, line, raw));
            }
            Ok(())
        })?;
        let pin = files::existing([first_line_pin(path)]).pop();
        let pin = pin.map(|path| Scrubbed::file(&path, Scope::Content)?.value().at(path.display())).transpose()?;
        let is_replaced =
            pin.is_some_and(|pin| pin["first_entry_sha256"].as_str() != hashes.get(1).map(|hash| &**hash));
        audit.defects.push(match broken {
            Some(line) => Defect::Evidence(format!("the hash chain of the audit log breaks at line {line}")),
            None if is_replaced => Defect::Evidence("the audit log does not begin as its manifest says".into()),
            None => Defect::Note(format!(
                "the audit log's hash chain holds over {}; nothing pins its last line, and no HMAC was checked",
                count(audit.lines.len(), "line")
            )),
        });
        Ok(audit)
    }

    fn events(&self, name: &str) -> impl DoubleEndedIterator<Item = &(u64, Line, Scrubbed<'static>)> {
        self.lines.iter().filter(move |(_, line, _)| line.event == name)
    }
}

fn tell(audit: &Audit, run: Option<&str>, results: Option<&Path>, want: Detail, sink: &mut Sink) -> Result<()> {
    let is_own = |(_, line, _): &&(u64, Line, Scrubbed)| run.is_none_or(|run| line.run_id == run);
    let event = audit.events(BENCHMARK_EVENT).rfind(is_own);
    let audited = event.map(|(line, _, raw)| raw.parse::<Benchmark>().at(format_args!("line {line}"))).transpose()?;
    let raw = results.map(|path| Scrubbed::file(path, Scope::Settings)).transpose()?;
    let saved = raw.as_ref().zip(results).map(|(raw, path)| raw.parse::<Benchmark>().at(path.display())).transpose()?;
    let mut defects = audit.defects.clone();
    if saved.as_ref().zip(audited.as_ref()).is_some_and(|(saved, audited)| saved.outcome() != audited.outcome()) {
        defects.push(Defect::Evidence(format!("{RESULTS} disagrees with the audit log")));
    }
    let benchmark = saved.or(audited).unwrap_or_default();
    defects.extend(benchmark.faults());

    let mut manifest = Manifest { format: "forgelm".into(), ..Manifest::default() };
    let model = audit.lines.iter().filter(is_own).find_map(|(_, line, _)| line.model.clone());
    manifest.settings.set(Layer::Model, "id", model);
    manifest.settings.set(Layer::Messages, "num_fewshot", benchmark.num_fewshot.clone());
    manifest.settings.set(Layer::Task, "limit", benchmark.limit.clone());
    manifest.absent_is_default.extend(raw.iter().flat_map(|_| [Layer::Messages, Layer::Task]));
    let members = benchmark.tasks.clone().unwrap_or_else(|| benchmark.scores.keys().cloned().collect());
    manifest.tasks.extend(members.iter().map(|task| (task.clone(), TaskSpec::default())));
    manifest.suites.insert("average".into(), Suite { members, ..Suite::default() });
    let scores = benchmark.scores.iter().map(|(task, score)| Headline::new(task, "score", json::number(score)));
    // With no scores ForgeLM writes 0.0, which is no score.
    let average = json::number(&benchmark.average_score).filter(|_| !benchmark.scores.is_empty());
    let scores = scores.chain([Headline::new("average", "score", average)]).collect();
    let headers: Vec<_> = raw.iter().chain(audit.lines.iter().filter(is_own).map(|(_, _, raw)| raw)).collect();
    RunEmitter::open(manifest, &headers, want, sink).close(Summary { scores, defects, unfinished: None })
}

impl Benchmark {
    fn outcome(&self) -> (&BTreeMap<String, Value>, &Value, bool) {
        (&self.scores, &self.average_score, self.passed)
    }

    fn faults(&self) -> Vec<Defect> {
        let Some(tasks) = &self.tasks else {
            return vec![Defect::Note("the configured tasks are not recorded, so a dropped one cannot be seen".into())];
        };
        let (configured, scored) = (BTreeSet::from_iter(tasks), BTreeSet::from_iter(self.scores.keys()));
        let (dropped, extra) = (some_of(configured.difference(&scored)), some_of(scored.difference(&configured)));
        let verdict = format!("the recorded `passed: {}`", self.passed);
        let faults = [
            (!dropped.is_empty()).then(|| format!("{verdict} leaves out the configured task {dropped}")),
            (!extra.is_empty()).then(|| {
                format!("{verdict} averages in rows that were not configured, such as a group's subtasks: {extra}")
            }),
        ];
        faults.into_iter().flatten().map(Defect::Contract).collect()
    }
}

//! olmo-eval: `metrics.json`, with a file of predictions and one of requests for each task.

mod cases;
mod settings;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::read::Scrubbed;
use super::values::members;
use crate::error::{At, Result};
use crate::evidence::{Defect, Detail, Fields, Headline, Layer, Manifest, Sink, Suite, SuiteRule, Summary, json};
use crate::privacy::Scope;
use crate::words::{count, some_of};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// By metric, then by scorer.
type Scores = BTreeMap<String, BTreeMap<String, Value>>;

#[derive(Deserialize)]
struct Metrics {
    config: Value,
    tasks: Vec<TaskEntry>,
    #[serde(default)]
    summary: Value,
    #[serde(default)]
    errors: Vec<Value>,
}

#[derive(Deserialize)]
struct TaskEntry {
    task: String,
    model: Option<String>,
    metrics: Scores,
    num_instances: Option<u64>,
    primary_metric: Option<String>,
    config: Option<Fields>,
    task_hash: Option<String>,
}

/// One model's share of a metrics file.
struct Share {
    raw: Scrubbed<'static>,
    config: Value,
    summary: Value,
    errors: Vec<Value>,
    tasks: Vec<Task>,
}

struct Task {
    /// Without its variants, unless they are all that tells two tasks apart.
    name: String,
    entry: TaskEntry,
    predictions: Option<PathBuf>,
    requests: Option<PathBuf>,
}

/// The files of one kind by task and hash, each with its model's folder. All names are reduced to [`letters`].
type CaseFiles = BTreeMap<String, Vec<(String, PathBuf)>>;

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(|file| file.has(&["timestamp", "config", "tasks"]) && file.mentions("\"num_instances\"")) {
        let raw = Scrubbed::file(&file.path, Scope::Settings)?;
        let Metrics { config, tasks, summary, errors } = raw.parse().at(file.path.display())?;
        let predictions = case_files(file.folder(), "predictions")?;
        let requests = case_files(file.folder(), "requests")?;
        let by_model = files::split(tasks, |task| task.model.clone());
        let is_alone = by_model.len() == 1;
        for (model, entries) in by_model {
            let own_part = |whole: &Value| model.as_ref().map_or(whole, |model| &whole[model]).clone();
            let is_own_error =
                |error: &&Value| is_alone || error["model"].as_str().is_none_or(|own| Some(own) == model.as_deref());
            let by_base = files::split(entries.iter().map(TaskEntry::base_name), String::clone);
            let mut tasks = Vec::new();
            for entry in entries {
                let base = entry.base_name();
                tasks.push(Task {
                    name: if by_base[&base].len() == 1 { base } else { entry.task.clone() },
                    predictions: entry.file_among(&predictions, is_alone),
                    requests: entry.file_among(&requests, is_alone),
                    entry,
                });
            }
            let mut sources = vec![file.path.clone()];
            sources.extend(tasks.iter().flat_map(|task| [&task.predictions, &task.requests]).flatten().cloned());
            let share = Share {
                raw: raw.clone(),
                config: own_part(config.get("models").unwrap_or(&config)),
                summary: own_part(&summary),
                errors: errors.iter().filter(is_own_error).cloned().collect(),
                tasks,
            };
            let log = HarnessRun::new("olmo-eval", file.folder(), sources, move |want, sink| share.emit(want, sink));
            logs.push(HarnessRun { part: model, ..log });
        }
    }
    Ok(logs)
}

impl TaskEntry {
    fn base_name(&self) -> String {
        self.task.split(':').next().unwrap_or_default().to_owned()
    }

    /// A file is named after its task and the end of the task's hash. With one model, any model's folder will do.
    fn file_among(&self, found: &CaseFiles, is_only_model: bool) -> Option<PathBuf> {
        let hash = self.task_hash.as_deref().unwrap_or_default();
        let hash_end = hash.get(hash.len().saturating_sub(6)..).unwrap_or_default();
        let named = found.get(&letters(&format!("{}{hash_end}", self.task)))?;
        let model = self.model.as_deref().map(letters);
        let (_, path) = named.iter().find(|(folder, _)| is_only_model || Some(folder) == model.as_ref())?;
        Some(path.clone())
    }
}

/// The harness replaces punctuation in file names, so names are compared without it.
fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).collect()
}

fn case_files(folder: &Path, kind: &str) -> Result<CaseFiles> {
    let mut found = CaseFiles::new();
    let folder = folder.join(kind);
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let models = if folder.is_dir() { files::list(&folder)? } else { Vec::new() };
    for model in models.iter().filter(|model| model.is_dir()) {
        for path in files::list(model)? {
            if let Some(stem) = name(&path).strip_suffix(&format!("-{kind}.jsonl")) {
                found.entry(letters(stem)).or_default().push((letters(&name(model)), path));
            }
        }
    }
    Ok(found)
}

/// Each score under the name `metric:scorer`.
fn flat(scores: &Scores) -> impl Iterator<Item = (String, Option<f64>)> {
    scores.iter().flat_map(|(metric, by)| {
        by.iter().map(move |(scorer, score)| (format!("{metric}:{scorer}"), json::number(score)))
    })
}

impl Share {
    fn emit(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut manifest = self.manifest();
        let mut summary = Summary::default();
        for Task { name, entry, .. } in &self.tasks {
            for (metric, score) in flat(&entry.metrics) {
                summary.scores.push(Headline { cases: entry.num_instances, ..Headline::new(name, &metric, score) });
            }
        }
        self.add_suites(&mut manifest, &mut summary);
        if !self.errors.is_empty() {
            let tasks = some_of(self.errors.iter().filter_map(|error| error["task"].as_str()));
            let place = if tasks.is_empty() { tasks } else { format!(" in {tasks}") };
            let errors = count(self.errors.len(), "error");
            let problem = format!("the harness reports {errors}{place}; its suites skip such tasks");
            summary.defects.push(Defect::Execution(problem));
        }
        let mut emitter = RunEmitter::open(manifest, &[&self.raw], want, sink);
        let mut crashed = 0;
        for task in &self.tasks {
            crashed += cases::emit(task, &mut emitter)?;
        }
        if crashed > 0 {
            summary.defects.push(Defect::Contract(format!("a scorer crashed on {}", count(crashed, "case"))));
        }
        emitter.close(summary)
    }

    /// The file lists no suite's members. All tasks are taken to be, where their mean is the suite's score.
    fn add_suites(&self, manifest: &mut Manifest, summary: &mut Summary) {
        let main_scores = self.tasks.iter().map(|task| json::number(&self.summary[&task.entry.task]["score"]));
        let mean = main_scores.sum::<Option<f64>>().map(|sum| sum / self.tasks.len() as f64);
        let tasks: BTreeSet<_> = self.tasks.iter().map(|task| &task.entry.task).collect();
        for (name, entry) in members(&self.summary).filter(|(name, _)| !tasks.contains(name)) {
            let score = json::number(&entry["score"]);
            let mut suite = Suite { members: Vec::new(), aggregation: SuiteRule::Unrecorded };
            if score.zip(mean).is_some_and(|(score, mean)| (score - mean).abs() < 1e-9) {
                suite.members = self.tasks.iter().map(|task| task.name.clone()).collect();
            }
            manifest.suites.insert(name.clone(), suite);
            summary.scores.push(Headline::new(name, "primary", score));
        }
    }

    fn manifest(&self) -> Manifest {
        let specs = self.tasks.iter().map(|task| (task.name.clone(), settings::spec(&self.config, &task.entry)));
        let mut manifest = Manifest::from_tasks("olmo-eval", specs.collect());
        for Task { name, entry, .. } in &self.tasks {
            if let Some(cases) = entry.num_instances {
                manifest.plan.set_size(name, cases);
            }
            if *name != entry.task {
                manifest.task_tags.insert(entry.task.clone(), vec![name.clone()]);
            }
        }
        manifest.absent_is_default = Layer::ALL.into();
        manifest.stand_ins = ["task.data_source", "messages.fewshot_source"].map(Into::into).into();
        // A variant is a name for settings that the file also spells out.
        for field in ["task.variant", "messages.variant", "evaluator.variant"] {
            manifest.add_follows(field, &["*"]);
        }
        manifest
    }
}

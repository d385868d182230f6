//! Open Model Research Harness: a folder with `run.json` and `results.jsonl`, or a published release.

mod release;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::read::{self, Scrubbed};
use super::transcript::unless_blank;
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Model, Runtime, Task};
use crate::evidence::{
    Defect, Detail, Digest, Fields, Grade, Manifest, Metric, Response, Setting, Sink, Summary, Usage,
};
use crate::import::values::moment;
use crate::privacy::Scope;
use crate::words::count;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::path::Path;

const FORMAT: &str = "open-model";
const HEADER: &str = "run.json";
const ROWS: &str = "results.jsonl";

#[derive(Deserialize)]
struct Header {
    model: ModelCard,
    dataset: Dataset,
    #[serde(default)]
    config: Fields,
    #[serde(default)]
    started_at: serde_json::Value,
}

#[derive(Deserialize, Default, Clone)]
struct ModelCard {
    name: String,
    #[serde(alias = "ollama_model")]
    model: Option<String>,
    ollama_id: Option<serde_json::Value>,
    backend: Option<String>,
    quantization: Option<String>,
}

#[derive(Deserialize, Clone)]
struct Dataset {
    name: String,
    path: String,
    task_count: u64,
}

#[derive(Deserialize)]
struct Row {
    task_id: String,
    category: Option<String>,
    model: Option<String>,
    prompt: Option<String>,
    output: Option<String>,
    prompt_hash: Option<String>,
    output_hash: Option<String>,
    grader: Option<String>,
    score: Option<f64>,
    passed: Option<bool>,
    reason: Option<String>,
    failure_mode: Option<String>,
    latency_ms: Option<f64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cost_estimate: Option<f64>,
    raw_result: Option<Reply>,
}

#[derive(Deserialize, Default)]
struct Reply {
    model: Option<String>,
    done_reason: Option<String>,
    #[serde(default)]
    thinking: serde_json::Value,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = release::find(files)?;
    let taken: BTreeSet<_> =
        logs.iter().flat_map(|log| &log.files).filter_map(|path| path.canonicalize().ok()).collect();
    let own = files.claim(|file| {
        (file.name() == HEADER && file.has(&["run_id", "model", "dataset", "config"]))
            || (file.name() == ROWS && file.has(&["run_id", "task_id", "prompt_hash"]))
    });
    let own = own.iter().filter(|file| !file.path.canonicalize().is_ok_and(|path| taken.contains(&path)));
    for folder in own.map(|file| file.folder().to_owned()).collect::<BTreeSet<_>>() {
        let sources = files::existing([folder.join(HEADER), folder.join(ROWS)]);
        let place = folder.clone();
        logs.push(HarnessRun::new(FORMAT, &place, sources, move |want, sink| emit(&folder, want, sink)));
    }
    Ok(logs)
}

fn emit(folder: &Path, want: Detail, sink: &mut Sink) -> Result<()> {
    let header_path = folder.join(HEADER);
    let mut summary = Summary::default();
    let mut task = "tasks".to_owned();
    let mut emitter = if header_path.is_file() {
        let raw = Scrubbed::file(&header_path, Scope::Settings)?;
        let Header { model, dataset, config, started_at } = raw.parse().at(header_path.display())?;
        task.clone_from(&dataset.name);
        let manifest = Manifest { started: moment(&started_at), ..manifest(&model, &dataset, &config) };
        RunEmitter::open(manifest, &[&raw], want, sink)
    } else {
        summary.unfinished = Some("it has no run.json, as after a failed request".into());
        RunEmitter::open(bare_manifest(), &[], want, sink)
    };
    let rows = folder.join(ROWS);
    if rows.is_file() {
        summary.defects = emit_rows(&rows, &task, &mut emitter)?;
    }
    emitter.close(summary)
}

fn bare_manifest() -> Manifest {
    let metrics = ["passed", "score"].map(Metric::named).into();
    Manifest { format: FORMAT.into(), metrics, ..Manifest::default() }
}

fn manifest(model: &ModelCard, dataset: &Dataset, config: &Fields) -> Manifest {
    let mut manifest = bare_manifest();
    manifest.plan.set_size(&dataset.name, dataset.task_count);
    manifest.absent_is_default = [Decoding].into();
    manifest.stand_ins = ["task.dataset".into()].into();
    let settings = &mut manifest.settings;
    settings.set(Task, "dataset", &*dataset.path);
    settings.set(Model, "id", model.model.as_deref().unwrap_or(&model.name));
    // The id is typed into a settings file and never asked of the server, so it pins nothing.
    settings.set(Model, "declared_ollama_id", model.ollama_id.clone());
    settings.set(Model, "revision", Setting::NotObservable);
    settings.set_or_unobservable(Model, "quantization", model.quantization.clone().filter(|name| name != "unknown"));
    settings.set(Runtime, "backend", model.backend.clone());
    for (name, value) in config.iter().filter(|(name, _)| !["path", "dataset", "sha256"].contains(&name.as_str())) {
        settings.set(if name == "timeout_seconds" { Runtime } else { Decoding }, name, value.clone());
    }
    manifest
}

fn emit_rows(path: &Path, task: &str, emitter: &mut RunEmitter) -> Result<Vec<Defect>> {
    let mut altered = 0;
    let mut crashed = 0;
    read::each_line(path, |row: Row, raw| {
        let is_altered = differs(&row.prompt, &row.prompt_hash) || differs(&row.output, &row.output_hash);
        if is_altered && !raw.redacted {
            altered += 1;
        }
        if row.failure_mode.as_deref() == Some("grader_error") {
            crashed += 1;
        }
        let (response, grades) = row.into_trial(task);
        emitter.trial(response, grades, &[raw])
    })?;
    let mut defects = Vec::new();
    if altered > 0 {
        defects.push(Defect::Evidence(format!("the text of {} differs from its hash", count(altered, "row"))));
    }
    if crashed > 0 {
        defects.push(Defect::Contract(format!("the grader crashed on {}, counted as wrong", count(crashed, "case"))));
    }
    Ok(defects)
}

fn differs(text: &Option<String>, hash: &Option<String>) -> bool {
    match (text, hash) {
        (Some(text), Some(hash)) => Digest::of(text).to_string() != *hash,
        _ => false,
    }
}

impl Row {
    fn into_trial(self, task: &str) -> (Response, Vec<Grade>) {
        let reply = self.raw_result.unwrap_or_default();
        let mut response = Response {
            output: self.output,
            reasoning: reply.thinking.as_str().and_then(unless_blank),
            finish: reply.done_reason,
            usage: Usage { input_tokens: self.input_tokens, output_tokens: self.output_tokens, ..Usage::default() },
            latency_ms: self.latency_ms,
            cost: self.cost_estimate,
            ..question(task, &self.task_id, self.prompt, self.category, self.grader)
        };
        response.observe("model.id", self.model);
        response.observe("model.served", reply.model);
        let passed = Grade { reason: self.reason, ..response.grade("passed", self.passed.map(f64::from)) };
        let score = response.grade("score", self.score);
        (response, vec![passed, score])
    }
}

fn question(
    task: &str,
    id: &str,
    prompt: Option<String>,
    category: Option<String>,
    grader: Option<String>,
) -> Response {
    let mut response = Response { prompt, ..Response::new(task, id) };
    if let Some(category) = category {
        response.segments.insert("category".into(), category.into());
    }
    response.observe("evaluator.graders", grader);
    response
}

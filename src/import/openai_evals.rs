//! OpenAI evals: one JSONL file with a spec, a final report, and the events of all samples mixed together.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::lookup::Lookup;
use super::values::{members, sole_text};
use crate::error::{Error, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Task};
use crate::evidence::{Detail, Fields, Grade, Headline, Manifest, Metric, Response, Setting, Sink, Summary, json};
use crate::privacy::Scope;
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

#[derive(Deserialize)]
struct Id {
    sample_id: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    spec: Option<Spec>,
    final_report: Option<Fields>,
}

#[derive(Deserialize)]
struct Spec {
    eval_name: String,
    completion_fns: Option<Vec<String>>,
    model_name: Option<String>,
    #[serde(default)]
    run_config: Value,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    data: Value,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for File { path, .. } in files.claim(|file| file.keys == ["spec"] && file.mentions("\"eval_name\"")) {
        let place = path.clone();
        logs.push(HarnessRun::new("openai-evals", &place, vec![path.clone()], move |want, sink| {
            emit(&path, want, sink)
        }));
    }
    Ok(logs)
}

fn emit(path: &Path, want: Detail, sink: &mut Sink) -> Result<()> {
    let lines = Lookup::of(path, |id: Id| id.sample_id.unwrap_or_default())?;
    let (headers, raw) = lines.get::<Header>("", Scope::Settings)?;
    let [spec] = headers.iter().filter_map(|header| header.spec.as_ref()).collect::<Vec<_>>()[..] else {
        return Err(Error::input(format!("{}: holds the logs of several runs", path.display()))
            .hint("split it at each `spec` line"));
    };
    let report = headers.iter().find_map(|header| header.final_report.as_ref());
    let task = spec.eval_name.rsplit_once(".v").map_or(&*spec.eval_name, |(name, _)| name);
    let scores = report.map(|report| headlines(report, task)).unwrap_or_default();
    let mut manifest = spec.manifest();
    if let Some(main) = scores.first() {
        manifest.metrics.push(Metric::named(&main.metric));
    }
    let mut emitter = RunEmitter::open(manifest, &Vec::from_iter(&raw), want, sink);
    for sample in lines.keys.iter().filter(|key| !key.is_empty()) {
        let (entries, pieces) = lines.get(sample, Scope::Content)?;
        let (response, grades) = trial(task, sample.rsplit('.').next().unwrap_or(sample), entries);
        emitter.trial(response, grades, &pieces)?;
    }
    let unfinished = report.is_none().then(|| "it has no final report".into());
    emitter.close(Summary { scores, unfinished, ..Summary::default() })
}

/// The main score comes first.
fn headlines(report: &Fields, task: &str) -> Vec<Headline> {
    let mut scores = Vec::new();
    for (name, value) in report {
        let is_score = !name.starts_with("counts/") && !name.starts_with("usage_") && !name.ends_with("_std");
        if is_score && value.is_number() {
            scores.push(Headline::new(task, name, value.as_f64()));
        }
    }
    scores.sort_by_key(|headline| headline.metric != "accuracy" && headline.metric != "score");
    scores
}

impl Spec {
    fn manifest(&self) -> Manifest {
        let mut manifest = Manifest { format: "openai-evals".into(), ..Manifest::default() };
        let settings = &mut manifest.settings;
        let eval = &self.run_config["eval_spec"];
        let models = self.completion_fns.as_deref().unwrap_or(self.model_name.as_slice());
        settings.set(Model, "id", models.first().cloned());
        settings.set(Model, "revision", Setting::NotObservable);
        settings.set(Evaluator, "judge", models.iter().skip(1).next_back().cloned());
        settings.set(Evaluator, "class", eval["cls"].clone());
        settings.set(Task, "version", self.eval_name.rsplit_once(".v").map(|(_, version)| version));
        for name in ["seed", "max_samples"] {
            settings.set(Task, name, self.run_config[name].clone());
        }
        for (name, value) in members(&eval["args"]) {
            let layer = match name.as_str() {
                "samples_jsonl" => Task,
                "max_tokens" | "sample_kwargs" => Decoding,
                _ if name.contains("few_shot") => Messages,
                _ => Evaluator,
            };
            settings.set(layer, name, value.clone());
        }
        manifest.absent_is_default = [Task, Messages, Evaluator].into();
        manifest.stand_ins = ["task.samples_jsonl", "task.seed", "messages.few_shot_jsonl"].map(Into::into).into();
        manifest
    }
}

fn trial(task: &str, case: &str, entries: Vec<Entry>) -> (Response, Vec<Grade>) {
    let mut response = Response { position: case.parse().ok(), ..Response::new(task, case) };
    let mut grades = Vec::new();
    let text = |value: &Value| (!value.is_null()).then(|| sole_text(value));
    for Entry { kind, data } in entries {
        match kind.as_str() {
            // Later samplings are a judge's.
            "sampling" if response.output.is_none() => {
                response.output = text(&data["sampled"]);
                response.set_prompt(data["prompt"].clone());
                response.observe("model.served", data["model"].clone());
                response.usage = json::typed(&data["usage"]).unwrap_or_default();
            }
            "match" => {
                response.target = text(&data["expected"]);
                grades.push(Grade {
                    extracted: text(&data["picked"]),
                    ..response.grade("accuracy", json::number(&data["correct"]))
                });
            }
            "metrics" => {
                for (name, value) in members(&data).filter(|(_, value)| !value.is_string()) {
                    if let Some(score) = json::number(value) {
                        grades.push(response.grade(name, Some(score)));
                    }
                }
            }
            "error" => response.fail(data.to_string()),
            _ => {}
        }
    }
    (response, grades)
}

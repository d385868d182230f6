//! Every Eval Ever: an aggregate JSON file, and the per-case JSONL that it may name.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::read::{self, Scrubbed};
use super::transcript::unless_blank;
use super::values::{members, one_or_many, sole_text};
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task};
use crate::evidence::{
    CaseRef, Defect, Detail, Digest, Event, Fields, Grade, Headline, Manifest, Message, Metric, Response, Sink,
    Summary, TaskSpec, Usage, json,
};
use crate::privacy::Scope;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

#[derive(Deserialize)]
struct Aggregate {
    #[serde(default)]
    eval_library: Value,
    model_info: Value,
    evaluation_results: Vec<Outcome>,
    detailed_evaluation_results: Option<Link>,
}

#[derive(Deserialize)]
struct Outcome {
    evaluation_result_id: Option<String>,
    evaluation_name: String,
    #[serde(default)]
    source_data: Value,
    metric_config: MetricConfig,
    score_details: Value,
    #[serde(default)]
    generation_config: Value,
}

#[derive(Deserialize)]
struct MetricConfig {
    metric_name: Option<String>,
    metric_id: Option<String>,
    #[serde(default)]
    lower_is_better: bool,
    #[serde(default)]
    llm_scoring: Value,
}

#[derive(Deserialize)]
struct Link {
    file_path: Option<String>,
    hash_algorithm: Option<String>,
    checksum: Option<String>,
}

#[derive(Deserialize)]
struct Sample {
    evaluation_name: String,
    evaluation_result_id: Option<String>,
    #[serde(deserialize_with = "json::id")]
    sample_id: String,
    input: Input,
    output: Option<Fields>,
    messages: Option<Vec<Message>>,
    #[serde(default)]
    answer_attribution: Vec<Fields>,
    evaluation: Fields,
    token_usage: Option<Usage>,
    #[serde(default)]
    performance: Value,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Input {
    raw: Option<String>,
    formatted: Option<String>,
    #[serde(default)]
    reference: Value,
    choices: Option<Vec<Value>>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files
        .claim(|file| file.has(&["evaluation_id", "evaluation_results"]) || file.has(&["evaluation_id", "model_info"]))
    {
        let raw = Scrubbed::file(&file.path, Scope::Settings)?;
        let aggregate: Aggregate = raw.parse().at(file.path.display())?;
        // The link starts from the top of a data store, and the file lies beside this one.
        let linked = aggregate
            .detailed_evaluation_results
            .as_ref()
            .and_then(|link| Path::new(link.file_path.as_ref()?).file_name());
        let samples = files::existing(linked.map(|name| file.path.with_file_name(name))).pop();
        let sources = std::iter::once(file.path.clone()).chain(samples.clone()).collect();
        let emit = move |want, sink: &mut Sink| aggregate.emit(&raw, samples.as_deref(), want, sink);
        logs.push(HarnessRun::new("every-eval-ever", &file.path, sources, emit));
    }
    files.claim(|file| file.has(&["evaluation_id", "sample_id"]) && !file.is_named);
    Ok(logs)
}

impl Outcome {
    fn headline(&self) -> Headline {
        let uncertainty = &self.score_details["uncertainty"];
        Headline {
            stderr: uncertainty["standard_error"]["value"].as_f64(),
            cases: uncertainty["num_samples"].as_u64(),
            ..Headline::new(&self.evaluation_name, self.metric(), json::number(&self.score_details["score"]))
        }
    }

    fn metric(&self) -> &str {
        let MetricConfig { metric_name, metric_id, .. } = &self.metric_config;
        metric_name
            .as_ref()
            .or(metric_id.as_ref())
            .filter(|name| **name != self.evaluation_name)
            .map_or("score", |name| name)
    }
}

impl Aggregate {
    fn manifest(&self) -> Manifest {
        let mut tasks = BTreeMap::<String, TaskSpec>::new();
        for outcome in &self.evaluation_results {
            let TaskSpec { settings, metrics } = tasks.entry(outcome.evaluation_name.clone()).or_default();
            metrics.push(Metric {
                lower_is_better: outcome.metric_config.lower_is_better,
                ..Metric::named(outcome.metric())
            });
            for name in ["dataset_name", "hf_repo", "hf_split"] {
                settings.set(Task, name, outcome.source_data[name].clone());
            }
            settings.set(Evaluator, "judge", outcome.metric_config.llm_scoring.clone());
            for (name, value) in members(&outcome.generation_config["generation_args"]) {
                match name.as_str() {
                    "execution_command" => settings.set_circumstance(name, value.clone()),
                    "prompt_template" | "agentic_eval_config" | "eval_plan" => {
                        settings.set(Messages, name, value.clone());
                    }
                    "sandbox" | "max_attempts" => settings.set(Runtime, name, value.clone()),
                    _ => settings.set(Decoding, name, value.clone()),
                }
            }
        }
        let mut manifest = Manifest::from_tasks("every-eval-ever", tasks);
        let known = |value: &Value| Some(value.clone()).filter(|value| value != "unknown");
        manifest.settings.set(Model, "id", known(&self.model_info["id"]));
        manifest.settings.set(Model, "provider", known(&self.model_info["inference_platform"]));
        manifest.settings.set(Runtime, "backend", known(&self.model_info["inference_engine"]));
        manifest.settings.set_circumstance("harness", known(&self.eval_library["name"]));
        manifest.settings.set_circumstance("harness_version", known(&self.eval_library["version"]));
        manifest
    }

    fn emit(&self, raw: &Scrubbed, samples: Option<&Path>, want: Detail, sink: &mut Sink) -> Result<()> {
        let scores = self.evaluation_results.iter().map(Outcome::headline).collect();
        let mut summary = Summary { scores, ..Summary::default() };
        summary.defects.push(Defect::Note("this is a conversion, not the harness's own log".into()));
        let mut emitter = RunEmitter::open(self.manifest(), &[raw], want, sink);
        if let Some((path, link)) = samples.zip(self.detailed_evaluation_results.as_ref()) {
            if link.hash_algorithm.as_deref() == Some("sha256")
                && let Some(checksum) = &link.checksum
                && *checksum != Digest::of_file(path)?.to_string()
            {
                summary.defects.push(Defect::Evidence("the per-case file differs from its checksum".into()));
            }
            self.emit_samples(path, &mut emitter)?;
        }
        emitter.close(summary)
    }

    /// A sample has a row for each metric. A row that comes again is another trial.
    fn emit_samples(&self, path: &Path, emitter: &mut RunEmitter) -> Result<()> {
        let mut metrics = HashMap::new();
        for outcome in self.evaluation_results.iter().rev() {
            let keys = [outcome.evaluation_result_id.clone(), None].map(|id| (outcome.evaluation_name.clone(), id));
            metrics.extend(keys.map(|key| (key, outcome.metric())));
        }
        let mut trials = HashMap::<CaseRef, BTreeMap<&str, u32>>::new();
        read::each_line(path, |sample: Sample, raw| {
            let case = CaseRef::new(&sample.evaluation_name, &sample.sample_id);
            let result = (case.task.clone(), sample.evaluation_result_id.clone());
            let metric = metrics.get(&result).copied().unwrap_or("score");
            let seen = trials.entry(case.clone()).or_default();
            let answered = seen.values().max().copied().unwrap_or(0);
            let trial = seen.entry(metric).or_default();
            *trial += 1;
            let (response, grade) = sample.into_trial(*trial, metric);
            if *trial > answered {
                return emitter.trial(response, vec![grade], &[raw]);
            }
            emitter.about(&case, [Event::Grade(grade)], &[raw])
        })
    }
}

/// Null and an empty list are no text.
fn text(value: &Value) -> Option<String> {
    (!value.is_null() && !one_or_many(value).is_empty()).then(|| sole_text(value))
}

impl Sample {
    fn into_trial(self, trial: u32, metric: &str) -> (Response, Grade) {
        let mut turns = self.messages.unwrap_or_default();
        let steps = turns.split_off(turns.iter().position(|turn| turn.role == "assistant").unwrap_or(turns.len()));
        let last_word = steps.iter().rfind(|turn| turn.role == "assistant").map(|turn| &turn.content);
        let mut response = Response {
            trial,
            input: self.input.raw,
            prompt: self.input.formatted,
            target: text(&self.input.reference),
            choices: self.input.choices.unwrap_or_default(),
            output: self.output.as_ref().and_then(|output| output.get("raw")).or(last_word).and_then(text),
            messages: turns,
            steps,
            usage: self.token_usage.unwrap_or_default(),
            latency_ms: self.performance["latency_ms"].as_f64(),
            ..Response::new(self.evaluation_name, self.sample_id)
        };
        if let Some(trace) = self.output.as_ref().and_then(|output| output.get("reasoning_trace")) {
            let thoughts: Vec<_> = one_or_many(trace).iter().filter_map(Value::as_str).collect();
            response.reasoning = unless_blank(&thoughts.join("\n"));
        }
        if let Some(error) = self.error {
            response.fail(error);
        }
        let extracted = self.answer_attribution.last().and_then(|answer| text(answer.get("extracted_value")?));
        let grade = Grade { extracted, ..response.grade(metric, self.evaluation.get("score").and_then(json::number)) };
        (response, grade)
    }
}

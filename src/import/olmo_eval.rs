//! olmo-eval: `metrics.json`, with a file of predictions and one of requests for each task.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::lookup::Lookup;
use super::read::{self, Scrubbed};
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{
    Aggregation, Defect, Detail, Fields, Grade, Headline, Layer, Manifest, Metric, Response, Settings, Sink, Suite,
    SuiteRule, Summary, TaskSpec, json,
};
use crate::privacy::Scope;
use crate::words::{count, some_of};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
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

#[derive(Deserialize)]
struct Id {
    doc_id: u64,
}

#[derive(Deserialize)]
struct Prediction {
    doc_id: u64,
    native_id: Option<Value>,
    label: Option<Value>,
    #[serde(default)]
    model_output: Vec<Output>,
    #[serde(default)]
    instance_metrics: Scores,
}

#[derive(Deserialize)]
struct Output {
    #[serde(default)]
    text: Value,
    #[serde(default)]
    extracted_answer: Value,
    #[serde(default)]
    sum_logits: Value,
    num_tokens: Option<u64>,
    #[serde(default)]
    scoring_errors: Value,
}

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    request_type: String,
    doc: Option<Value>,
    request: Request,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Request {
    context: Value,
    continuations: Option<Vec<String>>,
    generation_kwargs: Option<Fields>,
}

/// One model's share of a metrics file.
struct Share {
    raw: Scrubbed<'static>,
    config: Value,
    summary: Value,
    errors: Vec<Value>,
    /// Each with its name here, its predictions and its requests.
    tasks: Vec<(String, TaskEntry, [Option<PathBuf>; 2])>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(|file| file.has(&["timestamp", "config", "tasks"]) && file.mentions("\"num_instances\"")) {
        let raw = Scrubbed::file(&file.path, Scope::Settings)?;
        let Metrics { config, tasks, summary, errors } = raw.parse().at(file.path.display())?;
        let by_model = files::split(tasks, |task| task.model.clone());
        let [predictions, requests] = ["predictions", "requests"].map(|kind| case_files(file.folder(), kind));
        let (found, is_alone) = ([predictions?, requests?], by_model.len() == 1);
        for (model, tasks) in by_model {
            let own = |whole: &Value| model.as_ref().map_or(whole, |model| &whole[model]).clone();
            let base = |task: &TaskEntry| task.task.split(':').next().unwrap_or_default().to_owned();
            let bases = files::split(tasks.iter().map(base), String::clone);
            let task = |task: TaskEntry| {
                // Variants go to their layers, unless they are all that tells two tasks apart.
                let name = if bases[&base(&task)].len() == 1 { base(&task) } else { task.task.clone() };
                let hash = task.task_hash.as_deref().and_then(|hash| hash.get(hash.len().saturating_sub(6)..));
                let stem = letters(&format!("{}{}", task.task, hash.unwrap_or_default()));
                let is_own = |(folder, _): &&(String, PathBuf)| {
                    is_alone || Some(folder) == model.as_deref().map(letters).as_ref()
                };
                let paths = found.each_ref().map(|found| Some(found.get(&stem)?.iter().find(is_own)?.1.clone()));
                (name, task, paths)
            };
            let share = Share {
                raw: raw.clone(),
                config: own(config.get("models").unwrap_or(&config)),
                summary: own(&summary),
                errors: errors
                    .iter()
                    .filter(|error| is_alone || error["model"].as_str().is_none_or(|own| Some(own) == model.as_deref()))
                    .cloned()
                    .collect(),
                tasks: tasks.into_iter().map(task).collect(),
            };

            let paths = share.tasks.iter().flat_map(|(_, _, paths)| paths.iter().flatten());
            let sources = std::iter::once(&file.path).chain(paths).cloned().collect();
            let log = HarnessRun::new("olmo-eval", file.folder(), sources, move |want, sink| share.tell(want, sink));
            logs.push(HarnessRun { part: model, ..log });
        }
    }
    Ok(logs)
}

/// The harness replaces punctuation in file names, so names are compared without it.
fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).collect()
}

/// The files of one kind by task and hash, each with its model's folder.
fn case_files(folder: &Path, kind: &str) -> Result<BTreeMap<String, Vec<(String, PathBuf)>>> {
    let (mut found, folder) = (BTreeMap::<_, Vec<_>>::new(), folder.join(kind));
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

fn flat(scores: &Scores) -> impl Iterator<Item = (String, Option<f64>)> {
    scores.iter().flat_map(|(metric, by)| {
        by.iter().map(move |(scorer, score)| (format!("{metric}:{scorer}"), json::number(score)))
    })
}

impl Share {
    fn tell(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let (mut manifest, mut summary) = (self.manifest(), Summary::default());
        for (name, task, _) in &self.tasks {
            let headline = |(metric, score): (String, _)| Headline {
                cases: task.num_instances,
                ..Headline::new(name, &metric, score)
            };
            summary.scores.extend(flat(&task.metrics).map(headline));
        }
        self.add_suites(&mut manifest, &mut summary);
        if !self.errors.is_empty() {
            let tasks = some_of(self.errors.iter().filter_map(|error| error["task"].as_str()));
            let place = if tasks.is_empty() { tasks } else { format!(" in {tasks}") };
            let errors = count(self.errors.len(), "error");
            summary
                .defects
                .push(Defect::Execution(format!("the harness reports {errors}{place}; its suites skip such tasks")));
        }
        let (mut teller, mut crashed) = (RunEmitter::open(manifest, &[&self.raw], want, sink), 0);
        for (name, task, [predictions, requests]) in &self.tasks {
            let Some(path) = predictions else { continue };
            let requests =
                requests.as_ref().map(|path| Lookup::of(path, |id: Id| id.doc_id.to_string())).transpose()?;
            let reported: Vec<_> = flat(&task.metrics).map(|(metric, _)| metric).collect();
            read::each_line_batch(path, |batch| {
                batch.typed::<Prediction>("line").at(path.display())?.into_iter().try_for_each(|(row, raw)| {
                    let asked = requests.as_ref().map(|requests| requests.get(&row.doc_id.to_string(), Scope::Content));
                    let (asked, mut pieces) = asked.transpose()?.unwrap_or_default();
                    pieces.push(raw);
                    let has_crashed =
                        |output: &Output| output.scoring_errors.as_object().is_some_and(|by| !by.is_empty());
                    crashed += u64::from(row.model_output.iter().any(has_crashed));
                    let (response, grades) = row.into_trial(name, asked, &reported);
                    teller.trial(response, grades, &pieces)
                })
            })?;
        }
        summary
            .defects
            .extend((crashed > 0).then(|| Defect::Contract(format!("a scorer crashed on {}", count(crashed, "case")))));
        teller.close(summary)
    }

    /// The file lists no suite's members. All tasks are taken to be, where their mean is the suite's score.
    fn add_suites(&self, manifest: &mut Manifest, summary: &mut Summary) {
        let main = |(_, task, _): &(_, TaskEntry, _)| json::number(&self.summary[&task.task]["score"]);
        let mean = self.tasks.iter().map(main).sum::<Option<f64>>().map(|sum| sum / self.tasks.len() as f64);
        let tasks: std::collections::BTreeSet<_> = self.tasks.iter().map(|(_, task, _)| &task.task).collect();
        for (name, entry) in self.summary.as_object().into_iter().flatten().filter(|(name, _)| !tasks.contains(name)) {
            let score = json::number(&entry["score"]);
            let has_all = score.zip(mean).is_some_and(|(score, mean)| (score - mean).abs() < 1e-9);
            let members = self.tasks.iter().filter(|_| has_all).map(|(name, ..)| name.clone()).collect();
            manifest.suites.insert(name.clone(), Suite { members, aggregation: SuiteRule::Unrecorded });
            summary.scores.push(Headline::new(name, "primary", score));
        }
    }

    fn manifest(&self) -> Manifest {
        let spec = |(name, task, _): &(String, TaskEntry, _)| (name.clone(), task.spec(self.settings()));
        let mut manifest = Manifest::from_tasks("olmo-eval", self.tasks.iter().map(spec).collect());
        for (name, task, _) in &self.tasks {
            task.num_instances.into_iter().for_each(|cases| manifest.plan.set_size(name, cases));
            manifest.task_tags.extend((*name != task.task).then(|| (task.task.clone(), vec![name.clone()])));
        }
        manifest.absent_is_default = Layer::ALL.into();
        manifest.stand_ins = ["task.data_source", "messages.fewshot_source"].map(Into::into).into();
        // A variant is a name for settings that the file also spells out.
        ["task.variant", "messages.variant", "evaluator.variant"]
            .iter()
            .for_each(|field| manifest.add_follows(field, &["*"]));
        manifest
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        let provider = self.config["provider"].as_object().into_iter().flatten();
        for (name, value) in self.config.as_object().into_iter().flatten().chain(provider) {
            match (name.as_str(), value.clone()) {
                ("name" | "metrics" | "model_hash" | "required_secrets", _) | ("provider", Value::Object(_)) => {}
                ("model", value) => settings.set(Model, "id", value),
                ("revision" | "dtype" | "quantization", value) => settings.set(Model, name, value),
                ("kind" | "provider", value) => settings.set(Runtime, "backend", value),
                ("base_url", value) => settings.set_circumstance("endpoint", value),
                ("max_concurrency", value) => settings.set_circumstance("concurrency", value),
                ("tokenizer" | "scaffold", value) => settings.set(Template, name, value),
                ("system_prompt" | "tool_names" | "tool_choice", value) => settings.set(Messages, name, value),
                (_, value) => settings.set(Runtime, name, value),
            }
        }
        let revision = settings.model.remove("revision").filter(|revision| !revision.is("main"));
        settings.set_or_unobservable(Model, "revision", revision.unwrap_or_default());
        settings
    }
}

impl TaskEntry {
    fn spec(&self, mut settings: Settings) -> TaskSpec {
        for variant in self.task.split(':').skip(1) {
            let shots = variant.strip_suffix("shot").and_then(|shots| shots.parse::<u64>().ok());
            let layer = match variant {
                _ if shots.is_some() => {
                    settings.set(Messages, "num_fewshot", shots);
                    continue;
                }
                "mc" | "rc" | "cot" | "chat" | "gen" => Messages,
                _ if variant == "bpb" || variant.starts_with("pass") => Evaluator,
                _ => Task,
            };
            let earlier =
                settings.layer(layer).get("variant").map(|earlier| format!("{}:", json::text(&earlier.to_json())));
            settings.set(layer, "variant", earlier.unwrap_or_default() + variant);
        }
        for (name, value) in self.config.iter().flatten() {
            match name.as_str() {
                "name" => {}
                "sampling_params" => {
                    // The task's `do_sample` can contradict its requests, which are what count.
                    let set = value.as_object().into_iter().flatten().filter(|(name, _)| *name != "do_sample");
                    set.for_each(|(name, value)| settings.set(Decoding, name, value.clone()));
                }
                "formatter" | "num_fewshot" | "fewshot_seed" | "fewshot_source" => {
                    settings.set(Messages, name, value.clone())
                }
                "metrics" | "primary_metric" | "output_score_aggregation" | "answer_extractor" => {
                    settings.set(Evaluator, name, value.clone())
                }
                "max_length" => settings.set(Decoding, name, value.clone()),
                "dependencies" => settings.set(Runtime, name, value.clone()),
                _ => settings.set(Task, name, value.clone()),
            }
        }
        let metric = |(name, _): (String, _)| {
            let has = |words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
            // Rates over a whole corpus are no mean of the cases' values.
            let is_corpus = has(&["bpb", "bits_per_byte", "perplexity", "ppl"]);
            let aggregation = if is_corpus { Aggregation::Custom } else { Aggregation::Mean };
            Metric { aggregation, lower_is_better: is_corpus, ..Metric::named(&name) }
        };
        let mut metrics: Vec<_> = flat(&self.metrics).map(metric).collect();
        metrics.sort_by_key(|metric| Some(&metric.name) != self.primary_metric.as_ref());
        TaskSpec { settings, metrics }
    }
}

impl Prediction {
    fn into_trial(self, task: &str, asked: Vec<Asked>, reported: &[String]) -> (Response, Vec<Grade>) {
        let is_likelihood = asked.iter().any(|asked| asked.request_type.starts_with("loglikelihood"));
        let said = |output: &Output| if is_likelihood { &output.sum_logits } else { &output.text }.clone();
        let mut response = Response {
            position: Some(self.doc_id),
            native_id: self.native_id.map(json::into_text).filter(|id| *id != format!("doc_{}", self.doc_id)),
            target: self.label.map(json::into_text),
            output: match &self.model_output[..] {
                [] => None,
                [only] if !is_likelihood => Some(json::into_text(said(only))),
                many => Some(Value::from_iter(many.iter().map(said)).to_string()),
            },
            ..Response::new(task, self.doc_id.to_string())
        };
        response.usage.output_tokens =
            self.model_output.iter().map(|output| output.num_tokens).sum::<Option<u64>>().filter(|_| !is_likelihood);
        for Asked { doc, request, .. } in asked {
            response.input = doc.as_ref().and_then(|doc| doc["query"].as_str()).map(Into::into);
            response.document = doc;
            response.set_prompt(request.context);
            response.continuations.extend(request.continuations.into_iter().flatten());
            for (name, value) in request.generation_kwargs.into_iter().flatten() {
                response
                    .observe(&format!("decoding.{}", if name == "max_gen_toks" { "max_tokens" } else { &name }), value);
            }
        }
        let answer = self.model_output.first().filter(|_| !is_likelihood).map(|output| &output.extracted_answer);
        let grade = |(metric, score): (String, _)| Grade {
            extracted: answer.filter(|answer| !answer.is_null()).map(|answer| json::text(answer).into()),
            unparsed: answer.is_some_and(Value::is_null) && score == Some(0.0),
            ..response.grade(&metric, score)
        };
        // Older files hold a case's score only under its scorer's own name.
        let scores: BTreeMap<_, _> = flat(&self.instance_metrics).collect();
        let of_scorer = |metric: &str| metric.split_once(':').and_then(|(_, by)| scores.get(&format!("{by}:{by}")));
        let score = |metric: &String| {
            let own = scores.get(metric).or_else(|| of_scorer(metric).filter(|_| metric.starts_with("accuracy:")));
            own.map(|score| (metric.clone(), *score))
        };
        let grades = reported.iter().filter_map(score).map(grade).collect();
        (response, grades)
    }
}

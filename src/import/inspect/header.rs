//! A log's header: which setting belongs to which layer, and the reported scores.

use super::sample::Context;
use crate::evidence::Layer::{self, Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Aggregation, Defect, Fields, Headline, Manifest, Metric, Reducer, Setting};
use crate::evidence::{Settings, Summary, TaskSpec, error_class, json};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Header {
    status: Option<String>,
    pub eval: Eval,
    #[serde(default)]
    plan: Value,
    results: Option<Results>,
    pub error: Option<Value>,
    #[serde(default)]
    invalidated: bool,
}

#[derive(Deserialize)]
pub struct Eval {
    pub task: String,
    pub model: String,
    pub run_id: Option<String>,
    #[serde(flatten)]
    rest: Fields,
}

#[derive(Deserialize)]
struct Results {
    total_samples: Option<u64>,
    #[serde(default)]
    scores: Vec<Scores>,
}

#[derive(Deserialize)]
struct Scores {
    name: String,
    scorer: Option<String>,
    reducer: Option<String>,
    scored_samples: Option<u64>,
    #[serde(default)]
    params: Value,
    #[serde(deserialize_with = "in_file_order")]
    metrics: Vec<(String, Value)>,
}

/// Solvers that only word the prompt.
const PROMPT_SOLVERS: [&str; 7] = [
    "system_message",
    "user_message",
    "assistant_message",
    "prompt_template",
    "chain_of_thought",
    "multiple_choice",
    "use_tools",
];

impl Header {
    fn get(&self, key: &str) -> &Value {
        self.eval.rest.get(key).unwrap_or(&Value::Null)
    }

    fn scores(&self) -> &[Scores] {
        self.results.as_ref().map_or(&[], |results| &results.scores)
    }

    fn epochs(&self) -> u64 {
        self.get("config")["epochs"].as_u64().unwrap_or(1).max(1)
    }

    fn planned(&self) -> Option<u64> {
        let (dataset, limit) = (self.get("dataset"), self.get("config")["limit"].as_u64());
        let listed = dataset["sample_ids"].as_array().map(|ids| ids.len() as u64);
        let counted =
            self.results.as_ref().and_then(|results| results.total_samples).map(|total| total / self.epochs());
        listed.or(counted).or(dataset["samples"].as_u64().map(|all| all.min(limit.unwrap_or(all))))
    }

    pub fn context(&self) -> Context<'_> {
        let ids = self.get("dataset")["sample_ids"].as_array().into_iter().flatten();
        let errors = self.scores().iter().flat_map(|scores| &scores.metrics);
        let cluster = errors.filter_map(|(_, metric)| metric["params"]["cluster"].as_str()).next();
        let mut reducers: Vec<_> =
            self.metrics().into_iter().map(|(metric, scores, _)| (scores.key(), metric.name)).collect();
        reducers.retain(|(_, name)| !name.contains('/') || self.scores().iter().any(|scores| scores.key() == *name));
        Context {
            task: &self.eval.task,
            positions: ids.map(|id| json::text(id).into_owned()).zip(0..).collect(),
            cluster,
            reducers,
        }
    }

    /// Each reported number with its row. A row's first metric goes by the scorer's name alone.
    fn metrics(&self) -> Vec<(Metric, &Scores, &Value)> {
        let configured = self.get("config")["epochs_reducer"][0].as_str();
        let mut all: Vec<(Metric, &Scores, &Value)> = Vec::new();
        for scores in self.scores() {
            let reducer = scores.reducer.as_deref().or(configured).unwrap_or("mean");
            let is_repeat = all.iter().any(|(metric, ..)| metric.name == scores.key());
            let name = if is_repeat { format!("{}@{reducer}", scores.key()) } else { scores.key() };
            let is_spread = |name: &str| name.contains("stderr") || ["std", "var", "bootstrap_std"].contains(&name);
            for (at, (metric, reported)) in scores.metrics.iter().filter(|(metric, _)| !is_spread(metric)).enumerate() {
                let is_mean = ["accuracy", "mean"].contains(&metric.as_str())
                    && at == 0
                    && reported["params"]["to_float"].is_null();
                let known = self::reducer(reducer).filter(|_| is_mean);
                let metric = Metric {
                    aggregation: if known.is_some() { Aggregation::Mean } else { Aggregation::Custom },
                    reducer: known.unwrap_or_default(),
                    ..Metric::named(if at == 0 { name.clone() } else { format!("{name}/{metric}") })
                };
                all.push((metric, scores, &reported["value"]));
            }
        }
        all
    }

    pub fn summary(&self) -> Summary {
        let task = &self.eval.task;
        let headline = |(metric, scores, value): (Metric, &Scores, &Value)| Headline {
            task: task.clone(),
            stderr: scores
                .metrics
                .iter()
                .find(|(name, _)| name == "stderr")
                .and_then(|(_, stderr)| json::number(&stderr["value"])),
            metric: metric.name,
            score: json::number(value),
            cases: scores
                .scored_samples
                .or_else(|| self.planned().filter(|_| self.get("config")["log_samples"] == false)),
        };
        let unfinished = match (self.status.as_deref(), &self.error) {
            (Some("success"), _) => None,
            (Some("error"), Some(error)) => {
                Some(format!("{task} stopped on an error of class {}", error_class(&json::text(&error["message"]))))
            }
            (Some("cancelled"), _) => Some(format!("{task} was cancelled")),
            _ => Some(format!("{task} never finished")),
        };
        let defects =
            self.invalidated.then(|| Defect::Contract(format!("samples of {task} were marked invalid after the run")));
        Summary {
            scores: self.metrics().into_iter().map(headline).collect(),
            unfinished,
            defects: defects.into_iter().collect(),
        }
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        self.add_task(&mut settings);
        self.add_model(&mut settings);
        self.add_solvers(&mut settings);
        self.add_scorers(&mut settings);
        for (key, value) in members(self.get("config")) {
            match key.as_str() {
                "limit" | "sample_id" | "sample_shuffle" => settings.set(Task, key, value.clone()),
                "message_limit" | "max_messages" | "token_limit" | "turn_limit" | "cost_limit" => {
                    settings.set(Decoding, key, value.clone())
                }
                "time_limit" | "working_limit" | "retry_on_error" | "approval" => {
                    settings.set(Runtime, key, value.clone())
                }
                "fail_on_error" if value != true => settings.set(Runtime, key, value.clone()),
                "score_on_error" if value == true => settings.set(Evaluator, key, true),
                "epochs_reducer" if *value != json!(["mean"]) => settings.set(Evaluator, key, value.clone()),
                "max_samples" => settings.set_circumstance(key, value.clone()),
                _ => {}
            }
        }
        settings.set(Runtime, "sandbox", self.get("sandbox").get("type").unwrap_or(self.get("sandbox")).clone());
        settings.set_circumstance("trials", self.epochs());
        settings.set_circumstance("harness_version", self.get("packages")["inspect_ai"].clone());
        let revision = self.get("revision");
        let dirty = if revision["dirty"] == true { "+dirty" } else { "" };
        settings
            .set_circumstance("code_revision", revision["commit"].as_str().map(|commit| format!("{commit}{dirty}")));
        settings
    }

    fn add_task(&self, settings: &mut Settings) {
        settings.set(Task, "version", self.get("task_version").clone());
        settings.set(Task, "dataset", self.get("dataset")["name"].clone());
        settings.set(Task, "location", self.get("dataset")["location"].clone());
        for (name, value) in members(self.get("task_args")) {
            settings.set(Task, format!("args.{name}"), value.clone());
        }
    }

    fn add_model(&self, settings: &mut Settings) {
        // `openai-api/<service>/<model>` has two parts before the model's own name.
        let parts = if self.eval.model.starts_with("openai-api/") { 3 } else { 2 };
        let id = self.eval.model.splitn(parts, '/').last().unwrap_or_default();
        settings.set(Model, "id", id);
        settings.set(
            Model,
            "provider",
            self.eval.model.strip_suffix(id).and_then(|provider| provider.strip_suffix('/')),
        );
        settings.set(Model, "revision", Setting::NotObservable);
        settings.set(Template, "chat_template", Setting::NotObservable);
        settings.set_circumstance("endpoint", self.get("model_base_url").clone());
        for (name, value) in members(self.get("model_args")) {
            match name.as_str() {
                "device" | "base_url" | "default_headers" => settings.set_circumstance(name, value.clone()),
                "batch_size" | "timeout" | "max_retries" | "stream" | "streaming" => {
                    settings.set(Runtime, name, value.clone())
                }
                "chat_template" | "tokenizer" | "tokenizer_path" | "responses_api" => {
                    settings.set(Template, name, value.clone())
                }
                _ => settings.set(Model, name, value.clone()),
            }
        }
        for (name, value) in members(self.get("model_generate_config")).chain(members(&self.plan["config"])) {
            set_generation(settings, name, value);
        }
        for (role, model) in members(self.get("model_roles")) {
            let is_judge = ["grader", "judge", "scorer"].iter().any(|word| role.contains(word));
            settings.set(
                if is_judge { Evaluator } else { Model },
                format!("role.{role}"),
                model.get("model").unwrap_or(model).clone(),
            );
        }
    }

    fn add_solvers(&self, settings: &mut Settings) {
        let (mut wording, mut others) = (Vec::new(), Vec::new());
        for step in self.plan["steps"].as_array().into_iter().flatten() {
            let name = step["solver"].as_str().unwrap_or_default().trim_start_matches("inspect_ai/");
            // Newer versions write every default into `params`, and what the user gave into `params_passed`.
            let is_wording = PROMPT_SOLVERS.contains(&name);
            let params =
                step.get("params_passed").filter(|_| is_wording || name == "generate").unwrap_or(&step["params"]);
            let list = if is_wording { &mut wording } else { &mut others };
            let times = list.iter().filter(|earlier| **earlier == name).count();
            let prefix = if times == 0 { name.to_owned() } else { format!("{name}[{}]", times + 1) };
            list.push(name);
            for (key, value) in members(params) {
                match (name, key.as_str()) {
                    ("generate", "tool_calls") if value == "loop" => {}
                    ("generate", "kwargs") => {
                        members(value).for_each(|(key, value)| set_generation(settings, key, value))
                    }
                    ("generate", _) => set_generation(settings, key, value),
                    ("system_message", "template") if times == 0 => settings.set(Messages, "system", value.clone()),
                    _ => settings.set(
                        if is_wording { Messages } else { Template },
                        format!("{prefix}.{key}"),
                        value.clone(),
                    ),
                }
            }
        }
        // `multiple_choice` calls the model itself, so it stands where `generate` would.
        others.retain(|name| *name != "generate");
        wording.retain(|name| *name != "system_message");
        settings.set(Messages, "solvers", Some(wording).filter(|names| !names.is_empty()));
        settings.set(Template, "solvers", if others.is_empty() { vec!["generate"] } else { others });
    }

    fn add_scorers(&self, settings: &mut Settings) {
        let declared = self.get("scorers").as_array().into_iter().flatten();
        let mut scorers: Vec<_> =
            declared.map(|scorer| (scorer["name"].as_str().unwrap_or_default(), &scorer["options"])).collect();
        if scorers.is_empty() {
            scorers.extend(
                self.scores().iter().map(|scores| (scores.scorer.as_deref().unwrap_or(&scores.name), &scores.params)),
            );
            scorers.dedup();
        }
        let names: Vec<_> = scorers.iter().map(|(name, _)| name.trim_start_matches("inspect_ai/")).collect();
        for (at, (name, (_, options))) in names.iter().zip(&scorers).enumerate() {
            let times = names[..at].iter().filter(|earlier| *earlier == name).count();
            let prefix = if times == 0 { name.to_string() } else { format!("{name}{times}") };
            members(options).for_each(|(key, value)| settings.set(Evaluator, format!("{prefix}.{key}"), value.clone()));
        }
        settings.set(Evaluator, "scorers", Some(names).filter(|names| !names.is_empty()));
        let metrics = self.scores().iter().flat_map(|scores| &scores.metrics).map(|(name, _)| name.as_str());
        let metrics: std::collections::BTreeSet<_> = metrics.filter(|name| !name.contains("std")).collect();
        settings.set(Evaluator, "aggregates", (!metrics.is_empty()).then(|| Vec::from_iter(metrics)));
    }
}

impl Scores {
    /// A scorer that returns a dictionary has a row for each key.
    fn key(&self) -> String {
        match &self.scorer {
            Some(scorer) if *scorer != self.name => format!("{scorer}.{}", self.name),
            _ => self.name.clone(),
        }
    }
}

pub fn manifest(headers: &[&Header]) -> Manifest {
    let spec = |header: &Header| {
        let mut metrics: Vec<_> = header.metrics().into_iter().map(|(metric, ..)| metric).collect();
        if metrics.is_empty() {
            let scorers = header.get("scorers").as_array().into_iter().flatten();
            metrics.extend(scorers.filter_map(|scorer| scorer["name"].as_str()).map(Metric::named));
        }
        TaskSpec { settings: header.settings(), metrics }
    };
    let tasks: std::collections::BTreeMap<_, _> =
        headers.iter().map(|header| (header.eval.task.clone(), spec(header))).collect();
    // An argument of a task or a solver acts through some other layer, and counts only where none shows it.
    let arguments = |spec: &TaskSpec| {
        let task =
            spec.settings.task.keys().filter(|field| field.starts_with("args.")).map(|field| format!("task.{field}"));
        let solver =
            spec.settings.template.keys().filter(|field| field.contains('.')).map(|field| format!("template.{field}"));
        task.chain(solver).collect::<Vec<_>>()
    };
    let arguments: Vec<_> = tasks.values().flat_map(arguments).collect();
    let mut manifest = Manifest::from_tasks("inspect", tasks);
    arguments.iter().for_each(|field| manifest.add_follows(field, &["*"]));
    for field in ["messages.system", "messages.examples", "messages.prompt", "messages.tools"] {
        manifest.add_follows(field, &["template.solvers"]);
    }
    for header in headers {
        header.planned().into_iter().for_each(|cases| manifest.plan.set_size(&header.eval.task, cases));
    }
    manifest.absent_is_default = Layer::ALL.into();
    manifest.sometimes_recorded = ["evaluator.aggregates".into()].into();
    manifest.stand_ins =
        ["dataset", "location", "limit", "sample_id", "sample_shuffle"].map(|key| format!("task.{key}")).into();
    manifest
}

fn set_generation(settings: &mut Settings, name: &str, value: &Value) {
    let value = value.clone();
    match name {
        "max_connections" => settings.set_circumstance("concurrency", value),
        "adaptive_connections" | "extra_headers" => settings.set_circumstance(name, value),
        "cache" => settings.set(Runtime, "response_cache", (value != false && !value.is_null()).then_some(true)),
        "max_retries" | "timeout" | "attempt_timeout" | "cache_prompt" | "batch" => settings.set(Runtime, name, value),
        "system_message" => settings.set(Messages, name, value),
        "stop_seqs" => settings.set(Decoding, "stop", value),
        _ => settings.set(Decoding, name, value),
    }
}

fn reducer(name: &str) -> Option<Reducer> {
    let count = |prefix| name.strip_prefix(prefix).and_then(|count: &str| count.parse().ok());
    match name {
        "mean" => Some(Reducer::Mean),
        "median" => Some(Reducer::Median),
        "mode" => Some(Reducer::Mode),
        "max" => Some(Reducer::Max),
        _ => count("at_least_").map(Reducer::AtLeast).or(count("pass_at_").map(Reducer::PassAt)),
    }
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The first metric of a scorer is its headline, so the order matters.
fn in_file_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Value)>, D::Error> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, Value)>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object of metrics")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Members)
}

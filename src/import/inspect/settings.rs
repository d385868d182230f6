//! Which of a header's settings belongs to which layer.

use super::header::Header;
use crate::evidence::Layer::{self, Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Manifest, Metric, Setting, Settings, TaskSpec};
use crate::import::values::{items, members, moment};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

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

pub fn manifest(headers: &[&Header]) -> Manifest {
    let tasks: BTreeMap<_, _> = headers.iter().map(|header| (header.eval.task.clone(), header.spec())).collect();
    // An argument of a task or a solver acts through some other layer, and counts only where none shows it.
    let mut arguments = Vec::new();
    for TaskSpec { settings, .. } in tasks.values() {
        for field in settings.task.keys().filter(|field| field.starts_with("args.")) {
            arguments.push(format!("task.{field}"));
        }
        for field in settings.template.keys().filter(|field| field.contains('.')) {
            arguments.push(format!("template.{field}"));
        }
    }
    let mut manifest = Manifest::from_tasks("inspect", tasks);
    for field in &arguments {
        manifest.add_follows(field, &["*"]);
    }
    for field in ["messages.system", "messages.examples", "messages.prompt", "messages.tools"] {
        manifest.add_follows(field, &["template.solvers"]);
    }
    for header in headers {
        if let Some(cases) = header.planned() {
            manifest.plan.set_size(&header.eval.task, cases);
        }
    }
    manifest.started = headers.iter().filter_map(|header| moment(header.get("created"))).min();
    manifest.absent_is_default = Layer::ALL.into();
    manifest.sometimes_recorded = ["evaluator.aggregates".into()].into();
    manifest.stand_ins =
        ["dataset", "location", "limit", "sample_id", "sample_shuffle"].map(|key| format!("task.{key}")).into();
    manifest
}

impl Header {
    fn spec(&self) -> TaskSpec {
        let mut metrics: Vec<_> = self.reported().into_iter().map(|reported| reported.metric).collect();
        if metrics.is_empty() {
            let scorers = items(self.get("scorers")).iter().filter_map(|scorer| scorer["name"].as_str());
            metrics = scorers.map(Metric::named).collect();
        }
        TaskSpec { settings: self.settings(), metrics }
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
                    settings.set(Decoding, key, value.clone());
                }
                "time_limit" | "working_limit" | "retry_on_error" | "approval" => {
                    settings.set(Runtime, key, value.clone());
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
                    settings.set(Runtime, name, value.clone());
                }
                "chat_template" | "tokenizer" | "tokenizer_path" | "responses_api" => {
                    settings.set(Template, name, value.clone());
                }
                _ => settings.set(Model, name, value.clone()),
            }
        }
        for (name, value) in members(self.get("model_generate_config")).chain(members(&self.plan["config"])) {
            set_generation(settings, name, value);
        }
        for (role, model) in members(self.get("model_roles")) {
            let is_judge = ["grader", "judge", "scorer"].iter().any(|word| role.contains(word));
            let layer = if is_judge { Evaluator } else { Model };
            settings.set(layer, format!("role.{role}"), model.get("model").unwrap_or(model).clone());
        }
    }

    fn add_solvers(&self, settings: &mut Settings) {
        let mut wording = Vec::new();
        let mut others = Vec::new();
        for step in items(&self.plan["steps"]) {
            let name = step["solver"].as_str().unwrap_or_default().trim_start_matches("inspect_ai/");
            // Newer versions write every default into `params`, and what the user gave into `params_passed`.
            let is_wording = PROMPT_SOLVERS.contains(&name);
            let params =
                step.get("params_passed").filter(|_| is_wording || name == "generate").unwrap_or(&step["params"]);
            let layer = if is_wording { Messages } else { Template };
            let list = if is_wording { &mut wording } else { &mut others };
            let times = list.iter().filter(|earlier| **earlier == name).count();
            let prefix = if times == 0 { name.to_owned() } else { format!("{name}[{}]", times + 1) };
            list.push(name);
            for (key, value) in members(params) {
                match (name, key.as_str()) {
                    ("generate", "tool_calls") if value == "loop" => {}
                    ("generate", "kwargs") => {
                        for (key, value) in members(value) {
                            set_generation(settings, key, value);
                        }
                    }
                    ("generate", _) => set_generation(settings, key, value),
                    ("system_message", "template") if times == 0 => settings.set(Messages, "system", value.clone()),
                    _ => settings.set(layer, format!("{prefix}.{key}"), value.clone()),
                }
            }
        }
        // `multiple_choice` calls the model itself, so it stands where `generate` would.
        others.retain(|name| *name != "generate");
        wording.retain(|name| *name != "system_message");
        if !wording.is_empty() {
            settings.set(Messages, "solvers", wording);
        }
        settings.set(Template, "solvers", if others.is_empty() { vec!["generate"] } else { others });
    }

    fn add_scorers(&self, settings: &mut Settings) {
        let mut scorers = Vec::new();
        for scorer in items(self.get("scorers")) {
            scorers.push((scorer["name"].as_str().unwrap_or_default(), &scorer["options"]));
        }
        // Old logs name their scorers only beside the scores.
        if scorers.is_empty() {
            for scores in self.scores() {
                scorers.push((scores.scorer.as_deref().unwrap_or(&scores.name), &scores.params));
            }
            scorers.dedup();
        }
        let names: Vec<_> = scorers.iter().map(|(name, _)| name.trim_start_matches("inspect_ai/")).collect();
        for (at, (name, (_, options))) in names.iter().zip(&scorers).enumerate() {
            let times = names[..at].iter().filter(|earlier| *earlier == name).count();
            let prefix = if times == 0 { name.to_string() } else { format!("{name}{times}") };
            for (key, value) in members(options) {
                settings.set(Evaluator, format!("{prefix}.{key}"), value.clone());
            }
        }
        if !names.is_empty() {
            settings.set(Evaluator, "scorers", names);
        }
        let metrics = self.scores().iter().flat_map(|scores| scores.metrics.keys()).map(String::as_str);
        let aggregates: BTreeSet<_> = metrics.filter(|name| !name.contains("std")).collect();
        if !aggregates.is_empty() {
            settings.set(Evaluator, "aggregates", Vec::from_iter(aggregates));
        }
    }
}

fn set_generation(settings: &mut Settings, name: &str, value: &Value) {
    let value = value.clone();
    match name {
        "max_connections" => settings.set_circumstance("concurrency", value),
        "adaptive_connections" | "extra_headers" => settings.set_circumstance(name, value),
        "cache" if value == false || value.is_null() => {}
        "cache" => settings.set(Runtime, "response_cache", true),
        "max_retries" | "timeout" | "attempt_timeout" | "cache_prompt" | "batch" => settings.set(Runtime, name, value),
        "system_message" => settings.set(Messages, name, value),
        "stop_seqs" => settings.set(Decoding, "stop", value),
        _ => settings.set(Decoding, name, value),
    }
}

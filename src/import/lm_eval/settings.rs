//! Which of a results file's settings belongs to which layer.

use super::arguments::{self, canonical};
use super::header::{Header, scores};
use crate::evidence::Layer::{self, Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Setting, Settings, json};
use crate::import::values::members;
use serde_json::{Value, json};

/// The keys of a task's configuration that say where its cases come from.
pub const SOURCE_KEYS: &[&str] = &[
    "dataset_path",
    "dataset_name",
    "dataset_kwargs",
    "custom_dataset",
    "test_split",
    "validation_split",
    "process_docs",
    "doc_to_target",
];

/// The keys that say how its prompts are worded.
pub const WORDING_KEYS: &[&str] = &[
    "doc_to_text",
    "doc_to_choice",
    "doc_to_image",
    "doc_to_audio",
    "description",
    "target_delimiter",
    "fewshot_delimiter",
    "fewshot_split",
    "gen_prefix",
    "use_prompt",
];

impl Header {
    pub fn settings(&self, task: &str) -> Settings {
        let mut settings = Settings::default();
        self.add_model(&mut settings);
        self.add_template(&mut settings);
        self.add_task(&mut settings, task);
        self.add_circumstances(&mut settings, task);
        settings
    }

    fn add_model(&self, settings: &mut Settings) {
        let config = &self.config;
        let mut given = arguments::parse(&config["model_args"]);
        let name = ["pretrained", "model", "path", "engine", "model_name"].iter().find_map(|key| given.remove(*key));
        // A backend that takes no model name, such as `dummy`, is its own model; `model_name` would be random.
        settings.set(Model, "id", name.unwrap_or_else(|| config["model"].clone()));
        let requested = given.remove("revision").filter(|revision| revision != "main");
        let commit = match config["model_sha"].as_str() {
            Some(sha) if !sha.is_empty() => Some(sha.into()),
            _ => requested.clone().filter(is_commit),
        };
        settings.set_or_unobservable(Model, "revision", commit);
        settings.set(Model, "requested_revision", requested);
        settings.set(Model, "loaded_dtype", config["model_dtype"].clone());
        settings.set(Runtime, "backend", config["model"].clone());
        let batch_size = arguments::literal(&json::text(&config["batch_size"]));
        if batch_size != 1 {
            settings.set(Runtime, "batch_size", batch_size);
        }
        // 0.3 caches in a fixed folder unless it is told not to.
        let default_cache = (config["no_cache"] == false).then_some("lm_cache");
        if let Some(cache) = config["use_cache"].as_str().or(default_cache) {
            settings.set(Runtime, "response_cache", true);
            settings.set_circumstance("response_cache", cache);
        }
        for seed in ["random_seed", "numpy_seed", "torch_seed"] {
            settings.set(Decoding, seed, config[seed].clone());
        }
        for (name, value) in given {
            match (name.as_str(), arguments::layer(&name)) {
                ("base_url", _) => settings.set_circumstance("endpoint", value),
                ("num_concurrent", _) => settings.set_circumstance("concurrency", value),
                (_, Some(layer)) => settings.set(layer, canonical(&name), value),
                (_, None) => settings.set_circumstance(name, value),
            }
        }
        if !settings.decoding.contains_key("max_length") {
            settings.set(Decoding, "max_length", self.get("max_length").clone());
        }
    }

    fn add_template(&self, settings: &mut Settings) {
        let template = self.get("chat_template");
        // An API backend records an empty template, because the server holds the real one.
        let is_served = template == "" && self.config["model"].as_str().is_some_and(|backend| backend.contains("chat"));
        let is_own = template.as_str().is_some_and(|text| !text.is_empty());
        if self.has("chat_template") {
            settings.set(Template, "chat", is_served || is_own);
        }
        if is_served {
            settings.set(Template, "chat_template", Setting::NotObservable);
        } else if is_own {
            settings.set(Template, "chat_template", template.clone());
        }
        for token in ["bos", "eos", "pad"] {
            if let Some(text) = self.get(&format!("tokenizer_{token}_token")).get(0) {
                settings.set(Template, format!("{token}_token"), json::text(text));
            }
        }
        settings.set(Messages, "system", self.get("system_instruction").clone());
    }

    fn add_task(&self, settings: &mut Settings, task: &str) {
        let config = self.task_config(task);
        let version = self.get("versions")[task].clone();
        settings.set(Task, "version", json::number(&version).map_or(version, Value::from));
        settings.set(Task, "limit", self.config["limit"].clone());
        let shots = [&self.get("n-shot")[task], &config["num_fewshot"], &self.config["num_fewshot"]];
        let shots = shots.into_iter().find(|shots| !shots.is_null()).cloned().unwrap_or(json!(0));
        if shots != 0 {
            self.add_examples(settings, config);
        }
        settings.set(Messages, "description", self.config["description_dict"][task].clone());
        for (key, value) in members(config) {
            let is_unused = shots == 0 && key.starts_with("fewshot");
            if let Some(layer) = config_layer(key)
                && !is_unused
                && !is_default(key, value)
            {
                settings.set(layer, key, without_addresses(value));
            }
        }
        settings.set(Messages, "num_fewshot", shots);
        if config["output_type"] == "generate_until" || config["output_type"] == "greedy_until" {
            for given in [&config["generation_kwargs"], &self.config["gen_kwargs"]] {
                for (name, value) in arguments::parse(given) {
                    settings.set(Decoding, canonical(&name), value);
                }
            }
        }
        let reported = self.results.get(task).into_iter().flat_map(scores);
        let names: Vec<_> = reported.map(|(key, _)| key.trim_end_matches(",none")).collect();
        if !names.is_empty() {
            settings.set(Evaluator, "metrics", names);
        }
    }

    fn add_examples(&self, settings: &mut Settings, config: &Value) {
        settings.set(Messages, "fewshot_seed", self.config["fewshot_seed"].clone());
        let is_chat = settings.template.get("chat").is_some_and(|chat| chat.is(true));
        if is_chat && self.get("fewshot_as_multiturn") == true {
            settings.set(Template, "fewshot_as_multiturn", true);
        }
        for (key, value) in members(&config["fewshot_config"]) {
            // Newer versions copy the task's own settings in here, which is no second change.
            let is_copy = config[key] == *value || config[format!("fewshot_{key}")] == *value;
            if !is_copy && value != "default" {
                settings.set(Messages, format!("fewshot.{key}"), without_addresses(value));
            }
        }
    }

    fn add_circumstances(&self, settings: &mut Settings, task: &str) {
        settings.set_circumstance("harness_version", self.get("lm_eval_version").clone());
        settings.set_circumstance("code_revision", self.get("git_hash").clone());
        settings.set_circumstance("device", self.config["device"].clone());
        let transformers = self.get("transformers_version");
        if transformers != "N/A" {
            settings.set_circumstance("transformers", transformers.clone());
        }
        let repeats = &self.task_config(task)["repeats"];
        if repeats != 1 {
            settings.set_circumstance("trials", repeats.clone());
        }
        let batch_sizes = &self.config["batch_sizes"];
        if *batch_sizes != json!([]) {
            settings.set_circumstance("batch_sizes", batch_sizes.clone());
        }
        let environment = self.get("pretty_env_info").as_str().unwrap_or_default();
        for (field, label) in
            [("torch", "PyTorch version:"), ("hardware", "GPU 0:"), ("driver", "Nvidia driver version:")]
        {
            let line = environment.lines().find_map(|line| line.split_once(label));
            settings.set_circumstance(field, line.map(|(_, value)| value.trim()));
        }
    }
}

/// None for the names and bookkeeping in a task's configuration, which cannot change a result.
fn config_layer(key: &str) -> Option<Layer> {
    match key {
        "output_type" => Some(Decoding),
        "metric_list" | "filter_list" | "process_results" => Some(Evaluator),
        _ if SOURCE_KEYS.contains(&key) => Some(Task),
        _ if WORDING_KEYS.contains(&key) => Some(Messages),
        _ => None,
    }
}

/// Some versions write defaults out and others do not.
fn is_default(key: &str, value: &Value) -> bool {
    match key {
        "target_delimiter" => value == " ",
        "fewshot_delimiter" => value == "\n\n",
        "filter_list" => *value == json!([{"name": "none", "filter": [{"function": "take_first"}]}]),
        _ => value == "" || *value == json!({}),
    }
}

fn is_commit(revision: &Value) -> bool {
    revision.as_str().is_some_and(|text| text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// `<function f at 0x7fa8…>` names the same function on every run.
fn without_addresses(value: &Value) -> Value {
    match value {
        Value::String(text) => {
            let mut parts = text.split(" at 0x");
            let mut kept = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                kept += part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
            }
            kept.into()
        }
        Value::Array(items) => items.iter().map(without_addresses).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), without_addresses(member))).collect()
        }
        other => other.clone(),
    }
}

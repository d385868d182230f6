//! The results file: which setting belongs to which layer, and the reported scores.

use crate::evidence::Layer::{self, Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Aggregation, Fields, Headline, Manifest, Metric, Setting};
use crate::evidence::{Settings, Suite, SuiteRule, Summary, TaskSpec, json};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Deserialize)]
pub struct Header {
    results: BTreeMap<String, Fields>,
    #[serde(default)]
    groups: BTreeMap<String, Value>,
    #[serde(default)]
    group_subtasks: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    configs: BTreeMap<String, Value>,
    #[serde(default)]
    config: Value,
    /// Tables by task, and single facts; which are present depends on the version.
    #[serde(flatten)]
    rest: Fields,
}

impl Header {
    pub fn tasks(&self) -> impl Iterator<Item = &str> {
        let configured = self.configs.keys().filter(|name| !self.results.contains_key(*name));
        self.results.keys().chain(configured).map(String::as_str).filter(|name| !self.is_group(name))
    }

    fn is_group(&self, name: &str) -> bool {
        let has_members = self.group_subtasks.get(name).is_some_and(|members| !members.is_empty());
        has_members || (self.groups.contains_key(name) && !self.configs.contains_key(name))
    }

    fn get(&self, key: &str) -> &Value {
        self.rest.get(key).unwrap_or(&Value::Null)
    }

    fn task_config(&self, task: &str) -> &Value {
        self.configs.get(task).unwrap_or(&Value::Null)
    }

    pub fn model_key(&self) -> String {
        format!("{} {}", self.config["model"], self.config["model_args"])
    }

    /// Old sample files start with the model's arguments, with `/` and `=` spelled `__`.
    pub fn could_name_samples(&self, start: &str) -> bool {
        let letters =
            |text: &str| text.chars().take_while(|&c| c != ',').filter(|c| c.is_alphanumeric()).collect::<String>();
        start == "samples" || letters(start) == letters(self.config["model_args"].as_str().unwrap_or_default())
    }

    pub fn filters(&self, task: &str) -> Vec<&str> {
        let filters = self.task_config(task)["filter_list"].as_array().into_iter().flatten();
        filters.filter_map(|filter| filter["name"].as_str()).collect()
    }

    pub fn task_hash(&self, task: &str) -> Option<&str> {
        self.get("task_hashes")[task].as_str()
    }

    pub fn planned(&self, task: &str) -> Option<u64> {
        self.get("n-samples")[task]["effective"]
            .as_u64()
            .or_else(|| self.results.get(task)?.get("sample_len")?.as_u64())
    }

    /// The task's metrics as `metric,filter`, in the order of its configuration.
    pub fn metrics(&self, task: &str) -> Vec<Metric> {
        let declared = self.task_config(task)["metric_list"].as_array().map_or(&[][..], Vec::as_slice);
        let filters = self.filters(task);
        let mut metrics: Vec<_> = (self.results.get(task).into_iter().flat_map(scores))
            .map(|(key, _)| {
                let (name, filter) = key.split_once(',').unwrap_or((key, "none"));
                let place = declared.iter().position(|metric| metric["metric"] == name);
                let own = place.map_or(&Value::Null, |place| &declared[place]);
                let is_higher =
                    self.get("higher_is_better")[task][name].as_bool().or(own["higher_is_better"].as_bool());
                let is_cost =
                    name.ends_with("perplexity") || ["ppl", "bits_per_byte", "ter", "brier_score"].contains(&name);
                let metric = Metric {
                    aggregation: aggregation(name, &own["aggregation"]),
                    lower_is_better: is_higher.map_or(is_cost, |is_higher| !is_higher),
                    ..Metric::named(key)
                };
                ((place.unwrap_or(usize::MAX), filters.iter().position(|known| *known == filter)), metric)
            })
            .collect();
        metrics.sort_by_key(|(order, _)| *order);
        metrics.into_iter().map(|(_, metric)| metric).collect()
    }

    fn members(&self, group: &str) -> Vec<String> {
        let names_group = |config: &Value| {
            config["group"] == group || config["group"].as_array().is_some_and(|all| all.contains(&json!(group)))
        };
        let by_config =
            || self.configs.iter().filter(|(_, config)| names_group(config)).map(|(task, _)| task.clone()).collect();
        self.group_subtasks.get(group).cloned().unwrap_or_else(by_config)
    }

    fn settings(&self, task: &str) -> Settings {
        let mut settings = Settings::default();
        self.add_model(&mut settings);
        self.add_template(&mut settings);
        self.add_task(&mut settings, task);
        self.add_circumstances(&mut settings, task);
        settings
    }

    fn add_model(&self, settings: &mut Settings) {
        let config = &self.config;
        let mut arguments = arguments(&config["model_args"]);
        let name =
            ["pretrained", "model", "path", "engine", "model_name"].iter().find_map(|key| arguments.remove(*key));
        // A backend that takes no model name, such as `dummy`, is its own model; `model_name` would be random.
        settings.set(Model, "id", name.unwrap_or_else(|| config["model"].clone()));
        let requested = arguments.remove("revision").filter(|revision| revision != "main");
        let commit = Some(&config["model_sha"]).filter(|sha| sha.as_str().is_some_and(|sha| !sha.is_empty()));
        settings.set_or_unobservable(Model, "revision", commit.cloned().or(requested.clone().filter(is_commit)));
        settings.set(Model, "requested_revision", requested);
        settings.set(Model, "loaded_dtype", config["model_dtype"].clone());
        settings.set(Runtime, "backend", config["model"].clone());
        settings.set(Runtime, "batch_size", Some(literal(&json::text(&config["batch_size"]))).filter(|size| size != 1));
        let cache = config["use_cache"].as_str().or((config["no_cache"] == false).then_some("lm_cache"));
        settings.set(Runtime, "response_cache", cache.map(|_| true));
        settings.set_circumstance("response_cache", cache);
        for seed in ["random_seed", "numpy_seed", "torch_seed"] {
            settings.set(Decoding, seed, config[seed].clone());
        }
        for (name, value) in arguments {
            match (name.as_str(), argument_layer(&name)) {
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
        let is_recorded = self.rest.contains_key("chat_template");
        // An API backend records an empty template, because the server holds the real one.
        let is_served = template == "" && self.config["model"].as_str().is_some_and(|backend| backend.contains("chat"));
        let is_applied = is_served || template.as_str().is_some_and(|text| !text.is_empty());
        settings.set(Template, "chat", is_recorded.then_some(is_applied));
        if is_applied {
            settings.set(
                Template,
                "chat_template",
                if is_served { json!(Setting::NotObservable) } else { template.clone() },
            );
        }
        for token in ["bos", "eos", "pad"] {
            let recorded =
                self.get(&format!("tokenizer_{token}_token")).get(0).map(|text| json::text(text).into_owned());
            settings.set(Template, format!("{token}_token"), recorded);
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
            settings.set(Messages, "fewshot_seed", self.config["fewshot_seed"].clone());
            settings.set(
                Template,
                "fewshot_as_multiturn",
                (self.get("fewshot_as_multiturn") == true
                    && settings.template.get("chat").is_some_and(|chat| chat.is(true)))
                .then_some(true),
            );
            let own = config["fewshot_config"].as_object().into_iter().flatten();
            // Newer versions copy the task's own settings in here, which is no second change.
            let copied = |key: &str, value: &Value| {
                config[key] == *value || config[format!("fewshot_{key}")] == *value || value == "default"
            };
            for (key, value) in own.filter(|(key, value)| !copied(key, value)) {
                settings.set(Messages, format!("fewshot.{key}"), without_addresses(value));
            }
        }
        settings.set(Messages, "description", self.config["description_dict"][task].clone());
        for (key, value) in config.as_object().into_iter().flatten() {
            if let Some(layer) =
                config_layer(key).filter(|_| !is_default(key, value) && (shots != 0 || !key.starts_with("fewshot")))
            {
                settings.set(layer, key, without_addresses(value));
            }
        }
        settings.set(Messages, "num_fewshot", shots);
        if config["output_type"] == "generate_until" || config["output_type"] == "greedy_until" {
            for (name, value) in
                arguments(&config["generation_kwargs"]).into_iter().chain(arguments(&self.config["gen_kwargs"]))
            {
                settings.set(Decoding, canonical(&name), value);
            }
        }
        let reported =
            self.results.get(task).into_iter().flat_map(scores).map(|(key, _)| key.trim_end_matches(",none"));
        settings.set(Evaluator, "metrics", Some(reported.collect::<Value>()).filter(|names| *names != json!([])));
    }

    fn add_circumstances(&self, settings: &mut Settings, task: &str) {
        settings.set_circumstance("harness_version", self.get("lm_eval_version").clone());
        settings.set_circumstance("code_revision", self.get("git_hash").clone());
        settings.set_circumstance("device", self.config["device"].clone());
        settings
            .set_circumstance("transformers", Some(self.get("transformers_version")).filter(|v| *v != "N/A").cloned());
        settings.set_circumstance(
            "trials",
            Some(&self.task_config(task)["repeats"]).filter(|repeats| *repeats != 1).cloned(),
        );
        settings.set_circumstance(
            "batch_sizes",
            Some(&self.config["batch_sizes"]).filter(|sizes| **sizes != json!([])).cloned(),
        );
        let environment = self.get("pretty_env_info").as_str().unwrap_or_default();
        for (field, label) in
            [("torch", "PyTorch version:"), ("hardware", "GPU 0:"), ("driver", "Nvidia driver version:")]
        {
            let line = environment.lines().find_map(|line| line.split_once(label));
            settings.set_circumstance(field, line.map(|(_, value)| value.trim()));
        }
    }
}

pub fn manifest(headers: &[&Header]) -> Manifest {
    let all_tasks = || headers.iter().flat_map(|header| header.tasks().map(move |task| (*header, task)));
    let spec = |header: &Header, task| TaskSpec { settings: header.settings(task), metrics: header.metrics(task) };
    let mut manifest =
        Manifest::from_tasks("lm-eval", all_tasks().map(|(header, task)| (task.into(), spec(header, task))).collect());
    for (header, task) in all_tasks() {
        if let Some(cases) = header.planned(task) {
            manifest.plan.set_size(task, cases);
        }
        let config = header.task_config(task);
        let tags = [&config["tag"], &config["group"]]
            .into_iter()
            .flat_map(|tags| tags.as_array().map_or(std::slice::from_ref(tags), Vec::as_slice));
        for tag in tags.filter_map(Value::as_str).filter(|tag| !header.is_group(tag) && *tag != task) {
            manifest.task_tags.entry(tag.into()).or_default().push(task.into());
        }
        let source = ["fewshot_split", "training_split", "validation_split", "test_split"]
            .iter()
            .map(|key| &config[key])
            .find(|split| !split.is_null());
        if header.get("n-shot")[task].as_u64().is_some_and(|shots| shots > 0) {
            // Examples are written like the cases and, when drawn from among them, change when a case does.
            let draws_cases = source == Some(&config["test_split"]) && config["fewshot_config"]["samples"].is_null();
            for field in ["messages.examples", "messages.prompt"] {
                manifest
                    .add_follows(field, &["task.doc_to_target", "task.process_docs", "template.fewshot_as_multiturn"]);
                manifest.add_follows(field, if draws_cases { &["task.content"] } else { &[] });
            }
        }
    }
    for header in headers {
        for group in header.results.keys().chain(header.group_subtasks.keys()).filter(|name| header.is_group(name)) {
            // The file does not say whether a group is weighted by size.
            let has_score = header.results.get(group).is_some_and(|row| scores(row).next().is_some());
            let aggregation = if has_score { SuiteRule::Unrecorded } else { SuiteRule::None };
            manifest.suites.insert(group.clone(), Suite { members: header.members(group), aggregation });
        }
    }
    manifest.absent_is_default = Layer::ALL.into();
    manifest.sometimes_recorded = SOMETIMES_RECORDED.map(Into::into).into();
    if headers.iter().any(|header| header.configs.is_empty()) {
        // 0.3 records no task configuration, so little that is absent can be taken for a default.
        manifest.absent_is_default = [Model, Runtime].into();
    }
    let sources = CONFIG_KEYS[0].1.iter().chain(&["limit"]).map(|key| format!("task.{key}"));
    let wording = CONFIG_KEYS[1].1.iter().chain(&["fewshot_seed"]).map(|key| format!("messages.{key}"));
    manifest.stand_ins = sources.chain(wording).collect();
    for field in [
        "template.chat_template",
        "template.bos_token",
        "template.eos_token",
        "template.pad_token",
        "decoding.max_length",
    ] {
        manifest.add_follows(field, &["model.id", "template.chat"]);
    }
    manifest.add_follows("model.loaded_dtype", &["runtime.backend"]);
    manifest.add_follows("messages.doc_to_choice", &["task.content"]);
    manifest
}

pub fn summary(headers: &[&Header]) -> Summary {
    let mut summary = Summary::default();
    for (header, (task, row)) in headers.iter().flat_map(|header| header.results.iter().map(move |row| (header, row))) {
        for (key, value) in scores(row) {
            let stderr =
                key.split_once(',').map_or(format!("{key}_stderr"), |(name, filter)| format!("{name}_stderr,{filter}"));
            summary.scores.push(Headline {
                task: task.clone(),
                metric: key.clone(),
                score: json::number(value),
                stderr: row.get(&stderr).and_then(json::number),
                cases: header.planned(task),
            });
        }
    }
    summary
}

/// The members of a results row that are scores.
fn scores(row: &Fields) -> impl Iterator<Item = (&String, &Value)> {
    row.iter().filter(|(key, value)| {
        let name = key.split(',').next().unwrap_or_default();
        let is_label = ["alias", "name", "sample_len", "sample_count", "samples", " "].contains(&key.as_str());
        !is_label && !name.ends_with("_stderr") && !value.is_object() && !value.is_array()
    })
}

fn aggregation(metric: &str, declared: &Value) -> Aggregation {
    match (declared.as_str(), metric) {
        (Some("mean" | "nanmean"), _) | (_, "inst_level_strict_acc" | "inst_level_loose_acc") => Aggregation::Mean,
        (Some("median"), _) => Aggregation::Median,
        (Some("perplexity" | "weighted_perplexity"), _)
        | (None, "perplexity" | "ppl" | "word_perplexity" | "byte_perplexity") => Aggregation::Perplexity,
        (Some("bits_per_byte"), _) | (None, "bits_per_byte") => Aggregation::Bits,
        (Some(_), _) | (None, "f1" | "mcc" | "bleu" | "chrf" | "ter" | "brier_score") => Aggregation::Custom,
        (None, _) => Aggregation::Mean,
    }
}

/// The keys of a task's configuration that can change a result. Others are names and bookkeeping.
const CONFIG_KEYS: [(Layer, &[&str]); 4] = [
    (
        Task,
        &[
            "dataset_path",
            "dataset_name",
            "dataset_kwargs",
            "custom_dataset",
            "test_split",
            "validation_split",
            "process_docs",
            "doc_to_target",
        ],
    ),
    (
        Messages,
        &[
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
        ],
    ),
    (Decoding, &["output_type"]),
    (Evaluator, &["metric_list", "filter_list", "process_results"]),
];

const SOMETIMES_RECORDED: [&str; 13] = [
    "task.version",
    "messages.fewshot_seed",
    "template.chat",
    "template.chat_template",
    "template.bos_token",
    "template.eos_token",
    "template.pad_token",
    "model.loaded_dtype",
    "decoding.max_length",
    "decoding.random_seed",
    "decoding.numpy_seed",
    "decoding.torch_seed",
    "evaluator.metrics",
];

fn config_layer(key: &str) -> Option<Layer> {
    CONFIG_KEYS.iter().find(|(_, keys)| keys.contains(&key)).map(|(layer, _)| *layer)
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

/// The layer of a model argument; None for a circumstance.
fn argument_layer(name: &str) -> Option<Layer> {
    const LAYERS: [(Option<Layer>, &[&str]); 5] = [
        (
            None,
            &[
                "device",
                "device_map",
                "parallelize",
                "cache_dir",
                "download_dir",
                "offload_folder",
                "data_parallel_size",
                "max_memory_per_gpu",
                "max_cpu_memory",
                "ca_cert_path",
                "verify_certificate",
                "trust_remote_code",
                "header",
                "headers",
                "token",
                "auth_token",
                "api_key",
            ],
        ),
        (
            Some(Template),
            &[
                "tokenizer",
                "tokenizer_backend",
                "tokenizer_mode",
                "tokenizer_revision",
                "tokenized_requests",
                "use_fast_tokenizer",
                "add_bos_token",
                "prefix_token_id",
                "custom_prefix_token_id",
                "enable_thinking",
                "chat_template_args",
                "chat_template",
                "eos_string",
            ],
        ),
        (
            Some(Decoding),
            &[
                "max_gen_toks",
                "max_tokens",
                "max_length",
                "max_model_len",
                "truncate",
                "truncation",
                "truncation_side",
                "seed",
                "temperature",
                "top_p",
                "top_k",
                "reasoning_effort",
            ],
        ),
        (
            Some(Runtime),
            &[
                "max_retries",
                "timeout",
                "batch_size",
                "max_batch_size",
                "gpu_memory_utilization",
                "tensor_parallel_size",
                "pipeline_parallel_size",
                "enforce_eager",
                "enable_prefix_caching",
                "enable_chunked_prefill",
                "max_num_seqs",
                "max_num_batched_tokens",
                "swap_space",
                "attn_implementation",
                "logits_cache",
                "backend",
                "low_cpu_mem_usage",
                "use_accelerate",
                "distributed_executor_backend",
                "kv_cache_dtype",
            ],
        ),
        (Some(Evaluator), &["think_end_token"]),
    ];
    LAYERS.iter().find(|(_, names)| names.contains(&name)).map_or(Some(Model), |(layer, _)| *layer)
}

fn canonical(name: &str) -> &str {
    match name {
        "max_gen_toks" | "max_new_tokens" | "max_completion_tokens" => "max_tokens",
        "max_model_len" => "max_length",
        "until" => "stop",
        other => other,
    }
}

/// Arguments given as an object, or as `a=1,b=[2,3]`.
fn arguments(given: &Value) -> Fields {
    let Some(text) = given.as_str() else {
        let members = given.as_object().into_iter().flatten();
        return members
            .map(|(name, value)| {
                (name.clone(), value.as_str().filter(|_| name != "until").map_or_else(|| value.clone(), literal))
            })
            .collect();
    };
    let mut depth = 0_i32;
    let pairs = text.split(|c| {
        depth += i32::from("[{(".contains(c)) - i32::from("]})".contains(c));
        c == ',' && depth <= 0
    });
    pairs
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.trim().into(), literal(value.trim())))
        .collect()
}

/// A value as the harness's own argument parser reads it.
fn literal(text: &str) -> Value {
    match text {
        "True" | "true" => true.into(),
        "False" | "false" => false.into(),
        "None" | "null" => Value::Null,
        _ => text.parse::<serde_json::Number>().map_or_else(|_| text.into(), Value::Number),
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
            let first = parts.next().unwrap_or_default();
            [first]
                .into_iter()
                .chain(parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_hexdigit())))
                .collect::<String>()
                .into()
        }
        Value::Array(items) => items.iter().map(without_addresses).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key.clone(), without_addresses(member))).collect()
        }
        other => other.clone(),
    }
}

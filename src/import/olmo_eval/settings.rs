//! Which of olmo-eval's settings belongs to which layer.

use super::{TaskEntry, flat};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Aggregation, Metric, Settings, TaskSpec};
use crate::import::values::members;
use serde_json::Value;

/// `config` is that of the model's run.
pub(super) fn spec(config: &Value, entry: &TaskEntry) -> TaskSpec {
    let mut settings = run_settings(config);
    for variant in entry.task.split(':').skip(1) {
        add_variant(&mut settings, variant);
    }
    for (name, value) in entry.config.iter().flatten() {
        add_task_setting(&mut settings, name, value);
    }
    let mut metrics: Vec<_> = flat(&entry.metrics).map(|(name, _)| metric(name)).collect();
    metrics.sort_by_key(|metric| Some(&metric.name) != entry.primary_metric.as_ref());
    TaskSpec { settings, metrics }
}

fn run_settings(config: &Value) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in members(config).chain(members(&config["provider"])) {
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

fn add_variant(settings: &mut Settings, variant: &str) {
    if let Some(shots) = variant.strip_suffix("shot").and_then(|shots| shots.parse::<u64>().ok()) {
        settings.set(Messages, "num_fewshot", shots);
        return;
    }
    let layer = match variant {
        "mc" | "rc" | "cot" | "chat" | "gen" => Messages,
        _ if variant == "bpb" || variant.starts_with("pass") => Evaluator,
        _ => Task,
    };
    let all = match settings.layer(layer).get("variant").and_then(|earlier| earlier.as_str()) {
        Some(earlier) => format!("{earlier}:{variant}"),
        None => variant.to_owned(),
    };
    settings.set(layer, "variant", all);
}

fn add_task_setting(settings: &mut Settings, name: &str, value: &Value) {
    let layer = match name {
        "name" => return,
        "sampling_params" => {
            // The task's `do_sample` can contradict its requests, which are what count.
            for (name, value) in members(value).filter(|(name, _)| *name != "do_sample") {
                settings.set(Decoding, name, value.clone());
            }
            return;
        }
        "formatter" | "num_fewshot" | "fewshot_seed" | "fewshot_source" => Messages,
        "metrics" | "primary_metric" | "output_score_aggregation" | "answer_extractor" => Evaluator,
        "max_length" => Decoding,
        "dependencies" => Runtime,
        _ => Task,
    };
    settings.set(layer, name, value.clone());
}

fn metric(name: String) -> Metric {
    // Rates over a whole corpus are no mean of the cases' values.
    let lowered = name.to_lowercase();
    let is_corpus = ["bpb", "bits_per_byte", "perplexity", "ppl"].iter().any(|word| lowered.contains(word));
    let aggregation = if is_corpus { Aggregation::Custom } else { Aggregation::Mean };
    Metric { aggregation, lower_is_better: is_corpus, ..Metric::named(name) }
}

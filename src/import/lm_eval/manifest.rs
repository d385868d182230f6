//! The manifest of one or more results files: tasks, groups and tags, and how their settings depend on each other.

use super::header::{Header, scores};
use super::settings::{SOURCE_KEYS, WORDING_KEYS};
use crate::evidence::{Layer, Manifest, Suite, SuiteRule, TaskSpec};
use crate::import::values::{moment, one_or_many};
use serde_json::Value;
use std::collections::BTreeMap;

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

/// Settings that come with the model.
const MODEL_TRAITS: [&str; 5] =
    ["template.chat_template", "template.bos_token", "template.eos_token", "template.pad_token", "decoding.max_length"];

pub fn of(headers: &[&Header]) -> Manifest {
    let mut tasks = BTreeMap::new();
    for header in headers {
        for task in header.tasks() {
            tasks.insert(task.into(), TaskSpec { settings: header.settings(task), metrics: header.metrics(task) });
        }
    }
    let mut manifest = Manifest::from_tasks("lm-eval", tasks);
    for header in headers {
        for task in header.tasks() {
            add_task(&mut manifest, header, task);
        }
        add_groups(&mut manifest, header);
    }
    manifest.started = headers.iter().filter_map(|header| moment(header.get("date"))).min();
    // 0.3 records no task configuration, so little that is absent can be taken for a default.
    manifest.absent_is_default = if headers.iter().any(|header| header.configs.is_empty()) {
        [Layer::Model, Layer::Runtime].into()
    } else {
        Layer::ALL.into()
    };
    manifest.sometimes_recorded = SOMETIMES_RECORDED.map(Into::into).into();
    let sources = SOURCE_KEYS.iter().chain(&["limit"]).map(|key| format!("task.{key}"));
    let wording = WORDING_KEYS.iter().chain(&["fewshot_seed"]).map(|key| format!("messages.{key}"));
    manifest.stand_ins = sources.chain(wording).collect();
    for field in MODEL_TRAITS {
        manifest.add_follows(field, &["model.id", "template.chat"]);
    }
    manifest.add_follows("model.loaded_dtype", &["runtime.backend"]);
    manifest.add_follows("messages.doc_to_choice", &["task.content"]);
    manifest
}

fn add_task(manifest: &mut Manifest, header: &Header, task: &str) {
    if let Some(cases) = header.planned(task) {
        manifest.plan.set_size(task, cases);
    }
    let config = header.task_config(task);
    for tag in one_or_many(&config["tag"]).iter().chain(one_or_many(&config["group"])).filter_map(Value::as_str) {
        if !header.is_group(tag) && tag != task {
            manifest.task_tags.entry(tag.into()).or_default().push(task.into());
        }
    }
    if header.get("n-shot")[task].as_u64().unwrap_or(0) == 0 {
        return;
    }
    // Examples are written like the cases and, when drawn from among them, change when a case does.
    let splits = ["fewshot_split", "training_split", "validation_split", "test_split"].map(|key| &config[key]);
    let source = splits.into_iter().find(|split| !split.is_null());
    let draws_cases = source == Some(&config["test_split"]) && config["fewshot_config"]["samples"].is_null();
    for field in ["messages.examples", "messages.prompt"] {
        manifest.add_follows(field, &["task.doc_to_target", "task.process_docs", "template.fewshot_as_multiturn"]);
        if draws_cases {
            manifest.add_follows(field, &["task.content"]);
        }
    }
}

fn add_groups(manifest: &mut Manifest, header: &Header) {
    for group in header.results.keys().chain(header.group_subtasks.keys()).filter(|name| header.is_group(name)) {
        // The file does not say whether a group is weighted by size.
        let has_score = header.results.get(group).is_some_and(|row| scores(row).next().is_some());
        let aggregation = if has_score { SuiteRule::Unrecorded } else { SuiteRule::None };
        manifest.suites.insert(group.clone(), Suite { members: header.members(group), aggregation });
    }
}

//! A log's header: its plan, its metrics and the reported scores.

use super::sample::Context;
use crate::evidence::{Aggregation, Defect, Fields, Headline, Metric, Reducer, Summary, error_class, json};
use crate::import::values::items;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Header {
    status: Option<String>,
    pub eval: Eval,
    #[serde(default)]
    pub plan: Value,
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
pub struct Scores {
    pub name: String,
    pub scorer: Option<String>,
    reducer: Option<String>,
    scored_samples: Option<u64>,
    #[serde(default)]
    pub params: Value,
    /// The first metric of a scorer is its headline, so the order matters.
    pub metrics: IndexMap<String, Value>,
}

/// One number that the log reports.
pub struct Reported<'a> {
    pub metric: Metric,
    row: &'a Scores,
    value: &'a Value,
}

impl Header {
    pub fn get(&self, key: &str) -> &Value {
        self.eval.rest.get(key).unwrap_or(&Value::Null)
    }

    pub fn scores(&self) -> &[Scores] {
        self.results.as_ref().map_or(&[], |results| &results.scores)
    }

    pub fn epochs(&self) -> u64 {
        self.get("config")["epochs"].as_u64().unwrap_or(1).max(1)
    }

    pub fn planned(&self) -> Option<u64> {
        let dataset = self.get("dataset");
        if let Some(ids) = dataset["sample_ids"].as_array() {
            return Some(ids.len() as u64);
        }
        if let Some(total) = self.results.as_ref().and_then(|results| results.total_samples) {
            return Some(total / self.epochs());
        }
        let limit = self.get("config")["limit"].as_u64().unwrap_or(u64::MAX);
        Some(dataset["samples"].as_u64()?.min(limit))
    }

    pub fn context(&self) -> Context<'_> {
        let ids = items(&self.get("dataset")["sample_ids"]);
        let mut metrics = self.scores().iter().flat_map(|row| row.metrics.values());
        let mut reducers = Vec::new();
        for Reported { metric, row, .. } in self.reported() {
            let is_further_metric =
                metric.name.contains('/') && self.scores().iter().all(|row| row.key() != metric.name);
            if !is_further_metric {
                reducers.push((row.key(), metric.name));
            }
        }
        Context {
            task: &self.eval.task,
            positions: ids.iter().map(|id| json::text(id).into_owned()).zip(0..).collect(),
            cluster: metrics.find_map(|metric| metric["params"]["cluster"].as_str()),
            reducers,
        }
    }

    /// A row's first metric goes by the scorer's name alone.
    pub fn reported(&self) -> Vec<Reported<'_>> {
        let configured = self.get("config")["epochs_reducer"][0].as_str();
        let mut all: Vec<Reported> = Vec::new();
        for row in self.scores() {
            let reducer_name = row.reducer.as_deref().or(configured).unwrap_or("mean");
            let is_repeat = all.iter().any(|earlier| earlier.metric.name == row.key());
            let row_name = if is_repeat { format!("{}@{reducer_name}", row.key()) } else { row.key() };
            for (place, (name, entry)) in row.metrics.iter().filter(|(name, _)| !is_spread(name)).enumerate() {
                let is_first = place == 0;
                let mut metric = Metric::named(if is_first { row_name.clone() } else { format!("{row_name}/{name}") });
                let is_mean = (name == "accuracy" || name == "mean") && entry["params"]["to_float"].is_null();
                match reducer(reducer_name) {
                    Some(reducer) if is_first && is_mean => metric.reducer = reducer,
                    _ => metric.aggregation = Aggregation::Custom,
                }
                all.push(Reported { metric, row, value: &entry["value"] });
            }
        }
        all
    }

    pub fn summary(&self) -> Summary {
        let task = &self.eval.task;
        let mut summary = Summary { unfinished: self.why_unfinished(), ..Summary::default() };
        let cases_unlogged = if self.get("config")["log_samples"] == false { self.planned() } else { None };
        for Reported { metric, row, value } in self.reported() {
            summary.scores.push(Headline {
                stderr: row.metrics.get("stderr").and_then(|stderr| json::number(&stderr["value"])),
                cases: row.scored_samples.or(cases_unlogged),
                ..Headline::new(task, &metric.name, json::number(value))
            });
        }
        if self.invalidated {
            summary.defects.push(Defect::Contract(format!("samples of {task} were marked invalid after the run")));
        }
        summary
    }

    fn why_unfinished(&self) -> Option<String> {
        let task = &self.eval.task;
        match (self.status.as_deref(), &self.error) {
            (Some("success"), _) => None,
            (Some("error"), Some(error)) => {
                Some(format!("{task} stopped on an error of class {}", error_class(&json::text(&error["message"]))))
            }
            (Some("cancelled"), _) => Some(format!("{task} was cancelled")),
            _ => Some(format!("{task} never finished")),
        }
    }
}

fn is_spread(metric: &str) -> bool {
    metric.contains("stderr") || ["std", "var", "bootstrap_std"].contains(&metric)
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

//! The results file: its tasks and groups, their metrics, and the reported scores.

use crate::evidence::{Aggregation, Fields, Headline, Metric, Summary, json};
use crate::import::values::{items, one_or_many};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Deserialize)]
pub struct Header {
    pub results: BTreeMap<String, Fields>,
    #[serde(default)]
    groups: BTreeMap<String, Value>,
    #[serde(default)]
    pub group_subtasks: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub configs: BTreeMap<String, Value>,
    #[serde(default)]
    pub config: Value,
    /// Tables by task, and single facts; which are present depends on the version.
    #[serde(flatten)]
    rest: Fields,
}

impl Header {
    pub fn tasks(&self) -> impl Iterator<Item = &str> {
        let configured = self.configs.keys().filter(|name| !self.results.contains_key(*name));
        self.results.keys().chain(configured).map(String::as_str).filter(|name| !self.is_group(name))
    }

    pub fn is_group(&self, name: &str) -> bool {
        let has_members = self.group_subtasks.get(name).is_some_and(|members| !members.is_empty());
        has_members || (self.groups.contains_key(name) && !self.configs.contains_key(name))
    }

    pub fn has(&self, key: &str) -> bool {
        self.rest.contains_key(key)
    }

    pub fn get(&self, key: &str) -> &Value {
        self.rest.get(key).unwrap_or(&Value::Null)
    }

    pub fn task_config(&self, task: &str) -> &Value {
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
        let filters = items(&self.task_config(task)["filter_list"]).iter();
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
        let declared = items(&self.task_config(task)["metric_list"]);
        let filters = self.filters(task);
        let mut metrics = Vec::new();
        for (key, _) in self.results.get(task).into_iter().flat_map(scores) {
            let (name, filter) = key.split_once(',').unwrap_or((key, "none"));
            let place = declared.iter().position(|metric| metric["metric"] == name);
            let own = place.map_or(&Value::Null, |place| &declared[place]);
            let is_higher = self.get("higher_is_better")[task][name].as_bool().or(own["higher_is_better"].as_bool());
            let is_cost =
                name.ends_with("perplexity") || ["ppl", "bits_per_byte", "ter", "brier_score"].contains(&name);
            let metric = Metric {
                aggregation: aggregation(name, &own["aggregation"]),
                lower_is_better: is_higher.map_or(is_cost, |is_higher| !is_higher),
                ..Metric::named(key)
            };
            let order = (place.unwrap_or(usize::MAX), filters.iter().position(|known| *known == filter));
            metrics.push((order, metric));
        }
        metrics.sort_by_key(|(order, _)| *order);
        metrics.into_iter().map(|(_, metric)| metric).collect()
    }

    pub fn members(&self, group: &str) -> Vec<String> {
        if let Some(members) = self.group_subtasks.get(group) {
            return members.clone();
        }
        let names_group = |config: &Value| one_or_many(&config["group"]).iter().any(|name| name == group);
        self.configs.iter().filter(|(_, config)| names_group(config)).map(|(task, _)| task.clone()).collect()
    }

    pub fn add_headlines(&self, summary: &mut Summary) {
        for (task, row) in &self.results {
            for (key, value) in scores(row) {
                let stderr_key = match key.split_once(',') {
                    Some((name, filter)) => format!("{name}_stderr,{filter}"),
                    None => format!("{key}_stderr"),
                };
                summary.scores.push(Headline {
                    stderr: row.get(&stderr_key).and_then(json::number),
                    cases: self.planned(task),
                    ..Headline::new(task, key, json::number(value))
                });
            }
        }
    }
}

/// The members of a results row that are scores.
pub fn scores(row: &Fields) -> impl Iterator<Item = (&String, &Value)> {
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

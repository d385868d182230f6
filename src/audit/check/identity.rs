//! Rules about what a run says it is.

use super::Facts;
use crate::audit::finding::{Found, Seen};
use crate::evidence::Setting;
use std::collections::BTreeMap;

/// Words that make a name that of another, smaller model, although they only extend it.
const SIZE_WORDS: [&str; 3] = ["mini", "nano", "lite"];

pub fn no_task(facts: &Facts) -> Vec<Found> {
    unnamed(facts, Seen::NoTask, facts.run.tasks.is_empty())
}

pub fn no_model(facts: &Facts) -> Vec<Found> {
    let run = facts.run;
    let is_named =
        |task| run.settings(task).model.get("id").is_some_and(|id| *id != Setting::NotObservable && !id.is(""));
    unnamed(facts, Seen::NoModel, !run.task_names_or_blank().all(is_named))
}

pub fn no_metric(facts: &Facts) -> Vec<Found> {
    unnamed(facts, Seen::NoMetric, facts.tally.tasks.values().all(|task| task.metrics.is_empty()))
}

/// A manifest that cannot be read may well give the name.
fn unnamed(facts: &Facts, seen: Seen, is_missing: bool) -> Vec<Found> {
    if is_missing && facts.run.absent_header.is_none() { vec![Found::fault(seen)] } else { Vec::new() }
}

pub fn setting_changed(facts: &Facts) -> Vec<Found> {
    let fields = facts.run.changed_settings.clone();
    if fields.is_empty() { Vec::new() } else { vec![Found::fault(Seen::SettingChanged { fields })] }
}

pub fn mixed_servers(facts: &Facts) -> Vec<Found> {
    let mut found = Vec::new();
    for field in ["model.served", "model.provider", "evaluator.judge"] {
        let mixed = facts.profiles().filter(|(_, task)| task.observed.get(field).is_some_and(|seen| seen.len() > 1));
        found.extend(Found::warning(Seen::MixedServers { field }).in_tasks(mixed.map(|(name, _)| name)));
    }
    found
}

pub fn other_model_served(facts: &Facts) -> Vec<Found> {
    let mut tasks_by_names = BTreeMap::<_, Vec<_>>::new();
    for (task, profile) in facts.profiles() {
        let Some(served) = profile.observed.get("model.served") else { continue };
        let settings = facts.run.settings(task);
        let Some(asked) = settings.model.get("id").and_then(model_name) else { continue };
        if let Some(other) = served.iter().filter_map(model_name).find(|served| !is_same_model(asked, served)) {
            tasks_by_names.entry((asked.to_owned(), other.to_owned())).or_default().push(task);
        }
    }
    let mut found = Vec::new();
    for ((asked, served), tasks) in tasks_by_names {
        found.extend(Found::warning(Seen::OtherModelServed { asked, served }).in_tasks(tasks));
    }
    found
}

/// None for a path or a digest, which says nothing about a name, and for whatever may not be published.
fn model_name(setting: &Setting) -> Option<&str> {
    let name = setting.as_str().filter(|name| !name.is_empty() && !setting.is_private(None))?;
    let is_digest = |part: &str| part.len() >= 32 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    if name.split([':', '-', '@']).any(is_digest) || name.ends_with(".gguf") { None } else { Some(name) }
}

/// Whether one name is the other with a provider, a date or some other words added.
fn is_same_model(asked: &str, served: &str) -> bool {
    let mut shorter = words_of(asked);
    let mut longer = words_of(served);
    if shorter.concat().len() > longer.concat().len() {
        std::mem::swap(&mut shorter, &mut longer);
    }
    let has = |words: &[String], wanted: &str| words.iter().any(|word| word == wanted);
    if SIZE_WORDS.iter().any(|size| has(&shorter, size) != has(&longer, size)) {
        return false;
    }
    shorter.iter().all(|word| has(&longer, word)) || longer.concat().starts_with(&shorter.concat())
}

/// The runs of letters and of digits in a name, after any provider's prefix.
fn words_of(name: &str) -> Vec<String> {
    let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or(name).to_lowercase();
    let characters: Vec<_> = name.chars().collect();
    let runs = characters.chunk_by(|a, b| a.is_numeric() == b.is_numeric() && a.is_alphabetic() == b.is_alphabetic());
    let words = runs.filter(|run| run[0].is_alphanumeric()).map(String::from_iter);
    words.filter(|word| word != "latest").collect()
}

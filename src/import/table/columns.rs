//! Which column of a table holds which field. A doubt is an error, never a guess.

use crate::error::{Error, Result};
use crate::import::sheet::plain_name;
use std::collections::BTreeMap;

/// Each field, and the other names that it goes by.
const FIELDS: [(&str, &[&str]); 21] = [
    ("task", &["task_name", "dataset", "benchmark"]),
    (
        "case",
        &[
            "case_id",
            "id",
            "sample_id",
            "doc_id",
            "question_id",
            "item_id",
            "example_id",
            "instance_id",
            "task_id",
            "test_id",
        ],
    ),
    ("trial", &["epoch", "repeat", "attempt"]),
    ("model", &["model_name", "model_id"]),
    ("input", &["question", "query"]),
    ("prompt", &["messages"]),
    (
        "target",
        &["expected", "expected_output", "expected_answer", "reference", "gold", "ground_truth", "correct_answer"],
    ),
    (
        "output",
        &[
            "response",
            "completion",
            "prediction",
            "generation",
            "model_output",
            "model_answer",
            "actual",
            "actual_output",
        ],
    ),
    (
        "score",
        &[
            "correct",
            "is_correct",
            "passed",
            "pass",
            "success",
            "accuracy",
            "acc",
            "exact_match",
            "reward",
            "f1",
            "grade",
        ],
    ),
    ("metric", &["metric_name"]),
    ("extracted", &["extracted_answer"]),
    ("reason", &["explanation"]),
    ("finish", &["finish_reason", "stop_reason"]),
    ("status", &[]),
    ("error", &["error_message"]),
    ("group", &["cluster"]),
    ("category", &["subject"]),
    ("latency_ms", &[]),
    ("cost", &["cost_usd"]),
    ("input_tokens", &["prompt_tokens"]),
    ("output_tokens", &["completion_tokens"]),
];

/// The columns that the user named, by field.
pub type ColumnHints = BTreeMap<String, String>;

/// Plain names of columns.
pub struct Columns {
    by_field: BTreeMap<&'static str, String>,
    /// Each is a metric, and the first is the main one.
    pub scores: Vec<String>,
    /// The user listed them, and so chose the main one.
    pub are_scores_named: bool,
}

/// The columns among `names` that could hold `field`, the likeliest first.
fn candidates(field: &str, names: &[String], hints: &ColumnHints) -> Vec<String> {
    if let Some(given) = hints.get(field) {
        return given.split(',').map(plain_name).filter(|name| names.contains(name)).collect();
    }
    let mut found = Vec::new();
    for (own, others) in FIELDS.into_iter().filter(|(own, _)| *own == field) {
        for &name in [own].iter().chain(others) {
            let is_taken = hints.values().flat_map(|given| given.split(',')).any(|given| plain_name(given) == name);
            if !is_taken && names.iter().any(|present| present == name) {
                found.push(name.to_owned());
            }
        }
    }
    found
}

/// A table of cases tells them apart, and holds what came of them.
pub fn is_header(names: &[String], hints: &ColumnHints) -> bool {
    let has = |fields: &[&str]| fields.iter().any(|field| !candidates(field, names, hints).is_empty());
    has(&["case", "input", "prompt"]) && has(&["output", "score"])
}

impl Columns {
    pub fn of(written: &[String], hints: &ColumnHints) -> Result<Self> {
        let names: Vec<_> = written.iter().map(|name| plain_name(name)).collect();
        check_hints(hints, written, &names)?;
        let mut by_field = BTreeMap::new();
        for (field, _) in FIELDS.into_iter().filter(|(field, _)| *field != "score") {
            match &candidates(field, &names, hints)[..] {
                [] => {}
                [first, second, ..] if first != field => {
                    return Err(Error::input(format!("both `{first}` and `{second}` could hold the {field}"))
                        .hint(format!("choose one, as in --column {field}={first}")));
                }
                [first, ..] => {
                    by_field.insert(field, first.clone());
                }
            }
        }
        // `answer` is the model's in some tables and the right one in others.
        if names.iter().any(|name| name == "answer") && !hints.values().any(|given| plain_name(given) == "answer") {
            match (by_field.contains_key("output"), by_field.contains_key("target")) {
                (true, true) => {}
                (true, false) => {
                    by_field.insert("target", "answer".into());
                }
                (false, true) => {
                    by_field.insert("output", "answer".into());
                }
                (false, false) => {
                    return Err(Error::input("`answer` could be the model's output or the target")
                        .hint("say which, with --column output=answer or --column target=answer"));
                }
            }
        }
        let scores = candidates("score", &names, hints);
        if let [first, second, ..] = &scores[..]
            && by_field.contains_key("metric")
        {
            return Err(Error::input(format!("both `{first}` and `{second}` could hold the metric's score"))
                .hint(format!("choose one, as in --column score={first}")));
        }
        Ok(Self { by_field, scores, are_scores_named: hints.iter().any(|(field, _)| field == "score") })
    }

    pub fn name(&self, field: &str) -> Option<&str> {
        self.by_field.get(field).map(String::as_str)
    }
}

fn check_hints(hints: &ColumnHints, written: &[String], names: &[String]) -> Result<()> {
    let fields = FIELDS.map(|(field, _)| field);
    for (field, given) in hints {
        if !fields.contains(&field.as_str()) {
            let remedy = format!("use one of {}", fields.join(", "));
            return Err(Error::input(format!("--column: `{field}` is no field")).hint(remedy));
        }
        if let Some(absent) = given.split(',').find(|name| !names.contains(&plain_name(name))) {
            let present = format!("it has {}", written.join(", "));
            return Err(Error::input(format!("no column is called `{absent}`")).hint(present));
        }
    }
    Ok(())
}

//! A sample's scores as grades, each with the call to its judge.

use super::sample::Context;
use super::schema::{Sample, Score, Step};
use crate::evidence::{Grade, Judgment, Response, json};
use crate::import::values::members;
use serde_json::Value;

/// How Inspect's scorers begin their explanation when they find no answer.
const NO_ANSWER: [&str; 2] = ["Scoring pattern not matched", "Grade not found"];

impl Sample {
    /// `scoring` is the part of the transcript in which the scorers ran.
    pub fn grades(&self, context: &Context, response: &Response, scoring: &[Step]) -> Vec<Grade> {
        let mut grades = Vec::new();
        for (scorer, score) in self.scores.iter().flatten() {
            // One call may give several grades, and the first of them holds it.
            let mut judge = self.judgment(scorer, scoring);
            for (name, value, original) in parts(scorer, score) {
                for metric in context.metrics_of(&name) {
                    let mut grade = response.grade(metric, to_float(value));
                    grade.extracted = self.text_beyond_output(&score.answer, response);
                    grade.reason = self.text_beyond_output(&score.explanation, response);
                    let reason = grade.reason.as_deref().unwrap_or_default();
                    grade.unparsed = value == "N" || NO_ANSWER.iter().any(|start| reason.starts_with(start));
                    grade.edited_from = original.and_then(to_float).filter(|&first| Some(first) != grade.score);
                    grade.judge = judge.take();
                    grades.push(grade);
                }
            }
        }
        grades
    }

    fn text_beyond_output(&self, text: &Option<Value>, response: &Response) -> Option<String> {
        let text = self.text(text.as_ref()?, false);
        (Some(&text) != response.output.as_ref()).then_some(text)
    }

    /// The scorer's first call that was answered, or else its first call.
    fn judgment(&self, scorer: &str, scoring: &[Step]) -> Option<Box<Judgment>> {
        let is_only_scorer = self.scores.as_ref().is_some_and(|scores| scores.len() == 1);
        let mut is_own_span = false;
        let mut calls = Vec::new();
        for step in scoring {
            if step.has_kind("scorer") {
                is_own_span = step.name.as_ref().is_some_and(|name| name == scorer);
            } else if step.is_call() && (is_own_span || is_only_scorer) {
                calls.push(step);
            }
        }
        let call = *calls.iter().find(|call| call.choice().is_some()).or(calls.first())?;
        Some(Box::new(Judgment {
            model: call.model_name(),
            settings: call.config.as_ref().map(|config| config.settings()).unwrap_or_default(),
            // The raw evidence keeps a request that cannot be read as turns.
            messages: self.sent_turns(call).unwrap_or_default(),
            reply: call.choice().map(|choice| self.observed_message(&choice.message, Some(call))),
        }))
    }
}

/// Each value of a score: its name, the value, and what it was before any edit. A dictionary has one for each key.
fn parts<'a>(scorer: &str, score: &'a Score) -> Vec<(String, &'a Value, Option<&'a Value>)> {
    let original = score.history.first().map(|first| &first.value);
    if !score.value.is_object() {
        return vec![(scorer.into(), &score.value, original)];
    }
    let mut parts = Vec::new();
    for (key, value) in members(&score.value) {
        parts.push((format!("{scorer}.{key}"), value, original.map(|original| &original[key])));
    }
    parts
}

/// A score's value as Inspect's own `value_to_float` reads it. NaN means unscored.
fn to_float(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some("C") => Some(1.0),
        Some("P") => Some(0.5),
        Some("NaN" | "Infinity" | "-Infinity") => None,
        Some(word) if word.eq_ignore_ascii_case("yes") || word.eq_ignore_ascii_case("true") => Some(1.0),
        Some(_) => json::number(value).or(Some(0.0)),
        None if value.is_array() || value.is_object() => Some(0.0),
        None => json::number(value),
    }
}

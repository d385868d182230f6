//! The text that a diagnosis shows: cases that differ, and the first case behind each change.

use super::PairFacts;
use super::facts::Differing;
use crate::audit::tally::case_score;
use crate::evidence::{Case, CaseText, Content, Digest, Metric, Run, Setting, Trial};
use schemars::JsonSchema;
use serde::Serialize;

/// One case in both runs.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Example {
    /// Its task in the first run.
    pub task: String,
    /// Its id in the first run.
    pub case: String,
    /// The question.
    pub input: String,
    /// What the first run made of it.
    pub a: Side,
    /// What the second run made of it.
    pub b: Side,
}

/// One run's result for an example.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Side {
    /// With several trials, one that the other run never gave.
    pub output: Option<String>,
    /// There was an output, and its text could not be read again.
    pub is_excerpt: bool,
    /// The expected answer.
    pub target: Option<String>,
    /// The part of the output that was graded.
    pub extracted: Option<String>,
    /// The case's score on the metric that moved, or else on the main one.
    pub score: Option<f64>,
    /// The output stopped at a token limit.
    pub truncated: bool,
    /// The class of the error that it ended in.
    pub error: Option<String>,
}

/// Returns the examples, and puts words in place of the digests of changes that cases show.
/// Each run is read again at most once, and only for text that was not kept.
pub fn fetch(facts: &mut PairFacts, wanted: usize) -> Vec<Example> {
    let mut shown = std::mem::take(&mut facts.differing);
    shown.sort_by_key(|own| (!own.score_moved, own.pair.a.text.is_none() || own.pair.b.text.is_none()));
    shown.truncate(wanted);
    let mut cases_a: Vec<_> = shown.iter().map(|own| (own.tasks[0], own.pair.a)).collect();
    let mut cases_b: Vec<_> = shown.iter().map(|own| (own.tasks[1], own.pair.b)).collect();

    let mut changes = Vec::new();
    for change in facts.layers.iter_mut().flat_map(|report| report.changes.iter_mut().chain(&mut report.follow_on)) {
        if let Some(place) = change.shown_by {
            let task = &facts.pairing.tasks[place.task];
            cases_a.push((task.names[0], task.pairs[place.pair].a));
            cases_b.push((task.names[1], task.pairs[place.pair].b));
            changes.push(change);
        }
    }

    let texts_a = texts(facts.runs[0], &cases_a);
    let texts_b = texts(facts.runs[1], &cases_b);
    for (at, change) in (shown.len()..).zip(changes) {
        reveal(&mut change.a, cases_a[at].1, &texts_a[at]);
        reveal(&mut change.b, cases_b[at].1, &texts_b[at]);
    }
    shown.iter().zip(texts_a.iter().zip(&texts_b)).map(|(own, (a, b))| example(own, a, b)).collect()
}

/// A source that can no longer be read costs the examples their words, and changes no verdict.
fn texts(run: &Run, cases: &[(&str, &Case)]) -> Vec<CaseText> {
    run.texts(cases).unwrap_or_else(|_| vec![CaseText::default(); cases.len()])
}

fn reveal(value: &mut Setting, case: &Case, text: &CaseText) {
    if let Setting::Concealed(digest) = value
        && let Some(content) = &case.content
        && let Some(words) = part_with_digest(content, text, *digest)
    {
        *value = Setting::Known(words.into());
    }
}

fn part_with_digest<'a>(content: &Content, text: &'a CaseText, wanted: Digest) -> Option<&'a str> {
    let asked = &text.asked;
    let parts = [
        (content.input, asked.input.as_deref()),
        (content.target, asked.target.as_deref()),
        (content.document, asked.document()),
        (content.system, asked.system.as_deref()),
        (content.examples, asked.examples.as_deref()),
        (content.prompt, asked.prompt.as_deref()),
    ];
    parts.into_iter().find(|(digest, _)| *digest == Some(wanted))?.1
}

fn example(differing: &Differing, text_a: &CaseText, text_b: &CaseText) -> Example {
    let pair = differing.pair;
    let question = if pair.a.content.is_some() { text_a } else { text_b };
    Example {
        task: differing.tasks[0].into(),
        case: pair.a.id.clone(),
        input: question.asked.shown().into(),
        a: side(pair.a, text_a, pair.b, differing.metrics.map(|[a, _]| a)),
        b: side(pair.b, text_b, pair.a, differing.metrics.map(|[_, b]| b)),
    }
}

fn side(case: &Case, text: &CaseText, other: &Case, metric: Option<&Metric>) -> Side {
    let is_new =
        |trial: &&Trial| trial.output.is_none_or(|own| other.outputs().all(|given| given.digest != own.digest));
    let trial = case.trials.iter().find(is_new).or(case.trials.first());
    let said = trial.and_then(|trial| text.trial(trial.number));
    let output = said.and_then(|said| said.output.clone());
    Side {
        is_excerpt: output.is_none() && trial.is_some_and(|trial| trial.output.is_some()),
        output,
        target: text.asked.target.as_deref().map(Into::into),
        extracted: said.zip(metric).and_then(|(said, metric)| said.grade(&metric.name)?.extracted.clone()),
        score: metric.and_then(|metric| case_score(case, metric)),
        truncated: trial.is_some_and(Trial::is_truncated),
        error: trial.and_then(|trial| trial.error_class.as_deref().map(Into::into)),
    }
}

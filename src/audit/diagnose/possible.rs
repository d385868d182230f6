//! Rules about what two runs suggest, and cannot show.

use super::PairFacts;
use super::facts::TRIALS;
use crate::audit::finding::{Found, Seen};
use crate::audit::layers::LayerStatus;
use crate::audit::pairing::Pair;
use crate::audit::tally::Score;
use crate::evidence::{Case, Layer};
use std::collections::BTreeSet;

pub fn indirect_change(facts: &PairFacts) -> Vec<Found> {
    let mut fields = BTreeSet::new();
    for report in &facts.layers {
        for change in report.follow_on.iter().filter(|change| change.indirect) {
            fields.insert(format!("{}.{}", report.layer, change.field));
        }
    }
    if fields.is_empty() {
        return Vec::new();
    }
    vec![Found::warning(Seen::IndirectChange { fields, through: facts.changed.clone() })]
}

/// A grader changes no output, and an edited case changes only its own.
pub fn outputs_unexplained(facts: &PairFacts) -> Vec<Found> {
    if facts.changed.is_empty() || facts.changed.iter().any(|layer| !matches!(layer, Layer::Task | Layer::Evaluator)) {
        return Vec::new();
    }
    let is_unexplained = |pair: &Pair| {
        pair.outputs_differ() == Some(true)
            && pair.is_same_case() == Some(true)
            && pair.contents().is_some_and(|(a, b)| a.request_digest() == b.request_digest())
    };
    let unexplained = facts.differing.iter().filter(|differing| is_unexplained(&differing.pair));
    Found::warning(Seen::OutputsUnexplained { changed: facts.changed.clone() })
        .in_cases(unexplained.map(|differing| (differing.tasks[0], differing.pair.a.id.as_str())))
}

pub fn template_suspected(facts: &PairFacts) -> Vec<Found> {
    let is_explained =
        facts.changed.iter().any(|layer| matches!(layer, Layer::Template | Layer::Model | Layer::Messages));
    if is_explained || !answers_differ(facts) {
        return Vec::new();
    }
    let gaps: Vec<_> = facts.pairing.pairs().filter_map(|(_, pair)| prompt_token_gap(pair)).collect();
    if gaps.iter().filter(|gap| **gap != 0).count() * 2 <= gaps.len() {
        return Vec::new();
    }
    let by = if gaps.iter().all(|gap| *gap == gaps[0]) { Some(gaps[0]) } else { None };
    vec![Found::warning(Seen::TemplateSuspected { by })]
}

/// None unless both runs counted the tokens of one and the same request.
fn prompt_token_gap(pair: Pair) -> Option<i128> {
    let tokens = |case: &Case| if case.has_error() { None } else { case.trials.first()?.usage.input_tokens };
    let gap = i128::from(tokens(pair.b)?) - i128::from(tokens(pair.a)?);
    let (a, b) = pair.contents()?;
    if a.request_digest()? == b.request_digest()? { Some(gap) } else { None }
}

pub fn unseen_change(facts: &PairFacts) -> Vec<Found> {
    if !answers_differ(facts) {
        return Vec::new();
    }
    if facts.changed.is_empty() && facts.noise.as_ref().is_some_and(|noise| noise.exceeded) {
        return vec![Found::warning(Seen::BeyondNoise)];
    }
    let mut unseen = facts.unobservable.clone();
    unseen.retain(|path| {
        Layer::of_path(path).is_some_and(|(layer, field)| layer == Layer::Model || field.contains("chat_template"))
    });
    for report in facts.layers.iter().filter(|report| report.status == LayerStatus::Unknown) {
        unseen.push(report.layer.name().into());
    }
    if unseen.is_empty() {
        return Vec::new();
    }
    vec![Found::warning(Seen::UnseenChange { unseen, is_only_explanation: facts.changed.is_empty() })]
}

pub fn circumstances_differ(facts: &PairFacts) -> Vec<Found> {
    let circumstances = facts.layers.iter().flat_map(|report| &report.circumstances);
    let fields: BTreeSet<_> =
        circumstances.map(|change| change.field.clone()).filter(|field| field != TRIALS).collect();
    if fields.is_empty() || !answers_differ(facts) {
        return Vec::new();
    }
    vec![Found::warning(Seen::CircumstancesDiffer { fields })]
}

/// Whether the outputs differ or, where none can be compared, the scores.
fn answers_differ(facts: &PairFacts) -> bool {
    if facts.cases.outputs_compared > 0 {
        return facts.cases.outputs_differ > 0;
    }
    let differ = |[a, b]: &[&Score; 2]| a.score.zip(b.score).is_some_and(|(a, b)| a != b);
    facts.cases.scores_differ > 0 || facts.shared_scores().iter().any(differ)
}

//! Rules about what changed between two runs, and what may be given the credit.

use super::{Attribution, PairFacts, shared_cache};
use crate::audit::compare::Comparison;
use crate::audit::finding::{Class, Found, Objection, Seen, Variation};
use crate::audit::layers;
use crate::evidence::{Layer, Run, Setting};

pub fn layers_changed(facts: &PairFacts) -> Vec<Found> {
    let only_grades_differ = facts.cases.outputs_differ == 0 && facts.cases.scores_differ > 0;
    let mut found = Vec::new();
    for report in layers::changed(&facts.layers) {
        let fields = report.changed_fields();
        found.push(Found::fault(Seen::LayerChanged { layer: report.layer, fields, only_grades_differ }));
    }
    found
}

pub fn confounded(facts: &PairFacts) -> Vec<Found> {
    if facts.changed.len() < 2 {
        return Vec::new();
    }
    vec![Found::fault(Seen::Confounded { layers: facts.changed.clone() })]
}

pub fn results_varied(facts: &PairFacts) -> Vec<Found> {
    if !facts.changed.is_empty() || !facts.results_differ() {
        return Vec::new();
    }
    let variation = match &facts.noise {
        _ if facts.cases.outputs_differ == 0 => Variation::OfGrades,
        Some(noise) if noise.exceeded => Variation::BeyondNoise { share: noise.share },
        Some(noise) => Variation::WithinNoise { share: noise.share },
        None if is_sampled(facts.runs[0]) => Variation::Sampled,
        None => Variation::Unmeasured,
    };
    vec![Found::fault(Seen::ResultsVaried { cases: facts.cases, has_scores: facts.has_scores, variation })]
}

fn is_sampled(run: &Run) -> bool {
    let temperature = |task| run.settings(task).decoding.get("temperature").and_then(Setting::as_number);
    run.task_names_or_blank().filter_map(temperature).any(|temperature| temperature > 0.0)
}

pub fn claim_unsupported(facts: &PairFacts) -> Vec<Found> {
    let Some(layer) = facts.claim else { return Vec::new() };
    let Some(objection) = objection(facts, layer) else { return Vec::new() };
    vec![Found::fault(Seen::ClaimUnsupported { layer, objection })]
}

pub fn judge_claim(facts: &PairFacts, layer: Layer, scores: &[Comparison]) -> Attribution {
    if let Some(objection) = objection(facts, layer) {
        return Attribution { layer, supported: false, reason: objection.to_string() };
    }
    let size = if scores.iter().any(|score| score.is_main && score.is_beyond_chance()) {
        "and a score moved by more than chance"
    } else {
        "but no main score's interval leaves out zero, so no gain or loss is shown"
    };
    Attribution { layer, supported: true, reason: format!("it is the only recorded change, {size}") }
}

fn objection(facts: &PairFacts, layer: Layer) -> Option<Objection> {
    let has_fault = facts.own_faults.iter().any(|found| matches!(found.class(), Class::Execution | Class::Contract));
    let acts_on_outputs = !matches!(layer, Layer::Evaluator | Layer::Task);
    let withheld = layers::withheld(&facts.layers);
    if withheld.contains(&layer) {
        Some(Objection::Withheld(withheld))
    } else if !facts.changed.contains(&layer) {
        Some(Objection::Unchanged(layer))
    } else if facts.changed.len() > 1 {
        Some(Objection::ChangedTogether(facts.changed.clone()))
    } else if !withheld.is_empty() {
        Some(Objection::Withheld(withheld))
    } else if has_fault || facts.is_incomplete() || !shared_cache(facts).is_empty() {
        Some(Objection::FaultyRun)
    } else if facts.cases.paired == 0 {
        Some(Objection::NothingPaired)
    } else if !facts.results_differ() {
        Some(Objection::NothingDiffers)
    } else if layer == Layer::Evaluator && facts.cases.outputs_differ > 0 {
        Some(Objection::OutputsDiffer)
    } else if acts_on_outputs && facts.noise.as_ref().is_some_and(|noise| !noise.exceeded) {
        Some(Objection::WithinNoise)
    } else {
        None
    }
}

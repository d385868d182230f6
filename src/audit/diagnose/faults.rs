//! Rules about faults that neither run shows alone.

use super::PairFacts;
use crate::audit::finding::{Class, Found, Seen};
use crate::audit::layers::same_setting;
use crate::audit::pairing::TaskPairs;
use crate::audit::tally::{Score, is_rounding_of};
use crate::evidence::Run;

pub fn shared_cache(facts: &PairFacts) -> Vec<Found> {
    let shares_cache = |task: &TaskPairs| {
        let cache = |side: usize| facts.runs[side].settings(task.names[side]).circumstances.remove("response_cache");
        // Two caches whose names are withheld may be one.
        cache(0).zip(cache(1)).is_some_and(|(a, b)| same_setting(facts.runs, [&a, &b]) != Some(false))
    };
    let cases = facts.cases;
    let outputs_compared = cases.outputs_compared > 0;
    // Outputs that can no longer be read may have been identical.
    let is_unread = || facts.pairing.pairs().any(|(_, pair)| pair.has_absence());
    let may_be_identical = cases.outputs_differ == 0 && (outputs_compared || (cases.scores_differ == 0 && is_unread()));
    if may_be_identical && facts.pairing.tasks.iter().any(shares_cache) {
        return vec![Found::fault(Seen::SharedCache { outputs_compared })];
    }
    Vec::new()
}

pub fn headlines_differ(facts: &PairFacts) -> Vec<Found> {
    if !facts.changed.is_empty() || facts.results_differ() || has_own_hindrance(facts) {
        return Vec::new();
    }
    for [of_a, of_b] in facts.shared_scores() {
        let is_reported = |run: &Run, score: &Score| run.headlines(&score.task).any(|own| own.metric == score.metric);
        let differ = match (of_a.score, of_b.score) {
            (Some(a), Some(b)) => !are_equal(a, of_a, b, of_b),
            (Some(_), None) => is_reported(facts.runs[1], of_b),
            (None, Some(_)) => is_reported(facts.runs[0], of_a),
            (None, None) => false,
        };
        if differ {
            let seen = Seen::HeadlinesDiffer { metric: of_a.metric.clone(), a: of_a.score, b: of_b.score };
            return vec![Found::fault(seen).in_task(&of_a.task)];
        }
    }
    Vec::new()
}

/// Either may have been rounded, or be given as a percentage.
fn are_equal(a: f64, of_a: &Score, b: f64, of_b: &Score) -> bool {
    let a = if of_b.is_percentage && !of_a.is_percentage { a * 100.0 } else { a };
    let b = if of_a.is_percentage && !of_b.is_percentage { b * 100.0 } else { b };
    is_rounding_of(a, b) || is_rounding_of(b, a)
}

pub fn nothing_to_compare(facts: &PairFacts) -> Vec<Found> {
    if !facts.changed.is_empty() || has_own_hindrance(facts) {
        Vec::new()
    } else if facts.cases.outputs_compared == 0 {
        vec![Found::fault(Seen::NothingToCompare)]
    } else if facts.cases.only_a + facts.cases.only_b > 0 {
        vec![Found::fault(Seen::CasesUnpaired)]
    } else {
        Vec::new()
    }
}

/// Such a fault already says why the runs cannot be judged.
fn has_own_hindrance(facts: &PairFacts) -> bool {
    facts.own_faults.iter().any(|found| found.class() != Class::Identity)
}

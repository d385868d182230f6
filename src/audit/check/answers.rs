//! Patterns in the answers that often mean a fault, and do not prove one.

use super::Facts;
use crate::audit::finding::{CutOff, Found, Seen};
use crate::audit::tally::has_failed;
use crate::evidence::{Case, Setting, Trial};

pub fn cut_before_answering(facts: &Facts) -> Vec<Found> {
    let is_cut = |case: &Case| case.trials.iter().any(|trial| is_blank(trial) && trial.is_truncated());
    in_failed_cases(facts, &Seen::AnswerCutOff(CutOff::BeforeAnswering), is_cut)
}

pub fn empty(facts: &Facts) -> Vec<Found> {
    let is_empty = |case: &Case| case.trials.iter().any(|trial| is_blank(trial) && !trial.is_truncated());
    let mut found = in_failed_cases(facts, &Seen::AnswerCutOff(CutOff::Empty), is_empty);
    found.retain(|found| covers_half_of_its_task(facts, found));
    found
}

pub fn target_in_output(facts: &Facts) -> Vec<Found> {
    let holds_target = |case: &Case| case.outputs().any(|output| output.holds_target && !output.is_likelihoods);
    let mut found = in_failed_cases(facts, &Seen::TargetInOutput, holds_target);
    found.retain(|found| covers_half_of_its_task(facts, found));
    found
}

pub fn cut_below_limit(facts: &Facts) -> Vec<Found> {
    let mut found = Vec::new();
    for &task in &facts.tasks {
        let truncated = facts.run.cases(task).iter().flat_map(|case| &case.trials).filter(|trial| trial.is_truncated());
        let Some(cut_at) = truncated.filter_map(|trial| trial.usage.output_tokens).max() else { continue };
        let limit = facts.run.settings(task).decoding.get("max_tokens").and_then(Setting::as_number);
        if let Some(limit) = limit
            && (cut_at as f64) < limit * 0.9
        {
            found.push(Found::warning(Seen::AnswerCutOff(CutOff::BelowLimit { cut_at, limit })).in_task(task));
        }
    }
    found
}

fn is_blank(trial: &Trial) -> bool {
    trial.output.is_some_and(|output| output.is_blank)
}

/// A warning for each task in which wrong answers pass `test`.
fn in_failed_cases(facts: &Facts, seen: &Seen, test: impl Fn(&Case) -> bool) -> Vec<Found> {
    let mut found = Vec::new();
    for &task in &facts.tasks {
        let metric = facts.main_metric(task);
        let cases = facts.run.cases(task).iter();
        let matching = cases.filter(|case| test(case) && !case.has_error() && has_failed(case, metric));
        found.extend(Found::warning(seen.clone()).in_cases(matching.map(|case| (task, case.id.as_str()))));
    }
    found
}

fn covers_half_of_its_task(facts: &Facts, found: &Found) -> bool {
    let cases: usize = found.tasks.iter().map(|task| facts.run.cases(task).len()).sum();
    found.count >= (cases as u64 / 2).max(2)
}

//! Rules about whether a run went as it was configured.

use super::Facts;
use crate::audit::finding::{Found, Seen};
use crate::evidence::{Applied, Case};
use std::collections::BTreeSet;

pub fn unfinished(facts: &Facts) -> Vec<Found> {
    if facts.run.is_finished() {
        return Vec::new();
    }
    vec![Found::fault(Seen::Unfinished { why: facts.run.summary.unfinished.clone() })]
}

pub fn call_failed(facts: &Facts) -> Vec<Found> {
    let trials = facts.cases().flat_map(|(_, case)| &case.trials);
    let classes: BTreeSet<_> = trials.filter_map(|trial| trial.error_class.as_deref()).collect();
    let error_classes = classes.into_iter().map(String::from).collect();
    Found::fault(Seen::CallFailed { error_classes }).in_cases(facts.cases_where(|_, case| case.has_error()))
}

pub fn cached_answers(facts: &Facts) -> Vec<Found> {
    let cached = facts.cases_where(|_, case| case.trials.iter().any(|trial| trial.cached));
    Found::fault(Seen::CachedAnswers).in_cases(cached)
}

pub fn setting_not_applied(facts: &Facts) -> Vec<Found> {
    let (fields, tasks) = settings_that_were(facts, Applied::No);
    Found::fault(Seen::SettingNotApplied { fields }).in_tasks(tasks)
}

pub fn prompt_cut(facts: &Facts) -> Vec<Found> {
    let mut found = Vec::new();
    for &task in &facts.tasks {
        let cut = facts.run.cases(task).iter().filter(|case| has_too_few_tokens(case));
        found.extend(Found::warning(Seen::PromptCut).in_cases(cut.map(|case| (task, case.id.as_str()))));
    }
    found
}

fn has_too_few_tokens(case: &Case) -> bool {
    let sent = case.content.as_ref().map_or(0, |content| content.sent_bytes) as u64;
    let mut counted = case.trials.iter().filter_map(|trial| trial.usage.input_tokens);
    // Text of any language stays well under ten bytes a token.
    sent > 2000 && counted.any(|tokens| tokens > 0 && sent > tokens.saturating_mul(10))
}

/// The fields, as `layer.field`, that in some call were as `wanted`, and their tasks.
pub(super) fn settings_that_were<'a>(facts: &Facts<'a>, wanted: Applied) -> (BTreeSet<String>, BTreeSet<&'a str>) {
    let mut fields = BTreeSet::new();
    let mut tasks = BTreeSet::new();
    for (task, profile) in facts.profiles().filter(|(_, profile)| !profile.observed.is_empty()) {
        let own = profile.fields_that_were(wanted, &facts.run.manifest.declared(task));
        if !own.is_empty() {
            fields.extend(own);
            tasks.insert(task);
        }
    }
    (fields, tasks)
}

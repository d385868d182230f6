//! The built-in graders that a run's own evaluator settings describe. Code found in a log is never run.
//!
//! A grade that an inferred grader contradicts stops a gate, so whatever is not fully understood gets no grader.

mod inspect;
mod lm_eval;
#[cfg(test)]
mod tests;

use super::{Grader, GraderKind};
use crate::evidence::{GraderOrigin, Manifest, REDACTED, json};
use serde_json::Value;

/// A grader for each metric of `task` that has a built-in one, under the metric's name.
pub fn built_in_graders(manifest: &Manifest, task: &str) -> Vec<(Grader, GraderOrigin)> {
    let mut layers = manifest.tasks.get(task).map(|spec| &spec.settings).into_iter().chain([&manifest.settings]);
    // Merging the settings is most of the cost for a run of many tasks, and is of no use where nothing names a grader.
    if manifest.declared_metrics(task).is_empty() && !layers.any(|of| of.evaluator.contains_key("graders")) {
        return Vec::new();
    }
    let settings = manifest.declared(task);
    let mut found = Vec::new();
    if let Some(own) = settings.evaluator.get("graders") {
        // One grader that this version cannot read must not excuse the others.
        for described in own.known().and_then(Value::as_array).into_iter().flatten() {
            if let Ok(grader) = json::typed::<Grader>(described)
                && grader.kind != GraderKind::Command
            {
                found.push((grader, GraderOrigin::Declared));
            }
        }
        return found;
    }
    for metric in manifest.declared_metrics(task) {
        let scorer = if settings.evaluator.contains_key("metric_list") {
            lm_eval::scorer(&settings, &metric.name)
        } else {
            inspect::scorer(&settings, &metric.name)
        };
        // A pattern from which a secret was taken is not the one that ran.
        if let Some(scorer) = scorer
            && memchr::memmem::find(&json::to_vec(&scorer), REDACTED.as_bytes()).is_none()
        {
            let grader = Grader { name: Some(metric.name.clone()), harness: Some(scorer), ..Grader::default() };
            found.push((grader, GraderOrigin::Inferred));
        }
    }
    found
}

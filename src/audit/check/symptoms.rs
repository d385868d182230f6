//! Patterns that often mean a fault but do not prove one, and facts worth a note.

use crate::audit::finding::{Class, Finding};
use crate::audit::tally::{Tally, has_failed};
use crate::evidence::{Case, Defect, Run, Setting, Trial};
use crate::words::{count, quoted, some_of};
use std::collections::BTreeSet;

pub fn symptoms(run: &Run, tally: &Tally) -> (Vec<Finding>, Vec<String>) {
    let mut suspicions = Vec::new();
    for (task, cases) in &run.tasks {
        let (metric, settings) = (tally.tasks[task].metrics.first(), run.settings(task));
        let failed: Vec<_> = cases.iter().filter(|case| !case.has_error() && has_failed(case, metric)).collect();
        let mut suspect = |class, matching: Vec<&&Case>, least: usize, what: &str| {
            if let Some(first) = matching.first().filter(|_| matching.len() >= least) {
                let show =
                    format!("evl show {} --task {} --case {}", quoted(&run.name), quoted(task), quoted(&first.id));
                suspicions.push(Finding::new(
                    class,
                    format!("in {task}, {} {what}", count(matching.len(), "failed case")),
                    show,
                ));
            }
        };
        let with = |test: &dyn Fn(&Trial) -> bool| {
            failed.iter().filter(|case| case.trials.iter().any(test)).collect::<Vec<_>>()
        };
        let is_empty = |trial: &Trial| trial.output.as_ref().is_some_and(|output| output.is_blank);
        let most = (cases.len() / 2).max(2);
        suspect(
            Class::Contract,
            with(&|trial| is_empty(trial) && trial.is_truncated()),
            1,
            "spent the whole token limit before answering, and counted as wrong",
        );
        suspect(
            Class::Contract,
            with(&|trial| is_empty(trial) && !trial.is_truncated()),
            most,
            "had an empty output: check the stop sequences and any reasoning channel",
        );
        let holds_target = |case: &&&Case| case.outputs().any(|output| output.holds_target);
        let is_generated = cases.iter().flat_map(Case::outputs).next().is_some_and(|output| !output.is_likelihoods);
        suspect(
            Class::Contract,
            failed.iter().filter(holds_target).filter(|_| is_generated).collect(),
            most,
            "held the target in the output: the answer extraction may be at fault",
        );

        let trials = || cases.iter().flat_map(|case| &case.trials);
        let cut_at: BTreeSet<_> =
            trials().filter(|trial| trial.is_truncated()).filter_map(|trial| trial.usage.output_tokens).collect();
        let limit = settings.decoding.get("max_tokens").and_then(Setting::as_number);
        if let Some((&cut, limit)) = cut_at.last().zip(limit).filter(|(cut, limit)| (**cut as f64) < limit * 0.9) {
            let message = format!(
                "in {task}, outputs were cut at {cut} tokens though the limit is {limit}: another limit is in force"
            );
            suspicions.push(Finding::new(
                Class::Identity,
                message,
                "check the backend's own default limit and context length",
            ));
        }
        let seems_cut = |case: &&Case| {
            let sent = case.content.as_ref().map_or(0, |content| content.sent_bytes) as u64;
            // Text of any language stays well under ten bytes a token.
            case.trials
                .iter()
                .filter_map(|trial| trial.usage.input_tokens)
                .any(|tokens| tokens > 0 && sent > 2000 && sent > tokens.saturating_mul(10))
        };
        let cut_prompts = cases.iter().filter(seems_cut).count();
        if cut_prompts > 0 {
            let message = format!(
                "in {task}, the server counted too few prompt tokens for {}: it may have cut the prompt",
                count(cut_prompts, "case")
            );
            suspicions.push(Finding::new(Class::Execution, message, "raise the server's context length"));
        }
    }
    for field in ["model.served", "model.provider", "evaluator.judge"] {
        let mixed = run
            .profile
            .tasks
            .iter()
            .filter(|(_, task)| task.observed.get(field).is_some_and(|values| values.len() > 1));
        let tasks = some_of(mixed.map(|(name, _)| name));
        if !tasks.is_empty() {
            suspicions.push(Finding::new(
                Class::Identity,
                format!("{field} took several values within {tasks}"),
                "pin the model and its provider",
            ));
        }
    }
    (suspicions, notes(run))
}

fn notes(run: &Run) -> Vec<String> {
    let trials = || run.all_cases().flat_map(|(_, case)| &case.trials);
    let retried = trials().filter(|trial| trial.retries > 0 && trial.error_class.is_none()).count();
    let edited = trials().flat_map(|trial| &trial.grades).filter(|grade| grade.edited_from.is_some()).count();
    let recorded = run
        .summary
        .defects
        .iter()
        .filter_map(|defect| if let Defect::Note(note) = defect { Some(note.clone()) } else { None });
    [
        run.manifest
            .test_double
            .then(|| "the answers came from a test double, and say nothing about a live model".into()),
        (retried > 0).then(|| format!("{} succeeded after a retry", count(retried, "trial"))),
        (edited > 0).then(|| format!("{} changed by hand after grading", count(edited, "score"))),
        (run.stray_labels > 0).then(|| format!("{} label(s) name no case of the run", run.stray_labels)),
        (run.redacted > 0).then(|| "credentials were removed from the log".into()),
    ]
    .into_iter()
    .flatten()
    .chain(recorded)
    .collect()
}

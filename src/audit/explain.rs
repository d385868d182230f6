//! Puts a diagnosis into words: the findings that take two runs, what is only possible, and the next step.

use super::diagnose::{Claim, Diagnosis, Verdict};
use super::finding::{Class, Finding};
use super::layers::{LayerReport, LayerStatus};
use super::pairing::Pairing;
use crate::evidence::{Case, Layer, Run};
use crate::words::{count, quoted, some_of};
use std::collections::BTreeSet;

const RECORD: &str = "evl record --upstream URL --logs DIR -- HARNESS...";

/// Failures that neither run shows alone.
pub fn add_pair_faults(diagnosis: &mut Diagnosis, runs: [&Run; 2], pairing: &Pairing) {
    let cases = diagnosis.cases;
    let shares_cache = pairing.tasks.iter().any(|task| {
        let [a, b] = [0, 1].map(|side| runs[side].settings(task.names[side]).circumstances.remove("response_cache"));
        a.is_some()
            && a.as_ref().map(crate::evidence::Setting::digest) == b.as_ref().map(crate::evidence::Setting::digest)
    });
    if shares_cache && cases.outputs_compared > 0 && cases.outputs_differ == 0 {
        let message =
            "the runs share a response cache and every output is identical, so B may never have called the model";
        diagnosis.findings.push(Finding::new(Class::Execution, message, "run B again with the cache off"));
    }
    let has_gap = diagnosis.findings.iter().any(|finding| finding.class != Class::Identity);
    if diagnosis.changed_layers().is_empty()
        && !has_gap
        && (cases.outputs_compared == 0 || cases.only_a + cases.only_b > 0)
    {
        let message = if cases.outputs_compared == 0 {
            "the runs have no outputs to compare"
        } else {
            "some cases could not be paired"
        };
        diagnosis.findings.push(Finding::new(Class::Evidence, message, "record each case's input and output"));
    }
}

pub fn explain(diagnosis: &mut Diagnosis, runs: [&Run; 2], pairing: &Pairing, claim: Option<Layer>) {
    let both = format!("{} {}", quoted(&diagnosis.a), quoted(&diagnosis.b));
    let changed = diagnosis.changed_layers();
    for report in diagnosis.layers.iter().filter(|report| report.status == LayerStatus::Changed) {
        let (layer, fields) = (report.layer, fields(report));
        let next = match layer {
            Layer::Task => "restore A's cases, or treat B as a new evaluation and freeze it as its own baseline".into(),
            Layer::Evaluator if diagnosis.cases.outputs_differ == 0 && diagnosis.cases.scores_differ > 0 => {
                "the outputs are equal, so restore A's grader or regrade both with one: evl regrade RUN".into()
            }
            Layer::Model => format!(
                "if the new model is intended: evl gate {} --tasks TASK --baseline {} --margin M",
                quoted(&diagnosis.b),
                quoted(&diagnosis.a)
            ),
            _ => format!("to reproduce A, restore {fields}; if the change is intended, add --varying {layer}"),
        };
        diagnosis.findings.push(Finding::new(Class::Identity, format!("{layer} changed: {fields}"), next));
    }
    if changed.len() > 1 {
        let message = format!("{} changed together, so none can be given the credit", names(&changed));
        diagnosis.findings.push(Finding::new(Class::Attribution, message, format!("evl isolate {both} --to URL")));
    }
    if changed.is_empty() && diagnosis.results_differ() {
        let finding = variation(diagnosis, runs, &both);
        diagnosis.findings.push(finding);
    }
    diagnosis.suspicions = suspicions(diagnosis, pairing, &both);
    diagnosis.claim = claim.map(|layer| judge_claim(diagnosis, layer, &changed));
    if let Some(claim) = diagnosis.claim.as_ref().filter(|claim| !claim.supported) {
        let message = format!("the claim for {} is not supported: {}", claim.layer, claim.reason);
        diagnosis.findings.push(Finding::new(
            Class::Attribution,
            message,
            format!("change {} alone, or: evl isolate {both} --to URL", claim.layer),
        ));
    }
    diagnosis.notes.extend(
        runs.iter()
            .any(|run| run.manifest.test_double)
            .then(|| "answers from a test double say nothing about a live model".into()),
    );
    diagnosis.summary = summary(diagnosis, &changed);
}

fn fields(report: &LayerReport) -> String {
    some_of(report.changes.iter().map(|change| &change.field).collect::<BTreeSet<_>>())
}

fn names(layers: &[Layer]) -> String {
    let names: Vec<_> = layers.iter().map(|layer| layer.name()).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn effect(diagnosis: &Diagnosis) -> String {
    let cases = diagnosis.cases;
    let has_scores = diagnosis.scores.iter().any(|row| row.paired.is_some() || row.a.and(row.b).is_some());
    match (cases.outputs_compared, cases.outputs_differ, cases.scores_differ) {
        (0, _, 0) => "no outputs could be compared".into(),
        (0, _, scores) => format!("scores differ in {scores} of {}", count(cases.paired, "paired case")),
        (all, 0, 0) if !has_scores => format!("all {all} paired outputs are equal; there are no scores to compare"),
        (all, outputs, 0) if !has_scores => format!("{outputs} of {all} outputs differ"),
        (all, 0, 0) => format!("all {all} paired outputs and their scores are equal"),
        (all, outputs, scores) => format!("{outputs} of {all} outputs and {} differ", count(scores, "score")),
    }
}

fn variation(diagnosis: &Diagnosis, runs: [&Run; 2], both: &str) -> Finding {
    let temperature =
        |task| runs[0].settings(task).decoding.get("temperature").and_then(crate::evidence::Setting::as_number);
    let is_sampled = runs[0].task_names_or_blank().filter_map(temperature).any(|temperature| temperature > 0.0);
    let (cause, next) = match &diagnosis.noise {
        _ if diagnosis.cases.outputs_differ == 0 => (
            "equal outputs got different grades, so the grader is not repeatable".into(),
            format!("evl regrade {}", quoted(&diagnosis.a)),
        ),
        Some(noise) if noise.exceeded => {
            (format!("that is more than the {:.0}% that differ between repeats", noise.share * 100.0), RECORD.into())
        }
        Some(noise) => (
            format!("{:.0}% differ between repeats, so this is within noise", noise.share * 100.0),
            "average more trials before comparing scores".into(),
        ),
        None if is_sampled => (
            "sampling at a temperature above 0 can do that".into(),
            format!("run A again to measure noise, then: evl diagnose {both} --noise REPEAT"),
        ),
        None => (
            "no noise floor was measured".into(),
            format!("run A again to measure noise, then: evl diagnose {both} --noise REPEAT"),
        ),
    };
    Finding::new(Class::Variation, format!("no recorded setting changed, yet {}; {cause}", effect(diagnosis)), next)
}

fn suspicions(diagnosis: &Diagnosis, pairing: &Pairing, both: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    let changed = diagnosis.changed_layers();
    let indirect = diagnosis.layers.iter().flat_map(|report| {
        report
            .follow_on
            .iter()
            .filter(|change| change.indirect)
            .map(|change| format!("{}.{}", report.layer, change.field))
    });
    let indirect = some_of(indirect.collect::<BTreeSet<_>>());
    if !indirect.is_empty() {
        let message =
            format!("{indirect} also differs; it is taken to act through {}, but may do more", names(&changed));
        found.push(Finding::new(Class::Attribution, message, "read how the task uses it"));
    }
    let has_rows = diagnosis.cases.outputs_compared > 0;
    let headlines_differ =
        diagnosis.scores.iter().any(|score| score.difference.is_some_and(|difference| difference != 0.0));
    if if has_rows { diagnosis.cases.outputs_differ == 0 } else { !headlines_differ } {
        return found;
    }
    // A grader changes no output, and an edited case changes only its own.
    let is_unexplained =
        |(_, pair): &(_, super::Pair)| pair.outputs_differ() == Some(true) && pair.is_same_case() == Some(true);
    let unexplained = pairing
        .pairs()
        .filter(is_unexplained)
        .filter(|(_, pair)| pair.contents().is_some_and(|(a, b)| a.request_digest() == b.request_digest()))
        .count();
    if unexplained > 0
        && !changed.is_empty()
        && changed.iter().all(|layer| matches!(layer, Layer::Task | Layer::Evaluator))
    {
        let message = format!(
            "{} differed for the very same request, which a change of {} cannot cause",
            count(unexplained, "output"),
            names(&changed)
        );
        found.push(Finding::new(
            Class::Variation,
            message,
            format!("run A again to measure noise, then: evl diagnose {both} --noise REPEAT"),
        ));
    }
    let tokens =
        |case: &Case| case.trials.first().filter(|_| !case.has_error()).and_then(|trial| trial.usage.input_tokens);
    let same_request = |(_, pair): &(_, super::Pair)| {
        pair.contents().is_some_and(|(a, b)| a.request_digest().is_some() && a.request_digest() == b.request_digest())
    };
    let gaps: Vec<_> = pairing
        .pairs()
        .filter(same_request)
        .filter_map(|(_, pair)| Some(i128::from(tokens(pair.b)?) - i128::from(tokens(pair.a)?)))
        .collect();
    let is_explained = changed.iter().any(|layer| matches!(layer, Layer::Template | Layer::Model | Layer::Messages));
    if gaps.iter().filter(|gap| **gap != 0).count() * 2 > gaps.len() && !is_explained {
        let by = if gaps.iter().all(|gap| *gap == gaps[0]) { format!(" by {:+}", gaps[0]) } else { String::new() };
        let message = format!(
            "equal messages gave prompt token counts that differ{by}, which suggests that the server's template changed"
        );
        found.push(Finding::new(Class::Identity, message, RECORD));
    }
    let unknown = diagnosis
        .layers
        .iter()
        .filter(|report| report.status == LayerStatus::Unknown)
        .map(|report| report.layer.name().to_owned());
    let hidden =
        diagnosis.unobservable.iter().filter(|field| field.starts_with("model.") || field.contains("chat_template"));
    let blind = some_of(hidden.cloned().chain(unknown));
    let has_weights = diagnosis.layers[Layer::Model as usize].status == LayerStatus::Same && blind.is_empty();
    let is_beyond_noise = changed.is_empty() && diagnosis.noise.as_ref().is_some_and(|noise| noise.exceeded);
    if is_beyond_noise {
        let message = "the runs differ by more than noise, so something probably changed that neither recorded";
        found.push(Finding::new(Class::Identity, message, RECORD));
    } else if !has_weights && !blind.is_empty() {
        let message = match changed.is_empty() {
            true => {
                format!("logs cannot tell variation from a model or template swapped on the server ({blind} not seen)")
            }
            false => format!("an unseen change may have contributed ({blind} not seen)"),
        };
        found.push(Finding::new(Class::Identity, message, RECORD));
    }
    let circumstances = diagnosis.layers[Layer::Runtime as usize]
        .circumstances
        .iter()
        .map(|change| &change.field)
        .filter(|field| *field != "trials");
    let circumstances = some_of(circumstances.collect::<BTreeSet<_>>());
    if !circumstances.is_empty() {
        found.push(Finding::new(
            Class::Identity,
            format!("circumstances differ and can change outputs: {circumstances}"),
            format!("evl diagnose {both} --strict"),
        ));
    }
    found
}

fn judge_claim(diagnosis: &Diagnosis, layer: Layer, changed: &[Layer]) -> Claim {
    let has_fault =
        diagnosis.findings.iter().any(|finding| matches!(finding.class, Class::Execution | Class::Contract));
    let objection = match changed {
        _ if !changed.contains(&layer) => Some(format!("no change in {layer} was recorded")),
        [_, _, ..] => Some(format!("{} changed together", names(changed))),
        _ if diagnosis.verdict == Verdict::Inconclusive || has_fault => Some("a run did not go as configured".into()),
        _ if diagnosis.cases.paired == 0 => Some("no cases could be paired".into()),
        _ if !diagnosis.results_differ() => Some("no paired result differs, so there is nothing to credit".into()),
        _ if diagnosis.cases.outputs_differ > 0 && matches!(layer, Layer::Evaluator) => {
            Some("outputs differ too, which a grader cannot cause".into())
        }
        _ if layer != Layer::Evaluator
            && layer != Layer::Task
            && diagnosis.noise.as_ref().is_some_and(|noise| !noise.exceeded) =>
        {
            Some("the difference is within measured noise".into())
        }
        _ => None,
    };
    let size = match diagnosis.scores.iter().any(|score| score.is_main && score.is_beyond_chance()) {
        true => "and a score moved by more than chance",
        false => "but no main score's interval leaves out zero, so no gain or loss is shown",
    };
    Claim {
        layer,
        supported: objection.is_none(),
        reason: objection.unwrap_or(format!("it is the only recorded change, {size}")),
    }
}

fn summary(diagnosis: &Diagnosis, changed: &[Layer]) -> String {
    let effect = effect(diagnosis);
    match diagnosis.verdict {
        Verdict::Inconclusive => {
            let obstacle = [Class::Execution, Class::Contract, Class::Evidence]
                .into_iter()
                .find_map(|class| diagnosis.findings.iter().find(|finding| finding.class == class));
            format!(
                "The runs cannot be judged. {}.",
                obstacle.map_or("A run is incomplete", |finding| &finding.message)
            )
        }
        Verdict::Confounded => {
            format!("{} layers changed ({}), so none gets the credit; {effect}.", changed.len(), names(changed))
        }
        Verdict::Changed => {
            format!("One layer changed, {} ({}); {effect}.", changed[0], fields(&diagnosis.layers[changed[0] as usize]))
        }
        Verdict::Varied => format!("No recorded layer changed, yet {effect}."),
        Verdict::Reproduced => format!("No recorded layer changed, and {effect}."),
    }
}

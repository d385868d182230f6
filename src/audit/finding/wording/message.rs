//! What each finding says was seen.

use crate::audit::finding::{CutOff, Found, Objection, Seen, Variation};
use crate::audit::stats::Interval;
use crate::audit::{PairCounts, Weights};
use crate::evidence::{Absence, Layer};
use crate::words::{count, some_of};

#[expect(clippy::too_many_lines, reason = "a table, with a row for each code")]
pub fn message(found: &Found) -> String {
    let tasks = some_of(&found.tasks);
    let cases = count(found.count, "case");
    let grades = count(found.count, "grade");
    match &found.seen {
        Seen::NoTask => "the run names no task".into(),
        Seen::NoModel => "the run names no model".into(),
        Seen::NoMetric => "the run names no metric".into(),
        Seen::SettingChanged { fields } => {
            let fields: Vec<_> = fields.iter().map(String::as_str).collect();
            format!("a setting changed during the run: {}", fields.join(", "))
        }
        Seen::MixedServers { field } => format!("{field} took several values within {tasks}"),
        Seen::OtherModelServed { asked, served } => {
            format!("the model {asked} was asked for, and the server says that {served} answered")
        }
        Seen::LogIdentity(words) | Seen::LogExecution(words) | Seen::LogContract(words) | Seen::LogEvidence(words) => {
            words.clone()
        }

        Seen::Unfinished { why } => {
            format!("the run is unfinished: {}", why.as_deref().unwrap_or("it was never closed"))
        }
        Seen::CallFailed { error_classes } => format!("{cases} ended in an error ({})", some_of(error_classes)),
        Seen::CachedAnswers => format!("{cases} came from a response cache, not from the model"),
        Seen::SettingNotApplied { fields } => {
            format!("what was sent differs from what was declared: {}", some_of(fields))
        }
        Seen::PromptCut => {
            format!("in {tasks}, the server counted too few prompt tokens for {cases}: it may have cut the prompt")
        }

        Seen::CasesMissing => format!("{} had no result and no error, in {tasks}", count(found.count, "planned case")),
        Seen::TaskEmpty => format!("no result and no error for the planned task {tasks}"),
        Seen::MoreThanPlanned => format!("more cases were recorded than planned, in {tasks}"),
        Seen::ErrorsLeftOut { scored, bounds } => errors_left_out(&tasks, *scored, found.count, *bounds),
        Seen::ScoreDoesNotFollow { metric, recorded, rows_allow } => {
            score_does_not_follow(found, metric, *recorded, *rows_allow)
        }
        Seen::ScoreNotFinite => format!("the reported score of {tasks} is not a finite number"),
        Seen::ErrorCountedAsSuccess => format!("{cases} errored or gave invalid output, yet counted as a success"),
        Seen::TrialsMissing => format!("{cases} had fewer trials than planned"),
        Seen::RecordedTwice => format!(
            "{} recorded twice with different results, in {tasks}; the earlier result stands",
            count(found.count, "trial")
        ),
        Seen::GradeContradicts => format!("the run's own grader contradicts {grades}, in {tasks}"),
        Seen::GradeDisputed => format!(
            "the built-in grader that stands in for the harness's disputes {grades}, in {tasks}; either may be wrong"
        ),
        Seen::GradesEdited => format!("{grades} edited by hand after grading, in {tasks}"),
        Seen::UnevenWeights { metric, weights } => uneven_weights(found, metric, weights),
        Seen::AnswerCutOff(how) => format!("in {tasks}, {}", cut_off(how, found.count)),
        Seen::TargetInOutput => format!(
            "in {tasks}, {} held the target in the output: the answer extraction may be at fault",
            count(found.count, "failed case")
        ),

        Seen::RecordsAbsent { why, includes_settings } => records_absent(*why, *includes_settings, found.count),
        Seen::NoCases if found.count == 0 => format!("the files lack the rows behind the scores of {tasks}"),
        Seen::NoCases => format!("the files lack {} behind the scores of {tasks}", count(found.count, "row")),
        Seen::NoOutput => format!("no raw output was kept for {cases}"),
        Seen::RepeatsUnread => format!(
            "{} recorded twice, in {tasks}, and the text that would show whether they agree is not at hand",
            count(found.count, "trial")
        ),
        Seen::SettingUnread { fields } => {
            format!("what was sent may differ from what was declared, and cannot be read: {}", some_of(fields))
        }

        Seen::SharedCache { outputs_compared: true } => {
            "the runs share a response cache and every output is identical, so B may never have called the model".into()
        }
        Seen::SharedCache { outputs_compared: false } => {
            "the runs share a response cache and no result differs, so B may never have called the model".into()
        }
        Seen::HeadlinesDiffer { metric, a, b } => {
            let [a, b] = [a, b].map(|score| score.map_or("no number".into(), |score| format!("{score:.4}")));
            format!("the cases have equal results, yet {tasks} reports {metric} {a} in A and {b} in B")
        }
        Seen::NothingToCompare => "the runs have no outputs to compare".into(),
        Seen::CasesUnpaired => "some cases could not be paired".into(),
        Seen::LayerChanged { layer, fields, .. } => format!("{layer} changed: {}", some_of(fields)),
        Seen::Confounded { layers } => format!("{} changed together, so none can be given the credit", names(layers)),
        Seen::ResultsVaried { cases, has_scores, variation } => {
            format!("no recorded setting changed, yet {}; {variation}", effect(cases, *has_scores))
        }
        Seen::ClaimUnsupported { layer, objection } => format!("the claim for {layer} is not supported: {objection}"),
        Seen::IndirectChange { fields, through } => {
            format!("{} also differs; it is taken to act through {}, but may do more", some_of(fields), names(through))
        }
        Seen::OutputsUnexplained { changed } => format!(
            "{} differed for the very same request, which a change of {} cannot cause",
            count(found.count, "output"),
            names(changed)
        ),
        Seen::TemplateSuspected { by } => format!(
            "equal messages gave prompt token counts that differ{}, which suggests that the server's template changed",
            by.map(|by| format!(" by {by:+}")).unwrap_or_default()
        ),
        Seen::BeyondNoise => {
            "the runs differ by more than noise, so something probably changed that neither recorded".into()
        }
        Seen::UnseenChange { unseen, is_only_explanation: true } => format!(
            "logs cannot tell variation from a model or template swapped on the server ({} not seen)",
            some_of(unseen)
        ),
        Seen::UnseenChange { unseen, is_only_explanation: false } => {
            format!("an unseen change may have contributed ({} not seen)", some_of(unseen))
        }
        Seen::CircumstancesDiffer { fields } => {
            format!("circumstances differ and can change outputs: {}", some_of(fields))
        }
    }
}

/// As in `task, model and decoding`.
pub fn names(layers: &[Layer]) -> String {
    let names: Vec<_> = layers.iter().map(|layer| layer.name()).collect();
    match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

/// How the results of two runs compare.
pub fn effect(cases: &PairCounts, has_scores: bool) -> String {
    match (cases.outputs_compared, cases.outputs_differ, cases.scores_differ) {
        (0, _, 0) => "no outputs could be compared".into(),
        (0, _, scores) => format!("scores differ in {scores} of {}", count(cases.paired, "paired case")),
        (all, 0, 0) if !has_scores => format!("all {all} paired outputs are equal; there are no scores to compare"),
        (all, outputs, 0) if !has_scores => format!("{outputs} of {all} outputs differ"),
        (all, 0, 0) => format!("all {all} paired outputs and their scores are equal"),
        (all, outputs, scores) => format!("{outputs} of {all} outputs and {} differ", count(scores, "score")),
    }
}

fn errors_left_out(task: &str, scored: u64, dropped: u64, bounds: Option<Interval>) -> String {
    let mut message =
        format!("errors left the denominator: the score of {task} covers {scored} of {} cases", scored + dropped);
    if let Some([low, high]) = bounds {
        message += &format!("; over all, it lies between {low:.3} and {high:.3}");
    }
    message
}

fn score_does_not_follow(found: &Found, metric: &str, recorded: f64, [low, high]: Interval) -> String {
    let rows = if low == high {
        format!("its rows give {low:.4}")
    } else {
        format!("the rows at hand allow only {low:.4} to {high:.4}")
    };
    format!("{} reports {metric} {recorded:.4}, but {rows}{}", first_task(found), other_scores(found))
}

fn uneven_weights(found: &Found, metric: &str, weights: &Weights) -> String {
    let Weights { least, most, unweighted } = weights;
    let without = unweighted.map(|score| format!(" (with equal weights it is {score:.4})")).unwrap_or_default();
    let task = first_task(found);
    format!("{metric} of {task} gives its cases weights from {least} to {most}{without}{}", other_scores(found))
}

fn first_task(found: &Found) -> &str {
    found.tasks.first().map_or("", String::as_str)
}

fn other_scores(found: &Found) -> String {
    if found.count > 1 { format!(", and {} too", count(found.count - 1, "other score")) } else { String::new() }
}

fn cut_off(how: &CutOff, cases: u64) -> String {
    let failed = count(cases, "failed case");
    match how {
        CutOff::BeforeAnswering => {
            format!("{failed} spent the whole token limit before answering, and counted as wrong")
        }
        CutOff::Empty => format!("{failed} had an empty output: check the stop sequences and any reasoning channel"),
        CutOff::BelowLimit { cut_at, limit } => {
            format!("outputs were cut at {cut_at} tokens though the limit is {limit}: another limit is in force")
        }
    }
}

fn records_absent(why: Absence, includes_settings: bool, cases: u64) -> String {
    let why = why.name();
    if !includes_settings {
        format!("the text of {} is {why}", count(cases, "case"))
    } else if cases == 0 {
        format!("the run's settings are {why}")
    } else {
        format!("the run's settings and {} are {why}", count(cases, "case"))
    }
}

impl std::fmt::Display for Variation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::OfGrades => f.write_str("equal outputs got different grades, so the grader is not repeatable"),
            Self::BeyondNoise { share } => {
                write!(f, "that is more than the {:.0}% that differ between repeats", share * 100.0)
            }
            Self::WithinNoise { share } => {
                write!(f, "{:.0}% differ between repeats, so this is within noise", share * 100.0)
            }
            Self::Sampled => f.write_str("sampling at a temperature above 0 can do that"),
            Self::Unmeasured => f.write_str("no noise floor was measured"),
        }
    }
}

impl std::fmt::Display for Objection {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unchanged(layer) => write!(f, "no change in {layer} was recorded"),
            Self::ChangedTogether(layers) => write!(f, "{} changed together", names(layers)),
            Self::Withheld(layers) => write!(f, "{} may have changed unseen, as text is withheld", names(layers)),
            Self::FaultyRun => f.write_str("a run did not go as configured"),
            Self::NothingPaired => f.write_str("no cases could be paired"),
            Self::NothingDiffers => f.write_str("no paired result differs, so there is nothing to credit"),
            Self::OutputsDiffer => f.write_str("outputs differ too, which a grader cannot cause"),
            Self::WithinNoise => f.write_str("the difference is within measured noise"),
        }
    }
}

//! What each finding says to do next.

use crate::audit::finding::{CutOff, Found, Seen, Variation, WhichRun};
use crate::evidence::{Absence, Layer};
use crate::words::{quoted, some_of};

const RECORD: &str = "evl record --upstream URL --logs DIR -- HARNESS...";

pub fn next(found: &Found, a: &str, b: &str) -> String {
    let a = quoted(a);
    let b = quoted(b);
    let run = if found.side == Some(WhichRun::B) { &b } else { &a };
    let measure_noise = || format!("run A again to measure noise, then: evl diagnose {a} {b} --noise REPEAT");
    match &found.seen {
        Seen::NoTask => "record task.planned; see docs/events.md".into(),
        Seen::NoModel => "record model.id; see docs/events.md".into(),
        Seen::NoMetric => "record a grade for each case; see docs/events.md".into(),
        Seen::MixedServers { .. } => "pin the model and its provider".into(),
        Seen::OtherModelServed { .. } => "find out which model the endpoint serves under that name".into(),
        Seen::Unfinished { .. } => "finish it or run it again, and keep this one as evidence".into(),
        Seen::CachedAnswers => "run it again with the harness's cache off".into(),
        Seen::SettingNotApplied { .. } => format!("evl check {run} shows both"),
        Seen::PromptCut => "raise the server's context length".into(),
        Seen::CasesMissing => "find out where the harness lost them, and run it again".into(),
        Seen::TaskEmpty => "check the task's name and metric in the harness".into(),
        Seen::MoreThanPlanned | Seen::ScoreDoesNotFollow { .. } | Seen::ScoreNotFinite => format!("evl check {run}"),
        Seen::ErrorsLeftOut { .. } => "run the errored cases again before quoting the score".into(),
        Seen::UnevenWeights { .. } => "if the weights are meant, a gate takes --allow-weights".into(),
        Seen::AnswerCutOff(CutOff::BelowLimit { .. }) => {
            "check the backend's own default limit and context length".into()
        }
        Seen::RecordsAbsent { why, .. } => remedy_for(*why).into(),
        Seen::NoCases => "keep the harness's per-case files beside its results".into(),
        Seen::NoOutput => "record the outputs, under a policy that stores them".into(),
        Seen::RepeatsUnread | Seen::SettingUnread { .. } => "ask someone who can read the text to check the run".into(),
        Seen::SettingChanged { .. }
        | Seen::LogIdentity(_)
        | Seen::LogExecution(_)
        | Seen::LogContract(_)
        | Seen::LogEvidence(_)
        | Seen::CallFailed { .. }
        | Seen::ErrorCountedAsSuccess
        | Seen::TrialsMissing
        | Seen::RecordedTwice
        | Seen::GradeContradicts
        | Seen::GradeDisputed
        | Seen::GradesEdited
        | Seen::AnswerCutOff(_)
        | Seen::TargetInOutput => match &found.case {
            Some(first) => format!("evl show {run} --task {} --case {}", quoted(&first.task), quoted(&first.case)),
            None => format!("evl show {run}"),
        },

        Seen::SharedCache { .. } => "run B again with the cache off".into(),
        Seen::HeadlinesDiffer { .. } => "compare the code or the weights by which each run sums up its cases".into(),
        Seen::NothingToCompare | Seen::CasesUnpaired => "record each case's input and output".into(),
        Seen::LayerChanged { layer: Layer::Task, .. } => {
            "restore A's cases, or treat B as a new evaluation and freeze it as its own baseline".into()
        }
        Seen::LayerChanged { layer: Layer::Evaluator, only_grades_differ: true, .. } => {
            "the outputs are equal, so restore A's grader or regrade both with one: evl regrade RUN".into()
        }
        Seen::LayerChanged { layer: Layer::Model, .. } => {
            format!("if the new model is intended: evl gate {b} --tasks TASK --baseline {a} --margin M")
        }
        Seen::LayerChanged { layer, fields, .. } => {
            format!("to reproduce A, restore {}; if the change is intended, add --varying {layer}", some_of(fields))
        }
        Seen::Confounded { .. } => format!("evl isolate {a} {b} --to URL"),
        Seen::ResultsVaried { variation, .. } => match variation {
            Variation::OfGrades => format!("evl regrade {a}"),
            Variation::BeyondNoise { .. } => RECORD.into(),
            Variation::WithinNoise { .. } => "average more trials before comparing scores".into(),
            Variation::Sampled | Variation::Unmeasured => measure_noise(),
        },
        Seen::ClaimUnsupported { layer, .. } => format!("change {layer} alone, or: evl isolate {a} {b} --to URL"),
        Seen::IndirectChange { .. } => "read how the task uses it".into(),
        Seen::OutputsUnexplained { .. } => measure_noise(),
        Seen::TemplateSuspected { .. } | Seen::BeyondNoise | Seen::UnseenChange { .. } => RECORD.into(),
        Seen::CircumstancesDiffer { .. } => format!("evl diagnose {a} {b} --strict"),
    }
}

fn remedy_for(why: Absence) -> &'static str {
    match why {
        Absence::Locked => "ask a recipient to run `evl key share` with your age key",
        Absence::Withheld => "ask the publisher for a bundle made with --release",
        Absence::Erased => "`evl log --kind erasure` says who erased it",
    }
}

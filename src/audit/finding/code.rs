//! Everything that a rule can see. Each variant is one [`Code`], and holds the figures that its words need.

use super::Class;
use crate::audit::stats::Interval;
use crate::audit::{PairCounts, Weights};
use crate::evidence::{Absence, Layer};
use std::collections::BTreeSet;

#[derive(Debug, Clone, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Code), vis(pub), doc = "What a finding is about. Results write it in kebab-case.")]
#[strum_discriminants(derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema))]
#[strum_discriminants(derive(PartialOrd, Ord, Hash, strum::IntoStaticStr))]
#[strum_discriminants(serde(rename_all = "kebab-case"), strum(serialize_all = "kebab-case"), non_exhaustive)]
pub(in crate::audit) enum Seen {
    /// The run names no task.
    NoTask,
    /// The run names no model.
    NoModel,
    /// The run names no metric.
    NoMetric,
    /// A setting changed during the run.
    SettingChanged { fields: BTreeSet<String> },
    /// Several hosts or models served one run.
    MixedServers { field: &'static str },
    /// The server named another model than the one that was asked for.
    OtherModelServed { asked: String, served: String },
    /// The reader of the log's format found a fault of identity.
    LogIdentity(String),

    /// The run stopped early, or was never closed.
    Unfinished { why: Option<String> },
    /// Cases ended in an error.
    CallFailed { error_classes: BTreeSet<String> },
    /// Answers came from a response cache.
    CachedAnswers,
    /// What was declared differs from what was sent.
    SettingNotApplied { fields: BTreeSet<String> },
    /// A prompt cannot fit in the tokens that were counted.
    PromptCut,
    /// The reader of the log's format found a fault of execution.
    LogExecution(String),

    /// Planned cases have no result and no error.
    CasesMissing,
    /// A planned task has no result and no error.
    TaskEmpty,
    /// More cases were recorded than planned.
    MoreThanPlanned,
    /// Errored cases are not in a headline's denominator.
    ErrorsLeftOut { scored: u64, bounds: Option<Interval> },
    /// The rows disprove a reported score.
    ScoreDoesNotFollow { metric: String, recorded: f64, rows_allow: Interval },
    /// A task's main score is not a finite number.
    ScoreNotFinite,
    /// An error or an invalid output was graded as a success.
    ErrorCountedAsSuccess,
    /// Cases have fewer trials than planned.
    TrialsMissing,
    /// A trial was recorded twice, with different results.
    RecordedTwice,
    /// The built-in grader that the run names gives other grades than those recorded.
    GradeContradicts,
    /// The built-in grader that stands in for a harness's own gives other grades. Either may be wrong.
    GradeDisputed,
    /// Grades were changed by hand.
    GradesEdited,
    /// Some cases count for more than others in a score.
    UnevenWeights { metric: String, weights: Weights },
    /// Failed answers hit a limit, or are empty.
    AnswerCutOff(CutOff),
    /// Failed answers mention their target, which may or may not mean that the grader missed it.
    TargetInOutput,
    /// The reader of the log's format found results that do not fit together.
    LogContract(String),

    /// Records are locked, withheld or erased.
    RecordsAbsent { why: Absence, includes_settings: bool },
    /// The files hold a score, and lack all or some of its rows.
    NoCases,
    /// Outputs were not kept.
    NoOutput,
    /// Trials were recorded twice, and their text cannot be read to compare them.
    RepeatsUnread,
    /// A concealed list of settings cannot be compared with what was sent.
    SettingUnread { fields: BTreeSet<String> },
    /// The reader of the log's format found a fault in the evidence.
    LogEvidence(String),

    /// Two runs share a response cache, and no output is known to differ.
    SharedCache { outputs_compared: bool },
    /// Two runs have equal cases and results, and report other scores.
    HeadlinesDiffer { metric: String, a: Option<f64>, b: Option<f64> },
    /// Two runs have no outputs to compare.
    NothingToCompare,
    /// Some cases of two runs have no partner.
    CasesUnpaired,
    /// A layer differs between two runs.
    LayerChanged { layer: Layer, fields: BTreeSet<String>, only_grades_differ: bool },
    /// Several layers changed together.
    Confounded { layers: Vec<Layer> },
    /// No layer changed, yet the results differ.
    ResultsVaried { cases: PairCounts, has_scores: bool, variation: Variation },
    /// The evidence does not support crediting the layer that was claimed.
    ClaimUnsupported { layer: Layer, objection: Objection },
    /// A field differs that is taken to act through other layers.
    IndirectChange { fields: BTreeSet<String>, through: Vec<Layer> },
    /// Outputs differ for equal requests, which the changed layers cannot cause.
    OutputsUnexplained { changed: Vec<Layer> },
    /// Equal first requests gave other prompt token counts.
    TemplateSuspected { by: Option<i128> },
    /// The difference exceeds what trials or repeats explain.
    BeyondNoise,
    /// Something that neither run could observe may have changed.
    UnseenChange { unseen: Vec<String>, is_only_explanation: bool },
    /// Circumstances differ that can change outputs.
    CircumstancesDiffer { fields: BTreeSet<String> },
}

/// How answers were cut off.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::audit) enum CutOff {
    BeforeAnswering,
    Empty,
    BelowLimit { cut_at: u64, limit: f64 },
}

/// What is known of why results vary.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::audit) enum Variation {
    OfGrades,
    BeyondNoise { share: f64 },
    WithinNoise { share: f64 },
    Sampled,
    Unmeasured,
}

/// Why a layer cannot be given the credit.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::audit) enum Objection {
    Unchanged(Layer),
    ChangedTogether(Vec<Layer>),
    Withheld(Vec<Layer>),
    FaultyRun,
    NothingPaired,
    NothingDiffers,
    OutputsDiffer,
    WithinNoise,
}

impl Code {
    /// The name used in results and caveats.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The kind of failure that it is.
    pub fn class(self) -> Class {
        match self {
            Self::NoTask
            | Self::NoModel
            | Self::NoMetric
            | Self::SettingChanged
            | Self::MixedServers
            | Self::OtherModelServed
            | Self::LogIdentity
            | Self::LayerChanged
            | Self::TemplateSuspected
            | Self::BeyondNoise
            | Self::UnseenChange
            | Self::CircumstancesDiffer => Class::Identity,
            Self::Unfinished
            | Self::CallFailed
            | Self::CachedAnswers
            | Self::SettingNotApplied
            | Self::PromptCut
            | Self::LogExecution
            | Self::SharedCache => Class::Execution,
            Self::CasesMissing
            | Self::TaskEmpty
            | Self::MoreThanPlanned
            | Self::ErrorsLeftOut
            | Self::ScoreDoesNotFollow
            | Self::ScoreNotFinite
            | Self::ErrorCountedAsSuccess
            | Self::TrialsMissing
            | Self::RecordedTwice
            | Self::GradeContradicts
            | Self::GradeDisputed
            | Self::GradesEdited
            | Self::UnevenWeights
            | Self::AnswerCutOff
            | Self::TargetInOutput
            | Self::LogContract
            | Self::HeadlinesDiffer => Class::Contract,
            Self::ResultsVaried | Self::OutputsUnexplained => Class::Variation,
            Self::RecordsAbsent
            | Self::NoCases
            | Self::NoOutput
            | Self::RepeatsUnread
            | Self::SettingUnread
            | Self::LogEvidence
            | Self::NothingToCompare
            | Self::CasesUnpaired => Class::Evidence,
            Self::Confounded | Self::ClaimUnsupported | Self::IndirectChange => Class::Attribution,
        }
    }
}

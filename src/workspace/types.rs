//! The types of other modules that the methods of a workspace take or return, so that a caller can name them.

pub use crate::audit::stats::Interval;
pub use crate::audit::{
    Attribution, BaselineRule, Change, Check, Code, Comparison, Coverage, Decision, Example, Field, FieldState,
    GatedTask, Labels, LayerReport, LayerStatus, Limit, Noise, Outcome, PairCounts, Paired, RuleCheck, Rules,
    SameDistribution, Score, Segment, Sent, Severity, Side, TaskRule, Tasks, Unpaired, Weights, WhichRun,
};
pub use crate::evidence::{
    Absence, Aggregation, AuditLabel, Baseline, Body, Call, CaseRef, Disposition, Ending, FrozenRun, Grade,
    GradeCounts, Identity, IdentityPart, Judgment, Label, Manifest, Message, Metric, Plan, Reducer, Response,
    RunHeader, RunOrigin, Setting, SettingMap, Settings, Status, Suite, SuiteRule, TaskSpec, Usage,
};
pub use crate::grade::GraderKind;
pub use crate::ledger::{AppendSummary, Erased, Mirrored, PolicyChoice};
pub use crate::privacy::{Policy, Rule as PolicyRule};
pub use crate::proof::{Kind, Role};
pub use crate::publish::{Audited, Bundled, LabelledCase, RecordedBy, Report, RunReport, SampledCase, Spent};
pub use crate::replay::{Effect, Isolation, Skipped};

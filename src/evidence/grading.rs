//! Whether each recorded grade follows from its response.

use super::{Manifest, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What became of one recorded grade when a built-in grader was asked for it again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GradeState {
    /// No built-in grader applies, or there is no score to compare.
    #[default]
    Unchecked,
    /// A built-in grader applies, and the output or the target that it needs is not at hand.
    Unread,
    Reproduced,
    /// The harness says that someone replaced the grader's score.
    Edited,
    Contradicted,
}

/// How `evl` knows which built-in grader stands for a run's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GraderOrigin {
    /// The run names the built-in grader, so a grade that differs is wrong.
    Declared,
    /// It was worked out from a harness's settings, so where a grade differs, either may be wrong.
    Inferred,
}

/// Recorded grades. Each is counted once, under one of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GradeCounts {
    /// A built-in grader gives the same score for the recorded response.
    pub reproduced: u64,
    /// Changed by hand after grading.
    pub edited: u64,
    /// A built-in grader gives another score for the recorded response.
    pub contradicted: u64,
    /// The grader is not built in, or the response is not at hand.
    pub unchecked: u64,
}

/// The grades of one metric of one task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GradeTally {
    /// None if no built-in grader is known to apply.
    pub grader: Option<GraderOrigin>,
    #[serde(flatten)]
    pub counts: GradeCounts,
    /// Those of the unchecked grades that only lack their text.
    pub unread: u64,
}

/// The score that a built-in grader gives a response.
#[derive(Debug, Clone)]
pub struct Expected {
    pub metric: Arc<str>,
    pub score: Regraded,
    /// The text that was graded shows the mark of a removed secret or a masked value.
    pub has_gaps: bool,
}

/// What a built-in grader makes of a response.
#[derive(Debug, Clone, Copy, Default)]
pub enum Regraded {
    /// The response lacks its output or its target.
    #[default]
    Unread,
    /// The text is there, but the log does not show how its harness scores such a text.
    Undecided,
    Score(f64),
}

/// The built-in graders of a run. The `grade` module has the one implementation.
pub trait Regrader: Sync {
    /// Finds the graders of a task, unless that was done.
    fn prepare(&mut self, manifest: &Manifest, task: &str);

    /// Hears that the run has a further manifest, which may name other graders than those found so far.
    fn note_manifest(&mut self);

    /// A score from each of the graders of the response's task.
    fn expect(&self, response: &Response) -> Vec<Expected>;

    fn origin(&self, task: &str, metric: &str) -> Option<GraderOrigin>;

    /// Whether the task itself names a built-in grader.
    fn declares_any(&self, task: &str) -> bool;
}

/// What is known of a trial when one of its grades is judged.
#[derive(Debug, Clone, Copy, Default)]
pub struct Answer {
    pub has_failed: bool,
    /// Something was taken out of the graded text itself, after the run's own grader had seen it.
    pub is_redacted: bool,
    pub expected: Regraded,
}

impl GradeState {
    /// The state of a grade of a metric that a built-in grader may apply to. `answer` is None if none can be read.
    pub fn judge(score: Option<f64>, edited_from: Option<f64>, answer: Option<Answer>) -> Self {
        let answer = answer.unwrap_or_default();
        let state = match (edited_from.or(score), answer.expected) {
            (None, _) => Self::Unchecked,
            _ if answer.has_failed => Self::Unchecked,
            (Some(_), Regraded::Unread) => Self::Unread,
            (Some(_), Regraded::Undecided) => Self::Unchecked,
            (Some(given), Regraded::Score(expected)) if given == expected => Self::Reproduced,
            _ if answer.is_redacted => Self::Unread,
            _ => return Self::Contradicted,
        };
        if edited_from.is_some() { Self::Edited } else { state }
    }
}

impl GradeCounts {
    /// All of the grades.
    pub fn total(&self) -> u64 {
        self.reproduced + self.edited + self.contradicted + self.unchecked
    }
}

impl std::ops::AddAssign for GradeCounts {
    fn add_assign(&mut self, more: Self) {
        self.reproduced += more.reproduced;
        self.edited += more.edited;
        self.contradicted += more.contradicted;
        self.unchecked += more.unchecked;
    }
}

impl GradeTally {
    pub fn add(&mut self, state: GradeState) {
        match state {
            GradeState::Reproduced => self.counts.reproduced += 1,
            GradeState::Edited => self.counts.edited += 1,
            GradeState::Contradicted => self.counts.contradicted += 1,
            GradeState::Unchecked => self.counts.unchecked += 1,
            GradeState::Unread => {
                self.counts.unchecked += 1;
                self.unread += 1;
            }
        }
    }
}

/// The grades of one metric of one task, as a reader finds them and as the run's recorder found them.
///
/// A ledger checks the grades as they come in and signs the result when the run closes. So a contradiction outlives
/// the erasure of the response that showed it, and a reader with no key can still rely on a run that had none.
#[derive(Debug, Clone, Copy, Default)]
pub struct GradeCheck {
    pub now: GradeTally,
    /// None for files, and for a run that was closed without it.
    pub at_close: Option<GradeTally>,
    /// The task declares built-in graders, and none of its grades has the name of one.
    pub is_misnamed: bool,
}

impl GradeCheck {
    pub fn grader(&self) -> Option<GraderOrigin> {
        self.now.grader.or(self.at_close.and_then(|tally| tally.grader))
    }

    /// The grades that are known to be contradicted, whether or not their responses can still be read.
    pub fn contradicted(&self) -> u64 {
        self.now.counts.contradicted.max(self.at_close.map_or(0, |tally| tally.counts.contradicted))
    }

    /// The grades that a built-in grader could have contradicted, and that nobody has checked.
    pub fn unvouched(&self) -> u64 {
        if self.is_misnamed {
            return self.now.counts.total();
        }
        self.at_close.map_or(self.now.unread, |tally| tally.unread.min(self.now.unread))
    }

    /// Each grade once, with the contradictions whose text is gone.
    pub fn counts(&self) -> GradeCounts {
        let mut counts = self.now.counts;
        let hidden = self.contradicted() - counts.contradicted;
        counts.contradicted += hidden;
        counts.unchecked = counts.unchecked.saturating_sub(hidden);
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::GradeState::*;
    use super::*;

    #[test]
    fn each_grade_has_one_state() {
        let right = Answer { expected: Regraded::Score(1.0), ..Answer::default() };
        for (score, edited_from, answer, state) in [
            (Some(1.0), None, Some(right), Reproduced),
            (Some(0.0), None, Some(right), Contradicted),
            (Some(0.0), Some(1.0), Some(right), Edited),
            (Some(1.0), Some(0.0), Some(right), Contradicted),
            (Some(1.0), Some(0.0), None, Edited),
            (Some(1.0), None, None, Unread),
            (Some(1.0), None, Some(Answer::default()), Unread),
            (Some(1.0), None, Some(Answer { expected: Regraded::Undecided, ..right }), Unchecked),
            (None, None, Some(right), Unchecked),
            (Some(0.0), None, Some(Answer { has_failed: true, ..Answer::default() }), Unchecked),
            (Some(0.0), None, Some(Answer { is_redacted: true, ..right }), Unread),
        ] {
            assert_eq!(GradeState::judge(score, edited_from, answer), state, "{score:?} {edited_from:?} {answer:?}");
        }
    }
}

//! One reported score, set against the rows behind it.

use super::Coverage;
use super::rows::{Rows, is_plain_mean, sample};
use crate::audit::stats::{self, Interval};
use crate::evidence::{Aggregation, Case, GradeCheck, GradeCounts, GradeState, GraderOrigin, Headline, Metric, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// One metric of one task or suite.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Score {
    /// A task or a suite.
    pub task: String,
    /// The metric's name.
    pub metric: String,
    /// The harness's own figure or, where it gave none, the recomputed one.
    pub score: Option<f64>,
    /// The harness's own figure.
    pub recorded: Option<f64>,
    /// What the rows give, if all of them are at hand.
    pub recomputed: Option<f64>,
    /// Whether the recorded score follows from the rows. False too when it lies outside what the rows at hand allow.
    /// Null when neither could be shown. A suite with no rows is held to the scores of its tasks.
    pub agrees: Option<bool>,
    /// Why it was not recomputed.
    pub unchecked: Option<String>,
    /// Clustered where cases share a group.
    pub stderr: Option<f64>,
    /// 95%, for cases like these.
    pub interval: Option<Interval>,
    /// The number of groups, if cases share any.
    pub clusters: Option<usize>,
    /// The score if every unscored or absent case had failed, and if every one had passed.
    pub bounds: Option<Interval>,
    /// Whether a fall is an improvement.
    pub lower_is_better: bool,
    /// Whether `task` is a suite.
    pub is_suite: bool,
    /// The denominator.
    pub cases: Coverage,
    /// What became of the grades behind it.
    pub grades: GradeCounts,
    /// How a built-in grader is known to apply, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grader: Option<GraderOrigin>,
    /// Present when some cases count for more than others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<Weights>,
    /// Grades that a built-in grader could have contradicted, and that nobody has checked.
    #[serde(skip)]
    pub(crate) unvouched: u64,
    /// What the recorded score could honestly be.
    #[serde(skip)]
    pub(crate) rows_allow: Option<Interval>,
    /// The score is out of 100, and the grades are out of 1.
    #[serde(skip)]
    pub(crate) is_percentage: bool,
    /// For an aggregation of the harness's own over grades from 0 to 1: their mean, on the scale of the score.
    #[serde(skip)]
    pub(crate) plain_mean: Option<f64>,
    /// For a suite: the task and the metric of each score that it combines.
    #[serde(skip)]
    pub(crate) members: Vec<(String, String)>,
}

/// The weights of a score's cases, where they are uneven.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct Weights {
    /// The least weight of a case.
    pub least: f64,
    /// The greatest.
    pub most: f64,
    /// For a mean: what it would be with equal weights.
    pub unweighted: Option<f64>,
}

impl Score {
    /// Of several headlines for one metric the first stands, unless the rows disprove another.
    pub(super) fn of(run: &Run, task: &str, metric: &Metric, coverage: Coverage) -> Self {
        let mut headlines = run.headlines(task).filter(|headline| headline.metric == metric.name);
        let first = Self::under(headlines.next(), run, task, metric, coverage);
        if first.agrees == Some(false) {
            return first;
        }
        // Only the least and the greatest are tried, so that many headlines cost no more than three.
        let others: Vec<_> = headlines.filter(|other| other.score.is_some() && other.score != first.recorded).collect();
        let order = |a: &&&Headline, b: &&&Headline| a.score.unwrap_or(0.0).total_cmp(&b.score.unwrap_or(0.0));
        let ends = [others.iter().min_by(order), others.iter().max_by(order)];
        let mut rivals = ends.into_iter().flatten().map(|other| Self::under(Some(other), run, task, metric, coverage));
        rivals.find(|rival| rival.agrees == Some(false)).unwrap_or(first)
    }

    fn under(headline: Option<&Headline>, run: &Run, task: &str, metric: &Metric, coverage: Coverage) -> Self {
        let cases = run.cases(task);
        let rows = Rows::of(cases, metric);
        let mut score = Self {
            task: task.into(),
            metric: metric.name.clone(),
            recorded: headline.and_then(|headline| headline.score),
            stderr: headline.and_then(|headline| headline.stderr),
            unchecked: why_unchecked(run, metric, &coverage),
            lower_is_better: metric.lower_is_better,
            cases: coverage,
            ..Self::default()
        };
        if let Some(check) = run.grade_checks.get(task).and_then(|checks| checks.get(&metric.name)) {
            score.grades = check.counts();
            score.grader = check.grader();
            score.unvouched = check.unvouched() + unread_edits(cases, metric, check);
        }
        if score.unchecked.is_none() {
            score.recompute(&rows);
        } else if run.absent_header.is_none() {
            score.bound(&rows, metric);
        }
        score.score = if headline.is_some() { score.recorded } else { score.recomputed };

        let scale = score.scale();
        if let Some([least, most]) = rows.uneven_weights() {
            let mean = rows.plain_mean().filter(|_| metric.aggregation == Aggregation::Mean);
            score.weights = Some(Weights { least, most, unweighted: mean.map(|mean| mean * scale) });
        }
        if score.unchecked.is_none() && is_plain_mean(cases, metric) {
            let sample = sample(cases, metric);
            score.stderr = sample.stderr().map(|stderr| stderr * scale);
            score.interval = sample.interval().map(|interval| interval.map(|end| end * scale));
            score.clusters = sample.cluster_count();
        } else if let Some(recorded) = score.recorded {
            let counted = headline.and_then(|headline| headline.cases).or(coverage.planned);
            score.interval = reported_interval(recorded, score.stderr, counted);
        }
        score
    }

    /// For a score whose rows are all at hand.
    fn recompute(&mut self, rows: &Rows) {
        let Some(exact) = rows.aggregate() else {
            self.unchecked = Some("its rows give no finite number".into());
            return;
        };
        self.recomputed = Some(exact);
        if let Some(recorded) = self.recorded {
            // A harness may count an errored case as zero, which is no fault.
            for reading in [rows.with_zeros(self.cases.dropped), Some(exact)].into_iter().flatten() {
                self.is_percentage = recorded > 1.0 && rows.are_shares() && is_rounding_of(recorded, reading * 100.0);
                if is_rounding_of(recorded, reading * self.scale()) {
                    self.recomputed = Some(reading * self.scale());
                    break;
                }
            }
            self.agrees = self.recomputed.map(|recomputed| is_rounding_of(recorded, recomputed));
        }
        self.rows_allow = self.recomputed.map(|recomputed| [recomputed; 2]);
        if self.cases.unscored() > 0 {
            self.bounds = self.scaled(rows.extremes(self.cases.unscored(), self.cases.unscored()));
        }
    }

    /// For a score that cannot be recomputed: what the rows at hand still show.
    fn bound(&mut self, rows: &Rows, metric: &Metric) {
        let recorded = self.recorded.unwrap_or(0.0);
        if !(0.0..=100.0).contains(&recorded) {
            return;
        }
        let looks_like_percentage = recorded > 1.0 && rows.are_shares();
        if metric.aggregation == Aggregation::Custom {
            let scale = if looks_like_percentage { 100.0 } else { 1.0 };
            self.plain_mean = rows.plain_mean().filter(|_| rows.are_shares()).map(|mean| mean * scale);
            return;
        }
        // A few rows from 0 to 1 do not show that a score above 1 is a percentage: the others may be greater.
        if looks_like_percentage && self.cases.scored < self.cases.absent() {
            return;
        }
        self.is_percentage = looks_like_percentage;
        let unknown = self.cases.absent().saturating_add(self.cases.unscored());
        self.bounds = self.scaled(rows.extremes(unknown, unknown));
        self.rows_allow = self.bounds;
        if let Some(allowed) = self.rows_allow
            && self.recorded.is_some_and(|recorded| !is_within(recorded, allowed))
        {
            self.agrees = Some(false);
        }
    }

    fn scale(&self) -> f64 {
        if self.is_percentage { 100.0 } else { 1.0 }
    }

    fn scaled(&self, ends: Option<Interval>) -> Option<Interval> {
        Some(ends?.map(|end| end * self.scale()))
    }

    /// The grades that a built-in grader of this origin gives otherwise.
    pub(crate) fn contradicted_by(&self, grader: GraderOrigin) -> u64 {
        if self.grader == Some(grader) { self.grades.contradicted } else { 0 }
    }

    /// The least and the greatest that the score could be over all of its cases. None if nothing limits it.
    pub(crate) fn range(&self) -> Option<Interval> {
        let lacks_rows = self.cases.unreadable > 0 || (self.cases.unlogged > 0 && self.cases.scored > 0);
        if self.bounds.is_some() || self.cases.unscored() > 0 || lacks_rows {
            return self.bounds;
        }
        // A recorded score may have been rounded up.
        let exact = if self.agrees == Some(true) { self.recomputed.or(self.score) } else { self.score };
        exact.map(|score| [score; 2])
    }
}

fn why_unchecked(run: &Run, metric: &Metric, cases: &Coverage) -> Option<String> {
    if cases.unreadable > 0 {
        Some("some of its rows are erased, locked or withheld".into())
    } else if run.absent_header.is_some() {
        Some("the run's settings or reported scores are erased, locked or withheld".into())
    } else if cases.scored == 0 {
        Some("the files hold no rows for it".into())
    } else if cases.unlogged > 0 {
        Some(format!("the files hold {} of its {} rows", cases.scored, cases.scored.saturating_add(cases.unlogged)))
    } else if metric.aggregation == Aggregation::Custom {
        Some("its aggregation is the harness's own code".into())
    } else {
        None
    }
}

/// Edited grades whose earlier score a built-in grader could have contradicted, had the output been at hand.
fn unread_edits(cases: &[Case], metric: &Metric, check: &GradeCheck) -> u64 {
    if check.grader().is_none() || check.at_close.is_some() || check.now.counts.edited == 0 {
        return 0;
    }
    let unread = cases.iter().flat_map(|case| &case.trials).filter(|trial| trial.output.is_none());
    unread.filter(|trial| trial.grade(&metric.name).is_some_and(|grade| grade.state == GradeState::Edited)).count()
        as u64
}

/// Whether a reported number is `exact`, allowing for single precision and for printing to four or more places.
pub fn is_rounding_of(reported: f64, exact: f64) -> bool {
    let places = reported.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len()).clamp(4, 12);
    (reported - exact).abs() <= (1e-6 * exact.abs()).max(0.500_001 * 10_f64.powi(-(places as i32)))
}

/// Whether a reported number is the rounding of one from `low` to `high`.
pub fn is_within(reported: f64, [low, high]: Interval) -> bool {
    is_rounding_of(reported, reported.max(low).min(high))
}

/// Wilson's interval if the figures are those of a pass rate, or else from the reported standard error.
pub fn reported_interval(score: f64, stderr: Option<f64>, cases: Option<u64>) -> Option<Interval> {
    let is_whole = |number: f64| (number - number.round()).abs() < 1e-4;
    let stderr = stderr.filter(|&stderr| stderr > 0.0);
    let implied_cases = stderr.map(|stderr| score * (1.0 - score) / (stderr * stderr) + 1.0).filter(|&n| is_whole(n));
    if let Some(n) = cases.map(|cases| cases as f64).or(implied_cases)
        && n >= 1.0
        && (0.0..=1.0).contains(&score)
        && is_whole(score * n)
    {
        return Some(stats::wilson(score, n));
    }
    stderr.map(|stderr| stats::around(score, stderr))
}

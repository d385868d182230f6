//! Scores over several tasks. A member with no score gives the suite none; it never shrinks the denominator.

use super::stats::Interval;
use super::tally::{Coverage, Score, Tally, is_rounding_of, is_within, reported_interval};
use crate::evidence::{Headline, Metric, Run, Suite, SuiteRule};
use crate::words::some_of;
use std::collections::{BTreeMap, BTreeSet};

pub type Suites = BTreeMap<String, Suite>;

/// The rules that a log may have used where it does not say, the commonest first.
pub const LIKELY_RULES: [SuiteRule; 3] = [SuiteRule::Weighted, SuiteRule::Average, SuiteRule::AverageOfAverages];

/// The name under which a suite reports the combination of each task's own main metric.
const MAIN_METRICS: &str = "primary";

/// The tasks under `name`, each once. A task is its own only leaf.
pub fn leaves<'a>(suites: &'a Suites, name: &'a str) -> Vec<&'a str> {
    let mut seen = BTreeSet::new();
    let mut pending = vec![name];
    let mut found = Vec::new();
    while let Some(name) = pending.pop() {
        if !seen.insert(name) {
            continue;
        }
        match suites.get(name) {
            Some(suite) => pending.extend(suite.members.iter().rev().map(String::as_str)),
            None => found.push(name),
        }
    }
    found
}

/// Combines the `(score, cases)` of leaves by `rule`.
pub fn combine(suites: &Suites, name: &str, rule: SuiteRule, leaf: &dyn Fn(&str) -> Option<(f64, u64)>) -> Option<f64> {
    let average = |name| weighted_mean(leaves(suites, name).into_iter().map(|task| Some((leaf(task)?.0, 1))));
    match rule {
        SuiteRule::Average => average(name),
        SuiteRule::Weighted => weighted_mean(leaves(suites, name).into_iter().map(leaf)),
        SuiteRule::AverageOfAverages => {
            weighted_mean(suites.get(name)?.members.iter().map(|member| Some((average(member)?, 1))))
        }
        SuiteRule::DisplayOnly | SuiteRule::None | SuiteRule::Unrecorded => None,
    }
}

/// None if there are no parts, or if one has no score or no weight.
fn weighted_mean(parts: impl Iterator<Item = Option<(f64, u64)>>) -> Option<f64> {
    let mut sum = 0.0;
    let mut weights = 0.0;
    for part in parts {
        let (score, weight) = part.filter(|(_, weight)| *weight > 0)?;
        sum += score * weight as f64;
        weights += weight as f64;
    }
    if weights > 0.0 { Some(sum / weights) } else { None }
}

/// The scores of one suite: each that was reported or, if none was, one over its tasks' `metric` or main metrics.
pub fn scores(run: &Run, tally: &Tally, suites: &Suites, name: &str, metric: Option<&str>) -> Vec<Score> {
    let Some(suite) = suites.get(name) else { return Vec::new() };
    let tasks = leaves(suites, name);
    let mut headlines = Vec::new();
    if run.manifest.suites.get(name) == Some(suite) {
        headlines.extend(run.headlines(name).map(Some));
    }
    // The main metric of the first task is the suite's main metric too.
    if let Some(first) = tasks.first().and_then(|task| tally.tasks.get(*task)) {
        let place = |headline: &Headline| first.metrics.iter().position(|metric| metric.name == headline.metric);
        headlines.sort_by_key(|headline| headline.and_then(place).unwrap_or(usize::MAX));
    }
    if headlines.is_empty() && !matches!(suite.aggregation, SuiteRule::DisplayOnly | SuiteRule::None) {
        headlines.push(None);
    }
    let rules =
        if suite.aggregation == SuiteRule::Unrecorded { LIKELY_RULES.to_vec() } else { vec![suite.aggregation] };
    let mut scores = Vec::new();
    for headline in headlines {
        let members = tasks.iter().filter_map(|&task| Some((task, member(tally, task, headline, metric)?))).collect();
        scores.push(Members { suites, name, rules: &rules, tasks: &tasks, scores: members }.score(headline));
    }
    scores
}

/// The score by which `task` enters a suite's.
fn member<'a>(tally: &'a Tally, task: &str, headline: Option<&Headline>, metric: Option<&str>) -> Option<&'a Score> {
    let all = &tally.tasks.get(task)?.scores;
    let main = all.iter().find(|score| metric.is_none_or(|wanted| Metric::answers_to(&score.metric, wanted)));
    let Some(headline) = headline else { return main };
    let same_name = all.iter().find(|score| score.metric == headline.metric);
    if same_name.is_none() && headline.metric == MAIN_METRICS { main } else { same_name }
}

/// The scores that one score of a suite combines.
struct Members<'a> {
    suites: &'a Suites,
    name: &'a str,
    /// The suite's rule, or each that it may be.
    rules: &'a [SuiteRule],
    tasks: &'a [&'a str],
    scores: BTreeMap<&'a str, &'a Score>,
}

impl Members<'_> {
    fn score(&self, headline: Option<&Headline>) -> Score {
        let members: Vec<_> = self.tasks.iter().filter_map(|task| self.scores.get(task).copied()).collect();
        let metric = match headline {
            Some(headline) => headline.metric.clone(),
            None => Vec::from_iter(BTreeSet::from_iter(members.iter().map(|score| score.metric.as_str()))).join("+"),
        };
        let mut score = Score {
            task: self.name.into(),
            metric,
            recorded: headline.and_then(|headline| headline.score),
            stderr: headline.and_then(|headline| headline.stderr),
            lower_is_better: members.first().is_some_and(|score| score.lower_is_better),
            is_suite: true,
            is_percentage: members.iter().any(|score| score.is_percentage),
            cases: Coverage::sum(members.iter().map(|score| &score.cases)),
            members: members.iter().map(|score| (score.task.clone(), score.metric.clone())).collect(),
            ..Score::default()
        };
        for member in &members {
            score.grades += member.grades;
        }

        // A member counts by its rows where they disprove its reported score.
        let value = |member: &Score| member.recomputed.filter(|_| member.agrees == Some(false)).or(member.score);
        let readings: Vec<_> =
            self.rules.iter().filter_map(|&rule| Some((rule, self.combined(rule, value)?))).collect();
        let matching = readings.iter().find(|(_, exact)| score.recorded.is_some_and(|own| is_rounding_of(own, *exact)));
        let reading = matching.or(readings.first()).copied();
        if let Some((rule, _)) = reading
            && members.iter().all(|member| member.recomputed.is_some())
        {
            score.recomputed = self.combined(rule, |member| member.recomputed);
        } else {
            score.unchecked = Some(self.why_unchecked(reading.is_some()));
        }
        score.score = if headline.is_some() { score.recorded } else { reading.map(|(_, combined)| combined) };
        if score.cases.unscored() > 0 || members.iter().any(|member| member.bounds.is_some()) {
            score.bounds = self.bounds(matching.map_or(self.rules, |(rule, _)| std::slice::from_ref(rule)));
        }
        score.plain_mean = self.plain_mean();

        let Some(recorded) = score.recorded else { return score };
        score.interval = reported_interval(recorded, score.stderr, score.cases.planned);
        score.rows_allow = match reading {
            Some((_, combined)) if matching.is_some() || readings.len() == self.rules.len() => Some([combined; 2]),
            _ => self.span(),
        };
        // Where a log has no rows, its tasks' scores are all that the suite's can follow from.
        let has_only_headlines = score.cases.scored == 0 && score.cases.unreadable == 0;
        if score.rows_allow.is_some_and(|allowed| !is_within(recorded, allowed)) {
            score.agrees = Some(false);
            score.recomputed = score.recomputed.or(reading.map(|(_, combined)| combined));
        } else if matching.is_some() && (score.recomputed.is_some() || has_only_headlines) {
            score.agrees = Some(true);
        }
        score
    }

    fn combined(&self, rule: SuiteRule, value: impl Fn(&Score) -> Option<f64>) -> Option<f64> {
        let leaf = |task: &str| {
            let member = self.scores.get(task)?;
            // With no plan, nothing says how many of the unreadable cases are this task's.
            let is_counted = member.cases.planned.is_some() || member.cases.unreadable == 0;
            Some((value(member)?, if is_counted { member.cases.whole() } else { 0 }))
        };
        combine(self.suites, self.name, rule, &leaf)
    }

    /// The widest that any of `rules` makes of the members' own bounds.
    fn bounds(&self, rules: &[SuiteRule]) -> Option<Interval> {
        let mut lowest = f64::MAX;
        let mut highest = f64::MIN;
        for &rule in rules {
            lowest = lowest.min(self.combined(rule, |member| member.range().map(|[low, _]| low))?);
            highest = highest.max(self.combined(rule, |member| member.range().map(|[_, high]| high))?);
        }
        Some([lowest, highest])
    }

    /// Whatever its weights, an average lies between its least and its greatest member.
    fn span(&self) -> Option<Interval> {
        if self.tasks.is_empty() || self.rules.iter().any(|rule| !LIKELY_RULES.contains(rule)) {
            return None;
        }
        let mut lowest = f64::MAX;
        let mut highest = f64::MIN;
        for task in self.tasks {
            let member = self.scores.get(task)?;
            let [low, high] = member.score.map(|score| [score; 2]).or(member.bounds)?;
            lowest = lowest.min(low);
            highest = highest.max(high);
        }
        Some([lowest, highest])
    }

    /// The suite's score if those members that use the harness's own code were plain means.
    fn plain_mean(&self) -> Option<f64> {
        if self.scores.values().all(|member| member.plain_mean.is_none()) {
            return None;
        }
        self.rules.iter().find_map(|&rule| self.combined(rule, |member| member.plain_mean.or(member.score)))
    }

    fn why_unchecked(&self, is_combined: bool) -> String {
        if is_combined {
            return "it rests on scores that were not recomputed".into();
        }
        let has_no_score = |task: &&&str| self.scores.get(**task).is_none_or(|member| member.score.is_none());
        let lacking = some_of(self.tasks.iter().filter(has_no_score));
        if lacking.is_empty() {
            "the log gives neither its rule nor the sizes of its tasks".into()
        } else {
            format!("it has no score from {lacking}")
        }
    }
}

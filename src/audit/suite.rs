//! Scores over several tasks. A member with no score gives the suite none; it never shrinks the denominator.

use super::tally::{Coverage, Score, Tally, is_rounding_of, reported_interval};
use crate::evidence::{Run, Suite, SuiteRule};
use std::collections::{BTreeMap, BTreeSet};

pub type Suites = BTreeMap<String, Suite>;

/// The tasks under `name`, each once. A task is its own only leaf.
pub fn leaves<'a>(suites: &'a Suites, name: &'a str) -> Vec<&'a str> {
    let (mut seen, mut pending, mut found) = (BTreeSet::new(), vec![name], Vec::new());
    while let Some(name) = pending.pop() {
        match suites.get(name) {
            _ if !seen.insert(name) => {}
            Some(suite) => pending.extend(suite.members.iter().rev().map(String::as_str)),
            None => found.push(name),
        }
    }
    found
}

/// Combines the `(score, cases)` of leaves by `rule`.
pub fn combine(suites: &Suites, name: &str, rule: SuiteRule, leaf: &dyn Fn(&str) -> Option<(f64, u64)>) -> Option<f64> {
    let mean = |parts: Option<Vec<(f64, u64)>>| {
        let parts = parts.filter(|parts| !parts.is_empty() && parts.iter().all(|part| part.1 > 0))?;
        Some(
            parts.iter().map(|(score, weight)| score * *weight as f64).sum::<f64>()
                / parts.iter().map(|part| part.1 as f64).sum::<f64>(),
        )
    };
    let flat = |name| mean(leaves(suites, name).into_iter().map(|task| Some((leaf(task)?.0, 1))).collect());
    match rule {
        SuiteRule::Average => flat(name),
        SuiteRule::Weighted => mean(leaves(suites, name).into_iter().map(leaf).collect()),
        SuiteRule::AverageOfAverages => {
            mean(suites.get(name)?.members.iter().map(|member| Some((flat(member)?, 1))).collect())
        }
        SuiteRule::DisplayOnly | SuiteRule::None | SuiteRule::Unrecorded => None,
    }
}

/// The scores of one suite: each that was reported or, if none was, one over its tasks' main metrics.
pub fn scores(run: &Run, tally: &Tally, suites: &Suites, name: &str) -> Vec<Score> {
    let Some(suite) = suites.get(name) else { return Vec::new() };
    let tasks = leaves(suites, name);
    let mut headlines: Vec<_> =
        run.headlines(name).filter(|_| run.manifest.suites.get(name) == Some(suite)).map(Some).collect();
    // The main metric of the first task is the suite's main metric too.
    let declared = tasks.first().and_then(|task| tally.tasks.get(*task)).map_or(&[][..], |task| &task.metrics);
    headlines.sort_by_key(|headline| {
        declared.iter().position(|metric| Some(&metric.name) == headline.map(|h| &h.metric)).unwrap_or(usize::MAX)
    });
    if headlines.is_empty() && !matches!(suite.aggregation, SuiteRule::DisplayOnly | SuiteRule::None) {
        headlines.push(None);
    }
    let score = |headline: Option<&crate::evidence::Headline>| {
        let member = |task: &str| match headline {
            Some(headline) => tally
                .score(task, &headline.metric)
                .or_else(|| tally.tasks.get(task)?.scores.first().filter(|_| headline.metric == "primary")),
            None => tally.tasks.get(task)?.scores.first(),
        };
        let members: Vec<_> = tasks.iter().filter_map(|task| member(task)).collect();
        let by = |rule| {
            combine(suites, name, rule, &|task| member(task).and_then(|score| Some((score.score?, score.cases.size()))))
        };
        let recorded = headline.and_then(|headline| headline.score);
        let candidates = match suite.aggregation {
            SuiteRule::Unrecorded => {
                [SuiteRule::Weighted, SuiteRule::Average, SuiteRule::AverageOfAverages].map(by).to_vec()
            }
            rule => vec![by(rule)],
        };
        let matching = candidates
            .iter()
            .flatten()
            .find(|exact| recorded.is_some_and(|recorded| is_rounding_of(recorded, **exact)));
        let recomputed = matching.copied().or(candidates[0]);
        let cases = Coverage::sum(members.iter().map(|score| &score.cases));
        let names: BTreeSet<_> = members.iter().map(|score| score.metric.as_str()).collect();
        let stderr = headline.and_then(|headline| headline.stderr);
        let lacking = tasks.iter().filter(|task| member(task).is_none_or(|score| score.score.is_none()));
        Score {
            task: name.into(),
            metric: headline.map_or_else(|| Vec::from_iter(names).join("+"), |headline| headline.metric.clone()),
            score: if headline.is_some() { recorded } else { recomputed },
            agrees: recorded.zip(recomputed).map(|_| matching.is_some()),
            unchecked: recomputed.is_none().then(|| match crate::words::some_of(lacking) {
                lacking if lacking.is_empty() => "the log gives neither its rule nor the sizes of its tasks".into(),
                lacking => format!("it has no score from {lacking}"),
            }),
            interval: recorded.and_then(|recorded| reported_interval(recorded, stderr, cases.planned)),
            lower_is_better: members.first().is_some_and(|score| score.lower_is_better),
            is_suite: true,
            recorded,
            recomputed,
            stderr,
            cases,
            ..Score::default()
        }
    };
    headlines.into_iter().map(score).collect()
}

/// Every score of the run: tasks, then suites.
pub fn all_scores(run: &Run, tally: &Tally) -> Vec<Score> {
    let suites = &run.manifest.suites;
    let of_tasks = tally.tasks.values().flat_map(|task| task.scores.iter().cloned());
    of_tasks.chain(suites.keys().flat_map(|name| scores(run, tally, suites, name))).collect()
}

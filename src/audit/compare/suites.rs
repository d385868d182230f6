//! The suites of two runs side by side.

use super::{Comparison, Paired, headlines, pooled};
use crate::audit::pairing::Pairing;
use crate::audit::suite::{self, LIKELY_RULES};
use crate::audit::tally::{Score, Tally, is_rounding_of};
use crate::evidence::{Run, SuiteRule};
use std::collections::{BTreeMap, BTreeSet};

/// Each score of each suite that both runs have. `of_tasks` are the rows of the tasks.
pub fn compare(
    runs: [&Run; 2],
    tallies: [&Tally; 2],
    pairing: &Pairing,
    of_tasks: &[Comparison],
    effect: Option<f64>,
) -> Vec<Comparison> {
    let mut rows = Vec::new();
    for (name, of_a) in &tallies[0].suites {
        let Some(of_b) = tallies[1].suites.get(name) else { continue };
        let [tasks, tasks_b] = runs.map(|run| BTreeSet::from_iter(suite::leaves(&run.manifest.suites, name)));
        let has_unpaired = |row: &Comparison| row.only_a.is_some() || row.only_b.is_some();
        let has_other_cases =
            tasks != tasks_b || of_tasks.iter().any(|row| has_unpaired(row) && tasks.contains(row.task.as_str()));
        for (at, a) in of_a.iter().enumerate() {
            let Some(mut row) = headlines(Some(a), of_b.iter().find(|b| b.metric == a.metric)) else { continue };
            row.is_main = at == 0;
            let mut by_cases = row.clone();
            let members: BTreeMap<_, _> = tasks.iter().map(|task| (*task, a.metric.as_str())).collect();
            if tasks == tasks_b
                && let Some(pairs) = pooled(runs, tallies, pairing, &members)
            {
                pairs.fill(&mut by_cases, effect);
            }
            let gives_both = |rule: &SuiteRule| {
                gives(runs[0], tallies[0], a, *rule, row.a) && gives(runs[1], tallies[1], a, *rule, row.b)
            };
            let rule = if by_cases.paired.is_some() { LIKELY_RULES.into_iter().find(gives_both) } else { None };
            // Pooling the cases stands for the suite only if the suite is weighted by its cases.
            if rule == Some(SuiteRule::Weighted) {
                row = by_cases;
            } else if has_other_cases {
                // The gap between the headlines would pass off a change of cases as a gain or a loss.
                let means = rule.and_then(|rule| over_pairs(runs[0], a, rule, of_tasks));
                row.paired = by_cases.paired.zip(means).map(|(paired, [a, b])| Paired { a, b, ..paired });
                row.difference = means.map(|[a, b]| b - a);
                row.interval = None;
            }
            rows.push(row);
        }
    }
    rows
}

/// Whether `rule` makes `headline` of the run's own scores for the members of `suite`.
fn gives(run: &Run, tally: &Tally, suite: &Score, rule: SuiteRule, headline: Option<f64>) -> bool {
    let member = |task: &str| {
        let score = tally.score(task, &suite.metric)?;
        Some((score.score?, score.cases.whole()))
    };
    let combined = suite::combine(&run.manifest.suites, &suite.task, rule, &member);
    headline.zip(combined).is_some_and(|(headline, combined)| is_rounding_of(headline, combined))
}

/// The suite's score in each run, over the paired cases alone.
fn over_pairs(run: &Run, suite: &Score, rule: SuiteRule, of_tasks: &[Comparison]) -> Option<[f64; 2]> {
    let combined = |mean: fn(&Paired) -> f64| {
        let member = |task: &str| {
            let row = of_tasks.iter().find(|row| row.task == task && row.metric == suite.metric)?;
            row.paired.as_ref().map(|paired| (mean(paired), paired.cases as u64))
        };
        suite::combine(&run.manifest.suites, &suite.task, rule, &member)
    };
    Some([combined(|paired| paired.a)?, combined(|paired| paired.b)?])
}

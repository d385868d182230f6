//! Whether a run is no worse than its baseline, by a margin.

use super::{Gate, Outcome, Task};
use crate::audit::compare::{self, Comparison};
use crate::audit::diagnose::PairFacts;
use crate::audit::suite;
use crate::error::{Error, Result};
use crate::words::count;

impl Gate<'_> {
    /// Each task must be shown no worse than the baseline by its margin. As all must pass, none needs a correction.
    pub(super) fn margin(&mut self, facts: &PairFacts, task: &mut Task) -> Result<()> {
        let Some(score) = &task.score else { return Ok(()) };
        let name = &score.task;
        let margin = task.rule.margin.or(self.rules.baseline.as_ref().and_then(|rule| rule.margin));
        let mut row = Comparison { task: name.clone(), metric: score.metric.clone(), ..Comparison::default() };
        let members = task.members.iter().map(|member| (member.task.as_str(), member.metric.as_str())).collect();
        if task.members.len() == suite::leaves(&self.suites, name).len()
            && let Some(pairs) = compare::pooled(facts.runs, facts.tallies, &facts.pairing, &members)
        {
            pairs.fill(&mut row, margin);
        }
        if let Some(margin) = margin {
            let is_share = |mean: f64| (0.0..=1.0).contains(&mean);
            if margin >= 1.0 && row.paired.as_ref().is_some_and(|paired| is_share(paired.a) && is_share(paired.b)) {
                let problem =
                    format!("a margin of {margin} would allow any drop in {name}, whose cases score from 0 to 1");
                return Err(Error::input(problem).hint(format!("for {margin} points write {}", margin / 100.0)));
            }
            let is_whole = row.paired.as_ref().is_none_or(|paired| paired.cases as u64 == score.cases.whole());
            let (outcome, message) = if is_whole {
                judge_margin(&row, margin, task.shown.lower_is_better, score.score)
            } else {
                (Outcome::Inconclusive, "some cases have no score on this metric in one of the runs".into())
            };
            self.record(format!("{name}: baseline"), outcome, message);
        }
        task.shown.against_baseline = Some(row);
        Ok(())
    }
}

fn judge_margin(row: &Comparison, margin: f64, lower_is_better: bool, headline: Option<f64>) -> (Outcome, String) {
    let (Some(difference), Some([low, high]), Some(paired)) = (row.difference, row.interval, &row.paired) else {
        return (Outcome::Inconclusive, "the metric is not a mean over enough paired cases to give an interval".into());
    };
    if headline.is_some_and(|headline| (headline - paired.b).abs() > 1e-4) {
        let why = "the score is not a plain mean over its cases; gate on its tasks instead";
        return (Outcome::Inconclusive, why.into());
    }
    let [worst, best] = if lower_is_better { [-high, -low] } else { [low, high] };
    let found = format!("{difference:+.4} (95% {low:+.4} to {high:+.4})");
    if worst > -margin {
        (Outcome::Pass, format!("{found} is within the margin of {margin}"))
    } else if best < -margin {
        (Outcome::Fail, format!("{found} is worse than the margin of {margin}"))
    } else {
        let cases = count(paired.cases, "case");
        (Outcome::Inconclusive, format!("{found} over {cases} does not rule out a loss of {margin}; add cases"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::compare::PairedScores;
    use rand::prelude::*;

    /// The share of simulated runs that pass when the true drop is exactly the margin.
    fn false_passes(cases: usize, margin: f64, gain_rate: f64, trials: u32) -> f64 {
        const RUNS: usize = 4000;
        let mut rng = StdRng::seed_from_u64(cases as u64);
        let passes = (0..RUNS).filter(|_| {
            let mut pairs = PairedScores::default();
            for _ in 0..cases {
                let draw: f64 = rng.random();
                let steady = f64::from(rng.random_range(0..=trials)) / f64::from(trials);
                let (a, b) = if draw < gain_rate {
                    (0.0, 1.0)
                } else if draw < 2.0 * gain_rate + margin {
                    (1.0, 0.0)
                } else {
                    (steady, steady)
                };
                pairs.push(a, b, None);
            }
            let mut row = Comparison::default();
            pairs.fill(&mut row, None);
            judge_margin(&row, margin, false, None).0 == Outcome::Pass
        });
        passes.count() as f64 / RUNS as f64
    }

    #[test]
    fn a_true_drop_of_the_margin_passes_no_more_often_than_the_stated_five_percent() {
        for (cases, margin) in [(25, 0.05), (25, 0.2), (100, 0.02), (100, 0.05), (500, 0.02)] {
            for (gain_rate, trials) in [(0.0, 1), (0.1, 1), (0.05, 3)] {
                let rate = false_passes(cases, margin, gain_rate, trials);
                println!("{cases} cases, margin {margin}, gains {gain_rate}, {trials} trial(s): {rate}");
                assert!(rate <= 0.05, "{cases} cases, margin {margin}: {rate}");
            }
        }
    }
}

//! Whether a run is no worse than its baseline, by a margin.

use super::{Gate, GatedTask, Outcome, Reference};
use crate::audit::check::Facts;
use crate::audit::compare::{self, Comparison};
use crate::audit::diagnose::{DiagnoseOptions, diagnose};
use crate::audit::finding::Class;
use crate::audit::pairing::Pairing;
use crate::audit::rules::{BaselineRule, TaskRule};
use crate::audit::suite;
use crate::audit::tally::Tally;
use crate::error::{Error, Result};
use crate::words::count;

impl Gate<'_> {
    /// Each task must be shown no worse than the baseline by its margin. As all must pass, none needs a correction.
    pub(super) fn non_inferiority(
        &mut self,
        baseline: &Reference,
        rule: &BaselineRule,
        configured: &[(&str, TaskRule)],
        tasks: &mut [GatedTask],
    ) -> Result<()> {
        let runs = [baseline.run, self.run];
        let diagnosis = diagnose(
            runs[0],
            runs[1],
            &DiagnoseOptions { varying: rule.varying.clone(), examples: Some(0), ..Default::default() },
        );
        let (own_tally, pairing) = (Tally::of(baseline.run), Pairing::new(runs[0], runs[1]));
        let unsound = Facts::of(baseline.run, &own_tally)
            .apply_rules()
            .into_iter()
            .filter(|f| f.is_fault() && matches!(f.class(), Class::Execution | Class::Contract));
        let shared_cache = diagnosis.findings.iter().filter(|finding| finding.code == crate::audit::Code::SharedCache);
        let mut objections = baseline.objections.clone();
        objections.extend(
            (!diagnosis.comparable)
                .then(|| format!("the runs are not comparable: {}", diagnosis.incomparable.join("; "))),
        );
        objections.extend(
            unsound
                .map(|finding| format!("in the baseline, {}", finding.message()))
                .chain(shared_cache.map(|finding| finding.message.clone())),
        );
        if !objections.is_empty() {
            objections.into_iter().for_each(|objection| self.record("baseline", Outcome::Inconclusive, objection));
            return Ok(());
        }
        for (task, (name, own)) in tasks.iter_mut().zip(configured).filter(|(task, _)| task.score.is_some()) {
            let margin = own.margin.unwrap_or(rule.margin);
            let leaves = suite::leaves(&self.suites, name);
            let metric = task
                .metric
                .as_deref()
                .filter(|metric| leaves.iter().all(|leaf| self.tally.score(leaf, metric).is_some()));
            let mut row = Comparison {
                task: task.task.clone(),
                metric: task.metric.clone().unwrap_or_default(),
                ..Comparison::default()
            };
            compare::pooled(
                runs,
                [&own_tally, &self.tally],
                &pairing,
                &leaves
                    .iter()
                    .filter_map(|leaf| {
                        Some((
                            *leaf,
                            metric.or(self.tally.tasks.get(*leaf)?.metrics.first().map(|main| main.name.as_str()))?,
                        ))
                    })
                    .collect(),
            )
            .inspect(|pairs| pairs.fill(&mut row, Some(margin)));
            if margin >= 1.0
                && row
                    .paired
                    .as_ref()
                    .is_some_and(|paired| [paired.a, paired.b].iter().all(|score| (0.0..=1.0).contains(score)))
            {
                return Err(Error::input(format!(
                    "a margin of {margin} would allow any drop in {name}, whose cases score from 0 to 1"
                ))
                .hint(format!("for {margin} points write {}", margin / 100.0)));
            }
            let (outcome, message) = judge_margin(&row, margin, task.lower_is_better, task.score);
            self.record(format!("{name}: baseline"), outcome, message);
            task.against_baseline = Some(row);
        }
        Ok(())
    }
}

fn judge_margin(row: &Comparison, margin: f64, lower_is_better: bool, headline: Option<f64>) -> (Outcome, String) {
    let (Some(difference), Some([low, high]), Some(paired)) = (row.difference, row.interval, &row.paired) else {
        return (Outcome::Inconclusive, "the metric is not a mean over enough paired cases to give an interval".into());
    };
    if headline.is_some_and(|headline| (headline - paired.b).abs() > 1e-4) {
        return (
            Outcome::Inconclusive,
            "the score is not a plain mean over its cases; gate on its tasks instead".into(),
        );
    }
    let [worst, best] = if lower_is_better { [-high, -low] } else { [low, high] };
    let found = format!("{difference:+.4} (95% {low:+.4} to {high:+.4})");
    match () {
        () if worst > -margin => (Outcome::Pass, format!("{found} is within the margin of {margin}")),
        () if best < -margin => (Outcome::Fail, format!("{found} is worse than the margin of {margin}")),
        () => (
            Outcome::Inconclusive,
            format!("{found} over {} does not rule out a loss of {margin}; add cases", count(paired.cases, "case")),
        ),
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

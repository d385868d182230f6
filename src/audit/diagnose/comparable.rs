//! Whether two runs keep the contract of a baseline: the same cases, scored in full, with only the intended change.

use super::PairFacts;
use crate::audit::finding::names;
use crate::audit::layers::{self, same_set};
use crate::audit::pairing::TaskPairs;
use crate::audit::tally::Tally;
use crate::evidence::Layer;

impl PairFacts<'_> {
    /// Empty if the runs are comparable. With no `varying` layer, the model may differ.
    pub fn why_incomparable(&self, varying: &[Layer]) -> Vec<String> {
        let may_vary = |layer: Layer| if varying.is_empty() { layer == Layer::Model } else { varying.contains(&layer) };
        let mut reasons = Vec::new();
        for report in self.layers.iter().filter(|report| !may_vary(report.layer)) {
            for field in report.changed_fields() {
                reasons.push(format!("{}.{field} changed", report.layer));
            }
        }
        let mut withheld = layers::withheld(&self.layers);
        withheld.retain(|layer| !may_vary(*layer));
        if !withheld.is_empty() {
            reasons.push(format!(
                "{} cannot be compared, as the digests of the text are locked, withheld or erased (unless erased, \
                they come with the key, or with a bundle made with --comparable)",
                names(&withheld)
            ));
        }
        let totals = self.tallies.map(Tally::total);
        let is_edited = || self.pairing.pairs().any(|(_, pair)| pair.is_same_case() == Some(false));
        let shows_prompts_change = self.layers.iter().any(|report| {
            report.layer == Layer::Messages && !(report.changes.is_empty() && report.follow_on.is_empty())
        });
        let prompts_are_fixed = !may_vary(Layer::Messages) && !shows_prompts_change;
        for (is_broken, reason) in [
            (self.runs.iter().any(|run| !run.is_finished()), "a run is unfinished"),
            (totals.iter().any(|total| total.unscored() > 0), "planned cases have no score"),
            (
                self.cases.paired == 0 || totals.iter().any(|total| total.absent() > 0),
                "the cases behind the scores are not all at hand",
            ),
            (self.runs.iter().any(|run| run.absent_header.is_some()), "the settings of a run cannot be read"),
            (self.cases.only_a + self.cases.only_b > 0, "the runs scored different cases"),
            (may_vary(Layer::Task) && is_edited(), "cases were edited"),
            (
                self.pairing.tasks.iter().any(|task| self.may_hide_a_change(task, prompts_are_fixed)),
                "cases that cannot be read may differ",
            ),
            (self.runs[0].manifest.test_double != self.runs[1].manifest.test_double, "one run used a test double"),
        ] {
            if is_broken {
                reasons.push(reason.into());
            }
        }
        reasons
    }

    /// Where the text is gone, only the digests of the whole task show that the cases and the prompts are the same.
    fn may_hide_a_change(&self, task: &TaskPairs, prompts_are_fixed: bool) -> bool {
        if !task.pairs.iter().any(|pair| pair.has_absence() && pair.is_same_case().is_none()) {
            return false;
        }
        let prompts_differ = same_set(self.runs, task.names, |sets| sets.prompts) == Some(false);
        same_set(self.runs, task.names, |sets| sets.ids) != Some(true) || (prompts_are_fixed && prompts_differ)
    }
}

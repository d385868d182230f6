//! Some of a run's cases, as a run of their own, so that a partial replay is compared with its own part.

use crate::error::Result;
use crate::evidence::{CaseRef, Detail, Event, Sink, Source};
use std::collections::{BTreeMap, BTreeSet};

pub struct Subset<'a> {
    pub whole: &'a dyn Source,
    pub cases: BTreeSet<CaseRef>,
}

impl Source for Subset<'_> {
    fn name(&self) -> &str {
        self.whole.name()
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut planned = BTreeMap::<&str, u64>::new();
        self.cases.iter().for_each(|case| *planned.entry(&case.task).or_default() += 1);
        self.whole.stream(want, &mut |mut items| {
            items.retain_mut(|item| match &mut item.event {
                Event::Manifest(manifest) => {
                    manifest.plan = Default::default();
                    manifest.tasks.retain(|task, _| planned.contains_key(task.as_str()));
                    manifest.suites.clear();
                    planned.iter().for_each(|(task, cases)| manifest.plan.set_size(task, *cases));
                    true
                }
                // Headlines and digests are of the whole.
                Event::Summary(summary) => {
                    summary.scores.clear();
                    true
                }
                Event::Profile(_) | Event::Absent(_) => false,
                event => event
                    .case()
                    .is_none_or(|(task, case)| self.cases.contains(&CaseRef { task: task.into(), case: case.into() })),
            });
            sink(items)
        })
    }
}

//! Some of a run's cases, as a run of their own, so that a partial replay is compared with its own part.

use crate::error::Result;
use crate::evidence::{CaseRef, Detail, Event, Sink, Source};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub struct Subset {
    whole: Arc<dyn Source>,
    cases: BTreeSet<CaseRef>,
    /// How many of them each task has.
    planned: BTreeMap<String, u64>,
}

impl Subset {
    pub fn new(whole: Arc<dyn Source>, cases: BTreeSet<CaseRef>) -> Self {
        let mut planned = BTreeMap::new();
        for case in &cases {
            *planned.entry(case.task.clone()).or_default() += 1;
        }
        Self { whole, cases, planned }
    }

    /// Makes an event one of the subset, and returns whether it belongs there at all.
    fn narrow(&self, event: &mut Event) -> bool {
        match event {
            Event::Manifest(manifest) => {
                manifest.tasks.retain(|task, _| self.planned.contains_key(task));
                manifest.suites.clear();
                manifest.plan = Default::default();
                for (task, cases) in &self.planned {
                    manifest.plan.set_size(task, *cases);
                }
                true
            }
            // Headlines and digests are of the whole.
            Event::Summary(summary) => {
                summary.scores.clear();
                true
            }
            Event::Profile(_) | Event::Absent { .. } => false,
            event => event.case().is_none_or(|(task, case)| self.cases.contains(&CaseRef::new(task, case))),
        }
    }
}

impl Source for Subset {
    fn name(&self) -> &str {
        self.whole.name()
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        self.whole.stream(want, &mut |mut items| {
            items.retain_mut(|item| self.narrow(&mut item.event));
            sink(items)
        })
    }
}

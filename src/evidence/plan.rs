//! The cases that a run meant to have, which are the denominators of its scores.

use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// The planned cases of each task. Events write it as `task.planned`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Plan(BTreeMap<String, Planned>);

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
enum Planned {
    Count(u64),
    Ids(Vec<Value>),
}

impl Plan {
    /// None unless `written` gives a whole number or a list of ids for each task.
    pub(super) fn read(written: &Value) -> Option<Self> {
        let mut plan = Self::default();
        for (task, cases) in written.as_object()? {
            let planned = match cases {
                Value::Array(ids) => Planned::Ids(ids.clone()),
                other => Planned::Count(other.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0)? as u64),
            };
            plan.0.insert(task.clone(), planned);
        }
        Some(plan)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// How many cases the run meant to have in `task`.
    pub fn size(&self, task: &str) -> Option<u64> {
        Some(match self.0.get(task)? {
            Planned::Count(count) => *count,
            Planned::Ids(ids) => ids.len() as u64,
        })
    }

    pub(crate) fn set_size(&mut self, task: &str, cases: u64) {
        self.0.insert(task.into(), Planned::Count(cases));
    }

    pub(super) fn lists_ids(&self) -> bool {
        self.0.values().any(|planned| matches!(planned, Planned::Ids(_)))
    }

    /// Keeps only how many cases each task has.
    pub(super) fn forget_ids(&mut self) {
        for planned in self.0.values_mut() {
            if let Planned::Ids(ids) = planned {
                *planned = Planned::Count(ids.len() as u64);
            }
        }
    }

    /// Adds a later plan, which overrules this one for the tasks that it names.
    pub(super) fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

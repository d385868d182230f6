//! Matches the cases of two runs: by content, then by a real id, then by position.

use super::layers::same_set;
use crate::evidence::{Case, Content, Run};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::Hash;

/// One case as two runs have it.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub a: &'a Case,
    pub b: &'a Case,
}

pub struct TaskPairs<'a> {
    /// The task's name in each run.
    pub names: [&'a str; 2],
    pub pairs: Vec<Pair<'a>>,
    pub only: [Vec<&'a Case>; 2],
}

pub struct Pairing<'a> {
    pub tasks: Vec<TaskPairs<'a>>,
    /// The tasks that only one run has.
    pub lone_tasks: [Vec<&'a str>; 2],
}

impl<'a> Pair<'a> {
    pub fn contents(&self) -> Option<(&'a Content, &'a Content)> {
        self.a.content.as_deref().zip(self.b.content.as_deref())
    }

    /// Whether some record of either side is locked, withheld or erased.
    pub fn has_absence(&self) -> bool {
        self.a.absence.is_some() || self.b.absence.is_some()
    }

    /// None where either side's content cannot be read.
    pub fn is_same_case(&self) -> Option<bool> {
        let (a, b) = self.contents()?;
        match (&a.document, &b.document) {
            (Some(_), Some(_)) => Some(a.digest() == b.digest()),
            _ => a.question.zip(b.question).map(|(a, b)| a == b),
        }
    }

    /// Whether the sets of outputs differ. None where either side has none to compare.
    pub fn outputs_differ(&self) -> Option<bool> {
        let digests = |case: &Case| case.outputs().map(|output| output.digest).collect::<BTreeSet<_>>();
        let a = digests(self.a);
        let b = digests(self.b);
        if a.is_empty() || b.is_empty() { None } else { Some(a != b) }
    }
}

impl<'a> Pairing<'a> {
    pub fn new(a: &'a Run, b: &'a Run) -> Self {
        let lone = |ours: &'a Run, theirs: &Run| -> Vec<&'a str> {
            ours.tasks.keys().filter(|task| !theirs.tasks.contains_key(*task)).map(String::as_str).collect()
        };
        let mut lone_tasks = [lone(a, b), lone(b, a)];
        let shared = a.tasks.keys().filter(|task| b.tasks.contains_key(*task));
        let mut tasks: Vec<_> = shared.map(|task| TaskPairs::new([a, b], [task, task])).collect();
        // One task may go by two names, above all in two harnesses. Its cases give it away.
        if let [[name_a], [name_b]] = [&lone_tasks[0][..], &lone_tasks[1][..]] {
            let renamed = TaskPairs::new([a, b], [name_a, name_b]);
            if renamed.pairs.iter().filter(|pair| pair.is_same_case() == Some(true)).count() * 2 > renamed.pairs.len() {
                tasks.push(renamed);
                lone_tasks = Default::default();
            }
        }
        Self { tasks, lone_tasks }
    }

    /// The pairs of the task that has this name in the second run.
    pub fn task_of_second(&self, name: &str) -> Option<&TaskPairs<'a>> {
        // The tasks are in the order of their names, except that a renamed one comes last.
        let (last, others) = self.tasks.split_last()?;
        if last.names[1] == name {
            return Some(last);
        }
        Some(&others[others.binary_search_by_key(&name, |task| task.names[1]).ok()?])
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&TaskPairs<'a>, Pair<'a>)> {
        self.tasks.iter().flat_map(|task| task.pairs.iter().map(move |pair| (task, *pair)))
    }
}

impl<'a> TaskPairs<'a> {
    fn new(runs: [&'a Run; 2], names: [&'a str; 2]) -> Self {
        let only = [0, 1].map(|side| runs[side].cases(names[side]).iter().collect::<Vec<_>>());
        let has_real_ids = only.iter().all(|cases| !is_numbered_in_order(cases));
        let mut task = Self { names, pairs: Vec::new(), only };
        // Duplicates go together by id where they can, and otherwise in order.
        if has_real_ids {
            task.pair_by(|case| Some((case.content.as_ref()?.digest(), case.native_id.as_ref().unwrap_or(&case.id))));
        }
        task.pair_by(|case| Some(case.content.as_ref()?.digest()));
        task.pair_by(|case| case.content.as_ref()?.question);
        task.pair_by(|case| case.content.as_ref()?.document);
        // Without text, equal sets of cases under other ids cannot be told apart.
        let is_reshuffled = same_set(runs, names, |sets| sets.cases) == Some(true)
            && same_set(runs, names, |sets| sets.ids) == Some(false);
        task.pair_by(|case| {
            case.native_id.as_ref().or(Some(&case.id).filter(|id| has_real_ids || id.parse::<u64>().is_err()))
        });
        if !is_reshuffled {
            task.pair_by(|case| Some(&case.id).filter(|_| case.content.is_none()));
            task.pair_by(|case| Some(case.position));
        }
        task.pairs.sort_by_key(|pair| pair.a.position);
        task
    }

    fn pair_by<K: Hash + Eq>(&mut self, key: impl Fn(&'a Case) -> Option<K>) {
        let [left_a, left_b] = &mut self.only;
        if left_a.is_empty() || left_b.is_empty() {
            return;
        }
        let mut waiting = HashMap::<K, VecDeque<usize>>::new();
        for (at, case) in left_b.iter().enumerate() {
            if let Some(key) = key(case) {
                waiting.entry(key).or_default().push_back(at);
            }
        }
        let mut is_taken = vec![false; left_b.len()];
        left_a.retain(|a| {
            let Some(at) = key(a).and_then(|key| waiting.get_mut(&key)?.pop_front()) else { return true };
            is_taken[at] = true;
            self.pairs.push(Pair { a, b: left_b[at] });
            false
        });
        let mut is_taken = is_taken.into_iter();
        left_b.retain(|_| is_taken.next() == Some(false));
    }
}

/// Whether the ids are mere positions, counted from 0 or 1.
fn is_numbered_in_order(cases: &[&Case]) -> bool {
    cases.iter().all(|case| case.id.parse::<u64>().is_ok_and(|id| id.wrapping_sub(case.position) <= 1))
}

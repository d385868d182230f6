//! Changes that only the cases show: an edited row, reordered examples, a score changed by hand.

use super::{Change, Differences, PairPlace};
use crate::audit::pairing::{Pair, TaskPairs};
use crate::audit::tally::{Coverage, Tally};
use crate::evidence::{Case, Content, Digest, Fingerprint, Layer, Metric, Run, SetDigests, Setting};
use crate::words::some_of;
use std::collections::BTreeSet;

type Part = fn(&Content) -> Option<Digest>;

/// The parts of what was sent, each under its field in the messages layer.
pub(super) const PROMPT_PARTS: [(&str, Part); 3] = [
    ("system", |content| content.system),
    ("examples", |content| content.examples),
    ("prompt", |content| content.prompt),
];

/// One task of two runs.
struct Task<'a> {
    runs: [&'a Run; 2],
    task: &'a TaskPairs<'a>,
    /// Its place in the pairing.
    place: usize,
    coverage: [Coverage; 2],
    /// Whether each run has a row for every case.
    is_whole: [bool; 2],
}

pub(super) fn compare(runs: [&Run; 2], tallies: [&Tally; 2], task: &TaskPairs, place: usize, found: &mut Differences) {
    let tallies = [0, 1].map(|side| &tallies[side].tasks[task.names[side]]);
    let coverage = tallies.map(|tally| tally.coverage);
    let is_whole = [0, 1].map(|side| has_every_row(runs[side], task.names[side], coverage[side]));
    let task = Task { runs, task, place, coverage, is_whole };
    task.cases(found);
    task.prompts(found);
    task.grading(tallies.map(|tally| tally.metrics.as_slice()), found);
}

fn has_every_row(run: &Run, task: &str, coverage: Coverage) -> bool {
    let rows = run.cases(task).len() as u64;
    match coverage.planned {
        Some(planned) => rows >= planned.max(1),
        None => rows > 0 && run.is_finished() && coverage.unlogged == 0,
    }
}

/// One of the digests of all the cases of a task.
type Set = fn(&SetDigests) -> Option<Digest>;

/// Whether a task, which has `names` in the two runs, has the same such digest in both. None if that cannot be told.
pub fn same_set(runs: [&Run; 2], names: [&str; 2], set: Set) -> Option<bool> {
    runs[0].fingerprint_of_set(names[0], set)?.same_as(runs[1].fingerprint_of_set(names[1], set)?)
}

impl Task<'_> {
    /// The digests of whole sets speak where the text is locked or withheld.
    fn has_same(&self, set: Set) -> Option<bool> {
        if self.is_whole != [true, true] || self.runs[0].manifest.format != self.runs[1].manifest.format {
            return None;
        }
        same_set(self.runs, self.task.names, set)
    }

    fn change_of_set(&self, field: &str, set: Set) -> Change {
        let shown =
            |side: usize| self.runs[side].fingerprint_of_set(self.task.names[side], set).map(Fingerprint::shown);
        Change::new(field, shown(0).unwrap_or_default(), shown(1).unwrap_or_default())
    }

    fn has_same_cases(&self) -> bool {
        self.has_same(|sets| sets.cases) == Some(true)
    }

    /// Whether the text of some case was recorded, and cannot be read.
    fn lacks_text(&self) -> bool {
        let lacks_cases = self.runs.iter().any(|run| !run.absent_cases.is_empty());
        let has_digests_apart = |side: usize| {
            self.runs[side].profile.tasks.get(self.task.names[side]).is_some_and(|profile| profile.digests_apart)
        };
        let is_unread = |pair: &Pair| pair.contents().is_none() && pair.has_absence();
        lacks_cases || has_digests_apart(0) || has_digests_apart(1) || self.task.pairs.iter().any(is_unread)
    }

    fn cases(&self, found: &mut Differences) {
        if self.has_same_cases() {
            found.compared.insert(Layer::Task);
            found.settled.insert(Layer::Task);
            return;
        }
        let before = found.changes.len();
        self.membership(found);
        self.edits(found);
        let pairs = &self.task.pairs;
        let read = pairs.iter().filter(|pair| pair.is_same_case().is_some()).count();
        if read > 0 {
            found.compared.insert(Layer::Task);
        }
        if found.changes.len() > before {
            return;
        }
        if read == pairs.len() && self.is_whole == [true, true] {
            found.settled.insert(Layer::Task);
        } else if self.has_same(|sets| sets.cases) == Some(false) {
            found.changes.push((Layer::Task, self.change_of_set("content", |sets| sets.cases)));
        } else if self.lacks_text() {
            found.withheld.push((Layer::Task, "content".into()));
        }
    }

    /// Cases that only one run has. A run that lacks rows proves nothing by lacking a case.
    fn membership(&self, found: &mut Differences) {
        let [only_a, only_b] = &self.task.only;
        let [whole_a, whole_b] = self.is_whole;
        let size = |side: usize| {
            let rows = self.task.pairs.len() + self.task.only[side].len();
            self.coverage[side].planned.or(self.is_whole[side].then_some(rows as u64))
        };
        let sizes = size(0).zip(size(1));
        if let Some((a, b)) = sizes
            && a != b
        {
            found.changes.push((Layer::Task, Change::new("cases", a, b)));
        } else if (!only_a.is_empty() && whole_b) || (!only_b.is_empty() && whole_a) {
            let ids = |cases: &[&Case]| some_of(cases.iter().map(|case| &case.id));
            let change = Change::new("members", ids(only_a), ids(only_b));
            found.changes.push((Layer::Task, Change { cases: Some(only_a.len().max(only_b.len())), ..change }));
        } else if sizes.is_some() {
            found.compared.insert(Layer::Task);
        }
    }

    fn edits(&self, found: &mut Differences) {
        let is_edited = |pair: &Pair| pair.is_same_case() == Some(false);
        let has_new_target =
            |pair: &Pair| asks_the_same(pair) && pair.contents().is_some_and(|(a, b)| a.target != b.target);
        let targets = self.seen_in("target", |pair| is_edited(pair) && has_new_target(pair), |own, _| own.target);
        let contents = self.seen_in(
            "content",
            |pair| is_edited(pair) && !has_new_target(pair),
            |own, other| if own.input.is_some() && own.input != other.input { own.input } else { own.document },
        );
        found.changes.extend(targets.into_iter().chain(contents).map(|change| (Layer::Task, change)));
    }

    fn prompts(&self, found: &mut Differences) {
        let pairs = &self.task.pairs;
        let sent = || pairs.iter().filter(|pair| was_sent(pair));
        found.has_rendered_prompts = sent().filter_map(Pair::contents).any(|(a, b)| a.is_rendered || b.is_rendered);
        let before = found.changes.len();
        for (field, part) in PROMPT_PARTS {
            let differs = |pair: &Pair| {
                let parts = pair.contents().and_then(|(a, b)| part(a).zip(part(b)));
                // An edited case changes its own prompt, and may bring its own earlier turns.
                let counts = || pair.is_same_case() == Some(true) || (field == "system" && asks_the_same(pair));
                parts.is_some_and(|(a, b)| a != b) && was_sent(pair) && counts()
            };
            if let Some(change) = self.seen_in(field, differs, |own, _| part(own)) {
                found.changes.push((Layer::Messages, change));
            }
        }
        let is_unchanged = found.changes.len() == before;
        let compared = sent().filter(|pair| pair.is_same_case() == Some(true)).count();
        if compared > 0 {
            found.compared.insert(Layer::Messages);
        }
        if compared > 0 && compared == pairs.len() {
            if is_unchanged {
                found.settled.insert(Layer::Messages);
            }
        } else if self.has_same_cases()
            && let Some(is_same) = self.has_same(|sets| sets.prompts)
        {
            if is_same {
                found.compared.insert(Layer::Messages);
                found.settled.insert(Layer::Messages);
            } else if is_unchanged && self.coverage.iter().all(|coverage| coverage.errored == 0) {
                let change = self.change_of_set("prompt", |sets| sets.prompts);
                found.changes.push((Layer::Messages, Change { cases: Some(0), ..change }));
            }
        } else if self.has_same(|sets| sets.cases).is_none() && self.lacks_text() {
            found.withheld.push((Layer::Messages, "prompt".into()));
        }
        if pairs.windows(2).any(|pairs| pairs[0].b.position > pairs[1].b.position) {
            found.circumstances.push(Change::new("case_order", "original", "different"));
        }
    }

    fn grading(&self, metrics: [&[Metric]; 2], found: &mut Differences) {
        if self.task.pairs.iter().any(|pair| edited_grades(pair.a) != edited_grades(pair.b)) {
            let total = |side: usize| self.runs[side].cases(self.task.names[side]).iter().map(edited_grades).sum();
            let [a, b]: [usize; 2] = [total(0), total(1)];
            found.changes.push((Layer::Evaluator, Change::new("scores_edited_by_hand", a, b)));
        }
        let is_explained = found.changes.iter().any(|(layer, _)| *layer == Layer::Evaluator);
        if is_explained || metrics.iter().any(|all| all.is_empty()) || self.runs.iter().any(|run| !run.is_finished()) {
            return;
        }
        let [a, b] = metrics.map(|all| all.iter().map(|metric| metric.name.as_str()).collect::<BTreeSet<_>>());
        if !a.iter().map(|name| Metric::plain_name(name)).eq(b.iter().map(|name| Metric::plain_name(name))) {
            found.changes.push((Layer::Evaluator, Change::new("metrics", Vec::from_iter(a), Vec::from_iter(b))));
        }
    }

    /// A change that some pairs show. `part` picks the digest of one side of the first, given the other side.
    fn seen_in(
        &self,
        field: &str,
        shows_it: impl Fn(&Pair) -> bool,
        part: impl Fn(&Content, &Content) -> Option<Digest>,
    ) -> Option<Change> {
        let mut showing = self.task.pairs.iter().enumerate().filter(|(_, pair)| shows_it(pair));
        let (place, first) = showing.next()?;
        let (a, b) = first.contents()?;
        let value = |digest: Option<Digest>| digest.map_or(Setting::Default, Setting::Concealed);
        Some(Change {
            cases: Some(1 + showing.count()),
            case: Some(first.a.id.clone()),
            shown_by: Some(PairPlace { task: self.place, pair: place }),
            ..Change::new(field, value(part(a, b)), value(part(b, a)))
        })
    }
}

/// Whether the question is the same, whatever became of the answer.
fn asks_the_same(pair: &Pair) -> bool {
    let Some((a, b)) = pair.contents() else { return false };
    let same = |a: Option<Digest>, b: Option<Digest>| a.is_some() && a == b;
    same(a.input, b.input) || same(a.document, b.document) || same(a.prompt, b.prompt)
}

/// A case that errored may have stopped before its prompt was complete.
fn was_sent(pair: &Pair) -> bool {
    let has_prompts = pair.contents().is_some_and(|(a, b)| a.prompt.is_some() && b.prompt.is_some());
    has_prompts && !pair.a.has_error() && !pair.b.has_error()
}

fn edited_grades(case: &Case) -> usize {
    case.trials.iter().flat_map(|trial| &trial.grades).filter(|grade| grade.edited_from.is_some()).count()
}

//! Changes that only the cases show: an edited row, reordered examples, a score changed by hand.

use super::{Change, Differences};
use crate::audit::pairing::{Pair, TaskPairs};
use crate::audit::tally::Tally;
use crate::evidence::{Case, Content, Digest, Layer, Run, Setting};
use crate::words::some_of;

pub(super) fn compare(runs: [&Run; 2], tallies: [&Tally; 2], task: &TaskPairs, found: &mut Differences) {
    let coverage = [0, 1].map(|side| tallies[side].tasks[task.names[side]].coverage);
    let is_whole = [0, 1].map(|side| {
        let rows = runs[side].cases(task.names[side]).len() as u64;
        rows > 0
            && coverage[side]
                .planned
                .map_or(runs[side].is_finished() && coverage[side].unlogged == 0, |planned| rows >= planned)
    });
    let profiles = [0, 1].map(|side| runs[side].profile.tasks.get(task.names[side]));
    // The digests of whole sets speak where the text is locked or erased.
    let sets = |of: fn(&crate::evidence::TaskProfile) -> Option<Digest>| {
        let is_one_format = runs[0].manifest.format == runs[1].manifest.format;
        profiles[0].and_then(of).zip(profiles[1].and_then(of)).filter(|_| is_whole == [true, true] && is_one_format)
    };
    let (case_sets, prompt_sets) = (sets(|profile| profile.cases), sets(|profile| profile.prompts));
    let are_same_cases = case_sets.is_some_and(|(a, b)| a == b);

    let before = found.changes.len();
    if !are_same_cases {
        membership(task, coverage.map(|coverage| coverage.planned), is_whole, found);
        edits(task, found);
    }
    let has_unread = task.pairs.iter().any(|pair| pair.is_same_case().is_none());
    if let Some((a, b)) = case_sets.filter(|(a, b)| a != b && has_unread && found.changes.len() == before) {
        found.changes.push((Layer::Task, Change::new("content", Setting::Concealed(a), Setting::Concealed(b))));
    }
    if are_same_cases || task.pairs.iter().any(|pair| pair.is_same_case().is_some()) {
        found.compared.insert(Layer::Task);
    }
    if are_same_cases || (is_whole == [true, true] && !has_unread && found.changes.len() == before) {
        found.settled.insert(Layer::Task);
    }

    let before = found.changes.len();
    let compared = prompts(task, found);
    match prompt_sets.filter(|_| are_same_cases && compared < task.pairs.len().max(1)) {
        Some((a, b))
            if a != b && found.changes.len() == before && coverage.iter().all(|coverage| coverage.errored == 0) =>
        {
            let change =
                Change { cases: Some(0), ..Change::new("prompt", Setting::Concealed(a), Setting::Concealed(b)) };
            found.changes.push((Layer::Messages, change));
        }
        Some((a, b)) if a == b => {
            found.compared.insert(Layer::Messages);
            found.settled.insert(Layer::Messages);
        }
        _ if compared > 0 && compared == task.pairs.len() && found.changes.len() == before => {
            found.settled.insert(Layer::Messages);
        }
        _ => {}
    }

    if task.pairs.windows(2).any(|pairs| pairs[0].b.position > pairs[1].b.position) {
        found.circumstances.push(Change::new("case_order", "original", "different"));
    }
    let edited = |case: &Case| {
        case.trials.iter().flat_map(|trial| &trial.grades).filter(|grade| grade.edited_from.is_some()).count()
    };
    if task.pairs.iter().any(|pair| edited(pair.a) != edited(pair.b)) {
        let total = |side: usize| runs[side].cases(task.names[side]).iter().map(edited).sum::<usize>();
        found.changes.push((Layer::Evaluator, Change::new("scores_edited_by_hand", total(0), total(1))));
    }
    let metrics = [0, 1].map(|side| &tallies[side].tasks[task.names[side]].metrics);
    let is_explained = found.changes.iter().any(|(layer, _)| *layer == Layer::Evaluator);
    if metrics.iter().all(|metrics| !metrics.is_empty()) && runs.iter().all(|run| run.is_finished()) && !is_explained {
        let [a, b] = metrics.map(|metrics| {
            metrics.iter().map(|metric| metric.name.as_str()).collect::<std::collections::BTreeSet<_>>()
        });
        let without_filter = |names: &std::collections::BTreeSet<&str>| {
            names.iter().map(|name| name.trim_end_matches(",none").to_owned()).collect::<Vec<_>>()
        };
        if without_filter(&a) != without_filter(&b) {
            found.changes.push((Layer::Evaluator, Change::new("metrics", Vec::from_iter(a), Vec::from_iter(b))));
        }
    }
}

/// Cases that only one run has. A run that lacks rows proves nothing by lacking a case.
fn membership(task: &TaskPairs, planned: [Option<u64>; 2], is_whole: [bool; 2], found: &mut Differences) {
    let size =
        |side: usize| planned[side].or(is_whole[side].then(|| (task.pairs.len() + task.only[side].len()) as u64));
    match (size(0), size(1)) {
        (Some(a), Some(b)) if a != b => found.changes.push((Layer::Task, Change::new("cases", a, b))),
        _ if (0..2).any(|side| !task.only[side].is_empty() && is_whole[1 - side]) => {
            let ids = |side: usize| some_of(task.only[side].iter().map(|case| &case.id));
            let change = Change {
                cases: Some(task.only[0].len().max(task.only[1].len())),
                ..Change::new("members", ids(0), ids(1))
            };
            found.changes.push((Layer::Task, change));
        }
        (Some(_), Some(_)) => _ = found.compared.insert(Layer::Task),
        _ => {}
    }
}

fn edits(task: &TaskPairs, found: &mut Differences) {
    let edited = task.pairs.iter().filter(|pair| pair.is_same_case() == Some(false)).copied();
    let (targets, contents): (Vec<_>, Vec<_>) =
        edited.partition(|pair| asks_the_same(pair) && pair.contents().is_some_and(|(a, b)| a.target != b.target));
    found
        .changes
        .extend(seen_in(&targets, "target", |content, _| content.target.as_ref()).map(|change| (Layer::Task, change)));
    let differing = |content: &'_ Content, other: &Content| content.input.is_some() && content.input != other.input;
    let shown = seen_in(&contents, "content", |content, other| {
        if differing(content, other) { &content.input } else { &content.document }.as_ref()
    });
    found.changes.extend(shown.map(|change| (Layer::Task, change)));
}

/// Whether the question is the same, whatever became of the answer.
fn asks_the_same(pair: &Pair) -> bool {
    pair.contents().is_some_and(|(a, b)| {
        let same = |a: &Option<Digest>, b: &Option<Digest>| a.is_some() && a == b;
        same(&a.input, &b.input) || same(&a.document, &b.document) || same(&a.prompt, &b.prompt)
    })
}

/// Compares what was sent for each pair, and returns how many pairs could be compared in full.
fn prompts(task: &TaskPairs, found: &mut Differences) -> usize {
    // A case that errored may have stopped before its prompt was complete.
    let was_sent = |pair: &&Pair| {
        !pair.a.has_error()
            && !pair.b.has_error()
            && pair.contents().is_some_and(|(a, b)| a.prompt.is_some() && b.prompt.is_some())
    };
    let sent: Vec<_> = task.pairs.iter().filter(was_sent).copied().collect();
    found.has_rendered_prompts = sent.iter().filter_map(Pair::contents).any(|(a, b)| a.is_rendered || b.is_rendered);
    type Part = fn(&Content) -> Option<&Digest>;
    let parts: [(&str, Part); 3] = [
        ("system", |content| content.system.as_ref()),
        ("examples", |content| content.examples.as_ref()),
        ("prompt", |content| content.prompt.as_ref()),
    ];
    for (field, part) in parts {
        // An edited case changes its own prompt, and may bring its own earlier turns.
        let counts = |pair: &&Pair| pair.is_same_case() == Some(true) || (field == "system" && asks_the_same(pair));
        let differs =
            |pair: &&Pair| pair.contents().and_then(|(a, b)| part(a).zip(part(b))).is_some_and(|(a, b)| a != b);
        let differing: Vec<_> = sent.iter().filter(counts).filter(differs).copied().collect();
        found
            .changes
            .extend(seen_in(&differing, field, |content, _| part(content)).map(|change| (Layer::Messages, change)));
    }
    let compared = sent.iter().filter(|pair| pair.is_same_case() == Some(true)).count();
    found.compared.extend((compared > 0).then_some(Layer::Messages));
    compared
}

/// A change that `pairs` show, with the text of the first.
fn seen_in<'a>(
    pairs: &[Pair<'a>],
    field: &str,
    part: impl Fn(&'a Content, &'a Content) -> Option<&'a Digest>,
) -> Option<Change> {
    let first = pairs.first()?;
    let (a, b) = first.contents()?;
    let shown = |case: &Case, digest: Option<&Digest>| {
        let Some(digest) = digest else { return Setting::Default };
        let text = case.content.as_ref().zip(case.asked()).and_then(|(content, asked)| {
            let parts = [
                (content.input, asked.input.as_deref()),
                (content.target, asked.target.as_deref()),
                (content.document, asked.document()),
                (content.system, asked.system.as_deref()),
                (content.examples, asked.examples.as_deref()),
                (content.prompt, asked.prompt.as_deref()),
            ];
            parts.into_iter().find(|(own, _)| own.as_ref() == Some(digest))?.1
        });
        text.map_or(Setting::Concealed(*digest), |text| Setting::Known(text.into()))
    };
    Some(Change {
        cases: Some(pairs.len()),
        case: Some(first.a.id.clone()),
        ..Change::new(field, shown(first.a, part(a, b)), shown(first.b, part(b, a)))
    })
}

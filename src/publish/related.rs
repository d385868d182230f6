//! Finds the other runs of a baseline's model and tasks, so that a bundle can disclose them.

use crate::audit::{self, Pairing, Tally};
use crate::error::Result;
use crate::evidence::{Absence, Digest, Layer, Run, Setting};
use crate::ledger::{Ledger, StoredRun};
use crate::privacy::Policy;
use crate::proof::{Kind, RunId};
use crate::verify::{RelatedRun, RunState, TaskScore};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Related {
    pub runs: Vec<RelatedRun>,
    /// Runs that are locked to this reader, who therefore cannot tell whether they are related.
    pub unreadable: usize,
    /// How many closed runs have the very identity of one of the baseline's, or may have.
    pub other_attempts: usize,
}

/// What another run is to a baseline.
enum Relation {
    None,
    Unreadable,
    Related(RelatedRun),
}

/// A run of the baseline.
struct Own {
    run: Run,
    tally: Tally,
    models: BTreeSet<Digest>,
}

/// The runs in `ledger`, apart from `own_ids`, that share a model and a task with one of those.
pub fn related_runs(ledger: &Ledger, own_ids: &[RunId]) -> Result<Related> {
    let (own_stored, others): (Vec<_>, Vec<_>) = ledger.runs()?.into_iter().partition(|run| own_ids.contains(&run.id));
    let mut related = Related::default();
    if others.is_empty() {
        return Ok(related);
    }
    let mut own = Vec::new();
    for stored in &own_stored {
        let run = stored.read_kinds(is_outline)?;
        own.push(Own { tally: Tally::of(&run), models: models(&run), run });
    }
    related.other_attempts = ledger.other_attempts(own.iter().map(|own| &own.run), own_ids)?.len();
    let closed = ledger.closed_runs()?;
    for stored in &others {
        match relation(stored, closed.contains(&stored.id), &own)? {
            Relation::None => {}
            Relation::Unreadable => related.unreadable += 1,
            Relation::Related(run) => related.runs.push(run),
        }
    }
    Ok(related)
}

fn relation(stored: &StoredRun, is_closed: bool, own: &[Own]) -> Result<Relation> {
    // Most runs are ruled out by their settings alone, which are a few records.
    let outline = stored.read_kinds(|kind| matches!(kind, Kind::MANIFEST | Kind::PROFILE | Kind::DIGESTS))?;
    if outline.absent_header.is_some() {
        return Ok(Relation::Unreadable);
    }
    // A run that names no model may be of any.
    let theirs = models(&outline);
    let may_be_same = |own: &&Own| theirs.is_empty() || own.models.is_empty() || !own.models.is_disjoint(&theirs);
    let peers: Vec<_> = own.iter().filter(may_be_same).collect();
    let has_profile = is_closed && !outline.profile.tasks.is_empty();
    if peers.is_empty() || (has_profile && !peers.iter().any(|peer| may_share_task(&peer.run, &outline))) {
        return Ok(Relation::None);
    }
    // With no profile, only its responses say which cases a run has.
    let run = if has_profile { stored.read_kinds(is_outline)? } else { stored.read_kinds(|_| true)? };
    Ok(match peers.iter().find(|peer| may_share_task(&peer.run, &run)) {
        Some(peer) => Relation::Related(describe(stored, &run, peer)?),
        None if run.absent_cases.contains_key(&Absence::Locked) => Relation::Unreadable,
        None => Relation::None,
    })
}

/// The names that were asked for, and those that the server answered with.
fn models(run: &Run) -> BTreeSet<Digest> {
    let names = [run.model_settings("id"), run.model_settings("served")].concat();
    names.iter().filter(|name| !name.is_withheld()).map(Setting::digest).collect()
}

/// Under another name, the same cases are still the same task.
fn may_share_task(ours: &Run, theirs: &Run) -> bool {
    let case_sets = |run: &Run| run.profile.tasks.values().filter_map(|task| task.sets.cases).collect::<BTreeSet<_>>();
    theirs.tasks.keys().any(|task| ours.tasks.contains_key(task)) || !case_sets(ours).is_disjoint(&case_sets(theirs))
}

fn describe(stored: &StoredRun, run: &Run, peer: &Own) -> Result<RelatedRun> {
    let tally = Tally::of(run);
    let policy = stored.ledger.policy(stored.policy_index()?)?;
    let may_publish = publishes_scores(&policy);
    let state = if !run.is_finished() {
        RunState::Unfinished
    } else if run.absent_cases.contains_key(&Absence::Erased) {
        RunState::Erased
    } else {
        RunState::Finished
    };
    let mut differs = Vec::new();
    for (layer, field) in differences([&peer.run, run], [&peer.tally, &tally]) {
        // The name of a field is the run's own word too.
        differs.push(if may_publish { format!("{layer}.{field}") } else { layer.to_string() });
    }
    differs.dedup();
    Ok(RelatedRun {
        id: stored.id,
        name: (may_publish && stored.opening.name_absent.is_none()).then(|| stored.opening.name.clone()),
        recorded: stored.entry.time,
        state,
        differs,
        scores: may_publish.then(|| main_scores(run, &tally, &peer.run)),
    })
}

fn differences(runs: [&Run; 2], tallies: [&Tally; 2]) -> BTreeSet<(Layer, String)> {
    let mut fields = BTreeSet::new();
    for report in audit::compare_layers(runs, tallies, &Pairing::new(runs[0], runs[1])) {
        fields.extend(report.changes.into_iter().map(|change| (report.layer, change.field)));
        // A seed that only one of them sets is a difference to anyone who picks among runs.
        if report.layer == Layer::Decoding {
            fields.extend(report.unknown.into_iter().map(|field| (report.layer, field)));
        }
    }
    fields
}

/// The first score of each task that `peer` has too. The names of its other tasks are not the bundle's to tell.
fn main_scores(run: &Run, tally: &Tally, peer: &Run) -> Vec<TaskScore> {
    let is_renamed = run.tasks.keys().all(|task| !peer.tasks.contains_key(task));
    let has_peers_cases = |task: &str| {
        let cases = run.profile.tasks.get(task).and_then(|own| own.sets.cases);
        is_renamed && cases.is_some() && peer.profile.tasks.values().any(|theirs| theirs.sets.cases == cases)
    };
    let mut scores = tally.scores().collect::<Vec<_>>();
    scores.retain(|score| peer.tasks.contains_key(&score.task) || has_peers_cases(&score.task));
    scores.dedup_by(|next, first| next.task == first.task);
    scores.into_iter().map(TaskScore::undisputed).collect()
}

pub(super) fn publishes_scores(policy: &Policy) -> bool {
    [Kind::NAME, Kind::MANIFEST, Kind::GRADE, Kind::SUMMARY].iter().all(|kind| policy.rule(*kind).publish)
}

/// What a run says of itself without its text.
fn is_outline(kind: Kind) -> bool {
    !kind.is_content() || kind == Kind::DIGESTS
}

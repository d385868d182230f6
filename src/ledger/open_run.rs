//! Opening a run: under which name, and under which policy.

use super::draft::ActivePolicy;
use super::names::digest_of_name;
use super::numbering::Numbering;
use super::runs::require_name;
use super::writer::Drafts;
use super::{AppendSummary, Draft, Ledger, Naming, Writer};
use crate::error::{Error, Result};
use crate::evidence::{Digest, DigestKey, Digests, Input, RunHeader};
use crate::privacy::Policy;
use crate::proof::{Kind, RunId, control};
use crate::verify::{KeyedName, RunRecord};
use std::sync::Arc;

/// A run that is to be opened. Its id is random, as one made from its name or its files would confirm a guess at them.
pub struct NewRun {
    pub header: RunHeader,
    pub naming: Naming,
    pub input: Option<Input>,
}

/// The policy under which new runs are kept.
pub struct WantedPolicy {
    pub policy: Policy,
    /// The user named it, so a run that is kept under another is refused and a parent's is not inherited.
    pub is_explicit: bool,
    /// An owner lets it protect a run less than its parents are.
    pub is_released: bool,
}

/// Finds the run that a new one would repeat, if the ledger has it.
pub type Existing<'a> = dyn Fn(&Ledger) -> Result<Option<RunId>> + 'a;

/// Opens a run, unless `existing` finds it. Returns the run as it then stands.
pub fn open_run(
    writer: &mut Writer,
    new: &NewRun,
    wanted: &WantedPolicy,
    existing: &Existing,
) -> Result<AppendSummary> {
    require_name(&new.header.name)?;
    writer.require_role_for(Kind::RUN)?;
    let (id, added) = match existing(&writer.ledger)? {
        Some(id) => (id, 0),
        None => append_opening(writer, new, wanted, existing)?,
    };
    writer.follow(id)?;
    let run = writer.ledger.existing_run(id)?;
    let policy = writer.ledger.policy(run.policy_index()?)?;
    // A recorder may be unable to decrypt the name that it gave.
    let is_own = || Ok::<_, Error>(writer.ledger.run_named(&new.header.name)?.is_some_and(|named| named.id == id));
    let name = if run.opening.name_absent.is_some() && is_own()? { new.header.name.clone() } else { run.opening.name };
    if wanted.is_explicit && !policy.says_the_same_as(&wanted.policy) {
        let problem =
            format!("run {name} is already in the ledger under the policy `{}`, which cannot be changed", policy.name);
        return Err(Error::input(problem).hint("erase it and use another ledger, or leave out --policy"));
    }
    if wanted.is_explicit && !policy.has_recipients(&wanted.policy.recipients) {
        let problem = format!("run {name} is already in the ledger, encrypted to other recipients than you named");
        let hint = format!(
            "`evl show --record {}` lists them; name exactly those, or start another run",
            run.entry.policy.unwrap_or(0)
        );
        return Err(Error::input(problem).hint(hint));
    }
    let tally = &writer.tallies[&id];
    Ok(AppendSummary {
        id,
        name,
        format: run.opening.format,
        policy: policy.name,
        added,
        records: tally.count,
        closed: tally.is_closed,
        redacted: 0,
    })
}

/// Returns the run's id and how many records it added: none if another writer opened the run meanwhile.
fn append_opening(
    writer: &mut Writer,
    new: &NewRun,
    wanted: &WantedPolicy,
    existing: &Existing,
) -> Result<(RunId, u64)> {
    let mut id = RunId(rand::random());
    // A name that is taken is refused before a policy or a data key is written for it.
    free_name(&writer.ledger, id, new)?;
    let (policy, release) = choose_policy(writer, &new.header.parents, wanted)?;
    policy.require_unmasked(&new.header.name)?;
    let key = writer.digest_key();
    let added = writer.commit_with(|view| {
        if let Some(found) = existing(view.ledger)? {
            id = found;
            return Ok(Drafts::default());
        }
        let mut drafts = opening_drafts(&free_name(view.ledger, id, new)?, new, &policy, &key)?;
        drafts.extend(release.clone());
        for draft in &mut drafts {
            draft.run = Some(id);
        }
        Ok(drafts.into())
    })?;
    Ok((id, added.end - added.start))
}

fn opening_drafts(name: &str, new: &NewRun, policy: &ActivePolicy, key: &DigestKey) -> Result<Vec<Draft>> {
    let record = RunRecord::new(&new.header, new.input.and_then(|input| input.stamp));
    let nonce = Digest(rand::random());
    let mut drafts = vec![
        policy.json(Kind::RUN, &record)?.about(None, new.input.map(|input| input.size)),
        policy.json(Kind::NAME, &name)?,
        policy.json(Kind::NUMBERING, &Numbering::of(key, nonce))?,
    ];
    if policy.rule(Kind::NAME).encrypt || policy.rule(Kind::NUMBERING).encrypt {
        let keyed = KeyedName { key: key.id, name: key.apply(digest_of_name(name)), nonce };
        drafts.push(policy.json(Kind::KEYED_NAME, &keyed)?);
    }
    let input = new.input.map(|input| input.digest);
    drafts.extend(
        policy.digest_drafts(Digests { input, sources: new.header.sources.clone(), ..Digests::default() }, key)?,
    );
    Ok(drafts)
}

/// A replay or a regrade holds its parents' text, so it is protected as they are, unless an owner signs otherwise.
/// Returns the policy, and the record of that release if it takes one.
fn choose_policy(
    writer: &mut Writer,
    parents: &[RunId],
    wanted: &WantedPolicy,
) -> Result<(Arc<ActivePolicy>, Option<Draft>)> {
    let mut inherited = Vec::new();
    for id in parents {
        // A parent in a bundle is already published.
        let Some(parent) = writer.ledger.run(*id)? else { continue };
        let index = parent.policy_index()?;
        inherited.push((*id, parent.opening.name, index, writer.ledger.policy(index)?));
    }
    if !wanted.is_explicit && !inherited.is_empty() {
        let protects_all = |policy: &Policy| inherited.iter().all(|(.., other)| policy.laxity(other).is_none());
        let Some((_, _, index, _)) = inherited.iter().find(|(.., policy)| protects_all(policy)) else {
            let problem = "the runs are kept under different policies, and neither protects all that the other does";
            return Err(Error::input(problem).hint("choose one for the new runs with --policy"));
        };
        return Ok((writer.policy_at(*index)?, None));
    }
    let mut loosened = Vec::new();
    for (id, name, index, policy) in &inherited {
        let Some(laxity) = wanted.policy.laxity(policy) else { continue };
        if !wanted.is_released {
            let problem = format!(
                "the new run holds the text of {name}, and `{}` protects it less than `{}` does: {laxity}",
                wanted.policy.name, policy.name
            );
            return Err(Error::input(problem).hint("leave out --policy, or as an owner add --release"));
        }
        writer.require_role_for(Kind::RELEASE_RUN)?;
        writer.ledger.require_not_overdue(*id)?;
        loosened.push(*index);
    }
    let mut release = None;
    if !loosened.is_empty() {
        release = Some(Draft::control(Kind::RELEASE_RUN, &control::ReleaseRun { policies: loosened }));
    }
    Ok((writer.adopt_policy(&wanted.policy)?, release))
}

fn free_name(ledger: &Ledger, id: RunId, new: &NewRun) -> Result<String> {
    let name = &new.header.name;
    let mut candidates = vec![name.to_owned()];
    if new.naming == Naming::MakeUnique {
        candidates.push(format!("{name}-{}", &id.short()[..6]));
    }
    for candidate in candidates {
        if ledger.run_named(&candidate)?.is_none() && ledger.baseline(&candidate)?.is_none() {
            return Ok(candidate);
        }
    }
    Err(Error::input(format!("the name `{name}` is taken, and a name never moves")).hint("choose another with --name"))
}

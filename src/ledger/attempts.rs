//! The other runs of one evaluation identity, so that a pass cannot hide the tries before it.

use super::{Key, Ledger};
use crate::error::Result;
use crate::evidence::{Digests, Run, Setting, outline};
use crate::proof::{Entry, Kind, RunId};
use std::collections::{BTreeSet, HashMap};

/// A closed run that has the identity of another.
pub struct Attempt {
    pub id: RunId,
    /// The index of its profile.
    pub closed_at: u64,
    /// False if its digests are locked or erased, and all that can be read of it agrees.
    pub is_certain: bool,
}

impl Ledger {
    /// The closed runs that have, or may have, the identity of one of `runs`, apart from `own`.
    pub(crate) fn other_attempts<'a>(
        &self,
        runs: impl IntoIterator<Item = &'a Run>,
        own: &[RunId],
    ) -> Result<Vec<Attempt>> {
        let mut seen: BTreeSet<_> = own.iter().copied().collect();
        let mut attempts = Vec::new();
        for run in runs {
            for (profile, is_same) in self.candidates(run)? {
                let Some(id) = profile.run.filter(|id| !seen.contains(id)) else { continue };
                if is_same == Some(true) || (is_same.is_none() && self.has_names_of(id, run)?) {
                    seen.insert(id);
                    attempts.push(Attempt { id, closed_at: profile.index, is_certain: is_same.is_some() });
                }
            }
        }
        Ok(attempts)
    }

    /// The profiles that may be of the identity of `run`, each with whether it is.
    fn candidates(&self, run: &Run) -> Result<Vec<(Entry, Option<bool>)>> {
        let mut candidates = Vec::new();
        // Format 1 files a profile under the identity itself.
        if let Some(identity) = run.identity() {
            let profiles = self.entries(Key::Subject(Kind::PROFILE, identity.evaluation.number()), &|_| true)?;
            candidates.extend(profiles.into_iter().map(|profile| (profile, Some(true))));
        }
        let ours = run.fingerprint();
        let key = Key::Subject(Kind::PROFILE, outline(&run.manifest, &run.profile).number());
        self.commits(Some(key), &mut |commits| {
            let mut is_same = HashMap::new();
            let is_digests = |entry: &Entry| matches!(entry.kind, Kind::DIGESTS | Kind::KEYED_DIGESTS);
            self.read_records(commits, &is_digests, &mut |records| {
                for record in records {
                    let Some(digests) = record.json_if_present::<Digests>()? else { continue };
                    let theirs = digests.identity.map(|identity| digests.fingerprint(identity, self.digest_key()));
                    if let Some(answer) = ours.zip(theirs).and_then(|(ours, theirs)| ours.same_as(theirs)) {
                        is_same.insert(record.entry.run, answer);
                    }
                }
                Ok(())
            })?;
            for profile in commits.iter().flat_map(|commit| &commit.entries).filter(|entry| key.covers(entry)) {
                candidates.push((profile.clone(), is_same.get(&profile.run).copied()));
            }
            Ok(())
        })?;
        Ok(candidates)
    }

    /// Whether a run has the tasks and the model of `run`, as far as their names show.
    fn has_names_of(&self, id: RunId, run: &Run) -> Result<bool> {
        let other = self.existing_run(id)?.read_kinds(|kind| matches!(kind, Kind::MANIFEST | Kind::PROFILE))?;
        let models = |run: &Run| {
            let mut names = run.model_settings("id");
            names.retain(|name: &Setting| name.is_clear(Some(crate::evidence::Layer::Model), "id"));
            names
        };
        Ok(other.absent_header.is_none()
            && other.profile.tasks.keys().eq(run.profile.tasks.keys())
            && models(&other) == models(run))
    }
}

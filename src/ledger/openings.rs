//! Finding a run: by its id, its name, or the input that it was made from.

use super::names::digest_of_name;
use super::{Key, Ledger, StoredRun};
use crate::error::{Error, Result};
use crate::evidence::{Fingerprint, Input};
use crate::proof::{Commit, Entry, Kind, RunId};
use crate::verify::Opening;
use std::collections::HashSet;

/// How many runs' openings are fetched together.
const BATCH_COMMITS: usize = 64;

/// Format 1 gave a run of files the start of their digest as its id.
fn format_1_id(input: &Input) -> RunId {
    RunId(std::array::from_fn(|at| input.digest.0[at]))
}

fn opens_a_run(commit: &Commit) -> bool {
    commit.entries.iter().any(|entry| entry.kind == Kind::RUN)
}

impl Ledger {
    pub(crate) fn runs(&self) -> Result<Vec<StoredRun<'_>>> {
        Ok(self.openings_from(0)?.into_iter().map(|opening| StoredRun::new(self, opening)).collect())
    }

    pub(crate) fn closed_runs(&self) -> Result<HashSet<RunId>> {
        Ok(self.entries(Key::Kind(Kind::CLOSE), &|_| true)?.iter().filter_map(|close| close.run).collect())
    }

    /// Those of every run, from the commit that starts at `first`.
    pub(super) fn openings_from(&self, first: u64) -> Result<Vec<Opening>> {
        let mut openings = Vec::new();
        let mut batch = Vec::new();
        self.commits_from(Key::Kind(Kind::RUN), first, &mut |commits| {
            batch.extend(commits.iter().filter(|commit| opens_a_run(commit)).cloned());
            if batch.len() >= BATCH_COMMITS {
                openings.extend(self.openings_in(&std::mem::take(&mut batch))?);
            }
            Ok(())
        })?;
        openings.extend(self.openings_in(&batch)?);
        Ok(openings)
    }

    fn openings_in(&self, commits: &[Commit]) -> Result<Vec<Opening>> {
        let mut opened = Vec::new();
        for commit in commits.iter().filter(|commit| opens_a_run(commit)) {
            opened.push(commit.header.first..commit.header.end());
        }
        let is_opening = |entry: &Entry| {
            let commit = opened.get(opened.partition_point(|commit| commit.end <= entry.index));
            Opening::takes(entry.kind) && commit.is_some_and(|commit| commit.contains(&entry.index))
        };
        let mut openings = Vec::new();
        self.read_records(commits, &is_opening, &mut |records| {
            openings.extend(Opening::all_among(&records)?);
            Ok(())
        })?;
        Ok(openings)
    }

    /// A recorder also finds a run of its own whose name it cannot decrypt.
    pub(crate) fn run_named(&self, name: &str) -> Result<Option<StoredRun<'_>>> {
        let plain = digest_of_name(name);
        let keyed = self.digest_key().map(|key| key.apply(plain));
        let has_name = |opening: &Opening| match opening.header.name_absent {
            None => opening.header.name == name,
            Some(_) => opening.keyed_name.is_some_and(|own| Some(own.name) == keyed),
        };
        let mut named = Vec::new();
        for id in self.runs_that_may_be_called(&[plain, keyed.unwrap_or(plain)])? {
            named.extend(self.opening(id)?.filter(has_name));
        }
        let mut found = named.into_iter();
        let Some(first) = found.next() else { return Ok(None) };
        if let Some(second) = found.next() {
            let ids = format!("{} and {}", first.id.short(), second.id.short());
            let problem =
                format!("the runs {ids} are both called `{name}`: one's recorder could not read the other's name");
            return Err(Error::input(problem).hint("give the id"));
        }
        let mut run = StoredRun::new(self, first);
        run.opening.name = name.into();
        Ok(Some(run))
    }

    /// For a run that some record names, and that must therefore have been opened.
    pub(crate) fn existing_run(&self, id: RunId) -> Result<StoredRun<'_>> {
        self.run(id)?.ok_or_else(|| Error::failed(format!("run {id} is named in the ledger, and was never opened")))
    }

    pub(crate) fn run(&self, id: RunId) -> Result<Option<StoredRun<'_>>> {
        Ok(self.opening(id)?.map(|opening| StoredRun::new(self, opening)))
    }

    pub(super) fn opening(&self, id: RunId) -> Result<Option<Opening>> {
        let Some(first) = self.catalog.ranges(Key::Run(id)).first().map(|range| range.start) else { return Ok(None) };
        let openings = self.openings_in(&[self.commit_holding(first)?])?;
        Ok(openings.into_iter().find(|opening| opening.id == id))
    }

    pub(crate) fn find_run(&self, wanted: &str) -> Result<Option<StoredRun<'_>>> {
        if let Some(run) = self.run_named(wanted)? {
            return Ok(Some(run));
        }
        let ids = if wanted.len() >= 6 { self.catalog.runs_starting(wanted) } else { Vec::new() };
        let mut found = ids.into_iter().filter_map(|id| self.run(id).transpose()).collect::<Result<Vec<_>>>()?;
        match found.len() {
            0 | 1 => Ok(found.pop()),
            several => Err(Error::input(format!("the ids of {several} runs start with {wanted}"))
                .hint("give more of the id; `evl runs` lists them")),
        }
    }

    /// The runs that were made from `input`, oldest first. Where a run's digests are locked or erased, only the very
    /// files that it was made from are known as its own.
    pub(crate) fn runs_made_from(&self, input: &Input) -> Result<Vec<StoredRun<'_>>> {
        let mut runs = Vec::from_iter(self.run(format_1_id(input))?);
        for run in self.runs_of_size(input.size)? {
            if run.is_made_from(input).unwrap_or(input.stamp.is_some() && run.stamp == input.stamp) {
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// The runs whose input had this size.
    pub(crate) fn runs_of_size(&self, size: u64) -> Result<Vec<StoredRun<'_>>> {
        let mut runs = Vec::new();
        self.commits(Some(Key::Subject(Kind::RUN, size)), &mut |commits| {
            let openings = self.openings_in(commits)?.into_iter().filter(|opening| opening.entry.subject == Some(size));
            runs.extend(openings.map(|opening| StoredRun::new(self, opening)));
            Ok(())
        })?;
        Ok(runs)
    }
}

impl StoredRun<'_> {
    /// None if its digests are locked or erased.
    pub fn is_made_from(&self, input: &Input) -> Option<bool> {
        self.digests.iter().find_map(|digests| {
            digests.fingerprint(digests.input?, self.ledger.digest_key()).same_as(Fingerprint::Plain(input.digest))
        })
    }
}

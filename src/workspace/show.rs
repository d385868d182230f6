//! `show`: one run, with who recorded it.

use super::Workspace;
use super::resolve::{Place, Resolved};
use crate::audit::{self, Code};
use crate::audit::{Coverage, Labels, Score};
use crate::error::Result;
use crate::evidence::KeepText;
use crate::evidence::{Baseline, Identity, Manifest, RunHeader};
use crate::ledger::StoredRun;
use crate::proof::RunId;
use crate::proof::{Authority, Entry};
use crate::verify::ErasedExtent;
use crate::words;
use schemars::JsonSchema;
use serde::Serialize;

/// A run: where it came from, its settings and its scores.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ShownRun {
    /// The name by which it was asked for.
    pub run: String,
    /// Null for files that were read directly.
    pub provenance: Option<SignedRun>,
    /// The baseline through which it was named.
    pub baseline: Option<Baseline>,
    /// It was closed, and its harness did not stop early.
    pub finished: bool,
    /// The digests of what was evaluated, and how. Null where they are locked, withheld or erased.
    pub identity: Option<Identity>,
    /// What it says of its own settings.
    pub manifest: Manifest,
    /// What became of its cases.
    pub cases: Coverage,
    /// Of each task and suite.
    pub scores: Vec<Score>,
    /// The audit labels in force.
    pub labels: Labels,
    /// What `check` finds and notes, in words.
    pub notes: Vec<String>,
}

/// What a run's signed records say of how it entered a ledger.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SignedRun {
    /// Its id in the ledger.
    pub id: RunId,
    /// Its first record.
    #[serde(flatten)]
    pub opening: RunHeader,
    /// Who opened it.
    pub author: String,
    /// Everyone who signed a part of it, in the order of their first record. Labellers are not among them.
    pub authors: Vec<String>,
    /// When it was opened, by that author's own clock.
    pub time: String,
    /// The index of its first record.
    pub record: u64,
    /// Null in a bundle, which carries neither policies nor holds.
    pub policy: Option<String>,
    /// Who answers for the evidence under that policy.
    pub policy_owner: Option<String>,
    /// The tags of its policy.
    pub tags: Vec<String>,
    /// Whether a legal hold keeps it from erasure.
    pub held: Option<bool>,
    /// How much of it was erased. Null if nothing was, and in a bundle.
    pub erased: Option<ErasedExtent>,
    /// When its retention ends, or that of a run which it repeats if that is sooner.
    pub due: Option<String>,
    /// Whether it is past that date, and still has records that `erase --expired` takes. Null in a bundle.
    pub overdue: Option<bool>,
}

impl Workspace {
    /// Describes a run. [`Self::show_case`] gives the text of one of its cases.
    pub fn show(&self, run: &str) -> Result<ShownRun> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let (loaded, signed) = rayon::join(|| resolved.load(KeepText::Examples), || SignedRun::of(&resolved));
        let loaded = loaded?;
        let check = audit::check(&loaded);
        let mut notes: Vec<_> = check.findings.iter().map(|finding| finding.message.clone()).collect();
        for warning in &check.suspicions {
            // These change what the scores and settings shown here mean.
            if matches!(warning.code, Code::GradesEdited | Code::UnevenWeights | Code::OtherModelServed) {
                notes.push(warning.message.clone());
            }
        }
        notes.extend(check.notes);
        Ok(ShownRun {
            run: check.run,
            provenance: signed?,
            baseline: resolved.baseline,
            finished: check.finished,
            identity: check.identity,
            manifest: loaded.manifest,
            cases: check.cases,
            scores: check.scores,
            labels: check.labels,
            notes,
        })
    }
}

impl SignedRun {
    fn of(resolved: &Resolved) -> Result<Option<Self>> {
        let authors = resolved.provenance()?.map(|provenance| provenance.authors).unwrap_or_default();
        let signed = match &resolved.place {
            Place::Files(_) => return Ok(None),
            Place::Ledger(run) => Self::in_ledger(&run.stored(), authors)?,
            Place::Bundle(run) => Self::opened(run.id, &run.opening, &run.entry, run.bundle.authority(), authors)?,
        };
        Ok(Some(signed))
    }

    fn in_ledger(run: &StoredRun, authors: Vec<String>) -> Result<Self> {
        let policy = run.ledger.policy(run.policy_index()?)?;
        let authority = run.ledger.authority();
        let mut signed = Self::opened(run.id, &run.opening, &run.entry, authority, authors)?;
        signed.opening.sources = run.sources()?.plain;
        signed.policy = Some(policy.name);
        signed.policy_owner = Some(policy.owner);
        signed.tags = policy.tags;
        let retention = run.retention(crate::ledger::now())?;
        signed.held = Some(retention.held);
        signed.erased = retention.erased;
        signed.due = retention.due;
        signed.overdue = Some(retention.overdue);
        Ok(signed)
    }

    /// What the run's opening record shows by itself.
    fn opened(
        id: RunId,
        opening: &RunHeader,
        entry: &Entry,
        authority: &Authority,
        authors: Vec<String>,
    ) -> Result<Self> {
        Ok(Self {
            id,
            opening: opening.clone(),
            author: authority.member(entry.author)?.name.clone(),
            authors,
            time: words::time(entry.time),
            record: entry.index,
            policy: None,
            policy_owner: None,
            tags: super::log::tags_of(entry),
            held: None,
            erased: None,
            due: None,
            overdue: None,
        })
    }
}

//! Checks every stored byte outside the index. It needs no secret key, and believes no index or cache.

use super::state::AtCommit;
use super::{Home, Ledger};
use crate::error::{At, Error, Fault, Result};
use crate::proof::{Checkpoint, Commit, Kind, RunBook, control};
use crate::store::Location;
use crate::verify::Trust;
use schemars::JsonSchema;
use serde::Serialize;

/// Small enough to be hashed while it is still in the processor's cache.
const WINDOW_BYTES: u64 = 256 << 10;
/// The bodies of commits up to this size are fetched many at a time.
const SMALL_BYTES: u64 = 16 << 10;

/// From best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VerifyStatus {
    /// Every check that was made holds, under a trusted key.
    #[default]
    Verified,
    /// Nothing is shown to be wrong, but the signer is not trusted or something could not be checked.
    Unestablished,
    /// Something was changed.
    Failed,
}

/// The result of verifying a ledger, a bundle, a proof or a log.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Verification {
    /// The outcome.
    pub status: VerifyStatus,
    /// What was verified.
    pub subject: String,
    /// The ledger's name.
    pub origin: Option<String>,
    /// The key on which trust rests.
    pub signer: Option<String>,
    /// How many records were checked.
    pub records: u64,
    /// Why the status is not `verified`.
    pub problems: Vec<Error>,
    /// What was and was not shown.
    #[serde(flatten)]
    pub claims: Proved,
    /// Time-stamps whose tokens are still to be checked, each with the size of the checkpoint that it is on.
    #[serde(skip)]
    pub(crate) anchors: Vec<(u64, control::Anchor)>,
}

#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Proved {
    pub proved: Vec<String>,
    pub not_proved: Vec<String>,
}

impl Verification {
    pub(crate) fn of(subject: impl ToString) -> Self {
        Self { subject: subject.to_string(), ..Self::default() }
    }

    pub(crate) fn add(&mut self, problem: Error) {
        self.status = self.status.max(if problem.fault == Fault::Failed {
            VerifyStatus::Failed
        } else {
            VerifyStatus::Unestablished
        });

        self.problems.push(problem);
    }

    /// Takes the outcome of the checks. Only an error that says nothing about the evidence is passed on.
    pub(crate) fn conclude(mut self, outcome: Result<()>) -> Result<Self> {
        match outcome {
            Err(error) if matches!(error.fault, Fault::Input | Fault::Environment) => return Err(error),
            Err(error) => self.add(error),
            Ok(()) => {}
        }
        match self.status {
            VerifyStatus::Failed => self.claims = Proved::default(),
            _ => self
                .claims
                .not_proved
                .push("that a model gave these responses, or when: a signature shows only who recorded them".into()),
        }
        Ok(self)
    }

    pub(crate) fn require_trusted(&mut self, key: &crate::proof::PublicKey, trust: &Trust, role: &str) {
        self.signer = Some(key.to_string());
        match trust.accepts(key) {
            true => self.claims.proved.push(format!("the {role} is {}, a key that you trust", key.name())),
            false => self.add(
                Error::unestablished(format!("the {role} is {}, a key that you have not trusted", key.name()))
                    .hint("get the public key from its holder, not from here, and pass --trust KEY"),
            ),
        }
    }
}

#[derive(Default)]
struct Counts {
    commits: u64,
    erased: u64,
    sealed: u64,
    unknown: u64,
    anchors: Vec<u64>,
}

impl Ledger {
    pub(crate) fn verify_at(
        location: &Location,
        home: &Home,
        trust: &Trust,
        since: Option<&Checkpoint>,
    ) -> Result<Verification> {
        let mut report = Verification::of(location);
        let outcome = location
            .open(&home.cache(), false)
            .and_then(|store| Self::over(store, home)?.existing(location)?.verify_all(trust, since, &mut report));
        report.conclude(outcome)
    }

    pub(super) fn verify_all(
        &self,
        trust: &Trust,
        since: Option<&Checkpoint>,
        report: &mut Verification,
    ) -> Result<()> {
        (report.origin, report.records) = (Some(self.checkpoint().origin.clone()), self.size());
        let (counts, runs) = self.check_commits()?;
        let stray = self.store.stray_bytes(self.size())?;
        for record in counts.anchors.iter().map(|index| self.record(*index)) {
            let record = record?;
            let anchor: control::Anchor = record.control()?;
            let stamped = Checkpoint::parse(anchor.checkpoint.as_bytes()).at(&record)?;
            self.contradiction(&stamped, "its time-stamp has")?
                .map_or(Ok(()), |problem| Err(Error::failed(problem).at(&record)))?;
            report.anchors.push((stamped.size, anchor));
        }
        let Proved { proved, not_proved } = &mut report.claims;
        proved.push(format!(
            "{} records in {} commits are unchanged, in order, and signed by keys with the right to sign them",
            self.size(),
            counts.commits
        ));
        proved.extend(
            (!runs.closed().is_empty())
                .then(|| format!("{} closed run(s) hold every record that they closed on", runs.closed().len())),
        );
        proved.extend(
            (counts.erased > 0)
                .then(|| format!("{} erased record(s) are each listed in an owner's signed erasure", counts.erased)),
        );
        let pending = self.authority().erasures().filter(|(_, erasure)| !erasure.is_done).count();
        for (count, caveat) in [
            (runs.unfinished() as u64, "run(s) were never closed, so they may lack records"),
            (
                counts.sealed,
                "encrypted record(s) were checked as ciphertext; what they decrypt to is checked when they are read",
            ),
            (counts.unknown, "record(s) are of a kind that this version does not know"),
            (pending as u64, "erasure(s) are unfinished; the next write finishes them"),
            (stray, "byte(s) after the last commit were never acknowledged, and are ignored"),
        ] {
            not_proved.extend((count > 0).then(|| format!("{count} {caveat}")));
        }
        let earlier = [(self.memory.recalled.as_ref(), "this machine saw"), (since, "the given checkpoint has")];
        for (checkpoint, source) in earlier.into_iter().filter_map(|(checkpoint, source)| Some((checkpoint?, source))) {
            match self.contradiction(checkpoint, source)? {
                Some(problem) => {
                    report.add(Error::failed(problem).hint(
                        "restore the newer copy; after a deliberate restore, `evl trust --accept` adopts this one",
                    ))
                }
                None => report.claims.proved.push(format!(
                    "nothing was cut off or rewritten among the {} records that {source}",
                    checkpoint.size
                )),
            }
        }
        if earlier.iter().all(|(checkpoint, _)| checkpoint.is_none()) {
            report.claims.not_proved.push(
                "rollback was not checked: this machine had not seen the ledger here, and no --since was given".into(),
            );
        }
        if !self.state.has_head {
            report.add(
                Error::unestablished("head: it is missing, so damage at the end cannot be told from a crash")
                    .hint("restore it, or adopt the ledger with `evl trust --accept`"),
            );
        }
        if let Some(index) = self.authority().unknown_critical() {
            report.add(
                Error::unestablished(format!(
                    "record {index} is critical, and of a kind that this version does not know"
                ))
                .hint("upgrade evl"),
            );
        }
        self.authority().root().into_iter().for_each(|root| report.require_trusted(&root.key, trust, "first owner"));
        if report.status != VerifyStatus::Failed {
            self.memory.keep(self.checkpoint());
        }
        Ok(())
    }

    fn check_commits(&self) -> Result<(Counts, RunBook)> {
        let (mut counts, mut runs) = (Counts::default(), RunBook::default());
        self.walk(0..self.size(), &mut |commits| {
            let bytes = commits.iter().map(|commit| commit.header.frame_bytes() as usize + 4096).sum();
            let small_bodies = |Commit { header, .. }: &Commit| {
                let bodies = header.front_bytes()..header.frame_bytes();
                (header.first, if bodies.end - bodies.start <= SMALL_BYTES { bodies } else { 0..0 })
            };
            let windows = self.store.read_many(&commits.iter().map(small_bodies).collect::<Vec<_>>())?;
            let work: Vec<_> = commits.iter().zip(&windows).collect();
            let checked = crate::parallel::map(&work, bytes, |(commit, window)| self.check_commit(commit, window));
            for (commit, closes) in commits.iter().zip(checked) {
                let mut closes = closes?.into_iter();
                for (entry, leaf) in commit.entries.iter().zip(&commit.leaves) {
                    let close = (entry.kind == Kind::CLOSE).then(|| closes.next()).flatten();
                    runs.add(entry, leaf, close.as_ref()).at_commit(&*self.store, commit)?;
                    counts.erased += u64::from(self.authority().erasure_of(entry.index).is_some());
                    counts.anchors.extend((entry.kind == Kind::ANCHOR).then_some(entry.index));
                    counts.sealed += u64::from(entry.seal.is_some());
                    counts.unknown += u64::from(!entry.kind.is_known());
                }
                counts.commits += 1;
            }
            Ok(())
        })?;
        Ok((counts, runs))
    }

    /// Checks a commit's signature, authority and bodies. Returns its closing records.
    /// `fetched` is as much of the bodies as is already at hand.
    fn check_commit(&self, commit: &Commit, fetched: &[u8]) -> Result<Vec<control::Close>> {
        self.state.require_authorised(&*self.store, commit)?;
        let window_bytes = if self.store.can_tear() { WINDOW_BYTES } else { 64 * WINDOW_BYTES };
        let (mut window, mut start, mut closes) = (fetched.to_vec(), commit.header.front_bytes(), Vec::new());
        for (entry, bytes) in commit.placed() {
            if bytes.end > start + window.len() as u64 {
                start = bytes.start;
                window = self.store.read(
                    commit.header.first,
                    start..(start + window_bytes).min(commit.header.frame_bytes()).max(bytes.end),
                )?;
            }
            let stored = &window[(bytes.start - start) as usize..(bytes.end - start) as usize];
            self.is_served(entry, stored).at_commit(&*self.store, commit)?;
            if entry.kind == Kind::CLOSE {
                closes.push(control::decode(stored).at(format_args!("record {}", entry.index))?);
            }
        }
        crate::progress::advance(commit.header.frame_bytes());
        Ok(closes)
    }
}

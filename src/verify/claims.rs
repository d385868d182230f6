//! Claims, and the status that follows from them. No status is a default: a check that was never made is no pass.

use super::{AuditPack, BaselineOverview, MarkedRun, RelatedRun, RunOverview, Trust};
use crate::audit::Code;
use crate::error::{Error, Fault, Result};
use crate::proof::PublicKey;
use schemars::JsonSchema;
use serde::Serialize;

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VerifyStatus {
    /// Every check that the subject needs was made and holds, under a trusted key.
    Verified,
    /// Nothing is shown to be wrong, but the signer is not trusted or something needed could not be checked.
    Unestablished,
    /// Something was changed or left out, or does not follow.
    Failed,
}

/// What a claim is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ClaimCode {
    /// The key on which all rests is trusted.
    Signer,
    /// The records are unchanged, in order, and signed by keys with the right to sign them.
    Records,
    /// The ledger has its head, so that lost records would show.
    Head,
    /// The ledger extends a checkpoint that was seen earlier.
    NoRollback,
    /// Closed runs hold every record that they closed on.
    RunsWhole,
    /// Each erased record is listed in an owner's erasure.
    Erasures,
    /// This version knows what the records mean.
    Understood,
    /// What the records say: their bodies, where they are encrypted, withheld or not given.
    Content,
    /// The files of a bundle, or the bytes of an audit pack, are as they were signed.
    Members,
    /// A bundle holds its baseline, and all of that baseline's runs.
    Baseline,
    /// A run cites the bundle that it repeats.
    Citation,
    /// A run's scores follow from its grades.
    ScoresFollow,
    /// A run's grades follow from its responses.
    GradesFollow,
    /// The report in a bundle follows from its records, or the page of a pack from its statement.
    Report,
    /// A bundle leaves out no revocation, label or related run.
    Disclosure,
    /// What an audit pack lists agrees with the records inside it.
    Listing,
    /// The ledger had admitted a proof's signer and holds that very record, or extends a pack's checkpoint.
    InLedger,
    /// A harness's file is a source of a run in the ledger.
    Source,
    /// The records existed by some time.
    TimeStamp,
    /// A model gave the responses.
    Authorship,
}

/// How a claim came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClaimState {
    /// It was checked, and is true.
    Holds,
    /// It was checked, and is false.
    Broken,
    /// It could not be checked.
    Unchecked,
}

/// One thing that was, or was not, shown.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Claim {
    /// What it is about.
    pub code: ClaimCode,
    /// How it came out.
    pub state: ClaimState,
    /// It keeps the status from being `verified`. An unchecked claim that does not is a limit of the check.
    pub blocks: bool,
    /// The same in words.
    pub message: String,
}

/// What a warning is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    /// A record is dated well before an earlier one.
    ClockWentBack,
    /// A run was never closed, so it may lack records.
    RunNotClosed,
    /// A run is past its retention, and has not been erased.
    RunOverdue,
    /// A legal hold keeps a run from erasure.
    RunHeld,
    /// A run was erased, wholly or in part.
    RunErased,
    /// It could not be told which runs are overdue, held or erased.
    RetentionUnknown,
    /// An erasure was cut short.
    ErasureUnfinished,
    /// An erasure of some text left records that hold it, or that could not be searched.
    ErasureIncomplete,
    /// Part of a commit follows the last whole one.
    TornTail,
    /// A pack's page is not the one that this version draws from its statement.
    PageDiffers,
    /// The baseline was signed as needing repair, or as blocked.
    NotUsable,
    /// A later baseline corrects this one.
    Superseded,
    /// The ledger has other runs of the same model and tasks.
    RelatedRuns,
    /// The records give another identity than the one that was frozen.
    IdentityDiffers,
    /// A score could not be worked out again from its grades.
    ScoreUnchecked,
    /// A fault that was written down when the run was frozen.
    FrozenWithFault,
    /// What `check` finds in a run.
    #[serde(untagged)]
    Finding(Code),
}

/// Something about this very subject that a reader should know, although all was signed as it stands.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Warning {
    /// What it is about.
    pub code: WarningCode,
    /// The same in words.
    pub message: String,
}

/// What was and was not shown. A subject that failed has only its broken claims.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Claims {
    /// Every claim, in the order of checking.
    #[serde(rename = "claims")]
    pub all: Vec<Claim>,
    /// The words of those that hold.
    pub proved: Vec<String>,
    /// The words of those that are limits of the check.
    pub not_proved: Vec<String>,
}

/// The result of verifying a ledger, a bundle, an audit pack, a proof or a log.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Verification {
    /// The outcome, which follows from the claims.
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
    /// What to know before relying on it, whatever the status.
    pub warnings: Vec<Warning>,
    /// For a bundle: the baseline that it holds.
    pub baseline: Option<BaselineOverview>,
    /// For a bundle: what was run.
    pub runs: Vec<RunOverview>,
    /// For a bundle: the other runs of the same model and tasks that its signer discloses.
    pub related: Vec<RelatedRun>,
    /// For an audit pack: what it lists.
    pub audit: Option<AuditPack>,
    /// For a ledger: the runs that are held, erased or overdue.
    pub retention: Vec<MarkedRun>,
    /// What was and was not shown.
    #[serde(flatten)]
    pub claims: Claims,
}

/// The kinds of thing that can be verified.
#[derive(Debug, Clone, Copy)]
pub enum Subject {
    Ledger,
    /// A harness's files, against a ledger.
    Log,
    Bundle,
    /// A bundle that is only to be read from, whose runs the reader will judge.
    BundleRecords,
    Pack,
    Proof,
}

impl Subject {
    /// The claims that must have been looked into before the subject can be called verified.
    fn needs(self) -> &'static [ClaimCode] {
        use ClaimCode::{Baseline, GradesFollow, Head, Listing, Members, Records, ScoresFollow, Signer, Source};
        match self {
            Self::Ledger => &[Signer, Records, Head],
            Self::Log => &[Signer, Records, Head, Source],
            Self::Bundle => &[Signer, Members, Records, Baseline, ScoresFollow, GradesFollow],
            Self::BundleRecords => &[Signer, Members, Records, Baseline],
            Self::Pack => &[Signer, Members, Records, Listing],
            Self::Proof => &[Signer, Records],
        }
    }
}

/// A verification under way.
pub struct Checklist {
    subject: Subject,
    /// Its status and the words of its claims are filled in last.
    pub found: Verification,
}

impl Checklist {
    pub fn new(subject: Subject, name: impl ToString) -> Self {
        let found = Verification {
            status: VerifyStatus::Unestablished,
            subject: name.to_string(),
            origin: None,
            signer: None,
            records: 0,
            problems: Vec::new(),
            warnings: Vec::new(),
            baseline: None,
            runs: Vec::new(),
            related: Vec::new(),
            audit: None,
            retention: Vec::new(),
            claims: Claims { all: Vec::new(), proved: Vec::new(), not_proved: Vec::new() },
        };
        Self { subject, found }
    }

    pub fn holds(&mut self, code: ClaimCode, message: impl Into<String>) {
        self.found.claims.all.push(Claim { code, state: ClaimState::Holds, blocks: false, message: message.into() });
    }

    /// Something that was not checked, and that a verification of this subject does not promise.
    pub fn limit(&mut self, code: ClaimCode, message: impl Into<String>) {
        let claim = Claim { code, state: ClaimState::Unchecked, blocks: false, message: message.into() };
        self.found.claims.all.push(claim);
    }

    /// A claim that is broken or, unless the error is a failure, that had to be checked and could not be.
    pub fn problem(&mut self, code: ClaimCode, problem: Error) {
        let state = if problem.fault == Fault::Failed { ClaimState::Broken } else { ClaimState::Unchecked };
        self.found.claims.all.push(Claim { code, state, blocks: true, message: problem.message.clone() });
        self.found.problems.push(problem);
    }

    pub fn warn(&mut self, code: WarningCode, message: impl Into<String>) {
        self.found.warnings.push(Warning { code, message: message.into() });
    }

    /// Takes the outcome of a check. Only an error that says nothing about the evidence is passed on.
    pub fn attempt<T>(&mut self, code: ClaimCode, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if matches!(error.fault, Fault::Input | Fault::Environment) => Err(error),
            Err(error) => {
                self.problem(code, error);
                Ok(None)
            }
        }
    }

    /// Notes whether `key`, on which all rests, is trusted. `role` is what its holder is to the subject.
    pub fn rests_on(&mut self, key: &PublicKey, trust: &Trust, role: &str) {
        self.found.signer = Some(key.to_string());
        if trust.accepts(key) {
            return self.holds(ClaimCode::Signer, format!("the {role} is {}, a key that you trust", key.name()));
        }
        let problem = Error::unestablished(format!("the {role} is {}, a key that you have not trusted", key.name()));
        let hint = "get the public key from its holder, not from here, and pass --trust KEY";
        self.problem(ClaimCode::Signer, problem.hint(hint));
    }

    pub fn is_broken(&self) -> bool {
        self.found.claims.all.iter().any(|claim| claim.state == ClaimState::Broken)
    }

    pub fn is_blocked(&self) -> bool {
        self.found.claims.all.iter().any(|claim| claim.blocks)
    }

    pub fn conclude(mut self) -> Verification {
        if self.is_broken() {
            return self.failed();
        }
        for code in self.subject.needs() {
            if !self.is_blocked() && self.found.claims.all.iter().all(|claim| claim.code != *code) {
                let name: &str = code.into();
                self.problem(*code, Error::unestablished(format!("the check of `{name}` was never made")));
            }
        }
        let limit = match self.subject {
            Subject::Pack => "that a model earned these scores: a signature shows only who recorded them",
            _ => "that a model gave these responses, or when: a signature shows only who recorded them",
        };
        self.limit(ClaimCode::Authorship, limit);
        self.found.status = if self.is_blocked() { VerifyStatus::Unestablished } else { VerifyStatus::Verified };
        let Claims { all, proved, not_proved } = &mut self.found.claims;
        for claim in all.iter().filter(|claim| !claim.blocks) {
            let words = if claim.state == ClaimState::Holds { &mut *proved } else { &mut *not_proved };
            words.push(claim.message.clone());
        }
        self.found
    }

    /// What is known to be broken vouches for nothing, so it keeps no claim that holds and no scores.
    fn failed(self) -> Verification {
        let mut found = self.found;
        found.status = VerifyStatus::Failed;
        found.claims.all.retain(|claim| claim.blocks);
        found.problems.sort_by_key(|problem| problem.fault != Fault::Failed);
        found.warnings.clear();
        found.baseline = None;
        found.runs.clear();
        found.related.clear();
        found.audit = None;
        found.retention.clear();
        found
    }
}

#[cfg(test)]
mod tests;

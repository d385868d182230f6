//! Names closed runs as a baseline, and decides when one may be signed as usable.

use super::Workspace;
use crate::audit::{self, Code, Finding};
use crate::error::{Error, Result};
use crate::evidence::{Baseline, FrozenRun};
use crate::evidence::{Disposition, KeepText};
use crate::ledger::{PolicyChoice, TrustedLedger};
use crate::proof::Kind;
use crate::proof::RunId;
use schemars::JsonSchema;
use serde::Serialize;

/// What is signed with a baseline.
#[derive(Debug, Clone)]
pub struct FreezeOptions {
    /// The default is usable.
    pub disposition: Disposition,
    /// Known limitations. One that starts with a class or a code, as in `evidence: why`, accepts those faults.
    pub caveats: Vec<String>,
    /// The question that the runs answer.
    pub question: Option<String>,
    /// The decision that they support.
    pub decision: Option<String>,
    /// The baseline that this one corrects.
    pub supersedes: Option<String>,
}

impl Default for FreezeOptions {
    fn default() -> Self {
        Self { disposition: Disposition::Usable, caveats: Vec::new(), question: None, decision: None, supersedes: None }
    }
}

/// A baseline that was signed.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Frozen {
    /// What was signed.
    #[serde(flatten)]
    pub baseline: Baseline,
    /// The index of its record.
    pub record: u64,
}

impl Workspace {
    /// Signs closed runs as a baseline under `name`, which never moves. Files are imported first.
    ///
    /// It refuses a ledger that is in doubt, and a usable baseline with a fault that no caveat accepts.
    pub fn freeze(&self, runs: &[impl AsRef<str>], name: &str, options: &FreezeOptions) -> Result<Frozen> {
        let session = self.session();
        if runs.is_empty() {
            return Err(Error::input("a baseline needs at least one run"));
        }
        session.trusted_ledger_if_any()?;
        let mut ids = Vec::new();
        for run in runs {
            let id = session.ensure_kept(&session.resolve(run.as_ref())?, Kind::BASELINE)?;
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        // The imports may have made the ledger, or added to it.
        let ledger = self.session().trusted_ledger()?;
        session.appending(PolicyChoice::default(), |appender| {
            let writer = appender.writer()?;
            writer.require_role_for(Kind::BASELINE)?;
            let mut baseline = Baseline {
                name: name.into(),
                runs: ids.iter().map(|id| frozen_run(&ledger, *id, options)).collect::<Result<_>>()?,
                disposition: options.disposition,
                caveats: options.caveats.clone(),
                question: options.question.clone(),
                decision: options.decision.clone(),
                supersedes: options.supersedes.clone(),
            };
            Ok(Frozen { record: writer.freeze(&mut baseline)?, baseline })
        })
    }
}

fn frozen_run(ledger: &TrustedLedger, id: RunId, options: &FreezeOptions) -> Result<FrozenRun> {
    let stored = ledger.run(id)?.ok_or_else(|| Error::input("only a run in this ledger can be frozen"))?;
    let mut run = crate::grade::load(&stored, KeepText::Nothing)?;
    let mut check = audit::vet_baseline(&run, options.disposition, &options.caveats)?;
    // A baseline's words go with the scores, so they must not quote what the harness or a server said.
    if !check.findings.is_empty() {
        run.forget_words();
        check = audit::check(&run);
    }
    let mut failures: Vec<_> = check.findings.iter().map(Finding::as_frozen).collect();
    for warning in &check.suspicions {
        if matches!(warning.code, Code::GradesEdited | Code::UnevenWeights) {
            failures.push(warning.as_frozen());
        }
    }
    Ok(FrozenRun { id, name: run.name, identity: check.identity, failures })
}

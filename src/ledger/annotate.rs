//! Records about runs: rules, decisions, diagnoses, and the reasons for what an owner does.

use super::{Draft, Writer};
use crate::error::Result;
use crate::evidence::json;
use crate::proof::{Kind, RunId};
use serde::Serialize;

/// The subject of the remarks that speak of a run and stand in another's name.
pub fn remarks_subject(run: RunId) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| run.0[at]))
}

impl Writer {
    /// Appends a gate's rules, under the policy of the runs that they name.
    pub(crate) fn append_rules(&mut self, runs: &[RunId], subject: u64, rules: &impl Serialize) -> Result<u64> {
        self.require_role_for(Kind::RULES)?;
        let draft = self.policy_for(Kind::RULES, runs)?.json(Kind::RULES, rules)?.about(None, Some(subject));
        Ok(self.commit(&[draft])?.start)
    }

    /// Appends a record about one or two `runs`, in the name of the last, and returns its index.
    ///
    /// `result` outlives their erasure, so it holds no case's id, no run's name and no digest. `remarks` may hold
    /// those. They are protected as the text of both runs is, and are left out where no policy of theirs does that.
    pub(crate) fn append_annotation(
        &mut self,
        kind: Kind,
        runs: &[RunId],
        subject: Option<u64>,
        result: &impl Serialize,
        remarks: &impl Serialize,
    ) -> Result<u64> {
        self.require_role_for(kind)?;
        let own = runs.last().copied();
        let mut drafts = vec![self.policy_for(kind, runs)?.json(kind, result)?.about(own, subject)];
        if let Some(policy) = self.policy_protecting(Kind::REMARKS, runs)? {
            let remarks = policy.draft(Kind::REMARKS, &json::to_vec(remarks))?;
            drafts.extend(remarks.map(|draft| draft.about(own, runs.first().copied().map(remarks_subject))));
        }
        Ok(self.commit(&drafts)?.start)
    }

    /// Free text goes in a record of its own, because control records can never be erased. It is kept as strictly
    /// as any of `runs` is, or with none named, as any run of the ledger.
    pub(super) fn reason(&mut self, text: &str, runs: &[RunId]) -> Result<Draft> {
        let policy =
            if runs.is_empty() { self.strictest_policy(Kind::REASON)? } else { self.policy_for(Kind::REASON, runs)? };
        let own = if let [only] = runs { Some(*only) } else { None };
        Ok(policy.json(Kind::REASON, &policy.cleaned(&self.masked_for(text, runs)?))?.about(own, None))
    }
}

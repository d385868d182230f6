//! The bodies of the records that a gate signs. A change here changes what is stored.

use super::Gated;
use crate::audit::{GatedTask, Outcome, Rules};
use crate::evidence::{Digest, json};
use crate::proof::RunId;
use serde::{Deserialize, Serialize};

/// The body of a rules record.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct RulesRecord(pub Rules);

impl RulesRecord {
    /// The number under which the rules, and the decisions that they gave, are found.
    pub(super) fn subject(&self) -> u64 {
        Digest::of(json::to_vec(self)).number()
    }
}

/// The body of a decision record. It names no case, as it outlives their erasure.
#[derive(Serialize, Deserialize)]
pub(super) struct DecisionRecord {
    run: String,
    pub decision: Outcome,
    score: Option<f64>,
    /// Kept for people and other programs. No later decision depends on them.
    #[serde(skip_deserializing)]
    tasks: Vec<GatedTask>,
    checks: Vec<CheckRecord>,
    notes: Vec<String>,
    pub rules: Rules,
    baseline_id: Option<RunId>,
    registered: bool,
    earlier_attempts: Option<usize>,
    /// The indices of the decisions and of the rival rules that were told with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_decisions: Vec<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rival_rules: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct CheckRecord {
    name: String,
    outcome: Outcome,
    message: String,
}

impl DecisionRecord {
    pub(super) fn of(gated: &Gated) -> Self {
        let decision = gated.decision.clone();
        let mut checks = Vec::new();
        for check in decision.checks {
            checks.push(CheckRecord { name: check.name, outcome: check.outcome, message: check.message });
        }
        let history = &gated.history;
        Self {
            run: decision.run,
            decision: decision.decision,
            score: decision.score,
            tasks: decision.tasks,
            checks,
            notes: decision.notes,
            rules: gated.rules.clone(),
            baseline_id: gated.baseline_id,
            registered: history.registered,
            earlier_attempts: history.earlier_attempts,
            earlier_decisions: history.earlier_decisions.iter().map(|earlier| earlier.record).collect(),
            rival_rules: history.rival_rules.iter().map(|rival| rival.record).collect(),
        }
    }
}

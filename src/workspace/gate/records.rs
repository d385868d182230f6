//! The bodies of the records that a gate signs. A change here changes what is stored.

use super::Gated;
use crate::audit::{GatedTask, Outcome, RuleCheck, Rules};
use crate::evidence::{Digest, json};
use crate::proof::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The body of a rules record.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct RulesRecord(pub Rules);

impl RulesRecord {
    /// The number under which the rules, and the decisions that they gave, are found. It can never be erased, so it
    /// is made of their limits alone, and of no name.
    pub(super) fn subject(&self) -> u64 {
        let mut numbers = Vec::new();
        gather_numbers(&serde_json::json!(self), &mut numbers);
        Digest::of_value(&numbers.into()).number()
    }

    /// The number under which format 1 has the decisions that they gave.
    pub(super) fn format_1_subject(&self) -> u64 {
        Digest::of(json::to_vec(self)).number()
    }
}

fn gather_numbers(value: &Value, numbers: &mut Vec<Value>) {
    match value {
        Value::Number(_) => numbers.push(value.clone()),
        Value::Object(members) => {
            for member in members.values() {
                gather_numbers(member, numbers);
            }
        }
        _ => {}
    }
}

/// Rules as a decision keeps them: the baseline goes by its id, and not by the name or the path that was typed.
pub(super) fn without_baseline_name(rules: &Rules) -> Rules {
    let mut rules = rules.clone();
    if let Some(baseline) = &mut rules.baseline {
        baseline.run = None;
    }
    rules
}

/// What a decision says in words, which may name runs and quote their logs.
#[derive(Serialize)]
pub(super) struct DecisionRemarks<'a> {
    checks: &'a [RuleCheck],
    notes: &'a [String],
}

impl<'a> DecisionRemarks<'a> {
    pub(super) fn of(gated: &'a Gated) -> Self {
        Self { checks: &gated.decision.checks, notes: &gated.decision.notes }
    }
}

/// The body of a decision record. It names no case and no run, as it outlives their erasure.
#[derive(Serialize, Deserialize)]
pub(super) struct DecisionRecord {
    pub decision: Outcome,
    score: Option<f64>,
    /// Kept for people and other programs. No later decision depends on them.
    #[serde(skip_deserializing)]
    tasks: Vec<GatedTask>,
    checks: Vec<CheckRecord>,
    pub rules: Rules,
    pub baseline_id: Option<RunId>,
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
}

impl DecisionRecord {
    pub(super) fn of(gated: &Gated) -> Self {
        let decision = gated.decision.clone();
        let mut checks = Vec::new();
        for check in decision.checks {
            checks.push(CheckRecord { name: check.name, outcome: check.outcome });
        }
        let history = &gated.history;
        Self {
            decision: decision.decision,
            score: decision.score,
            tasks: decision.tasks,
            checks,
            rules: without_baseline_name(&gated.rules),
            baseline_id: gated.baseline_id,
            registered: history.registered,
            earlier_attempts: history.earlier_attempts,
            earlier_decisions: history.earlier_decisions.iter().map(|earlier| earlier.record).collect(),
            rival_rules: history.rival_rules.iter().map(|rival| rival.record).collect(),
        }
    }
}

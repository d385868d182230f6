//! What a ledger says of a gate's rules and of its run, so that a pass cannot hide the tries before it.

use super::Gated;
use super::records::{DecisionRecord, RulesRecord, without_baseline_name};
use crate::audit::{Outcome, Rules};
use crate::error::Result;
use crate::evidence::Run;
use crate::ledger::{Key, TrustedLedger};
use crate::proof::{Kind, RunId};
use crate::workspace::Session;
use crate::workspace::resolve::Resolved;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeSet;

/// What came before a gate's decision.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct GateHistory {
    /// Whether the ledger had these very rules before it had the run.
    pub registered: bool,
    /// Other runs of the same identity, or judged by the same rules, that the ledger had before this one.
    /// Null for a run that is not in the ledger.
    pub earlier_attempts: Option<usize>,
    /// The decisions on this run, oldest first.
    pub earlier_decisions: Vec<EarlierDecision>,
    /// Other registered rules that cover any of the same tasks.
    pub rival_rules: Vec<RivalRules>,
}

/// A decision that the ledger holds.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct EarlierDecision {
    /// The index of its record.
    pub record: u64,
    /// Null when the record cannot be read.
    pub outcome: Option<Outcome>,
    /// Null when the record cannot be read.
    pub rules: Option<Rules>,
}

/// Registered rules by which the run could have been judged instead.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RivalRules {
    /// The index of the first record that registered them.
    pub record: u64,
    /// Null when the record cannot be read, so that they may cover any task.
    pub rules: Option<Rules>,
}

impl GateHistory {
    pub(super) fn read(
        session: &Session,
        ledger: &TrustedLedger,
        resolved: &Resolved,
        run: &Run,
        gated: &Gated,
    ) -> Result<Self> {
        let mut history = Self::default();
        let mut registered_at = None;
        for record in ledger.records(Key::Kind(Kind::RULES), &|_| true)? {
            let index = record.entry.index;
            let rules = record.json().ok().map(|RulesRecord(rules)| rules);
            if rules.as_ref() == Some(&gated.rules) {
                registered_at.get_or_insert(index);
            } else if rules.as_ref().is_none_or(|rules| rules.overlaps(&gated.rules, run))
                && (rules.is_none() || history.rival_rules.iter().all(|rival| rival.rules != rules))
            {
                history.rival_rules.push(RivalRules { record: index, rules });
            }
        }

        // Finding the id of files means hashing them all, which is of no use where no gate has left a trace.
        let has_decisions = || Ok::<_, crate::Error>(!ledger.entries(Key::Kind(Kind::DECISION), &|_| true)?.is_empty());
        if resolved.stored().is_none() && registered_at.is_none() && !has_decisions()? {
            return Ok(history);
        }
        let Some(id) = resolved.id(session)? else { return Ok(history) };
        let Some(stored) = ledger.run(id)? else { return Ok(history) };
        let opened = stored.entry.index;
        history.registered = registered_at.is_some_and(|index| index < opened);
        history.earlier_attempts = Some(earlier_attempts(ledger, run, stored.id, opened, gated)?);
        for record in ledger.records(Key::Kind(Kind::DECISION), &|entry| entry.run == Some(stored.id))? {
            let body = record.json::<DecisionRecord>().ok();
            let outcome = body.as_ref().map(|body| body.decision);
            let rules = body.map(|body| body.rules);
            history.earlier_decisions.push(EarlierDecision { record: record.entry.index, outcome, rules });
        }
        Ok(history)
    }
}

fn earlier_attempts(ledger: &TrustedLedger, run: &Run, id: RunId, opened: u64, gated: &Gated) -> Result<usize> {
    let mut earlier = BTreeSet::new();
    for other in ledger.other_attempts([run], &[id])? {
        if other.closed_at < opened {
            earlier.insert(other.id);
        }
    }
    let rules = RulesRecord(gated.rules.clone());
    let same_rules = ledger.entries(Key::Subject(Kind::DECISION, rules.format_1_subject()), &|_| true)?;
    earlier.extend(same_rules.iter().filter_map(|entry| entry.run));
    let kept = without_baseline_name(&gated.rules);
    for record in ledger.records(Key::Subject(Kind::DECISION, rules.subject()), &|_| true)? {
        // One that cannot be read had the same limits, so it may have had the same rules.
        let body = record.json::<DecisionRecord>().ok();
        if body.is_none_or(|body| body.rules == kept && body.baseline_id == gated.baseline_id) {
            earlier.extend(record.entry.run);
        }
    }
    earlier.retain(|other| *other != id && Some(*other) != gated.baseline_id);
    Ok(earlier.len())
}

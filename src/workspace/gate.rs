//! Passes or fails a run, and keeps the rules and the decision in the ledger.

mod history;
mod records;

pub use history::{EarlierDecision, GateHistory, RivalRules};

use super::resolve::{self, Resolved};
use super::{Session, Workspace};
use crate::audit::{self, Outcome, Reference};
use crate::audit::{Decision, RuleCheck, Rules};
use crate::error::Result;
use crate::evidence::{KeepText, Layer, Run};
use crate::ledger::Doubt;
use crate::ledger::{PolicyChoice, TrustedLedger};
use crate::proof::{Kind, RunId};
use records::{DecisionRecord, DecisionRemarks, RulesRecord};
use schemars::JsonSchema;
use serde::Serialize;

/// What a gate demands.
#[derive(Debug, Clone, Default)]
pub struct GateOptions {
    /// The rules, which [`Rules::parse`] reads from TOML.
    pub rules: Rules,
    /// The run to compare against, in place of any that the rules name.
    pub baseline: Option<String>,
    /// By how much a task may truly be worse than the baseline, in place of the rules' margin.
    pub margin: Option<f64>,
    /// More layers that may differ from the baseline.
    pub varying: Vec<Layer>,
}

/// A gate's decision, with what came before it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Gated {
    /// Whether the run meets the rules.
    #[serde(flatten)]
    pub decision: Decision,
    /// The rules in force.
    pub rules: Rules,
    /// The run that it was compared against. Null for files that are not in the ledger.
    pub baseline_id: Option<RunId>,
    /// What the ledger says of these rules and of this run.
    #[serde(flatten)]
    pub history: GateHistory,
    /// Why the ledger that holds the run or its baseline cannot be relied on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ledger_doubts: Vec<Doubt>,
    /// The index of the decision's record.
    pub record: Option<u64>,
}

impl GateOptions {
    fn rules_in_force(&self) -> Result<Rules> {
        let mut rules = self.rules.clone();
        if self.baseline.is_some() || self.margin.is_some() {
            let rule = rules.baseline.get_or_insert_default();
            rule.run = self.baseline.clone().or(rule.run.take());
            rule.margin = self.margin.or(rule.margin);
        }
        if let Some(rule) = &mut rules.baseline {
            rule.varying.extend(&self.varying);
        }
        rules.validate()?;
        Ok(rules)
    }
}

impl Workspace {
    /// Signs a gate's rules into the ledger, before the run that they will judge. Returns the index of the record.
    pub fn register_rules(&self, options: &GateOptions) -> Result<u64> {
        let session = self.session();
        let body = RulesRecord(options.rules_in_force()?);
        // Rules that name a baseline are kept as its runs are.
        let mut runs = Vec::new();
        if let Some(ledger) = session.trusted_ledger_if_any()?
            && let Some(name) = body.0.baseline.as_ref().and_then(|rule| rule.run.as_deref())
        {
            let (name, _) = resolve::split_selector(name);
            runs.extend(ledger.baseline(name)?.iter().flat_map(|stored| &stored.baseline.runs).map(|run| run.id));
            runs.extend(ledger.find_run(name)?.map(|run| run.id));
        }
        session.appending(PolicyChoice::default(), |appender| {
            appender.writer()?.append_rules(&runs, body.subject(), &body)
        })
    }

    /// Decides whether a run meets the rules. The decision on a run in the ledger is appended to it.
    ///
    /// A fail is a result. An error means that the run could not be read, or that the rules do not fit it.
    pub fn gate(&self, run: &str, options: &GateOptions) -> Result<Gated> {
        let session = self.session();
        session.keep_doubts_quiet();
        let rules = options.rules_in_force()?;
        let resolved = session.resolve(run)?;
        let baseline = match rules.baseline.as_ref().and_then(|rule| rule.run.as_deref()) {
            Some(baseline) => Some(session.resolve(baseline)?),
            None => None,
        };
        let (run, decision) = decide(&session, &resolved, baseline.as_ref(), &rules)?;
        let mut gated = Gated {
            decision,
            rules,
            // Files are judged on their own, whatever is wrong with the ledger.
            baseline_id: baseline.as_ref().and_then(|baseline| baseline.id(&session).ok()?),
            history: GateHistory::default(),
            ledger_doubts: Vec::new(),
            record: None,
        };

        let baseline_is_stored = baseline.is_some_and(|baseline| baseline.stored().is_some());
        if resolved.stored().is_none() && !baseline_is_stored {
            // Files are judged on their own, so a ledger that is unusable costs only the history.
            if let Err(error) = add_history_of_files(&session, &resolved, &run, &mut gated) {
                gated.decision.notes.push(format!("earlier decisions were not looked up: {error}"));
            }
            return Ok(gated);
        }
        match session.standing()? {
            Ok(ledger) => {
                gated.history = GateHistory::read(&session, &ledger, &resolved, &run, &gated)?;
                append(&session, &ledger, &resolved, &mut gated)?;
            }
            Err(doubts) => {
                // A baseline from this ledger has the same doubts among its objections.
                if !baseline_is_stored {
                    for doubt in &doubts {
                        let message = format!("{doubt}; {}", doubt.remedy());
                        gated.decision.checks.push(RuleCheck::new("ledger", Outcome::Inconclusive, message));
                    }
                }
                gated.decision.decision = Outcome::Inconclusive;
                gated.ledger_doubts = doubts;
            }
        }
        Ok(gated)
    }
}

fn decide(
    session: &Session,
    resolved: &Resolved,
    baseline: Option<&Resolved>,
    rules: &Rules,
) -> Result<(Run, Decision)> {
    let Some(baseline) = baseline else {
        let run = resolved.load(KeepText::Nothing)?;
        let decision = audit::gate(&run, rules, None)?;
        return Ok((run, decision));
    };
    let [run, reference] = resolve::load_both([resolved, baseline], KeepText::Nothing)?;
    let objections = baseline.objections(session)?;
    let decision = audit::gate(&run, rules, Some(&Reference { run: &reference, objections }))?;
    Ok((run, decision))
}

fn add_history_of_files(session: &Session, resolved: &Resolved, run: &Run, gated: &mut Gated) -> Result<()> {
    if let Some(ledger) = session.trusted_ledger_if_any()? {
        gated.history = GateHistory::read(session, &ledger, resolved, run, gated)?;
    }
    Ok(())
}

/// Appends the decision on a run that was named in `ledger`.
fn append(session: &Session, ledger: &TrustedLedger, resolved: &Resolved, gated: &mut Gated) -> Result<()> {
    let Some(named) = resolved.stored() else { return Ok(()) };
    let Some(run) = ledger.run(named.id)? else { return Ok(()) };
    let subject = RulesRecord(gated.rules.clone()).subject();
    let body = DecisionRecord::of(gated);
    let remarks = DecisionRemarks::of(gated);
    let runs: Vec<_> = gated.baseline_id.into_iter().chain([run.id]).collect();
    let appended = session
        .writer()
        .and_then(|mut writer| writer.append_annotation(Kind::DECISION, &runs, Some(subject), &body, &remarks));
    match appended {
        Ok(record) => gated.record = Some(record),
        // The outcome stands for someone who may only read the ledger.
        Err(error) => gated.decision.notes.push(format!("the decision was not appended: {error}")),
    }
    Ok(())
}

//! What came before a gate's decision, in sentences.

use crate::words::{count, some_of};
use crate::workspace::{EarlierDecision, Gated, Outcome, Rules};
use serde_json::Value;

/// Of each kind. The JSON result has them all.
const SHOWN_MAX: usize = 5;

pub fn sentences(gated: &Gated) -> Vec<String> {
    let history = &gated.history;
    let mut sentences = Vec::new();
    if let Some(attempts) = history.earlier_attempts {
        let were = if history.registered { "were" } else { "were not" };
        let attempts = count(attempts, "earlier attempt");
        let record = gated.record.map(|record| format!(" This decision is record {record}.")).unwrap_or_default();
        sentences.push(format!("The rules {were} registered before the run; the ledger holds {attempts}.{record}"));
    }
    if gated.decision.decision != Outcome::Pass {
        return sentences;
    }
    // However often the run has passed since, a decision that was no pass comes first.
    let mut decisions: Vec<_> = history.earlier_decisions.iter().collect();
    decisions.sort_by_key(|earlier| earlier.outcome == Some(Outcome::Pass));
    for earlier in decisions.iter().take(SHOWN_MAX) {
        sentences.push(earlier_decision(earlier, &gated.rules));
    }
    if decisions.len() > SHOWN_MAX {
        sentences.push(format!("--json lists all {} earlier decisions on this run.", decisions.len()));
    }
    for rival in history.rival_rules.iter().take(SHOWN_MAX) {
        let record = rival.record;
        sentences.push(match &rival.rules {
            Some(rules) => format!("Other rules for these tasks were registered in record {record}: {}.", brief(rules)),
            None => format!("Other rules, which cannot be read, were registered in record {record}."),
        });
    }
    if history.rival_rules.len() > SHOWN_MAX {
        sentences.push(format!("--json lists all {} other registered rules.", history.rival_rules.len()));
    }
    sentences
}

fn earlier_decision(earlier: &EarlierDecision, own_rules: &Rules) -> String {
    let start = format!("Earlier decision on this run, in record {}", earlier.record);
    match (earlier.outcome, &earlier.rules) {
        (Some(outcome), Some(rules)) if rules == own_rules => {
            format!("{start}: {}, by the same rules.", outcome.name())
        }
        (Some(outcome), Some(rules)) => format!("{start}: {}, by {}.", outcome.name(), brief(rules)),
        _ => format!("{start}: unknown, as the record cannot be read."),
    }
}

/// The keys that are set, as a rules file names them.
fn brief(rules: &Rules) -> String {
    let mut parts = Vec::new();
    add_keys("", &serde_json::json!(rules), &serde_json::json!(Rules::default()), &mut parts);
    parts.join("; ")
}

fn add_keys(path: &str, value: &Value, default: &Value, parts: &mut Vec<String>) {
    let text = |value: &Value| crate::evidence::json::text(value).into_owned();
    match value {
        _ if value == default => {}
        Value::Object(members) if members.values().all(Value::is_null) => parts.push(path.into()),
        Value::Object(members) => {
            for (key, member) in members {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                add_keys(&path, member, &default[key], parts);
            }
        }
        Value::Array(items) if items.is_empty() => {}
        Value::Array(items) => parts.push(format!("{path} {}", some_of(items.iter().map(text)))),
        other => parts.push(format!("{path} {}", text(other))),
    }
}

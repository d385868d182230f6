//! `log` names each record's run and says what the record decided.

use crate::support::*;
use serde_json::{Value, json};

/// `[run name, outcome]` of each record of a kind.
fn told(user: &User, kind: &str) -> Value {
    let logged = user.ok(&["log", "--kind", kind, "--json"]).json();
    logged["records"].as_array().unwrap().iter().map(|record| json!([record["run_name"], record["outcome"]])).collect()
}

#[test]
fn each_record_has_its_runs_name_and_its_outcome() {
    let user = User::new();
    user.ok(&["init", "--name", "ann"]);
    user.append(&(run_of("a", "m", &[1.0, 0.0]) + &run_of("b", "n", &[1.0, 1.0])));
    user.run(&["gate", "a", "--tasks", "t", "--min", "0.9"]).exits(1);
    user.ok(&["gate", "b", "--tasks", "t", "--min", "0.9"]);
    user.run(&["diagnose", "a", "b", "--record"]);
    user.ok(&["label", "a", "--case", "c1", "format", "--note", "a private note"]);
    user.ok(&["freeze", "a", "--name", "v1", "--disposition", "repair"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
    let colleague = user.colleague("bo");
    colleague.ok(&["key", "generate"]);
    user.ok(&["key", "admit", &colleague.key(), "--role", "reviewer", "--name", "bo"]);
    user.ok(&["key", "revoke", "bo"]);
    user.ok(&["hold", "b", "--reason", "dispute"]);
    user.ok(&["hold", "b", "--lift", "--reason", "settled"]);
    let erased = user.ok(&["erase", "b", "--case", "c0", "--reason", "asked", "--yes", "--json"]).json();
    let erased: u64 = erased["runs"][0]["records"].as_object().unwrap().values().filter_map(Value::as_u64).sum();

    assert_eq!(told(&user, "decision"), json!([["a", "FAIL at 0.500"], ["b", "PASS at 1.000"]]));
    assert_eq!(told(&user, "diagnosis"), json!([["b", "CHANGED"]]));
    assert_eq!(told(&user, "label,note"), json!([["a", null], ["a", "format"]]));
    assert_eq!(told(&user, "baseline"), json!([[null, "v1: repair before comparison"]]));
    assert_eq!(told(&user, "release"), json!([[null, "released the text and scores of v1"]]));
    assert_eq!(told(&user, "admit"), json!([[null, "admitted ann as owner"], [null, "admitted bo as reviewer"]]));
    assert_eq!(told(&user, "revoke"), json!([[null, "revoked bo as reviewer"]]));
    assert_eq!(told(&user, "hold"), json!([["b", "hold placed"], ["b", "hold lifted"]]));
    assert_eq!(told(&user, "erasure"), json!([["b", format!("erased {}", count(erased))]]));
    assert_eq!(told(&user, "grade")[1], json!(["a", "acc 0.000"]));
    assert_eq!(told(&user, "response"), json!([["a", null], ["a", null], ["b", "erased"], ["b", null]]));
    let text = user.ok(&["log"]).says("a FAIL at 0.500").says("b hold placed").stdout;
    assert!(["question", "answer", "private note", "dispute"].iter().all(|words| !text.contains(words)), "{text}");
}

fn count(records: u64) -> String {
    if records == 1 { "1 record".into() } else { format!("{records} records") }
}

#[test]
fn a_locked_body_says_so_and_many_runs_keep_their_names() {
    let user = User::new();
    user.ok(&["key", "generate", "--age"]);
    let names: Vec<_> = (0..20).map(|at| format!("run-{at}")).collect();
    let events: String = names.iter().map(|name| run_of(name, "m", &[1.0])).collect();
    user.pipe(&["append", "--policy", "confidential"], &events).exits(0);
    let of_all = |outcome: Value| names.iter().map(|name| json!([name, outcome])).collect::<Vec<_>>();
    let sorted = |told: Value| {
        let mut records = told.as_array().unwrap().clone();
        records.sort_by_key(|record| names.iter().position(|name| record[0] == *name));
        records
    };
    assert_eq!(sorted(told(&user, "response")), of_all(Value::Null));
    assert_eq!(sorted(told(&user.colleague("keyless"), "response")), of_all(json!("locked")));
}

#[test]
fn a_damaged_body_costs_only_its_own_outcome() {
    let user = User::new();
    user.append(&(run_of("a", "m", &[0.0]) + &run_of("b", "m", &[1.0])));
    user.run(&["gate", "a", "--tasks", "t", "--min", "0.9"]).exits(1);
    user.ok(&["gate", "b", "--tasks", "t", "--min", "0.9"]);
    user.ok(&["hold", "--reason", "dispute"]);
    let segment = files_under(user.path(".evl/segments")).remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = memchr::memmem::find(&bytes, b"\"decision\":\"fail\"").unwrap();
    bytes[at + 1] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    assert_eq!(told(&user, "decision"), json!([["a", "unreadable"], ["b", "PASS at 1.000"]]));
}

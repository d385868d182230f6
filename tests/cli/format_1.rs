//! What commit dc4fda0 stored still verifies and reads whole. See `fixtures/format-1/README.md`.

use crate::support::*;
use serde_json::Value;
use std::collections::BTreeSet;

const KINDS: &str = "run numbering manifest wording site header raw response outcome grade grade-detail summary \
    profile call sources label note baseline rules decision diagnosis reason admit revoke hold erasure erased policy \
    data-key close release anchor accept";

/// Someone with a copy of the fixtures, who trusts no key and can decrypt nothing.
fn stranger() -> User {
    let user = User::new().with("EVL_LEDGER", "ledger");
    copy_tree(fixture("format-1"), user.path(""));
    user
}

/// Someone who trusts the first owner and holds the age identity.
fn reader() -> User {
    let user = stranger().with("EVL_AGE_IDENTITY", "age-identity.txt");
    user.ok(&["trust", "owner.vkey"]);
    user
}

fn expected_json(user: &User, name: &str) -> Value {
    serde_json::from_str(&user.read(&format!("expected/{name}.json"))).unwrap()
}

fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn expected_records() -> Vec<Value> {
    let file = std::fs::File::open(fixture("format-1/expected/records.jsonl.gz")).unwrap();
    parse_lines(&std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap())
}

/// `found` may have keys that `expected` lacks, at any depth, but may not lose or change a value.
fn assert_keeps(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            for (key, value) in expected {
                let kept = found.get(key).unwrap_or_else(|| panic!("{place} lost `{key}`"));
                assert_keeps(kept, value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(found), Value::Array(expected)) => {
            assert_eq!(found.len(), expected.len(), "the length of {place}");
            for (at, value) in expected.iter().enumerate() {
                assert_keeps(&found[at], value, &format!("{place}[{at}]"));
            }
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

fn assert_same_events(user: &User, exported: &Output, name: &str) {
    let expected = parse_lines(&user.read(&format!("expected/events/{name}.jsonl")));
    assert_keeps(&parse_lines(&exported.stdout).into(), &expected.into(), name);
}

#[track_caller]
fn assert_verified(user: &User, arguments: &[&str]) -> Value {
    let result = user.ok(&[&["--json", "verify"], arguments].concat()).json();
    assert_eq!(result["status"], "verified");
    assert_eq!(result["origin"], user.read("checkpoint.txt").lines().next().unwrap());
    result
}

#[test]
fn the_ledger_verifies_with_only_its_first_owners_key() {
    let user = stranger();
    user.run(&["verify"]).exits(3);
    let result = assert_verified(&user, &["--trust", "owner.vkey", "--since", "checkpoint.txt"]);
    assert_eq!(result["records"], expected_records().len());
    assert_eq!(user.ok(&["checkpoint"]).stdout, user.read("ledger/head"));
}

#[test]
fn both_bundles_verify_without_the_ledger() {
    let user = stranger().with("EVL_LEDGER", "absent");
    for (bundle, signer) in [("released.zip", "owner.vkey"), ("scores-only.zip", "rotated.vkey")] {
        user.run(&["verify", bundle]).exits(3);
        let result = assert_verified(&user, &[bundle, "--trust", signer]);
        assert_eq!(result["signer"], user.read(signer).trim());
    }
}

#[test]
fn the_proof_verifies_with_its_own_body_only() {
    let user = stranger().with("EVL_LEDGER", "absent");
    assert_verified(&user, &["c4.proof", "--body", "c4.body", "--trust", "ci.vkey"]);
    user.run(&["verify", "c4.proof", "--body", "checkpoint.txt", "--trust", "ci.vkey"]).exits(1);
}

#[test]
fn the_ledger_gives_the_same_body_for_the_proved_record() {
    let user = reader();
    user.write("again.proof", user.ok(&["prove", "internal", "--case", "c4", "--body", "again.body"]).stdout);
    assert_eq!(user.read("again.proof"), user.read("c4.proof"));
    assert_eq!(std::fs::read(user.path("again.body")).unwrap(), std::fs::read(user.path("c4.body")).unwrap());
}

#[test]
fn the_time_stamp_holds_under_its_own_root_only() {
    let user = reader();
    user.ok(&["trust", "rotated.vkey"]);
    let other_root = fixture("tsa-root.pem");
    for subject in [&[][..], &["released.zip"], &["scores-only.zip"]] {
        assert_verified(&user, &[subject, &["--tsa-root", "tsa-root.pem"]].concat());
        user.run(&[&["verify"], subject, &["--tsa-root", &other_root]].concat()).exits(3);
    }
}

#[test]
fn the_log_lists_the_same_records_and_every_kind() {
    let mut expected = expected_records();
    for record in &mut expected {
        let record = record.as_object_mut().unwrap();
        record.remove("content");
        record.remove("absent");
    }
    let log = reader().ok(&["log", "--json"]).json();
    assert_keeps(&log["records"], &expected.into(), "log");

    let records = log["records"].as_array().unwrap();
    let kinds: BTreeSet<_> = records.iter().map(|record| record["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, KINDS.split_whitespace().collect());
}

#[test]
fn every_record_shows_the_same_content() {
    let user = reader();
    for (index, expected) in expected_records().iter().enumerate() {
        let shown = user.json(&["show", "--record", &index.to_string()]);
        assert_keeps(&shown, expected, &format!("record {index}"));
    }
}

#[test]
fn each_run_has_the_same_events_and_identity() {
    let user = reader();
    let runs = expected_json(&user, "runs");
    assert_keeps(&user.ok(&["runs", "--json"]).json(), &runs, "runs");

    let identities = expected_json(&user, "identities");
    for run in runs["runs"].as_array().unwrap() {
        let name = run["name"].as_str().unwrap();
        // An export that lacks a record says so by its exit code.
        let code = if name.starts_with("erased") { 3 } else { 0 };
        assert_same_events(&user, &user.run(&["export", name]).exits(code), name);
        assert_keeps(&user.json(&["show", name])["identity"], &identities[name], name);
    }
}

#[test]
fn each_bundled_run_has_the_same_events_and_identity() {
    let user = reader().with("EVL_LEDGER", "absent");
    user.ok(&["trust", "rotated.vkey"]);
    let identities = expected_json(&user, "identities");
    for bundle in ["released", "scores-only"] {
        for name in ["internal", "recorded"] {
            let run = format!("{bundle}.zip#{name}");
            assert_same_events(&user, &user.run(&["export", &run]), &format!("{bundle}-{name}"));
            assert_eq!(user.json(&["show", &run])["identity"]["evaluation"], identities[name]["evaluation"], "{run}");
        }
    }
}

#[test]
fn encrypted_runs_open_only_with_the_identity() {
    let reader = reader();
    let stranger = stranger();
    for run in ["confidential", "personal"] {
        let export = ["export", run, "--trust", "owner.vkey"];
        assert!(reader.ok(&export).stdout.contains("4 + 4?"));
        assert!(!stranger.run(&export).exits(3).stdout.contains("4 + 4?"));
    }
}

/// The owner of the ledger in `fixtures/format-1-writable`.
pub fn owner() -> User {
    let user = User::new();
    copy_tree(fixture("format-1-writable"), user.path(""));
    std::fs::rename(user.path("ledger"), user.path(".evl")).unwrap();
    user
}

#[test]
fn its_owner_goes_on_appending_gating_and_publishing() {
    let user = owner();
    user.ok(&["import", "base.jsonl"]).says("nothing added");
    let base = user.read("base.jsonl");
    user.pipe(&["append", "--policy", "confidential"], r#"{"kind":"close","run":"secret"}"#).exits(0);
    let rest: Vec<_> = base.lines().skip(5).map(|line| line.replace(r#""base""#, r#""open""#) + "\n").collect();
    user.append(&rest.concat());
    user.append(&base.replace(r#""base""#, r#""new""#));
    for run in ["open", "new"] {
        user.ok(&["check", run]);
        assert_eq!(user.json(&["diagnose", "v1", run])["verdict"], "reproduced", "{run}");
    }
    let gated = user.ok(&["gate", "new", "--rules", "rules.toml", "--json"]).json();
    assert_eq!(gated["registered"], true);
    assert_eq!(gated["earlier_attempts"], 3);
    assert_eq!(user.json(&["gate", "base", "--rules", "rules.toml"])["earlier_decisions"][0]["record"], 42);

    user.ok(&["label", "base", "uncertain", "--case", "c0", "--note", "unsure"]);
    user.ok(&["freeze", "base", "new", "--name", "v2", "--supersedes", "v1"]);
    for baseline in ["v1", "v2"] {
        let bundled = user.ok(&["bundle", baseline, "-o", "out.zip", "--scores-only", "--json"]).json();
        assert_eq!(bundled["format_1_runs"], serde_json::json!(["base"]));
        user.ok(&["verify", "out.zip"]);
    }
    user.ok(&["verify"]);
}

#[test]
fn its_owner_erases_a_case_a_run_and_a_persons_data() {
    let user = owner();
    assert_eq!(user.json(&["find", "subject seven"])["matches"].as_array().unwrap().len(), 3);
    user.ok(&["erase", "--matching", "subject seven", "--reason", "asked", "--yes", "--receipt", "receipt"]);
    assert!(!user.disk_holds("Subject Seven"));
    assert_eq!(user.json(&["find", "subject seven"])["matches"], serde_json::json!([]));
    user.ok(&["verify", "receipt"]);

    user.ok(&["erase", "base", "--case", "c2", "--scores", "--reason", "asked", "--yes"]).says("format 1");
    assert!(!user.run(&["export", "base"]).stdout.contains("\"c2\""));
    user.ok(&["erase", "secret", "--reason", "asked", "--yes"]);
    assert!(!user.run(&["export", "secret"]).stdout.contains("Who is"));
    user.ok(&["verify"]);
}

#[test]
fn a_name_that_cannot_be_erased_is_told_as_remaining() {
    let user = owner();
    let erased = user.run(&["erase", "--matching", "open", "--reason", "asked", "--yes", "--json"]).exits(1).json();
    assert_eq!(erased["remaining"].as_array().unwrap().len(), 1, "{erased}");
    user.ok(&["verify"]);
}

#[test]
fn a_baseline_that_blocks_stays_until_a_new_one_takes_its_place() {
    let user = owner();
    let erase = ["erase", "--matching", "no consent", "--reason", "asked", "--yes"];
    user.run(&erase).exits(1).says("It stays");
    user.run(&["bundle", "held-back", "-o", "out.zip", "--release"]).exits(1);
    user.ok(&["freeze", "secret", "--name", "lifted", "--supersedes", "blocked"]);
    user.ok(&erase).says("Baselines that go: blocked");
    assert!(!user.disk_holds("no consent"));
}

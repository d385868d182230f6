//! A second verifier, which was written from `docs/format.md` alone, agrees with evl on both formats.

use crate::support::*;
use serde_json::Value;

fn second_reader(user: &User, arguments: &[&str]) -> Output {
    let script = repository("tests/peers/read_ledger.py");
    user.tool("python3", &[&["-B", &script], arguments].concat())
}

/// The reader must give each of `runs` the identity that evl does.
fn assert_same_identities(user: &User, read: &Output, runs: &[&str]) {
    let lines: Vec<Value> = read.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for run in runs {
        let id = short_id(user, run);
        let own = lines.iter().find(|line| line["run"].as_str().is_some_and(|own| own.starts_with(&id))).unwrap();
        assert_eq!(own["identity"], user.json(&["show", run])["identity"]["evaluation"], "{run}");
    }
}

#[test]
#[ignore = "needs age, and Python with cbor2, cryptography and zstandard"]
fn it_verifies_and_decrypts_format_1() {
    let user = User::new().with("EVL_LEDGER", "ledger").with("EVL_AGE_IDENTITY", "age-identity.txt");
    copy_tree(fixture("format-1"), user.path(""));
    user.ok(&["trust", "owner.vkey"]);
    let read = second_reader(&user, &["ledger", "ledger", &user.read("owner.vkey"), "age-identity.txt"]);
    assert_same_identities(&user, &read, &["public", "confidential", "personal", "imported", "recorded"]);
    second_reader(&user, &["bundle", "released.zip", &user.read("owner.vkey")]).says("4 + 4?");
    second_reader(&user, &["proof", "c4.proof", &user.read("ci.vkey"), "c4.body"]);
}

#[test]
#[ignore = "needs age, and Python with cbor2, cryptography and zstandard"]
fn it_verifies_and_decrypts_format_2_after_format_1() {
    let user = crate::format_1::owner();
    let examples: String = (0..600).map(|at| format!("{at} + 1 = {}. ", at + 1)).collect();
    user.append(&run_of("shots", "m", &[1.0; 4]).replace("question", &examples));
    user.edited("lm-eval/base", "lm", "8 - 2 = 6.", &examples);
    user.ok(&["import", "lm", &fixture("monday"), "--policy", "personal"]);
    user.ok(&["import", &fixture("promptfoo/base"), "--name", "promptfoo", "--policy", "confidential"]);
    user.ok(&["erase", "--matching", "Subject Seven", "--reason", "asked", "--yes", "--receipt", "receipt"]);
    user.ok(&["freeze", "shots", "lm", "--name", "v2", "--supersedes", "v1"]);
    user.ok(&["bundle", "v2", "-o", "v2.zip", "--release"]);
    user.write("proof", user.ok(&["prove", "shots", "--case", "c3", "--body", "body"]).stdout);

    let key = user.key();
    let read = second_reader(&user, &["ledger", ".evl", &key, "home/age.key"]).says("capital of Switzerland");
    assert_same_identities(&user, &read, &["shots", "lm", "monday", "promptfoo"]);
    assert!(!second_reader(&user, &["ledger", ".evl", &key]).stdout.contains("Switzerland"));
    assert_same_identities(&user, &second_reader(&user, &["bundle", "v2.zip", &key]), &["shots", "lm"]);
    second_reader(&user, &["proof", "proof", &key, "body"]).says("599 + 1 = 600");
    second_reader(&user, &["receipt", "receipt", &key]);

    let segment = files_under(user.path(".evl/segments")).remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&segment, bytes).unwrap();
    let script = repository("tests/peers/read_ledger.py");
    let refused = user.program("python3", &["-B", &script, "ledger", ".evl", &key]).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("does not hash"), "{refused:?}");
}

//! The ledgers and the bundle in the repository. Every release must read them as they are, so never make them afresh.

use crate::support::*;
use serde_json::json;

/// A stranger with a copy of a ledger, who trusts the example's key.
fn reader_of(ledger: &str) -> User {
    let user = User::new();
    copy_tree(ledger, user.path(".evl"));
    user.run(&["trust", &repository("ledger/owner.vkey")]).exits(0);
    user
}

#[test]
fn the_example_ledger_verifies_and_reads() {
    let user = reader_of(&repository("ledger"));
    let stored = user.stored();
    user.colleague("doubter").run(&["verify"]).exits(3);
    user.ok(&["verify", "--tsa-root", &fixture("tsa-root.pem")]).says("existed by");
    user.ok(&["verify", &fixture("thursday")]).says("byte for byte");
    let diagnosis = user.json(&["diagnose", "baseline", "thursday"]);
    assert_eq!((changed_layers(&diagnosis), &diagnosis["cases"]["scores_differ"]), (vec!["decoding"], &json!(3)));
    assert_eq!(user.json(&["check", "monday"])["labels"]["counts"], json!({"model-failure": 9}));
    user.ok(&["show", "thursday", "--case", "a04"]).says("truncation").says("Model-labelled");
    user.ok(&["show", "partly-erased", "--task", "lab_capitals", "--case", "7"]).says("is erased");

    let encrypted = ["show", "encrypted", "--task", "lab_capitals", "--case", "7"];
    user.ok(&encrypted).says("is locked");
    // Release 0.1.0 signed no counts of grades, so without the key nobody has checked them.
    let gate = ["gate", "encrypted", "--tasks", "lab_capitals", "--min", "0.5"];
    user.run(&gate).exits(3).says("never checked");
    user.ok(&[&gate[..], &["--max-unchecked", "100%"]].concat());
    let identity = std::fs::read_to_string(fixture("example-age-identity.txt")).unwrap();
    user.with("EVL_AGE_IDENTITY", &identity).ok(&encrypted).says("capital of Switzerland");
    assert_eq!(user.stored(), stored);
}

#[test]
fn the_example_bundle_verifies_and_reads() {
    let (user, bundle) = (User::new(), fixture("baseline.zip"));
    user.run(&["verify", &bundle]).exits(3);
    user.ok(&["trust", &repository("ledger/owner.vkey")]);
    user.ok(&["verify", &bundle, "--tsa-root", &fixture("tsa-root.pem")])
        .says("graders (20 checked)")
        .says("existed by");
    assert_eq!(changed_layers(&user.json(&["diagnose", &bundle, &fixture("thursday")])), ["decoding"]);
    user.ok(&["report", &bundle]).says("Model-labelled");
}

#[test]
fn damaged_ledgers_get_their_stated_verdicts() {
    let verdicts = std::fs::read_to_string(fixture("damaged/verdicts.tsv")).unwrap();
    let rows: Vec<Vec<_>> = verdicts.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len() + 1, std::fs::read_dir(fixture("damaged")).unwrap().count());
    for row in rows {
        reader_of(&fixture(&format!("damaged/{}", row[0])))
            .run(&["verify"])
            .exits(row[1].parse().unwrap())
            .says(row[2]);
    }
}

#[test]
fn the_examples_hold_no_signing_key_and_no_local_path() {
    let files = [files_under(repository("ledger")), files_under(fixture("damaged"))].concat();
    let members = super::members(fixture("baseline.zip")).into_iter().map(|(_, bytes)| bytes);
    for bytes in files.iter().map(|file| std::fs::read(file).unwrap()).chain(members) {
        for text in ["PRIVATE+KEY", "PRIVATE KEY", "/home/", "/root/", "/tmp/", "/work/"] {
            assert!(!holds(&bytes, text), "{text}");
        }
    }
}

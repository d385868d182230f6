//! `report`, `bundle` and `verify BUNDLE`, as a publisher and as a stranger.

mod claims;
mod example;
mod forged;
pub mod pages;
mod peers;

use crate::replay::{doubles, evaluator, run_on};
use crate::support::*;
use crate::wire::client::{Serving, of_responses};
use crate::wire::mock::Mock;
use serde_json::json;
use sha2::{Digest, Sha256};
use std::io::Read;

type Members = Vec<(String, Vec<u8>)>;

fn members(path: impl AsRef<std::path::Path>) -> Members {
    let mut zip = zip::ZipArchive::new(std::fs::File::open(path).unwrap()).unwrap();
    let count = zip.len();
    let member = |at| {
        let mut member = zip.by_index(at).unwrap();
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes).unwrap();
        (String::from_utf8(member.name_raw().into()).unwrap(), bytes)
    };
    (0..count).map(member).collect()
}

fn bundle_holds(user: &User, bundle: &str, text: &str) -> bool {
    members(user.path(bundle)).iter().any(|(_, bytes)| holds(bytes, text))
}

/// Freezes `run` as `base`, and releases it in `b.zip`.
fn publish(user: &User, run: &str) {
    user.ok(&["freeze", run, "--name", "base"]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--release"]);
}

/// Someone with the owner's public key in `owner.vkey`, and no ledger.
fn stranger(owner: &User) -> User {
    owner.write("owner.vkey", owner.key());
    owner.colleague("stranger").with("EVL_LEDGER", "strangers-ledger")
}

#[test]
fn a_stranger_checks_a_bundle_offline_and_uses_it_as_a_run() {
    let owner = User::new();
    publish(&owner, &fixture("monday"));
    let (stranger, thursday) = (stranger(&owner), fixture("thursday"));
    for command in
        [&["verify", "b.zip"][..], &["show", "b.zip"], &["diagnose", "b.zip", &thursday], &["playback", "b.zip"]]
    {
        stranger.run(command).exits(3).says("not trusted");
    }
    stranger.ok(&["trust", "owner.vkey"]);
    stranger
        .ok(&["verify", "b.zip"])
        .says("no record of its 1 run was left out")
        .says("follow from its grades (2 checked)")
        .says("by built-in graders (20 checked)")
        .says("Not proved");
    assert_eq!(stranger.json(&["diagnose", "b.zip", &fixture("monday")])["verdict"], "reproduced");
    assert_eq!(changed_layers(&stranger.json(&["diagnose", "b.zip", &thursday])), ["decoding"]);
    stranger.ok(&["show", "b.zip", "--case", "a04", "--raw"]).says("7 + 8 = 15");
    stranger.ok(&["gate", "b.zip", "--tasks", "lab_capitals", "--min", "0.7"]);
    let gate = ["gate", &thursday, "--tasks", "lab_arith", "--baseline", "b.zip", "--margin", "0.01"];
    stranger.run(&gate).exits(3).says("max_tokens changed");
    assert!(!owner.path("strangers-ledger").exists());
}

#[test]
fn a_third_party_publishes_a_reproduction_that_cites_the_bundle() {
    let owner = evaluator();
    run_on(&owner, &Mock::model(doubles), "r");
    publish(&owner, "r");
    let third = stranger(&owner);
    third.ok(&["trust", "owner.vkey"]);
    let model = Serving::start(&third, &["playback", "b.zip"]);
    let replayed = third.json(&["replay", "b.zip", "--to", &format!("http://{}/v1", model.address), "--name", "mine"]);
    assert_eq!(replayed["verdict"], "reproduced", "{replayed}");
    third.ok(&["freeze", "mine", "--name", "reproduction"]);
    third.ok(&["bundle", "reproduction", "-o", "mine.zip", "--release"]);
    let digest = hex::encode(Sha256::digest(std::fs::read(owner.path("b.zip")).unwrap()));
    owner.ok(&["verify", "mine.zip", "--trust", &third.key()]).says(&digest);
}

#[test]
fn the_default_policy_makes_the_publisher_choose_and_only_an_owner_releases() {
    let (owner, reviewer) = (User::new(), "audit");
    owner.ok(&["freeze", &fixture("monday"), "--name", "base"]);
    owner.ok(&["key", "admit", &owner.colleague(reviewer).key(), "--role", "reviewer"]);
    let (files, stored) = (files_under(owner.path("")).len(), owner.stored());
    owner.run(&["bundle", "base", "-o", "b.zip"]).exits(2).says("--scores-only");
    assert_eq!(files_under(owner.path("")).len(), files);
    assert_ne!(owner.colleague(reviewer).run(&["bundle", "base", "-o", "b.zip", "--release"]).says("owner").code, 0);
    assert!(!owner.path("b.zip").exists() && owner.stored() == stored);
    owner.ok(&["bundle", "base", "-o", "b.zip", "--release"]);
    assert_eq!(owner.json(&["log", "--kind", "release"])["records"].as_array().unwrap().len(), 1);
}

#[test]
fn a_scores_only_bundle_holds_no_prompt_response_or_note() {
    let user = evaluator();
    user.ok(&["import", &fixture("monday"), &fixture("lm-eval/base")]);
    user.ok(&["label", "monday", "--case", "c08", "model-failure", "--note", "names the wrong city"]);
    run_on(&user, &Mock::model(doubles), "live");
    user.ok(&["freeze", "monday", "base", "live", "--name", "all"]);
    user.ok(&["bundle", "all", "-o", "scores.zip", "--scores-only"]).says("1 note");
    user.ok(&["bundle", "all", "-o", "whole.zip", "--release"]);
    let outputs = ["monday", "base", "live"].map(|run| of_responses(&user, run, "output")).concat();
    let plain = outputs.iter().map(String::as_str).filter(|output| !output.contains(['\n', '"', '\\']));
    let others = ["What is", "helpful assistant", "Be careful", "Ankara", "wrong city", "{{question}}"];
    for text in plain.chain(others) {
        assert!(bundle_holds(&user, "whole.zip", text) && !bundle_holds(&user, "scores.zip", text), "{text}");
    }
    let verified = user.ok(&["verify", "scores.zip"]).says("not checked: 20 grades of monday");
    assert!(!verified.stdout.contains("built-in graders") && !verified.stdout.contains("Warnings"));
    let [bundled, stored] = ["scores.zip#monday", "monday"].map(|run| user.json(&["check", run]));
    for part in ["/scores/0/recomputed", "/scores/1/interval", "/identity", "/labels"] {
        assert_eq!(bundled.pointer(part).unwrap(), stored.pointer(part).unwrap());
    }
}

#[test]
fn a_guess_at_a_bundles_endpoint_cannot_be_confirmed() {
    let user = User::new();
    user.ok(&["import", &fixture("monday"), "--policy", "public"]);
    user.ok(&["freeze", "monday", "--name", "v1"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip"]);
    let endpoint = "http://127.0.0.1:18432/v1";
    user.ok(&["export", "monday"]).says(endpoint);
    assert!(!bundle_holds(&user, "v1.zip", &hex::encode(<sha2::Sha256 as sha2::Digest>::digest(endpoint))));
    let diagnosis = user.json(&["diagnose", "v1.zip", &fixture("monday"), "--strict"]);
    assert_eq!(diagnosis["verdict"], "reproduced");
}

#[test]
fn a_record_that_quotes_the_runs_own_endpoint_is_withheld() {
    let user = User::new();
    let manifest = r#"{"kind":"manifest","run":"r","circumstances":{"endpoint":"https://gpu7.corp.example/v1"}}"#;
    user.append(&format!("{manifest}\n{}", run_of("r", "m", &[0.0])));
    let case = user.ok(&["export", "r", "--csv"]).stdout.lines().nth(1).unwrap().split(',').nth(1).unwrap().to_owned();
    user.ok(&["label", "r", "--case", &case, "uncertain", "--note", "gpu7.corp.example was slow"]);
    user.ok(&["freeze", "r", "--name", "v1"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
    assert!(!bundle_holds(&user, "v1.zip", "gpu7.corp.example"));
}

#[test]
fn no_unrelated_run_address_or_local_path_goes_into_a_bundle() {
    let (user, mock) = (evaluator(), Mock::model(doubles));
    user.append(&run_of("a-private-run", "a-private-model", &[1.0]));
    user.append(&run_of("local", "/home/someone/weights.gguf", &[1.0]));
    user.ok(&["import", &fixture("inspect/server-stopped"), &fixture("lm-eval/base")]);
    run_on(&user, &mock, "live");
    run_on(&user, &mock, "an-unlucky-attempt");
    user.ok(&["diagnose", "live", "an-unlucky-attempt", "--record"]);
    user.ok(&["freeze", "server-stopped", "base", "live", "local", "--name", "all", "--disposition", "repair"]);
    user.ok(&["bundle", "all", "-o", "b.zip", "--release"]);
    for text in ["a-private", "127.0.0.1", "/home/someone", "site-packages", "data/arith.jsonl"] {
        assert!(user.disk_holds(text) && !bundle_holds(&user, "b.zip", text), "{text}");
    }
    user.ok(&["verify", "b.zip"]).says("an-unlucky-attempt").says("14 cases ended in an error");
    assert!(bundle_holds(&user, "b.zip", "1 other attempt"));
}

#[test]
fn an_encrypted_run_is_released_opened_by_someone_who_can_read_it() {
    let (owner, second) = (User::new(), "second");
    owner.ok(&["key", "generate", "--age"]);
    owner.ok(&["import", &fixture("monday"), "--policy", "confidential"]);
    publish(&owner, "monday");
    stranger(&owner).ok(&["verify", "b.zip", "--trust", "owner.vkey"]).says("built-in graders (20 checked)");
    assert!(!bundle_holds(&owner, "b.zip", "age-encryption"));
    owner.ok(&["key", "admit", &owner.colleague(second).key(), "--role", "owner"]);
    owner
        .colleague(second)
        .run(&["bundle", "base", "-o", "locked.zip", "--release", "--trust", "owner.vkey"])
        .exits(3)
        .says("encrypted");
    assert!(!owner.path("locked.zip").exists());
}

/// A run with evl's own exact grader, and a case for each output and score. Every target is `1`.
fn graded(cases: &[(&str, u8)]) -> String {
    let evaluator = json!({"graders": [{"kind": "exact"}]});
    let mut events = vec![json!({"kind": "manifest", "run": "r", "model": {"id": "m"}, "evaluator": evaluator})];
    for (at, (output, score)) in cases.iter().enumerate() {
        let case = format!("c{at}");
        events.push(json!({"kind": "response", "run": "r", "task": "t", "case": case, "input": case, "target": "1", "output": output}));
        events.push(json!({"kind": "grade", "run": "r", "task": "t", "case": case, "metric": "exact", "score": score}));
    }
    lines(events.into_iter().chain([json!({"kind": "close", "run": "r"})]))
}

#[test]
fn a_signed_grade_or_score_that_does_not_follow_fails() {
    let user = User::new();
    user.append(&graded(&[("1", 1), ("2", 1)]));
    user.ok(&["freeze", "r", "--name", "base", "--disposition", "repair"]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--release"]);
    user.run(&["verify", "b.zip"]).exits(1).says("otherwise than recorded, first for t/c1");

    let user = User::new();
    user.edited("lm-eval/base", "inflated", "0.4166666666666667", "0.9");
    user.ok(&["freeze", "inflated", "--name", "base", "--disposition", "repair"]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--scores-only"]);
    user.run(&["verify", "b.zip"]).exits(1).says("does not follow from its grades");
}

#[test]
fn what_was_erased_is_not_checked_and_hides_nothing_else() {
    let user = User::new();
    user.append(&graded(&[("1", 1), ("2", 0), ("3", 0)]));
    user.ok(&["freeze", "r", &fixture("lm-eval/base"), "--name", "v1"]);
    let verify_after = |erasure: &[&str]| {
        user.ok(&[&["erase", "--reason", "asked to", "--yes"], erasure].concat());
        user.ok(&["bundle", "v1", "-o", "b.zip", "--release"]);
        user.ok(&["verify", "b.zip"]).says("erased by an owner")
    };
    verify_after(&["base", "--task", "lab_arith", "--case", "0"]).says("not checked: 1 grade of base");
    // Its score was checked when it was frozen, so the erasure of a row makes nothing better.
    verify_after(&["base", "--task", "lab_arith", "--case", "1", "--scores"])
        .says("(lab_arith, lab_suite) could not be checked");
    let without_a_failure = verify_after(&["r", "--case", "c1", "--scores"]).says("not checked: 1 score of r");
    assert!(!without_a_failure.stdout.contains("the scores of r follow"));
    assert_ne!(user.run(&["gate", "b.zip#r", "--tasks", "t", "--min", "0.4"]).code, 0);
    verify_after(&["r", "--scores"]).says("r has no score to check");
}

#[test]
fn a_masked_output_is_not_checked_and_is_no_contradiction() {
    let user = User::new();
    user.write(
        "masking.toml",
        "name = \"masking\"\nowner = \"me\"\ntags = [\"internal\"]\n[mask]\npatterns = [\"[0-9]{4}\"]\n",
    );
    let events = graded(&[("7777", 0), ("ab", 0)]).replace(r#""target":"1""#, r#""target":"8888""#);
    let events = events.replacen("8888", "9999", 1).replacen("8888", "cd", 1);
    user.pipe(&["append", "--policy", "masking.toml"], &events).exits(0);
    publish(&user, "r");
    user.ok(&["verify", "b.zip"]).says("graders (1 checked)").says("not checked: 1 grade of r");
}

#[test]
fn a_report_has_seven_sections_and_keeps_labels_beside_scores() {
    let user = User::new();
    user.ok(&["import", &fixture("thursday")]);
    user.ok(&["label", "thursday", "--case", "a04", "truncation", "--note", "cut short"]);
    let report =
        user.ok(&["report", "thursday", "--question", "Can it add?", "--caveat", "Tiny.", "--decision", "Rerun."]);
    assert_eq!(
        report.stdout.lines().filter_map(|line| line.strip_prefix("## ")).collect::<Vec<_>>(),
        [
            "Research question",
            "Eval identity",
            "Recorded results",
            "Failure audit",
            "Known limitations",
            "Claim boundary",
            "Next decision"
        ]
    );
    let report = report.says("Can it add?").says("- Tiny.").says("Rerun.").says("not a leaderboard").says("tokens out");
    report.says("| pattern | 0.167 |").says("a04 | 0.000 | truncation |");
    let samples = |seed| user.json(&["report", "thursday", "--seed", seed])["runs"][0]["samples"].clone();
    assert!(samples("1") == samples("1") && samples("1") != samples("2"));
}

#[test]
fn no_path_from_a_grader_or_a_note_goes_into_a_bundle() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0, 0.0, 0.0]));
    user.write(
        "grade.sh",
        r#"case $(cat) in
            *'question 0'*) echo 'File "/home/ada/grade.py", line 3' >&2; exit 1;;
            *'question 1'*) echo '/lustre/ada/judge: not found' >&2; exit 127;;
            *) echo '{"score": 0, "reason": "wrong and/or late, 1/2"}';;
        esac"#,
    );
    user.ok(&["regrade", "r", "--name", "judged", "--", "sh", "-c", "sh grade.sh /home/ada/rubric --strict"]);
    user.ok(&["label", "judged", "--case", "c2", "format", "--note", "see /home/ada/notes"]);
    user.ok(&["freeze", "judged", "--name", "base", "--disposition", "repair"]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--release"]).says("2 grade-detail");
    for text in ["/home/ada/grade.py", "/lustre/ada", "/home/ada/rubric", "/home/ada/notes"] {
        assert!(user.disk_holds(text) && !bundle_holds(&user, "b.zip", text), "{text}");
    }
    assert!(bundle_holds(&user, "b.zip", "wrong and/or late"));
    user.ok(&["verify", "b.zip"]);
}

#[test]
fn a_bundle_alone_names_its_recorder_and_refuses_what_takes_a_ledger() {
    let owner = User::new();
    owner.ok(&["init", "--name", "eval-team"]);
    publish(&owner, &fixture("monday"));
    let stranger = stranger(&owner);
    stranger.ok(&["trust", "owner.vkey"]);
    stranger.ok(&["show", "b.zip"]).says("imported by eval-team at 20");
    for command in [
        &["prove", "b.zip", "--case", "a03"][..],
        &["log", "--run", "b.zip"],
        &["label", "b.zip", "--case", "a03", "format"],
        &["freeze", "b.zip", "--name", "mine"],
        &["erase", "b.zip", "--reason", "x"],
        &["hold", "b.zip", "--reason", "x"],
    ] {
        assert!(!stranger.run(command).exits(2).says("is a bundle").stderr.contains("evl import"));
    }
    assert!(!owner.path("strangers-ledger").exists() && !owner.path("home-stranger/signing.key").exists());
    owner.ok(&["prove", "b.zip", "--case", "a03"]);
}

#[test]
fn a_contract_is_not_said_to_hold_above_an_inconclusive_verdict() {
    let user = User::new();
    user.ok(&["freeze", &fixture("monday"), "--name", "base"]);
    user.ok(&["bundle", "base", "-o", "b.zip", "--scores-only"]);
    let shown = user.ok(&["diagnose", "b.zip", &fixture("monday")]).says("not enough: INCONCLUSIVE");
    assert!(!shown.stdout.contains("holds."));
}

//! What format 2 is for: no guess is confirmed, names can be hidden, and shared text is stored once.

use crate::decoded;
use crate::support::*;
use rand::prelude::*;
use serde_json::{Value, json};

const SHARED: u64 = 43;

fn status_of(diagnosis: &Value, layer: &str) -> String {
    let layers = diagnosis["layers"].as_array().unwrap_or_else(|| panic!("{diagnosis}"));
    layers.iter().find(|own| own["layer"] == layer).unwrap()["status"].as_str().unwrap().into()
}

fn with_pin(name: &str, pin: u32) -> String {
    let system = format!(r#""messages":{{"shots":0,"system":"The PIN is {pin}"}},"model""#);
    run_of(name, "m", &passing(40, 40)).replacen(r#""model""#, &system, 1)
}

const GATE: [&str; 7] = ["gate", "right.jsonl", "--tasks", "t", "--margin", "0.2", "--baseline"];

#[test]
fn a_bundle_of_scores_confirms_no_guess_unless_an_owner_makes_it_comparable() {
    let owner = User::new();
    owner.append(&with_pin("r", 4821));
    owner.ok(&["freeze", "r", "--name", "v1"]);
    owner.write("right.jsonl", with_pin("guess", 4821));
    owner.write("wrong.jsonl", with_pin("guess", 1111));
    let stranger = owner.colleague("stranger").with("EVL_LEDGER", "none");
    stranger.ok(&["trust", &owner.key()]);
    let statuses = |user: &User, bundle: &str| {
        ["right.jsonl", "wrong.jsonl"].map(|guess| status_of(&user.json(&["diagnose", bundle, guess]), "messages"))
    };

    owner.ok(&["bundle", "v1", "-o", "closed.zip", "--scores-only"]).says("--comparable adds them");
    stranger.ok(&["verify", "closed.zip"]);
    assert_eq!(statuses(&stranger, "closed.zip"), ["unknown", "unknown"]);
    assert_eq!(stranger.json(&["check", "closed.zip"])["identity"], Value::Null);
    stranger.run(&[&GATE[..], &["closed.zip"]].concat()).exits(3).says("--comparable");
    assert_eq!(statuses(&owner, "closed.zip"), ["same", "changed"]);
    owner.ok(&[&GATE[..], &["closed.zip"]].concat());

    let reviewer = owner.colleague("reviewer");
    reviewer.ok(&["trust", &owner.key()]);
    owner.ok(&["key", "admit", &reviewer.key(), "--role", "reviewer"]);
    let comparable = ["bundle", "v1", "-o", "open.zip", "--scores-only", "--comparable"];
    reviewer.run(&comparable).exits(1).says("takes the owner role");
    owner.ok(&comparable);
    owner.ok(&["log", "--kind", "release-digests"]).says("released the digests");
    assert_eq!(statuses(&stranger, "open.zip"), ["same", "changed"]);
    assert_eq!(stranger.json(&["check", "open.zip"])["identity"], owner.json(&["check", "r"])["identity"]);
    stranger.ok(&[&GATE[..], &["open.zip"]].concat());
}

#[test]
fn a_layer_that_cannot_be_compared_keeps_another_from_getting_the_credit() {
    let owner = User::new();
    owner.append(&with_pin("r", 4821));
    owner.ok(&["freeze", "r", "--name", "v1"]);
    owner.ok(&["bundle", "v1", "-o", "v1.zip", "--scores-only"]);
    owner.write("other.jsonl", with_pin("other", 1111).replace(r#""id":"m""#, r#""id":"n""#).replace("1.0", "0.0"));
    let stranger = owner.colleague("stranger").with("EVL_LEDGER", "none");
    let diagnosis = stranger.json(&["diagnose", "v1.zip", "other.jsonl", "--claim", "model", "--trust", &owner.key()]);
    assert_eq!([&diagnosis["claim"]["supported"], &diagnosis["comparable"]], [false, false]);
    assert!(diagnosis["summary"].as_str().unwrap().contains("task and messages cannot be compared"), "{diagnosis}");
}

#[test]
fn without_the_key_only_runs_of_one_recorder_can_be_compared() {
    for policy in ["confidential", "minimal"] {
        let ci = User::new();
        let recipient = User::new().ok(&["key", "generate", "--age"]).stdout;
        let more = if policy == "minimal" { vec![] } else { vec!["--recipient", recipient.trim()] };
        let append = [&["append", "--policy", policy], &more[..]].concat();
        for (name, pin) in [("base", 4821), ("same", 4821), ("changed", 1111)] {
            ci.pipe(&append, &with_pin(name, pin)).exits(0);
        }
        let reader = ci.colleague("reader");
        reader.ok(&["trust", &ci.key()]);
        ci.ok(&["key", "admit", &reader.key(), "--role", "recorder"]);
        reader.pipe(&append, &with_pin("planted", 4821)).exits(0);
        ci.write("right.jsonl", with_pin("guess", 4821));
        let status = |user: &User, other| status_of(&user.json(&["diagnose", "base", other]), "messages");
        let seen = ["same", "changed", "planted", "right.jsonl"].map(|other| status(&reader, other));
        assert_eq!(seen, ["same", "changed", "unknown", "unknown"], "{policy}");
        assert_eq!(status(&ci, "right.jsonl"), "same");
        let gated = reader.ok(&["gate", "same", "--tasks", "t", "--margin", "0.2", "--baseline", "base", "--json"]);
        assert_eq!(gated.json()["earlier_attempts"], 0);
        assert_eq!(reader.json(&["gate", "same", "--tasks", "t", "--min", "0.5"])["earlier_attempts"], 1);
        assert_eq!(reader.json(&["gate", "changed", "--tasks", "t", "--min", "0.6"])["earlier_attempts"], 0);
    }
}

#[test]
fn nothing_tells_a_right_guess_at_an_erased_case_from_a_wrong_one() {
    let user = User::new();
    let events = |result: &str| run_of("r", "m", &[1.0, 1.0]).replace("question 0", &format!("Patient 7 is {result}"));
    user.write("r.jsonl", events("positive"));
    user.ok(&["import", "r.jsonl"]);
    user.append(&events("positive").replace(r#""run":"r""#, r#""run":"later""#).replace("Patient", "Person"));
    user.ok(&["verify", "r.jsonl"]);
    user.ok(&["erase", "r", "--case", "c0", "--reason", "asked", "--yes"]);
    user.ok(&["import", "r.jsonl"]).says("nothing added");
    let answers = ["positive", "negative"].map(|guess| {
        std::fs::remove_file(user.path("guess/r.jsonl")).ok();
        user.write("guess/r.jsonl", events(guess));
        let commands =
            [&["diagnose", "r", "guess/r.jsonl"][..], &["verify", "guess/r.jsonl"], &["import", "guess/r.jsonl"]];
        commands.map(|command| user.run(command)).map(|output| (output.code, output.stdout, output.stderr))
    });
    assert_eq!(answers[0], answers[1]);
    assert_eq!(answers[0].each_ref().map(|(code, ..)| *code), [0, 3, 2], "{answers:?}");
    assert!(!user.disk_holds("Patient"));
}

#[test]
fn an_erased_attempt_is_still_counted() {
    let user = User::new();
    user.append(&run_of("first", "m", &[0.0, 0.0]));
    user.append(&run_of("other", "n", &[0.0, 0.0]));
    user.append(&run_of("second", "m", &[1.0, 1.0]));
    for run in ["first", "other"] {
        user.ok(&["erase", run, "--reason", "asked", "--yes"]);
    }
    assert_eq!(user.json(&["gate", "second", "--tasks", "t", "--min", "0.9"])["earlier_attempts"], 1);
}

#[test]
fn an_erased_id_takes_the_numbering_key_and_the_other_cases_stay_usable() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0, 0.0, 0.0]).replace("\"c0\"", "\"jane.doe\""));
    user.ok(&["erase", "r", "--case", "jane.doe", "--scores", "--reason", "asked", "--yes"]).says("1 numbering");
    assert!(!user.disk_holds("jane.doe"));
    user.run(&["erase", "r", "--task", "t", "--case", "jane.doe", "--reason", "guess"]).exits(2).says("has no case");
    user.ok(&["label", "r", "--case", "c1", "format", "--note", "a note"]);
    user.ok(&["show", "r", "--case", "c1"]).says("question 1").says("a note");
    user.ok(&["prove", "r", "--case", "c2"]);
    user.ok(&["erase", "r", "--case", "c1", "--reason", "asked", "--yes"]);
    assert!(!user.disk_holds("question 1") && !user.disk_holds("a note") && user.disk_holds("question 2"));
}

#[test]
fn a_recorder_goes_on_with_a_run_that_it_cannot_read() {
    let reader = User::new();
    let recipient = reader.ok(&["key", "generate", "--age"]).stdout;
    let ci = reader.colleague("ci");
    let personal = ["--policy", "personal", "--recipient", recipient.trim()];
    let events = run_of("jane.doe", "m", &[1.0, 0.0]);
    for line in events.lines() {
        ci.pipe(&[&["append"], &personal[..]].concat(), line).exits(0).says("jane.doe");
    }
    copy_tree(fixture("monday"), ci.path("copy/monday"));
    ci.ok(&[&["import", &fixture("monday")], &personal[..]].concat());
    ci.ok(&[&["import", "copy/monday"], &personal[..]].concat()).says("nothing added");
    assert!(!ci.disk_holds("jane.doe") && !ci.disk_holds("monday"));
    ci.ok(&["runs"]).says("(locked)");
    reader.ok(&["trust", &ci.key()]);
    assert_eq!(reader.json(&["runs"])["runs"].as_array().unwrap().len(), 2);
    assert_eq!(reader.json(&["check", "jane.doe"])["cases"]["scored"], 2);

    ci.ok(&["key", "admit", &reader.colleague("other").key(), "--role", "recorder"]);
    reader.colleague("other").append(&events);
    reader.run(&["check", "jane.doe"]).exits(2).says("are both called");
}

#[test]
fn a_setting_that_changed_is_still_a_fault_once_its_text_is_gone() {
    let user = User::new();
    let events = with_pin("r", 4821);
    let again = |pin| events.replacen('\n', &format!("\n{}\n", with_pin("r", pin).lines().next().unwrap()), 1);
    user.append(&again(1111));
    user.append(&again(4821).replace(r#""run":"r""#, r#""run":"steady""#));
    for (run, is_changed) in [("r", true), ("steady", false)] {
        user.ok(&["erase", run, "--reason", "asked", "--yes"]);
        assert_eq!(user.run(&["check", run]).stdout.contains("a setting changed"), is_changed);
    }
}

#[test]
fn recipients_must_match_exactly() {
    let user = User::new();
    let [own, other] = [&user, &user.colleague("ci")].map(|who| who.ok(&["key", "generate", "--age"]).stdout);
    let append = |recipients: &[&String]| {
        let named = recipients.iter().flat_map(|recipient| ["--recipient", recipient.trim()]);
        let arguments: Vec<_> = ["append", "--policy", "confidential"].into_iter().chain(named).collect();
        user.pipe(&arguments, r#"{"kind":"manifest","run":"r"}"#)
    };
    append(&[&own, &other]).exits(0);
    append(&[&own]).exits(2).says("other recipients");
    append(&[]).exits(2).says("other recipients");
    append(&[&other, &own]).exits(0);
}

#[test]
fn a_derived_run_is_protected_less_only_by_an_owners_release() {
    let owner = User::new();
    owner.ok(&["key", "generate", "--age"]);
    owner.pipe(&["append", "--policy", "confidential"], &run_of("r", "m", &[1.0])).exits(0);
    owner.append(&run_of("open", "m", &[1.0]));
    let reviewer = owner.colleague("reviewer");
    let theirs = reviewer.ok(&["key", "generate", "--age"]).stdout;
    owner.ok(&["key", "admit", &reviewer.key(), "--role", "reviewer"]);
    let regrade = |user: &User, run, more: &[&str]| {
        user.run(&[&["regrade", run, "--grader", "exact", "--policy"], more].concat())
    };
    regrade(&owner, "r", &["internal"]).exits(2).says("does not encrypt");
    regrade(&owner, "r", &["confidential", "--recipient", theirs.trim()]).exits(2).says("other recipients");
    regrade(&reviewer, "open", &["public"]).exits(2).says("be published");
    regrade(&reviewer, "open", &["public", "--release"]).exits(1).says("takes the owner role");
    assert_eq!(owner.json(&["runs"])["runs"].as_array().unwrap().len(), 2);
    regrade(&owner, "r", &["personal"]).exits(0);
    regrade(&owner, "r", &["public", "--release"]).exits(0);
    owner.ok(&["log", "--kind", "release-run"]).says("released it from its parent's policy");
}

#[test]
fn a_bundle_shows_the_policies_that_its_entries_name_but_no_mask() {
    let user = User::new();
    user.write("masked.toml", "name = 'masked'\nowner = 'x'\n[scores]\npublish = true\n[mask]\npatterns = ['Zelda']");
    user.pipe(&["append", "--policy", "masked.toml"], &run_of("a", "m", &[1.0])).exits(0);
    user.pipe(&["append", "--policy", "masked.toml"], &run_of("Zelda", "m", &[1.0]))
        .exits(2)
        .says("matches the policy's mask");
    user.append(&run_of("b", "m", &[1.0]));
    user.ok(&["freeze", "a", "b", "--name", "v1", "--caveat", "Zelda helped"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--scores-only"]).says("1 policy");
    user.ok(&["verify", "v1.zip"]).says("[masked] helped");
    let records = decoded::bundle(&user.path("v1.zip"));
    assert!(records.iter().any(|record| record.kind == 69 && holds(&record.content, "name = \"internal\"")));
    assert!(records.iter().all(|record| !holds(&record.content, "Zelda")));
}

/// A run whose cases share one of two sets of worked examples, in turns.
fn few_shot_events(cases: usize) -> String {
    let mut rng = StdRng::seed_from_u64(2);
    let mut words = |count: usize| (0..count).map(|_| format!("{:x} ", rng.random::<u32>())).collect::<String>();
    let examples = ["first", "second"].map(|name| format!("{name}-examples {}\n", words(400)));
    let mut events = vec![json!({"kind": "manifest", "model": {"id": "m"}})];
    for at in 0..cases {
        let case = json!({"task": "t", "case": format!("c{at}")});
        let prompt = format!("{}own-question-{at}-x {}", examples[at % 2], words(10));
        for more in [
            json!({"kind": "response", "prompt": prompt, "output": "1"}),
            json!({"kind": "grade", "metric": "m", "score": 1}),
        ] {
            events.push([&case, &more].iter().flat_map(|part| part.as_object().unwrap().clone()).collect());
        }
    }
    events.push(json!({"kind": "close"}));
    lines(events)
}

#[test]
fn shared_text_is_stored_once_and_goes_with_the_last_case_that_has_it() {
    let user = User::new();
    let events = few_shot_events(200);
    // With acknowledgements the events go into many commits.
    user.pipe(&["append", "--name", "r", "--ack"], &events).exits(0);
    let records = decoded::ledger(&user.path(".evl"));
    assert_eq!(records.iter().filter(|record| record.kind == SHARED).count(), 2);
    assert_eq!(records.iter().filter(|record| record.has_base).count(), 198);
    assert!(user.stored().concat().len() * 5 < events.len());
    let exported = user.ok(&["export", "r"]).stdout.replace(r#""run":"r","#, "");
    assert!(exported.lines().skip(1).eq(events.lines().skip(1)));

    user.ok(&["freeze", "r", "--name", "v1"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
    let stranger = user.colleague("stranger").with("EVL_LEDGER", "none");
    stranger
        .ok(&["show", "v1.zip", "--case", "c7", "--trust", &user.key()])
        .says("second-examples")
        .says("own-question-7-x");
    user.write("proof", user.ok(&["prove", "r", "--case", "c7", "--body", "body"]).stdout);
    let verify = ["verify", "proof", "--body", "body", "--trust", &user.key()];
    stranger.ok(&verify).says("second-examples").says("own-question-7-x");
    let mut body = std::fs::read(user.path("body")).unwrap();
    *body.last_mut().unwrap() ^= 1;
    user.write("body", body);
    stranger.run(&verify).exits(1);

    user.ok(&["erase", "r", "--case", "c7", "--reason", "asked", "--yes"]);
    assert!(!user.disk_holds("own-question-7-x") && user.disk_holds("own-question-9-x"));
    user.ok(&["erase", "--matching", "second-examples", "--reason", "asked", "--yes"]).says("1 shared");
    assert!(!user.disk_holds("second-examples") && user.disk_holds("first-examples"));
    assert_eq!(user.json(&["check", "r"])["cases"]["erased"], 100);
}

#[test]
fn shared_text_that_is_erased_under_a_live_writer_is_stored_again() {
    use std::io::{BufRead, BufReader, Write};
    let user = User::new();
    let mut child = user.command(&["append", "--name", "r", "--ack"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut acknowledged = BufReader::new(child.stdout.take().unwrap()).lines();
    for (at, line) in few_shot_events(12).lines().enumerate() {
        if at == 13 {
            user.ok(&["erase", "r", "--reason", "asked", "--yes"]).says("2 shared");
        }
        writeln!(stdin, "{line}").unwrap();
        acknowledged.next().unwrap().unwrap();
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
    user.ok(&["show", "r", "--case", "c11"]).says("second-examples").says("own-question-11-x");
    assert!(!user.disk_holds("own-question-5-x"));
}

#[test]
fn a_raw_record_is_stored_against_its_response_and_reads_back_whole() {
    let user = User::new();
    let examples: String = (0..600).map(|at| format!("{at} + 1 = {}. ", at + 1)).collect();
    user.edited("lm-eval/base", "lm", "8 - 2 = 6.", &examples);
    user.ok(&["import", "lm"]);
    assert!(decoded::ledger(&user.path(".evl")).iter().any(|record| record.kind == 7 && record.has_base));
    let raw = |run: &str| user.json(&["show", run, "--task", "lab_arith", "--case", "5", "--raw"])["raw"].clone();
    assert_eq!(raw("lm"), raw("./lm"));
    let index = user.json(&["log", "--kind", "raw"])["records"][5]["index"].to_string();
    user.ok(&["show", "--record", &index]).says("599 + 1 = 600");
    user.write("proof", user.ok(&["prove", &index, "--body", "body"]).stdout);
    user.ok(&["verify", "proof", "--body", "body"]).says("599 + 1 = 600").says("doc_hash");
}

#[test]
fn many_runs_are_found_by_name_and_an_erasure_takes_the_index_of_names() {
    let user = User::new();
    let identity = user.colleague("officer");
    let recipient = identity.ok(&["key", "generate", "--age"]).stdout;
    let runs = |prefix: &str| String::from_iter((0..40).map(|at| run_of(&format!("{prefix}-{at}"), "m", &[1.0])));
    user.append(&runs("clear"));
    let other = user.colleague("other");
    other.ok(&["trust", &user.key()]);
    user.ok(&["key", "admit", &other.key(), "--role", "recorder"]);
    other.pipe(&["append", "--policy", "personal", "--recipient", recipient.trim()], &runs("locked")).exits(0);

    let names = user.path(".evl/index/names");
    user.ok(&["check", "clear-7"]);
    user.run(&["check", "locked-7"]).exits(2).says("goes by its id");
    let saved = std::fs::read(&names).unwrap();
    assert!(!holds(&saved, "clear-7"));
    user.append(&run_of("later", "m", &[1.0]));
    user.ok(&["check", "later"]);
    user.with("EVL_AGE_IDENTITY", &identity.read("home-officer/age.key")).ok(&["check", "locked-7"]);
    user.run(&["check", "locked-7"]).exits(2);

    user.ok(&["erase", "clear-7", "--names", "--reason", "asked", "--yes"]);
    assert!(!names.exists());
    // As on a machine that had not yet seen the erasure.
    std::fs::write(&names, &saved).unwrap();
    user.run(&["check", "clear-7"]).exits(2);
    assert_ne!(std::fs::read(&names).unwrap(), saved);
    std::fs::write(&names, "damaged").unwrap();
    user.ok(&["check", "clear-8"]);
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn a_shared_few_shot_log_takes_at_most_four_tenths_of_its_size() {
    let user = User::new();
    copy_tree(shared("cases/strangers/lm-eval/kt-mmlu-pro-rerun/a"), user.path("a"));
    let samples = files_under(user.path("a")).into_iter().find(|file| file.extension().unwrap() == "jsonl").unwrap();
    let text = std::fs::read_to_string(&samples).unwrap();
    let mut multiplied = String::new();
    for (at, row) in text.lines().cycle().take(3000).enumerate() {
        multiplied += &format!("{{\"doc_id\": {at},{}\n", row.split_once(',').unwrap().1);
    }
    std::fs::remove_file(&samples).unwrap();
    std::fs::write(&samples, multiplied).unwrap();
    user.ok(&["import", "a"]);
    let size = |folder| files_under(user.path(folder)).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    assert!(size(".evl") * 10 <= size("a") * 4, "{} of {} bytes", size(".evl"), size("a"));
}

#[test]
fn a_writer_signs_no_digest_of_what_was_erased_while_its_run_was_open() {
    use std::io::{BufRead, BufReader, Write};
    let user = User::new();
    let events = |pin: &str| run_of("r", "m", &[1.0, 1.0]).replace("question 0", pin);
    let mut child = user.command(&["append", "--ack"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut acknowledged = BufReader::new(child.stdout.take().unwrap()).lines();
    for (at, line) in events("pin 4821").lines().enumerate() {
        if at == 3 {
            user.ok(&["erase", "--matching", "pin 4821", "--reason", "asked", "--yes"]);
        }
        writeln!(stdin, "{line}").unwrap();
        acknowledged.next().unwrap().unwrap();
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
    for guess in ["pin 4820", "pin 4821"] {
        user.write("guess.jsonl", events(guess));
        assert_eq!(status_of(&user.json(&["diagnose", "r", "guess.jsonl"]), "task"), "unknown");
    }
    user.ok(&["verify"]);
}

#[test]
fn erasing_a_failed_case_and_regrading_passes_no_gate() {
    let planned = run_of("r", "m", &[1.0, 1.0, 0.0]);
    for events in [planned.replace(r#""task":{"planned":{"t":3}}"#, r#""task":{"dataset":"d"}"#), planned] {
        for ids in [&[][..], &["--scores"]] {
            let user = User::new();
            user.append(&events);
            user.ok(&[&["erase", "r", "--case", "c2", "--reason", "asked", "--yes"], ids].concat());
            user.ok(&["regrade", "r", "--grader", "contains", "--name", "again"]);
            user.run(&["gate", "again", "--tasks", "t", "--min", "0.9"]).exits(3).says("leave out 1 case, erased");
            assert_eq!(user.json(&["check", "again"])["findings"].as_array().unwrap().len(), 1);
        }
    }
}

#[test]
fn an_erased_name_stays_in_no_rules_and_no_later_baseline() {
    let user = User::new();
    user.append(&[run_of("zorblat-run", "m", &[1.0]), run_of("other", "m", &[1.0])].concat());
    user.ok(&["freeze", "zorblat-run", "--name", "zorblat-base"]);
    for baseline in ["zorblat-run", "zorblat-base"] {
        let rules = ["--tasks", "t", "--baseline", baseline, "--max-lost", "0"];
        user.ok(&[&["gate", "--register"], &rules[..]].concat());
        user.ok(&[&["gate", "other"], &rules[..]].concat());
    }
    user.ok(&["freeze", "other", "--name", "v2", "--supersedes", "zorblat-base", "--caveat", "One case."]);
    user.ok(&["runs"]).says("supersedes zorblat-base");

    user.ok(&["erase", "zorblat-run", "--names", "--reason", "asked", "--yes"]);
    assert!(!user.disk_holds("zorblat"));
    assert_eq!(user.json(&["show", "other"])["erased"], Value::Null);
    user.ok(&["runs"]).says("supersedes baseline-");
    user.ok(&["report", "v2"]).says("One case.");
}

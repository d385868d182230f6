//! A pass, a usable baseline or a reproduction that the evidence does not support, through the ledger and the command.

use crate::support::*;
use serde_json::{Value, json};

/// The events of a run of task `t` with a declared grader. `rights` has a 1 for each right answer.
fn events(name: &str, rights: &str, headline: f64) -> Vec<Value> {
    let mut events = vec![json!({
        "kind": "manifest",
        "task": {"planned": {"t": rights.len()}},
        "model": {"id": "m"},
        "evaluator": {"graders": [{"kind": "exact"}]},
    })];
    for (at, right) in rights.chars().enumerate() {
        let case = format!("c{at}");
        let output = if right == '1' { "4" } else { "5" };
        events.push(
            json!({"kind": "response", "task": "t", "case": case, "input": case, "target": "4", "output": output}),
        );
        events.push(json!({"kind": "grade", "task": "t", "case": case, "metric": "exact", "score": right == '1'}));
    }
    events.push(json!({"kind": "summary", "scores": [{"task": "t", "metric": "exact", "score": headline}]}));
    events.push(json!({"kind": "close"}));
    for event in &mut events {
        event["run"] = name.into();
    }
    events
}

/// Sets a key in each event of one kind.
fn with(mut events: Vec<Value>, kind: &str, key: &str, value: Value) -> Vec<Value> {
    for event in events.iter_mut().filter(|event| event["kind"] == kind) {
        event[key] = value.clone();
    }
    events
}

fn holding(events: Vec<Value>) -> User {
    let user = User::new();
    user.append(&lines(events));
    user
}

fn gate(user: &User, run: &str, more: &[&str]) -> Output {
    user.run(&[&["gate", run, "--tasks", "t", "--min", "0.9"], more].concat())
}

fn freeze(user: &User, run: &str, caveats: &[&str]) -> Output {
    let mut arguments = vec!["freeze", run, "--name", "v1"];
    for caveat in caveats {
        arguments.extend(["--caveat", caveat]);
    }
    user.run(&arguments)
}

fn records(user: &User) -> String {
    user.run(&["checkpoint"]).stdout
}

#[test]
fn one_absent_row_does_not_excuse_a_false_headline() {
    let user = User::new();
    let run = with(events("r", &"0".repeat(20), 1.0), "manifest", "task", json!({"planned": {"t": 21}}));
    user.write("r.jsonl", lines(run));
    gate(&user, "r.jsonl", &[]).exits(1).says("does not follow from its rows");
    user.run(&["check", "r.jsonl"]).exits(1).says("allow only 0.0000 to 0.0476");
}

#[test]
fn erasure_does_not_turn_a_failing_gate_into_a_pass() {
    let user = holding(events("r", "1100", 0.95));
    user.ok(&["erase", "r", "--case", "c3", "--scores", "--reason", "request", "--yes"]);
    gate(&user, "r", &[]).exits(1);
    freeze(&user, "r", &["evidence: one case erased"]).exits(1).says("score-does-not-follow");
    freeze(&user, "r", &["evidence: one case erased", "cases-missing: another code"]).exits(1);
    freeze(&user, "r", &["records-absent: one case erased", "score-does-not-follow: a typing error"]).exits(0);
}

#[test]
fn erasing_text_costs_an_honest_run_nothing_and_saves_no_dishonest_one() {
    let user = holding(
        [events("honest", "1111", 1.0), with(events("raised", "1100", 1.0), "grade", "score", json!(1))].concat(),
    );
    for _ in ["with the text", "without it"] {
        gate(&user, "honest", &[]).exits(0);
        gate(&user, "raised", &[]).exits(1).says("contradicts 2 grades");
        user.run(&["check", "raised"]).exits(1);
        freeze(&user, "raised", &["contract: x", "grade-contradicts: x", "evidence: x"]).exits(1).says("no caveat");
        for run in ["honest", "raised"] {
            user.run(&["erase", run, "--reason", "request", "--yes"]);
        }
    }
}

#[test]
fn locked_outcomes_do_not_hide_a_cached_answer() {
    let user = User::new();
    user.ok(&["key", "generate", "--age"]);
    user.write("policy.toml", "name = 'p'\nowner = 'me'\n[content]\nencrypt = true\n[kinds.outcome]\nencrypt = true");
    let cached = with(events("r", "1111", 1.0), "response", "cached", json!(true));
    user.pipe(&["append", "--policy", "policy.toml"], &lines(cached)).exits(0);
    gate(&user, "r", &[]).exits(3).says("response cache");
    gate(&user.colleague("ci"), "r", &["--trust", &user.key()]).exits(3).says("how its trials ended");
}

#[test]
fn locked_stop_sequences_do_not_hide_that_others_were_sent() {
    let user = User::new();
    user.ok(&["key", "generate", "--age"]);
    let declared = with(events("r", "1111", 1.0), "manifest", "decoding", json!({"stop": ["Next question"]}));
    let sent = with(declared, "response", "observed", json!({"decoding.stop": ["The end"]}));
    user.pipe(&["append", "--policy", "confidential"], &lines(sent)).exits(0);
    gate(&user, "r", &[]).exits(3).says("decoding.stop");
    let ci = user.colleague("ci");
    gate(&ci, "r", &["--trust", &user.key(), "--max-unchecked", "100%"]).exits(3).says("what was sent differs");
}

#[test]
fn grades_that_an_inferred_grader_disputes_could_not_be_established() {
    let user = User::new();
    let exported = user.ok(&["export", &fixture("monday")]).stdout;
    let mut run: Vec<Value> = exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    run.retain(|event| event["kind"] != "summary");
    user.write("r.jsonl", lines(with(run, "grade", "score", json!(1))));
    user.run(&["check", "r.jsonl"]).exits(3).says("COULD NOT BE ESTABLISHED");
    let gate = ["gate", "r.jsonl", "--tasks", "lab_arith", "--min", "0.9"];
    user.run(&gate).exits(3).says("7 of 12 grades are disputed");
    user.ok(&[&gate[..], &["--max-disputed", "7"]].concat()).says("7 of 12 grades are disputed");
    freeze(&user, "r.jsonl", &["contract: anything"]).exits(3);
    freeze(&user, "r.jsonl", &["grade-disputed: read by a person"]).exits(0);
}

#[test]
fn edits_and_weights_are_told_and_need_a_rule() {
    let edited = with(with(events("r", "00", 1.0), "grade", "score", json!(1)), "grade", "edited_from", json!(0));
    let mut weighted = events("r", "10", 1.0);
    weighted[4]["weight"] = json!(0);
    for (run, words, allowance) in
        [(edited, "edited by hand", "--max-edited=100%"), (weighted, "weights from 0 to 1", "--allow-weights")]
    {
        let user = holding(run);
        user.ok(&["check", "r"]).says(words);
        gate(&user, "r", &[]).exits(3).says(words);
        gate(&user, "r", &[allowance]).exits(0).says(words);
        let frozen = user.json(&["freeze", "r", "--name", "v1"]);
        assert!(frozen["runs"][0]["failures"][0].as_str().unwrap().contains(words), "{frozen}");
    }
}

#[test]
fn unequal_headlines_are_not_reproduced() {
    let custom = |name, score| {
        with(events(name, "11", score), "manifest", "metrics", json!([{"name": "exact", "aggregation": "custom"}]))
    };
    let user = holding([custom("a", 0.9), custom("b", 0.1)].concat());
    user.run(&["diagnose", "a", "b", "--exit-code"]).exits(1).says("0.9000 in A and 0.1000 in B");
}

#[test]
fn a_served_model_of_another_name_is_told() {
    let user = holding(with(events("r", "11", 1.0), "response", "observed", json!({"model.served": "smol"})));
    user.ok(&["check", "r"]).says("the server says that smol answered");
    gate(&user, "r", &[]).exits(0).says("smol answered");
}

#[test]
fn a_strangers_ledger_gives_no_pass_and_takes_no_record() {
    let forger = holding(events("r", "1111", 1.0));
    let user = forger.colleague("user");
    user.write("other.jsonl", lines(events("other", "1111", 1.0)));
    let before = records(&forger);
    gate(&user, "r", &["--junit", "gate.xml", "--markdown", "gate.md"]).exits(3).says("not trusted");
    assert!(user.read("gate.xml").contains("errors=\"1\"") && user.read("gate.md").contains("not trusted"));
    gate(&user, "other.jsonl", &["--baseline", "r", "--max-lost", "0"]).exits(3).says("not trusted");
    gate(&user, "other.jsonl", &[]).exits(0).says("earlier decisions were not looked up");
    freeze(&user, "other.jsonl", &[]).exits(3).says("not trusted");
    assert_eq!(records(&forger), before);
}

#[test]
fn a_ledger_that_was_rolled_back_gives_no_pass() {
    let user = holding(events("r", "1111", 1.0));
    copy_tree(user.path(".evl"), user.path("earlier"));
    user.append(&lines(events("later", "0000", 0.0)));
    std::fs::remove_dir_all(user.path(".evl")).unwrap();
    std::fs::rename(user.path("earlier"), user.path(".evl")).unwrap();
    assert_eq!(gate(&user, "r", &["--json"]).exits(3).json()["ledger_doubts"][0]["code"], "rolled-back");
    freeze(&user, "r", &[]).exits(1);
}

#[test]
fn a_pass_names_an_earlier_failure_and_rival_rules() {
    let user = User::new();
    for (file, rules) in [
        ("strict", "min = 0.9\ntasks = ['t']"),
        ("lax", "min = 0.3\ntasks = ['t']"),
        ("other", "min = 0.7\ntasks = ['u']"),
    ] {
        user.write(file, rules);
        user.ok(&["gate", "--register", "--rules", file]);
    }
    user.write("r.jsonl", lines(events("r", "1100", 0.5)));
    user.ok(&["import", "r.jsonl", "--name", "r"]);
    let failed = user.json(&["gate", "r", "--rules", "strict"]);
    freeze(&user, "r", &[]).exits(0);
    for run in ["./r.jsonl", "v1", "r"] {
        let arguments = ["gate", run, "--rules", "lax", "--markdown", "gate.md"];
        user.ok(&arguments)
            .says(&format!("in record {}: fail, by min 0.9; tasks t.", failed["record"]))
            .says("Other rules");
        assert!(user.read("gate.md").contains("fail, by min"));
        let gated = user.json(&arguments);
        assert_eq!(gated["earlier_decisions"][0]["outcome"], "fail");
        assert_eq!(gated["rival_rules"].as_array().unwrap().len(), 1);
        assert_eq!(gated["rival_rules"][0]["rules"]["min"], 0.9);
    }
}

#[test]
fn a_locked_decision_is_told_as_unknown() {
    let user = User::new();
    user.ok(&["key", "generate", "--age"]);
    user.write("policy.toml", "name = 'p'\nowner = 'me'\n[kinds.decision]\nencrypt = true");
    user.pipe(&["append", "--policy", "policy.toml"], &lines(events("r", "1111", 1.0))).exits(0);
    gate(&user, "r", &[]).exits(0);
    gate(&user.colleague("ci"), "r", &["--trust", &user.key()]).exits(0).says("unknown, as the record cannot be read");
}

#[test]
fn rules_and_decisions_of_format_1_still_count() {
    let user = User::new().with("EVL_LEDGER", "ledger");
    copy_tree(fixture("format-1"), user.path(""));
    user.ok(&["trust", "owner.vkey"]);
    let registered = &user.json(&["log", "--kind", "rules"])["records"][0]["index"];
    let rules = user.json(&["show", "--record", &registered.to_string()])["content"].clone();
    let read: evidence_ledger::Rules = serde_json::from_value(rules.clone()).unwrap();
    assert_eq!(json!(read), rules);
    user.write("rules.toml", toml::to_string(&read).unwrap());
    let gated = user.json(&["gate", "internal", "--rules", "rules.toml"]);
    assert_eq!((&gated["registered"], &gated["earlier_decisions"][0]["outcome"]), (&json!(true), &json!("pass")));
    assert_eq!(gated["earlier_decisions"][0]["rules"], rules);
}

#[test]
fn a_gate_asks_when_no_metric_is_declared_first() {
    let mut run = events("r", "0", 0.0);
    run[3] = json!({"kind": "grade", "run": "r", "task": "t", "case": "c0", "metric": "valid_json", "score": 1});
    run.swap(2, 3);
    let user = holding(run);
    gate(&user, "r", &[]).exits(2).says("valid_json or exact");
    gate(&user, "r", &["--metric", "exact"]).exits(1);
}

#[test]
fn a_smoke_test_takes_its_tasks_from_the_baseline_and_names_the_lost_cases() {
    let user = holding([events("old", "1110", 0.75), events("new", "1011", 0.75)].concat());
    let gate = |more: &[&str]| user.run(&[&["gate", "new", "--baseline", "old"], more].concat());
    gate(&[]).exits(2).says("needs a margin");
    gate(&["--max-lost", "some"]).exits(2);
    gate(&["--max-lost", "1"]).exits(0).says("t/c1");
    let failed = gate(&["--max-lost", "0", "--json"]).exits(1).json();
    assert_eq!(failed["checks"][1]["cases"], json!([{"task": "t", "case": "c1"}]));
    assert!(!user.ok(&["show", "--record", &failed["record"].to_string()]).stdout.contains("\"c1\""));
}

/// Freezes a run whatever its faults, bundles it, and verifies the bundle.
fn verify_bundled(user: &User, run: &str) -> Output {
    user.ok(&["freeze", run, "--name", "any", "--disposition", "repair"]);
    user.ok(&["bundle", "any", "-o", "b.zip", "--release"]);
    user.run(&["verify", "b.zip"])
}

/// Wrong answers, each with full marks.
fn raised() -> Vec<Value> {
    with(events("r", "0000", 1.0), "grade", "score", json!(1))
}

#[test]
fn a_removed_secret_excuses_only_the_text_that_held_it_and_never_passes() {
    let secret = json!(format!("sk-ant-api03-{}", "aB3dE5gH7j".repeat(9)));
    let in_prompt = holding(with(raised(), "response", "input", secret.clone()));
    gate(&in_prompt, "r", &[]).exits(1).says("contradicts 4 grades");
    verify_bundled(&in_prompt, "r").exits(1);
    let in_output = holding(with(raised(), "response", "output", secret));
    gate(&in_output, "r", &[]).exits(3).says("never checked");
}

#[test]
fn trials_that_every_case_lacks_are_missing() {
    let planned = with(events("r", "1111", 1.0), "manifest", "circumstances", json!({"trials": 2}));
    let second = with(with(planned[1..9].to_vec(), "response", "trial", json!(2)), "grade", "trial", json!(2));
    let both = |second: Vec<Value>| [&planned[..9], &second, &planned[9..]].concat();
    gate(&holding(both(second.clone())), "r", &[]).exits(0);
    gate(&holding(both(Vec::new())), "r", &[]).exits(1).says("fewer trials than planned");
    gate(&holding(both(with(second, "grade", "score", Value::Null))), "r", &[]).exits(1).says("fewer trials");
}

#[test]
fn an_erasure_hides_no_contradiction_however_late_the_grader_or_the_close() {
    let erase = ["erase", "r", "--reason", "asked", "--yes"];
    let mut late = raised();
    let evaluator = late[0].as_object_mut().unwrap().remove("evaluator");
    late.insert(9, json!({"kind": "manifest", "run": "r", "evaluator": evaluator}));
    let user = User::new();
    // With acknowledgements, each line is a batch of its own.
    user.pipe(&["append", "--ack"], &lines(late)).exits(0);
    user.ok(&erase);
    gate(&user, "r", &[]).exits(1);
    verify_bundled(&user, "r").exits(1);

    let mut open = raised();
    let close = open.pop();
    let user = holding(open);
    user.ok(&erase);
    user.append(&lines(close));
    gate(&user, "r", &[]).exits(3);
    verify_bundled(&user, "r").exits(3).says("erased before anyone checked");
}

#[test]
fn responses_without_their_grades_do_not_bear_out_a_headline() {
    let mut ungraded = events("r", "0000", 1.0);
    ungraded.retain(|event| event["kind"] != "grade");
    let user = holding(ungraded);
    gate(&user, "r", &[]).exits(3).says("lack the grades");
    verify_bundled(&user, "r").exits(3);
}

#[test]
fn grades_under_another_name_than_their_declared_grader_are_not_vouched_for() {
    let mut renamed = with(raised(), "grade", "metric", json!("accuracy"));
    renamed[9]["scores"][0]["metric"] = json!("accuracy");
    let user = holding(renamed);
    gate(&user, "r", &[]).exits(3).says("never checked");
    verify_bundled(&user, "r").exits(3).says("another name");
}

#[test]
fn a_contradiction_in_a_task_that_is_not_gated_fails_the_gate() {
    let mut run = events("r", "1111", 1.0);
    let other = with(with(raised()[1..9].to_vec(), "response", "task", json!("u")), "grade", "task", json!("u"));
    run.splice(9..9, other);
    gate(&holding(run), "r", &[]).exits(1).says("grades of u, which is not gated");
}

#[test]
fn a_true_headline_does_not_cover_for_a_false_one() {
    let mut run = events("r", "1100", 0.5);
    run[9]["scores"].as_array_mut().unwrap().push(json!({"task": "t", "metric": "exact", "score": 0.99}));
    holding(run).run(&["check", "r"]).exits(1).says("0.99");
}

#[test]
fn a_headline_that_is_no_number_does_not_reproduce_one() {
    let user = User::new();
    for (name, bleu) in [("a", json!(40)), ("b", Value::Null)] {
        let mut run = events(name, "1111", 1.0);
        run[9]["scores"].as_array_mut().unwrap().push(json!({"task": "t", "metric": "bleu", "score": bleu}));
        user.append(&lines(run));
    }
    user.run(&["diagnose", "a", "b", "--exit-code"]).exits(1).says("no number in B");
}

#[test]
fn a_blocked_run_is_released_under_no_other_name_until_the_block_is_superseded() {
    let user = holding(events("r", "1111", 1.0));
    let bundle = |name| user.run(&["bundle", name, "-o", "b.zip", "--release"]);
    user.ok(&["freeze", "r", "--name", "earlier"]);
    user.ok(&["freeze", "r", "--name", "block", "--disposition", "blocked"]);
    user.ok(&["freeze", "r", "--name", "later"]);
    bundle("earlier").exits(1).says("shares a run with block");
    bundle("later").exits(1);
    user.ok(&["freeze", "r", "--name", "lifted", "--supersedes", "block"]);
    bundle("lifted").exits(0);
    bundle("block").exits(1);
}

#[test]
fn a_related_run_is_found_by_its_served_model_and_told_by_its_rows() {
    let served = |run| with(run, "response", "observed", json!({"model.served": "m"}));
    let user = holding(served(with(events("other", "1000", 1.0), "manifest", "model", json!({"id": "lab/m"}))));
    user.append(&lines(served(events("r", "1111", 1.0))));
    verify_bundled(&user, "r").exits(0).says("t 0.250");
    user.ok(&["report", "b.zip"]).says("Another run of the same model");
}

#[test]
fn a_gate_does_not_pick_among_the_score_columns_of_a_table() {
    let user = User::new();
    user.write("t.csv", "task,id,model,output,f1,accuracy\nt,a,m,x,0,1\nt,b,m,y,0,1\n");
    gate(&user, "t.csv", &[]).exits(2).says("--metric");
    gate(&user, "t.csv", &["--metric", "f1"]).exits(1);
    gate(&user, "t.csv", &["--column", "score=accuracy,f1"]).exits(0);
    user.write("t.csv", "task,id,model,output,score,status\nt,a,m,x,1,ok\nt,b,m,y,1,timeout\n");
    gate(&user, "t.csv", &[]).exits(1).says("errored");
}

#[test]
fn a_rating_in_promptfoos_viewer_is_an_edit() {
    let log = files_under(fixture("promptfoo/base")).into_iter().find(|path| path.extension().unwrap() == "json");
    let mut log: Value = serde_json::from_slice(&std::fs::read(log.unwrap()).unwrap()).unwrap();
    let row = log["results"]["results"].as_array_mut().unwrap().iter_mut().find(|row| row["success"] == false).unwrap();
    (row["success"], row["score"]) = (json!(true), json!(1));
    let rating = json!({"pass": true, "score": 1, "assertion": {"type": "human"}});
    row["gradingResult"]["componentResults"].as_array_mut().unwrap().push(rating);
    let user = User::new();
    user.write("rated.json", log.to_string());
    assert_eq!(user.run(&["check", "rated.json", "--json"]).json()["grades"]["edited"], 2);
}

#[test]
fn no_new_ledger_is_made_in_the_remains_of_one_that_this_machine_saw() {
    let user = holding(events("r", "1111", 1.0));
    std::fs::remove_file(user.path(".evl/head")).unwrap();
    for segment in files_under(user.path(".evl/segments")) {
        std::fs::write(segment, "").unwrap();
    }
    let next = lines(events("next", "1", 1.0));
    user.pipe(&["append"], &next).exits(1).says("restore it from a copy");
    std::fs::remove_dir_all(user.path(".evl")).unwrap();
    user.append(&next);
}

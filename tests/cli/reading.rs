//! The commands that read: whom they name, what they total, and what they say of a ledger in doubt.

use crate::support::*;
use evidence_ledger::{AuditLabel, FailureSign, Home, LabelAnswer, Workspace};
use serde_json::{Value, json};

/// The run `r`, opened and closed by `owner`. The case c0 is `owner`'s, and c1 is `nightly-bot`'s.
fn with_shared_run() -> User {
    let owner = User::new();
    let bot = owner.colleague("bot");
    owner.ok(&["init", "--name", "owner"]);
    owner.ok(&["key", "admit", &bot.key(), "--role", "recorder", "--name", "nightly-bot"]);
    let events = run_of("r", "m", &[1.0, 0.0]);
    let events: Vec<_> = events.split_inclusive('\n').collect();
    owner.append(&events[..3].concat());
    bot.append(&events[3..5].concat());
    owner.append(events[5]);
    owner
}

#[test]
fn everyone_who_signed_a_part_of_a_run_is_named() {
    let owner = with_shared_run();
    let auditor = owner.colleague("auditor");
    owner.ok(&["key", "admit", &auditor.key(), "--role", "reviewer", "--name", "auditor"]);
    auditor.ok(&["label", "r", "--case", "c1", "format"]);
    let both = json!(["owner", "nightly-bot"]);
    owner.ok(&["show", "r"]).says("owner, nightly-bot; each signed a part");
    assert_eq!(owner.json(&["show", "r"])["provenance"]["authors"], both);
    owner.ok(&["report", "r"]).says("signed by owner, nightly-bot");
    assert_eq!(owner.json(&["report", "r", "--html", "r.html"])["runs"][0]["authors"], both);
    assert!(owner.read("r.html").contains("signed by owner, nightly-bot"));
    assert_eq!(owner.json(&["show", "r", "--case", "c0"])["authors"], json!(["owner"]));
    assert_eq!(owner.json(&["show", "r", "--task", "t", "--case", "c1"])["authors"], json!(["nightly-bot"]));
    owner.ok(&["show", "r", "--case", "c1"]).says("signed by nightly-bot");
}

#[test]
fn the_list_of_runs_tells_who_opened_a_run_from_who_closed_it() {
    let owner = with_shared_run();
    let events = run_of("s", "m", &[1.0]);
    let (manifest, rest) = events.split_once('\n').unwrap();
    owner.append(manifest);
    owner.colleague("bot").append(rest);
    owner.ok(&["runs"]).says("s was opened by owner and closed by nightly-bot");
    let listed = &owner.json(&["runs"])["runs"][1];
    assert_eq!([&listed["author"], &listed["closed_by"]], ["owner", "nightly-bot"]);
}

/// Four cases, of which c3 is cut off and c0 and c1 are in Thai. Case N takes 10^N tokens, dollars and milliseconds.
fn costly_run() -> String {
    let mut events = vec![json!({"kind": "manifest", "run": "r", "task": {"planned": {"t": 4}}, "model": {"id": "m"}})];
    for number in 0..4 {
        let case = format!("c{number}");
        let amount = 10_u64.pow(number);
        events.push(json!({
            "kind": "response", "run": "r", "task": "t", "case": case, "input": case, "output": "x",
            "finish": if number == 3 { "length" } else { "stop" },
            "segments": {"language": if number < 2 { "th" } else { "en" }},
            "usage": {"input_tokens": amount, "output_tokens": amount}, "cost": amount, "latency_ms": amount,
        }));
        events.push(
            json!({"kind": "grade", "run": "r", "task": "t", "case": case, "metric": "acc", "score": number % 2}),
        );
    }
    events.push(json!({"kind": "close", "run": "r"}));
    lines(events)
}

#[track_caller]
fn assert_no_totals(user: &User, run: &str) {
    user.ok(&["report", run]).says("Latency, tokens and cost are not known, as the responses of");
    let spent = &user.json(&["report", run])["runs"][0]["spent"];
    for figure in ["input_tokens", "output_tokens", "cost", "median_latency_ms"] {
        assert_eq!(spent[figure], Value::Null, "{spent}");
    }
}

#[test]
fn a_report_gives_no_total_of_the_trials_that_happen_to_be_readable() {
    let owner = User::new();
    owner.ok(&["key", "generate", "--age"]);
    owner.pipe(&["append", "--policy", "confidential"], &costly_run()).exits(0);
    owner.ok(&["report", "r"]).says("Over 4 trials: a median latency of 100 ms, 1111 tokens in").says("language=th");
    assert_no_totals(&owner.colleague("keyless"), "r");

    owner.ok(&["freeze", "r", "--name", "v1", "--disposition", "repair"]);
    owner.ok(&["bundle", "v1", "-o", "v1.zip", "--scores-only"]);
    assert_no_totals(&owner, "v1.zip");

    // Without its one failure, the Thai segment would score 1.
    owner.ok(&["erase", "r", "--case", "c0", "--reason", "asked", "--yes"]);
    assert_no_totals(&owner, "r");
    owner.ok(&["report", "r"]).says("Scores by segment are not known for t");
    assert_eq!(owner.json(&["report", "r"])["runs"][0]["segments"], json!([]));

    owner.ok(&["erase", "r", "--case", "c3", "--scores", "--reason", "asked", "--yes"]);
    owner
        .ok(&["report", "r"])
        .says("| t | 4 | at least 3 | not known | not known |")
        .says("failures cannot be counted");
}

#[test]
fn a_total_that_some_trials_do_not_record_says_how_many_do() {
    let user = User::new();
    user.write("r.jsonl", costly_run().replace("\"cost\":1000,", ""));
    user.ok(&["report", "r.jsonl"]).says("1111 tokens out, a cost of \\$111.0000 (recorded for only 3 of them).");
}

#[test]
fn a_report_counts_each_grade_once_and_says_yes_only_to_what_it_checked() {
    let user = User::new();
    let mut events = vec![json!({"kind": "manifest", "run": "r", "evaluator": {"graders": [{"kind": "exact"}]}})];
    for (task, case, output, metric, edited_from) in [
        ("sound", "a", "1", "exact", None),
        ("wrong", "a", "1", "exact", None),
        ("wrong", "b", "2", "exact", None),
        ("wrong", "c", "2", "exact", Some(0)),
        ("judged", "a", "1", "style", None),
    ] {
        events.push(json!({
            "kind": "response", "run": "r", "task": task, "case": case, "input": "q", "target": "1", "output": output,
        }));
        events.push(json!({
            "kind": "grade", "run": "r", "task": task, "case": case, "metric": metric, "score": 1,
            "edited_from": edited_from,
        }));
    }
    let headline = |task, metric| json!({"task": task, "metric": metric, "score": 1});
    let scores = [headline("sound", "exact"), headline("wrong", "exact"), headline("judged", "style")];
    events.push(json!({"kind": "summary", "run": "r", "scores": scores}));
    user.write("r.jsonl", lines(events));
    let grades = json!({"reproduced": 2, "edited": 1, "contradicted": 1, "unchecked": 1});
    assert_eq!(user.json(&["report", "r.jsonl"])["runs"][0]["grades"], grades);
    let report = user.ok(&["report", "r.jsonl"]);
    let report = report.says("| wrong | exact | 1 | 1 | 1 | 0 |").says("| judged | style | 0 | 0 | 0 | 1 |").stdout;
    for (task, follows) in [
        ("| sound | exact | 1.000", "| yes |"),
        ("| wrong | exact | 1.000", "| NO: 1 grade contradicted |"),
        ("| judged | style | 1.000", "| from its grades; 0 of 1 reproduced |"),
    ] {
        assert!(report.lines().any(|line| line.starts_with(task) && line.ends_with(follows)), "{report}");
    }
}

/// One case with every part of a transcript, each text ending in `ending`.
fn transcript(ending: &str) -> String {
    let text = |words: &str| format!("{words} {ending}");
    let response = json!({
        "kind": "response", "run": "r", "task": "t", "case": "c", "input": "Which city?",
        "steps": [
            {
                "role": "assistant", "reasoning": text("look it up"), "tool_calls": [{"name": text("atlas")}],
                "finish": "tool_calls", "usage": {"input_tokens": 11, "output_tokens": 7, "reasoning_tokens": 5},
            },
            {"role": "tool", "tool": text("atlas"), "content": text("no page"), "error": text("not found")},
        ],
        "reasoning": text("guess then"), "output": "Paris",
        "continuations": ["Paris", "Rome"], "likelihoods": [-0.25, null],
    });
    let grade = json!({
        "kind": "grade", "run": "r", "task": "t", "case": "c", "metric": "right", "score": 1,
        "judge": {
            "model": "arbiter",
            "settings": {"temperature": 0, "seed": "not-observable", "top_p": null, "user": text("for")},
            "messages": [{"role": "user", "content": text("Is it right?")}],
            "reply": {"role": "assistant", "content": text("It is"), "reasoning": text("it matches"), "finish": "stop"},
        },
    });
    lines([response, grade])
}

#[test]
fn a_case_is_shown_with_its_whole_transcript() {
    let user = User::new();
    user.append(&transcript("."));
    let mut shown = user.ok(&["show", "r", "--case", "c"]);
    for part in [
        "assistant's reasoning │ look it up . assistant's tool calls │ [{\"name\":\"atlas .\"}]",
        "turn finish tool_calls, 11 tokens in, 7 out, 5 reasoning tokens",
        "tool (atlas .) │ no page . tool (atlas .) failed │ not found .",
        "reasoning │ guess then . output │ Paris",
        "-0.2500 Paris not finite Rome",
        "judge arbiter settings seed=not-observable, temperature=0, top_p=(default)",
        "to the judge: user │ Is it right? .",
        "judge's reasoning │ it matches . judge │ It is . turn finish stop",
    ] {
        shown = shown.says(part);
    }
}

#[test]
fn masks_secret_removal_and_erasure_reach_every_part_of_a_transcript() {
    const KEY: &str = "sk-proj-Zq81hVx0TnB4mKd7LwPe92sRfY6uAc3J";
    let user = User::new();
    user.write("own.toml", "name = 'own'\nowner = 'privacy team'\n[mask]\npatterns = ['Zanzib[a-z]+']\n");
    let events = transcript(&format!("Zanzibar {KEY} Quentin"));
    user.pipe(&["append", "--policy", "own.toml"], &events).exits(0);
    assert!(!user.disk_holds("Zanzibar") && !user.disk_holds(KEY) && user.disk_holds("Quentin"));
    let shown = user.ok(&["show", "r", "--case", "c", "--json"]).stdout;
    assert_eq!(shown.matches("[masked] [redacted] Quentin").count(), events.matches("Quentin").count());
    user.ok(&["erase", "r", "--case", "c", "--reason", "asked", "--yes"]);
    assert!(!user.disk_holds("Quentin"));
}

const READING_COMMANDS: [&[&str]; 10] = [
    &["show", "r"],
    &["show", "r", "--case", "c0"],
    &["show", "--record", "0"],
    &["log"],
    &["log", "--run", "r"],
    &["runs"],
    &["report", "r"],
    &["key", "list"],
    &["erase", "--expired"],
    &["erase", "r", "--reason", "x"],
];

#[track_caller]
fn assert_every_reader_warns(user: &User, code: &str) {
    for command in READING_COMMANDS {
        assert_eq!(user.run(command).stderr.matches("warning: ").count(), 1, "{command:?}");
        assert_eq!(user.json(command)["ledger_doubts"][0]["code"], code, "{command:?}");
    }
    for format in [&[][..], &["--csv"], &["--json"], &["--eee", "eee"]] {
        user.ok(&[&["export", "r"], format].concat()).says("warning: ");
    }
    assert_eq!(user.json(&["export", "r"])[0]["kind"], "manifest");
}

#[test]
fn a_sound_ledger_is_read_without_a_warning() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0]));
    for command in READING_COMMANDS {
        assert_eq!(user.run(command).stderr, "");
        assert_eq!(user.json(command).get("ledger_doubts"), None);
    }
}

#[test]
fn every_command_says_when_a_ledger_is_untrusted() {
    let owner = User::new();
    let deputy = owner.colleague("deputy");
    owner.ok(&["key", "generate", "--age"]);
    owner.append(&run_of("r", "m", &[0.0]));
    owner.ok(&["key", "admit", &deputy.key(), "--role", "owner", "--name", "deputy"]);
    assert_every_reader_warns(&deputy, "untrusted-owner");

    let first = owner.colleague("first").key();
    let second = owner.colleague("second").key();
    owner.write("other.jsonl", run_of("other", "m", &[0.0]));
    for command in [
        &["label", "r", "--case", "c0", "format"][..],
        &["label", "other.jsonl", "--case", "c0", "format"],
        &["hold", "--reason", "x"],
        &["hold", "--lift", "--reason", "x"],
        &["key", "admit", &first, "--role", "recorder", "--name", "new"],
        &["key", "rotate", "new", "--to", &second],
        &["key", "revoke", "new"],
        &["erase", "r", "--reason", "x", "--yes"],
    ] {
        let output = deputy.ok(&[command, &["--json"]].concat()).says("is not trusted");
        assert_eq!(output.json()["ledger_doubts"][0]["code"], "untrusted-owner", "{command:?}");
    }
}

#[test]
fn every_reader_says_when_a_ledger_has_no_head() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0]));
    std::fs::remove_file(user.path(".evl/head")).unwrap();
    assert_every_reader_warns(&user, "head-missing");
}

#[test]
fn every_reader_says_when_a_ledger_was_rolled_back() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0]));
    copy_tree(user.path(".evl"), user.path("backup"));
    user.append(&run_of("later", "m", &[0.0]));
    std::fs::remove_dir_all(user.path(".evl")).unwrap();
    copy_tree(user.path("backup"), user.path(".evl"));
    assert_every_reader_warns(&user, "rolled-back");
}

#[test]
fn the_schema_of_a_result_has_the_doubts_and_that_of_an_input_does_not() {
    let user = User::new();
    assert_eq!(user.json(&["schema", "runs"])["properties"]["ledger_doubts"]["type"], "array");
    assert_eq!(user.json(&["schema", "policy"])["properties"].get("ledger_doubts"), None);
}

/// A run of 100 failures with 10 MB of text, which is more than is kept for examples or held before printing.
fn with_long_run() -> User {
    let user = User::new();
    let long_answer = format!("answer 0 {}", "word ".repeat(20_000));
    user.append(&run_of("r", "m", &[0.0; 100]).replace("answer 0", &long_answer));
    user
}

#[test]
fn a_report_quotes_sampled_cases_from_anywhere_in_a_long_run() {
    let user = with_long_run();
    let mut last_sampled = 0;
    for seed in ["1", "2", "3"] {
        for sample in user.json(&["report", "r", "--seed", seed])["runs"][0]["samples"].as_array().unwrap() {
            let number: usize = sample["case"].as_str().unwrap()[1..].parse().unwrap();
            assert_eq!(sample["input"], format!("question {number}"));
            assert!(sample["output"].as_str().unwrap().starts_with("answer 0 word"));
            last_sampled = last_sampled.max(number);
        }
    }
    assert!(last_sampled > 85, "no case was drawn from beyond the text that is kept");
}

#[test]
fn a_long_export_is_one_json_array_and_stops_quietly_when_its_reader_does() {
    let user = with_long_run();
    let events = user.ok(&["export", "r"]).stdout;
    let events: Vec<Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.len(), 202);
    assert!(user.json(&["export", "r"]) == Value::Array(events));
    for format in [&[][..], &["--csv"], &["--json"]] {
        let mut child = user.command(&[&["export", "r"], format].concat()).spawn().unwrap();
        child.stdout = None;
        assert_eq!(Output::from(child.wait_with_output().unwrap()).exits(0).stderr, "");
    }
}

#[test]
fn an_export_that_fails_early_prints_only_its_error() {
    let user = User::new();
    user.write("r.jsonl", run_of("r", "m", &[1.0]).replace("\"score\":1.0", "\"score\":\"high\""));
    assert_eq!(user.run(&["export", "r.jsonl", "--json"]).exits(2).json()["error"]["fault"], "input");
}

#[test]
fn the_walk_offers_each_unlabelled_failure_and_keeps_what_was_signed_before_a_stop() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0, 1.0, 0.0, 0.0, 0.0, 0.0]).replace("\"stop\"", "\"length\""));
    user.ok(&["label", "r", "--case", "c0", "format"]);
    let workspace = Workspace::open(user.path(".evl"), Home::at(user.path("home")));
    let mut offered = Vec::new();
    let labelled = workspace.label_failures("r", |failure, number, failures| {
        assert_eq!(failure.output.as_deref(), Some("answer 0"));
        assert_eq!(failure.signs, [FailureSign::Truncated]);
        offered.push(format!("{number} of {failures}: {}", failure.prompt.as_deref().unwrap()));
        Ok(match number {
            1 => LabelAnswer::Skip,
            2 => LabelAnswer::Label { label: AuditLabel::Truncation, note: None },
            _ => LabelAnswer::Stop,
        })
    });
    assert_eq!(labelled.unwrap().added, 1);
    assert_eq!(offered, ["1 of 4: question 2", "2 of 4: question 3", "3 of 4: question 4"]);
    assert_eq!(user.json(&["show", "r", "--case", "c3"])["labels"][0]["label"], "truncation");
}

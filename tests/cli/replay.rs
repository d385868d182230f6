//! `run`, `replay` and `regrade`, offline or against a mock model.

mod isolate;

use crate::support::*;
use crate::wire::client::{events, of_responses};
use crate::wire::mock::{Mock, Reply, Request};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const EVAL: &str = r#"
name = "doubling"
cases = "cases.csv"
graders = [{ kind = "numeric" }]
messages.system = "Be careful."
decoding = { temperature = 0, max_tokens = 20 }
"#;

/// Has `eval.toml`, with twelve cases.
pub fn evaluator() -> User {
    let user = User::new();
    user.write("eval.toml", EVAL);
    let rows: String = (0..12).map(|at| format!("c{at},What is twice {at}?,{}\n", 2 * at)).collect();
    user.write("cases.csv", format!("id,input,target\n{rows}"));
    user
}

fn number_asked(request: &Request) -> u32 {
    request.question().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

pub fn doubles(request: &Request, reply: &mut Reply) {
    reply.say(&format!("It is {}", 2 * number_asked(request)));
}

#[track_caller]
pub fn run_on(user: &User, mock: &Mock, name: &str) {
    user.ok(&["run", "eval.toml", "--to", &mock.url, "--model", "smol", "--name", name]);
}

#[test]
fn the_double_gives_every_ending_and_cannot_pass_a_gate() {
    let user = evaluator();
    user.ok(&["run", "eval.toml", "--double"]).says("say nothing about a live model");
    user.run(&["freeze", user.json(&["runs"])["runs"][0]["name"].as_str().unwrap(), "--name", "v1"])
        .exits(1)
        .says("test double");
    user.ok(&["regrade", "doubling", "--grader", "exact", "--name", "laundered"]);
    for run in ["doubling", "laundered"] {
        user.run(&["gate", run, "--tasks", "doubling", "--min", "0.5"]).exits(3).says("test double");
    }
    let endings = ["success", "invalid", "timeout", "auth", "abstain", "escalate"];
    user.write(
        "cases.csv",
        format!("input,target,double\n{}", endings.map(|end| format!("{end}?,1,{end}\n")).concat()),
    );
    user.run(&["run", "eval.toml", "--double", "--name", "endings"]).exits(1);
    assert_eq!(of_responses(&user, "endings", "error_class"), ["auth", "timeout"]);
    assert_eq!(of_responses(&user, "endings", "status"), ["abstain", "error", "error", "escalate", "invalid"]);
}

#[test]
fn a_replay_says_its_cost_and_sends_the_same_requests_to_the_named_server_only() {
    let user = evaluator();
    let first = Mock::model(doubles);
    let second = Mock::model(doubles);
    run_on(&user, &first, "r");
    user.ok(&["replay", "r", "--to", &second.url, "--trials", "2", "--dry-run"]).says("24 calls");
    assert!(second.calls().is_empty());
    let keyed = user.with("MY_KEY", "a-key-of-my-own");
    let replayed = keyed.json(&["replay", "r", "--to", &second.url, "--key-env", "MY_KEY"]);
    assert_eq!(replayed["verdict"], "reproduced", "{replayed}");
    let bodies = |mock: &Mock| mock.calls().iter().map(Request::json).collect::<Vec<_>>();
    assert_eq!(bodies(&first), bodies(&second));
    assert!(second.calls()[0].head.contains("Bearer a-key-of-my-own") && !user.disk_holds("a-key-of-my-own"));
    assert_eq!(user.json(&["replay", "r", "--to", &second.url, "--sample", "5"])["cases"]["paired"], 5);
}

#[test]
fn a_429_is_retried_only_as_the_server_asks_and_every_attempt_is_kept() {
    let user = evaluator();
    let refused = AtomicUsize::new(0);
    let mock = Mock::model(move |request, reply| match number_asked(request) {
        0 if refused.fetch_add(1, SeqCst) < 2 => reply.send(429, "retry-after: 0\r\n", "{}"),
        1 => reply.send(429, "retry-after: 86400\r\n", "{}"),
        2 => reply.send(429, "retry-after: 0\r\nx-should-retry: false\r\n", "{}"),
        3 => reply.send(429, "retry-after: Thu, 01 Jan 1970 00:00:00 GMT\r\n", "{}"),
        _ => doubles(request, reply),
    });
    user.run(&["run", "eval.toml", "--to", &mock.url, "--model", "smol"]).exits(1).says("succeeded after a retry");
    let attempts = |number| mock.calls().iter().filter(|call| number_asked(call) == number).count();
    assert_eq!([0, 1, 2, 3, 4].map(attempts), [3, 1, 1, 5, 1]);
    assert_eq!(of_responses(&user, "doubling", "error_class"), ["rate_limit"; 3]);
    assert_eq!(user.json(&["show", "doubling", "--case", "c0"])["calls"].as_array().unwrap().len(), 3);
}

#[test]
fn a_server_that_hangs_is_a_timeout_and_not_a_wrong_answer() {
    let user = evaluator();
    user.write("cases.csv", "input,target\nWhat is twice 1?,2\n");
    let mock = Mock::model(|_, reply| reply.hang());
    user.run(&["run", "eval.toml", "--to", &mock.url, "--model", "smol", "--timeout", "1"]).exits(1);
    assert_eq!(of_responses(&user, "doubling", "error_class"), ["timeout"]);
    assert!(events(&user, "doubling", "grade").is_empty());
}

/// Replays a run on a server that dies at the sixth case, and comes back as `restarted`.
fn interrupted_replay(restarted: &'static str) -> (User, Mock, Value) {
    let user = evaluator();
    let server = Arc::new(Mutex::new("llama-server"));
    let sixth = AtomicUsize::new(0);
    run_on(&user, &Mock::llama(&server, doubles), "r");
    let mock = Mock::llama(&server, move |request, reply| {
        if number_asked(request) != 5 || sixth.fetch_add(1, SeqCst) > 0 {
            doubles(request, reply);
        }
    });
    let replay = ["--json", "replay", "r", "--to", &mock.url, "--name", "again"];
    user.run(&replay).exits(4).says("resume");
    assert_eq!(user.json(&["diagnose", "r", "again"])["verdict"], "inconclusive");
    *server.lock().unwrap() = restarted;
    let resumed = user.ok(&replay).says("Resuming; 5 are done").json();
    (user, mock, resumed)
}

#[test]
fn an_interrupted_replay_resumes_without_asking_again() {
    let (user, mock, resumed) = interrupted_replay("llama-server");
    assert_eq!(resumed["verdict"], "reproduced", "{resumed}");
    assert_eq!(mock.calls().iter().filter(|call| number_asked(call) < 5).count(), 5);
    assert_eq!(events(&user, "again", "response").len(), 12);
}

#[test]
fn a_model_swapped_before_a_replay_resumes_is_noticed() {
    let (user, ..) = interrupted_replay("llama-server-q4_0");
    user.run(&["check", "again"]).exits(1).says("changed during the run: model.");
}

#[test]
fn trials_tell_another_distribution_from_the_same_one() {
    let sampling = |words: [&'static str; 2]| {
        let turn = AtomicUsize::new(0);
        Mock::model(move |request, reply| {
            reply.say(&format!("{} {}", words[turn.fetch_add(1, SeqCst) / 12 % 2], 2 * number_asked(request)));
        })
    };
    let user = evaluator();
    let usual = sampling(["Surely", "Maybe"]);
    user.ok(&["run", "eval.toml", "--to", &usual.url, "--model", "smol", "--trials", "4"]);
    let p = |mock: &Mock| {
        user.json(&["replay", "doubling", "--to", &mock.url, "--trials", "4"])["distribution"]["p"].as_f64().unwrap()
    };
    assert!(p(&usual) > 0.5);
    assert!(p(&sampling(["Clearly", "I guess"])) < 0.01);
}

#[test]
fn cases_that_cannot_be_replayed_are_named_with_the_reason() {
    let user = evaluator();
    let mock = Mock::model(doubles);
    run_on(&user, &mock, "r");
    user.ok(&["erase", "r", "--case", "c3", "--reason", "asked to", "--yes"]);
    user.ok(&["replay", "r", "--to", &mock.url]).says("because its text is erased: doubling/c3");
    assert_eq!(mock.calls().len(), 12 + 11);
}

#[test]
fn erasure_and_encryption_reach_replays_regrades_and_calls() {
    let user = evaluator();
    let mock = Mock::model(doubles);
    run_on(&user, &mock, "r");
    user.ok(&["replay", "r", "--to", &mock.url, "--name", "again"]);
    user.ok(&["regrade", "again", "--grader", "contains"]);
    user.ok(&["erase", "r", "--case", "c7", "--reason", "asked to", "--yes"]);
    assert!(!user.disk_holds("twice 7?") && !user.disk_holds("It is 14") && user.disk_holds("twice 8?"));
    user.ok(&["verify"]);

    let user = evaluator();
    user.ok(&["key", "generate", "--age"]);
    user.ok(&["run", "eval.toml", "--to", &mock.url, "--model", "smol", "--policy", "confidential"]);
    user.ok(&["replay", "doubling", "--to", &mock.url]);
    user.ok(&["regrade", "doubling", "--grader", "contains"]);
    assert!(!user.disk_holds("What is twice"));
}

#[test]
fn a_regrade_is_a_new_run_in_which_only_the_evaluator_changed() {
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    let before = user.json(&["check", "monday"]);
    assert_eq!(user.json(&["regrade", "monday"])["cases"]["scores_differ"], 0);
    let regraded = user.json(&["regrade", "monday", "--grader", "exact", "--name", "strict"]);
    assert_eq!((changed_layers(&regraded), &regraded["cases"]["outputs_differ"]), (vec!["evaluator"], &json!(0)));
    let strict = user.json(&["check", "strict"]);
    assert_near(&strict["scores"][0]["score"], 0.0);
    assert_ne!(strict["identity"], before["identity"]);
    assert_eq!(user.json(&["check", "monday"]), before);
}

#[test]
fn a_mapped_grader_is_trusted_only_if_it_reproduces_every_grade() {
    let user = User::new();
    user.ok(&["regrade", &fixture("lm-eval/base")]);
    user.edited("lm-eval/base", "edited", "is ([A-Z][a-z]+)", "of ([A-Z][a-z]+)");
    user.run(&["regrade", "edited"]).exits(3).says("otherwise than recorded");
}

#[test]
fn a_grading_command_runs_only_when_named_and_its_failure_is_no_zero() {
    let user = User::new();
    user.append(&run_of("r", "m", &[0.0, 0.0]));
    let script = "touch ran; grep -q 'question 0' && echo 1";
    user.ok(&["regrade", "r", "--name", "judged", "--", "sh", "-c", script]);
    let scores: Vec<_> = events(&user, "judged", "grade").iter().map(|grade| grade["score"].as_f64()).collect();
    assert_eq!(scores, [Some(1.0), None]);
    std::fs::remove_file(user.path("ran")).unwrap();
    user.run(&["regrade", "judged"]).exits(3);
    assert!(!user.path("ran").exists());
}

#[test]
fn a_replay_does_not_blame_its_own_harness_or_address_for_other_answers() {
    let user = evaluator();
    let other = Mock::model(|_, reply| reply.say("I would rather not say"));
    run_on(&user, &Mock::model(doubles), "r");
    for run in [&fixture("monday"), "r"] {
        let replayed = user.json(&["replay", run, "--to", &other.url, "--trials", "3", "--concurrency", "2"]);
        let again = ["diagnose", run, replayed["run"].as_str().unwrap()];
        for diagnosis in [&replayed, &user.json(&again)] {
            assert_eq!(diagnosis["verdict"], "varied", "{diagnosis}");
        }
        user.ok(&again).says("something probably changed that neither recorded");
        assert_eq!(changed_layers(&user.json(&[&again[..], &["--strict"]].concat())), ["runtime"]);
    }
}

#[test]
fn a_regrade_by_the_runs_own_grader_reproduces_it() {
    let user = User::new();
    for run in ["monday", "lm-eval/base"] {
        let regraded = user.json(&["regrade", &fixture(run)]);
        assert_eq!(regraded["verdict"], "reproduced", "{regraded}");
        user.ok(&["check", regraded["run"].as_str().unwrap()]);
    }
    let changed = user.ok(&["regrade", "monday", "--grader", "exact"]).says("give it the same grader");
    assert!(!changed.stdout.contains("evl regrade"));
}

#[test]
fn a_run_of_the_double_is_not_headed_usable() {
    assert!(evaluator().ok(&["run", "eval.toml", "--double"]).stdout.starts_with("TEST DOUBLE, NOT A MODEL"));
}

#[test]
fn a_replay_with_no_scores_does_not_call_them_equal() {
    let user = User::new();
    let mock = Mock::model(doubles);
    user.append(&lines([
        json!({"kind": "manifest", "run": "r", "model": {"id": "smol"}}),
        json!({"kind": "response", "run": "r", "task": "t", "case": "c", "input": "Twice 2?", "output": "It is 4"}),
        json!({"kind": "close", "run": "r"}),
    ]));
    user.ok(&["replay", "r", "--to", &mock.url]).says("outputs are equal; there are no scores to compare");
}

#[test]
fn a_replay_of_more_text_than_is_held_still_quotes_and_tests_its_last_cases() {
    let user = User::new();
    let padding = "x".repeat(2 << 20);
    let mut run = vec![json!({"kind": "manifest", "run": "r", "model": {"id": "smol"}})];
    for at in 0..6 {
        run.push(json!({
            "kind": "response", "run": "r", "task": "t", "case": at,
            "input": format!("{at} {padding}"), "output": format!("It is {}", 2 * at),
        }));
    }
    run.push(json!({"kind": "close", "run": "r"}));
    user.append(&lines(run));
    let mock = Mock::model(|request, reply| match number_asked(request) {
        5 => reply.say("I lost count"),
        _ => doubles(request, reply),
    });
    let once = user.json(&["replay", "r", "--to", &mock.url]);
    let example = &once["examples"][0];
    assert_eq!([&example["a"]["output"], &example["b"]["output"]], ["It is 10", "I lost count"]);
    assert_eq!(once["distribution"], Value::Null);
    assert_eq!(user.json(&["replay", "r", "--to", &mock.url, "--trials", "2"])["distribution"]["cases"], 6);
}

#[test]
fn a_program_runs_and_replays_with_no_terminal() {
    use evidence_ledger::{Answerer, DryRunOr, Home, ReplayOptions, RunOptions, SendNotice, Verdict, Workspace};
    let user = evaluator();
    let mock = Mock::model(doubles);
    let workspace = Workspace::open(user.path(".evl"), Home::at(user.path("home")));
    let model = Answerer::Model { url: mock.url.clone(), name: "smol".into() };
    let ran = workspace.run(user.path("eval.toml"), &model, &RunOptions::default(), |_| {}).unwrap();
    assert!(matches!(ran, DryRunOr::Done(check) if check.findings.is_empty()));
    let mut announced = None;
    let replayed = workspace.replay("doubling", &mock.url, &ReplayOptions::default(), |notice| {
        if let SendNotice::Planned { cost, .. } = notice {
            announced = Some((cost.calls, mock.calls().len()));
        }
    });
    assert!(matches!(replayed.unwrap(), DryRunOr::Done(again) if again.diagnosis.verdict == Verdict::Reproduced));
    assert_eq!(announced, Some((12, 12)), "the cost is told before any of it is spent");
}

//! Kinds of fault that people have reported in public, each as a small run on which `evl` names it.

use crate::support::*;
use serde_json::{Value, json};

/// Four cases. `settings` and `each` are laid over the manifest and over every response.
fn run(user: &User, name: &str, settings: Value, each: impl Fn(usize) -> Value, score: f64) {
    let with = |mut event: Value, more: Value| {
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    };
    let manifest = json!({"kind": "manifest", "run": name, "task": {"planned": {"t": 4}}, "model": {"id": "m"}, "decoding": {"max_tokens": 512}});
    let case = |n: usize| {
        let asked = json!({"kind": "response", "run": name, "task": "t", "case": n, "input": format!("q{n}"), "target": "7", "output": "7"});
        let response = with(asked, each(n));
        let grade = json!({"kind": "grade", "run": name, "task": "t", "case": n, "metric": "acc", "score": score});
        let is_graded = response["status"] != "error";
        [Some(response), is_graded.then_some(grade)]
    };
    let summary = json!({"kind": "summary", "run": name, "scores": [{"task": "t", "metric": "acc", "score": score}]});
    let cases = (0..4).flat_map(case).flatten();
    user.append(&lines(
        [with(manifest, settings)].into_iter().chain(cases).chain([summary, json!({"kind": "close", "run": name})]),
    ));
}

#[track_caller]
fn check_says(each: impl Fn(usize) -> Value, score: f64, words: &str) {
    let user = User::new();
    run(&user, "r", json!({}), each, score);
    user.run(&["check", "r", "--json"]).says(words);
}

fn diagnosis(settings: [Value; 2], each: [Value; 2]) -> Value {
    let user = User::new();
    for ((name, settings), each) in ["a", "b"].into_iter().zip(settings).zip(each) {
        run(&user, name, settings, |_| each.clone(), 1.0);
    }
    user.json(&["diagnose", "a", "b"])
}

#[test]
fn output_or_context_cut_short() {
    check_says(|_| json!({"output": "", "finish": "length"}), 0.0, "spent the whole token limit");
    check_says(
        |_| json!({"output": "So", "finish": "length", "usage": {"output_tokens": 16}}),
        0.0,
        "cut at 16 tokens though the limit is 512",
    );
    check_says(
        |n| json!({"prompt": format!("{n}{}", " word".repeat(8000)), "usage": {"input_tokens": 2050}}),
        1.0,
        "may have cut the prompt",
    );
    check_says(|_| json!({"output": "", "finish": "stop"}), 0.0, "check the stop sequences");
}

#[test]
fn wrong_denominator() {
    check_says(
        |n| if n == 0 { json!({"status": "error", "error_class": "timeout"}) } else { json!({}) },
        1.0,
        "errors left the denominator",
    );
    let other_split =
        diagnosis([json!({}), json!({})], [json!({}), json!({"document": {"split": "valid"}, "target": "8"})]);
    assert_eq!(changed_layers(&other_split), ["task"]);
}

#[test]
fn answer_extraction() {
    check_says(|_| json!({"output": "The answer is 7, of course."}), 0.0, "the answer extraction may be at fault");
}

#[test]
fn stale_response_cache() {
    check_says(|_| json!({"cached": true}), 1.0, "came from a response cache");
}

#[test]
fn missing_start_token() {
    let settings = [true, false].map(|adds| json!({"template": {"add_bos_token": adds}}));
    assert_eq!(changed_layers(&diagnosis(settings, [json!({}), json!({"output": "seven"})])), ["template"]);
}

#[test]
fn numerical_nondeterminism() {
    let outputs = || [json!({}), json!({"output": "7."})];
    let batched = diagnosis([1, 16].map(|size| json!({"runtime": {"batch_size": size}})), outputs());
    assert_eq!(changed_layers(&batched), ["runtime"]);
    let concurrent = diagnosis([1, 8].map(|calls| json!({"runtime": {"concurrency": calls}})), outputs());
    assert_eq!(concurrent["verdict"], "varied");
    assert!(concurrent["suspicions"].to_string().contains("concurrency"));
}

#[test]
fn server_or_gateway_changed() {
    let builds = ["v1", "v2"].map(|build| json!({"observed": {"runtime.fingerprint": build}}));
    assert_eq!(changed_layers(&diagnosis([json!({}), json!({})], builds)), ["runtime"]);
    check_says(
        |_| json!({"observed": {"decoding.max_tokens": 16}}),
        1.0,
        "what was sent differs from what was declared",
    );
}

#[test]
fn provider_or_judge_behind_an_alias() {
    check_says(
        |n| json!({"observed": {"model.provider": format!("host-{}", n % 2)}}),
        1.0,
        "model.provider took several values",
    );
    let judges = ["judge-1", "judge-2"].map(|judge| json!({"observed": {"evaluator.judge": judge}}));
    assert_eq!(changed_layers(&diagnosis([json!({}), json!({})], judges)), ["evaluator"]);
}

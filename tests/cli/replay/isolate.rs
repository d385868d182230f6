//! `isolate`, offline or against a mock model.

use super::{EVAL, doubles, evaluator, number_asked, run_on};
use crate::support::*;
use crate::wire::mock::Mock;
use serde_json::{Value, json};

/// Each share with its layers, then the interaction and the remainder.
#[track_caller]
fn assert_divided(isolation: &Value, shares: &[(&str, f64)], interaction: f64, remainder: f64) {
    assert_eq!(isolation["shares"].as_array().map(Vec::len), Some(shares.len()), "{isolation}");
    for (at, (layer, share)) in shares.iter().enumerate() {
        assert_eq!(isolation["shares"][at]["layers"], json!([layer]));
        assert_near(&isolation["shares"][at]["share"], *share);
    }
    assert_near(&isolation["interaction"]["share"], interaction);
    assert_near(&isolation["remainder"]["share"], remainder);
    assert_near(&isolation["gap"], shares.iter().map(|(_, share)| share).sum::<f64>() + interaction + remainder);
}

#[test]
fn a_changed_grader_and_case_set_are_isolated_with_no_model() {
    let user = User::new();
    let base = fixture("lm-eval/base");
    let isolation = user.json(&["isolate", &base, &fixture("lm-eval/grader-regex")]);
    let gap = isolation["gap"].as_f64().unwrap();
    assert!(gap != 0.0);
    assert_divided(&isolation, &[("evaluator", gap)], 0.0, 0.0);
    user.run(&["isolate", &base, &fixture("lm-eval/repeat")]).exits(3).says("nothing to isolate");
    user.run(&["isolate", &base, &fixture("lm-eval/prompt-and-max-tokens")]).exits(2).says("--to URL");

    let user = evaluator();
    let mock = Mock::model(doubles);
    run_on(&user, &mock, "a");
    user.write("eval.toml", EVAL.replace("numeric", "exact"));
    user.write("cases.csv", user.read("cases.csv") + "c12,What is twice 12?,It is 24\n");
    run_on(&user, &mock, "b");
    assert_divided(&user.json(&["isolate", "a", "b"]), &[("task", 1.0 / 13.0), ("evaluator", -1.0)], 0.0, 0.0);
}

#[test]
fn isolating_a_grader_keeps_the_options_that_it_needs() {
    let user = User::new();
    for (name, grader, score) in [("a", "exact", 0), ("b", "choice", 1)] {
        let evaluator = json!({"graders": [{"kind": grader, "name": "acc"}]});
        // The second run's model also words its answer differently.
        let output = if score == 1 { "B." } else { "B" };
        let response = json!({
            "kind": "response", "run": name, "task": "t", "case": "c",
            "input": "Which?", "choices": ["no", "yes"], "target": "yes", "output": output,
        });
        user.append(&lines([
            json!({"kind": "manifest", "run": name, "model": {"id": name}, "evaluator": evaluator}),
            response,
            json!({"kind": "grade", "run": name, "task": "t", "case": "c", "metric": "acc", "score": score}),
            json!({"kind": "close", "run": name}),
        ]));
    }
    assert_divided(&user.json(&["isolate", "a", "b"]), &[("model", 0.0), ("evaluator", 1.0)], 0.0, 0.0);
}

#[test]
fn isolation_finds_each_share_the_interaction_and_what_is_left() {
    // Haste loses cases 0 to 2, a short limit loses 2 to 5, and the server of B's day also lost case 11.
    let fallible = |also_lost: Option<u32>| {
        Mock::model(move |request, reply| {
            let body = request.json();
            let number = number_asked(request);
            let is_lost = (body["messages"][0]["content"] == "Be quick." && number < 3)
                || (body["max_tokens"] == 7 && (2..6).contains(&number))
                || also_lost == Some(number);
            if is_lost { reply.say("It is 99") } else { doubles(request, reply) }
        })
    };
    let user = evaluator();
    let mock = fallible(None);
    run_on(&user, &mock, "a");
    user.write("eval.toml", EVAL.replace("careful", "quick").replace("20", "7"));
    run_on(&user, &fallible(Some(11)), "b");
    assert_eq!(user.json(&["diagnose", "a", "b"])["verdict"], "confounded");
    let isolation = user.json(&["isolate", "a", "b", "--to", &mock.url]);
    assert_divided(&isolation, &[("messages", -3.0 / 12.0), ("decoding", -4.0 / 12.0)], 1.0 / 12.0, -1.0 / 12.0);
    assert_eq!(changed_layers(&user.json(&["diagnose", "a", "a~decoding"])), ["decoding"]);
}

#[test]
fn isolation_does_not_store_an_encrypted_runs_prompt_in_the_clear() {
    let user = evaluator();
    let mock = Mock::model(doubles);
    run_on(&user, &mock, "a");
    user.ok(&["key", "generate", "--age"]);
    user.write("eval.toml", EVAL.replace("careful", "secretive").replace("20", "7"));
    user.ok(&["run", "eval.toml", "--to", &mock.url, "--model", "smol", "--name", "b", "--policy", "confidential"]);
    user.run(&["isolate", "a", "b", "--to", &mock.url, "--policy", "internal"]).exits(2).says("protects it less");
    user.ok(&["isolate", "a", "b", "--to", &mock.url]);
    assert!(!user.disk_holds("secretive"));
}

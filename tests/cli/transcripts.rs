//! What importers keep beside a trial's output: reasoning, likelihoods, tool results and the judge's call.

use crate::support::*;
use serde_json::{Value, json};

/// The events of one kind in a log.
fn exported(user: &User, log: &str, kind: &str) -> Vec<Value> {
    let text = user.ok(&["export", log]).stdout;
    let events = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["kind"] == kind).collect()
}

fn first_json_in(folder: &str) -> Value {
    serde_json::from_slice(&std::fs::read(&files_under(fixture(folder))[0]).unwrap()).unwrap()
}

const SECRET: &str = "sk-proj-Zq8v1LmT4xYb7Kd2Hs9Wc3Nf6Rj5Ue0P";

#[test]
fn an_inspect_trial_keeps_its_reasoning_tools_and_judge_without_secrets() {
    let user = User::new();
    let mut log = first_json_in("inspect/json");
    let thought = json!({"type": "reasoning", "reasoning": format!("try {SECRET}")});
    let hidden = json!({"type": "reasoning", "reasoning": "AAAA", "redacted": true, "summary": "in short"});
    let calling = json!({"id": "1", "role": "assistant", "source": "generate", "content": [thought],
        "tool_calls": [{"function": "search", "arguments": {}}]});
    let failure = json!({"role": "tool", "content": "", "function": "search",
        "error": {"type": "timeout", "message": format!("timed out with {SECRET}")}});
    let last = json!({"id": "2", "role": "assistant", "content": [hidden, {"type": "text", "text": "It is Paris"}]});
    let call = |model: &str, message: &Value, reason: &str| {
        json!({"event": "model", "input": [{"role": "user", "content": format!("ask {model} {SECRET}")}],
            "config": {"temperature": 0.5, "extra_headers": {"x-team": "blue"}},
            "output": {"model": model, "choices": [{"message": message, "stop_reason": reason}],
                "usage": {"input_tokens": 7, "output_tokens": 3}}})
    };
    let span = |name: &str| json!({"event": "span_begin", "type": "scorer", "name": name});
    let verdict = json!({"role": "assistant", "content": "GRADE: C"});
    let sample = &mut log["samples"][0];
    sample["messages"] = json!([{"role": "user", "content": "q"}, calling, failure, last]);
    sample["output"] = call("m", &last, "stop")["output"].clone();
    sample["scores"] = json!({"judged": {"value": "C"}, "pattern": {"value": "C"}});
    let solving = [call("m", &calling, "tool_calls"), call("m", &last, "stop")];
    let scoring = [span("pattern"), span("judged"), call("judge", &verdict, "stop")];
    sample["events"] = [&solving[..], &scoring].concat().into();
    let parts = ["version", "status", "eval", "plan", "samples"].map(|key| format!("\"{key}\":{}", log[key]));
    user.write("log.json", format!("{{{}}}", parts.join(",")));
    user.ok(&["import", "log.json"]);
    assert!(!user.disk_holds(SECRET));

    for run in ["log.json", "log"] {
        let response = &exported(&user, run, "response")[0];
        assert_eq!([&response["output"], &response["reasoning"]], ["It is Paris", "in short"]);
        let usage = json!({"input_tokens": 7, "output_tokens": 3});
        let steps = json!([
            {"role": "assistant", "content": "", "tool_calls": [{"name": "search", "arguments": {}}],
                "reasoning": "try [redacted]", "finish": "tool_calls", "usage": usage},
            {"role": "tool", "content": "", "tool": "search", "error": "timed out with [redacted]"},
        ]);
        assert_eq!(response["steps"], steps);
        let grades = exported(&user, run, "grade");
        let judge = json!({"model": "judge", "settings": {"temperature": 0.5},
            "messages": [{"role": "user", "content": "ask judge [redacted]"}],
            "reply": {"role": "assistant", "content": "GRADE: C", "finish": "stop", "usage": usage}});
        assert_eq!([&grades[0]["judge"], &grades[1]["judge"]], [&judge, &Value::Null]);
    }
}

#[test]
fn a_promptfoo_row_keeps_its_reasoning_and_judge_without_the_judges_key() {
    let user = User::new();
    let provider = json!({"id": "openai:chat:judge", "config": {"apiKey": "hunter2hunter2", "temperature": 0}});
    let component = json!({"assertion": {"type": "llm-rubric", "provider": provider}, "reason": "Right.",
        "metadata": {"renderedGradingPrompt": r#"[{"role":"user","content":"Grade it"}]"#}});
    let row = |output: &str| {
        json!({"prompt": {"raw": output}, "vars": {}, "success": true, "response": {"output": output},
            "gradingResult": {"componentResults": [{"assertion": {"type": "contains"}}, component]}})
    };
    user.write("rows.jsonl", lines(["Thinking: 2 + 2\n\n4", "Thinking: a\n\nb\n\n4"].map(row)));
    let responses = exported(&user, "rows.jsonl", "response");
    assert_eq!([&responses[0]["output"], &responses[0]["reasoning"]], ["Thinking: 2 + 2\n\n4", "2 + 2"]);
    assert_eq!(responses[1]["reasoning"], Value::Null);
    let judge = json!({"model": "judge", "settings": {"temperature": 0},
        "messages": [{"role": "user", "content": "Grade it"}], "reply": {"role": "assistant", "content": "Right."}});
    assert_eq!(exported(&user, "rows.jsonl", "grade")[0]["judge"], judge);
}

#[test]
fn a_trajectory_ties_each_result_to_its_tool() {
    let user = User::new();
    let calls = json!([{"tool_call_id": "a", "function_name": "ls"}, {"tool_call_id": "b", "function_name": "cat"}]);
    let results = json!([{"source_call_id": "b", "extra": {"tool_result_is_error": true}}, {"source_call_id": "a"}]);
    let step = json!({"source": "agent", "message": "Looking", "reasoning_content": "List first",
        "tool_calls": calls, "observation": {"results": results}});
    user.write("t.json", json!({"schema_version": "ATIF-v1.6", "agent": {}, "steps": [step]}).to_string());
    let steps = &exported(&user, "t.json", "response")[0]["steps"];
    assert_eq!([&steps[0]["reasoning"], &steps[1]["tool"], &steps[2]["tool"]], ["List first", "cat", "ls"]);
    assert!(steps[1]["error"].is_string() && steps[2]["error"].is_null());
}

#[test]
fn olmo_evals_options_keep_their_likelihoods() {
    let user = User::new();
    copy_tree(fixture("olmo-eval/base"), user.path("run"));
    for path in files_under(user.path("run/requests")) {
        let text = std::fs::read_to_string(&path).unwrap();
        std::fs::write(path, text.replace("generate_until", "loglikelihood")).unwrap();
    }
    let response = &exported(&user, "run", "response")[0];
    assert!(response["likelihoods"][0].as_f64().unwrap() < 0.0);
    assert_eq!(response["likelihoods"].to_string(), response["output"]);
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn shared_logs_keep_their_transcripts() {
    let user = User::new();
    let all = |log: &str, kind: &str| exported(&user, &shared(&format!("cases/{log}")), kind);

    let cut_off = &all("reported/reasoning-eats-budget/b", "response")[0];
    assert_eq!(cut_off["output"], "");
    assert!(cut_off["reasoning"].as_str().unwrap().starts_with("We need to work out"));

    let judge = &all("scripted/inspect/judge-base", "grade")[0]["judge"];
    assert_eq!([&judge["model"], &judge["reply"]["content"]], ["judge-a", "The submission matches.\nGRADE: C"]);
    assert_eq!(judge["settings"], json!({"temperature": 0.0}));
    assert!(judge["messages"][0]["content"].as_str().unwrap().contains("What is 32 + 39?"));

    let outage = all("scripted/inspect/agent-tool-outage", "response");
    let steps: Vec<_> = outage.iter().filter_map(|response| response["steps"].as_array()).flatten().collect();
    assert!(steps.iter().any(|step| step["error"].is_string()));
    for step in steps {
        assert!(step["tool"].is_string() || (step["finish"] == "tool_calls" && step["usage"].is_object()), "{step}");
    }

    let choice = &all("scripted/lm-eval/mc-base", "response")[0];
    assert_eq!(choice["likelihoods"].to_string(), choice["output"]);
    let thinking = &all("scripted/lm-eval/think-base", "response")[0];
    assert!(thinking["output"].as_str().unwrap().contains(thinking["reasoning"].as_str().unwrap()));

    let judge = &all("reported/rubric-passes-score-zero/run", "grade")[0]["judge"];
    assert_eq!([&judge["model"], &judge["reply"]["content"]], ["judge", "The stated result is right."]);
}

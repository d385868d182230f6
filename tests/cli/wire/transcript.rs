//! What recorded calls add to a log's trials and grades, and that none of it is ever sent.

use super::client::{CHAT, Serving, chat, events};
use super::mock::{Mock, Reply, Request};
use crate::support::*;
use serde_json::{Value, json};

const VERDICT: &str = "The city is right. GRADE: C";

fn reasons(request: &Request, reply: &mut Reply) {
    let question = request.question();
    let answer = if question.starts_with("Grade") { VERDICT } else { "Paris" };
    let message = json!({"role": "assistant", "content": answer, "reasoning": format!("On: {question}")});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 4});
    let body = json!({"model": "smol-001", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage});
    reply.send(200, "content-type: application/json\r\n", body.to_string());
}

fn trial(case: &str, question: &str, output: &str) -> Value {
    let messages = json!([{"role": "user", "content": question}]);
    json!({"kind": "response", "run": "log", "task": "t", "case": case, "messages": messages, "output": output})
}

fn grade(metric: &str, reason: &str) -> Value {
    json!({"kind": "grade", "run": "log", "task": "t", "case": "fr", "metric": metric, "score": 1, "reason": reason})
}

#[test]
fn a_log_gains_reasoning_and_a_judges_call_only_where_they_are_its_own() {
    let user = User::new();
    let mock = Mock::model(reasons);
    let proxy = Serving::start(&user, &["record", "--upstream", &mock.url, "--name", "r", "--logs", "logs"]);
    let judge_prompt = "Grade this. Capital of France? Answer: Paris";
    for question in ["Capital of France?", "Capital of Peru?", judge_prompt] {
        assert!(proxy.ask(question).rest().is_whole);
    }
    let mut judged = grade("judged", VERDICT);
    judged["rubric"] = "a key of the harness's own".into();
    let log = lines([
        json!({"kind": "manifest", "run": "log", "model": {"id": "smol"}}),
        trial("fr", "Capital of France?", "Paris"),
        judged,
        grade("exact", "C"),
        trial("pe", "Capital of Peru?", "Lima"),
        json!({"kind": "close", "run": "log"}),
    ]);
    user.write("logs/events.jsonl", log);
    assert_eq!(proxy.stop(), 0);

    let trials = events(&user, "r", "response");
    assert_eq!(trials[0]["reasoning"], "On: Capital of France?");
    assert_eq!(trials[1].get("reasoning"), None, "that call gave another output");
    let grades = events(&user, "r", "grade");
    let reply = json!({
        "role": "assistant", "content": VERDICT, "reasoning": format!("On: {judge_prompt}"),
        "finish": "stop", "usage": {"input_tokens": 9, "output_tokens": 4},
    });
    let messages = json!([{"role": "user", "content": judge_prompt}]);
    let judgment = json!({"model": "smol-001", "settings": {"temperature": 0}, "messages": messages, "reply": reply});
    assert_eq!(grades[0]["judge"], judgment);
    assert_eq!(grades[0]["rubric"], "a key of the harness's own");
    assert_eq!((&grades[1]["metric"], grades[1].get("judge")), (&json!("exact"), None));

    user.ok(&["verify"]);
    user.ok(&["erase", "r", "--case", "fr", "--reason", "asked to", "--yes"]);
    assert!(!user.disk_holds("Capital of France") && !user.disk_holds(VERDICT));
}

#[test]
fn what_was_only_observed_about_a_turn_is_never_sent_or_asked_for() {
    let user = User::new();
    let mock = Mock::model(reasons);
    let sent = json!([{"role": "assistant", "content": "Ask away."}, {"role": "user", "content": "France?"}]);
    let mut response = trial("fr", "", "Paris");
    response["messages"] = sent.clone();
    response["messages"][0]["reasoning"] = "Be inviting.".into();
    response["messages"][0]["finish"] = "stop".into();
    let manifest = json!({"kind": "manifest", "run": "log", "model": {"id": "smol"}, "decoding": {"temperature": 0}});
    user.append(&lines([manifest, response, json!({"kind": "close", "run": "log"})]));

    user.ok(&["replay", "log", "--to", &mock.url, "--name", "again"]);
    assert_eq!(mock.calls()[0].json()["messages"], sent);
    assert_eq!(events(&user, "again", "response")[0]["reasoning"], "On: France?");

    let playback = Serving::start(&user, &["playback", "log"]);
    let mut request = chat("");
    request["messages"] = sent;
    request["temperature"] = 1.into();
    let miss = playback.post(CHAT, "", &request).rest().body;
    assert!(miss.contains("differs in temperature:") && !miss.contains("inviting"), "{miss}");
    request["temperature"] = 0.into();
    assert!(playback.post(CHAT, "", &request).rest().body.contains("Paris"));
}

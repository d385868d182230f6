//! What one sample row says was asked and answered.

use crate::evidence::{Message, Response, json};
use crate::import::transcript::inline_reasoning;
use serde_json::Value;

/// Document fields by which data sets usually divide their cases.
const SEGMENTS: [&str; 7] = ["category", "subject", "difficulty", "level", "language", "domain", "subset"];

/// Takes the document, the target, the requests and the answers out of `row`.
pub fn take_from(row: &mut Value, task: &str, case: &str) -> Response {
    let mut take = |key| row.get_mut(key).map(Value::take).unwrap_or_default();
    let document = take("doc");
    let native_id = ["id", "task_id", "question_id", "key"].iter().find_map(|key| document.get(key));
    let mut response = Response {
        position: case.parse().ok(),
        native_id: native_id.map(|id| json::text(id).into()),
        segments: SEGMENTS.iter().filter_map(|key| Some((key.to_string(), document.get(key)?.clone()))).collect(),
        target: Some(json::into_text(take("target"))),
        document: Some(document).filter(|document| !document.is_null()),
        ..Response::new(task, case)
    };
    add_requests(&mut response, take("arguments"));
    let mut answers: Vec<_> = in_order(take("resps")).into_iter().map(answer_to_request).collect();
    if !response.continuations.is_empty() {
        response.likelihoods = answers.iter().map(json::number).collect();
    } else if let [Value::String(text)] = &answers[..] {
        response.reasoning = inline_reasoning(text);
    }
    response.output = match answers.len() {
        0 | 1 => answers.pop().map(json::into_text),
        _ => Some(Value::from(answers).to_string()),
    };
    response
}

/// Each request is a context, and then either a continuation or the settings of a generation.
fn add_requests(response: &mut Response, arguments: Value) {
    let mut requests = in_order(arguments).into_iter().map(|request| in_order(request).into_iter());
    let Some(mut first) = requests.next() else { return };
    let context = first.next().unwrap_or_default();
    if let Some(Value::String(continuation)) = first.next() {
        response.continuations.push(continuation);
        for mut request in requests {
            // Some tasks vary the context instead, and keep the continuation.
            let own_context = request.next().filter(|own| *own != context).map(json::into_text).unwrap_or_default();
            response.continuations.push(own_context + &json::text(&request.next().unwrap_or_default()));
        }
    }
    let chat = context.get(0).and_then(Value::as_str);
    match chat.and_then(|turns| json::parse::<Vec<Message>>(turns.as_bytes()).ok()) {
        Some(turns) => response.messages = turns,
        None => response.prompt = Some(json::into_text(context)),
    }
}

/// The items of a list, or of an object whose keys end in `_0`, `_1` and so on.
fn in_order(numbered: Value) -> Vec<Value> {
    match numbered {
        Value::Array(items) => items,
        Value::Object(members) => {
            let mut members: Vec<_> = members.into_iter().collect();
            members.sort_by_key(|(key, _)| key.len());
            members.into_iter().map(|(_, member)| member).collect()
        }
        _ => Vec::new(),
    }
}

/// The answer to a request, or the list of its answers if it was repeated and they differ.
fn answer_to_request(repeats: Value) -> Value {
    let repeats = match repeats {
        Value::Array(repeats) => repeats,
        only => vec![only],
    };
    let mut answers: Vec<_> = repeats.into_iter().map(text_or_likelihood).collect();
    if !answers.is_empty() && answers.iter().all(|answer| *answer == answers[0]) {
        answers.swap_remove(0)
    } else {
        answers.into()
    }
}

/// A likelihood comes in a pair with whether it was the greedy choice, and some versions write both as strings.
fn text_or_likelihood(answer: Value) -> Value {
    let Value::Array(pair) = answer else { return answer };
    let likelihood = pair.into_iter().next().unwrap_or_default();
    json::number(&likelihood).map_or(likelihood, Value::from)
}

use super::*;
use crate::evidence::{Body, Call, CaseRef, Raw, Response};
use rand::prelude::*;
use serde_json::json;

fn mask() -> Mask {
    Mask::new(&[r"[\w.]+@[\w.]+".into()], &["customer".into()]).unwrap()
}

fn item(event: &Value) -> Item {
    let line = json::to_vec(event);
    Item { line: Some(line.clone()), ..Event::parse(&line).unwrap().1.into() }
}

/// The event, with `more` added to it.
fn with(mut event: Value, more: Value) -> Value {
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

fn response(case: &str, more: Value) -> Value {
    with(json!({"kind": "response", "task": "t", "case": case}), more)
}

fn grade(case: &str, more: Value) -> Value {
    with(json!({"kind": "grade", "task": "t", "case": case, "metric": "m", "score": 1}), more)
}

fn label(case: &str, note: &str) -> Value {
    json!({"kind": "label", "task": "t", "case": case, "label": "uncertain", "note": note})
}

fn call(request: Body, response: Body) -> Value {
    json!(Event::Call(Box::new(Call { id: "1".into(), request, response, ..Call::default() })))
}

fn masked(events: &[Value]) -> Vec<Value> {
    let mut items: Vec<_> = events.iter().map(item).collect();
    Masker::default().apply(&mask(), &mut items).unwrap();
    items.iter().map(|item| json::value(item.line.as_ref().unwrap()).unwrap()).collect()
}

/// Each kind of event, with `text` wherever that kind can hold text.
fn every_kind(case: &str, text: &str) -> Vec<Value> {
    let own = json!({"id": text, "own": {text: [text]}, "nested": json!({text: text}).to_string()});
    let texts = json!({"output": text, "error": text, "group": text, "segments": {text: text}, "label": text});
    let events = [
        json!({"kind": "manifest", "task": {"source": text}, "messages": {"system": text}, "status": text}),
        response(case, texts),
        grade(case, json!({"reason": text, "extracted": text, "judge": {"model": text}, "calls": text})),
        label(case, text),
        json!({"kind": "summary", "unfinished": text, "defects": [{"note": text}], "case": text}),
    ];
    let mut events: Vec<_> = events.into_iter().map(|event| with(event, own.clone())).collect();
    events.push(call([text.as_bytes(), b" \xff"].concat().into(), Body::Text(text.into())));
    events
}

#[test]
fn patterns_and_earlier_values_are_masked_in_every_kind_of_event() {
    let mut events = vec![response("first", json!({"document": {"Customer": {"name": "Zoë Quux"}}}))];
    events.extend(every_kind("c", "ask Zoë Quux at zq@example.com now"));
    let expected = every_kind("c", "ask [masked] at [masked] now");
    let stored = masked(&events);
    assert_eq!(stored[0]["document"], json!({"Customer": "[masked]"}));
    assert_eq!(stored[1..6], expected[..5]);
    assert_eq!(stored[6]["request"], "ask [masked] at [masked] now \u{fffd}");
    assert_eq!(stored[6]["response"], "ask [masked] at [masked] now");
}

#[test]
fn what_is_stored_does_not_depend_on_the_batches() {
    for seed in 0..100 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut events = Vec::new();
        for case in 0..6 {
            let other = rng.random_range(0..6);
            let fields = json!({"document": {"customer": format!("Zelda {case}")}});
            events.push(response(&case.to_string(), fields.clone()));
            events.push(grade(&other.to_string(), fields));
            events.extend(every_kind(&case.to_string(), &format!("Zelda {case}, Zelda {other} or z@q.org")));
        }
        events.shuffle(rng);
        // The smaller memory is outgrown several times.
        for memory in [400, 1 << 20] {
            let stored = |sizes: &mut dyn FnMut() -> usize| {
                let mut masker = Masker { echoes: Echoes::within(memory), ..Masker::default() };
                let mut items: Vec<_> = events.iter().map(item).collect();
                let mut rest = &mut items[..];
                while !rest.is_empty() {
                    let batch = rest.split_off_mut(..sizes().min(rest.len())).unwrap();
                    masker.apply(&mask(), batch).unwrap();
                }
                items.into_iter().map(|item| (item.event, item.line, item.redacted)).collect::<Vec<_>>()
            };
            let whole = stored(&mut || usize::MAX);
            assert_eq!(stored(&mut || rng.random_range(1..8)), whole, "seed {seed}");
            assert!(whole.iter().all(|(event, ..)| !json!(event).to_string().contains("@q.org")), "seed {seed}");
        }
    }
}

#[test]
fn a_grade_or_label_ahead_of_its_response_keeps_its_score_and_no_text() {
    let early = grade("c", json!({"reason": "greets Zelda Quux", "extracted": "B", "Zelda Quux": 1}));
    let stored = masked(&[early, label("c", "is Zelda Quux"), response("c", json!({"customer": "Zelda Quux"}))]);
    assert_eq!(stored[0], grade("c", json!({"reason": "[masked]", "extracted": "B", "[masked]": 1})));
    assert_eq!(stored[1], label("c", "[masked]"));
    assert_eq!(masked(&[label("c", "ask z@q.org")]), [label("c", "ask [masked]")]);
}

#[test]
fn a_piece_of_a_log_masks_the_events_that_were_read_from_it() {
    let answer = Response { output: Some("Dear Zelda".into()), ..Response::new("t", "c") };
    let raw = Raw { case: Some(CaseRef::new("t", "c")), bytes: br#"{"customer":"Zelda","said":"Zelda"}"#.into() };
    let mut items = [Event::Response(answer.into()).into(), Event::Raw(raw).into()];
    Masker::default().apply(&mask(), &mut items).unwrap();
    assert_eq!(json!(items[0].event)["output"], "Dear [masked]");
    assert!(matches!(&items[1].event, Event::Raw(raw) if raw.bytes == br#"{"customer":"[masked]","said":"[masked]"}"#));
}

#[test]
fn text_that_a_stream_spreads_out_is_masked() {
    let stream = |pieces: &[&str]| {
        let event = |piece| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": piece}}]}));
        Body::Text(pieces.iter().map(event).collect::<String>() + "data: [DONE]\n\n")
    };
    let asked = || Body::Text(r#" {"metadata": {"customer": "Zelda"}}"#.into());
    let stored = masked(&[
        call(asked(), stream(&["Hi Ze", "lda, z", "@q", ".org!"])),
        call(asked(), stream(&["{\"custo", "mer\":\"Que", "ntin\"}"])),
    ]);
    assert_eq!(stored[0]["request"], r#"{"metadata":{"customer":"[masked]"}}"#);
    assert_eq!(stored[0]["response"], json!(stream(&["Hi [masked]", ", [masked]", "", "!"])));
    assert_eq!(stored[1]["response"], json!(stream(&["{\"custo", "mer\":\"[masked]", "\"}"])));
}

#[test]
fn names_of_tasks_and_metrics_and_the_words_of_the_format_stay() {
    let events = [
        response("c", json!({"customer": ["output", "length", "Zelda"]})),
        response("d", json!({"output": "a", "finish": "length"})),
        json!({"kind": "manifest", "task": {"planned": {"Zelda": 2}}}),
        json!({"kind": "manifest", "tasks": {"Zelda": {"metrics": [{"name": "pass@1"}]}}}),
        json!({"kind": "summary", "scores": [{"task": "Zelda", "metric": "pass@1", "score": 1}]}),
    ];
    assert_eq!(masked(&events)[1..], events[1..]);
}

#[test]
fn overlapping_matches_leave_nothing_and_masked_names_lose_no_member() {
    let document = json!({"customer": "zelda", "a@b.c": 1, "d@e.f": 2});
    let stored = masked(&[response("c", json!({"document": document, "output": "zelda@example.com", "run": "r@s.t"}))]);
    assert_eq!(stored[0]["document"], json!({"customer": "[masked]", "[masked]": 1, "[masked] 2": 2}));
    assert_eq!(stored[0]["output"], "[masked]");
    assert_eq!(stored[0]["run"], "[masked]");
}

#[test]
fn a_planned_id_that_matches_is_refused() {
    let mut items = [item(&json!({"kind": "manifest", "task": {"planned": {"t": ["z@q.org"]}}}))];
    assert!(Masker::default().apply(&mask(), &mut items).unwrap_err().message.contains("id matches"));
}

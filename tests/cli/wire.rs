//! `record` and `playback`, between a raw client and a mock server.

pub mod client;
pub mod mock;
mod probes;
mod transcript;

use crate::support::*;
use client::{Answer, CHAT, Serving, chat, events, of_responses};
use mock::{Mock, exchange};
use serde_json::json;
use std::sync::{Arc, RwLock, mpsc};

const EVL: &str = env!("CARGO_BIN_EXE_evl");

fn echoing() -> Mock {
    Mock::model(|request, reply| {
        reply.start_with(&request.question());
        reply.finish();
    })
}

#[test]
fn real_answers_pass_unchanged_and_are_read_in_each_dialect() {
    let exchanges = [
        (CHAT, "llama-server/chat", "application/json"),
        (CHAT, "llama-server/chat-stream-usage", "text/event-stream"),
        ("/v1/messages", "llama-server/messages", "application/json"),
        ("/v1/messages", "llama-server/messages-stream", "text/event-stream"),
        ("/v1/responses", "llama-server/responses", "application/json"),
        ("/v1/responses", "llama-server/responses-stream", "text/event-stream"),
        ("/api/chat", "ollama/chat", "application/json"),
        ("/api/chat", "ollama/chat-stream", "application/x-ndjson"),
    ];
    let mock = Mock::model(move |request, reply| {
        let (_, name, kind) = exchanges.into_iter().find(|(_, name, _)| *name == request.question()).unwrap();
        reply.start(kind);
        for chunk in exchange(name).as_bytes().chunks(7) {
            reply.chunk(chunk);
        }
        reply.chunk("");
    });
    let user = User::new();
    let ask_all = |server: Serving| {
        for (path, name, _) in exchanges {
            let received = server.post(path, "", &chat(name)).rest();
            assert_eq!((received.body, received.is_whole), (exchange(name), true));
        }
        assert_eq!(server.stop(), 0);
    };
    ask_all(Serving::recording(&user, &mock.url, "r"));
    let outputs = of_responses(&user, "r", "output");
    assert!(outputs.len() == 8 && outputs.iter().all(|output| output.contains("Paris")), "{outputs:?}");
    assert_eq!(of_responses(&user, "r", "error_class"), [""; 0]);
    ask_all(Serving::start(&user, &["playback", "r"]));
    assert_eq!(mock.calls().len(), 8);
}

#[test]
fn all_of_256_streams_are_open_at_once_and_all_are_kept() {
    let user = User::new();
    let gate = Arc::new(RwLock::new(()));
    user.append(&run_of("earlier", "smol", &[1.0]));
    let shut = gate.write().unwrap();
    let waiting = gate.clone();
    let mock = Mock::model(move |request, reply| {
        reply.start_with("begun ");
        let _open = waiting.read();
        reply.delta(&request.question());
        reply.finish();
    });
    let proxy = Serving::recording(&user, &mock.url, "r");
    let open: Vec<_> = (0..256).map(|at| proxy.ask(&format!("{at:03}")).until("begun")).collect();
    user.ok(&["verify"]);
    assert_eq!(user.json(&["diagnose", "earlier", "r"])["verdict"], "inconclusive");
    drop(shut);
    assert!(open.into_iter().all(|answer| answer.rest().is_whole));
    assert_eq!(of_responses(&user, "r", "output"), (0..256).map(|at| format!("begun {at:03}")).collect::<Vec<_>>());
    assert_eq!(proxy.stop(), 0);
    user.ok(&["verify"]);
}

#[test]
fn a_slow_client_holds_up_neither_the_server_nor_other_clients() {
    let user = User::new();
    let (sent, all_sent) = mpsc::channel();
    let mock = Mock::model(move |request, reply| {
        reply.start_with("begun");
        // More than the sockets between server and client can hold.
        if request.question() == "long" {
            for _ in 0..1200 {
                reply.delta(&"word ".repeat(2000));
            }
        }
        reply.finish();
        sent.send(()).unwrap();
    });
    let proxy = Serving::recording(&user, &mock.url, "r");
    let slow = proxy.ask("long").until("begun");
    all_sent.recv().unwrap();
    assert!(proxy.ask("short").rest().is_whole);
    assert!(slow.rest().is_whole);
    assert_eq!(of_responses(&user, "r", "output").iter().map(String::len).collect::<Vec<_>>(), [5, 12_000_005]);
}

#[test]
fn text_that_looks_like_the_end_of_a_stream_is_not_held_back() {
    let mock = Mock::model(|_, reply| {
        reply.start_with("\ndata: [DONE]\n {\"type\":\"message_stop\",\"done\":true} response.completed");
        reply.delta("and more");
        reply.hang();
    });
    let user = User::new();
    let proxy = Serving::recording(&user, &mock.url, "r");
    let answer = proxy.ask("q").until("and more");
    assert_eq!(proxy.stop(), 0);
    assert!(!answer.rest().is_whole);
}

#[test]
fn every_way_to_fail_reaches_the_client_is_kept_and_plays_back() {
    let mock = Mock::model(|request, reply| match request.question().as_str() {
        "dies at once" => {}
        "dies midway" => reply.start_with("half"),
        "limited" => reply.send(429, "retry-after: 7\r\n", r#"{"error":{"message":"slow down"}}"#),
        "fails inside" => reply.send(200, "", r#"{"error":{"message":"overloaded"}}"#),
        _ => {
            reply.start_with("thinking");
            reply.hang();
        }
    });
    let user = User::new();
    let failing = ["dies midway", "limited", "fails inside"];
    let proxy = Serving::recording(&user, &mock.url, "r");
    assert_eq!(proxy.ask("dies at once").rest().status, 502);
    let received = failing.map(|question| proxy.ask(question).rest());
    assert_eq!(received.each_ref().map(|one| (one.status, one.is_whole)), [(200, false), (429, true), (200, true)]);
    drop(proxy.ask("is abandoned").until("thinking"));
    let hanging = proxy.ask("hangs").until("thinking");
    user.ok(&["verify"]);
    assert_eq!(proxy.stop(), 0);
    assert!(!hanging.rest().is_whole);
    assert_eq!(mock.calls().len(), 6, "the proxy never retries");
    assert_eq!(
        of_responses(&user, "r", "error_class"),
        ["aborted", "aborted", "connection", "cut_stream", "provider", "rate_limit"]
    );

    let playback = Serving::start(&user, &["playback", "r"]);
    assert_eq!(failing.map(|question| playback.ask(question).rest()), received);
    assert!(!playback.ask("dies at once").rest().is_whole);
}

#[test]
fn after_kill_9_every_answer_that_was_received_whole_is_in_the_ledger() {
    let user = User::new();
    let mock = echoing();
    let (sender, received) = mpsc::channel();
    user.append(&run_of("earlier", "smol", &[1.0]));
    let proxy = Serving::recording(&user, &mock.url, "r");
    for client in 0..8 {
        let address = proxy.address.clone();
        let sender = sender.clone();
        std::thread::spawn(move || {
            for question in (0..).map(|at| format!("{client}-{at}")) {
                match Answer::to(&address, CHAT, "", &chat(&question)).map(Answer::rest) {
                    // A client takes the last event as the end, whatever HTTP does after it.
                    Ok(answer) if answer.body.contains("[DONE]") => sender.send(question).unwrap(),
                    _ => return,
                }
            }
        });
    }
    drop(sender);
    let mut whole: Vec<_> = received.iter().take(40).collect();
    user.ok(&["verify"]);
    assert_eq!(user.json(&["diagnose", "earlier", "r"])["verdict"], "inconclusive");
    drop(proxy);
    whole.extend(received);
    let kept = of_responses(&user, "r", "output");
    assert!(whole.len() >= 40 && whole.iter().all(|answer| kept.binary_search(answer).is_ok()));
    user.ok(&["verify"]);
    assert_eq!(user.json(&["check", "r"])["finished"], false);
    user.append(&run_of("later", "smol", &[1.0]));
}

#[test]
fn an_answer_that_cannot_be_kept_is_not_delivered() {
    let mock = Mock::model(|request, reply| match request.question().as_str() {
        "plain" => reply.say("the answer"),
        _ => {
            reply.start_with("the answer");
            reply.finish();
        }
    });
    let owner = User::new();
    let recorder = "ci";
    owner.ok(&["init"]);
    owner.ok(&["key", "admit", &owner.colleague(recorder).key(), "--role", "recorder", "--name", recorder]);
    let proxy = Serving::recording(&owner.colleague(recorder), &mock.url, "r");
    assert!(proxy.ask("plain").rest().body.contains("the answer"));
    owner.ok(&["key", "revoke", recorder]);
    let plain = proxy.ask("plain").rest();
    let streamed = proxy.ask("streamed").rest();
    assert!(plain.status == 507 && !plain.body.contains("the answer"), "{plain:?}");
    assert!(!streamed.is_whole && !streamed.body.contains("[DONE]"), "{streamed:?}");
    assert_ne!(proxy.stop(), 0);
    owner.ok(&["verify"]);
}

#[test]
fn secrets_are_forwarded_and_never_stored_even_across_chunks() {
    let credential = "plain-looking-credential";
    let tail = "Zq81LmXw07TyVb35NcRk92HdJf46GsPa";
    let leaked = format!("sk-proj-{tail}{tail}");
    let text = format!("Yours is {credential} and mine is {leaked} so there");
    let mock = Mock::model(move |_, reply| {
        reply.start("text/event-stream");
        for piece in text.as_bytes().chunks(9) {
            reply.delta(std::str::from_utf8(piece).unwrap());
        }
        reply.finish();
    });
    let user = User::new();
    let proxy = Serving::recording(&user, &mock.url, "r");
    let headers = format!("authorization: Bearer {credential}\r\ncookie: session=crumb-of-a-cookie\r\n");
    let received = proxy.post(&format!("{CHAT}?key=in-the-query-string"), &headers, &chat("q")).rest();
    assert_eq!(proxy.stop(), 0);
    assert!(mock.calls()[0].head.contains(credential) && mock.calls()[0].path.ends_with("in-the-query-string"));
    let pieces = ["plain-loo", &tail[..9], &tail[9..18]];
    assert!(pieces.iter().all(|piece| received.body.contains(piece)), "{received:?}");
    for secret in pieces.into_iter().chain(["crumb-of-a-cookie", "in-the-query-string"]) {
        assert!(!user.disk_holds(secret), "{secret}");
    }
    let output = of_responses(&user, "r", "output").remove(0);
    assert!(output.starts_with("Yours is [") && output.ends_with("] so there"), "{output}");
}

fn record_one(user: &User, mock: &Mock, name: &str, meanwhile: impl FnOnce()) {
    let proxy = Serving::recording(user, &mock.url, name);
    assert!(proxy.ask("q").rest().is_whole);
    meanwhile();
    assert_eq!(proxy.stop(), 0);
}

#[test]
fn a_playback_miss_shows_the_nearest_request_and_never_goes_live() {
    let user = User::new();
    let mock = echoing();
    record_one(&user, &mock, "r", || {});
    let playback = Serving::start(&user, &["playback", "r"]);
    let mut warmer = chat("q");
    warmer["temperature"] = json!(1);
    let miss = playback.post(CHAT, "", &warmer).rest();
    assert!(miss.status == 404 && miss.body.contains("differs in temperature"), "{miss:?}");
    assert_eq!(playback.ask("q").rest().status, 200);
    assert!(playback.ask("q").rest().body.contains("fewer times"));
    assert_eq!((playback.stop(), mock.calls().len()), (1, 1));
}

#[test]
fn a_harness_gets_the_address_but_no_ledger_key_and_its_status_is_passed_on() {
    let user = User::new();
    let mock = echoing();
    user.ok(&["key", "generate", "-o", "key"]);
    let script = r#"test "$1" = "$OPENAI_BASE_URL" && test -z "$EVL_SIGNING_KEY" && exit 7"#;
    let signer = user.with("EVL_SIGNING_KEY", &user.read("key"));
    signer.run(&["record", "--upstream", &mock.url, "--", "sh", "-c", script, "sh", "{url}"]).exits(7);
    user.run(&["check", "recorded"]).exits(1).says("exited with status 7");
    user.run(&["record", "--upstream", &mock.url, "--listen", "0.0.0.0:0"]).exits(2).says("not a loopback address");
}

#[test]
fn a_log_gains_its_calls_and_erasing_a_case_reaches_them() {
    let user = User::new();
    let log = fixture("lm-eval/base");
    let model = Serving::start(&user, &["playback", &log]);
    // A harness that makes the logged calls, and leaves that log.
    let script = r#""$0" --ledger elsewhere replay "$1" --to "$OPENAI_BASE_URL" && cp -R "$1" logs"#;
    let upstream = format!("http://{}/v1", model.address);
    user.ok(&["record", "--upstream", &upstream, "--logs", "logs", "--", "sh", "-c", script, EVL, &log]);
    assert_eq!(
        events(&user, "recorded", "response")
            .iter()
            .filter(|trial| trial["task"] != "calls" && trial["finish"] == "stop")
            .count(),
        20
    );
    let shown = user.json(&["show", "recorded", "--task", "lab_capitals", "--case", "0"]);
    assert_eq!(shown["calls"].as_array().unwrap().len(), 1);
    user.ok(&["verify", "logs"]);

    let question = shown["responses"][0]["document"]["question"].as_str().unwrap();
    assert!(user.disk_holds(question));
    user.ok(&["erase", "recorded", "--task", "lab_capitals", "--case", "0", "--reason", "asked to", "--yes"]);
    assert!(!user.disk_holds(question));
    user.ok(&["verify"]);
}

#[test]
fn a_mistyped_harness_costs_no_name_and_a_new_ledger_is_announced_first() {
    let user = User::new();
    let mock = Mock::model(|_, reply| reply.say("hello"));
    let record =
        |harness: &[&str]| user.run(&[&["record", "--upstream", &mock.url, "--name", "typo", "--"], harness].concat());
    user.write("plain.txt", "");
    for program in ["nosuchharness", "./plain.txt"] {
        record(&[program]).exits(2).says("nothing was recorded");
    }
    assert!(!user.path(".evl").exists());
    let said = record(&["sh", "-c", "printf working >&2"]).exits(0).stderr;
    assert!(said.starts_with("Made a ledger") && said.matches("Made a").count() == 1, "{said}");
    assert!(said.contains("working\nKept"), "{said}");
}

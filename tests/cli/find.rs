//! A request about one person: `find`, `erase --matching`, and the receipt.

use crate::support::*;
use serde_json::{Value, json};

const PERSON: &str = "jane.doe@example.org";
const ERASE: [&str; 6] = ["erase", "--matching", PERSON, "--reason", "request 17", "--yes"];

/// A run whose second case is about the person, in a prompt long enough to be compressed.
pub fn run_about_person(name: &str) -> String {
    run_of(name, "m", &[1.0, 0.0, 1.0])
        .replace("question 1", &format!("Mail Jane.Doe@example.org {}", "soon ".repeat(400)))
}

/// Each match as its run, its case and its kind.
fn places(user: &User, text: &str) -> Vec<String> {
    let found = user.json(&["find", text]);
    let word = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let place = |found: &Value| ["run", "case", "kind"].map(|key| word(&found[key])).join(" ");
    found["matches"].as_array().unwrap_or_else(|| panic!("{found}")).iter().map(place).collect()
}

fn call(id: &str, path: &str, response: Value) -> Value {
    json!({
        "kind": "call", "run": "wire", "id": id, "started": 1, "in_flight": 1, "method": "POST", "path": path,
        "request_headers": {}, "request": "{}", "status": 200, "latency_ms": 1,
        "response_headers": {"content-type": "text/event-stream"}, "response": response,
    })
}

#[test]
fn a_person_is_found_and_erased_in_every_kind_of_record() {
    let user = User::new();
    user.append(&run_about_person("a"));
    user.edited("lm-eval/base", "lm", "Turkey", r"JANE.DOE\u0040example.org");
    user.ok(&["import", "lm"]);
    let piece = |text: &str| format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": {"content": text}}]}));
    user.append(&lines([
        json!({"kind": "manifest", "run": "wire", "messages": {"system": format!("Write to {PERSON}")}}),
        call("streamed", "/v1/chat/completions", ["jane", ".doe@exa", "mple.org"].map(piece).concat().into()),
        call("binary", "/v1/files", json!({"base64": "/2phbmUuZG9lQGV4YW1wbGUub3Jn"})),
        call("query", "/v1/models?user=jane.doe%40example.org", "".into()),
        call("other", "/v1/models", "".into()),
        json!({"kind": "response", "run": "wire", "task": "t", "case": "tied", "output": "x", "calls": ["query"]}),
        json!({"kind": "grade", "run": "wire", "task": "t", "case": PERSON, "metric": "m", "score": 1}),
    ]));
    user.ok(&["label", "a", "--case", "c2", "uncertain", "--note", &format!("as {PERSON} said")]);
    user.ok(&["freeze", "a", "--name", "v1", "--caveat", &format!("ask {PERSON}")]);
    user.ok(&["hold", "lm", "--reason", &format!("{PERSON} objects")]);
    user.ok(&["hold", "lm", "--lift", "--reason", "settled"]);
    let expected = [
        "a c1 response",
        "lm 4 response",
        "lm 4 raw",
        "wire - wording",
        "wire - call",
        "wire - call",
        "wire tied call",
        &format!("wire {PERSON} grade"),
        "a c2 note",
        "- - baseline-wording",
        "lm - reason",
    ];
    assert_eq!(places(&user, PERSON), expected);

    let before = user.stored();
    user.run(&ERASE[..5]).exits(2).says("The text is in 11 records").says("Nothing was erased");
    assert_eq!(user.stored(), before);
    user.ok(&ERASE);
    assert!(places(&user, PERSON).is_empty() && !user.disk_holds("example.org"));
    // Only the note went from the case that was merely spoken of.
    user.ok(&["show", "a", "--case", "c2"]).says("question 2").says("uncertain");
    assert_eq!(user.json(&["check", "a"])["cases"]["erased"], 1);
    assert_eq!(user.json(&["log", "--kind", "call"])["records"][3]["erased"], false);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
    user.ok(&["verify", "v1.zip"]).says("wording, with any caveats, is erased");
    user.ok(&["verify"]);
}

#[test]
fn a_stranger_verifies_the_receipt_and_it_does_not_hold_the_text() {
    let owner = User::new();
    owner.append(&run_about_person("a"));
    owner.ok(&["mirror", ".evl", "behind"]);
    let reason = "request 17, by Jane.Doe@Example.org\n\nurgent";
    owner.run(&["erase", "--matching", PERSON, "--reason", reason, "--yes", "--receipt", "no/such/folder"]).exits(2);
    assert!(owner.disk_holds("Jane.Doe"));
    owner.ok(&["erase", "--matching", PERSON, "--reason", reason, "--yes", "--receipt", "receipt"]);
    let receipt = owner.read("receipt");
    assert!(receipt.contains("request 17, by [masked]") && !owner.disk_holds("xample.org"), "{receipt}");

    owner.ok(&["verify", "receipt"]).says("your ledger lists that erasure");
    owner.run(&["verify", "receipt", "--ledger", "behind"]).exits(3).says("still has the text");
    let stranger = owner.colleague("stranger").with("EVL_LEDGER", "none");
    let verify = ["verify", "receipt", "--trust", &owner.key()];
    stranger.run(&verify[..2]).exits(3).says("no key that you trust");
    stranger.ok(&verify).says("in 1 run erased").says("the signer's word");
    owner.write("receipt", format!("\u{feff}{}", receipt.replace('\n', "\r\n")));
    stranger.ok(&verify);
    owner.write("receipt", receipt.replace("erased_runs = 1", "erased_runs = 2"));
    stranger.run(&verify).exits(1);
    owner.ok(&["audit", "--since", "2020-01-01", "-o", "pack.html"]);
    assert!(owner.read("pack.html").contains("receipt for a search that erased"));
}

#[test]
fn what_is_locked_held_or_permanent_is_told_and_never_called_erased() {
    let owner = User::new();
    let recipient = User::new().ok(&["key", "generate", "--age"]).stdout;
    owner
        .pipe(&["append", "--policy", "confidential", "--recipient", recipient.trim()], &run_about_person("locked"))
        .exits(0);
    owner.run(&["find", PERSON]).exits(3).says("No readable record").says("Not searched").says("of locked");
    owner.run(&ERASE).exits(3).says("Not searched");

    for name in ["held", "free"] {
        owner.append(&run_about_person(name));
    }
    owner.ok(&["hold", "held", "--reason", "dispute"]);
    owner.ok(&["key", "admit", &owner.colleague("jane").key(), "--role", "reviewer", "--name", PERSON]);
    owner
        .run(&[&ERASE[..], &["--receipt", "receipt"]].concat())
        .exits(1)
        .says("Erased from free")
        .says("a legal hold is on held");
    assert_eq!(places(&owner, PERSON), ["held c1 response", "- - admit"]);
    owner.ok(&["verify", "receipt"]).says("the text stays in 2 records").says("could not be searched");
    owner.colleague("jane").run(&ERASE).exits(1).says("is a reviewer");
}

#[test]
fn a_name_is_found_in_any_stream() {
    let user = User::new();
    let stream =
        |event: fn(&str) -> String| ["Zorb", "lat Qu", "ux"].map(|text| format!("data: {}\n\n", event(text))).concat();
    let streams = [
        stream(|text| json!({"choices": [{"index": 1, "delta": {"content": text}}]}).to_string()),
        stream(|text| json!({"choices": [{"index": 0, "delta": {"refusal": text}}]}).to_string()),
        stream(|text| json!({"token": {"text": text}}).to_string()),
        stream(str::to_owned),
    ];
    let calls = streams.into_iter().enumerate().map(|(at, body)| call(&format!("c{at}"), "/generate", body.into()));
    user.append(&lines(calls));
    assert_eq!(places(&user, "zorblat quux"), ["wire - call"; 4]);
}

#[test]
fn nobody_elses_case_goes_for_a_runs_name_a_key_or_part_of_a_word() {
    let user = User::new();
    user.append(
        &run_of("for-Zorblat", "m", &[1.0, 1.0]).replace("question 0", "Joann Leeds").replace("question 1", "Ann Lee"),
    );
    assert_eq!(places(&user, "Kind"), [""; 0]);
    user.ok(&["find", "ann lee"]).says("Joann Leeds");
    let preview = user.run(&["erase", "--matching", "ann lee", "--word", "--reason", "asked"]).exits(2).says("t/c1");
    assert!(!preview.stdout.contains("t/c0"));
    assert_eq!(places(&user, "zorblat"), ["for-Zorblat - name"]);
    let id = short_id(&user, "for-Zorblat");
    user.ok(&["erase", "--matching", "zorblat", "--reason", "asked", "--yes"]);
    assert!(!user.disk_holds("Zorblat"));
    assert_eq!(user.ok(&["check", &id, "--json"]).json()["cases"]["scored"], 2);
}

#[test]
fn the_reason_is_masked_and_no_receipt_is_overwritten() {
    let user = User::new();
    user.write("masks.toml", "name = 'masks'\nowner = 'me'\n[mask]\npatterns = ['[0-9]{3}-[0-9]{4}']");
    user.pipe(&["append", "--policy", "masks.toml"], &run_about_person("a")).exits(0);
    let erase = ["erase", "--matching", PERSON, "--reason", "call 555-0100", "--yes", "--receipt", "receipt"];
    user.ok(&erase);
    let receipt = user.read("receipt");
    assert!(receipt.contains("call [masked]") && !user.disk_holds("555-0100"));
    user.run(&erase).exits(2).says("cannot be made again");
    assert_eq!(user.read("receipt"), receipt);
}

#[test]
fn erasing_one_case_names_the_other_runs_that_hold_it() {
    let user = User::new();
    for name in ["a", "b", "gone"] {
        user.append(&run_about_person(name));
    }
    user.append(&run_of("short", "m", &[1.0]));
    user.ok(&["regrade", "a", "--grader", "exact"]);
    user.ok(&["erase", "gone", "--reason", "asked", "--yes"]);
    let erase = ["erase", "a", "--case", "c1", "--reason", "asked", "--yes"];
    assert_eq!(user.json(&erase[..6])["also_in"], json!(["b"]));
    user.ok(&erase).says("Erased from a-regraded").says("Also in: b,");
}

/// Kills an erasure at one point after another, each time of a new person, until one gets to its end. `erase_killed`
/// runs the command, and is given the number of the point. `holds` searches the store's own bytes.
pub fn kill_at_every_point(user: &User, erase_killed: impl Fn(&[&str], usize) -> Output, holds: impl Fn(&str) -> bool) {
    let mut outcomes = Vec::new();
    for point in 1.. {
        let person = format!("person-{point}-x");
        let names = ["a", "b"].map(|name| format!("{name}{point}"));
        for name in &names {
            user.append(&run_about_person(name).replace("Jane.Doe", &person));
        }
        user.ok(&["freeze", &names[0], "--name", &format!("v{point}"), "--caveat", &person]);
        let erasures = || user.json(&["log", "--kind", "erasure"])["records"].as_array().unwrap().len();
        let before = erasures();
        let output = erase_killed(&["erase", "--matching", &person, "--reason", "asked", "--yes"], point);
        user.ok(&["verify"]);
        let was_left_undone = holds(&person);
        user.append(&run_of(&format!("next{point}"), "m", &[1.0]));
        assert!(!user.ok(&["verify"]).stdout.contains("unfinished"), "point {point}");
        // The erasures of both runs and of the baseline's words are listed together or not at all.
        let was_listed = erasures() > before;
        assert_eq!(erasures(), before + if was_listed { 3 } else { 0 }, "point {point}");
        assert_eq!(holds(&person), !was_listed, "point {point}");
        assert_eq!(places(user, &person).len(), if was_listed { 0 } else { 3 }, "point {point}");
        outcomes.push((was_listed, was_left_undone));
        if output.code == 0 {
            break;
        }
    }
    let finished_by_next = outcomes.iter().filter(|outcome| **outcome == (true, true)).count();
    println!("{} points, of which the next writer had to finish {finished_by_next}", outcomes.len() - 1);
    assert!(finished_by_next >= 3 && outcomes.contains(&(false, true)), "{outcomes:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn an_erasure_killed_at_any_write_is_finished_by_the_next_writer() {
    let user = User::new();
    let erase_killed = |erase: &[&str], point| crate::preload::killed_at_write(&user, point).run(erase);
    kill_at_every_point(&user, erase_killed, |text| user.disk_holds(text));
}

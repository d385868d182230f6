//! What `verify BUNDLE` tells a stranger, and what it refuses to call verified.

use super::{bundle_holds, members, publish, stranger};
use crate::support::*;
use serde_json::{Value, json};

/// A run of task `t` under the built-in `exact` grader. `rights` has a 1 for each right answer, and `edit` may change
/// any event.
fn graded_run(name: &str, rights: &str, edit: impl Fn(&mut Value)) -> String {
    let manifest = json!({
        "kind": "manifest",
        "task": {"planned": {"t": rights.len()}},
        "model": {"id": "m"},
        "evaluator": {"graders": [{"kind": "exact"}]},
    });
    let mut events = vec![manifest];
    for (place, right) in rights.chars().enumerate() {
        let case = format!("c{place}");
        let output = if right == '1' { "4" } else { "5" };
        events.push(
            json!({"kind": "response", "task": "t", "case": case, "input": case, "target": "4", "output": output}),
        );
        events.push(json!({"kind": "grade", "task": "t", "case": case, "metric": "exact", "score": right == '1'}));
    }
    let score = rights.matches('1').count() as f64 / rights.len() as f64;
    events.push(json!({"kind": "summary", "scores": [{"task": "t", "metric": "exact", "score": score}]}));
    events.push(json!({"kind": "close"}));
    for event in &mut events {
        event["run"] = name.into();
        edit(event);
    }
    lines(events)
}

/// Freezes `run` whatever its faults, bundles it with `flag`, and verifies it as a stranger.
fn verified(owner: &User, run: &str, flag: &str) -> Output {
    let name = format!("{run}-{}", owner.json(&["checkpoint"])["size"]);
    owner.ok(&["freeze", run, "--name", &name, "--disposition", "repair"]);
    owner.ok(&["bundle", &name, "-o", "b.zip", flag]);
    stranger(owner).run(&["verify", "b.zip", "--trust", "owner.vkey", "--json"])
}

fn warning_codes(verification: &Value) -> Vec<&str> {
    verification["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap()).collect()
}

/// Gives every case full marks, with a headline to match.
fn raise(event: &mut Value) {
    if event["kind"] == "grade" {
        event["score"] = 1.into();
    } else if event["kind"] == "summary" {
        event["scores"][0]["score"] = 1.into();
    }
}

#[test]
fn it_begins_with_what_was_run_and_names_every_author() {
    let owner = User::new();
    owner.ok(&["init", "--name", "team"]);
    let bot = owner.colleague("bot");
    owner.ok(&["key", "admit", bot.ok(&["key", "generate"]).stdout.trim(), "--role", "recorder", "--name", "nightly"]);
    let events = graded_run("r", "1101", |event| match event["kind"].as_str().unwrap() {
        "manifest" => event["started"] = "2026-03-01T09:30:00Z".into(),
        "response" => event["observed"] = json!({"model.served": "smol"}),
        _ => {}
    });
    let (manifest, results) = events.split_once('\n').unwrap();
    owner.append(manifest);
    bot.append(results);
    owner.ok(&["freeze", "r", "--name", "base", "--caveat", "Only four cases."]);
    owner.ok(&["bundle", "base", "-o", "b.zip", "--scores-only"]);
    let output = stranger(&owner).ok(&["verify", "b.zip", "--trust", "owner.vkey"]);
    let text = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let in_order = [
        "VERIFIED",
        "asked for m; the server answered as smol",
        "2026-03-01T09:30:00Z",
        "by team, nightly",
        "t: 0.750 (exact, 4 cases)",
        "Only four cases.",
        "Warnings",
        "Proved",
        "Not proved",
    ];
    let places = in_order.map(|words| text.find(words).unwrap_or_else(|| panic!("no `{words}` in {text}")));
    assert!(places.is_sorted(), "{text}");
}

#[test]
fn the_date_of_an_imported_run_is_the_one_in_its_log() {
    for (log, started) in [
        ("inspect/json", "2027-01-02T13:08:54Z"),
        ("lm-eval/base", "2027-01-02T12:47:57Z"),
        ("promptfoo/base", "2027-01-02T12:56:13.457Z"),
    ] {
        let owner = User::new();
        owner.ok(&["import", &fixture(log), "--name", "r"]);
        assert_eq!(verified(&owner, "r", "--scores-only").json()["runs"][0]["started"], started, "{log}");
    }
}

#[test]
fn a_sound_bundle_has_limits_and_no_warning() {
    let owner = User::new();
    owner.append(&graded_run("r", "1101", |_| {}));
    publish(&owner, "r");
    let found = stranger(&owner).json(&["verify", "b.zip", "--trust", "owner.vkey"]);
    assert_eq!((&found["status"], &found["warnings"], &found["related"]), (&json!("verified"), &json!([]), &json!([])));
    assert_eq!(found["runs"][0]["grades"], json!({"reproduced": 4, "edited": 0, "contradicted": 0, "unchecked": 0}));
    let state_of =
        |code: &str| &found["claims"].as_array().unwrap().iter().find(|own| own["code"] == code).unwrap()["state"];
    assert_eq!([state_of("grades-follow"), state_of("authorship")], ["holds", "unchecked"]);
}

#[test]
fn a_contradicted_grade_fails_however_its_response_is_then_hidden() {
    let owner = User::new();
    owner.append(&graded_run("r", "1110", raise));
    assert!(warning_codes(&owner.json(&["verify"])).contains(&"grade-contradicts"));
    verified(&owner, "r", "--release").exits(1);
    verified(&owner, "r", "--scores-only").exits(1);
    owner.ok(&["erase", "r", "--case", "c3", "--reason", "asked", "--yes"]);
    verified(&owner, "r", "--release").exits(1);
    owner.ok(&["erase", "r", "--case", "c3", "--scores", "--reason", "asked", "--yes"]);
    verified(&owner, "r", "--release").exits(1);
}

#[test]
fn grades_that_only_an_inferred_grader_contradicts_are_not_established() {
    let owner = User::new();
    let mut events = Vec::new();
    for line in owner.ok(&["export", &fixture("monday")]).stdout.lines() {
        let mut event: Value = serde_json::from_str(line).unwrap();
        event["run"] = "r".into();
        raise(&mut event);
        if event["kind"] != "summary" {
            events.push(event);
        }
    }
    owner.append(&lines(events));
    for flag in ["--release", "--scores-only"] {
        verified(&owner, "r", flag).exits(3);
    }
}

#[test]
fn erasing_the_rows_that_disprove_a_score_does_not_verify_it() {
    let owner = User::new();
    let overstate = |event: &mut Value| {
        if event["kind"] == "summary" {
            event["scores"][0]["score"] = 0.75.into();
        }
    };
    owner.append(&graded_run("r", "1100", overstate));
    verified(&owner, "r", "--release").exits(1);
    owner.ok(&["erase", "r", "--case", "c3", "--scores", "--reason", "asked", "--yes"]);
    verified(&owner, "r", "--release").exits(3);
    owner.ok(&["erase", "r", "--scores", "--reason", "asked", "--yes"]);
    verified(&owner, "r", "--release").exits(3);
}

#[test]
fn edits_weights_and_grades_with_no_response_are_told_and_never_counted_as_checked() {
    type Edit = fn(&mut Value);
    let by_hand: Edit = |event| {
        raise(event);
        if event["kind"] == "grade" {
            event["edited_from"] = 0.into();
        }
    };
    let weighted: Edit = |event| match event["kind"].as_str().unwrap() {
        "grade" => event["weight"] = u8::from(event["case"] == "c0").into(),
        "summary" => event["scores"][0]["score"] = 1.into(),
        _ => {}
    };
    let one_response: Edit = |event| {
        if event["kind"] == "response" {
            event["case"] = "c0".into();
            event["input"] = "c0".into();
        }
    };
    for (rights, edit, code, reproduced) in [
        ("0000", by_hand, Some("grades-edited"), 0),
        ("1000", weighted, Some("uneven-weights"), 4),
        ("1111", one_response, None, 1),
    ] {
        let owner = User::new();
        owner.append(&graded_run("r", rights, edit));
        let found = verified(&owner, "r", "--release").exits(0).json();
        assert_eq!(found["runs"][0]["grades"]["reproduced"], reproduced, "{found}");
        // The first is that the baseline needs repair.
        assert!(warning_codes(&found)[1..].iter().any(|own| code.is_none_or(|code| code == *own)), "{found}");
    }
}

#[test]
fn it_discloses_other_seeds_other_cases_and_abandoned_runs_as_far_as_policy_allows() {
    let owner = User::new();
    owner.ok(&["key", "generate", "--age"]);
    let with = |key: &'static str, value: Value| {
        move |event: &mut Value| {
            if event["kind"] == "manifest" {
                event[key] = value.clone();
            }
        }
    };
    owner.append(&graded_run("unlucky", "1000", with("decoding", json!({"seed": 1}))));
    owner.append(&graded_run("longer", "111100", with("decoding", json!({"seed": 2}))));
    let abandoned: Vec<_> = graded_run("abandoned", "0000", |_| {}).lines().take(5).map(String::from).collect();
    owner.append(&abandoned.join("\n"));
    let private = graded_run("patient-smith", "0000", with("decoding", json!({"secret_knob": 1})));
    owner.pipe(&["append", "--policy", "personal"], &private).exits(0);
    owner.append(&graded_run("other-model", "0000", with("model", json!({"id": "n"}))));
    owner.append(&graded_run("other-task", "00", |_| {}).replace(r#""t""#, r#""u""#));
    owner.append(&graded_run("best", "1111", with("decoding", json!({"seed": 2}))));

    let found = verified(&owner, "best", "--scores-only").exits(0).json();
    let told = |run: &Value| json!([run["name"], run["state"], run["scores"][0]["score"], run["scores"][0]["scored"]]);
    let related = found["related"].as_array().unwrap();
    let expected = [
        json!(["unlucky", "finished", 0.25, 4]),
        json!(["longer", "finished", 4.0 / 6.0, 6]),
        json!(["abandoned", "unfinished", 0.0, 2]),
        json!([null, "finished", null, null]),
    ];
    assert_eq!(related.iter().map(told).collect::<Vec<_>>(), expected);
    assert_eq!([&related[0]["differs"], &related[1]["differs"]], [&json!(["decoding.seed"]), &json!(["task.cases"])]);
    assert!(warning_codes(&found).contains(&"related-runs"));
    assert!(bundle_holds(&owner, "b.zip", "unlucky"), "the report lists it");
    for hidden in ["patient-smith", "secret_knob", "other-model", "other-task"] {
        assert!(!found.to_string().contains(hidden) && !bundle_holds(&owner, "b.zip", hidden), "{hidden}");
    }

    std::fs::remove_file(owner.path("home/age.key")).unwrap();
    assert!(verified(&owner, "best", "--scores-only").exits(0).stdout.contains("1 run that the signer could not read"));
}

#[test]
fn nothing_is_bundled_from_a_blocked_baseline_or_a_ledger_in_doubt() {
    let owner = User::new();
    owner.pipe(&["append", "--policy", "public"], &run_of("r", "m", &[1.0])).exits(0);
    owner.ok(&["freeze", "r", "--name", "held", "--disposition", "blocked"]);
    for flags in [&[][..], &["--release"], &["--scores-only"]] {
        owner.run(&[&["bundle", "held", "-o", "b.zip"], flags].concat()).exits(1).says("blocked");
    }
    owner.ok(&["freeze", "held", "--name", "v1", "--supersedes", "held"]);
    let colleague = owner.colleague("colleague");
    owner.ok(&["key", "admit", colleague.ok(&["key", "generate"]).stdout.trim(), "--role", "reviewer"]);
    colleague.run(&["bundle", "v1", "-o", "b.zip"]).exits(3).says("not trusted");
    assert!(!owner.path("b.zip").exists());
    colleague.ok(&["bundle", "v1", "-o", "b.zip", "--trust", &owner.key()]);
}

#[test]
fn it_takes_the_unzipped_folder_which_says_how_to_check_it() {
    let owner = User::new();
    publish(&owner, &fixture("monday"));
    for (name, bytes) in members(owner.path("b.zip")) {
        owner.write(&format!("unzipped/{name}"), bytes);
    }
    assert!(owner.read("unzipped/README.txt").contains("evl verify BUNDLE --trust"));
    let verify = || stranger(&owner).run(&["verify", "unzipped", "--trust", "owner.vkey"]);
    owner.write("unzipped/.DS_Store", "left by a file manager");
    verify().exits(0).says("(20 checked)");
    stranger(&owner).ok(&["show", "unzipped", "--case", "a04", "--trust", "owner.vkey"]);

    owner.write("unzipped/summary.html", "All is well.");
    verify().exits(3).says("summary.html");
    std::fs::remove_file(owner.path("unzipped/summary.html")).unwrap();
    owner.write("unzipped/report.md", "All is well.");
    verify().exits(1).says("`report.md` was changed");
    std::fs::remove_file(owner.path("unzipped/statement.dsse.json")).unwrap();
    verify().exits(1).says("is missing");
}

#[test]
fn trust_follows_an_owners_rotations_and_goes_no_further() {
    let owner = User::new();
    owner.pipe(&["append", "--policy", "public"], &run_of("r", "m", &[1.0])).exits(0);
    owner.ok(&["freeze", "r", "--name", "v1"]);
    let reader = stranger(&owner);
    let first_key = owner.key();
    let verify = |signer: &User| {
        signer.ok(&["bundle", "v1", "-o", "b.zip", "--trust", &first_key]);
        reader.run(&["verify", "b.zip", "--trust", &first_key])
    };
    let partner = owner.colleague("partner");
    owner.ok(&["key", "admit", partner.ok(&["key", "generate"]).stdout.trim(), "--role", "owner"]);
    owner.ok(&["key", "rotate"]);
    owner.ok(&["key", "rotate"]);
    verify(&owner).exits(0).says("signed the handover");
    verify(&partner).exits(3).says("not trusted");

    // A forger admits the owner's public key to a ledger of their own, and rotates it to a key that they hold.
    let forger = owner.colleague("forger").with("EVL_LEDGER", "forged");
    let heir = owner.colleague("heir").with("EVL_LEDGER", "forged");
    forger.pipe(&["append", "--policy", "public"], &run_of("r", "m", &[1.0])).exits(0);
    forger.ok(&["freeze", "r", "--name", "v1"]);
    forger.ok(&["key", "admit", &first_key, "--role", "owner", "--name", "team"]);
    forger.ok(&["key", "rotate", "team", "--to", heir.ok(&["key", "generate"]).stdout.trim()]);
    heir.ok(&["trust", &forger.key()]);
    verify(&heir).exits(3).says("not trusted");
}

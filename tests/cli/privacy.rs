use crate::support::*;
use serde_json::json;

const MARKER: &str = "Zanzibar";
const KEY: &str = "sk-proj-Zq81hVx0TnB4mKd7LwPe92sRfY6uAc3J";

/// Three formats, each with the marker in the prompt and the output of one case: the path, the task and the case.
fn marked(user: &User) -> [[&'static str; 3]; 3] {
    user.edited("lm-eval/base", "lm", "Turkey", MARKER);
    user.edited("inspect/json", "in", "Turkey", MARKER);
    let events =
        run_of("ev", "m", &[1.0, 0.0, 1.0]).replace("question 1", &format!("{MARKER} {}", "padding ".repeat(400)));
    user.write(
        "ev.jsonl",
        events.replace("answer 0", MARKER).replace("\"score\":0.0", &format!("\"score\":0.0,\"reason\":\"{MARKER}\"")),
    );
    [["lm", "lab_capitals", "4"], ["in", "lab_capitals", "c05"], ["ev.jsonl", "t", "c1"]]
}

#[test]
fn erasing_a_case_removes_every_trace_and_keeps_every_score() {
    let user = User::new();
    for [path, task, case] in marked(&user) {
        user.ok(&["import", path, "--name", &format!("run-{path}")]);
        let run = &format!("run-{path}");
        user.ok(&["label", run, "--task", task, "--case", case, "uncertain", "--note", MARKER]);
        user.ok(&["diagnose", "--record", &fixture("thursday"), run]);
        user.write("proof", user.ok(&["prove", "5"]).stdout);
        let before = user.json(&["check", run]);

        user.run(&["erase", run, "--task", task, "--case", case, "--reason", "asked"])
            .exits(2)
            .says("Would erase")
            .says("--yes");
        assert!(user.disk_holds(MARKER));
        user.ok(&["erase", run, "--task", task, "--case", case, "--reason", "asked", "--yes"]);
        user.ok(&["import", path]).says("nothing added");
        assert!(!user.disk_holds(MARKER), "{path}");

        user.ok(&["verify"]);
        user.ok(&["verify", "proof"]);
        let after = user.json(&["check", run]);
        assert_eq!(
            (&after["cases"]["erased"], &after["cases"]["scored"], &after["identity"]),
            (&json!(1), &before["cases"]["scored"], &json!(null))
        );
        assert_eq!(
            (&after["scores"][0]["score"], &after["classes"]),
            (&before["scores"][0]["score"], &json!(["evidence"]))
        );
    }
}

#[test]
fn erasing_a_failure_with_its_score_cannot_raise_a_gate() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0, 0.0]));
    user.ok(&["erase", "r", "--case", "c1", "--scores", "--reason", "asked", "--yes"]);
    let cases = &user.json(&["check", "r"])["cases"];
    assert_eq!([&cases["planned"], &cases["erased"], &cases["missing"]], [2, 1, 0]);
    assert_ne!(user.run(&["gate", "r", "--tasks", "t", "--min", "0.9"]).code, 0);
}

#[test]
fn encrypted_text_never_reaches_the_disk_and_verifies_without_a_key() {
    for policy in ["confidential", "personal"] {
        let owner = User::new().with("EVL_LOG", "trace");
        let reader = owner.colleague("reader");
        let runs = marked(&owner);
        owner.run(&["import", "lm", "--policy", policy]).exits(2).says("no recipient");
        assert!(!owner.path(".evl").exists());
        owner.ok(&["key", "generate", "--age"]);
        reader.ok(&["trust", &owner.key()]);
        for [path, task, case] in runs {
            let run = &format!("run-{path}");
            let output = owner.ok(&["import", path, "--policy", policy, "--name", run]);
            owner.ok(&["label", run, "--task", task, "--case", case, "format", "--note", MARKER]);
            owner.ok(&["diagnose", "--record", &fixture("thursday"), run]);
            owner.ok(&["show", run, "--task", task, "--case", case]).says(MARKER);
            assert!(!output.stderr.contains(MARKER) && !owner.disk_holds(MARKER));
            // Under `personal` the name is locked too.
            let run = &short_id(&owner, run);
            let diagnosis = reader.json(&["diagnose", run, run]);
            assert_eq!(diagnosis["verdict"], "inconclusive");
            assert!(diagnosis["classes"].as_array().unwrap().contains(&json!("evidence")));
            reader.run(&["check", run]).exits(1).says("locked");
            reader.run(&["gate", run, "--tasks", task, "--min", "0.1"]).exits(if policy == "personal" { 3 } else { 0 });
        }
        reader.ok(&["verify"]);

        let before = owner.stored().remove(2);
        owner.ok(&["key", "share", reader.ok(&["key", "generate", "--age", "--post-quantum"]).stdout.trim()]);
        reader.ok(&["show", "run-in", "--case", "c05"]).says(MARKER);
        assert!(owner.stored()[2].starts_with(&before));
    }
}

#[test]
fn a_changed_prompt_is_seen_without_a_key() {
    let owner = User::new();
    owner.ok(&["key", "generate", "--age"]);
    owner.edited("lm-eval/base", "shots", "8 - 2 = 6.", "It is 6.");
    owner.edited("lm-eval/base", "row", "Turkey", "Peru");
    owner.ok(&[
        "import",
        "--policy",
        "confidential",
        &fixture("lm-eval/base"),
        &fixture("lm-eval/dataset-reordered"),
        "shots",
        "row",
    ]);
    std::fs::remove_dir_all(owner.path("shots")).unwrap();
    std::fs::remove_dir_all(owner.path("row")).unwrap();
    let diagnose = |run| owner.colleague("reader").json(&["diagnose", "base", run]);
    assert_eq!(changed_layers(&diagnose("shots")), ["messages"]);
    assert_eq!(changed_layers(&diagnose("row")), ["task"]);
    let reordered = diagnose("dataset-reordered");
    assert_eq!((changed_layers(&reordered).len(), &reordered["cases"]["scores_differ"]), (0, &json!(0)));
}

#[test]
fn a_case_can_be_erased_without_the_key_to_read_it() {
    let owner = User::new();
    let recipient = User::new().ok(&["key", "generate", "--age"]).stdout;
    owner
        .pipe(&["append", "--policy", "personal", "--recipient", recipient.trim()], &run_of("r", "m", &[1.0, 0.0]))
        .exits(0);
    owner.ok(&["erase", "r", "--task", "t", "--case", "c1", "--reason", "asked", "--yes"]).says("1 response");
    owner.ok(&["verify"]);
}

#[test]
fn minimal_stores_no_text_and_check_says_so() {
    let user = User::new();
    marked(&user);
    user.ok(&["import", "lm", "in", "ev.jsonl", "--policy", "minimal"]);
    assert!(!user.disk_holds(MARKER) && !user.disk_holds("helpful assistant"));
    assert_eq!(user.json(&["check", "lm"])["classes"], json!(["evidence"]));
    user.ok(&["gate", "lm", "--tasks", "lab_suite", "--min", "0.5"]);
}

#[test]
fn credentials_are_neither_stored_nor_printed_and_make_no_identity() {
    let user = User::new();
    for (name, secret) in [("one", KEY), ("two", "plainword")] {
        user.edited(
            "lm-eval/base",
            name,
            "\"max_retries\": 1",
            &format!("\"max_retries\": 1, \"auth_token\": \"{secret}\", \"header\": {{\"X-Api-Key\": \"{secret}\"}}"),
        );
        user.ok(&["import", name]).says("secrets or masked values removed");
        assert!(
            !user.disk_holds(secret) && !user.ok(&["show", &format!("./{name}"), "--json"]).stdout.contains(secret)
        );
    }
    assert_eq!(user.json(&["check", "one"])["identity"], user.json(&["check", "two"])["identity"]);
    user.append(&run_of("r", "m", &[0.0]).replace("answer 0", &format!("my key is {KEY}")));
    user.ok(&["label", "r", "--case", "c0", "format", "--note", KEY]);
    user.ok(&["freeze", "r", "--name", "b", "--caveat", KEY]);
    user.ok(&["hold", "--reason", KEY]);
    assert!(!user.disk_holds(KEY) && user.json(&["show", "r", "--case", "c0"])["redacted"] == true);
}

#[test]
fn a_policy_masks_patterns_and_fields_and_expires_runs() {
    let user = User::new();
    // As Notepad saves it.
    user.write(
        "own.toml",
        "\u{feff}name = 'own'\r\nowner = 'privacy team'\r\ntags = ['eu']\r\nretention_days = 0\r\n\
        [mask]\r\npatterns = ['Tur[a-z]+']\r\nfields = ['worked', 'customer']\r\n",
    );
    user.ok(&["policy", "check", "own.toml"]);
    user.ok(&["import", &fixture("lm-eval/base"), "--policy", "own.toml"]);
    let events = run_of("r", "m", &[1.0])
        .replace("\"input\":\"question 0\"", "\"input\":\"Dear Quentin\",\"document\":{\"customer\":\"Quentin\"}");
    user.pipe(&["append", "--policy", "own.toml"], &events).exits(0);
    assert!(
        ["Turkey", "Quentin", "47 + 38 = 85"].iter().all(|text| !user.disk_holds(text)) && user.disk_holds("France")
    );
    let logged = user.json(&["log", "--tag", "eu", "--kind", "response", "--since", "2020-01-01"]);
    assert_eq!(logged["records"].as_array().unwrap().len(), 21);

    user.append(&run_of("kept", "m", &[1.0]));
    user.ok(&["hold", "base", "--reason", "dispute"]);
    let base = short_id(&user, "base");
    user.run(&["erase", "base", "--reason", "x", "--yes"]).exits(1).says("legal hold");
    user.run(&["erase", "--expired", "--yes"]).exits(1).says("Erased from r").says("base has expired");
    user.ok(&["hold", "base", "--reason", "settled", "--lift"]);
    user.ok(&["erase", "--expired", "--yes"]);
    assert!(!user.disk_holds("France") && user.disk_holds("question 0"));
    assert_near(&user.json(&["check", &base])["scores"][0]["score"], 0.4167);
    user.ok(&["verify"]);
}

#[test]
fn a_policy_without_an_owner_refuses_the_write() {
    let user = User::new();
    user.write("ownerless.toml", "name = 'x'");
    user.run(&["import", &fixture("monday"), "--policy", "ownerless.toml"]).exits(2).says("has no owner");
    assert!(!user.path(".evl").exists());
}

#[test]
fn only_the_owner_can_read_the_files() {
    use std::os::unix::fs::PermissionsExt;
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    for path in [".evl", ".evl/head", ".evl/segments/00000000000000000000", "home", "home/signing.key"] {
        assert_eq!(user.path(path).metadata().unwrap().permissions().mode() & 0o077, 0, "{path}");
    }
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn no_shared_log_is_falsely_redacted() {
    let user = User::new();
    let files = [files_under(shared("public")), files_under(shared("runs"))].concat();
    let texts = files.iter().flat_map(|file| match zip::ZipArchive::new(std::fs::File::open(file).unwrap()) {
        Ok(mut zip) => (0..zip.len()).map(|at| std::io::read_to_string(zip.by_index(at).unwrap()).unwrap()).collect(),
        Err(_) => vec![std::fs::read_to_string(file).unwrap()],
    });
    let events = texts
        .enumerate()
        .map(|(at, text)| json!({"kind": "response", "run": "all", "task": "t", "case": at, "output": text}));
    assert_eq!(user.pipe(&["append", "--json"], &lines(events)).json()["runs"][0]["redacted"], 0);
    for folder in ["public", "runs"] {
        let runs = user.ok(&["import", "--json", &shared(folder)]).json();
        assert!(runs["runs"].as_array().unwrap().iter().all(|run| run["redacted"] == 0), "{runs:#}");
    }
}

#[test]
fn only_a_hold_that_was_placed_can_be_lifted() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0]));
    let erase = ["erase", "r", "--reason", "x", "--yes"];
    let of_run = "`evl hold r --lift --reason TEXT`";
    let lift_all = ["hold", "--lift", "--reason", "x"];
    let lift_run = ["hold", "r", "--lift", "--reason", "x"];
    user.run(&lift_run).exits(2).says("nothing in this ledger is held");
    user.ok(&["hold", "r", "--reason", "dispute"]);
    let before = user.stored();
    user.run(&erase).exits(1).says(of_run);
    user.run(&lift_all).exits(2).says("no hold on the whole ledger").says(of_run);
    assert_eq!(user.stored(), before);
    user.ok(&["hold", "--reason", "audit"]);
    user.ok(&lift_run).says("still held: the whole ledger");
    user.run(&lift_run).exits(2);
    user.run(&erase).exits(1).says("`evl hold --lift --reason TEXT`");
    user.ok(&lift_all);
    user.ok(&erase);
}

#[test]
fn a_policy_check_takes_the_recipient_that_it_asks_for() {
    let user = User::new();
    let made = user.colleague("reader").ok(&["key", "generate", "--age"]).stdout;
    let recipient = made.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
    user.run(&["policy", "check", "confidential"]).exits(2).says("--recipient");
    user.ok(&["policy", "check", "confidential", "--recipient", recipient]).says("1 recipient");
}

#[test]
fn a_credential_among_a_judges_or_a_calls_settings_is_removed_by_its_name() {
    let user = User::new();
    let case = r#""run":"r","task":"t","case":"c""#;
    user.append(&format!(r#"{{"kind":"response",{case},"output":"x","observed":{{"runtime.api_key":"firstword"}}}}"#));
    user.append(&format!(
        r#"{{"kind":"grade",{case},"metric":"m","score":1,"judge":{{"settings":{{"api_key":"otherword"}}}}}}"#
    ));
    assert!(user.disk_holds("api_key") && !user.disk_holds("firstword") && !user.disk_holds("otherword"));
}

use crate::support::*;
use serde_json::{Value, json};

/// Checks every pair of a table, from the files and from the ledger.
fn assert_pairs(folder: &str, table: &str) {
    let user = User::new();
    for row in std::fs::read_to_string(format!("{folder}/{table}")).unwrap().lines().skip(1) {
        let [a, b, verdict, layers, classes, paired, outputs, scores, _] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}")
        };
        let paths = [a, b].map(|run| format!("{folder}/{run}"));
        let names = paths
            .each_ref()
            .map(|path| user.json(&["import", path])["runs"][0]["name"].as_str().expect(path).to_owned());
        for [a, b] in [paths, names] {
            let diagnosis = user.json(&["diagnose", &a, &b]);
            let found_classes =
                diagnosis["classes"].as_array().unwrap().iter().map(|class| class.as_str().unwrap()).collect();
            for (expected, found) in [(layers, changed_layers(&diagnosis)), (classes, found_classes)] {
                let expected: Vec<_> = expected.split(',').filter(|name| *name != "-").collect();
                let fits = expected
                    .strip_suffix(&["*"])
                    .map_or(expected == found, |some| some.iter().all(|name| found.contains(name)));
                assert!(fits, "{a} {b}: {found:?} is not {expected:?}");
            }
            assert_eq!(diagnosis["verdict"], verdict, "{a} {b}");
            for (key, expected) in [("paired", paired), ("outputs_differ", outputs), ("scores_differ", scores)] {
                assert!(
                    expected == "*" || expected.parse() == Ok(diagnosis["cases"][key].as_u64().unwrap()),
                    "{a} {b}: {key}"
                );
            }
            assert!(
                verdict != "varied" || diagnosis["possible"].as_array().unwrap().contains(&json!("identity")),
                "{a} {b}"
            );
        }
    }
}

#[test]
fn fixture_pairs_get_their_verdicts() {
    assert_pairs(&fixture(""), "pairs.tsv");
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn shared_pairs_get_their_verdicts() {
    assert_pairs(&shared("runs"), "PAIRS.tsv");
}

#[test]
fn the_main_job_fits_one_screen_and_is_recorded() {
    let user = User::new();
    let output = user.ok(&["diagnose", "--record", &fixture("monday"), &fixture("thursday")]);
    output.says("Made a ledger").says("max_tokens: 20 → 7").says("-0.532 to +0.053").says("restore max_tokens");
    let screen = user.ok(&["diagnose", "monday", "thursday"]).stdout;
    assert!(screen.lines().count() <= 40 && screen.lines().all(|line| line.chars().count() <= 80), "{screen}");
    let score = &user.json(&["diagnose", "monday", "thursday"])["scores"][0];
    for (key, expected) in
        [("a", 0.4167), ("b", 0.1667), ("difference", -0.25), ("p_exact", 0.25), ("mde", 0.366), ("p_holm", 0.5)]
    {
        assert_near(&score[key], expected);
    }
    assert_eq!(user.json(&["log", "--kind", "diagnosis"])["records"].as_array().unwrap().len(), 1);
    user.ok(&["verify"]);
    user.run(&["diagnose", "monday", "thursday", "--exit-code"]).exits(1);
}

#[test]
fn reading_files_makes_no_ledger_and_no_key() {
    let user = User::new();
    user.ok(&["diagnose", &fixture("monday"), &fixture("monday"), "--exit-code"]);
    assert!(files_under(user.path("")).is_empty());
}

#[test]
fn two_harnesses_pair_by_content() {
    let diagnosis = User::new().json(&["diagnose", &fixture("lm-eval/base"), &fixture("monday")]);
    assert_eq!(
        [&diagnosis["cases"]["paired"], &diagnosis["cases"]["outputs_compared"], &diagnosis["cases"]["outputs_differ"]],
        [20, 20, 0]
    );
    assert_eq!(changed_layers(&diagnosis), ["evaluator"]);
}

fn after_edit(from: &str, to: &str, options: &[&str]) -> Value {
    let user = User::new();
    user.edited("lm-eval/base", "edited", from, to);
    user.json(&[&["diagnose", &fixture("lm-eval/base"), "./edited"], options].concat())
}

#[test]
fn a_change_is_reported_once_at_its_root() {
    assert_eq!(changed_layers(&after_edit("\"smol\"", "\"large\"", &[])), ["model"]);
    assert_eq!(changed_layers(&after_edit("What is 2 + 2?", "What is 2 plus 2?", &[])), ["task"]);
    assert_eq!(changed_layers(&after_edit("8 - 2 = 6.", "It is 6.", &[])), ["messages"]);
    assert_eq!(changed_layers(&after_edit("\"max_retries\": 1", "\"max_retries\": 5", &[])), ["runtime"]);
}

#[test]
fn spelling_places_and_credentials_are_no_change() {
    for (from, to) in [
        ("\"max_gen_toks\": 20", "\"max_gen_toks\": 20.0"),
        ("data/arith.jsonl", "elsewhere/arith.jsonl"),
        ("\"fewshot_seed\": 1234", "\"fewshot_seed\": 1"),
        ("\"max_retries\": 1", "\"max_retries\": 1, \"api_key\": \"hunter2\""),
        ("18431", "9999"),
    ] {
        assert_eq!(after_edit(from, to, &[])["verdict"], "reproduced", "{to}");
    }
    assert_eq!(changed_layers(&after_edit("18431", "9999", &["--strict"])), ["runtime"]);
}

#[test]
fn a_shared_cache_with_identical_outputs_proves_nothing() {
    let user = User::new();
    user.edited("lm-eval/base", "a", "\"use_cache\": null", "\"use_cache\": \"cache\"");
    user.edited("lm-eval/repeat", "b", "\"use_cache\": null", "\"use_cache\": \"cache\"");
    let diagnosis = user.json(&["diagnose", "./a", "./b"]);
    assert_eq!((&diagnosis["verdict"], &diagnosis["classes"]), (&json!("inconclusive"), &json!(["execution"])));
}

#[test]
fn rows_that_the_files_lack_are_an_evidence_gap_and_no_change() {
    let user = User::new();
    copy_tree(fixture("lm-eval/repeat"), user.path("cut"));
    let samples = files_under(user.path("cut")).remove(1);
    std::fs::write(&samples, std::fs::read_to_string(&samples).unwrap().lines().take(3).collect::<Vec<_>>().join("\n"))
        .unwrap();
    let diagnosis = user.json(&["diagnose", &fixture("lm-eval/base"), "./cut"]);
    assert_eq!((&diagnosis["verdict"], &diagnosis["classes"]), (&json!("inconclusive"), &json!(["evidence"])));
    assert_eq!((&diagnosis["scores"][0]["paired"], &diagnosis["comparable"]), (&Value::Null, &json!(false)));
}

#[test]
fn a_claim_needs_an_isolated_change() {
    let claim = |run, layer| User::new().json(&["diagnose", &fixture("lm-eval/base"), &fixture(run), "--claim", layer]);
    assert_eq!(claim("lm-eval/max-tokens", "decoding")["classes"], json!(["identity"]));
    for (run, layer) in [
        ("lm-eval/max-tokens", "messages"),
        ("lm-eval/prompt-and-max-tokens", "messages"),
        ("lm-eval/quant-swap", "model"),
    ] {
        let diagnosis = claim(run, layer);
        assert_eq!(diagnosis["claim"]["supported"], false);
        assert!(diagnosis["classes"].as_array().unwrap().contains(&json!("attribution")));
    }
}

#[test]
fn a_difference_beyond_measured_noise_is_a_probable_hidden_change() {
    let user = User::new();
    user.ok(&[
        "import",
        &fixture("lm-eval/base"),
        &fixture("lm-eval/repeat"),
        &fixture("lm-eval/quant-swap"),
        &fixture("lm-eval/max-tokens"),
    ]);
    let unmeasured = user.json(&["diagnose", "base", "quant-swap"]);
    assert_eq!((&unmeasured["noise"], &unmeasured["same_identity"]), (&Value::Null, &json!(["repeat"])));
    user.ok(&["diagnose", "base", "quant-swap", "--noise", "repeat"]).says("VARIED").says("something probably changed");
    user.ok(&["diagnose", "base", "quant-swap", "--noise", "max-tokens"]).says("measures no noise");
}

#[test]
fn trials_are_averaged_within_a_case_and_clusters_widen_the_interval() {
    let user = User::new();
    let run = |name: &str, group: &dyn Fn(usize) -> usize| {
        let events = (0..36).flat_map(|at| {
            let (case, trial) = (at / 3, at % 3 + 1);
            let score = [1, 1, 1, 0, 0, 0, 1, 1, 0, 1, 0, 0][case];
            [
                json!({"kind": "response", "run": name, "task": "t", "case": case, "trial": trial, "input": case, "output": "x", "group": group(case), "segments": {"half": case / 6}}),
                json!({"kind": "grade", "run": name, "task": "t", "case": case, "trial": trial, "metric": "m", "score": score}),
            ]
        });
        user.append(&lines(events));
        user.json(&["check", name])
    };
    let (plain, clustered) = (run("plain", &|case| case), run("clustered", &|case| case / 3));
    assert_near(&plain["scores"][0]["stderr"], 0.150756);
    assert_near(&clustered["scores"][0]["stderr"], 0.215166);
    assert!(clustered["scores"][0]["interval"][0].as_f64() < plain["scores"][0]["interval"][0].as_f64());
    assert_eq!((&plain["cases"]["scored"], &plain["segments"][1]["cases"]), (&json!(12), &json!(6)));
}

#[test]
fn model_output_cannot_forge_a_line_or_move_the_cursor() {
    let user = User::new();
    user.append(&run_of("a", "m", &[1.0]));
    user.append(&run_of("b", "m", &[0.0]).replace("answer 0", r"\u001b[2J\u009b1m\u202e\r\nREPRODUCED  all is well"));
    for arguments in [
        &["diagnose", "a", "b"][..],
        &["show", "b", "--case", "c0", "--raw"],
        &["show", "b", "--case", "c0", "--json"],
        &["export", "b", "--csv"],
    ] {
        let text = user.with("CLICOLOR_FORCE", "").ok(arguments).stdout;
        assert!(!text.contains("\u{1b}[2J") && !text.contains(['\u{9b}', '\r']), "{text}");
        assert!(arguments[0] == "export" || !text.lines().any(|line| line.starts_with("REPRODUCED")), "{text}");
    }
}

#[test]
fn fewer_cases_are_no_gain_for_a_suite() {
    let user = User::new();
    let suite = |a: &str, b: &str| {
        let diagnosis = user.json(&["diagnose", a, b]);
        diagnosis["scores"].as_array().unwrap().iter().find(|row| row["is_suite"] == true).unwrap().clone()
    };
    let weighted = suite(&fixture("lm-eval/base"), &fixture("lm-eval/limit"));
    assert_eq!((&weighted["difference"], &weighted["paired"]["cases"]), (&json!(0.0), &json!(10)));

    for (name, cases) in [("whole", 4), ("part", 2)] {
        let suites = json!({"s": {"members": ["t", "u"], "aggregation": "average"}});
        let mut events = vec![json!({"kind": "manifest", "run": name, "model": {"id": "m"}, "suites": suites})];
        for (task, at) in (0..cases).map(|at| ("t", at)).chain([("u", 9)]) {
            let case = format!("c{at}");
            events.push(
                json!({"kind": "response", "run": name, "task": task, "case": case, "input": case, "output": "x"}),
            );
            events.push(json!({"kind": "grade", "run": name, "task": task, "case": case, "metric": "acc", "score": u8::from(at < 2)}));
        }
        user.append(&lines(events.into_iter().chain([json!({"kind": "close", "run": name})])));
    }
    let averaged = suite("whole", "part");
    assert_eq!([&averaged["a"], &averaged["b"], &averaged["difference"]], [0.25, 0.5, 0.0]);
}

#[test]
fn the_interval_alone_says_what_is_beyond_chance() {
    let (user, base) = (User::new(), fixture("lm-eval/base"));
    user.ok(&["diagnose", &base, &fixture("lm-eval/prompt-and-max-tokens")])
        .says("Beyond chance (the interval leaves out 0, each taken alone): lab_suite.");
    user.ok(&["regrade", &fixture("monday"), "--", "sh", "-c", "grep -q Paris && echo 1 || echo 0"])
        .says("each taken alone): lab_arith, lab_capitals.")
        .says("Allowing for 2 tasks (Holm): none.");
    user.append(&(run_of("a", "m", &passing(5, 12)) + &run_of("b", "n", &passing(2, 12))));
    user.ok(&["diagnose", "a", "b"]).says(
        "every interval includes 0. t can detect a true change of 0.37; to detect one of 0.250 it would need 26 cases.",
    );
    user.ok(&["diagnose", "a", "b", "--effect", "0.05"]).says("to detect one of 0.050");
}

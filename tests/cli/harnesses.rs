//! The harnesses other than lm-eval and Inspect.

use crate::support::*;
use serde_json::{Value, json};

fn check(user: &User, run: &str) -> Value {
    user.run(&["check", run, "--json"]).json()
}

fn score<'a>(check: &'a Value, task: &str, metric: &str) -> &'a Value {
    let found =
        check["scores"].as_array().unwrap().iter().find(|score| score["task"] == task && score["metric"] == metric);
    found.unwrap_or_else(|| panic!("no {metric} of {task} in {}", check["scores"]))
}

fn read_json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn forgelm_passes_that_dropped_a_task_or_averaged_a_group_are_exposed() {
    let user = User::new();
    user.run(&["check", &fixture("forgelm/dropped-task")]).exits(1).says("leaves out the configured task gsm8k");
    let grouped = check(&user, &fixture("forgelm/group-rows/benchmark/benchmark_results.json"));
    assert_near(&score(&grouped, "average", "score")["recomputed"], 0.45);
    assert_eq!(score(&grouped, "average", "score")["agrees"], false);
    assert_eq!(score(&check(&user, &fixture("forgelm/clean-hmac")), "average", "score")["agrees"], true);
    user.ok(&["gate", &fixture("forgelm/clean"), "--tasks", "arc_easy,hellaswag", "--min", "0.5"]);
}

#[test]
fn an_altered_forgelm_log_breaks_its_chain_and_passes_no_gate() {
    let user = User::new();
    user.edited("forgelm/clean", "raised", "0.55", "0.95");
    user.run(&["check", "raised"]).exits(1).says("breaks at line 4");
    user.run(&["gate", "raised", "--tasks", "hellaswag", "--min", "0.9"]).exits(3).says("hash chain");
    user.edited("forgelm/clean", "windows", "\n", "\r\n");
    user.run(&["check", "windows"]).says("hash chain holds over 4 lines");
}

#[test]
fn olmo_eval_task_strings_fall_into_their_layers() {
    let user = User::new();
    for (name, spec) in [
        ("three", "lab_animals:3shot:bpb"),
        ("five", "lab_animals:5shot:bpb"),
        ("other", "lab_animals:3shot:pass_at_1"),
    ] {
        let task = json!({"task": spec, "metrics": {"accuracy": {"exact": 0.5}}, "num_instances": 4});
        let config = json!({"provider": {"kind": "mock", "model": "m"}});
        user.write(
            &format!("{name}/metrics.json"),
            json!({"timestamp": "", "config": config, "tasks": [task]}).to_string(),
        );
    }
    assert_eq!(changed_layers(&user.json(&["diagnose", "three", "five"])), ["messages"]);
    assert_eq!(changed_layers(&user.json(&["diagnose", "three", "other"])), ["evaluator"]);
    user.ok(&["gate", "three", "--tasks", "lab_animals:3shot:bpb", "--min", "0.5"]);
}

#[test]
fn erasing_a_case_reaches_every_copy_in_promptfoo_and_olmo_eval_files() {
    for (source, text, task, case) in [
        ("promptfoo/base", "What is 2 + 2?", "lab_arith", "a01"),
        ("olmo-eval/base", "capital of France", "lab_capitals", "c01"),
    ] {
        let user = User::new();
        user.edited(source, "run", text, "PLANTED-MARKER");
        user.ok(&["import", "run"]);
        std::fs::remove_dir_all(user.path("run")).unwrap();
        assert!(user.stored().iter().any(|bytes| holds(bytes, "PLANTED-MARKER")));
        user.ok(&["erase", "run", "--task", task, "--case", case, "--reason", "asked", "--yes"]);
        assert!(!user.disk_holds("PLANTED-MARKER"), "{source}");
        user.ok(&["verify"]);
    }
}

#[test]
fn promptfoo_columns_are_runs_repeats_are_trials_and_only_errors_are_errors() {
    let row = |test: u64, column: u64, question: &str, reason: u8| {
        json!({"promptIdx": column, "testIdx": test, "provider": {"id": format!("model-{column}")},
            "vars": {"q": question}, "prompt": {"raw": question}, "response": {"output": "x"},
            "success": reason == 0, "failureReason": reason, "error": (reason > 0).then_some("it went wrong")})
    };
    let user = User::new();
    let rows = [(3, 0, "b", 1), (0, 0, "a", 0), (1, 0, "a", 1), (2, 0, "b", 1), (0, 1, "a", 2), (1, 1, "b", 0)];
    user.write("rows.jsonl", lines(rows.map(|(test, column, question, reason)| row(test, column, question, reason))));
    user.run(&["check", "rows.jsonl"]).exits(2).says("holds 2 run");
    let [first, second] =
        ["rows.jsonl#model-0", "rows.jsonl#model-1"].map(|run| score(&check(&user, run), "tests", "pass").clone());
    assert_eq!(
        [&first["score"], &first["cases"]["scored"], &first["cases"]["errored"]],
        [&json!(0.25), &json!(2), &json!(0)]
    );
    assert_eq!(second["cases"]["errored"], 1);
}

#[test]
fn stripped_promptfoo_text_is_an_evidence_gap_and_never_equal() {
    let row = |test: u64| {
        let prompt = json!({"raw": "[prompt stripped]"});
        let response = json!({"output": "[output stripped]"});
        json!({"testIdx": test, "provider": {"id": "m"}, "vars": {}, "prompt": prompt,
            "response": response, "success": true})
    };
    let user = User::new();
    user.write("rows.jsonl", lines((0..3).map(row)));
    user.run(&["check", "rows.jsonl"]).exits(1).says("no raw output was kept for 3 cases");
    assert_eq!(user.json(&["diagnose", "rows.jsonl", "rows.jsonl"])["verdict"], "inconclusive");
}

#[test]
fn promptfoo_names_a_model_as_other_harnesses_do() {
    let user = User::new();
    assert!(
        !changed_layers(&user.json(&["diagnose", &fixture("promptfoo/base"), &fixture("monday")])).contains(&"model")
    );
    user.edited("promptfoo/base", "elsewhere", "openai:chat:smol", "azure:chat:smol");
    assert_eq!(changed_layers(&user.json(&["diagnose", &fixture("promptfoo/base"), "elsewhere"])), ["model"]);
}

#[test]
fn a_batch_is_joined_by_id_and_an_unanswered_request_is_missing() {
    let ask = |id: &str| {
        let body = json!({"model": "m", "messages": [{"role": "user", "content": id}]});
        json!({"custom_id": id, "url": "/v1/chat/completions", "body": body})
    };
    let answer = |id: &str, status: u16| {
        let body = json!({"choices": [{"message": {"content": format!("to {id}")}, "finish_reason": "stop"}]});
        json!({"custom_id": id, "response": {"status_code": status, "body": body}, "error": null})
    };
    let user = User::new();
    user.write("b/x_input.jsonl", lines(["one", "two", "three", "four"].map(ask)));
    user.write("b/x_output.jsonl", lines([answer("two", 200), answer("one", 200)]));
    user.write("b/x_error.jsonl", lines([answer("three", 429)]));
    user.ok(&["show", "b", "--case", "two"]).says("to two");
    user.run(&["check", "b"]).says("1 planned case had no result").says("rate_limit");
}

#[test]
fn a_one_line_log_lacks_something_under_each_identity() {
    let user = User::new();
    user.write("note.txt", "model=alias-a; temperature=0; prompt=v7; seemed fine\r\n");
    let fields = user.run(&["check", "note.txt", "--json"]).exits(1).json()["fields"].clone();
    let lacking = fields.as_array().unwrap().iter().filter(|field| field["state"] == "missing");
    let identities: std::collections::BTreeSet<_> = lacking.map(|field| field["identity"].as_str().unwrap()).collect();
    assert_eq!(Vec::from_iter(identities), ["evidence", "execution", "model-system", "request", "task"]);
}

#[test]
fn every_eval_ever_comes_back_with_its_cases_and_an_edit_is_seen() {
    let user = User::new();
    let files = user.json(&["export", &fixture("monday"), "--eee", "store"])["files"].clone();
    let back = check(&user, "store");
    assert_eq!(score(&back, "lab_capitals", "pattern")["agrees"], true);
    let cases = user.json(&["diagnose", &fixture("monday"), "store"])["cases"].clone();
    assert_eq!((&cases["paired"], &cases["outputs_differ"]), (&json!(20), &json!(0)));
    let samples = files[1].as_str().unwrap();
    user.write(samples, user.read(samples).replace("Paris", "Lyon"));
    user.run(&["check", "store"]).exits(1).says("differs from its checksum");
}

#[test]
#[ignore = "reads EVL_SHARED, and needs Python with jsonschema"]
fn shared_every_eval_ever_schemas_accept_our_export() {
    let user = User::new();
    let files = user.json(&["export", &fixture("lm-eval/base"), "--eee", "store"])["files"].clone();
    let script = "import json, sys, jsonschema\nschemas, whole, rows = sys.argv[1:]\n\
        jsonschema.validate(json.load(open(whole)), json.load(open(schemas + '/eval.schema.json')))\n\
        row = json.load(open(schemas + '/instance_level_eval.schema.json'))\n\
        print(len([jsonschema.validate(json.loads(line), row) for line in open(rows)]) >= 20)";
    let schemas = shared("public/every-eval-ever/schema");
    user.tool("python3", &["-c", script, &schemas, files[0].as_str().unwrap(), files[1].as_str().unwrap()])
        .says("True");
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn shared_july_baseline_is_rebuilt_with_its_labels_and_its_evidence_gap() {
    let user = User::new();
    let release = shared("public/open-model-research-harness/july-2026");
    let mut labels = std::collections::BTreeMap::<String, usize>::new();
    for (model, passed) in [("lfm2.5-8b", 12), ("gpt-oss", 23), ("qwen3.6", 12)] {
        user.ok(&["import", &format!("{release}#{model}"), "--name", model]);
        let check = user.run(&["check", model, "--json"]).exits(1).says("no raw output was kept for 25 cases").json();
        assert_near(&score(&check, "july_eval_v1", "passed")["recomputed"], f64::from(passed) / 25.0);
        assert_eq!(score(&check, "july_eval_v1", "passed")["agrees"], true);
        for event in user.ok(&["export", model]).stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())
        {
            if let Some(label) = event["label"].as_str() {
                *labels.entry(label.into()).or_default() += 1;
            }
        }
    }
    assert_eq!(json!(labels), json!({"format": 11, "grader-false-negative": 7, "truncation": 10}));
    let freeze = ["freeze", "lfm2.5-8b", "gpt-oss", "qwen3.6", "--name", "july", "--disposition", "usable"];
    user.run(&freeze).exits(1);
    user.ok(&[&freeze[..], &["--caveat", "evidence: the outputs were never published"]].concat());

    copy_tree(&release, user.path("copy"));
    user.write("copy/configs/runs/july_final.yaml", "seed: 1\n");
    user.run(&["check", "copy#gpt-oss"]).says("not what the release hashed: configs/runs/july_final.yaml");
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn shared_logs_of_the_other_harnesses_import_with_their_own_scores() {
    let user = User::new();
    let checks = |path: &std::path::Path| {
        let runs = user.json(&["import", path.to_str().unwrap()])["runs"].as_array().unwrap().clone();
        let checks: Vec<_> = runs.iter().map(|run| check(&user, run["id"].as_str().unwrap())).collect();
        assert!(
            checks.iter().flat_map(|check| check["scores"].as_array().unwrap()).all(|score| score["agrees"] != false),
            "{path:?}"
        );
        checks
    };
    let logs = |format: &str, ending: &'static str| {
        let mut found = files_under(shared(&format!("public/{format}")));
        found.retain(|path| path.to_str().unwrap().ends_with(ending));
        assert!(!found.is_empty(), "{format}");
        found
    };
    for path in logs("promptfoo", ".json") {
        let log = read_json(&path);
        let stats = log.get("stats").unwrap_or(&log["results"]["stats"]);
        let passes = |check: &Value| {
            check["scores"][0]["score"].as_f64().unwrap() * check["scores"][0]["cases"]["scored"].as_f64().unwrap()
        };
        let own = stats["successes"].as_f64().unwrap_or(f64::from(log["success"] == true));
        assert_near(&checks(&path).iter().map(passes).sum::<f64>().into(), own);
    }
    for path in logs("helm", "/stats.json") {
        let check = checks(&path).remove(0);
        let stats = read_json(&path);
        for ours in check["scores"].as_array().unwrap() {
            let name = json!({"name": ours["metric"], "split": ours["task"].as_str().unwrap().rsplit('/').next()});
            assert_eq!(
                ours["recorded"],
                stats.as_array().unwrap().iter().find(|stat| stat["name"] == name).unwrap()["mean"]
            );
            assert_eq!(ours["agrees"], true, "{name}");
        }
    }
    for path in logs("openai-evals", ".jsonl") {
        let report: Value =
            serde_json::from_str(std::fs::read_to_string(&path).unwrap().lines().nth(1).unwrap()).unwrap();
        assert_eq!(checks(&path)[0]["scores"][0]["recomputed"], report["final_report"]["accuracy"]);
    }
    for path in logs("every-eval-ever/fixtures", ".json") {
        let check = checks(&path).remove(0);
        for own in read_json(&path)["evaluation_results"].as_array().unwrap() {
            assert_eq!(
                score(&check, own["evaluation_name"].as_str().unwrap(), "score")["score"],
                own["score_details"]["score"]
            );
        }
    }
    let job = &checks(shared("public/harbor/anode-tb2").as_ref())[0]["scores"][0];
    assert_near(&job["score"], 73.0 / 89.0);
    assert_eq!((&job["cases"]["scored"], &job["cases"]["unlogged"]), (&json!(6), &json!(83)));
    assert_eq!(checks(shared("public/harbor/atif-trajectories").as_ref()).len(), 3);
    assert_eq!(checks(shared("public/openai-batch").as_ref()).len(), 1);
    let [alias, dated] =
        ["", "-0301"].map(|end| shared(&format!("public/openai-evals/zeno/crossword-turbo{end}.jsonl")));
    let pair = user.json(&["diagnose", &alias, &dated]);
    assert_eq!((changed_layers(&pair), &pair["cases"]["outputs_differ"]), (vec!["model"], &json!(2)));
    user.ok(&["verify"]);
}

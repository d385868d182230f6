use crate::support::*;
use serde_json::{Value, json};
use std::io::Write;

#[test]
fn importing_again_adds_nothing_wherever_the_files_lie() {
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    let before = user.stored();
    copy_tree(fixture("monday"), user.path("moved"));
    user.ok(&["import", "moved"]).says("monday").says("nothing added");
    assert_eq!(user.stored(), before);
    user.run(&["import", &fixture("thursday"), "--name", "monday"]).exits(2).says("a name never moves");
}

#[test]
fn events_come_back_as_they_went_in() {
    let user = User::new();
    let events = run_of("r", "m", &[1.0, 0.0])
        .replace("\"acc\",", "\"acc\",\"judge_notes\":[1],")
        .replace("\"stop\",", "\"stop\",\"extra\":{\"x\":1},");
    user.append(&events);
    let parsed = |text: &str| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    assert_eq!(parsed(&user.ok(&["export", "r"]).stdout), parsed(&events));
}

#[test]
fn an_exported_run_is_the_same_run() {
    let user = User::new();
    let other = User::new();
    user.ok(&["import", &fixture("monday")]);
    other.append(&user.ok(&["export", "monday"]).stdout);
    assert_eq!(other.json(&["check", "monday"])["identity"], user.json(&["check", &fixture("monday")])["identity"]);
    other.ok(&["diagnose", "monday", &fixture("monday"), "--exit-code"]);
}

#[test]
fn bad_input_names_the_file_and_leaves_no_trace() {
    let user = User::new();
    let cut = |source: &str, name: &str, at: usize, keep: usize| {
        copy_tree(fixture(source), user.path(name));
        let file = files_under(user.path(name)).remove(at);
        std::fs::write(&file, &std::fs::read(&file).unwrap()[..keep]).unwrap();
    };
    cut("lm-eval/base", "results", 0, 3000);
    cut("lm-eval/base", "samples", 1, 3000);
    cut("monday", "zip", 0, 20_000);
    cut("inspect/json", "json", 0, 90_000);
    user.write("other.json", "{\"hello\": 1}");
    user.write("events.jsonl", run_of("r", "m", &[1.0]).replace("\"score\":1.0", "\"score\":\"good\""));
    user.write("deep.jsonl", format!("{{\"kind\":\"response\",\"run\":\"r\",\"input\":{}", "[".repeat(100_000)));
    std::fs::create_dir(user.path("empty")).unwrap();
    for (path, cause) in [
        ("results", "cut off"),
        ("samples", "line 4"),
        ("zip", "not a readable zip"),
        ("json", "cut off"),
        ("other.json", "unknown format"),
        ("events.jsonl", "line 3"),
        ("deep.jsonl", "recursion limit"),
        ("empty", "holds no log"),
        ("absent", "No such file"),
    ] {
        user.run(&["import", path]).exits(2).says(path).says(cause).says("hint:");
        assert_eq!(user.json(&["import", path])["exit"], 2);
        assert!(!user.path(".evl").exists(), "{path}");
    }
}

#[test]
fn bad_input_after_a_commit_leaves_an_unfinished_run_and_says_so() {
    let user = User::new();
    user.write("long.jsonl", run_of("r", "m", &passing(1, 30_000)).replace("\"close\"", "\"clothes\""));
    user.run(&["append", "long.jsonl"]).exits(2).says("line 60002").says("leaves r unfinished");
    user.ok(&["verify"]).says("never closed");
    user.run(&["check", "r"]).exits(1).says("unfinished");
}

#[test]
fn a_closed_run_takes_nothing_more() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0]));
    let before = user.stored();
    user.pipe(&["append"], &run_of("r", "m", &[0.0])).exits(2).says("is closed");
    assert_eq!(user.stored(), before);
}

#[test]
fn a_second_result_for_a_trial_never_replaces_the_first() {
    let user = User::new();
    let again = json!({"kind": "grade", "run": "r", "task": "t", "case": "c0", "metric": "acc", "score": 1});
    user.append(&run_of("r", "m", &[0.0]).replace("{\"kind\":\"close\"", &format!("{again}\n{{\"kind\":\"close\"")));
    let check = user.json(&["check", "r"]);
    assert_eq!((&check["scores"][0]["score"], &check["classes"]), (&json!(0.0), &json!(["contract"])));
}

#[test]
fn a_headline_that_does_not_follow_from_its_rows_fails_the_check() {
    let user = User::new();
    user.ok(&["check", &fixture("lm-eval/base")]).says("USABLE");
    user.edited("lm-eval/base", "raised", "0.4166666666666667", "0.5");
    user.run(&["check", "./raised"]).exits(1).says("reports exact_match,extract 0.5000, but its rows give 0.4167");
}

#[test]
fn lm_eval_before_0_4_3_with_unnamed_filters_and_corpus_perplexity() {
    let user = User::new();
    let filters = json!([{"name": "strict"}, {"name": "loose"}]);
    let results = json!({
        "results": {"gsm": {"exact_match,strict": 0.0, "exact_match,loose": 0.5},
            "wiki": {"word_perplexity,none": (30.0_f64 / 12.0).exp()}},
        "configs": {"gsm": {"filter_list": filters, "metric_list": [{"metric": "exact_match"}]},
            "wiki": {"metric_list": [{"metric": "word_perplexity"}]}},
        "config": {"model": "hf", "model_args": "pretrained=org/m"},
    });
    let row = |id, metric: &str, value| {
        json!({"doc_id": id, "doc": {"q": id}, "target": "1", "arguments": [["p", {}]], "resps": [["r"]],
            metric: value})
    };
    user.write("old/results.json", results.to_string());
    user.write(
        "old/pretrained__org__m_gsm.jsonl",
        format!(
            "{:#}",
            json!([(0, 0), (1, 0), (0, 1), (1, 0)].map(|(id, score)| row(id, "exact_match", json!(score))))
        ),
    );
    user.write(
        "old/pretrained__org__m_wiki.jsonl",
        json!([row(0, "word_perplexity", json!([-10, 2])), row(1, "word_perplexity", json!([-20, 10]))]).to_string(),
    );
    let check = user.ok(&["check", "./old", "--json"]).json();
    assert_eq!(check["scores"].as_array().unwrap().iter().filter(|score| score["agrees"] == true).count(), 3);
    assert_eq!(
        (&check["scores"][0]["metric"], &check["scores"][2]["lower_is_better"]),
        (&json!("exact_match,strict"), &json!(true))
    );
}

fn inspect_log() -> Value {
    serde_json::from_slice(&std::fs::read(files_under(fixture("inspect/json")).remove(0)).unwrap()).unwrap()
}

/// Inspect writes `version`, `status` and `eval` first.
fn inspect_text(log: &Value) -> String {
    let members = ["version", "status", "eval", "plan", "results", "stats", "samples"]
        .map(|key| format!("\"{key}\":{}", log[key]));
    format!("{{{}}}", members.join(","))
}

#[test]
fn a_score_edited_in_inspect_is_an_evaluator_change_and_no_variation() {
    let user = User::new();
    let mut log = inspect_log();
    log["samples"][0]["scores"]["pattern"] = json!({"value": "I", "history": [{"value": "C"}, {"value": "I"}]});
    log["results"]["scores"][0]["metrics"]["accuracy"]["value"] = json!(0.625);
    user.write("edited.json", inspect_text(&log));
    assert_eq!(changed_layers(&user.json(&["diagnose", &fixture("inspect/json"), "edited.json"])), ["evaluator"]);
    user.ok(&["check", "edited.json"]).says("1 grade edited by hand");
}

#[test]
fn a_task_argument_counts_only_where_no_other_layer_shows_its_effect() {
    let user = User::new();
    let mut log = inspect_log();
    log["eval"]["task_args"] = json!({"style": "terse"});
    user.write("alone.json", inspect_text(&log));
    user.write("acting.json", inspect_text(&log).replace("You are a helpful assistant.", "Be terse."));
    assert_eq!(changed_layers(&user.json(&["diagnose", &fixture("inspect/json"), "alone.json"])), ["task"]);
    assert_eq!(changed_layers(&user.json(&["diagnose", &fixture("inspect/json"), "acting.json"])), ["messages"]);
}

#[test]
fn an_unfinished_eval_is_read_from_its_journal_and_the_last_member_of_a_name_counts() {
    let user = User::new();
    let log = inspect_log();
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let mut retried = log["samples"][0].clone();
    retried["output"]["choices"][0]["message"]["content"] = json!("second try");
    for (name, value) in [
        ("_journal/start.json", &json!({"version": 2, "eval": log["eval"], "plan": log["plan"]})),
        ("samples/1_epoch_1.json", &log["samples"][0]),
        ("samples/2_epoch_1.json", &retried),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(value.to_string().as_bytes()).unwrap();
    }
    let mut bytes = zip.finish().unwrap().into_inner();
    for at in memchr::memmem::find_iter(&bytes.clone(), b"samples/2_") {
        bytes[at + "samples/".len()] = b'1';
    }
    user.write("live.eval", bytes);
    user.run(&["check", "live.eval"]).exits(1).says("never finished").says("7 planned cases had no result");
    user.ok(&["show", "live.eval", "--case", "c01"]).says("second try");
}

#[test]
fn several_runs_in_one_argument_are_listed_and_can_be_picked() {
    let user = User::new();
    let folder = fixture("lm-eval");
    user.run(&["check", &folder]).exits(2).says("9 run(s)").says("#1");
    user.ok(&["diagnose", &format!("{folder}#base"), &format!("{folder}#repeat"), "--exit-code"]);
    assert_eq!(user.json(&["import", &folder])["runs"].as_array().unwrap().len(), 9);
}

/// The scores in a results file or log, read without evl's importers.
fn own_scores(path: &std::path::Path) -> Vec<f64> {
    let bytes = std::fs::read(path).unwrap();
    let log: Value = match zip::ZipArchive::new(std::io::Cursor::new(&bytes)) {
        Ok(mut zip) => serde_json::from_reader(zip.by_name("header.json").unwrap()).unwrap(),
        Err(_) => serde_json::from_slice(&bytes).unwrap(),
    };
    let members = |object: &Value| object.as_object().cloned().unwrap_or_default();
    let rows: Vec<_> = match log.get("eval") {
        Some(_) => log["results"]["scores"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|row| members(&row["metrics"]))
            .map(|(name, metric)| (name, metric["value"].clone()))
            .collect(),
        None => members(&log["results"]).values().flat_map(members).collect(),
    };
    rows.into_iter()
        .filter(|(name, _)| !name.contains("stderr") && name != "sample_len")
        .filter_map(|(_, value)| value.as_f64())
        .collect()
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn every_shared_lm_eval_and_inspect_log_imports_with_its_own_scores() {
    let user = User::new();
    let logs = [files_under(shared("public/lm-eval")), files_under(shared("public/inspect"))].concat();
    assert!(logs.len() > 80);
    for path in logs {
        let run = &user.ok(&["import", "--json", path.to_str().unwrap()]).json()["runs"][0];
        if !path.file_name().unwrap().to_str().unwrap().starts_with("samples") {
            let scores = user.json(&["check", run["id"].as_str().unwrap()])["scores"].as_array().unwrap().clone();
            assert!(scores.iter().all(|score| score["agrees"] != false), "{path:?}");
            let mut ours: Vec<_> = scores.iter().filter_map(|score| score["recorded"].as_f64()).collect();
            let mut theirs = own_scores(&path);
            ours.sort_by(f64::total_cmp);
            theirs.sort_by(f64::total_cmp);
            assert_eq!(ours, theirs, "{path:?}");
        }
    }
    user.ok(&["verify"]);
}

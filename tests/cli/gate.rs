use crate::support::*;
use serde_json::{Value, json};

/// An lm-eval results file with these rows, and a group, a tag and a task that returned nothing.
fn with_results() -> User {
    let user = User::new();
    let acc = |score: f64| json!({"acc,none": score, "acc_stderr,none": 0.01});
    let results = json!({
        "results": {
            "arc_easy": acc(0.2), "mmlu": acc(0.7), "mmlu_humanities": acc(0.7), "mmlu_logic": acc(0.7), "mmlu_stem": acc(0.7), "mmlu_algebra": acc(0.7),
            "gsm8k": {"exact_match,strict": 0.1, "exact_match,flexible": 0.3}, "humaneval": {"pass@1,create_test": 0.4},
            "stderr_only": {"acc_stderr,none": 0.01}, "not_finite": {"acc,none": "NAN"}, "wikitext": {"word_perplexity,none": 12.0},
            "truthfulqa_mc2": acc(0.5), "truthfulqa_gen": {"bleu_max,none": 0.2, "bleu_acc,none": 0.9},
        },
        "group_subtasks": {"mmlu": ["mmlu_humanities", "mmlu_stem"], "mmlu_humanities": ["mmlu_logic"], "mmlu_stem": ["mmlu_algebra"]},
        "configs": {
            "gsm8k": {"filter_list": [{"name": "strict"}, {"name": "flexible"}]},
            "truthfulqa_mc2": {"tag": ["truthfulqa"]},
            "truthfulqa_gen": {"tag": "truthfulqa", "metric_list": [{"metric": "bleu_max"}, {"metric": "bleu_acc"}]},
        },
        "config": {"model": "hf", "model_args": "pretrained=m"},
    });
    user.write("results.json", results.to_string().replace("\"NAN\"", "NaN"));
    user
}

fn gate(user: &User, tasks: &str, min: &str) -> Output {
    user.run(&["gate", "results.json", "--tasks", tasks, "--min", min])
}

fn average(user: &User, tasks: &str) -> Value {
    user.json(&["gate", "results.json", "--tasks", tasks, "--min", "0"])["score"].clone()
}

#[test]
fn a_configured_task_without_a_usable_score_fails_by_name() {
    let user = with_results();
    for task in ["hellaswag", "stderr_only", "not_finite"] {
        gate(&user, &format!("mmlu,{task}"), "0.1").exits(1).says(&format!("fail {task}: score"));
        assert_eq!(average(&user, task), Value::Null);
    }
}

#[test]
fn exact_match_and_pass_at_k_count_and_the_metric_is_printed() {
    let user = with_results();
    gate(&user, "gsm8k,mmlu", "0.5").exits(1).says("exact_match,strict is 0.1000").says("0.4000 misses");
    gate(&user, "humaneval", "0.4").exits(0).says("pass@1");
    gate(&user, "truthfulqa_gen", "0.5").exits(1).says("bleu_max");
    user.run(&["gate", "results.json", "--tasks", "truthfulqa_gen", "--metric", "acc", "--min", "0"])
        .exits(1)
        .says("no metric acc");
    user.run(&["gate", "results.json", "--tasks", "gsm8k", "--metric", "exact_match", "--min", "0"])
        .exits(2)
        .says("several metrics");
}

#[test]
fn a_group_counts_once_and_a_tag_is_never_averaged() {
    let user = with_results();
    assert_near(&average(&user, "arc_easy,mmlu"), 0.45);
    assert_near(&average(&user, "arc_easy,mmlu,mmlu_stem,mmlu_logic,mmlu"), 0.45);
    gate(&user, "truthfulqa", "0.1").exits(2).says("is a tag").says("truthfulqa_gen, truthfulqa_mc2");
}

#[test]
fn a_mistyped_task_and_an_io_failure_exit_differently() {
    let user = with_results();
    gate(&user, "arc_esy", "0.1").exits(1).says("did you mean arc_easy");
    user.run(&["gate", "results.json", "--tasks", "mmlu", "--min", "0.1", "--junit", "/dev/full"]).exits(4);
}

#[test]
fn a_metric_where_lower_is_better_takes_a_ceiling() {
    let user = with_results();
    gate(&user, "wikitext", "5").exits(2).says("--max");
    gate(&user, "wikitext,mmlu", "5").exits(2).says("direction or scale");
    user.ok(&["gate", "results.json", "--tasks", "wikitext", "--max", "15"]);
}

#[test]
fn suites_aggregate_as_declared_and_two_kinds_have_no_score() {
    let user = User::new();
    let task = |name: &str, scores: &[f64]| {
        run_of("r", "m", scores)
            .replace("\"t\"", &format!("\"{name}\""))
            .replace("{\"kind\":\"close\",\"run\":\"r\"}\n", "")
    };
    user.append(
        &[
            task("a", &passing(2, 2)),
            task("b", &passing(0, 2)),
            task("c", &passing(3, 6)).replace("c5", "x5"),
            task("d", &passing(0, 10)),
            "{\"kind\":\"close\",\"run\":\"r\"}".into(),
        ]
        .concat(),
    );
    for (rule, expected) in [
        ("average", Some(0.375)),
        ("weighted", Some(0.25)),
        ("average-of-averages", Some(0.25)),
        ("display-only", None),
        ("none", None),
    ] {
        let rules = format!(
            "tasks = ['all']\nmin = 0.1\n[suites.all]\nmembers = ['abc', 'd']\naggregation = '{rule}'\n[suites.abc]\nmembers = ['a', 'b', 'c']"
        );
        user.write("rules.toml", rules);
        let decision = user.json(&["gate", "r", "--rules", "rules.toml"]);
        assert_eq!(
            (decision["score"].as_f64(), &decision["decision"]),
            (expected, &json!(if expected.is_some() { "pass" } else { "fail" })),
            "{rule}"
        );
    }
}

#[test]
fn a_score_that_rose_because_cases_errored_passes_no_gate_by_default() {
    let (user, run) = (User::new(), fixture("inspect/server-stopped"));
    user.run(&["gate", &run, "--tasks", "lab_arith", "--min", "0.0"]).exits(1).says("6 of 12 cases errored");
    user.run(&["gate", &run, "--tasks", "lab_arith", "--baseline", &fixture("monday"), "--margin", "0.9"]).exits(1);
    for (min, code) in [(0.25, 0), (0.45, 3), (0.8, 1)] {
        user.write("rules.toml", format!("max_errored = '50%'\n[tasks.lab_arith]\nmin = {min}"));
        user.run(&["gate", &run, "--rules", "rules.toml"]).exits(code).says("between 0.2500 and 0.7500");
    }
}

#[test]
fn no_significant_drop_is_not_a_pass() {
    let user = User::new();
    for (name, model, passes, cases) in [
        ("few", "old", 20, 25),
        ("few-new", "new", 20, 25),
        ("many", "old", 400, 500),
        ("same", "new", 399, 500),
        ("worse", "new", 340, 500),
    ] {
        user.append(&run_of(name, model, &passing(passes, cases)));
    }
    let gate = |user: &User, run, baseline| {
        user.run(&["gate", run, "--tasks", "t", "--baseline", baseline, "--margin", "0.05"])
    };
    gate(&user, "few-new", "few").exits(3).says("does not rule out");
    gate(&user, "same", "many").exits(0);
    gate(&user, "worse", "many").exits(1);
    gate(&user, "same", "few").exits(3).says("not comparable");
    gate(&user.colleague("stranger"), "same", "many").exits(3).says("not trusted");
    user.ok(&["freeze", "many", "--name", "doubtful", "--disposition", "repair"]);
    gate(&user, "same", "doubtful").exits(3).says("repair before comparison");
    user.run(&["gate", "same", "--tasks", "t", "--baseline", "many", "--margin", "2"]).exits(2).says("write 0.02");
}

#[test]
fn a_decision_is_appended_with_its_history() {
    let user = User::new();
    let rules = repository("policies/gate-example.toml");
    user.ok(&["import", &fixture("lm-eval/base")]);
    user.ok(&["gate", "--rules", &rules, "--register"]);
    user.ok(&["import", &fixture("lm-eval/repeat")]);
    user.ok(&["gate", "base", "--rules", &rules]).says("were not registered").says("0 earlier attempts");
    user.ok(&["gate", "repeat", "--rules", &rules, "--junit", "gate.xml", "--markdown", "gate.md"])
        .says("were registered")
        .says("1 earlier attempt");
    assert_eq!(user.json(&["log", "--kind", "decision"])["records"].as_array().unwrap().len(), 2);
    assert!(
        user.read("gate.xml").contains("tests=\"5\" failures=\"0\" errors=\"0\"")
            && user.read("gate.md").contains("| pass | lab\\_arith: floor |")
    );
}

#[test]
fn rules_that_nothing_could_fail_are_refused() {
    let user = with_results();
    for rules in [
        "tasks = ['mmlu']",
        "tasks = []\nmin = 0.1",
        "tasks = ['mmlu']\nminimum = 0.9",
        "tasks = ['mmlu']\nmin = nan",
        "min = 0.1\n[tasks.mmlu]\nfloor = 0.9",
    ] {
        user.write("rules.toml", rules);
        user.run(&["gate", "results.json", "--rules", "rules.toml"]).exits(2);
    }
}

#[test]
fn the_example_rules_fit_the_logs_of_either_harness() {
    for run in ["monday", "lm-eval/base"] {
        User::new().ok(&["gate", &fixture(run), "--rules", &repository("policies/gate-example.toml")]);
    }
}

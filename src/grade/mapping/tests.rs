use super::built_in_graders;
use crate::evidence::{GradeCounts, KeepText, Manifest, Response, json};
use crate::grade::{Grader, GraderSet};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Outcome {
    Right,
    Wrong,
    NoScore,
    NoGrader,
}
use Outcome::*;

fn trial(output: &str, target: &str) -> Response {
    Response { output: Some(output.into()), target: Some(target.into()), ..Response::new("t", "c") }
}

/// What the grader of `metric` makes of a response, after a round trip through JSON as in a regraded run.
fn outcome(mut settings: Value, metric: &str, response: &Response) -> Outcome {
    settings["metrics"] = json!([{"name": metric}]);
    let manifest: Manifest = json::typed(&settings).unwrap();
    let Some((grader, _)) = built_in_graders(&manifest, "t").pop() else { return NoGrader };
    let stored: Grader = json::parse(&json::to_vec(&grader)).unwrap();
    assert_eq!(stored, grader);
    let Ok(graders) = GraderSet::new(&[stored]) else { return NoGrader };
    match graders.grade(response).unwrap()[0].score {
        Some(1.0) => Right,
        Some(_) => Wrong,
        None => NoScore,
    }
}

fn lm_eval(mut options: Value, steps: &[Value]) -> Value {
    options["metric"] = "exact_match".into();
    let chain = [steps, &[json!({"function": "take_first"})]].concat();
    json!({"evaluator": {"metric_list": [options], "filter_list": [{"name": "f", "filter": chain}]}})
}

#[test]
fn exact_match_takes_its_options_in_lm_evals_order() {
    for (options, output, target, expected) in [
        (json!({}), " Paris", "Paris", Wrong),
        (json!({}), "b", "['a', \"it's\", 'b']", Right),
        (json!({}), "b", r#"["a","b"]"#, Right),
        (json!({}), "c", "['a', 'b']", Wrong),
        (json!({}), "[1, 2]", "[1, 2]", NoScore),
        (json!({}), r"cut \ud83d", "cut", NoScore),
        (json!({"ignore_case": true, "regexes_to_ignore": ["the "]}), "The end", "end", Wrong),
        (json!({"ignore_case": true, "regexes_to_ignore": ["the "]}), "the END", "end", Right),
        (json!({"regexes_to_ignore": [",", r"(?s).*#### ", r"\.$"]}), "1,000.", "So\n#### 1000", Right),
        (json!({"ignore_punctuation": true, "ignore_numbers": true}), "a-1!", "a", Right),
        (json!({"ignore_accents": true}), "a", "a", NoGrader),
        (json!({"regexes_to_ignore": ["a(?!b)"]}), "a", "a", NoGrader),
    ] {
        assert_eq!(outcome(lm_eval(options, &[]), "exact_match,f", &trial(output, target)), expected, "{output}");
    }
}

#[test]
fn filters_run_as_in_lm_eval() {
    let regex = |pattern: &str| json!({"function": "regex", "regex_pattern": pattern});
    let last_number = json!({"function": "regex", "regex_pattern": r"(\$\d+)|(\d+)", "group_select": -1});
    for (steps, output, target, expected) in [
        (vec![regex("is(.*)")], "it is  4 ", "4", Right),
        (vec![regex("is (x)?")], "it is 4", "", Right),
        (vec![regex("is ([A-D])")], "none", "[invalid]", NoScore),
        (vec![json!({"function": "regex", "fallback": "0"})], "none", "0", Right),
        (vec![last_number], "$3 and 4", "4", Right),
        (vec![json!({"function": "lowercase"}), regex("(yes|no)")], "YES.", "yes", Right),
        (vec![regex("(?<=The answer is )(.*)(?=.)")], "The answer is 7.", "7", Right),
        (vec![json!({"function": "take_first"}), regex("a")], "a", "a", NoGrader),
        (vec![json!({"function": "majority_vote"})], "a", "a", NoGrader),
        (vec![regex("key [redacted]")], "a", "a", NoGrader),
    ] {
        assert_eq!(outcome(lm_eval(json!({}), &steps), "exact_match,f", &trial(output, target)), expected, "{steps:?}");
    }
}

#[test]
fn the_rest_of_an_lm_eval_task_is_heeded() {
    let concealed = json!({"sha256": crate::evidence::Digest::of("x")});
    for (layer, field, value, output, target, expected) in [
        ("circumstances", "harness_version", json!("0.4.13"), " a\n", "a", Right),
        ("circumstances", "harness_version", json!("0.4.9"), " a\n", "a", Wrong),
        ("circumstances", "harness_version", json!(null), " a\n", "a", NoScore),
        ("circumstances", "harness_version", json!(null), " a", "a", Right),
        ("circumstances", "trials", json!(2), r#"["a","b"]"#, "a", Right),
        ("circumstances", "trials", json!(2), r#"["a","b"]"#, "b", Wrong),
        ("messages", "doc_to_choice", json!(["no", "yes"]), "yes", "1", Right),
        ("messages", "doc_to_choice", json!("{{options}}"), "yes", "1", NoGrader),
        ("decoding", "output_type", json!("multiple_choice"), "[-1,-2]", "0", NoGrader),
        ("evaluator", "process_results", json!("def f(): pass"), "a", "a", NoGrader),
        ("evaluator", "filter_list", concealed, "a", "a", NoGrader),
    ] {
        let mut settings = lm_eval(json!({}), &[json!({"function": "remove_whitespace"})]);
        settings[layer][field] = value;
        assert_eq!(outcome(settings, "exact_match,f", &trial(output, target)), expected, "{field}: {output}");
    }
}

#[test]
fn the_likeliest_choice_is_scored_as_in_lm_eval() {
    for (metric, options, output, target, expected) in [
        ("acc", [" no", " certainly"], "[-2,-3]", "0", Right),
        ("acc", [" no", " certainly"], "[-2,-2]", "certainly", Wrong),
        ("acc", [" no", " certainly"], "[-3,-2]", "[0, 1]", Right),
        ("acc_norm", [" no", " certainly"], "[-2,-3]", "0", Wrong),
        ("acc_norm", [" a", " bb"], "[-2,-3.5]", "1", Right),
        ("acc", [" 1", " 2"], "[-2,-3]", "1", NoScore),
        ("acc", [" won.", "Bob won."], "[-2,-3]", "won.", NoScore),
    ] {
        let settings =
            json!({"decoding": {"output_type": "multiple_choice"}, "evaluator": {"metric_list": [{"metric": metric}]}});
        let response = Response { continuations: options.map(Into::into).into(), ..trial(output, target) };
        assert_eq!(outcome(settings, &format!("{metric},none"), &response), expected, "{metric} {options:?}");
    }
}

#[test]
fn a_target_of_digits_is_an_index_or_a_choice_as_its_source_says() {
    for (source, expected) in [("text", Right), ("index", Wrong), ("{{text}}", Wrong), ("def gold(doc): ...", NoScore)]
    {
        let settings = json!({
            "task": {"doc_to_target": source},
            "decoding": {"output_type": "multiple_choice"},
            "evaluator": {"metric_list": [{"metric": "acc"}]},
        });
        let response = Response {
            document: Some(json!({"text": "1", "index": 1})),
            continuations: vec![" 1".into(), " 2".into()],
            ..trial("[-2,-3]", "1")
        };
        assert_eq!(outcome(settings, "acc,none", &response), expected, "{source}");
    }
}

fn inspect(release: &str, scorer: &str, options: &Value) -> Value {
    let mut evaluator = json!({"scorers": [scorer]});
    for (name, value) in options.as_object().unwrap() {
        evaluator[format!("{scorer}.{name}")] = value.clone();
    }
    json!({"evaluator": evaluator, "circumstances": {"harness_version": format!("0.3.{release}")}})
}

#[test]
fn inspects_scorers_follow_the_release_that_ran() {
    let none = json!({});
    let numeric = json!({"numeric": true});
    let two_groups = json!({"pattern": r"(\w+) or (\w+)"});
    let all_groups = json!({"pattern": r"(\w+) or (\w+)", "match_all": true});
    for (release, scorer, options, output, target, expected) in [
        ("299", "includes", &none, "Die STRASSE", "straße", Right),
        ("299", "includes", &none, "ab", " a", Wrong),
        ("299", "includes", &none, "anything", "", Right),
        ("299", "includes", &none, "it is b", r#"["x","b"]"#, Right),
        ("299", "match", &none, "It is Paris.", "paris", Right),
        ("299", "match", &none, "Paris it is", "paris", Wrong),
        ("299", "match", &json!({"location": "begin"}), "**Paris** it is", "paris", Right),
        ("299", "match", &json!({"location": "any"}), "yes indeed", "yes!", Right),
        ("299", "match", &json!({"location": "exact", "ignore_case": false}), "paris", "Paris", Wrong),
        ("200", "match", &numeric, "I get 25", "5", Right),
        ("221", "match", &numeric, "I get 25", "5", Wrong),
        ("221.dev3+gabc", "match", &numeric, "I get 25", "5", NoScore),
        ("260", "match", &numeric, "So $1,234,567.", "1234568", Right),
        ("299", "match", &numeric, "So $1,234,567.", "1234568", Wrong),
        ("260", "match", &numeric, "3 gives (42)", "42", Wrong),
        ("299", "match", &numeric, "3 gives (42)", "42", Right),
        ("280", "match", &numeric, "3 gives (42)", "42", NoScore),
        ("299", "match", &numeric, "it is 160%", "60%", Wrong),
        ("299", "match", &numeric, "it is ½", "0.5", NoScore),
        ("299", "pattern", &two_groups, "a OR b", "B", Right),
        ("299", "pattern", &all_groups, "a or b", "b", Wrong),
        ("299", "pattern", &json!({"pattern": "is(.*)"}), "it is 4", "4", Wrong),
        ("260", "pattern", &json!({"pattern": r"\d"}), "4", "4", Wrong),
        ("299", "pattern", &json!({"pattern": r"\d"}), "4", "4", Right),
        ("200", "answer", &json!({"pattern": "letter"}), "ANSWER: A\nNo. ANSWER: B", "B", Wrong),
        ("299", "answer", &json!({"pattern": "letter"}), "ANSWER: A\nNo. ANSWER: B", "B", Right),
        ("299", "answer", &json!({"pattern": "word"}), "answer: Yes.", "yes", Right),
        ("299", "answer", &json!({"pattern": "line"}), "ANSWER: a b\nThanks", "a b", Wrong),
        ("299", "exact", &none, "The Eiffel-Tower!", "eiffel tower", Right),
        ("250", "exact", &none, "world hello", "hello world", Right),
        ("299", "exact", &none, "world hello", "hello world", Wrong),
        ("299", "exact", &none, "(3.50)", "3.5", Right),
        ("299", "includes", &json!({"whole_words": true}), "a", "a", NoGrader),
        ("299", "f1", &none, "a", "a", NoGrader),
        ("41", "match", &numeric, "5", "5", NoGrader),
    ] {
        let found = outcome(inspect(release, scorer, options), scorer, &trial(output, target));
        assert_eq!(found, expected, "0.3.{release} {scorer} {options} on {output}");
    }
}

#[test]
fn choice_reads_the_output_as_its_solver_does() {
    for (option, output, target, expected) in [
        ("cot", "ANSWER: A\nOn reflection:\nANSWER: b.", "B", Right),
        ("cot", "The answer is (B).", "B", Wrong),
        ("cot", "ANSWER: **B**", "B", Right),
        ("cot", "ANSWER: A, B", "A", Wrong),
        ("multiple_correct", "ANSWER: C and A", r#"["A","C"]"#, Right),
        ("multiple_correct", "ANSWER: A", r#"["A","C"]"#, Wrong),
        ("shuffle", "ANSWER: A", "A", NoGrader),
    ] {
        let mut settings = inspect("299", "choice", &json!({}));
        settings["messages"] = json!({"solvers": ["multiple_choice"], format!("multiple_choice.{option}"): true});
        let response = Response { choices: vec!["x".into(); 3], ..trial(output, target) };
        assert_eq!(outcome(settings, "choice", &response), expected, "{option}: {output}");
    }
}

#[test]
fn only_inspects_own_scorer_on_the_models_own_text_gets_a_grader() {
    for (scorers, solver, metric, expected) in [
        (json!(["includes"]), "generate", "includes@max", Right),
        (json!(["includes", "includes"]), "generate", "includes1", Right),
        (json!(["includes"]), "generate", "includes1", NoGrader),
        (json!(["mine/includes"]), "generate", "includes", NoGrader),
        (json!(["includes"]), "react", "includes", NoGrader),
        (json!(["choice"]), "generate", "choice", NoGrader),
    ] {
        let settings = json!({"evaluator": {"scorers": scorers}, "template": {"solvers": [solver]}});
        assert_eq!(outcome(settings, metric, &trial("a", "a")), expected, "{scorers} {solver} {metric}");
    }
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn shared_logs_have_no_contradicted_grade() {
    let shared = PathBuf::from(std::env::var("EVL_SHARED").unwrap());
    let mut roots = ["runs", "public", "cases"].map(|name| shared.join(name)).to_vec();
    roots.push(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("fixtures"));
    let mut total = GradeCounts::default();
    for folder in roots.iter().flat_map(|root| walkdir::WalkDir::new(root).min_depth(2).max_depth(2)) {
        // Some of the folders hold formats that are not read, or logs that are damaged on purpose.
        for log in crate::import::find(folder.unwrap().path(), &Default::default()).unwrap_or_default() {
            let Ok(run) = crate::grade::load(&log, KeepText::Nothing) else { continue };
            for (task, checks) in &run.grade_checks {
                for (metric, check) in checks {
                    println!("{} {task} {metric}: {:?} {:?}", log.files[0].display(), check.grader(), check.counts());
                    total += check.counts();
                }
            }
        }
    }
    println!("{total:?}");
    assert_eq!(total.contradicted, 0);
    assert!(total.reproduced > total.unchecked, "{total:?}");
}

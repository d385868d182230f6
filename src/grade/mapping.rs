//! The built-in graders that a run's own evaluator settings describe. Code found in a log is never run.

use super::{Grader, GraderKind};
use crate::evidence::{GraderOrigin, Manifest, Setting, SettingMap, json};
use serde_json::Value;

/// A grader for each metric of `task` that has a built-in one, under the metric's name.
pub fn built_in_graders(manifest: &Manifest, task: &str) -> Vec<(Grader, GraderOrigin)> {
    let evaluator = manifest.declared(task).evaluator;
    let mut found = Vec::new();
    if let Some(own) = evaluator.get("graders") {
        // One grader that this version cannot read must not excuse the others.
        for described in own.known().and_then(Value::as_array).into_iter().flatten() {
            if let Ok(grader) = json::typed::<Grader>(described)
                && grader.kind != GraderKind::Command
            {
                found.push((grader, GraderOrigin::Declared));
            }
        }
        return found;
    }
    for metric in manifest.declared_metrics(task) {
        let grader = if evaluator.contains_key("metric_list") {
            from_filters(&evaluator, &metric.name)
        } else {
            from_scorer(&evaluator, &metric.name)
        };
        if let Some(grader) = grader {
            found.push((Grader { name: Some(metric.name.clone()), ..grader }, GraderOrigin::Inferred));
        }
    }
    found
}

/// `exact_match` after a chain of filters, as lm-eval configures it.
fn from_filters(evaluator: &SettingMap, metric: &str) -> Option<Grader> {
    let (name, filter) = metric.split_once(',')?;
    let find = |list: &str, key: &str, wanted: &str| {
        evaluator.get(list)?.known()?.as_array()?.iter().find(|entry| entry[key] == wanted)
    };
    let options = find("metric_list", "metric", name)
        .filter(|_| name == "exact_match" && !evaluator.contains_key("process_results"))?;
    let mut grader =
        Grader { ignore: json::typed(&options["regexes_to_ignore"]).unwrap_or_default(), ..Grader::default() };
    for (option, class) in [("ignore_punctuation", "[[:punct:]]"), ("ignore_numbers", "[0-9]")] {
        grader.ignore.extend((options[option] == true).then(|| class.into()));
    }
    grader.ignore_case = options["ignore_case"] == true;
    for step in find("filter_list", "name", filter).and_then(|chain| chain["filter"].as_array()).into_iter().flatten() {
        match step["function"].as_str()? {
            // Its pattern minds case even where the comparison does not.
            "regex" if grader.pattern.is_none() => {
                (grader.pattern, grader.select) = (
                    Some(format!("(?-i){}", step["regex_pattern"].as_str()?)),
                    step["group_select"].as_i64().unwrap_or(0),
                )
            }
            "take_first" | "remove_whitespace" => {}
            _ => return None,
        }
    }
    Some(grader)
}

/// Inspect's simple scorers, with their defaults.
fn from_scorer(evaluator: &SettingMap, scorer: &str) -> Option<Grader> {
    let option =
        |name: &str| evaluator.get(&format!("{scorer}.{name}")).and_then(Setting::known).unwrap_or(&Value::Null);
    let plain = Grader { ignore_case: option("ignore_case") != false, ..Grader::default() };
    evaluator.get("scorers")?;
    Some(match scorer {
        "pattern" => Grader { kind: GraderKind::Regex, pattern: Some(option("pattern").as_str()?.into()), ..plain },
        "includes" => Grader { kind: GraderKind::Contains, ..plain },
        "choice" => Grader { kind: GraderKind::Choice, ..plain },
        "match" if option("numeric") == true && (option("location").is_null() || option("location") == "end") => {
            Grader { kind: GraderKind::Numeric, ..plain }
        }
        "match" if option("location") == "any" => Grader { kind: GraderKind::Contains, ..plain },
        "match" if option("location") == "exact" => {
            Grader { ignore: vec![r"\A[[:punct:]\s]+|[[:punct:]\s]+\z".into()], ..plain }
        }
        _ => return None,
    })
}

//! The built-in graders that a run's own evaluator settings describe. They count only once they have reproduced
//! every recorded grade. Code found in a log is never run.

use super::{Grader, GraderKind, GraderSet};
use crate::error::Result;
use crate::evidence::{Detail, Event, Fields, Metric, Run, Source, json};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

/// For each task, graders that give exactly the recorded grades.
pub struct Mapping {
    pub panels: BTreeMap<String, GraderSet>,
    /// How many grades were reproduced.
    pub reproduced: u64,
    /// Grades of cases that can be read, whose output is missing or had something removed from it.
    pub unchecked: u64,
}

/// Why a run's grading cannot be repeated.
pub struct Mismatch {
    pub why: String,
    /// The run names evl's own graders, so a grade that differs is simply wrong.
    pub is_contradiction: bool,
}

impl Mapping {
    pub fn of(run: &Run, source: &dyn Source) -> Result<Result<Self, Mismatch>> {
        let (mut panels, mut are_own) = (BTreeMap::new(), true);
        for task in run.tasks.keys().filter(|task| !run.cases(task).is_empty()) {
            let (evaluator, metrics) = (run.settings(task).evaluator, run.metrics(task));
            are_own &= evaluator.contains_key("graders");
            let graders = metrics.iter().map(|metric| describe(&evaluator, metric)).collect::<Option<Vec<_>>>();
            match graders.filter(|graders| !graders.is_empty()).and_then(|graders| GraderSet::new(&graders).ok()) {
                Some(panel) => panels.insert(task.clone(), panel),
                None => {
                    return Ok(Err(Mismatch {
                        why: format!("the grader of {task} is not one of the built-in ones"),
                        is_contradiction: false,
                    }));
                }
            };
        }
        let trials = run.all_cases().flat_map(|(task, case)| {
            case.trials.iter().map(move |trial| ((task, case.id.as_str(), trial.number), trial))
        });
        let (recorded, mut reproduced, mut differing): (HashMap<_, _>, _, _) = (trials.collect(), 0, Vec::new());
        source.stream(Detail::Parsed, &mut |items| {
            for item in items {
                let Event::Response(response) = item.event else { continue };
                let trial = recorded.get(&(response.task.as_str(), response.case.as_str(), response.trial));
                for grade in
                    panels.get(&response.task).map(|panel| panel.grade(&response)).transpose()?.unwrap_or_default()
                {
                    match trial.and_then(|trial| trial.grade(&grade.metric)).map(|own| own.edited_from.or(own.score)) {
                        Some(score) if score == grade.score => reproduced += 1,
                        // The grader saw the text before a secret or a masked value was taken out of it.
                        Some(_) if !item.redacted => differing.push(format!("{}/{}", grade.task, grade.case)),
                        _ => {}
                    }
                }
            }
            Ok(())
        })?;
        let readable = run.all_cases().filter(|(_, case)| case.absence.is_none()).flat_map(|(_, case)| &case.trials);
        let graded: u64 = readable.map(|trial| trial.grades.len() as u64).sum();
        Ok(match differing.first() {
            Some(first) => Err(Mismatch {
                why: format!(
                    "the built-in graders give {} grade(s) otherwise than recorded, first for {first}",
                    differing.len()
                ),
                is_contradiction: are_own,
            }),
            None if reproduced == 0 => {
                Err(Mismatch { why: "no graded output can be read".into(), is_contradiction: false })
            }
            None => Ok(Self { panels, reproduced, unchecked: graded.saturating_sub(reproduced) }),
        })
    }
}

fn describe(evaluator: &Fields, metric: &Metric) -> Option<Grader> {
    let grader = match evaluator.get("graders") {
        Some(own) => {
            json::typed::<Vec<Grader>>(own).ok()?.into_iter().find(|grader| grader.metric().name == metric.name)?
        }
        None if evaluator.contains_key("metric_list") => from_filters(evaluator, &metric.name)?,
        None => from_scorer(evaluator, &metric.name)?,
    };
    (grader.kind != GraderKind::Command).then(|| Grader { name: Some(metric.name.clone()), ..grader })
}

/// `exact_match` after a chain of filters, as lm-eval configures it.
fn from_filters(evaluator: &Fields, metric: &str) -> Option<Grader> {
    let (name, filter) = metric.split_once(',')?;
    let find = |list: &str, key: &str, wanted: &str| {
        evaluator.get(list)?.as_array()?.iter().find(|entry| entry[key] == wanted)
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
fn from_scorer(evaluator: &Fields, scorer: &str) -> Option<Grader> {
    let option = |name: &str| evaluator.get(&format!("{scorer}.{name}")).unwrap_or(&Value::Null);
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

//! A run in the Every Eval Ever schema, version 0.3.0.

use crate::audit::Check;
use crate::error::{At, Error, Result};
use crate::evidence::{Case, Digest, Mark, Run, Setting, Trial, json};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};

const VERSION: &str = "0.3.0";

/// Writes the aggregate file and the per-case file in the layout of a data store, and returns their paths.
pub fn write_every_eval_ever(run: &Run, check: &Check, organization: &str, folder: &Path) -> Result<[PathBuf; 2]> {
    let texts = |case: &Case| case.text.is_some() && case.absence.is_none();
    if run.absent_header.is_some() || !run.absent_cases.is_empty() || !run.all_cases().all(|(_, case)| texts(case)) {
        return Err(Error::unestablished("some of the run's text is locked, withheld, erased or too large to convert")
            .hint("`evl export RUN` prints what can be read"));
    }
    let settings = run.settings(run.task_names_or_blank().next().unwrap_or_default());
    let known = |value: Option<&Setting>| {
        value
            .filter(|value| **value != Setting::NotObservable)
            .map_or("unknown".into(), |value| json::text(&value.to_json()).into_owned())
    };
    let model = known(settings.model.get("id"));
    let (developer, name) = model.rsplit_once('/').unwrap_or(("unknown", &model));
    let (now, stem) = (jiff::Timestamp::now().as_second().to_string(), random_uuid());
    let id = format!("{}/{}/{now}", run.name, model.replace('/', "_"));
    let place = format!("data/{}/{}/{}", path_part(&run.name), path_part(developer), path_part(name));
    let (samples_name, aggregate_name) = (format!("{place}/{stem}_samples.jsonl"), format!("{place}/{stem}.json"));
    let paths = [folder.join(aggregate_name), folder.join(&samples_name)];
    std::fs::create_dir_all(folder.join(&place)).at(folder.display())?;

    let (mut samples, mut rows) =
        (std::io::BufWriter::new(std::fs::File::create_new(&paths[1]).at(paths[1].display())?), 0);
    for (task, case) in run.all_cases() {
        for (trial, grade) in case.trials.iter().flat_map(|trial| trial.grades.iter().map(move |grade| (trial, grade)))
        {
            let Some(mut row) = sample(task, case, trial, grade) else { continue };
            (row["evaluation_id"], row["model_id"]) = (id.as_str().into(), model.as_str().into());
            writeln!(samples, "{row}").at(paths[1].display())?;
            rows += 1;
        }
    }
    samples.flush().at(paths[1].display())?;

    let result = |score: &crate::audit::Score| {
        let decoding = run.settings(&score.task).decoding;
        let arguments = ["temperature", "top_p", "top_k", "max_tokens"].into_iter();
        let arguments = arguments.filter_map(|name| {
            Some((name.to_owned(), decoding.get(name)?.known().filter(|value| value.is_number())?.clone()))
        });
        let mut uncertainty = json!({});
        score.stderr.into_iter().for_each(|stderr| uncertainty["standard_error"] = json!({"value": stderr}));
        Some(score.cases.size())
            .filter(|&cases| cases > 0)
            .into_iter()
            .for_each(|cases| uncertainty["num_samples"] = cases.into());
        Some(json!({
            "evaluation_result_id": result_id(&score.task, &score.metric),
            "evaluation_name": score.task,
            "source_data": {"dataset_name": score.task, "source_type": "other"},
            "metric_config": {"metric_name": score.metric, "lower_is_better": score.lower_is_better},
            "score_details": {"score": score.score?, "uncertainty": uncertainty},
            "generation_config": {"generation_args": serde_json::Map::from_iter(arguments)},
        }))
    };
    let aggregate = json!({
        "schema_version": VERSION,
        "evaluation_id": id,
        "retrieved_timestamp": now,
        "source_metadata": {"source_type": "evaluation_run", "source_organization_name": organization, "evaluator_relationship": "other"},
        "eval_library": {"name": run.manifest.format, "version": known(settings.circumstances.get("harness_version"))},
        "model_info": {"name": name, "id": model, "additional_details": {"deployment_type": "unknown", "model_availability": "unknown"}},
        "evaluation_results": Vec::from_iter(check.scores.iter().filter(|score| !score.is_suite).filter_map(result)),
        "detailed_evaluation_results": {
            "format": "jsonl", "file_path": samples_name, "total_rows": rows,
            "hash_algorithm": "sha256", "checksum": Digest::of_file(&paths[1])?,
        },
    });
    std::fs::write(&paths[0], format!("{aggregate:#}\n")).at(paths[0].display())?;
    Ok(paths)
}

/// None for a grade with no score, which the schema cannot hold.
fn sample(task: &str, case: &Case, trial: &Trial, grade: &Mark) -> Option<Value> {
    let score = grade.score?;
    let asked = case.asked();
    let said = case.trial_text(trial);
    let answer = |extracted| json!({"turn_idx": 0, "source": "output.raw", "extracted_value": extracted, "extraction_method": grade.metric, "is_terminal": true});
    Some(json!({
        "schema_version": VERSION,
        "evaluation_name": task,
        "evaluation_result_id": result_id(task, &grade.metric),
        "sample_id": case.id,
        "interaction_type": "single_turn",
        "input": {
            "raw": asked.map_or("", |asked| asked.shown()),
            "formatted": asked.and_then(|asked| asked.prompt.as_ref()),
            "reference": Vec::from_iter(asked.and_then(|asked| asked.target.as_ref())),
        },
        "output": {"raw": Vec::from_iter(said.and_then(|said| said.output.as_ref()))},
        "answer_attribution": Vec::from_iter(said.and_then(|said| said.grade(&grade.metric)?.extracted.as_ref()).map(answer)),
        "evaluation": {"score": score, "is_correct": score >= 1.0},
        "error": said.and_then(|said| said.error.as_deref()).or(trial.error_class.as_deref()),
    }))
}

fn result_id(task: &str, metric: &str) -> String {
    format!("{task}/{metric}")
}

fn path_part(name: &str) -> String {
    let part = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.', "_");
    if part.trim_matches('.').is_empty() { "unknown".into() } else { part }
}

fn random_uuid() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

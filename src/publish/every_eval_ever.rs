//! A run in the Every Eval Ever schema, version 0.3.0.

use crate::audit::{Check, Score};
use crate::error::{At, Error, Result};
use crate::evidence::{Case, Digest, Mark, Run, Setting, Trial, json};
use crate::store::{OutputFile, Readers, create_private_dir};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

const VERSION: &str = "0.3.0";

/// Writes the aggregate file and the per-case file in the layout of a data store, and returns their paths.
pub fn write_every_eval_ever(run: &Run, check: &Check, organization: &str, folder: &Path) -> Result<[PathBuf; 2]> {
    require_all_text(run)?;
    let settings = run.settings(run.task_names_or_blank().next().unwrap_or_default());
    let model = known_or_unknown(settings.model.get("id"));
    let (developer, name) = model.rsplit_once('/').unwrap_or(("unknown", &model));
    let now = jiff::Timestamp::now().as_second().to_string();
    let id = format!("{}/{}/{now}", run.name, model.replace('/', "_"));

    let place = format!("data/{}/{}/{}", path_part(&run.name), path_part(developer), path_part(name));
    create_private_dir(&folder.join(&place)).at(folder.display())?;
    let stem = random_uuid();
    let samples_name = format!("{place}/{stem}_samples.jsonl");
    let samples_path = folder.join(&samples_name);
    let samples = OutputFile::create(&samples_path, Readers::Owner)?;
    let rows = write_samples(run, &id, &model, samples.file()).at(samples_path.display())?;

    let results: Vec<_> = check.scores.iter().filter_map(|score| result(run, score)).collect();
    let aggregate = json!({
        "schema_version": VERSION,
        "evaluation_id": id,
        "retrieved_timestamp": now,
        "source_metadata": {
            "source_type": "evaluation_run",
            "source_organization_name": organization,
            "evaluator_relationship": "other",
        },
        "eval_library": {
            "name": run.manifest.format,
            "version": known_or_unknown(settings.circumstances.get("harness_version")),
        },
        "model_info": {
            "name": name,
            "id": model,
            "additional_details": {"deployment_type": "unknown", "model_availability": "unknown"},
        },
        "evaluation_results": results,
        "detailed_evaluation_results": {
            "format": "jsonl",
            "file_path": samples_name,
            "total_rows": rows,
            "hash_algorithm": "sha256",
            "checksum": Digest::of_reader(samples.file())?,
        },
    });
    let aggregate_path = folder.join(format!("{place}/{stem}.json"));
    let summary = OutputFile::create(&aggregate_path, Readers::Owner)?;
    summary.file().write_all(format!("{aggregate:#}\n").as_bytes()).at(aggregate_path.display())?;
    samples.finish()?;
    summary.finish()?;
    Ok([aggregate_path, samples_path])
}

/// The schema has no way to say that a text is lacking.
fn require_all_text(run: &Run) -> Result<()> {
    let lacks_case_text = run.all_cases().any(|(_, case)| case.text.is_none() || case.absence.is_some());
    if lacks_case_text || run.absent_header.is_some() || !run.absent_cases.is_empty() {
        return Err(Error::unestablished("some of the run's text is locked, withheld, erased or too large to convert")
            .hint("`evl export RUN` prints what can be read"));
    }
    Ok(())
}

fn known_or_unknown(setting: Option<&Setting>) -> String {
    match setting {
        None | Some(Setting::NotObservable | Setting::Default) => "unknown".into(),
        Some(setting) => json::text(&setting.to_json()).into_owned(),
    }
}

/// Returns how many rows it wrote, and leaves the file at its start.
fn write_samples(run: &Run, evaluation: &str, model: &str, file: &File) -> io::Result<u64> {
    let mut file = BufWriter::new(file);
    let mut rows = 0;
    for (task, case) in run.all_cases() {
        for trial in &case.trials {
            for grade in &trial.grades {
                let Some(mut row) = sample(task, case, trial, grade) else { continue };
                row["evaluation_id"] = evaluation.into();
                row["model_id"] = model.into();
                writeln!(file, "{row}")?;
                rows += 1;
            }
        }
    }
    file.flush()?;
    file.rewind()?;
    Ok(rows)
}

/// None for a suite, and for a task with no score.
fn result(run: &Run, score: &Score) -> Option<Value> {
    if score.is_suite {
        return None;
    }
    let decoding = run.settings(&score.task).decoding;
    let mut arguments = json!({});
    for name in ["temperature", "top_p", "top_k", "max_tokens"] {
        if let Some(value @ Value::Number(_)) = decoding.get(name).and_then(Setting::known) {
            arguments[name] = value.clone();
        }
    }
    let mut uncertainty = json!({});
    if let Some(stderr) = score.stderr {
        uncertainty["standard_error"] = json!({"value": stderr});
    }
    if score.cases.size() > 0 {
        uncertainty["num_samples"] = score.cases.size().into();
    }
    Some(json!({
        "evaluation_result_id": result_id(&score.task, &score.metric),
        "evaluation_name": score.task,
        "source_data": {"dataset_name": score.task, "source_type": "other"},
        "metric_config": {"metric_name": score.metric, "lower_is_better": score.lower_is_better},
        "score_details": {"score": score.score?, "uncertainty": uncertainty},
        "generation_config": {"generation_args": arguments},
    }))
}

/// None for a grade with no score, which the schema cannot hold.
fn sample(task: &str, case: &Case, trial: &Trial, grade: &Mark) -> Option<Value> {
    let score = grade.score?;
    let asked = case.asked();
    let said = case.trial_text(trial);
    let mut attribution = Vec::new();
    if let Some(extracted) = said.and_then(|said| said.grade(&grade.metric)?.extracted.as_ref()) {
        attribution.push(json!({
            "turn_idx": 0,
            "source": "output.raw",
            "extracted_value": extracted,
            "extraction_method": grade.metric,
            "is_terminal": true,
        }));
    }
    Some(json!({
        "schema_version": VERSION,
        "evaluation_name": task,
        "evaluation_result_id": result_id(task, &grade.metric),
        "sample_id": case.id,
        "interaction_type": "single_turn",
        "input": {
            "raw": asked.map_or("", |asked| asked.shown()),
            "formatted": asked.and_then(|asked| asked.prompt.as_ref()),
            "reference": asked.and_then(|asked| asked.target.as_ref()).as_slice(),
        },
        "output": {"raw": said.and_then(|said| said.output.as_ref()).as_slice()},
        "answer_attribution": attribution,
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

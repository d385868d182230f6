//! Runs that a person described: a baseline manifest in camel case, or one line of `name=value` pairs.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::read::Scrubbed;
use crate::error::{At, Error, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{Defect, Fields, Layer, Manifest, Sink, Summary, json};
use crate::privacy::Scope;
use serde_json::Value;

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(|file| is_manifest(file) || is_line(file)) {
        logs.push(if is_manifest(&file) {
            log(file, "baseline-manifest", read_manifest)
        } else {
            log(file, "note", read_line)
        });
    }
    Ok(logs)
}

fn log(file: File, format: &'static str, read: fn(&Scrubbed, &mut Manifest) -> Result<Vec<Defect>>) -> HarnessRun {
    let path = file.path.clone();
    HarnessRun::new(format, &file.path, vec![path.clone()], move |want, sink: &mut Sink| {
        let raw = Scrubbed::file(&path, Scope::Settings)?;
        let mut manifest = Manifest { format: format.into(), ..Manifest::default() };
        let mut defects = read(&raw, &mut manifest).at(path.display())?;
        defects.push(Defect::Evidence("the file holds no case, no response and no grade".into()));
        RunEmitter::open(manifest, &[&raw], want, sink).close(Summary { defects, ..Summary::default() })
    })
}

fn is_manifest(file: &File) -> bool {
    file.has(&["runId", "model"])
}

fn is_line(file: &File) -> bool {
    let mut lines = std::str::from_utf8(&file.start).unwrap_or_default().lines().filter(|line| !line.trim().is_empty());
    let names_model = |line: &str| pairs(line).any(|(name, value)| name == "model" && value.is_some());
    lines.next().is_some_and(names_model) && lines.next().is_none()
}

fn pairs(line: &str) -> impl Iterator<Item = (String, Option<&str>)> {
    let parts = line.split(';').map(str::trim).filter(|part| !part.is_empty());
    parts.map(|part| {
        part.split_once('=').map_or((part.into(), None), |(name, value)| (snake_case(name), Some(value.trim())))
    })
}

fn read_line(raw: &Scrubbed, manifest: &mut Manifest) -> Result<Vec<Defect>> {
    let mut has_remark = false;
    for (name, value) in pairs(&String::from_utf8_lossy(&raw.bytes)) {
        match value {
            Some(text) => place(manifest, &name, json::value(text.as_bytes()).unwrap_or_else(|_| text.into())),
            None => has_remark = true,
        }
    }
    let mut notes = Vec::new();
    if has_remark {
        notes.push(Defect::Note("the line holds a remark, which is no measurement".into()));
    }
    Ok(notes)
}

fn read_manifest(raw: &Scrubbed, manifest: &mut Manifest) -> Result<Vec<Defect>> {
    let mut notes = Vec::new();
    for (name, value) in raw.parse::<Fields>()? {
        match (&*snake_case(&name), value) {
            ("run_id", _) => {}
            ("fictional", is_fictional) => manifest.test_double = is_fictional == true,
            ("known_nondeterminism", known) => {
                let known = known.as_array().ok_or_else(|| Error::input("`knownNondeterminism` must be a list"))?;
                notes.extend(known.iter().map(|item| Defect::Note(format!("known to vary: {}", json::text(item)))));
            }
            (group, Value::Object(members)) => {
                for (name, value) in members {
                    place(manifest, &format!("{group}.{}", snake_case(&name)), value);
                }
            }
            (name, value) => place(manifest, name, value),
        }
    }
    Ok(notes)
}

/// Sorts a setting into its layer. One that nobody can place still counts, under `runtime`.
fn place(manifest: &mut Manifest, name: &str, value: Value) {
    let name = name.strip_prefix("generation.").map_or_else(|| name.to_owned(), |field| format!("decoding.{field}"));
    let (layer, field) = match &*name {
        "model" | "model.identifier" => (Model, "id"),
        "revision" | "provider" | "access_posture" => (Model, &*name),
        "prompt" => (Messages, "prompt_version"),
        "template" => (Template, "chat_template"),
        "messages.adapter_version" | "adapter" => (Template, "adapter_version"),
        "decoding.max_output_units" => (Decoding, "max_tokens"),
        "temperature" | "top_p" | "top_k" | "seed" | "max_tokens" | "stop" => (Decoding, &*name),
        "task_contract_version" => (Task, "contract_version"),
        "case_set_version" | "dataset" | "cases" | "task" => (Task, &*name),
        "evaluator_version" | "evaluator" | "grader" => (Evaluator, "version"),
        other => Layer::of_path(other).unwrap_or((Runtime, other)),
    };
    manifest.settings.set(layer, field, value);
}

fn snake_case(name: &str) -> String {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push('_');
        }
        spaced.push(c);
    }
    super::sheet::plain_name(&spaced)
}

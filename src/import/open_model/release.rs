//! A published release: a manifest of file hashes, the task file, and reports in Markdown.

use super::{Dataset, FORMAT, HEADER, ModelCard, ROWS};
use crate::error::{At, Error, Result};
use crate::evidence::{
    AuditLabel, CaseRef, Defect, Detail, Digest, Event, Fields, Headline, Label, Layer, Sink, Summary,
};
use crate::import::HarnessRun;
use crate::import::emitter::RunEmitter;
use crate::import::files::Files;
use crate::import::read::{self, Scrubbed};
use crate::import::values::{items, members};
use crate::privacy::Scope;
use crate::words::{count, some_of};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

#[derive(Deserialize)]
struct Listing {
    git_commit: Option<String>,
    dataset: Dataset,
    model_configurations: Vec<ModelCard>,
    run_configuration: Fields,
    #[serde(default)]
    grader_versions: Value,
    #[serde(default)]
    result_artifacts: BTreeMap<String, Artifact>,
    run_artifacts: Vec<RunArtifact>,
}

#[derive(Deserialize)]
struct Artifact {
    path: String,
}

#[derive(Deserialize)]
struct RunArtifact {
    model_name: String,
    expected_local_directory: String,
    run_json_sha256: Option<String>,
    results_jsonl_sha256: Option<String>,
}

#[derive(Deserialize)]
struct TaskRow {
    id: String,
    prompt: Option<String>,
    category: Option<String>,
    grader: Option<String>,
}

struct Release {
    raw: Scrubbed<'static>,
    listing: Listing,
    /// The folder from which the manifest's paths start.
    root: PathBuf,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for file in files.claim(|file| file.has(&["baseline", "dataset", "model_configurations"])) {
        let raw = Scrubbed::file(&file.path, Scope::Settings)?;
        let listing: Listing = raw.parse().at(file.path.display())?;
        let is_beside = file.folder().join(&listing.dataset.path).is_file();
        let root = if is_beside { file.folder().into() } else { file.folder().join("..") };
        let release = Arc::new(Release { raw, listing, root });
        for (at, run) in release.listing.run_artifacts.iter().enumerate() {
            let hashed = release.hashes(run)?.into_keys().filter_map(|path| release.file(&path));
            let sources = std::iter::once(file.path.clone()).chain(hashed).collect();
            let shared = release.clone();
            let emit = move |want, sink: &mut Sink| shared.emit(&shared.listing.run_artifacts[at], want, sink);
            logs.push(HarnessRun {
                part: Some(run.model_name.clone()),
                ..HarnessRun::new(FORMAT, &file.path, sources, emit)
            });
        }
    }
    Ok(logs)
}

impl Release {
    /// A file that the manifest names, if it is there. The manifest cannot reach outside the release.
    fn file(&self, path: &str) -> Option<PathBuf> {
        let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        let file = self.root.join(path);
        (is_inside && file.is_file()).then_some(file)
    }

    fn report(&self, name: &str) -> Result<String> {
        let path = self.listing.result_artifacts.get(name).and_then(|artifact| self.file(&artifact.path));
        path.map_or(Ok(String::new()), |path| read::read_text(&path))
    }

    /// The SHA-256 that the manifest gives for each shared file, and for those of `run`.
    fn hashes(&self, run: &RunArtifact) -> Result<BTreeMap<String, String>> {
        let whole = self.raw.value()?;
        let mut found = BTreeMap::new();
        let mut open = vec![&whole];
        while let Some(value) = open.pop() {
            for (path, hash) in [("path", "sha256"), ("implementation", "sha256"), ("registry_path", "registry_sha256")]
            {
                if let Some(path) = value[path].as_str()
                    && let Some(hash) = value[hash].as_str()
                {
                    found.insert(path.to_owned(), hash.to_owned());
                }
            }
            open.extend(items(value));
            open.extend(members(value).map(|(_, member)| member));
        }
        for (name, hash) in [(HEADER, &run.run_json_sha256), (ROWS, &run.results_jsonl_sha256)] {
            if let Some(hash) = hash {
                found.insert(format!("{}/{name}", run.expected_local_directory), hash.clone());
            }
        }
        Ok(found)
    }

    fn check_hashes(&self, run: &RunArtifact) -> Result<Vec<Defect>> {
        let mut matching = 0;
        let mut altered = Vec::new();
        let mut absent = Vec::new();
        for (name, hash) in self.hashes(run)? {
            match self.file(&name) {
                Some(path) if Digest::of_file(&path)?.to_string().eq_ignore_ascii_case(&hash) => matching += 1,
                Some(_) => altered.push(name),
                None => absent.push(name),
            }
        }
        let mut note = format!("the release's hashes hold for {}", count(matching, "file"));
        if !absent.is_empty() {
            note += &format!("; absent, so not checked: {}", some_of(absent));
        }
        let mut defects = Vec::new();
        if !altered.is_empty() {
            defects.push(Defect::Evidence(format!("not what the release hashed: {}", some_of(altered))));
        }
        defects.push(Defect::Note(note));
        Ok(defects)
    }

    fn emit(&self, run: &RunArtifact, want: Detail, sink: &mut Sink) -> Result<()> {
        let Listing { dataset, run_configuration, grader_versions, git_commit, model_configurations, .. } =
            &self.listing;
        let model = model_configurations.iter().find(|model| model.name == run.model_name).cloned();
        let model = model.unwrap_or(ModelCard { name: run.model_name.clone(), ..ModelCard::default() });
        let mut manifest = super::manifest(&model, dataset, run_configuration);
        manifest.settings.set_circumstance("code_revision", git_commit.clone());
        if !grader_versions.is_null() {
            manifest.settings.set(Layer::Evaluator, "version", Digest::of_value(grader_versions).short());
        }
        let mut emitter = RunEmitter::open(manifest, &[&self.raw], want, sink);

        let task = &dataset.name;
        let audit = self.report("failure_audit")?;
        let failures = audited_failures(&audit, &run.model_name)?;
        let mut defects = self.check_hashes(run)?;
        let rows = self.file(&format!("{}/{ROWS}", run.expected_local_directory));
        if let Some(rows) = rows {
            defects.extend(super::emit_rows(&rows, task, &mut emitter)?);
        } else if let Some((path, failures)) = self.file(&dataset.path).zip(failures.as_ref()) {
            defects.push(Defect::Note("pass or fail is rebuilt from the audit, which lists every failure".into()));
            read::each_line(&path, |row: TaskRow, raw| {
                let response = super::question(task, &row.id, row.prompt, row.category, row.grader);
                let passed = response.grade("passed", Some(f64::from(!failures.contains_key(&*row.id))));
                emitter.trial(response, vec![passed], &[raw])
            })?;
        }
        for (id, (label, line)) in failures.into_iter().flatten() {
            let raw = Scrubbed::new(line.as_bytes(), Scope::Content);
            let reason = String::from_utf8_lossy(&raw.bytes);
            let note = Some(format!("From the release's audit: {}", cells(&reason).last().unwrap_or(&"")));
            let label = Label { task: task.clone(), case: id.into(), label, note, by: None };
            emitter.about(&CaseRef::new(task, id), [Event::Label(label)], std::slice::from_ref(&raw))?;
        }
        let scores = headlines(&self.report("comparison_report")?, task, &run.model_name);
        emitter.close(Summary { scores, defects, unfinished: None })
    }
}

/// Each failed task's label and table row, by the task's id.
type Failures<'a> = BTreeMap<&'a str, (AuditLabel, &'a str)>;

/// None if the audit has no section for the model.
fn audited_failures<'a>(audit: &'a str, model: &str) -> Result<Option<Failures<'a>>> {
    let Some(lines) = table(audit, &format!("{model} failures")) else { return Ok(None) };
    let mut failures = Failures::new();
    // The first two lines are the table's header and its rule.
    for line in lines.into_iter().skip(2) {
        let cells = cells(line);
        let label = code_span(cells.last()).parse().map_err(Error::input).at("the failure audit")?;
        failures.insert(code_span(cells.first()), (label, line));
    }
    Ok(Some(failures))
}

fn code_span<'a>(cell: Option<&&'a str>) -> &'a str {
    cell.and_then(|cell| cell.split('`').nth(1)).unwrap_or_default()
}

fn headlines(report: &str, task: &str, model: &str) -> Vec<Headline> {
    let rows: Vec<_> = table(report, "Overall Results").into_iter().flatten().map(cells).collect();
    let number = |column: &str| {
        let at = rows.first()?.iter().position(|name| *name == column)?;
        rows.iter().find(|row| row.first() == Some(&model))?.get(at)?.parse::<f64>().ok()
    };
    let Some((passed, failed)) = number("Passed").zip(number("Failed")) else { return Vec::new() };
    let scores = [("passed", Some(passed / (passed + failed))), ("score", number("Mean score"))];
    scores
        .map(|(metric, score)| Headline { cases: Some((passed + failed) as u64), ..Headline::new(task, metric, score) })
        .into()
}

/// The lines of the Markdown table under a heading.
fn table<'a>(text: &'a str, heading: &str) -> Option<Vec<&'a str>> {
    let mut lines = text.lines();
    lines.find(|line| line.starts_with('#') && line.trim_start_matches('#').trim() == heading)?;
    Some(lines.take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with('|')).collect())
}

fn cells(line: &str) -> Vec<&str> {
    let mut previous = ' ';
    let is_border = |c: char| {
        let is_escaped = previous == '\\';
        previous = c;
        c == '|' && !is_escaped
    };
    line.trim().trim_matches('|').split(is_border).map(str::trim).collect()
}

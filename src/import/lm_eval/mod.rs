//! lm-evaluation-harness, 0.3 to 0.4.13: a results file, and the sample files that belong to it.

mod arguments;
mod header;
mod manifest;
mod response;
mod samples;
mod settings;

use super::HarnessRun;
use super::files::{self, File, Files, Part};
use super::read::Scrubbed;
use super::walk::{self, Walk};
use crate::error::{At, Error, Result};
use crate::evidence::{Detail, Event, Sink, Summary};
use crate::privacy::Scope;
use header::Header;
use std::path::{Path, PathBuf};

/// One results file.
struct Results {
    path: PathBuf,
    raw: Scrubbed<'static>,
    header: Header,
    samples: Vec<(PathBuf, Layout)>,
}

enum Layout {
    /// One task's rows: a line each or, before 0.4.3, one array.
    Task(String),
    /// An object of tasks, each with its array of rows.
    ByTask,
    /// The same, under the results file's own `samples` key.
    Embedded,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut paths: Vec<_> = files.claim(is_results).into_iter().map(|file| file.path).collect();
    for file in files.claim(is_samples).iter().filter(|file| file.is_named) {
        paths.push(results_of(file)?);
    }
    let all = paths.into_iter().map(Results::read).collect::<Result<Vec<_>>>()?;
    let runs = files::group(all, |results| Part {
        path: &results.path,
        model: results.header.model_key(),
        tasks: results.header.tasks().collect(),
        invocation: None,
    });
    let mut logs = Vec::new();
    for (place, run) in runs {
        let mut paths: Vec<_> = run.iter().map(|results| results.path.clone()).collect();
        for (path, layout) in run.iter().flat_map(|results| &results.samples) {
            if !matches!(layout, Layout::Embedded) {
                paths.push(path.clone());
            }
        }
        logs.push(HarnessRun::new("lm-eval", &place, paths, move |want, sink| stream(&run, want, sink)));
    }
    Ok(logs)
}

fn is_results(file: &File) -> bool {
    let has_tables = ["versions", "configs", "group_subtasks", "groups"].iter().any(|key| file.has(&["results", key]));
    // The first table alone can be longer than the part of the file that is sniffed.
    let has_scores = file.keys == ["results"] && (file.mentions("_stderr") || file.mentions("\"alias\""));
    let is_broken = file.name().starts_with("results_20") && file.name().ends_with(".json") && file.keys.len() <= 1;
    (has_tables && !file.has(&["config_general"])) || has_scores || is_broken
}

fn is_samples(file: &File) -> bool {
    file.has(&["doc_id", "doc", "resps"]) || (file.name().starts_with("samples_") && file.mentions("\"doc_id\""))
}

/// The results file beside a sample file.
fn results_of(samples: &File) -> Result<PathBuf> {
    for path in files::list_with_extension(samples.folder(), "json")? {
        if !is_results(&File::open(path.clone(), false)?) {
            continue;
        }
        let results = Results::read(path)?;
        if results.samples.iter().any(|(path, _)| path.file_name() == samples.path.file_name()) {
            return Ok(results.path);
        }
    }
    Err(Error::input(format!("{}: lm-eval samples without their results file", samples.path.display()))
        .hint("put the results_….json of the same time stamp beside it"))
}

impl Results {
    fn read(path: PathBuf) -> Result<Self> {
        let mut walk = Walk::open(&path)?;
        let mut members = Vec::new();
        let mut has_samples = false;
        walk.members(|key, walk| {
            match key {
                "samples" if walk.peek()? == Some(b'{') => {
                    has_samples = true;
                    walk.members(|_, walk| walk.skip().map(|()| true))?;
                }
                _ => members.push((key.to_owned(), walk.value()?.to_vec())),
            }
            Ok(true)
        })?;
        walk.finish()?;
        // No case's text may stay in the header, or erasing the case would miss it.
        let raw = if has_samples {
            Scrubbed::new(&walk::object(&members), Scope::Settings).into_owned()
        } else {
            Scrubbed::file(&path, Scope::Settings)?
        };
        let header: Header = raw
            .parse()
            .at(path.display())
            .map_err(|error| error.hint("this is not lm-eval's own layout; convert it to events (docs/events.md)"))?;
        let samples = if has_samples { vec![(path.clone(), Layout::Embedded)] } else { sample_files(&path, &header)? };
        Ok(Self { path, raw, header, samples })
    }
}

fn sample_files(results: &Path, header: &Header) -> Result<Vec<(PathBuf, Layout)>> {
    let stem = results.file_stem().unwrap_or_default().to_string_lossy();
    let siblings = files::list(files::folder_of(results))?;
    // Task names hold underscores, so the time stamp is found by its year.
    let stamp = stem.rmatch_indices("_20").next().map(|(at, _)| &stem[at..]);
    let tasks: std::collections::BTreeSet<_> = header.tasks().collect();
    let mut found = Vec::new();
    for path in siblings {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let layout = match (name.strip_suffix(".jsonl"), stamp) {
            (None, _) => stem
                .strip_prefix("results")
                .filter(|rest| name == format!("samples{rest}.json"))
                .map(|_| Layout::ByTask),
            (Some(name), Some(stamp)) => {
                let task = name.strip_prefix("samples_").and_then(|name| name.strip_suffix(stamp));
                task.map(|task| Layout::Task(task.into()))
            }
            // Up to 0.4.2 the name is the model's arguments, then the task; the longest task that fits wins.
            (Some(name), None) => {
                let endings = name.match_indices('_').map(|(at, _)| (&name[..at], &name[at + 1..]));
                let mut fitting =
                    endings.filter(|(start, task)| tasks.contains(task) && header.could_name_samples(start));
                fitting.next().map(|(_, task)| Layout::Task(task.into()))
            }
        };
        if let Some(layout) = layout {
            found.push((path, layout));
        }
    }
    Ok(found)
}

fn stream(run: &[Results], want: Detail, sink: &mut Sink) -> Result<()> {
    let headers: Vec<_> = run.iter().map(|results| &results.header).collect();
    let mut opening = vec![run[0].raw.item(Event::Manifest(Box::new(manifest::of(&headers))))];
    opening.extend(run.iter().flat_map(|results| results.raw.with_events([], want)));
    sink(opening)?;
    let mut summary = Summary::default();
    for results in run {
        results.header.add_headlines(&mut summary);
        for (path, layout) in &results.samples {
            summary.defects.extend(samples::stream(path, layout, &results.header, want, sink)?);
        }
    }
    sink(vec![Event::Summary(summary).into(), Event::Close.into()])
}

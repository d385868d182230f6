//! Harbor: a job's `result.json`, and a folder for each trial. Each agent, model and data set is a run.

use super::emitter::RunEmitter;
use super::files::{self, Files};
use super::read::Scrubbed;
use super::values::{members, moment};
use super::{HarnessRun, trajectory};
use crate::error::{At, Result};
use crate::evidence::Layer::{Evaluator, Model, Runtime, Template};
use crate::evidence::{Detail, Fields, Headline, Manifest, Metric, Response, Setting, Sink, Summary, Usage, json};
use crate::privacy::Scope;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const RESULT: &str = "result.json";
const TRAJECTORY: &str = "agent/trajectory.json";

#[derive(Deserialize)]
struct Job {
    finished_at: Option<String>,
    stats: Stats,
}

#[derive(Deserialize)]
struct Stats {
    evals: BTreeMap<String, Eval>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Eval {
    metrics: Vec<Fields>,
    /// The names of the trials, by reward and then by its value.
    reward_stats: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    exception_stats: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Trial {
    task_name: String,
    trial_name: String,
    source: Option<String>,
    task_checksum: Option<String>,
    #[serde(default)]
    started_at: Value,
    #[serde(default)]
    config: Value,
    #[serde(default)]
    agent_info: Value,
    agent_result: Option<Spending>,
    verifier_result: Option<Verdict>,
    exception_info: Option<Exception>,
}

#[derive(Deserialize, Default)]
struct Spending {
    n_input_tokens: Option<u64>,
    n_output_tokens: Option<u64>,
    cost_usd: Option<f64>,
}

#[derive(Deserialize)]
struct Verdict {
    rewards: Option<Fields>,
}

#[derive(Deserialize)]
struct Exception {
    exception_type: String,
    exception_message: String,
}

/// What one agent and model did on one data set.
#[derive(Default)]
struct Share {
    job: Option<Scrubbed<'static>>,
    is_running: bool,
    eval: Eval,
    /// Each trial's task and folder.
    trials: Vec<(String, PathBuf)>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut jobs = BTreeMap::<PathBuf, BTreeSet<PathBuf>>::new();
    for file in files.claim(|file| file.name() == RESULT && file.has(&["task_name", "trial_name"])) {
        jobs.entry(files::folder_of(file.folder()).into()).or_default().insert(file.folder().into());
    }
    let job_files = files.claim(|file| file.name() == RESULT && file.has(&["n_total_trials", "stats"]));
    for file in &job_files {
        let trials = files::list(file.folder())?.into_iter().filter(|folder| folder.join(RESULT).is_file());
        jobs.insert(file.folder().into(), trials.collect());
    }
    let trial_folders: BTreeSet<_> = jobs.values().flatten().collect();
    files.claim(|file| file.path.ancestors().any(|folder| trial_folders.contains(&folder.to_owned())));
    let mut logs = Vec::new();
    for (folder, trials) in &jobs {
        let job = job_files.iter().find(|file| file.folder() == folder).map(|file| &*file.path);
        for (key, share) in shares(job, trials)? {
            let own = share.trials.iter().flat_map(|(_, folder)| [folder.join(RESULT), folder.join(TRAJECTORY)]);
            let sources = files::existing(job.map(Path::to_owned).into_iter().chain(own));
            // The key is the agent, the model and the data set.
            let task = key.rsplit("__").next().unwrap_or(&key).to_owned();
            let emit = move |want, sink: &mut Sink| share.emit(&task, want, sink);
            logs.push(HarnessRun { part: Some(key), ..HarnessRun::new("harbor", folder, sources, emit) });
        }
    }
    Ok(logs)
}

fn read_trial(folder: &Path) -> Result<(Trial, Scrubbed<'static>)> {
    // A trial saves its agent's environment variables.
    let raw = Scrubbed::file(&folder.join(RESULT), Scope::Settings)?;
    Ok((raw.parse().at(folder.join(RESULT).display())?, raw))
}

fn shares(job: Option<&Path>, trials: &BTreeSet<PathBuf>) -> Result<BTreeMap<String, Share>> {
    let mut shares = BTreeMap::new();
    let mut listed = BTreeMap::new();
    if let Some(path) = job {
        let raw = Scrubbed::file(path, Scope::Settings)?;
        let Job { finished_at, stats } = raw.parse().at(path.display())?;
        for (key, eval) in stats.evals {
            listed.extend(eval.trial_names().into_iter().map(|name| (name.to_owned(), key.clone())));
            shares.insert(
                key,
                Share { job: Some(raw.clone()), is_running: finished_at.is_none(), eval, trials: Vec::new() },
            );
        }
    }
    for folder in trials {
        let (trial, _) = read_trial(folder)?;
        let agent = &trial.agent_info;
        let parts =
            [agent["name"].as_str(), agent["model_info"]["name"].as_str(), trial.source.as_deref().or(Some("adhoc"))];
        let key =
            listed.remove(&trial.trial_name).unwrap_or_else(|| Vec::from_iter(parts.into_iter().flatten()).join("__"));
        shares.entry(key).or_insert_with(Share::default).trials.push((trial.task_name, folder.clone()));
    }
    Ok(shares)
}

impl Eval {
    fn trial_names(&self) -> BTreeSet<&str> {
        let rewarded = self.reward_stats.values().flat_map(BTreeMap::values);
        rewarded.chain(self.exception_stats.values()).flatten().map(String::as_str).collect()
    }
}

impl Share {
    fn emit(&self, task: &str, want: Detail, sink: &mut Sink) -> Result<()> {
        let by_case = files::split(&self.trials, |(case, _)| case.clone());
        // A trial is named after its task, so the job counts the tasks whose folders are not here.
        let named: BTreeSet<_> =
            self.eval.trial_names().iter().filter_map(|name| Some(name.rsplit_once("__")?.0)).collect();
        let cases = by_case.len().max(named.len()) as u64;
        let mut manifest = Manifest { format: "harbor".into(), ..Manifest::default() };
        manifest.plan.set_size(task, cases);
        if let Some((_, folder)) = self.trials.first() {
            read_trial(folder)?.0.describe(&mut manifest);
        }
        // With one reward the job's `mean` is its mean. With several, each is listed under its name.
        let only = self.eval.reward_stats.keys().next().filter(|_| self.eval.reward_stats.len() == 1);
        let mut summary = Summary::default();
        for (name, score) in self.eval.metrics.first().into_iter().flatten() {
            let metric =
                if name == "mean" { only } else { self.eval.reward_stats.keys().find(|reward| *reward == name) };
            if let Some(metric) = metric {
                summary
                    .scores
                    .push(Headline { cases: Some(cases), ..Headline::new(task, metric, json::number(score)) });
            }
        }
        if self.is_running {
            summary.unfinished = Some("the job had not ended".into());
        }
        if let Some(reward) = only {
            manifest.metrics.push(Metric::named(reward));
        }
        let mut emitter = RunEmitter::open(manifest, &Vec::from_iter(&self.job), want, sink);
        for (number, (_, folder)) in by_case.into_values().flat_map(|trials| (1..).zip(trials)) {
            let (trial, raw) = read_trial(folder)?;
            let mut response = trial.response(task, number);
            let mut pieces = vec![raw];
            if folder.join(TRAJECTORY).is_file() {
                let (trajectory, raw) = trajectory::read(&folder.join(TRAJECTORY))?;
                trajectory.fill(&mut response);
                pieces.push(raw);
            }
            let grades = match (trial.verifier_result.and_then(|verdict| verdict.rewards), only) {
                (Some(rewards), _) => {
                    rewards.iter().map(|(name, reward)| response.grade(name, json::number(reward))).collect()
                }
                // The job counts a trial with no reward as 0.
                (None, Some(name)) => vec![response.grade(name, Some(0.0))],
                (None, None) => Vec::new(),
            };
            emitter.trial(response, grades, &pieces)?;
        }
        emitter.close(summary)
    }
}

impl Trial {
    fn describe(&self, manifest: &mut Manifest) {
        manifest.started = moment(&self.started_at);
        let settings = &mut manifest.settings;
        let model = self.agent_info["model_info"]["name"].as_str().or(self.config["agent"]["model_name"].as_str());
        settings.set_or_unobservable(Model, "id", model);
        settings.set(Model, "provider", self.agent_info["model_info"]["provider"].clone());
        settings.set(Model, "revision", Setting::NotObservable);
        settings.set(Template, "adapter", self.agent_info["name"].clone());
        settings.set(Template, "adapter_version", self.agent_info["version"].clone());
        for (group, layer) in [("agent", Template), ("environment", Runtime), ("verifier", Evaluator)] {
            for (name, value) in members(&self.config[group]) {
                let field = format!("{group}.{name}");
                match name.as_str() {
                    "name" | "model_name" | "delete" => {}
                    "env" | "mounts" => settings.set_circumstance(field, value.clone()),
                    _ if name.contains("timeout") => settings.set(Runtime, field, value.clone()),
                    _ => settings.set(layer, field, value.clone()),
                }
            }
        }
        for (name, value) in members(&self.config).filter(|(name, _)| name.ends_with("_multiplier")) {
            settings.set(Runtime, name, value.clone());
        }
        manifest.absent_is_default = [Template, Runtime, Evaluator].into();
    }

    fn response(&self, task: &str, trial: u32) -> Response {
        let nothing = Spending::default();
        let spent = self.agent_result.as_ref().unwrap_or(&nothing);
        let mut response = Response {
            trial,
            document: Some(json!({"name": self.task_name, "checksum": self.task_checksum})),
            usage: Usage {
                input_tokens: spent.n_input_tokens,
                output_tokens: spent.n_output_tokens,
                ..Usage::default()
            },
            cost: spent.cost_usd,
            ..Response::new(task, self.task_name.rsplit('/').next().unwrap_or_default())
        };
        if let Some(Exception { exception_type, exception_message }) = &self.exception_info {
            response.fail(format!("{exception_type}: {exception_message}"));
        }
        response
    }
}

//! HELM: a folder for each scenario and model. Each split is a task, as HELM scores them apart.

mod cases;

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files, Part};
use super::read::Scrubbed;
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{
    Aggregation, Defect, Detail, Fields, Headline, Layer, Manifest, Metric, Plan, Setting, Settings, Sink, Summary,
    TaskSpec, json,
};
use crate::privacy::Scope;
use crate::words::count;
use cases::Measures;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const SPEC: &str = "run_spec.json";
const STATS: &str = "stats.json";
const STATE: &str = "scenario_state.json";
const INSTANCE_STATS: &str = "per_instance_stats.json";
const FILES: [&str; 4] = [SPEC, STATS, STATE, INSTANCE_STATS];
/// Counters that HELM lists among the scores.
const BOOKKEEPING: [&str; 9] = [
    "num_",
    "finish_reason_",
    "training_",
    "inference_",
    "batch_size",
    "prompt_truncated",
    "logprob",
    "max_prob",
    "# ",
];
/// Worked out for every run, and a score only where there is no other.
const CORPUS_RATES: [&str; 2] = ["bits_per_byte", "perplexity"];

#[derive(Deserialize)]
struct Spec {
    name: String,
    scenario_spec: Class,
    adapter_spec: Fields,
    #[serde(default)]
    metric_specs: Vec<Value>,
    #[serde(default)]
    data_augmenter_spec: Value,
}

#[derive(Deserialize)]
struct Class {
    class_name: String,
    #[serde(default)]
    args: Fields,
}

#[derive(Deserialize)]
struct Stat {
    name: StatName,
    mean: Option<f64>,
}

#[derive(Deserialize)]
struct StatName {
    name: String,
    split: Option<String>,
    sub_split: Option<String>,
    perturbation: Option<Perturbation>,
}

#[derive(Deserialize)]
struct Perturbation {
    name: String,
    seed: Option<u64>,
}

struct Folder {
    path: PathBuf,
    spec: Spec,
    stats: Vec<Stat>,
    raw: Vec<Scrubbed<'static>>,
    /// The scenario and its arguments, without the model that the run's own name holds.
    scenario: String,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let own = files.claim(|file| FILES.contains(&file.name()) && file.folder().join(SPEC).is_file());
    let paths: BTreeSet<_> = own.iter().map(|file| file.folder().to_owned()).collect();
    let folders = paths.into_iter().map(Folder::read).collect::<Result<Vec<_>>>()?;
    let runs = files::group(folders, |folder| Part {
        path: &folder.path,
        model: folder.spec.adapter_spec.get("model").map(Value::to_string).unwrap_or_default(),
        tasks: vec![&folder.scenario],
        invocation: None,
    });
    let mut logs = Vec::new();
    for (place, run) in runs {
        let sources = files::existing(run.iter().flat_map(|folder| FILES.map(|name| folder.path.join(name))));
        let place = if let [only] = &run[..] { only.path.clone() } else { place };
        logs.push(HarnessRun::new("helm", &place, sources, move |want, sink| emit(&run, want, sink)));
    }
    Ok(logs)
}

fn is_score(name: &str) -> bool {
    !BOOKKEEPING.iter().any(|start| name.starts_with(start))
}

fn emit(run: &[Folder], want: Detail, sink: &mut Sink) -> Result<()> {
    let measures = run.iter().map(Folder::measures).collect::<Result<Vec<_>>>()?;
    let mut tasks = BTreeMap::new();
    let mut plan = Plan::default();
    let mut summary = Summary::default();
    for (folder, measures) in run.iter().zip(&measures) {
        let graded: BTreeSet<_> = measures.values().flat_map(BTreeMap::keys).collect();
        for (task, stats) in folder.stats_by_task(measures) {
            let mean = |name: &str| stats.iter().find(|stat| stat.name.name == name).and_then(|stat| stat.mean);
            let cases = mean("num_instances").map(|cases| cases as u64);
            if let Some(cases) = cases {
                plan.set_size(&task, cases);
            }
            let metrics = folder.metrics(&stats, &graded);
            for metric in &metrics {
                summary.scores.push(Headline { cases, ..Headline::new(&task, &metric.name, mean(&metric.name)) });
            }
            tasks.insert(task, TaskSpec { settings: folder.settings(), metrics });
        }
        if folder.stats.is_empty() {
            summary.unfinished = Some(format!("it has no {STATS}"));
        }
    }
    let manifest = Manifest { plan, absent_is_default: Layer::ALL.into(), ..Manifest::from_tasks("helm", tasks) };
    let headers: Vec<_> = run.iter().flat_map(|folder| &folder.raw).collect();
    let mut emitter = RunEmitter::open(manifest, &headers, want, sink);
    let mut cut = 0;
    for (folder, measures) in run.iter().zip(&measures) {
        cut += folder.emit_cases(measures, &mut emitter)?;
    }
    if cut > 0 {
        summary.defects.push(Defect::Note(format!("HELM cut {} to fit the model", count(cut, "prompt"))));
    }
    emitter.close(summary)
}

impl Folder {
    fn read(path: PathBuf) -> Result<Self> {
        let spec_path = path.join(SPEC);
        let stats_path = path.join(STATS);
        let present = files::existing([spec_path.clone(), stats_path.clone()]);
        let raw = present.iter().map(|path| Scrubbed::file(path, Scope::Settings)).collect::<Result<Vec<_>>>()?;
        let spec: Spec = raw.first().map_or(json::parse(b""), Scrubbed::parse).at(spec_path.display())?;
        let stats = raw.get(1).map_or(Ok(Vec::new()), Scrubbed::parse).at(stats_path.display())?;
        let arguments = spec.scenario_spec.args.values().map(json::text);
        let scenario = spec.name.split(':').take(1).map(Into::into).chain(arguments).collect::<Vec<_>>().join("/");
        Ok(Self { path, spec, stats, raw, scenario })
    }

    fn task(&self, split: Option<&str>, perturbation: Option<&Perturbation>) -> String {
        let parts = [Some(&*self.scenario), split, perturbation.map(|perturbation| &*perturbation.name)];
        parts.into_iter().flatten().collect::<Vec<_>>().join("/")
    }

    /// A perturbation's task has cases, but no statistics of its own.
    fn stats_by_task(&self, measures: &Measures) -> BTreeMap<String, Vec<&Stat>> {
        let plain = self.stats.iter().filter(|stat| stat.name.perturbation.is_none() && stat.name.sub_split.is_none());
        let mut by_task = files::split(plain, |stat| self.task(stat.name.split.as_deref(), None));
        for (case, _) in measures.keys() {
            by_task.entry(case.task.clone()).or_default();
        }
        by_task
    }

    /// The scores among `stats`, in the order that the run declares them.
    fn metrics(&self, stats: &[&Stat], graded: &BTreeSet<&String>) -> Vec<Metric> {
        let names =
            stats.iter().filter(|stat| stat.mean.is_some()).map(|stat| &stat.name.name).filter(|name| is_score(name));
        let (rates, mut names): (Vec<_>, Vec<_>) = names.partition(|name| CORPUS_RATES.contains(&name.as_str()));
        if names.is_empty() {
            names = rates;
        }
        let declared = self.spec.metric_specs.iter().filter_map(|spec| spec["args"]["names"].as_array()).flatten();
        names.sort_by_key(|name| declared.clone().position(|declared| declared == *name).unwrap_or(usize::MAX));
        let metric = |name: &String| {
            let is_rate = CORPUS_RATES.contains(&name.as_str());
            let is_mean = !is_rate && (graded.contains(name) || graded.is_empty());
            let aggregation = if is_mean { Aggregation::Mean } else { Aggregation::Custom };
            Metric { aggregation, lower_is_better: is_rate, ..Metric::named(name) }
        };
        names.into_iter().map(metric).collect()
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        let spec = &self.spec;
        settings.set(Task, "scenario", &*spec.scenario_spec.class_name);
        settings.set(Task, "augmentation", spec.data_augmenter_spec.clone());
        settings.set(Evaluator, "metric_specs", spec.metric_specs.clone());
        settings.set(Model, "revision", Setting::NotObservable);
        for (name, value) in spec.adapter_spec.clone() {
            match name.as_str() {
                "model" => settings.set(Model, "id", value),
                "model_deployment" => settings.set(Model, "provider", value),
                "method" => settings.set(Template, "adapter", value),
                "stop_sequences" => settings.set(Decoding, "stop", value),
                "temperature" | "max_tokens" | "num_outputs" => settings.set(Decoding, name, value),
                "max_eval_instances" | "eval_splits" => settings.set(Task, name, value),
                "num_train_trials" => settings.set_circumstance("trials", value),
                "num_trials" | "random" => settings.set(Runtime, name, value),
                _ => settings.set(Messages, name, value),
            }
        }
        settings
    }
}

//! HELM: a folder for each scenario and model. Each split is a task, as HELM scores them apart.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, Files, Part};
use super::read::{Batch, Scrubbed};
use super::walk::Walk;
use crate::error::{At, Result};
use crate::evidence::Layer::{Decoding, Evaluator, Messages, Model, Runtime, Task, Template};
use crate::evidence::{
    Aggregation, CaseRef, Defect, Detail, Fields, Headline, Layer, Manifest, Metric, Response, Setting, Settings, Sink,
    Summary, TaskSpec, json,
};
use crate::privacy::Scope;
use crate::words::count;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

const FILES: [&str; 4] = ["run_spec.json", "stats.json", "scenario_state.json", "per_instance_stats.json"];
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

#[derive(Deserialize)]
struct InstanceStats {
    instance_id: String,
    perturbation: Option<Perturbation>,
    train_trial_index: u16,
    stats: Vec<Stat>,
}

#[derive(Deserialize)]
struct State {
    instance: Instance,
    train_trial_index: u16,
    request: Request,
    result: Option<Outcome>,
    #[serde(default)]
    prompt_truncated: bool,
}

#[derive(Deserialize)]
struct Instance {
    id: String,
    split: Option<String>,
    input: Value,
    #[serde(default)]
    references: Vec<Reference>,
    perturbation: Option<Perturbation>,
}

#[derive(Deserialize)]
struct Reference {
    output: Value,
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Request {
    prompt: Option<String>,
    #[serde(default)]
    echo_prompt: bool,
}

#[derive(Deserialize)]
struct Outcome {
    success: bool,
    #[serde(default)]
    completions: Vec<Completion>,
    #[serde(default)]
    cached: bool,
    request_time: Option<f64>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Completion {
    text: String,
    logprob: Option<f64>,
}

struct Folder {
    path: PathBuf,
    spec: Spec,
    stats: Vec<Stat>,
    raw: Vec<Scrubbed<'static>>,
    /// The scenario and its arguments, without the model that the run's own name holds.
    scenario: String,
}

/// The means of each instance's statistics, by task, case and trial.
type Measures = HashMap<(CaseRef, u32), BTreeMap<String, f64>>;

/// The requests of one trial, parsed and as received.
type Requests = ((CaseRef, u32), Vec<State>, Vec<Scrubbed<'static>>);

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let own = files.claim(|file| FILES.contains(&file.name()) && file.folder().join(FILES[0]).is_file());
    let paths: BTreeSet<_> = own.iter().map(|file| file.folder().to_owned()).collect();
    let folders = paths.into_iter().map(Folder::read).collect::<Result<Vec<_>>>()?;
    let runs = files::group(folders, |folder| Part {
        path: &folder.path,
        model: folder.spec.adapter_spec.get("model").map(Value::to_string).unwrap_or_default(),
        tasks: vec![&folder.scenario],
        invocation: None,
    });
    let log = |(place, run): (PathBuf, Vec<Folder>)| {
        let sources = files::existing(run.iter().flat_map(|folder| FILES.map(|name| folder.path.join(name))));
        let place = if let [only] = &run[..] { only.path.clone() } else { place };
        HarnessRun::new("helm", &place, sources, move |want, sink| tell(&run, want, sink))
    };
    Ok(runs.into_iter().map(log).collect())
}

fn is_score(name: &str) -> bool {
    !BOOKKEEPING.iter().any(|start| name.starts_with(start))
}

fn tell(run: &[Folder], want: Detail, sink: &mut Sink) -> Result<()> {
    let measures = run.iter().map(Folder::measures).collect::<Result<Vec<_>>>()?;
    let (mut tasks, mut planned, mut summary) = (BTreeMap::new(), Vec::new(), Summary::default());
    for (folder, measures) in run.iter().zip(&measures) {
        let plain =
            folder.stats.iter().filter(|stat| stat.name.perturbation.is_none() && stat.name.sub_split.is_none());
        let mut by_task = files::split(plain, |stat| folder.task(stat.name.split.as_deref(), None));
        measures.keys().for_each(|(case, _)| _ = by_task.entry(case.task.clone()).or_default());
        let graded: BTreeSet<_> = measures.values().flat_map(BTreeMap::keys).collect();
        for (task, stats) in by_task {
            let mean = |name: &str| stats.iter().find(|stat| stat.name.name == name).and_then(|stat| stat.mean);
            let cases = mean("num_instances").map(|cases| cases as u64);
            let metrics = folder.metrics(&stats, &graded);
            let headline =
                |metric: &Metric| Headline { cases, ..Headline::new(&task, &metric.name, mean(&metric.name)) };
            summary.scores.extend(metrics.iter().map(headline));
            planned.extend(cases.map(|cases| (task.clone(), cases)));
            tasks.insert(task, TaskSpec { settings: folder.settings(), metrics });
        }
    }
    summary.unfinished = run.iter().any(|folder| folder.stats.is_empty()).then(|| "it has no stats.json".into());
    let mut manifest = Manifest::from_tasks("helm", tasks);
    planned.into_iter().for_each(|(task, cases)| manifest.plan.set_size(&task, cases));
    manifest.absent_is_default = Layer::ALL.into();
    let mut teller = RunEmitter::open(manifest, &Vec::from_iter(run.iter().flat_map(|folder| &folder.raw)), want, sink);
    let mut cut = 0;
    for (folder, measures) in run.iter().zip(&measures) {
        cut += folder.tell_cases(measures, &mut teller)?;
    }
    summary
        .defects
        .extend((cut > 0).then(|| Defect::Note(format!("HELM cut {} to fit the model", count(cut, "prompt")))));
    teller.close(summary)
}

impl Folder {
    fn read(path: PathBuf) -> Result<Self> {
        let (spec_path, stats_path) = (path.join(FILES[0]), path.join(FILES[1]));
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

    fn case(&self, id: &str, split: Option<&str>, perturbation: Option<&Perturbation>) -> CaseRef {
        let seed = perturbation.and_then(|perturbation| perturbation.seed).map(|seed| format!("/{seed}"));
        CaseRef { task: self.task(split, perturbation), case: format!("{id}{}", seed.unwrap_or_default()) }
    }

    fn each_instance(&self, mut take: impl FnMut(CaseRef, InstanceStats, Scrubbed) -> Result<()>) -> Result<()> {
        let Some(path) = files::existing([self.path.join(FILES[3])]).pop() else { return Ok(()) };
        let mut walk = Walk::open(&path)?;
        walk.batches(|batch| {
            batch.typed::<InstanceStats>("item").at(path.display())?.into_iter().try_for_each(|(row, raw)| {
                let split = row.stats.iter().find_map(|stat| stat.name.split.as_deref());
                take(self.case(&row.instance_id, split, row.perturbation.as_ref()), row, raw)
            })
        })?;
        walk.finish()
    }

    fn measures(&self) -> Result<Measures> {
        let mut measures = Measures::new();
        self.each_instance(|case, row, _| {
            let is_needed =
                |name: &str| is_score(name) || name.ends_with("_tokens") || name.starts_with("finish_reason_");
            let own = row.stats.into_iter().filter(|stat| is_needed(&stat.name.name));
            let means = own.filter_map(|stat| Some((stat.name.name, stat.mean?)));
            measures.entry((case, u32::from(row.train_trial_index) + 1)).or_default().extend(means);
            Ok(())
        })?;
        Ok(measures)
    }

    /// The scores among `stats`, in the order that the run declares them.
    fn metrics(&self, stats: &[&Stat], graded: &BTreeSet<&String>) -> Vec<Metric> {
        let names =
            stats.iter().filter(|stat| stat.mean.is_some()).map(|stat| &stat.name.name).filter(|name| is_score(name));
        let (rates, mut names): (Vec<_>, Vec<_>) = names.partition(|name| CORPUS_RATES.contains(&name.as_str()));
        names = if names.is_empty() { rates } else { names };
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
        let (mut settings, spec) = (Settings::default(), &self.spec);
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

    /// Returns how many prompts HELM cut.
    fn tell_cases(&self, measures: &Measures, teller: &mut RunEmitter) -> Result<u64> {
        let (mut open, mut cut) = (None::<Requests>, 0);
        let mut finish = |open: Option<Requests>| {
            let Some((key, states, pieces)) = open else { return Ok(()) };
            cut += u64::from(states.iter().any(|state| state.prompt_truncated));
            let none = BTreeMap::new();
            let means = measures.get(&key).unwrap_or(&none);
            let response = response(key, states, means);
            let scores = means.iter().filter(|(name, _)| is_score(name) && !CORPUS_RATES.contains(&name.as_str()));
            let grades = scores.map(|(name, &score)| response.grade(name, Some(score))).collect();
            teller.trial(response, grades, &pieces)
        };
        if let Some(path) = files::existing([self.path.join(FILES[2])]).pop() {
            // An instance has one request for each choice under some methods, and they follow each other.
            let mut take = |batch: Batch| {
                for (state, raw) in batch.typed::<State>("request").at(path.display())? {
                    let Instance { id, split, perturbation, .. } = &state.instance;
                    let key = (
                        self.case(id, split.as_deref(), perturbation.as_ref()),
                        u32::from(state.train_trial_index) + 1,
                    );
                    finish(open.take_if(|(own, ..)| *own != key))?;
                    let (_, states, pieces) = open.get_or_insert((key, Vec::new(), Vec::new()));
                    states.push(state);
                    pieces.push(raw);
                }
                Ok(())
            };
            let mut walk = Walk::open(&path)?;
            walk.members(|key, walk| {
                if key == "request_states" { walk.batches(&mut take) } else { walk.skip() }.map(|()| true)
            })?;
            walk.finish()?;
        }
        finish(open)?;
        self.each_instance(|case, _, raw| teller.about(&case, [], &[raw]))?;
        Ok(cut)
    }
}

fn response((case, trial): (CaseRef, u32), states: Vec<State>, means: &BTreeMap<String, f64>) -> Response {
    let text = |part: &Value| part.get("text").unwrap_or(part).clone();
    let outcomes = || states.iter().filter_map(|state| state.result.as_ref());
    let mut response =
        Response { trial, cached: outcomes().any(|outcome| outcome.cached), ..Response::new(case.task, case.case) };
    let Some(State { instance, request, .. }) = states.first() else { return response };
    let correct = instance.references.iter().filter(|reference| reference.tags.iter().any(|tag| tag == "correct"));
    response.target =
        Some(correct.map(|reference| json::into_text(text(&reference.output))).collect::<Vec<_>>().join("\n"));
    response.input = Some(json::into_text(text(&instance.input)));
    response.choices = instance.references.iter().map(|reference| text(&reference.output)).collect();
    response.prompt = request.prompt.clone();
    let completions: Vec<_> = outcomes().flat_map(|outcome| &outcome.completions).collect();
    response.output = match &completions[..] {
        [] => None,
        many if request.echo_prompt => Some(json!(Vec::from_iter(many.iter().map(|each| each.logprob))).to_string()),
        [only] => Some(only.text.clone()),
        many => Some(json!(Vec::from_iter(many.iter().map(|each| &each.text))).to_string()),
    };
    response.latency_ms = outcomes().map(|outcome| Some(outcome.request_time? * 1000.0)).sum();
    let tokens = |name| means.get(name).map(|&tokens| tokens as u64);
    (response.usage.input_tokens, response.usage.output_tokens) =
        (tokens("num_prompt_tokens"), tokens("num_completion_tokens"));
    let reasons = ["length", "stop", "endoftext"].into_iter();
    response.finish =
        reasons.map(String::from).find(|reason| means.get(&format!("finish_reason_{reason}")) > Some(&0.0));
    if let Some(failed) = outcomes().find(|outcome| !outcome.success) {
        response.fail(failed.error.as_deref().unwrap_or("the request failed"));
    }
    response
}

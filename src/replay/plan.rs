//! What it would take to ask a run's questions again.

use crate::error::Result;
use crate::evidence::{
    Call, CaseRef, Detail, Event, Layer, Manifest, Response, Run, Settings, Source, Status, TaskSpec, json,
};
use crate::grade::{GraderSet, Regrade};
use crate::privacy::REDACTED;
use crate::wire::{Dialect, Probe};
use rand::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The decoding settings that OpenAI-style servers take under the same name.
const SENDABLE: [&str; 11] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "max_tokens",
    "seed",
    "stop",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "reasoning_effort",
];
/// Settings that no request carried in the first place.
const LOCAL: [&str; 12] = [
    "output_type",
    "do_sample",
    "random_seed",
    "numpy_seed",
    "torch_seed",
    "max_length",
    "context_length",
    "message_limit",
    "max_messages",
    "token_limit",
    "turn_limit",
    "cost_limit",
];

/// One request, and the case that it asks.
#[derive(Clone)]
pub struct Job {
    /// Without any result.
    pub case: Response,
    pub dialect: Dialect,
    pub path: String,
    pub body: Value,
    /// What it cost before, where that is known.
    pub tokens: Option<u64>,
    /// For the test double: how it is to end.
    pub scripted: Option<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Skipped {
    #[serde(flatten)]
    pub case: CaseRef,
    pub why: String,
}

#[derive(Clone)]
pub struct Plan {
    pub manifest: Manifest,
    /// In the order in which they were first sent.
    pub jobs: Vec<Job>,
    pub skipped: Vec<Skipped>,
    pub panels: BTreeMap<String, GraderSet>,
    /// Why the new answers will not be graded.
    pub ungraded: Option<String>,
    pub concurrency: usize,
    pub trials: u32,
}

impl Plan {
    pub fn of(run: &Run, source: &dyn Source) -> Result<Self> {
        let (mut calls, mut responses) = (HashMap::new(), Vec::<Response>::new());
        source.stream(Detail::WithCalls, &mut |items| {
            for item in items {
                match item.event {
                    Event::Call(call) => {
                        drop(calls.insert(call.id.clone(), Call { response: Default::default(), ..*call }))
                    }
                    Event::Response(response) => responses.push(*response),
                    _ => {}
                }
            }
            Ok(())
        })?;
        // One request stands for a case: that of a trial which got an answer, if any did.
        responses.sort_by_key(|response| response.status == Status::Error);
        let settings: BTreeMap<_, _> = run.tasks.keys().map(|task| (task.as_str(), run.settings(task))).collect();
        let (mut seen, mut jobs, mut reasons) = (BTreeSet::new(), Vec::new(), HashMap::new());
        for response in
            responses.into_iter().filter(|response| seen.insert((response.task.clone(), response.case.clone())))
        {
            let (key, call) =
                ((response.task.clone(), response.case.clone()), response.calls.iter().find_map(|id| calls.get(id)));
            let order = (call.map(|call| call.started), response.task.clone(), response.position);
            match job(response, call, &settings[key.0.as_str()]) {
                Ok(job) => jobs.push((order, job)),
                Err(why) => drop(reasons.insert(key, why)),
            }
        }
        jobs.sort_by(|a, b| a.0.cmp(&b.0));
        let skipped = run.all_cases().filter_map(|(task, case)| {
            let key = (task.to_owned(), case.id.clone());
            let why =
                reasons.remove(&key).or_else(|| (!seen.contains(&key)).then(|| "its request was not kept".into()))?;
            Some(Skipped {
                case: CaseRef { task: key.0, case: key.1 },
                why: case.absence.map_or(why, |why| format!("its text is {}", why.name())),
            })
        });
        let mapping = Regrade::of(run);
        let declared = |name| settings.values().filter_map(|settings| settings.circumstances.get(name)?.as_u64()).max();
        let concurrency = calls.values().map(|call| u64::from(call.in_flight)).max().or(declared("concurrency"));
        Ok(Self {
            skipped: skipped.collect(),
            manifest: manifest(run, mapping.is_ok()),
            jobs: jobs.into_iter().map(|(_, job)| job).collect(),
            ungraded: mapping.as_ref().err().map(|mismatch| mismatch.to_string()),
            panels: mapping.map(|mapping| mapping.graders).unwrap_or_default(),
            concurrency: concurrency.unwrap_or(1).clamp(1, 256) as usize,
            trials: 1,
        })
    }

    /// Keeps `size` cases, drawn by `seed`, in their order.
    pub fn sample(&mut self, size: usize, seed: u64) {
        let chosen: BTreeSet<_> = (0..self.jobs.len())
            .sample(&mut StdRng::seed_from_u64(seed), size.min(self.jobs.len()))
            .into_iter()
            .collect();
        self.jobs = std::mem::take(&mut self.jobs)
            .into_iter()
            .enumerate()
            .filter(|(at, _)| chosen.contains(at))
            .map(|(_, job)| job)
            .collect();
    }

    pub fn ask_model(&mut self, model: &str) {
        for job in &mut self.jobs {
            match job.path.split_once("/models/").and_then(|(start, rest)| Some((start, rest.split_once(':')?.1))) {
                Some((start, verb)) => job.path = format!("{start}/models/{model}:{verb}"),
                None => job.body["model"] = model.into(),
            }
        }
        self.manifest.tasks.values_mut().for_each(|task| task.settings.model.clear());
        self.manifest.settings.model.insert("id".into(), model.into());
    }

    pub fn cases(&self) -> BTreeSet<CaseRef> {
        self.jobs.iter().map(|job| CaseRef { task: job.case.task.clone(), case: job.case.case.clone() }).collect()
    }

    /// Tokens in and out, going by the first run or else by the length of each request and its limit.
    pub fn tokens(&self) -> u64 {
        let guess = |job: &Job| {
            (job.body.to_string().len() as u64 / 4).saturating_add(job.body["max_tokens"].as_u64().unwrap_or(256))
        };
        self.jobs
            .iter()
            .map(|job| job.tokens.unwrap_or_else(|| guess(job)))
            .fold(0, u64::saturating_add)
            .saturating_mul(self.trials.into())
    }
}

fn job(response: Response, call: Option<&Call>, settings: &Settings) -> Result<Job, String> {
    if response.steps.iter().any(|step| step.role != "assistant") || (call.is_none() && !response.steps.is_empty()) {
        return Err("it took several turns, and after the first, later requests would no longer follow".into());
    }
    if !response.continuations.is_empty() {
        return Err("it was scored by log-likelihood, which a replay does not ask for".into());
    }
    let (dialect, path, body) = match call {
        Some(call) => (
            Dialect::of(&call.path),
            call.path.clone(),
            json::value(&call.request.bytes())
                .ok()
                .filter(Value::is_object)
                .ok_or("its request is not a JSON object")?,
        ),
        None => (
            Some(if response.messages.is_empty() && response.prompt.is_some() {
                Dialect::Completions
            } else {
                Dialect::Chat
            }),
            String::new(),
            rebuilt(&response, settings)?,
        ),
    };
    if let Some(state) = Dialect::server_state(&body) {
        return Err(format!("it leans on state kept by the server ({})", state.trim_matches('"')));
    }
    if body["prompt"].get(1).is_some_and(Value::is_string) {
        return Err("it was sent in one batch with other cases".into());
    }
    if [REDACTED, "[masked]"].iter().any(|mark| body.to_string().contains(mark)) {
        return Err("a secret or a masked value was removed from its request".into());
    }
    let tokens = response
        .usage
        .input_tokens
        .zip(response.usage.output_tokens)
        .map(|(input, output)| input.saturating_add(output));
    let case = response.question();
    Ok(Job { case, dialect: dialect.ok_or("its call is in no known dialect")?, path, body, tokens, scripted: None })
}

/// The request that a log's messages and settings amount to.
fn rebuilt(response: &Response, settings: &Settings) -> Result<Value, String> {
    let is_media = |turn: &crate::evidence::Message| {
        ["[image ", "[audio ", "[video ", "[document "].iter().any(|mark| json::text(&turn.content).contains(mark))
    };
    if settings.messages.get("tools").is_some_and(|tools| !tools.is(json!([])))
        || response.messages.iter().any(|turn| turn.tool_calls.is_some() || is_media(turn))
    {
        return Err("it uses tools or media, which only a recorded call keeps in full".into());
    }
    let system = settings
        .messages
        .get("system")
        .filter(|system| system.as_str().is_some())
        .map(|system| json!({"role": "system", "content": system}));
    let mut body = match (&response.messages[..], &response.prompt, &response.input) {
        ([_, ..], ..) => {
            json!({"messages": Vec::from_iter(response.messages.iter().map(crate::evidence::Message::as_sent))})
        }
        (_, Some(prompt), _) => json!({"prompt": prompt}),
        (_, _, Some(input)) => {
            json!({"messages": system.into_iter().chain([json!({"role": "user", "content": input})]).collect::<Vec<_>>()})
        }
        _ => return Err("its request was not kept".into()),
    };
    body["model"] = json!(settings.model.get("id"));
    for (name, value) in settings.decoding.iter().filter(|(name, value)| {
        !LOCAL.contains(&name.as_str()) && !name.starts_with("default.") && *name != "sent" && !value.is(json!([]))
    }) {
        if !SENDABLE.contains(&name.as_str()) || value.is_concealed() {
            return Err(format!("its setting {name} cannot be sent as the harness sent it"));
        }
        body[name] = json!(value);
    }
    Ok(body)
}

/// The old run's settings, less what was true only of its server, its harness or its grader.
fn manifest(run: &Run, is_graded: bool) -> Manifest {
    let spec = |task: &String| {
        let mut settings = run.manifest.declared(task);
        Probe::forget(&mut settings);
        settings.evaluator.retain(|_, _| is_graded);
        (task.clone(), TaskSpec { settings, metrics: if is_graded { run.metrics(task) } else { Vec::new() } })
    };
    let old = &run.manifest;
    let mut manifest = Manifest::from_tasks(&old.format, run.tasks.keys().map(spec).collect());
    let was_default = |layer: &&Layer| **layer != Layer::Runtime && (is_graded || **layer != Layer::Evaluator);
    manifest.absent_is_default = old.absent_is_default.iter().filter(was_default).copied().collect();
    (manifest.sometimes_recorded, manifest.stand_ins, manifest.follows) =
        (old.sometimes_recorded.clone(), old.stand_ins.clone(), old.follows.clone());
    manifest
}

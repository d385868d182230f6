//! A HELM run's cases: the requests in `scenario_state.json`, and the scores in `per_instance_stats.json`.

use super::{CORPUS_RATES, Folder, INSTANCE_STATS, Perturbation, STATE, Stat, is_score};
use crate::error::{At, Result};
use crate::evidence::{CaseRef, Response, json};
use crate::import::emitter::RunEmitter;
use crate::import::read::{Batch, Scrubbed};
use crate::import::transcript::{inline_reasoning, unless_blank};
use crate::import::walk::Walk;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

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
    #[serde(default)]
    thinking: Value,
}

/// The mean of each of an instance's statistics.
type Means = BTreeMap<String, f64>;

/// By case and trial.
pub type Measures = HashMap<(CaseRef, u32), Means>;

/// The requests of one trial. Under some methods there is one for each choice, and they follow each other.
struct Requests {
    trial: (CaseRef, u32),
    states: Vec<State>,
    pieces: Vec<Scrubbed<'static>>,
}

impl Folder {
    fn case(&self, id: &str, split: Option<&str>, perturbation: Option<&Perturbation>) -> CaseRef {
        let seed = perturbation.and_then(|perturbation| perturbation.seed).map(|seed| format!("/{seed}"));
        CaseRef { task: self.task(split, perturbation), case: format!("{id}{}", seed.unwrap_or_default()) }
    }

    fn each_instance(&self, mut take: impl FnMut(CaseRef, InstanceStats, Scrubbed) -> Result<()>) -> Result<()> {
        let path = self.path.join(INSTANCE_STATS);
        if !path.is_file() {
            return Ok(());
        }
        let mut walk = Walk::open(&path)?;
        walk.batches(|batch| {
            for (row, raw) in batch.typed::<InstanceStats>("item").at(path.display())? {
                let split = row.stats.iter().find_map(|stat| stat.name.split.as_deref());
                take(self.case(&row.instance_id, split, row.perturbation.as_ref()), row, raw)?;
            }
            Ok(())
        })?;
        walk.finish()
    }

    fn each_trial(&self, mut take: impl FnMut(Requests) -> Result<()>) -> Result<()> {
        let path = self.path.join(STATE);
        if !path.is_file() {
            return Ok(());
        }
        let mut open: Option<Requests> = None;
        let mut take_batch = |batch: Batch| {
            for (state, raw) in batch.typed::<State>("request").at(path.display())? {
                let Instance { id, split, perturbation, .. } = &state.instance;
                let case = self.case(id, split.as_deref(), perturbation.as_ref());
                let trial = (case, u32::from(state.train_trial_index) + 1);
                if let Some(complete) = open.take_if(|open| open.trial != trial) {
                    take(complete)?;
                }
                let requests = open.get_or_insert(Requests { trial, states: Vec::new(), pieces: Vec::new() });
                requests.states.push(state);
                requests.pieces.push(raw);
            }
            Ok(())
        };
        let mut walk = Walk::open(&path)?;
        walk.only_member("request_states", |walk| walk.batches(&mut take_batch))?;
        walk.finish()?;
        open.map_or(Ok(()), take)
    }

    pub(super) fn measures(&self) -> Result<Measures> {
        let mut measures = Measures::new();
        self.each_instance(|case, row, _| {
            let means = measures.entry((case, u32::from(row.train_trial_index) + 1)).or_default();
            for stat in row.stats {
                let name = stat.name.name;
                let is_needed = is_score(&name) || name.ends_with("_tokens") || name.starts_with("finish_reason_");
                if let Some(mean) = stat.mean
                    && is_needed
                {
                    means.insert(name, mean);
                }
            }
            Ok(())
        })?;
        Ok(measures)
    }

    /// Returns how many prompts HELM cut.
    pub(super) fn emit_cases(&self, measures: &Measures, emitter: &mut RunEmitter) -> Result<u64> {
        let mut cut = 0;
        let no_means = Means::new();
        self.each_trial(|requests| {
            if requests.states.iter().any(|state| state.prompt_truncated) {
                cut += 1;
            }
            let means = measures.get(&requests.trial).unwrap_or(&no_means);
            let response = requests.response(means);
            let scores = means.iter().filter(|(name, _)| is_score(name) && !CORPUS_RATES.contains(&name.as_str()));
            let grades = scores.map(|(name, &score)| response.grade(name, Some(score))).collect();
            emitter.trial(response, grades, &requests.pieces)
        })?;
        self.each_instance(|case, _, raw| emitter.about(&case, [], &[raw]))?;
        Ok(cut)
    }
}

impl Requests {
    fn response(&self, means: &Means) -> Response {
        let (case, trial) = &self.trial;
        let mut response = Response { trial: *trial, ..Response::new(&case.task, &case.case) };
        let Some(State { instance, request, .. }) = self.states.first() else { return response };
        let correct = instance.references.iter().filter(|reference| reference.tags.iter().any(|tag| tag == "correct"));
        let targets: Vec<_> = correct.map(|reference| json::text(text_of(&reference.output))).collect();
        response.target = Some(targets.join("\n"));
        response.input = Some(json::text(text_of(&instance.input)).into_owned());
        response.choices = instance.references.iter().map(|reference| text_of(&reference.output).clone()).collect();
        response.prompt.clone_from(&request.prompt);

        let outcomes: Vec<_> = self.states.iter().filter_map(|state| state.result.as_ref()).collect();
        let completions: Vec<_> = outcomes.iter().flat_map(|outcome| &outcome.completions).collect();
        match &completions[..] {
            [] => {}
            // An echoed prompt is sent only to be scored.
            many if request.echo_prompt => {
                response.likelihoods = many.iter().map(|each| each.logprob.filter(|sum| sum.is_finite())).collect();
                response.output = Some(Value::from(response.likelihoods.clone()).to_string());
            }
            [only] => {
                response.output = Some(only.text.clone());
                let thinking = only.thinking["text"].as_str().and_then(unless_blank);
                response.reasoning = thinking.or_else(|| inline_reasoning(&only.text));
            }
            many => response.output = Some(many.iter().map(|each| &*each.text).collect::<Value>().to_string()),
        }
        response.cached = outcomes.iter().any(|outcome| outcome.cached);
        response.latency_ms = outcomes.iter().map(|outcome| Some(outcome.request_time? * 1000.0)).sum();
        response.usage.input_tokens = means.get("num_prompt_tokens").map(|&tokens| tokens as u64);
        response.usage.output_tokens = means.get("num_completion_tokens").map(|&tokens| tokens as u64);
        let has_ended_by = |reason: &&str| means.get(&format!("finish_reason_{reason}")) > Some(&0.0);
        response.finish = ["length", "stop", "endoftext"].into_iter().find(has_ended_by).map(Into::into);
        if let Some(failed) = outcomes.iter().find(|outcome| !outcome.success) {
            response.fail(failed.error.as_deref().unwrap_or("the request failed"));
        }
        response
    }
}

/// Older versions write the text itself where newer ones write an object with `text`.
fn text_of(part: &Value) -> &Value {
    part.get("text").unwrap_or(part)
}

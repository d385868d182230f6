//! One sample of one epoch, as a response and its grades.

use super::schema::{Choice, Sample, Sent, Step, Turn};
use crate::error::Result;
use crate::evidence::{Digest, Event, Fields, Response, json};
use crate::import::read::Scrubbed;
use crate::import::values::{items, sole_text};
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};

/// What a sample needs from its log's header.
pub struct Context<'a> {
    pub task: &'a str,
    pub positions: HashMap<String, u64>,
    /// The metadata key by which the log clusters its standard error.
    pub cluster: Option<&'a str>,
    /// Each score with the metrics that it feeds: one for every epoch reducer.
    pub reducers: Vec<(String, String)>,
}

impl Context<'_> {
    pub fn metrics_of<'a>(&'a self, score: &'a str) -> Vec<&'a str> {
        let fed = self.reducers.iter().filter(|(own, _)| own == score);
        let metrics: Vec<_> = fed.map(|(_, metric)| metric.as_str()).collect();
        if metrics.is_empty() { vec![score] } else { metrics }
    }
}

pub fn events(piece: &Scrubbed, context: &Context) -> Result<Vec<Event>> {
    let mut sample: Sample = piece.parse()?;
    if let Some(transcript) = sample.transcript.take() {
        sample.events = transcript.events;
        sample.attachments = transcript.content;
    }
    let first_scorer = sample.events.iter().position(|step| step.has_kind("scorer") || step.has_kind("scorers"));
    let (solving, scoring) = sample.events.split_at(first_scorer.unwrap_or(sample.events.len()));
    let calls: Vec<_> = solving.iter().filter(|step| step.is_call()).collect();

    let mut response = sample.question(context);
    sample.add_turns(&mut response, &calls)?;
    sample.add_outcome(&mut response, &calls);
    if let Some(first) = calls.first() {
        sample.observe_call(&mut response, first);
    }
    observe_judges(&mut response, scoring);
    if let Some(key) = context.cluster {
        response.group = piece.value()?["metadata"].get(key).map(|group| json::text(group).into());
    }
    let grades = sample.grades(context, &response, scoring);
    let mut events = vec![Event::Response(Box::new(response))];
    events.extend(grades.into_iter().map(Event::Grade));
    Ok(events)
}

impl Sample {
    fn question(&self, context: &Context) -> Response {
        Response {
            trial: self.epoch,
            position: context.positions.get(&self.id).copied(),
            input: Some(self.last_user_input()),
            choices: self.choices.clone().unwrap_or_default(),
            target: Some(sole_text(&self.target)),
            segments: self.segments(),
            ..Response::new(context.task, &self.id)
        }
    }

    fn last_user_input(&self) -> String {
        let Some(turns) = self.input.as_array() else { return self.text(&self.input, true) };
        let last = turns.iter().rfind(|turn| turn["role"] == "user").or(turns.last());
        last.map(|turn| self.text(&turn["content"], true)).unwrap_or_default()
    }

    fn segments(&self) -> Fields {
        let mut segments = Fields::new();
        let Some(metadata) = &self.metadata else { return segments };
        for (name, value) in [
            ("category", &metadata.category),
            ("subject", &metadata.subject),
            ("difficulty", &metadata.difficulty),
            ("language", &metadata.language),
            ("domain", &metadata.domain),
        ] {
            if let Some(value) = value.as_ref().filter(|value| !value.is_null()) {
                segments.insert(name.into(), value.clone());
            }
        }
        segments
    }

    fn choice(&self) -> Option<&Choice> {
        self.output.as_ref()?.choices.first()
    }

    /// Where the request ends among the sample's messages.
    fn first_reply(&self) -> usize {
        let is_generated = |turn: &Turn| turn.role == "assistant" && turn.source.as_deref() == Some("generate");
        if let Some(place) = self.messages.iter().position(is_generated) {
            return place;
        }
        let ends_in_output =
            self.choice().is_some() && self.messages.last().is_some_and(|turn| turn.role == "assistant");
        if ends_in_output { self.messages.len() - 1 } else { self.messages.len() }
    }

    fn add_turns(&self, response: &mut Response, calls: &[&Step]) -> Result<()> {
        let (asked, answered) = self.messages.split_at(self.first_reply());
        if let Some(first) = calls.first() {
            response.messages = self.sent_turns(first)?;
        }
        if response.messages.is_empty() {
            response.messages = asked.iter().map(|turn| self.message(turn)).collect();
        }
        // A last turn that calls no tool is the output, and no step.
        let is_output = |turn: &Turn| turn.role == "assistant" && turn.tool_calls.as_ref().is_none_or(Vec::is_empty);
        let count = if answered.last().is_some_and(is_output) { answered.len() - 1 } else { answered.len() };
        response.steps = self.steps(answered, count, calls);
        Ok(())
    }

    fn add_outcome(&self, response: &mut Response, calls: &[&Step]) {
        if let Some(choice) = self.choice() {
            response.output = Some(self.text(&choice.message.content, false));
            response.reasoning = self.reasoning(&choice.message);
            response.finish.clone_from(&choice.stop_reason);
        }
        if self.limit.is_some() {
            response.finish = Some("truncated".into());
        }
        response.retries = self.error_retries.as_ref().map_or(0, |all| all.len() as u32);
        for call in calls {
            response.cached |= call.cache.as_ref().is_some_and(|cache| cache == "read");
            response.retries = response.retries.saturating_add(call.retries.unwrap_or(0));
        }
        response.latency_ms = self.total_time.map(|seconds| seconds * 1000.0);
        if let Some(output) = &self.output {
            if let Some(tokens) = &output.usage {
                response.usage = tokens.usage();
                response.cost = tokens.total_cost;
            }
            if !output.choices.is_empty() && self.error.is_none() {
                response.observe("model.served", output.model.clone());
            }
        }
        if let Some(error) = &self.error {
            response.fail(&error.message);
        }
    }

    fn observe_call(&self, response: &mut Response, call: &Step) {
        let tools = call.tools.as_ref().map_or(&[][..], items);
        response.observe("messages.tools", tools.iter().map(|tool| self.tool_handle(tool)).collect::<Value>());
        let Some(exchange) = &call.call else { return };
        if let Some(Sent { temperature, top_p, seed, max_tokens }) = &exchange.request {
            for (path, value) in [
                ("decoding.temperature", temperature),
                ("decoding.top_p", top_p),
                ("decoding.seed", seed),
                ("decoding.max_tokens", max_tokens),
            ] {
                response.observe(path, value.clone().filter(Value::is_number));
            }
        }
        if let Some(served) = &exchange.response {
            response.observe("runtime.fingerprint", served.system_fingerprint.clone().filter(Value::is_string));
        }
    }

    /// A tool's name, with a digest that changes when its description or its parameters do.
    fn tool_handle(&self, tool: &Value) -> String {
        let definition = json!([self.text(&tool["description"], true), self.resolved(&tool["parameters"])]);
        format!("{}#{}", json::text(&tool["name"]), &Digest::of_value(&definition).short()[..6])
    }
}

fn observe_judges(response: &mut Response, scoring: &[Step]) {
    let calls = scoring.iter().filter(|step| step.is_call() && step.error.is_none());
    let judges: BTreeSet<_> = calls.filter_map(Step::model_name).collect();
    if !judges.is_empty() {
        response.observe("evaluator.judge", Vec::from_iter(judges).join("+"));
    }
}

//! One sample of one epoch, as a response and its grades.

use super::lenient::if_object;
use crate::error::Result;
use crate::evidence::{Digest, Event, Fields, Grade, Message, Response, SettingMap, Usage, json};
use crate::import::read::Scrubbed;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

/// What a sample needs from its log's header.
pub struct Context<'a> {
    pub task: &'a str,
    pub positions: HashMap<String, u64>,
    /// The metadata key by which the log clusters its standard error.
    pub cluster: Option<&'a str>,
    /// Each score with the metrics that it feeds: one for every epoch reducer.
    pub reducers: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Sample {
    #[serde(deserialize_with = "json::id")]
    id: String,
    epoch: u32,
    input: Value,
    #[serde(default)]
    target: Value,
    choices: Option<Vec<Value>>,
    #[serde(default)]
    messages: Vec<Turn>,
    output: Option<Output>,
    scores: Option<BTreeMap<String, Score>>,
    metadata: Option<Segments>,
    #[serde(default)]
    events: Vec<Step>,
    /// The oldest logs keep events and attachments here.
    transcript: Option<Transcript>,
    #[serde(default)]
    attachments: HashMap<String, String>,
    events_data: Option<Pool>,
    #[serde(default)]
    message_pool: Vec<Turn>,
    error: Option<Failure>,
    error_retries: Option<Vec<IgnoredAny>>,
    limit: Option<IgnoredAny>,
    total_time: Option<f64>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    #[serde(default)]
    content: Value,
    source: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
}

#[derive(Deserialize)]
struct ToolCall {
    function: Value,
    #[serde(default)]
    arguments: Value,
}

#[derive(Deserialize)]
struct Output {
    model: Option<String>,
    #[serde(default)]
    choices: Vec<Choice>,
    usage: Option<Tokens>,
}

#[derive(Deserialize)]
struct Choice {
    message: Turn,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct Tokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_cache_read: Option<u64>,
    input_tokens_cache_write: Option<u64>,
    reasoning_tokens: Option<u64>,
    total_cost: Option<f64>,
}

#[derive(Deserialize)]
struct Score {
    #[serde(default)]
    value: Value,
    answer: Option<Value>,
    explanation: Option<Value>,
    #[serde(default)]
    history: Vec<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize, serde::Serialize)]
struct Segments {
    category: Option<Value>,
    subject: Option<Value>,
    difficulty: Option<Value>,
    language: Option<Value>,
    domain: Option<Value>,
}

/// An entry of the sample's transcript. Only spans and model calls matter here.
#[derive(Deserialize)]
struct Step {
    event: String,
    #[serde(rename = "type")]
    kind: Option<Value>,
    model: Option<Value>,
    input: Option<Value>,
    input_refs: Option<Vec<(usize, usize)>>,
    tools: Option<Value>,
    cache: Option<Value>,
    retries: Option<u32>,
    error: Option<IgnoredAny>,
    call: Option<Exchange>,
    #[serde(default, deserialize_with = "if_object")]
    output: Option<Answered>,
}

#[derive(Deserialize)]
struct Exchange {
    request: Option<Sent>,
    #[serde(default, deserialize_with = "if_object")]
    response: Option<Served>,
}

#[derive(Deserialize)]
struct Sent {
    temperature: Option<Value>,
    top_p: Option<Value>,
    seed: Option<Value>,
    max_tokens: Option<Value>,
}

#[derive(Deserialize)]
struct Served {
    system_fingerprint: Option<Value>,
}

#[derive(Deserialize)]
struct Answered {
    model: Option<Value>,
}

#[derive(Deserialize)]
struct Transcript {
    events: Vec<Step>,
    #[serde(default)]
    content: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Pool {
    #[serde(default)]
    messages: Vec<Turn>,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
}

pub fn events(clean: &Scrubbed, context: &Context) -> Result<Vec<Event>> {
    let mut sample: Sample = clean.parse()?;
    if let Some(transcript) = sample.transcript.take() {
        (sample.events, sample.attachments) = (transcript.events, transcript.content);
    }
    let mut response = sample.response(context)?;
    if let Some(key) = context.cluster {
        response.group = clean.value()?["metadata"].get(key).map(|group| json::text(group).into());
    }
    let grades = sample.grades(context, response.output.as_deref());
    Ok([Event::Response(Box::new(response))].into_iter().chain(grades.into_iter().map(Event::Grade)).collect())
}

impl Sample {
    fn response(&self, context: &Context) -> Result<Response> {
        let is_scoring = |step: &Step| step.kind.as_ref().is_some_and(|kind| kind == "scorer" || kind == "scorers");
        let (solving, scoring) =
            self.events.split_at(self.events.iter().position(is_scoring).unwrap_or(self.events.len()));
        let calls: Vec<_> = solving.iter().filter(|step| step.event == "model").collect();
        let choice = self.output.as_ref().and_then(|output| output.choices.first());
        let is_reply = |turn: &Turn| turn.role == "assistant" && turn.source.as_deref() == Some("generate");
        let first_reply = self.messages.iter().position(is_reply).unwrap_or_else(|| {
            self.messages.len()
                - usize::from(choice.is_some() && self.messages.last().is_some_and(|turn| turn.role == "assistant"))
        });
        let (asked, answered) = self.messages.split_at(first_reply);
        let is_final = answered
            .last()
            .is_some_and(|turn| turn.role == "assistant" && turn.tool_calls.as_ref().is_none_or(Vec::is_empty));
        let sent = calls.first().map(|call| self.sent_turns(call)).transpose()?.filter(|turns| !turns.is_empty());
        let tokens = self.output.as_ref().and_then(|output| output.usage.as_ref());
        let mut response = Response {
            trial: self.epoch,
            position: context.positions.get(&self.id).copied(),
            input: Some(self.question()),
            choices: self.choices.clone().unwrap_or_default(),
            target: Some(match &self.target {
                Value::Array(only) if only.len() == 1 => json::text(&only[0]).into(),
                target => json::text(target).into(),
            }),
            messages: sent.unwrap_or_else(|| asked.iter().map(|turn| self.message(turn)).collect()),
            output: choice.map(|choice| self.text(&choice.message.content, false)),
            steps: answered[..answered.len() - usize::from(is_final)].iter().map(|turn| self.message(turn)).collect(),
            finish: self.limit.map(|_| "truncated".into()).or_else(|| choice?.stop_reason.clone()),
            cached: calls.iter().any(|call| call.cache.as_ref().is_some_and(|cache| cache == "read")),
            retries: calls
                .iter()
                .filter_map(|call| call.retries)
                .fold(self.error_retries.as_ref().map_or(0, |all| all.len() as u32), u32::saturating_add),
            usage: tokens.map(Tokens::usage).unwrap_or_default(),
            cost: tokens.and_then(|tokens| tokens.total_cost),
            latency_ms: self.total_time.map(|seconds| seconds * 1000.0),
            segments: self
                .metadata
                .as_ref()
                .map(|all| json::typed::<Fields>(&json!(all)))
                .transpose()?
                .unwrap_or_default(),
            observed: self.observed(&calls, scoring),
            ..Response::new(context.task, &self.id)
        };
        response.segments.retain(|_, value| !value.is_null());
        if let Some(error) = &self.error {
            response.fail(&error.message);
        }
        Ok(response)
    }

    /// The last user turn of the sample's input.
    fn question(&self) -> String {
        let Some(turns) = self.input.as_array() else { return self.text(&self.input, true) };
        let last = turns.iter().rfind(|turn| turn["role"] == "user").or(turns.last());
        last.map(|turn| self.text(&turn["content"], true)).unwrap_or_default()
    }

    fn sent_turns(&self, call: &Step) -> Result<Vec<Message>> {
        let pool = self.events_data.as_ref().map_or(&self.message_pool, |pool| &pool.messages);
        let own: Vec<Turn> = call.input.as_ref().map(json::typed).transpose()?.unwrap_or_default();
        let pooled =
            call.input_refs.iter().flatten().flat_map(|&(start, end)| pool.get(start..end).unwrap_or_default());
        Ok(own.iter().chain(pooled.take(pool.len() * 4)).map(|turn| self.message(turn)).collect())
    }

    fn observed(&self, calls: &[&Step], scoring: &[Step]) -> SettingMap {
        let mut observed = SettingMap::new();
        let mut note =
            |path: &str, value: Option<Value>| observed.extend(value.map(|value| (path.to_owned(), value.into())));
        if let Some(output) = self.output.as_ref().filter(|output| !output.choices.is_empty() && self.error.is_none()) {
            note("model.served", output.model.clone().map(Value::from));
        }
        if let Some(first) = calls.first() {
            let tools = first.tools.as_ref().and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            let tool = |tool: &Value| {
                let description = self.text(&tool["description"], true);
                format!(
                    "{}#{}",
                    json::text(&tool["name"]),
                    &Digest::of_value(&json!([description, self.resolved(&tool["parameters"])])).short()[..6]
                )
            };
            note("messages.tools", Some(tools.iter().map(tool).collect()));
            if let Some(sent) = first.call.as_ref().and_then(|call| call.request.as_ref()) {
                let Sent { temperature, top_p, seed, max_tokens } = sent;
                for (name, value) in
                    [("temperature", temperature), ("top_p", top_p), ("seed", seed), ("max_tokens", max_tokens)]
                {
                    note(&format!("decoding.{name}"), value.clone().filter(Value::is_number));
                }
            }
            note(
                "runtime.fingerprint",
                first
                    .call
                    .as_ref()
                    .and_then(|call| call.response.as_ref()?.system_fingerprint.clone())
                    .filter(Value::is_string),
            );
        }
        let judged = scoring.iter().filter(|step| step.event == "model" && step.error.is_none());
        let judge = |call: &Step| {
            call.output
                .as_ref()
                .and_then(|output| output.model.as_ref())
                .or(call.model.as_ref())
                .map(|name| json::text(name).into_owned())
        };
        let judges: std::collections::BTreeSet<_> = judged.filter_map(judge).collect();
        note("evaluator.judge", (!judges.is_empty()).then(|| Vec::from_iter(judges).join("+").into()));
        observed
    }

    fn grades(&self, context: &Context, output: Option<&str>) -> Vec<Grade> {
        let mut grades = Vec::new();
        for (scorer, score) in self.scores.iter().flatten() {
            let original = score.history.first().map(|first| &first.value);
            let parts: Vec<_> = match &score.value {
                Value::Object(parts) => parts
                    .iter()
                    .map(|(key, part)| (format!("{scorer}.{key}"), part, original.map(|o| &o[key])))
                    .collect(),
                value => vec![(scorer.clone(), value, original)],
            };
            let beyond_output = |text: &Option<Value>| {
                text.as_ref().map(|text| self.text(text, false)).filter(|text| Some(text.as_str()) != output)
            };
            for (name, value, original) in parts {
                let mut metrics: Vec<_> = context
                    .reducers
                    .iter()
                    .filter(|(score, _)| *score == name)
                    .map(|(_, metric)| metric.clone())
                    .collect();
                metrics.extend(metrics.is_empty().then_some(name));
                let reason = beyond_output(&score.explanation);
                grades.extend(metrics.into_iter().map(|metric| Grade {
                    judge: None,
                    task: context.task.into(),
                    case: self.id.clone(),
                    trial: self.epoch,
                    metric,
                    score: to_float(value),
                    weight: None,
                    unparsed: value == "N"
                        || reason.as_deref().is_some_and(|reason| {
                            reason.starts_with("Scoring pattern not matched") || reason.starts_with("Grade not found")
                        }),
                    edited_from: original.and_then(to_float).filter(|original| Some(*original) != to_float(value)),
                    extracted: beyond_output(&score.answer),
                    reason: reason.clone(),
                }));
            }
        }
        grades
    }

    fn message(&self, turn: &Turn) -> Message {
        let calls = turn
            .tool_calls
            .iter()
            .flatten()
            .map(|call| json!({"name": call.function, "arguments": self.resolved(&call.arguments)}));
        let tool_calls = Some(calls.collect::<Value>()).filter(|calls| *calls != json!([]));
        Message { tool_calls, ..Message::new(&turn.role, self.text(&turn.content, true)) }
    }

    /// The text of a message. With `media`, a part that is not text stands as its digest.
    fn text(&self, content: &Value, media: bool) -> String {
        let Some(parts) = content.as_array() else {
            return content.as_str().map_or_else(|| content.to_string(), |text| self.attached(text).into());
        };
        let part = |part: &Value| match part["type"].as_str() {
            Some("text") => Some(self.attached(part["text"].as_str().unwrap_or_default()).to_owned()),
            Some(kind @ ("image" | "audio" | "video" | "document")) if media => {
                Some(format!("[{kind} {}]", Digest::of_value(&self.resolved(&part[kind])).short()))
            }
            _ => None,
        };
        parts.iter().filter_map(part).collect::<Vec<_>>().join("\n")
    }

    fn attached<'a>(&'a self, text: &'a str) -> &'a str {
        let key = text.strip_prefix("attachment://").or_else(|| text.strip_prefix("tc://"));
        key.and_then(|key| self.attachments.get(key)).map_or(text, String::as_str)
    }

    /// `value` with its attachments put in, and without the nulls that only some versions write.
    fn resolved(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.attached(text).into(),
            Value::Array(items) => items.iter().map(|item| self.resolved(item)).collect(),
            Value::Object(members) => {
                members.iter().filter(|(_, v)| !v.is_null()).map(|(key, v)| (key.clone(), self.resolved(v))).collect()
            }
            other => other.clone(),
        }
    }
}

impl Tokens {
    fn usage(&self) -> Usage {
        let cached = [self.input_tokens_cache_read, self.input_tokens_cache_write].into_iter().flatten();
        let input_tokens = self.input_tokens.map(|fresh| cached.fold(fresh, u64::saturating_add));
        Usage { input_tokens, output_tokens: self.output_tokens, reasoning_tokens: self.reasoning_tokens }
    }
}

/// A score's value as Inspect's own `value_to_float` reads it. NaN means unscored.
fn to_float(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some("C") => Some(1.0),
        Some("P") => Some(0.5),
        Some("NaN" | "Infinity" | "-Infinity") => None,
        Some(word) if word.eq_ignore_ascii_case("yes") || word.eq_ignore_ascii_case("true") => Some(1.0),
        Some(_) => json::number(value).or(Some(0.0)),
        None if value.is_array() || value.is_object() => Some(0.0),
        None => json::number(value),
    }
}

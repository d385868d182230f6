//! ATIF, Harbor's record of what an agent did. On its own, a trajectory is a run of one case with no score.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::lenient::if_object;
use super::read::Scrubbed;
use super::transcript::unless_blank;
use crate::error::{At, Result};
use crate::evidence::{Detail, Layer, Manifest, Message, Response, Sink, Summary, Usage, json};
use crate::privacy::Scope;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;

#[derive(Deserialize)]
pub struct Trajectory {
    agent: Agent,
    steps: Vec<Step>,
    final_metrics: Option<Totals>,
}

#[derive(Deserialize)]
struct Agent {
    name: Option<String>,
    version: Option<String>,
    model_name: Option<String>,
}

#[derive(Deserialize)]
struct Step {
    source: String,
    #[serde(default)]
    message: Value,
    model_name: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
    observation: Option<Observation>,
    #[serde(default)]
    reasoning_content: Value,
    #[serde(default, deserialize_with = "if_object")]
    metrics: Option<Spent>,
}

#[derive(Deserialize)]
struct ToolCall {
    #[serde(default)]
    tool_call_id: Value,
    function_name: String,
    #[serde(default)]
    arguments: Value,
}

#[derive(Deserialize)]
struct Observation {
    #[serde(default)]
    results: Vec<Value>,
}

#[derive(Deserialize)]
struct Spent {
    #[serde(default)]
    prompt_tokens: Value,
    #[serde(default)]
    completion_tokens: Value,
}

#[derive(Deserialize)]
struct Totals {
    total_prompt_tokens: Option<u64>,
    total_completion_tokens: Option<u64>,
    total_cost_usd: Option<f64>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    for File { path, .. } in files.claim(|file| file.has(&["schema_version", "agent"]) && file.mentions("\"ATIF-")) {
        let place = path.clone();
        logs.push(HarnessRun::new("atif", &place, vec![path.clone()], move |want, sink| emit(&path, want, sink)));
    }
    Ok(logs)
}

fn emit(path: &Path, want: Detail, sink: &mut Sink) -> Result<()> {
    let (trajectory, raw) = read(path)?;
    let mut manifest = Manifest { format: "atif".into(), ..Manifest::default() };
    let Agent { name, version, model_name } = &trajectory.agent;
    manifest.settings.set(Layer::Template, "adapter", name.clone());
    manifest.settings.set(Layer::Template, "adapter_version", version.clone());
    manifest.settings.set(Layer::Model, "id", model_name.clone());
    let mut response = Response::new("trajectory", "1");
    trajectory.fill(&mut response);
    let mut emitter = RunEmitter::open(manifest, &[], want, sink);
    emitter.trial(response, Vec::new(), &[raw])?;
    emitter.close(Summary::default())
}

pub fn read(path: &Path) -> Result<(Trajectory, Scrubbed<'static>)> {
    let raw = Scrubbed::file(path, Scope::Content)?;
    Ok((raw.parse().at(path.display())?, raw))
}

impl Trajectory {
    /// The turns before the agent's first are the request, and its last message is the output.
    pub fn fill(self, response: &mut Response) {
        for step in self.steps {
            let turn = step.turn();
            if step.source == "agent" {
                response.output = Some(json::text(&step.message).into());
                response.reasoning.clone_from(&turn.reasoning);
                response.observe("model.served", step.model_name.clone());
            }
            if response.output.is_some() {
                response.steps.push(turn);
            } else {
                response.messages.push(turn.as_sent());
            }
            for result in step.observation.iter().flat_map(|observation| &observation.results) {
                response.steps.push(step.tool_result(result));
            }
        }
        if let Some(totals) = self.final_metrics {
            let usage = &mut response.usage;
            usage.input_tokens = usage.input_tokens.or(totals.total_prompt_tokens);
            usage.output_tokens = usage.output_tokens.or(totals.total_completion_tokens);
            response.cost = response.cost.or(totals.total_cost_usd);
        }
    }
}

impl Step {
    fn turn(&self) -> Message {
        let role = if self.source == "agent" { "assistant" } else { &self.source };
        let mut turn = Message::new(role, self.message.clone());
        if let Some(calls) = &self.tool_calls {
            let calls = calls.iter().map(|call| json!({"name": call.function_name, "arguments": call.arguments}));
            turn.tool_calls = Some(calls.collect());
        }
        turn.reasoning = self.reasoning_content.as_str().and_then(unless_blank);
        if let Some(spent) = &self.metrics {
            let input_tokens = spent.prompt_tokens.as_u64();
            let output_tokens = spent.completion_tokens.as_u64();
            if input_tokens.is_some() || output_tokens.is_some() {
                turn.usage = Some(Box::new(Usage { input_tokens, output_tokens, reasoning_tokens: None }));
            }
        }
        turn
    }

    fn tool_result(&self, result: &Value) -> Message {
        let mut turn = Message::new("tool", result["content"].clone());
        let id = &result["source_call_id"];
        let call = self.tool_calls.iter().flatten().find(|call| !id.is_null() && call.tool_call_id == *id);
        turn.tool = call.map(|call| call.function_name.clone());
        // The format has no place for a failure, so agents flag one among their extras.
        if result["extra"]["tool_result_is_error"] == true || result["extra"]["is_error"] == true {
            turn.error = Some("the tool reported an error".into());
        }
        turn
    }
}

//! ATIF, Harbor's record of what an agent did. On its own, a trajectory is a run of one case with no score.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{File, Files};
use super::read::Scrubbed;
use crate::error::{At, Result};
use crate::evidence::{Layer, Manifest, Message, Response, Sink, Summary, json};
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
}

#[derive(Deserialize)]
struct ToolCall {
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
struct Totals {
    total_prompt_tokens: Option<u64>,
    total_completion_tokens: Option<u64>,
    total_cost_usd: Option<f64>,
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let log = |File { path, .. }| {
        HarnessRun::new("atif", &path.clone(), vec![path.clone()], move |want, sink: &mut Sink| {
            let (trajectory, raw) = read(&path)?;
            let mut manifest = Manifest { format: "atif".into(), ..Manifest::default() };
            let Agent { name, version, model_name } = &trajectory.agent;
            manifest.settings.set(Layer::Template, "adapter", name.clone());
            manifest.settings.set(Layer::Template, "adapter_version", version.clone());
            manifest.settings.set(Layer::Model, "id", model_name.clone());
            let mut response = Response::new("trajectory", "1");
            trajectory.fill(&mut response);
            let mut teller = RunEmitter::open(manifest, &[], want, sink);
            teller.trial(response, Vec::new(), &[raw])?;
            teller.close(Summary::default())
        })
    };
    let own = files.claim(|file| file.has(&["schema_version", "agent"]) && file.mentions("\"ATIF-"));
    Ok(own.into_iter().map(log).collect())
}

pub fn read(path: &Path) -> Result<(Trajectory, Scrubbed<'static>)> {
    let raw = Scrubbed::file(path, Scope::Content)?;
    Ok((raw.parse().at(path.display())?, raw))
}

impl Trajectory {
    /// The turns before the agent's first are the request, and its last message is the output.
    pub fn fill(self, response: &mut Response) {
        for step in self.steps {
            let is_agent = step.source == "agent";
            if is_agent {
                response.output = Some(json::text(&step.message).into());
                response.observe("model.served", step.model_name);
            }
            let call = |call: ToolCall| json!({"name": call.function_name, "arguments": call.arguments});
            let tool_calls = step.tool_calls.map(|calls| calls.into_iter().map(call).collect());
            let turns = if response.output.is_some() { &mut response.steps } else { &mut response.messages };
            turns.push(Message {
                tool_calls,
                ..Message::new(if is_agent { "assistant" } else { &step.source }, step.message)
            });
            let results = step.observation.into_iter().flat_map(|observation| observation.results);
            response.steps.extend(results.map(|result| Message::new("tool", result["content"].clone())));
        }
        if let Some(totals) = self.final_metrics {
            let usage = &mut response.usage;
            usage.input_tokens = usage.input_tokens.or(totals.total_prompt_tokens);
            usage.output_tokens = usage.output_tokens.or(totals.total_completion_tokens);
            response.cost = response.cost.or(totals.total_cost_usd);
        }
    }
}

//! What reading a request comes to in every dialect: its turns, its settings, and the state that it leans on.

use super::{Dialect, ModelPlace, items};
use crate::evidence::{Digest, Fields, Message, Response, json};
use serde_json::{Value, json};
use std::collections::HashMap;

/// Where a system prompt and the turns are looked for, in this order, by the dialects whose keys servers mix.
const SYSTEM_MEMBERS: [&str; 4] = ["system", "instructions", "systemInstruction", "system_instruction"];
const TURN_MEMBERS: [&str; 4] = ["messages", "contents", "input", "prompt"];

/// Which layer a member of a request's body belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Messages,
    Model,
    Decoding,
    /// It changes how the answer is delivered or billed, and not the answer.
    Transport,
}

impl Dialect {
    pub fn part_of(&self, member: &str) -> Part {
        for keys in self.keys {
            if keys.messages.contains(&member) {
                return Part::Messages;
            }
            if keys.model.contains(&member) {
                return Part::Model;
            }
            if keys.transport.contains(&member) {
                return Part::Transport;
            }
        }
        Part::Decoding
    }

    /// Fills in what was asked: the messages or prompt, and the settings that were sent.
    pub fn read_request(&self, path: &str, body: &Value, response: &mut Response) {
        (self.read_messages)(body, response);
        let observed = &mut response.observed;
        if let Some(model) = body.get("model") {
            observed.insert("model.id".into(), model.clone().into());
        } else if let Some((_, rest)) = path.split_once("/models/") {
            let model = rest.split_once(':').map_or(rest, |(model, _)| model);
            observed.insert("model.id".into(), model.into());
        }
        if let Some(routing) = body.get("provider") {
            observed.insert("model.routing".into(), routing.clone().into());
        }
        observed.insert("messages.tool_schemas".into(), tool_schemas(body).into());
        let decoding = self.decoding(body);
        // A setting that is left out means the server's default, so which ones are sent is itself a setting.
        observed.insert("decoding.sent".into(), Value::from_iter(decoding.keys().cloned()).into());
        for (name, value) in decoding {
            observed.insert(format!("decoding.{name}"), value.into());
        }
    }

    /// Makes a request ask `model`.
    pub fn set_model(&self, path: &mut String, body: &mut Value, model: &str) {
        let new_path = match self.model_place {
            ModelPlace::Body => None,
            ModelPlace::Path => path_with_model(path, model),
        };
        match new_path {
            Some(new_path) => *path = new_path,
            None => body["model"] = model.into(),
        }
    }

    /// The state on the server that a request leans on, and that a replay cannot bring back.
    pub fn server_state(&self, body: &Value) -> Option<&'static str> {
        for member in self.listed(|keys| keys.state) {
            if !matches!(body[member], Value::Null | Value::Bool(false)) {
                return Some(member);
            }
        }
        let text = body.to_string();
        for key in self.listed(|keys| keys.nested_state) {
            if text.contains(&format!("\"{key}\"")) {
                return Some(key);
            }
        }
        let mut kinds = items(&body["tools"]).filter_map(|tool| tool["type"].as_str());
        if kinds.any(|kind| kind != "function" && kind != "custom") { Some("a hosted tool") } else { None }
    }

    /// The decoding settings of a request, under the names that manifests use.
    fn decoding(&self, body: &Value) -> Fields {
        let mut decoding = Fields::new();
        for (key, value) in body.as_object().into_iter().flatten() {
            if self.part_of(key) != Part::Decoding {
                continue;
            }
            match value {
                Value::Object(group) if self.listed(|keys| keys.decoding_groups).any(|name| name == key) => {
                    for (key, value) in group {
                        self.add_decoding(key, value, &mut decoding);
                    }
                }
                _ => self.add_decoding(key, value, &mut decoding),
            }
        }
        decoding
    }

    fn add_decoding(&self, key: &str, value: &Value, decoding: &mut Fields) {
        if !value.is_null() {
            let renamed = self.listed(|keys| keys.decoding_names).find(|(own, _)| *own == key);
            decoding.insert(renamed.map_or(key, |(_, name)| name).into(), value.clone());
        }
    }
}

fn path_with_model(path: &str, model: &str) -> Option<String> {
    let (start, rest) = path.split_once("/models/")?;
    let (_, verb) = rest.split_once(':')?;
    Some(format!("{start}/models/{model}:{verb}"))
}

/// The digest of the tools that a request offers, or an empty list.
fn tool_schemas(body: &Value) -> Value {
    for tools in [&body["tools"], &body["functions"]] {
        if tools.get(0).is_some() {
            return Digest::of_value(tools).short().into();
        }
    }
    json!([])
}

/// Reads the system prompt and the turns. `note_tools` finds the calls and results in one turn.
pub(super) fn read_conversation(
    body: &Value,
    response: &mut Response,
    note_tools: for<'a> fn(&'a Value, &mut ToolLog<'a>),
) {
    read_system(body, response);
    let Value::Array(turns) = asked(body) else {
        response.messages.push(Message::new("user", text_of(asked(body))));
        return;
    };
    let mut tools = ToolLog::default();
    for turn in turns {
        let mut message = message(turn);
        note_tools(turn, &mut tools);
        tools.end_turn(&mut message);
        response.messages.push(message);
    }
}

pub(super) fn read_system(body: &Value, response: &mut Response) {
    if let Some(system) = SYSTEM_MEMBERS.iter().map(|key| &body[key]).find(|system| !system.is_null()) {
        response.messages.push(Message::new("system", text_of(system)));
    }
}

/// The member of a request that holds its turns or its prompt.
pub(super) fn asked(body: &Value) -> &Value {
    TURN_MEMBERS.iter().find_map(|key| body.get(key)).unwrap_or(&Value::Null)
}

fn message(turn: &Value) -> Message {
    let has_parts = turn.get("parts").is_some();
    let role = match turn["role"].as_str() {
        Some("model") => "assistant",
        Some(role) => role,
        None if has_parts => "user",
        None => "tool",
    };
    // An item with no speaker, such as a function's call or its output, is kept whole.
    let content = if has_parts || turn.get("role").is_some() { text_of(turn) } else { turn.to_string() };
    let tool_calls = turn["tool_calls"].as_array().map(|calls| calls.iter().map(tool_call).collect());
    Message { tool_calls, ..Message::new(role, content) }
}

fn tool_call(call: &Value) -> Value {
    json!({"name": call["function"]["name"], "arguments": call["function"]["arguments"]})
}

/// The text in any of the providers' ways to nest it. A part that is no text stands as its digest.
pub(super) fn text_of(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::Array(parts) => parts.iter().map(text_of).collect::<Vec<_>>().join("\n"),
        Value::Object(part) => match ["text", "content", "parts"].iter().find_map(|key| part.get(*key)) {
            Some(inner) => text_of(inner),
            None if part.contains_key("role") => String::new(),
            None => format!("[{} {}]", content["type"].as_str().unwrap_or("part"), Digest::of_value(content).short()),
        },
        text => json::text(text).into(),
    }
}

/// The tool calls of a conversation so far, and the results in the turn that is being read.
#[derive(Default)]
pub(super) struct ToolLog<'a> {
    names_by_id: HashMap<&'a str, &'a str>,
    /// The tool behind each result, where it is known.
    tools: Vec<Option<&'a str>>,
    errors: Vec<String>,
}

impl<'a> ToolLog<'a> {
    pub fn add_call(&mut self, id: &'a Value, name: &'a Value) {
        if let Some(id) = id.as_str()
            && let Some(name) = name.as_str()
        {
            self.names_by_id.insert(id, name);
        }
    }

    /// The name of the tool that the call with this id called.
    pub fn called(&self, id: &Value) -> Option<&'a str> {
        self.names_by_id.get(id.as_str()?).copied()
    }

    pub fn add_result(&mut self, tool: Option<&'a str>, error: Option<String>) {
        self.tools.push(tool);
        self.errors.extend(error);
    }

    /// A turn may hold several results. It is given a tool only if all of them come from that one.
    fn end_turn(&mut self, message: &mut Message) {
        self.tools.dedup();
        if let [Some(tool)] = self.tools[..] {
            message.tool = Some(tool.into());
        }
        if !self.errors.is_empty() {
            message.error = Some(self.errors.join("\n"));
        }
        self.tools.clear();
        self.errors.clear();
    }
}

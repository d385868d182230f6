//! The request side of each provider's API.

use crate::evidence::{Digest, Fields, Message, Response, Setting, json};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Completions,
    Responses,
    Anthropic,
    Gemini,
    OllamaChat,
    OllamaGenerate,
}

/// Which layer a member of a request's body belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Messages,
    Model,
    Decoding,
    /// It changes how the answer is delivered or billed, and not the answer.
    Transport,
}

impl Part {
    pub fn of(member: &str) -> Self {
        match member {
            "messages" | "prompt" | "suffix" | "input" | "instructions" | "system" | "contents"
            | "systemInstruction" | "system_instruction" | "images" => Self::Messages,
            "tools"
            | "tool_choice"
            | "toolConfig"
            | "functions"
            | "context"
            | "previous_response_id"
            | "conversation" => Self::Messages,
            "model" | "provider" | "models" => Self::Model,
            "stream" | "stream_options" | "user" | "metadata" | "store" | "keep_alive" | "safety_identifier"
            | "prompt_cache_key" => Self::Transport,
            _ => Self::Decoding,
        }
    }
}

impl Dialect {
    /// None for a path that asks no model anything.
    pub fn of(path: &str) -> Option<Self> {
        let path = path.split('?').next().unwrap_or_default().trim_end_matches('/');
        let all =
            [Self::Chat, Self::Completions, Self::Responses, Self::Anthropic, Self::OllamaChat, Self::OllamaGenerate];
        let is_gemini = path.ends_with(":generateContent") || path.ends_with(":streamGenerateContent");
        all.into_iter()
            .find(|dialect| path.ends_with(dialect.ending()) && !path.contains("/threads/"))
            .or(is_gemini.then_some(Self::Gemini))
    }

    /// How the dialect's path ends.
    pub fn ending(self) -> &'static str {
        [
            "/chat/completions",
            "/completions",
            "/responses",
            "/messages",
            ":generateContent",
            "/api/chat",
            "/api/generate",
        ][self as usize]
    }

    /// Fills in what was asked: the messages or prompt, and the settings that were sent.
    pub fn read_request(self, path: &str, body: &Value, response: &mut Response) {
        let system = ["system", "instructions", "systemInstruction", "system_instruction"]
            .iter()
            .find_map(|key| body.get(key).filter(|text| !text.is_null()));
        response.messages.extend(system.map(|system| Message::new("system", text_of(system))));
        match ["messages", "contents", "input", "prompt"].iter().find_map(|key| body.get(key)).unwrap_or(&Value::Null) {
            prompt if self == Self::Completions => {
                response.prompt = Some(
                    json::text(
                        prompt.get(0).filter(|only| only.is_string() && prompt.get(1).is_none()).unwrap_or(prompt),
                    )
                    .into(),
                )
            }
            Value::Array(turns) => response.messages.extend(turns.iter().map(turn)),
            text => response.messages.push(Message::new("user", text_of(text))),
        }
        let in_path = || Some(path.split_once("/models/")?.1.split(':').next()?.into());
        let observed = &mut response.observed;
        observed
            .extend(body.get("model").cloned().or_else(in_path).map(|model| ("model.id".into(), Setting::from(model))));
        observed.extend(body.get("provider").map(|routing| ("model.routing".into(), routing.clone().into())));
        let tools = ["tools", "functions"].iter().find_map(|key| body.get(key).filter(|tools| tools.get(0).is_some()));
        observed.insert(
            "messages.tool_schemas".into(),
            tools.map_or(json!([]), |tools| Digest::of_value(tools).short().into()).into(),
        );
        let decoding = decoding(body);
        // A setting that is left out means the server's default, so which ones are sent is itself a setting.
        observed.insert("decoding.sent".into(), Value::from_iter(decoding.keys().cloned()).into());
        observed.extend(decoding.into_iter().map(|(name, value)| (format!("decoding.{name}"), value.into())));
    }

    /// The state on the server that a request leans on, and that a replay cannot bring back.
    pub fn server_state(body: &Value) -> Option<&'static str> {
        let members = [
            "previous_response_id",
            "conversation",
            "container",
            "cachedContent",
            "previous_interaction_id",
            "background",
        ];
        members.into_iter().find(|key| !matches!(body[key], Value::Null | Value::Bool(false))).or_else(|| {
            let is_hosted =
                |tool: &Value| tool["type"].as_str().is_some_and(|kind| !["function", "custom"].contains(&kind));
            let text = body.to_string();
            let inner = ["\"file_id\"", "\"encrypted_content\"", "\"thoughtSignature\"", "\"fileUri\""]
                .into_iter()
                .find(|key| text.contains(key));
            inner.or(body["tools"]
                .as_array()
                .is_some_and(|tools| tools.iter().any(is_hosted))
                .then_some("a hosted tool"))
        })
    }
}

/// The decoding settings of a request, under the names that manifests use.
fn decoding(body: &Value) -> Fields {
    let members = body.as_object().into_iter().flatten().filter(|(key, _)| Part::of(key) == Part::Decoding);
    let flat = members.flat_map(|(key, value)| {
        match value.as_object().filter(|_| ["options", "generationConfig", "generation_config"].contains(&key.as_str()))
        {
            Some(inner) => inner.iter().collect(),
            None => vec![(key, value)],
        }
    });
    let name = |key: &'_ str| match key {
        "max_completion_tokens" | "max_output_tokens" | "maxOutputTokens" | "num_predict" | "n_predict" => {
            "max_tokens".into()
        }
        "stop_sequences" | "stopSequences" => "stop".into(),
        "topP" => "top_p".into(),
        "topK" => "top_k".into(),
        other => other.to_owned(),
    };
    flat.filter(|(_, value)| !value.is_null()).map(|(key, value)| (name(key), value.clone())).collect()
}

fn turn(turn: &Value) -> Message {
    let role = turn["role"].as_str().map_or(if turn.get("parts").is_some() { "user" } else { "tool" }, |role| {
        if role == "model" { "assistant" } else { role }
    });
    let content =
        if turn.get("role").is_some() || turn.get("parts").is_some() { text_of(turn) } else { turn.to_string() };
    let call = |call: &Value| json!({"name": call["function"]["name"], "arguments": call["function"]["arguments"]});
    Message {
        tool_calls: turn["tool_calls"].as_array().map(|calls| calls.iter().map(call).collect()),
        ..Message::new(role, content)
    }
}

/// The text in any of the providers' ways to nest it. A part that is no text stands as its digest.
fn text_of(content: &Value) -> String {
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

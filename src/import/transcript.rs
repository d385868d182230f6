//! What several importers need in order to tell a trial as a transcript.

use crate::evidence::{Setting, SettingMap};
use serde::Deserialize;
use serde_json::Value;

/// The thinking that a model wrote into its own output, ahead of the answer. A chat template may have opened the block.
pub fn inline_reasoning(output: &str) -> Option<String> {
    let opened = output.trim_start().strip_prefix("<think>");
    let text = opened.unwrap_or(output);
    let thought = match memchr::memmem::find(text.as_bytes(), b"</think>") {
        Some(end) => &text[..end],
        // The token limit came before the answer did.
        None => opened?,
    };
    unless_blank(thought.trim())
}

pub fn unless_blank(text: &str) -> Option<String> {
    (!text.trim().is_empty()).then(|| text.into())
}

/// The decoding settings in a judge's configuration. The rest of it may hold keys and addresses, and is left out.
#[derive(Deserialize)]
pub struct JudgeConfig {
    temperature: Option<Value>,
    top_p: Option<Value>,
    top_k: Option<Value>,
    seed: Option<Value>,
    max_tokens: Option<Value>,
    max_completion_tokens: Option<Value>,
    frequency_penalty: Option<Value>,
    presence_penalty: Option<Value>,
    reasoning_effort: Option<Value>,
    reasoning_tokens: Option<Value>,
    stop: Option<Value>,
    stop_seqs: Option<Value>,
}

impl JudgeConfig {
    pub fn settings(&self) -> SettingMap {
        let mut settings = SettingMap::new();
        for (name, value) in [
            ("temperature", &self.temperature),
            ("top_p", &self.top_p),
            ("top_k", &self.top_k),
            ("seed", &self.seed),
            ("max_tokens", &self.max_tokens),
            ("max_tokens", &self.max_completion_tokens),
            ("frequency_penalty", &self.frequency_penalty),
            ("presence_penalty", &self.presence_penalty),
            ("reasoning_effort", &self.reasoning_effort),
            ("reasoning_tokens", &self.reasoning_tokens),
            ("stop", &self.stop),
            ("stop", &self.stop_seqs),
        ] {
            if let Some(value) = value {
                settings.insert(name.into(), Setting::from(value.clone()));
            }
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_think_block_is_reasoning() {
        for (output, reasoning) in [
            ("<think>\n2 + 2\n</think>\n4", Some("2 + 2")),
            ("2 + 2</think>4", Some("2 + 2")),
            (" <think>2 +", Some("2 +")),
            ("<think>\n\n</think>4", None),
            ("I think <think> is a tag", None),
        ] {
            assert_eq!(inline_reasoning(output).as_deref(), reasoning, "{output}");
        }
    }
}

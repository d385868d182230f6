//! The calls to judges behind a row's model-graded assertions.

use super::split_provider;
use crate::evidence::{Judgment, Message, Usage, json};
use crate::import::transcript::JudgeConfig;
use serde::Deserialize;
use serde_json::Value;

/// How the types of assertions that ask a model begin.
const JUDGED: [&str; 7] =
    ["llm-rubric", "g-eval", "factuality", "model-graded-", "answer-relevance", "context-", "select-best"];

/// The result of one assertion.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    assertion: Value,
    reason: Value,
    tokens_used: Value,
    metadata: Value,
    pub pass: Value,
    pub score: Value,
}

impl Component {
    /// Whether it is a rating that someone gave in promptfoo's viewer.
    pub fn is_by_hand(&self) -> bool {
        self.assertion["type"] == "human"
    }

    pub fn is_judged(&self) -> bool {
        let kind = self.assertion["type"].as_str().unwrap_or_default();
        JUDGED.iter().any(|start| kind.trim_start_matches("not-").starts_with(start))
    }

    /// The named score that the assertion feeds.
    pub fn metric(&self) -> Option<&str> {
        self.assertion["metric"].as_str()
    }

    /// `default_provider` judges unless the assertion names its own.
    pub fn judgment(&self, default_provider: &Value) -> Box<Judgment> {
        let provider = self.assertion.get("provider").filter(|own| !own.is_null()).unwrap_or(default_provider);
        let provider = provider.get("text").unwrap_or(provider);
        let mut judgment = Box::<Judgment>::default();
        if let Some(id) = provider.get("id").unwrap_or(provider).as_str() {
            let (_, model) = split_provider(id);
            // A provider that is an address or a file names no model.
            if !model.contains("://") {
                judgment.model = Some(model.into());
            }
        }
        if provider["config"].is_object()
            && let Ok(config) = json::typed::<JudgeConfig>(&provider["config"])
        {
            judgment.settings = config.settings();
        }
        if let Some(prompt) = self.metadata["renderedGradingPrompt"].as_str() {
            judgment.messages = json::parse(prompt.as_bytes()).unwrap_or_else(|_| vec![Message::new("user", prompt)]);
        }
        // promptfoo keeps only the reason that it parsed out of the reply.
        let mut reply = Message::new("assistant", self.reason.clone());
        let input_tokens = self.tokens_used["prompt"].as_u64();
        let output_tokens = self.tokens_used["completion"].as_u64();
        if input_tokens > Some(0) || output_tokens > Some(0) {
            reply.usage = Some(Box::new(Usage { input_tokens, output_tokens, reasoning_tokens: None }));
        }
        judgment.reply = Some(reply);
        judgment
    }
}

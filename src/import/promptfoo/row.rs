//! One row: a test, under one provider and one prompt.

use crate::evidence::{Digest, Grade, Message, Response, Usage, json};
use serde::Deserialize;
use serde_json::{Value, json};

/// What the `PROMPTFOO_STRIP_*` settings leave in place of the text. It must never compare as equal text.
const STRIPPED_PROMPT: &str = "[prompt stripped]";
const STRIPPED_OUTPUT: &str = "[output stripped]";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub test_idx: Option<u64>,
    prompt_idx: Option<usize>,
    #[serde(default)]
    provider: Value,
    prompt: Prompt,
    #[serde(default)]
    vars: Value,
    #[serde(default)]
    test_case: Test,
    response: Option<Reply>,
    success: bool,
    score: Option<f64>,
    named_scores: Option<std::collections::BTreeMap<String, Value>>,
    grading_result: Option<Grading>,
    /// 0 none, 1 an assertion, 2 an error.
    failure_reason: Option<u8>,
    error: Option<Value>,
    latency_ms: Option<f64>,
    cost: Option<f64>,
}

#[derive(Deserialize)]
struct Prompt {
    #[serde(default)]
    raw: Value,
    label: Option<String>,
    display: Option<String>,
}

#[derive(Deserialize, Default)]
struct Test {
    description: Option<String>,
    assert: Option<Vec<Value>>,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct Reply {
    output: Option<Value>,
    error: Option<Value>,
    cached: Option<bool>,
    finish_reason: Option<String>,
    token_usage: Option<Tokens>,
}

#[derive(Deserialize, Default)]
struct Tokens {
    prompt: Option<u64>,
    completion: Option<u64>,
    cached: Option<u64>,
}

#[derive(Deserialize)]
struct Grading {
    reason: Option<Value>,
}

/// A column of promptfoo's table.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct System {
    pub index: Option<usize>,
    pub provider: Provider,
    /// The prompt's label, which by default is its template.
    pub prompt: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider {
    pub id: Option<String>,
    label: Option<String>,
}

impl Provider {
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref().filter(|label| !label.is_empty())
    }

    pub fn name(&self) -> Option<&str> {
        self.label().or(self.id.as_deref())
    }
}

impl Row {
    pub fn system(&self) -> System {
        let [id, label] = ["id", "label"].map(|key| self.provider[key].as_str().map(str::to_owned));
        // An index is enough, and a label can differ by row when a function makes the prompt.
        let prompt = self.prompt.label.as_ref().or(self.prompt.display.as_ref()).filter(|_| self.prompt_idx.is_none());
        System { index: self.prompt_idx, provider: Provider { id, label }, prompt: prompt.cloned().unwrap_or_default() }
    }

    pub fn provider_config(&self) -> Value {
        let config = json::to_vec(&self.provider["config"]);
        json::value(&crate::privacy::scrub(&config, crate::privacy::Scope::Settings)).unwrap_or_default()
    }

    /// Equal for the repeats of one test.
    pub fn test(&self) -> Digest {
        let has_vars = self.vars.as_object().is_some_and(|vars| !vars.is_empty());
        let content = match () {
            () if has_vars => &self.vars,
            () if self.prompt.raw == STRIPPED_PROMPT => &self.test_idx.into(),
            () => &self.prompt.raw,
        };
        Digest::of_value(&json!([content, self.test_case.description, self.test_case.assert]))
    }

    pub fn into_trial(self, task: &str, case: u64, trial: u32) -> (Response, Vec<Grade>) {
        let (reply, assertions) = (self.response.unwrap_or_default(), self.test_case.assert.unwrap_or_default());
        let tokens = reply.token_usage.unwrap_or_default();
        // Old files show a cached answer only by its token counts.
        let cached = reply.cached.unwrap_or(tokens.cached > Some(0) && tokens.completion.unwrap_or(0) == 0);
        let expected: Vec<_> = assertions.iter().filter_map(|assertion| assertion.get("value")).collect();
        let mut response = Response {
            trial,
            position: Some(case),
            native_id: self.test_case.description,
            document: Some(self.vars).filter(|vars| vars.as_object().is_some_and(|vars| !vars.is_empty())),
            target: match &expected[..] {
                [] => None,
                [only] => Some(json::text(only).into()),
                many => Some(json!(many).to_string()),
            },
            output: reply.output.map(json::into_text),
            finish: reply.finish_reason,
            cached,
            usage: Usage { input_tokens: tokens.prompt, output_tokens: tokens.completion, ..Usage::default() },
            latency_ms: self.latency_ms,
            cost: self.cost,
            ..Response::new(task, case.to_string())
        };
        let turns = self.prompt.raw.as_str().and_then(|raw| json::parse::<Vec<Message>>(raw.as_bytes()).ok());
        if self.prompt.raw != STRIPPED_PROMPT {
            response.messages = turns.unwrap_or_else(|| vec![Message::new("user", self.prompt.raw)]);
        }
        let kinds: Vec<_> = assertions.iter().filter_map(|assertion| assertion["type"].as_str()).collect();
        response.observe("evaluator.assertions", (!kinds.is_empty()).then(|| kinds.join("+")));
        // `error` also holds the reason for a plain failed assertion.
        let is_error =
            self.failure_reason.map_or(reply.error.is_some() || response.output.is_none(), |reason| reason == 2);
        if let Some(error) = reply.error.or(self.error).filter(|_| is_error) {
            response.fail(json::into_text(error));
        }
        response.output.take_if(|output| output == STRIPPED_OUTPUT);
        let reason = self.grading_result.and_then(|grading| grading.reason).map(json::into_text);
        let mut grades = vec![Grade { reason, ..response.grade("pass", Some(f64::from(self.success))) }];
        grades.extend(self.score.map(|score| response.grade("score", Some(score))));
        let named = self.named_scores.into_iter().flatten().filter(|(name, _)| name != "pass" && name != "score");
        grades.extend(named.map(|(name, score)| response.grade(&name, json::number(&score))));
        (response, grades)
    }
}

//! One row: a test, under one provider and one prompt.

use super::judge::Component;
use crate::evidence::{Digest, Grade, Message, Response, Usage, json};
use crate::import::transcript::{inline_reasoning, unless_blank};
use serde::Deserialize;
use serde_json::{Value, json};

/// What the `PROMPTFOO_STRIP_*` settings leave in place of the text. It must never compare as equal text.
const RATED_BY_HAND: &str = "Manual result (overrides all other grading results)";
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
    #[serde(default)]
    options: Value,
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
#[serde(rename_all = "camelCase")]
struct Grading {
    reason: Option<Value>,
    component_results: Option<Vec<Option<Component>>>,
}

impl Grading {
    /// A rating in the viewer overwrites the row. What it replaced is what promptfoo restores when it is cleared.
    fn mark_edits(&self, grades: &mut [Grade]) {
        let components = self.component_results.iter().flatten().flatten();
        let (by_hand, graded): (Vec<_>, Vec<_>) = components.partition(|component| component.is_by_hand());
        if by_hand.is_empty() && self.reason.as_ref().is_none_or(|reason| reason != RATED_BY_HAND) {
            return;
        }
        let scores: Vec<_> = graded.iter().filter_map(|component| component.score.as_f64()).collect();
        for grade in grades {
            let earlier = match grade.metric.as_str() {
                "pass" => f64::from(graded.iter().all(|component| component.pass == true)),
                "score" if !scores.is_empty() => scores.iter().sum::<f64>() / scores.len() as f64,
                _ => continue,
            };
            // With no assertion, the rating is all the grading that there was.
            if grade.score != Some(earlier) || graded.is_empty() {
                grade.edited_from = Some(earlier);
            }
        }
    }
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
        let id = self.provider["id"].as_str().map(str::to_owned);
        let label = self.provider["label"].as_str().map(str::to_owned);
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
        let content = if self.has_vars() {
            &self.vars
        } else if self.prompt.raw == STRIPPED_PROMPT {
            &self.test_idx.into()
        } else {
            &self.prompt.raw
        };
        Digest::of_value(&json!([content, self.test_case.description, self.test_case.assert]))
    }

    fn has_vars(&self) -> bool {
        self.vars.as_object().is_some_and(|vars| !vars.is_empty())
    }

    /// `default_judge` is the provider that the configuration gives to tests that name none.
    pub fn into_trial(mut self, task: &str, case: u64, trial: u32, default_judge: &Value) -> (Response, Vec<Grade>) {
        let mut response = Response {
            trial,
            position: Some(case),
            latency_ms: self.latency_ms,
            cost: self.cost,
            ..Response::new(task, case.to_string())
        };
        self.move_question(&mut response);
        self.move_answer(&mut response);
        let grades = self.into_grades(&response, default_judge);
        (response, grades)
    }

    fn move_question(&mut self, response: &mut Response) {
        response.native_id = self.test_case.description.take();
        if self.has_vars() {
            response.document = Some(self.vars.take());
        }
        let prompt = self.prompt.raw.take();
        if prompt != STRIPPED_PROMPT {
            let turns = prompt.as_str().and_then(|raw| json::parse::<Vec<Message>>(raw.as_bytes()).ok());
            response.messages = turns.unwrap_or_else(|| vec![Message::new("user", prompt)]);
        }
        let assertions = self.test_case.assert.as_deref().unwrap_or_default();
        let expected: Vec<_> = assertions.iter().filter_map(|assertion| assertion.get("value")).collect();
        response.target = match &expected[..] {
            [] => None,
            [only] => Some(json::text(only).into()),
            many => Some(json!(many).to_string()),
        };
        let kinds: Vec<_> = assertions.iter().filter_map(|assertion| assertion["type"].as_str()).collect();
        if !kinds.is_empty() {
            response.observe("evaluator.assertions", kinds.join("+"));
        }
    }

    fn move_answer(&mut self, response: &mut Response) {
        let reply = self.response.take().unwrap_or_default();
        let tokens = reply.token_usage.unwrap_or_default();
        // Old files show a cached answer only by its token counts.
        response.cached = reply.cached.unwrap_or(tokens.cached > Some(0) && tokens.completion.unwrap_or(0) == 0);
        response.usage = Usage { input_tokens: tokens.prompt, output_tokens: tokens.completion, ..Usage::default() };
        response.finish = reply.finish_reason;
        // `error` also holds the reason for a plain failed assertion.
        let is_error = match self.failure_reason {
            Some(reason) => reason == 2,
            None => reply.error.is_some() || reply.output.is_none(),
        };
        if is_error && let Some(error) = reply.error.or(self.error.take()) {
            response.fail(json::into_text(error));
        }
        response.output = reply.output.map(json::into_text).filter(|output| output != STRIPPED_OUTPUT);
        response.reasoning = response.output.as_deref().and_then(reasoning);
    }

    fn into_grades(self, response: &Response, default_judge: &Value) -> Vec<Grade> {
        let mut grades = vec![response.grade("pass", Some(f64::from(self.success)))];
        if self.score.is_some() {
            grades.push(response.grade("score", self.score));
        }
        for (name, score) in self.named_scores.unwrap_or_default() {
            if name != "pass" && name != "score" {
                grades.push(response.grade(&name, json::number(&score)));
            }
        }
        let Some(grading) = self.grading_result else { return grades };
        grading.mark_edits(&mut grades);
        grades[0].reason = grading.reason.map(json::into_text);
        let judge = self.test_case.options.get("provider").unwrap_or(default_judge);
        // A judge goes with the named score that it feeds, or else with `pass`. Of several, the first does.
        for component in grading.component_results.iter().flatten().flatten().filter(|each| each.is_judged()) {
            let place = grades.iter().position(|grade| Some(&*grade.metric) == component.metric()).unwrap_or(0);
            grades[place].judge.get_or_insert_with(|| component.judgment(judge));
        }
        grades
    }
}

/// promptfoo writes a provider's reasoning ahead of the output, with a blank line between. Where there are several
/// blank lines, only the signature that some providers add shows where it ends.
fn reasoning(output: &str) -> Option<String> {
    let Some(rest) = output.strip_prefix("Thinking: ") else { return inline_reasoning(output) };
    if let Some((thought, _)) = rest.split_once("\nSignature: ") {
        return unless_blank(thought);
    }
    let (thought, answer) = rest.split_once("\n\n")?;
    if answer.trim().contains("\n\n") { None } else { unless_blank(thought) }
}

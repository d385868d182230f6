//! One task's predictions, each joined to the requests behind it.

use super::{Scores, Task, flat};
use crate::error::Result;
use crate::evidence::{Fields, Grade, Response, json};
use crate::import::emitter::RunEmitter;
use crate::import::lookup::Lookup;
use crate::import::read;
use crate::import::transcript::inline_reasoning;
use crate::import::values::members;
use crate::privacy::Scope;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Deserialize)]
struct Id {
    doc_id: u64,
}

#[derive(Deserialize)]
struct Prediction {
    doc_id: u64,
    native_id: Option<Value>,
    label: Option<Value>,
    #[serde(default)]
    model_output: Vec<Output>,
    #[serde(default)]
    instance_metrics: Scores,
}

#[derive(Deserialize)]
struct Output {
    #[serde(default)]
    text: Value,
    #[serde(default)]
    extracted_answer: Value,
    #[serde(default)]
    sum_logits: Value,
    num_tokens: Option<u64>,
    #[serde(default)]
    scoring_errors: Value,
}

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    request_type: String,
    doc: Option<Value>,
    request: Request,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Request {
    context: Value,
    continuations: Option<Vec<String>>,
    generation_kwargs: Option<Fields>,
}

/// Returns on how many cases a scorer crashed.
pub(super) fn emit(task: &Task, emitter: &mut RunEmitter) -> Result<u64> {
    let Some(predictions) = &task.predictions else { return Ok(0) };
    let requests = match &task.requests {
        Some(path) => Some(Lookup::of(path, |id: Id| id.doc_id.to_string())?),
        None => None,
    };
    let reported: Vec<_> = flat(&task.entry.metrics).map(|(metric, _)| metric).collect();
    let mut crashed = 0;
    read::each_line(predictions, |row: Prediction, raw| {
        let (asked, mut pieces) = match &requests {
            Some(requests) => requests.get::<Asked>(&row.doc_id.to_string(), Scope::Content)?,
            None => Default::default(),
        };
        pieces.push(raw);
        if row.model_output.iter().any(|output| members(&output.scoring_errors).next().is_some()) {
            crashed += 1;
        }
        let is_likelihood = asked.iter().any(|asked| asked.request_type.starts_with("loglikelihood"));
        let mut response = row.response(&task.name, is_likelihood);
        for request in asked {
            request.add_to(&mut response);
        }
        let grades = row.grades(&response, &reported, is_likelihood);
        emitter.trial(response, grades, &pieces)
    })?;
    Ok(crashed)
}

impl Prediction {
    fn response(&self, task: &str, is_likelihood: bool) -> Response {
        let native_id = self.native_id.as_ref().map(|id| json::text(id).into_owned());
        let mut response = Response {
            position: Some(self.doc_id),
            native_id: native_id.filter(|id| *id != format!("doc_{}", self.doc_id)),
            target: self.label.as_ref().map(|label| json::text(label).into_owned()),
            ..Response::new(task, self.doc_id.to_string())
        };
        match &self.model_output[..] {
            [] => {}
            options if is_likelihood => {
                response.output =
                    Some(options.iter().map(|each| each.sum_logits.clone()).collect::<Value>().to_string());
                response.likelihoods = options.iter().map(|each| json::number(&each.sum_logits)).collect();
            }
            [only] => {
                response.output = Some(json::text(&only.text).into_owned());
                response.reasoning = only.text.as_str().and_then(inline_reasoning);
            }
            many => response.output = Some(many.iter().map(|each| each.text.clone()).collect::<Value>().to_string()),
        }
        if !is_likelihood {
            response.usage.output_tokens = self.model_output.iter().map(|output| output.num_tokens).sum();
        }
        response
    }

    fn grades(&self, response: &Response, reported: &[String], is_likelihood: bool) -> Vec<Grade> {
        let scores: BTreeMap<_, _> = flat(&self.instance_metrics).collect();
        let mut grades = Vec::new();
        for metric in reported {
            // Older files hold a case's accuracy only under its scorer's own name.
            let under_scorer = || scores.get(&format!("{0}:{0}", metric.strip_prefix("accuracy:")?));
            let Some(&score) = scores.get(metric).or_else(under_scorer) else { continue };
            let mut grade = response.grade(metric, score);
            if let Some(output) = self.model_output.first()
                && !is_likelihood
            {
                match &output.extracted_answer {
                    Value::Null => grade.unparsed = score == Some(0.0),
                    answer => grade.extracted = Some(json::text(answer).into_owned()),
                }
            }
            grades.push(grade);
        }
        grades
    }
}

impl Asked {
    fn add_to(self, response: &mut Response) {
        response.input = self.doc.as_ref().and_then(|doc| doc["query"].as_str()).map(Into::into);
        response.document = self.doc;
        response.set_prompt(self.request.context);
        response.continuations.extend(self.request.continuations.unwrap_or_default());
        for (name, value) in self.request.generation_kwargs.unwrap_or_default() {
            let name = if name == "max_gen_toks" { "max_tokens" } else { &name };
            response.observe(&format!("decoding.{name}"), value);
        }
    }
}

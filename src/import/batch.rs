//! OpenAI-style batch files: the answers, joined by `custom_id` to the requests and the errors beside them.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, File, Files};
use super::lookup::Lookup;
use crate::dialect::Dialect;
use crate::error::{Error, Result};
use crate::evidence::{Body, Call, Detail, Manifest, Response, Sink, Summary, json};
use crate::privacy::Scope;
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

const TASK: &str = "batch";

#[derive(Deserialize)]
struct Id {
    custom_id: String,
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    url: String,
    body: Value,
}

#[derive(Deserialize)]
struct Answer {
    response: Option<Envelope>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Envelope {
    status_code: Option<u16>,
    #[serde(default)]
    body: Value,
}

fn holds_requests(file: &File) -> bool {
    file.has(&["custom_id", "body"])
}

fn holds_answers(file: &File) -> bool {
    file.has(&["custom_id", "response"]) && file.mentions("\"status_code\"")
        || file.has(&["custom_id", "response", "error"])
}

/// The part of a name that a batch's files share.
fn stem(file: &File) -> String {
    let roles = ["input", "output", "requests", "request", "results", "result", "responses", "errors", "error"];
    roles.iter().fold(file.name().to_lowercase(), |name, role| name.replace(role, ""))
}

pub fn find(files: &mut Files) -> Result<Vec<HarnessRun>> {
    let mut logs = Vec::new();
    let claimed = files.claim(|file| holds_answers(file) || holds_requests(file));
    for (folder, own) in files::split(claimed, |file| file.folder().to_owned()) {
        if let Some(file) = own.iter().find(|file| file.is_named && holds_requests(file)) {
            return Err(Error::input(format!("{}: a batch's requests, with no answers", file.path.display()))
                .hint("name the batch's output file; the requests beside it are read too"));
        }
        let beside = files::list_with_extension(&folder, "jsonl")?;
        let beside = beside.into_iter().map(|path| File::open(path, false)).collect::<Result<Vec<_>>>()?;
        for output in own.iter().filter(|file| holds_answers(file)) {
            // Errors are read with their output file, and are a run of their own only if there is none.
            let is_its_output = |file: &File| holds_answers(file) && !holds_errors(file) && are_twins(file, output);
            if !(holds_errors(output) && own.iter().any(is_its_output)) {
                logs.push(log(output, &beside));
            }
        }
    }
    Ok(logs)
}

fn holds_errors(file: &File) -> bool {
    holds_answers(file) && file.name().to_lowercase().contains("error")
}

fn are_twins(one: &File, other: &File) -> bool {
    stem(one) == stem(other) && one.name() != other.name()
}

fn log(output: &File, beside: &[File]) -> HarnessRun {
    let requests: Vec<_> = beside.iter().filter(|file| holds_requests(file)).collect();
    let input = match requests[..] {
        [only] => Some(only),
        _ => requests.into_iter().find(|file| are_twins(file, output)),
    };
    let input = input.map(|file| file.path.clone());
    let mut answers = vec![output.path.clone()];
    answers.extend(
        beside.iter().filter(|file| holds_errors(file) && are_twins(file, output)).map(|file| file.path.clone()),
    );
    let sources = answers.iter().chain(&input).cloned().collect();
    HarnessRun::new("openai-batch", &output.path, sources, move |want, sink| {
        emit(input.as_deref(), &answers, want, sink)
    })
}

fn emit(input: Option<&Path>, answers: &[PathBuf], want: Detail, sink: &mut Sink) -> Result<()> {
    let by_id = |path: &Path| Lookup::of(path, |id: Id| id.custom_id);
    let requests = input.map(by_id).transpose()?;
    let answers = answers.iter().map(|path| by_id(path)).collect::<Result<Vec<_>>>()?;
    let mut manifest = Manifest { format: "openai-batch".into(), ..Manifest::default() };
    if let Some(requests) = &requests {
        manifest.plan.set_size(TASK, requests.keys.len() as u64);
    }
    let mut emitter = RunEmitter::open(manifest, &[], want, sink);
    let ids: IndexSet<_> = requests.iter().chain(&answers).flat_map(|file| &file.keys).collect();
    for id in ids {
        let Some(file) = answers.iter().find(|file| file.has(id)) else { continue };
        let (asked, mut pieces) = match &requests {
            Some(requests) => requests.get::<Request>(id, Scope::Content)?,
            None => Default::default(),
        };
        let (answers, lines) = file.get::<Answer>(id, Scope::Content)?;
        for (trial, (answer, line)) in (1..).zip(answers.into_iter().zip(lines)) {
            pieces.push(line);
            let response = Response { trial, ..Response::new(TASK, crate::privacy::scrub_str(id)) };
            emitter.trial(exchange(response, asked.first(), answer), Vec::new(), &pieces)?;
            pieces.clear();
        }
    }
    emitter.close(Summary::default())
}

fn exchange(mut response: Response, request: Option<&Request>, answer: Answer) -> Response {
    let is_response = answer.response.as_ref().is_some_and(|envelope| envelope.body["object"] == "response");
    let guess = if is_response { "/responses" } else { "/chat/completions" };
    let Some(dialect) = Dialect::of(request.map_or(guess, |request| &request.url)).or(Dialect::of(guess)) else {
        return response;
    };
    if let Some(request) = request {
        dialect.read_request(&request.url, &request.body, &mut response);
    }
    match answer.response {
        Some(Envelope { status_code, body }) => {
            let call =
                Call { status: status_code.or(Some(200)), response: Body::Text(body.to_string()), ..Call::default() };
            dialect.read_answer(&call, &mut response);
            response.latency_ms = None;
        }
        None => response.fail(answer.error.map_or("no response".into(), json::into_text)),
    }
    response
}

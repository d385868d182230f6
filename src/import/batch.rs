//! OpenAI-style batch files: the answers, joined by `custom_id` to the requests and the errors beside them.

use super::HarnessRun;
use super::emitter::RunEmitter;
use super::files::{self, File, Files};
use super::lookup::Lookup;
use crate::error::{Error, Result};
use crate::evidence::{Body, Call, Detail, Manifest, Response, Sink, Summary, json};
use crate::privacy::Scope;
use crate::wire::Dialect;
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
    let (mut logs, own) = (Vec::new(), files.claim(|file| holds_answers(file) || holds_requests(file)));
    for (folder, own) in files::split(own, |file| file.folder().to_owned()) {
        let beside =
            files::list(&folder)?.into_iter().filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
        let beside = beside.map(|path| File::open(path, false)).collect::<Result<Vec<_>>>()?;
        let is_errors = |file: &File| holds_answers(file) && file.name().to_lowercase().contains("error");
        let requests: Vec<_> = beside.iter().filter(|file| holds_requests(file)).collect();
        let has_output = |errors: &File| {
            own.iter().any(|file| holds_answers(file) && !is_errors(file) && stem(file) == stem(errors))
        };
        for output in own.iter().filter(|file| holds_answers(file) && !(is_errors(file) && has_output(file))) {
            let is_twin = |file: &&File| stem(file) == stem(output) && file.name() != output.name();
            let input =
                requests.iter().copied().find(is_twin).or(requests.first().copied().filter(|_| requests.len() == 1));
            let input = input.map(|file| file.path.clone());
            let errors = beside.iter().filter(is_twin).filter(|file| is_errors(file));
            let answers: Vec<_> = std::iter::once(output).chain(errors).map(|file| file.path.clone()).collect();
            let sources = answers.iter().chain(&input).cloned().collect();
            logs.push(HarnessRun::new("openai-batch", &output.path, sources, move |want, sink| {
                tell(input.as_deref(), &answers, want, sink)
            }));
        }
        if let Some(file) = own.iter().find(|file| file.is_named && holds_requests(file)) {
            return Err(Error::input(format!("{}: a batch's requests, with no answers", file.path.display()))
                .hint("name the batch's output file; the requests beside it are read too"));
        }
    }
    Ok(logs)
}

fn tell(input: Option<&Path>, answers: &[PathBuf], want: Detail, sink: &mut Sink) -> Result<()> {
    let by_id = |path: &Path| Lookup::of(path, |id: Id| id.custom_id);
    let (requests, answers) =
        (input.map(by_id).transpose()?, answers.iter().map(|path| by_id(path)).collect::<Result<Vec<_>>>()?);
    let mut manifest = Manifest { format: "openai-batch".into(), ..Manifest::default() };
    requests.iter().for_each(|requests| manifest.plan.set_size(TASK, requests.keys.len() as u64));
    let (mut teller, mut told) = (RunEmitter::open(manifest, &[], want, sink), std::collections::HashSet::new());
    let ids = requests.iter().chain(&answers).flat_map(|file| &file.keys);
    for id in ids.filter(|id| told.insert(*id)) {
        let Some(file) = answers.iter().find(|file| file.has(id)) else { continue };
        let asked = requests.as_ref().map(|requests| requests.get::<Request>(id, Scope::Content)).transpose()?;
        let ((asked, mut pieces), (answers, lines)) =
            (asked.unwrap_or_default(), file.get::<Answer>(id, Scope::Content)?);
        for (trial, (answer, line)) in (1..).zip(answers.into_iter().zip(lines)) {
            pieces.push(line);
            let response = Response { trial, ..Response::new(TASK, crate::privacy::scrub_str(id)) };
            teller.trial(exchange(response, asked.first(), answer), Vec::new(), &std::mem::take(&mut pieces))?;
        }
    }
    teller.close(Summary::default())
}

fn exchange(mut response: Response, request: Option<&Request>, answer: Answer) -> Response {
    let is_response = answer.response.as_ref().is_some_and(|envelope| envelope.body["object"] == "response");
    let guess = if is_response { "/responses" } else { "/chat/completions" };
    let Some(dialect) = Dialect::of(request.map_or(guess, |request| &request.url)).or(Dialect::of(guess)) else {
        return response;
    };
    request.into_iter().for_each(|request| dialect.read_request(&request.url, &request.body, &mut response));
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

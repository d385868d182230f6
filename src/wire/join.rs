//! Ties recorded calls to the cases in a harness's log, by what was asked.

use super::call_log::{CallLog, NotedCall, conversation_keys, output_digest, prompt_key};
use super::judges::{self, Quotable};
use crate::error::Result;
use crate::evidence::{
    Defect, Detail, Event, Fields, Grade, Manifest, Response, SettingMap, Sink, Source, Status, Summary, Usage, json,
};
use crate::words::count;
use std::collections::{HashMap, HashSet};

/// Settings whose absence from a request contradicts a log that declares them.
const MUST_BE_SENT: [&str; 4] = ["temperature", "top_p", "max_tokens", "seed"];

/// A log whose responses say which calls made them, and what those calls sent.
pub struct Joined<'a> {
    log: &'a dyn Source,
    calls: Vec<NotedCall>,
    /// For each response, in order.
    ties: Vec<Ties>,
    endpoint: String,
}

/// The calls of one trial, as places among all calls.
#[derive(Default)]
struct Ties {
    answer: Option<usize>,
    /// Failed attempts, later turns, and the other options of a multiple-choice case.
    others: Vec<usize>,
    judges: Vec<usize>,
    /// The log says that a model answered, so there should be a call.
    is_expected: bool,
    /// The key of what the trial asked.
    key: Option<u64>,
}

/// The calls that no trial has taken yet, by the key of a conversation.
#[derive(Default)]
struct Waiting {
    /// Those that asked just this.
    asking: HashMap<u64, Vec<usize>>,
    /// Those that went on from it.
    continuing: HashMap<u64, Vec<usize>>,
}

impl Ties {
    fn all(&self) -> impl Iterator<Item = usize> {
        self.answer.iter().chain(&self.others).chain(&self.judges).copied()
    }
}

impl Waiting {
    fn new(calls: &[NotedCall]) -> Self {
        let mut waiting = Self::default();
        for (at, call) in calls.iter().enumerate() {
            for (turn, key) in call.keys.iter().enumerate() {
                let is_asked = call.is_batch || turn + 1 == call.keys.len();
                let by_key = if is_asked { &mut waiting.asking } else { &mut waiting.continuing };
                by_key.entry(*key).or_default().push(at);
            }
        }
        waiting
    }

    /// Takes the call that answered `response`, and the attempts that failed before it.
    fn take_for(&mut self, response: &Response, calls: &[NotedCall]) -> Ties {
        let prompt = response.prompt.as_deref().unwrap_or_default();
        let mut keys: Vec<_> =
            response.continuations.iter().map(|option| prompt_key(&format!("{prompt}{option}"))).collect();
        keys.extend(conversation_keys(response).pop());
        let output = output_digest(response);
        let has_answer = response.status != Status::Error;
        let mut ties =
            Ties { is_expected: has_answer && !response.cached, key: keys.last().copied(), ..Ties::default() };
        for key in keys {
            let Some(waiting) = self.asking.get_mut(&key) else { continue };
            let mut answer = None;
            if has_answer {
                let with_output = waiting.iter().position(|&at| !calls[at].has_failed && calls[at].output == output);
                let place = with_output.or_else(|| waiting.iter().position(|&at| !calls[at].has_failed));
                answer = place.map(|place| waiting.remove(place));
            }
            let failed_before = |at: &mut usize| calls[*at].has_failed && answer.is_none_or(|answer| *at < answer);
            ties.others.extend(ties.answer);
            ties.others.extend(waiting.extract_if(.., failed_before));
            ties.answer = answer;
        }
        ties
    }

    /// Takes every call that is left which asked this, or went on from it.
    fn take_rest(&mut self, key: u64) -> Vec<usize> {
        let mut rest = self.asking.remove(&key).unwrap_or_default();
        rest.extend(self.continuing.remove(&key).unwrap_or_default());
        rest
    }
}

impl<'a> Joined<'a> {
    pub fn new(log: &'a dyn Source, calls: CallLog, endpoint: String) -> Result<Self> {
        let calls = calls.calls;
        let mut waiting = Waiting::new(&calls);
        let mut ties = Vec::new();
        let mut quotable = Vec::new();
        log.stream(Detail::Parsed, &mut |items| {
            for item in items {
                if let Event::Response(response) = item.event {
                    ties.push(waiting.take_for(&response, &calls));
                    quotable.push(Quotable::of(&response));
                }
            }
            Ok(())
        })?;
        let mut tied: HashSet<usize> = ties.iter().flat_map(Ties::all).collect();
        for own in &mut ties {
            let Some(key) = own.key else { continue };
            for call in waiting.take_rest(key) {
                if tied.insert(call) {
                    own.others.push(call);
                }
            }
        }
        let untied: Vec<_> = (0..calls.len()).filter(|call| !tied.contains(call)).collect();
        for (own, judges) in ties.iter_mut().zip(judges::find_judges(&calls, &untied, &quotable)) {
            own.judges = judges;
        }
        Ok(Self { log, calls, ties, endpoint })
    }

    /// The settings sent in the calls that answered cases. Judge calls may use others.
    pub fn answers(&self) -> impl Iterator<Item = &SettingMap> {
        self.ties.iter().filter_map(|ties| ties.answer).map(|at| &self.calls[at].observed)
    }

    fn defect(&self) -> Option<Defect> {
        let tied: HashSet<_> = self.ties.iter().flat_map(Ties::all).collect();
        let untied = self.calls.len() - tied.len();
        let uncalled = self.ties.iter().filter(|ties| ties.is_expected && ties.answer.is_none()).count();
        let trials = count(uncalled, "trial");
        if untied > 0 {
            Some(Defect::Note(format!("{} could be tied to no case, and {trials} to no call", count(untied, "call"))))
        } else if uncalled > 0 {
            Some(Defect::Execution(format!(
                "{trials} had no recorded call: the harness used a cache or another endpoint"
            )))
        } else {
            None
        }
    }

    /// The log knows only the proxy's address, whose port means nothing.
    fn set_endpoint(&self, manifest: &mut Manifest) {
        for task in manifest.tasks.values_mut() {
            task.settings.circumstances.remove("endpoint");
        }
        manifest.settings.set_circumstance("endpoint", self.endpoint.as_str());
    }

    /// `declared` holds the decoding settings that the log gives for the response's task.
    fn enrich(&self, response: &mut Response, ties: &Ties, declared: &SettingMap) {
        response.calls = ties.all().map(|at| self.calls[at].id.clone()).collect();
        let failures = ties.others.iter().filter(|&&at| self.calls[at].has_failed).count();
        response.retries = response.retries.max(failures as u32);
        if let Some(model) = ties.judges.iter().find_map(|&at| self.calls[at].observed.get("model.served")) {
            response.observed.entry("evaluator.judge".into()).or_insert_with(|| model.clone());
        }
        let Some(call) = ties.answer.map(|at| &self.calls[at]) else { return };
        // Scoring given text is sent as a generation of one token, whose decoding says nothing of the case.
        let is_generation = response.continuations.is_empty();
        for (path, value) in &call.observed {
            if is_generation || !path.starts_with("decoding.") {
                response.observed.insert(path.clone(), value.clone());
            }
        }
        if !is_generation {
            return;
        }
        for name in MUST_BE_SENT {
            if declared.contains_key(name) {
                response.observed.entry(format!("decoding.{name}")).or_insert("not-sent".into());
            }
        }
        if !call.is_batch {
            fill_gaps(response, call);
        }
    }

    /// Gives a grade the judge's call behind it, unless the log has one. `line` is the grade as the log spelled it.
    fn add_judgment(&self, grade: &mut Grade, line: &mut Option<Vec<u8>>, judges: &[usize]) -> Result<()> {
        if grade.judge.is_some() {
            return Ok(());
        }
        let Some(judgment) = judges::judgment(grade, judges.iter().map(|&at| &self.calls[at])) else { return Ok(()) };
        if let Some(line) = line {
            // The line may hold keys that a grade does not know, `judge` in another sense among them.
            let mut members: Fields = json::typed(&json::value(line)?)?;
            if members.contains_key("judge") {
                return Ok(());
            }
            members.insert("judge".into(), serde_json::json!(judgment));
            *line = json::to_vec(&members);
        }
        grade.judge = Some(Box::new(judgment));
        Ok(())
    }
}

/// Takes from the call that answered a trial what the log does not say.
fn fill_gaps(response: &mut Response, call: &NotedCall) {
    if response.finish.is_none() {
        response.finish.clone_from(&call.finish);
    }
    response.latency_ms = response.latency_ms.or(call.latency_ms);
    if response.usage == Usage::default() {
        response.usage = call.usage;
    }
    // After several turns, or from another of several equal requests, the reasoning led to some other output.
    if response.reasoning.is_none()
        && let Some(Some(reasoning)) = call.transcript.as_ref().map(|transcript| &transcript.reasoning)
        && response.steps.is_empty()
        && call.output == output_digest(response)
    {
        response.reasoning = Some(reasoning.clone());
    }
}

impl Source for Joined<'_> {
    fn name(&self) -> &str {
        self.log.name()
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let mut all_ties = self.ties.iter();
        let mut manifest = Manifest::default();
        let mut decoding_by_task = HashMap::new();
        let mut judges_by_trial = HashMap::new();
        self.log.stream(want, &mut |mut items| {
            for item in &mut items {
                match &mut item.event {
                    Event::Manifest(own) => {
                        self.set_endpoint(own);
                        manifest.merge((**own).clone());
                        item.line = None;
                    }
                    Event::Response(response) => {
                        let Some(ties) = all_ties.next() else { continue };
                        let declared = decoding_by_task
                            .entry(response.task.clone())
                            .or_insert_with(|| manifest.declared(&response.task).decoding);
                        self.enrich(response, ties, declared);
                        item.line = None;
                        if !ties.judges.is_empty() {
                            let trial = (response.task.clone(), response.case.clone(), response.trial);
                            judges_by_trial.insert(trial, &ties.judges);
                        }
                    }
                    Event::Grade(grade) => {
                        if let Some(judges) =
                            judges_by_trial.get(&(grade.task.clone(), grade.case.clone(), grade.trial))
                        {
                            self.add_judgment(grade, &mut item.line, judges)?;
                        }
                    }
                    _ => {}
                }
            }
            sink(items)
        })?;
        let summary = Summary { defects: Vec::from_iter(self.defect()), ..Summary::default() };
        sink(vec![Event::Summary(summary).into()])
    }
}

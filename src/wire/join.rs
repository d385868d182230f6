//! Ties recorded calls to the cases in a harness's log, by what was asked.

use super::Captured;
use crate::error::Result;
use crate::evidence::{
    Defect, Detail, Digest, Event, Manifest, Response, SettingMap, Sink, Source, Status, Usage, json,
};
use crate::words::count;
use std::collections::{HashMap, HashSet};

/// Judge calls are recognised by their text, of which no more than this is held.
const TEXT_BYTES_MAX: usize = 128 << 20;
/// Settings whose absence from a request contradicts a log that declares them.
const MUST_BE_SENT: [&str; 4] = ["temperature", "top_p", "max_tokens", "seed"];

/// What is remembered of each model call until the log is read.
#[derive(Default)]
pub struct CallLog {
    calls: Vec<Noted>,
    text_bytes: usize,
}

struct Noted {
    id: String,
    /// The digest of the conversation after each of its turns, or of each prompt in a batch.
    keys: Vec<u64>,
    is_batch: bool,
    last_turn: String,
    output: Option<Digest>,
    has_failed: bool,
    finish: Option<String>,
    usage: Usage,
    latency_ms: Option<f64>,
    observed: SettingMap,
}

/// Digests of a conversation's text after each turn. Roles are left out, since APIs rename them.
pub(super) fn conversation_keys(response: &Response) -> Vec<u64> {
    let turns = response
        .messages
        .iter()
        .map(|turn| json::text(&turn.content))
        .chain(response.prompt.as_deref().map(Into::into));
    turns.scan(0_u64, |key, text| Some(std::mem::replace(key, chained(*key, &text))).map(|_| *key)).collect()
}

fn chained(key: u64, text: &str) -> u64 {
    Digest::of_parts([&key.to_be_bytes(), text.trim().as_bytes()]).number()
}

impl CallLog {
    pub fn add(&mut self, captured: &mut Captured) {
        let Some(response) = captured.response.take() else { return };
        let batch = response.prompt.as_ref().and_then(|prompt| json::parse::<Vec<String>>(prompt.as_bytes()).ok());
        let last_turn = response
            .messages
            .last()
            .map(|turn| json::text(&turn.content).into_owned())
            .filter(|_| self.text_bytes < TEXT_BYTES_MAX)
            .unwrap_or_default();
        self.text_bytes += last_turn.len();
        self.calls.push(Noted {
            id: captured.call.id.clone(),
            keys: batch.as_ref().map_or_else(
                || conversation_keys(&response),
                |prompts| prompts.iter().map(|prompt| chained(0, prompt)).collect(),
            ),
            is_batch: batch.is_some(),
            last_turn,
            output: response.output.as_deref().map(|output| Digest::of(output.trim())),
            has_failed: response.status == Status::Error,
            finish: response.finish,
            usage: response.usage,
            latency_ms: response.latency_ms,
            observed: response.observed,
        });
    }
}

/// A log whose responses say which calls made them, and what those calls sent.
pub struct Joined<'a> {
    log: &'a dyn Source,
    calls: Vec<Noted>,
    /// For each response, in order.
    ties: Vec<Ties>,
    endpoint: String,
}

#[derive(Default)]
struct Ties {
    answer: Option<usize>,
    /// Failed attempts, later turns, and the other options of a multiple-choice case.
    others: Vec<usize>,
    judges: Vec<usize>,
    is_expected: bool,
}

impl<'a> Joined<'a> {
    pub fn new(log: &'a dyn Source, calls: CallLog, endpoint: String) -> Result<Self> {
        let calls = calls.calls;
        let (mut exact, mut later) = (HashMap::<u64, Vec<usize>>::new(), HashMap::<u64, Vec<usize>>::new());
        for (at, call) in calls.iter().enumerate() {
            let (earlier, own) = call.keys.split_at(if call.is_batch { 0 } else { call.keys.len().saturating_sub(1) });
            own.iter().for_each(|key| exact.entry(*key).or_default().push(at));
            earlier.iter().for_each(|key| later.entry(*key).or_default().push(at));
        }
        let (mut ties, mut keys, mut texts) = (Vec::new(), Vec::new(), Vec::new());
        log.stream(Detail::Parsed, &mut |items| {
            for item in items {
                let Event::Response(response) = item.event else { continue };
                let options = response
                    .continuations
                    .iter()
                    .map(|option| chained(0, &format!("{}{option}", response.prompt.as_deref().unwrap_or_default())));
                let own: Vec<_> = options.chain(conversation_keys(&response).pop()).collect();
                let (output, mut tie) =
                    (response.output.as_deref().map(|output| Digest::of(output.trim())), Ties::default());
                for waiting in own.iter().filter(|key| exact.contains_key(key)).collect::<Vec<_>>() {
                    let waiting = exact.entry(*waiting).or_default();
                    let answered = |matches: bool| {
                        waiting.iter().position(|&at| !calls[at].has_failed && (!matches || calls[at].output == output))
                    };
                    let place = answered(true).or_else(|| answered(false)).filter(|_| response.status != Status::Error);
                    let answer = place.map(|place| waiting.remove(place));
                    tie.others.extend(tie.answer.take());
                    tie.others.extend(
                        waiting
                            .extract_if(.., |&mut at| calls[at].has_failed && answer.is_none_or(|answer| at < answer)),
                    );
                    tie.answer = answer;
                }
                tie.is_expected = !response.cached && response.status != Status::Error;
                ties.push(tie);
                keys.push(own.last().copied());
                let question = response.input.or_else(|| Some(json::text(&response.messages.last()?.content).into()));
                texts.push(
                    [question, response.output].map(|text| excerpt(text.as_deref().unwrap_or_default()).to_owned()),
                );
            }
            Ok(())
        })?;
        let mut tied: HashSet<usize> =
            ties.iter().flat_map(|tie| tie.answer.iter().chain(&tie.others)).copied().collect();
        for (tie, key) in ties.iter_mut().zip(keys) {
            let repeats =
                key.into_iter().flat_map(|key| exact.remove(&key).into_iter().chain(later.remove(&key))).flatten();
            tie.others.extend(repeats.filter(|at| tied.insert(*at)));
        }
        tie_judges(&calls, &tied, &texts, &mut ties);
        Ok(Self { log, calls, ties, endpoint })
    }

    /// The settings sent in the calls that answered cases. Judge calls may use others.
    pub fn answers(&self) -> impl Iterator<Item = &SettingMap> {
        self.ties.iter().filter_map(|tie| tie.answer).map(|at| &self.calls[at].observed)
    }

    fn defects(&self) -> Vec<Defect> {
        let tied: HashSet<_> =
            self.ties.iter().flat_map(|tie| tie.answer.iter().chain(&tie.others).chain(&tie.judges)).collect();
        let (uncalled, untied) = (
            self.ties.iter().filter(|tie| tie.is_expected && tie.answer.is_none()).count(),
            self.calls.len() - tied.len(),
        );
        match (uncalled, untied) {
            (0, 0) => Vec::new(),
            (_, 0) => vec![Defect::Execution(format!(
                "{} had no recorded call: the harness used a cache or another endpoint",
                count(uncalled, "trial")
            ))],
            _ => vec![Defect::Note(format!(
                "{} could be tied to no case, and {} to no call",
                count(untied, "call"),
                count(uncalled, "trial")
            ))],
        }
    }

    fn enrich(&self, response: &mut Response, ties: &Ties, declared: &SettingMap) {
        let all = ties.answer.iter().chain(&ties.others).chain(&ties.judges);
        response.calls = all.map(|&at| self.calls[at].id.clone()).collect();
        response.retries =
            response.retries.max(ties.others.iter().filter(|&&at| self.calls[at].has_failed).count() as u32);
        if let Some(model) = ties.judges.iter().find_map(|&at| self.calls[at].observed.get("model.served")) {
            response.observed.entry("evaluator.judge".into()).or_insert_with(|| model.clone());
        }
        let Some(call) = ties.answer.map(|at| &self.calls[at]) else { return };
        // Scoring given text is sent as a generation of one token, which says nothing of the case.
        let is_generation = response.continuations.is_empty();
        response.observed.extend(
            call.observed.clone().into_iter().filter(|(path, _)| is_generation || !path.starts_with("decoding.")),
        );
        for name in MUST_BE_SENT.iter().filter(|name| is_generation && declared.contains_key(**name)) {
            response.observed.entry(format!("decoding.{name}")).or_insert("not-sent".into());
        }
        if is_generation && !call.is_batch {
            response.finish = response.finish.take().or(call.finish.clone());
            response.latency_ms = response.latency_ms.or(call.latency_ms);
            response.usage = if response.usage == Usage::default() { call.usage } else { response.usage };
        }
    }
}

/// The start of a text, long enough to tell it from others.
fn excerpt(text: &str) -> &str {
    let text = text.trim();
    &text[..text.floor_char_boundary(200)]
}

/// A judge's prompt quotes the output that it judges and, as a rule, the question.
fn tie_judges(calls: &[Noted], tied: &HashSet<usize>, texts: &[[String; 2]], ties: &mut [Ties]) {
    let untied: Vec<_> = (0..calls.len()).filter(|at| !tied.contains(at)).collect();
    let judged: Vec<_> = (0..texts.len()).filter(|&at| !untied.is_empty() && !texts[at][1].is_empty()).collect();
    let Ok(outputs) = aho_corasick::AhoCorasick::new(judged.iter().map(|&at| &texts[at][1])) else { return };
    for call in untied {
        let text = &calls[call].last_turn;
        let quoted: std::collections::BTreeSet<_> =
            outputs.find_overlapping_iter(text).map(|hit| judged[hit.pattern().as_usize()]).collect();
        let with_question = quoted
            .iter()
            .filter(|&&at| text.contains(&texts[at][0]))
            .min_by_key(|&&at| (usize::MAX - texts[at][0].len(), ties[at].judges.len()));
        let only = quoted.first().filter(|&&at| quoted.len() == 1 && texts[at][1].len() >= 16);
        with_question.or(only).into_iter().for_each(|&at| ties[at].judges.push(call));
    }
}

impl Source for Joined<'_> {
    fn name(&self) -> &str {
        self.log.name()
    }

    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()> {
        let (mut ties, mut manifest, mut declared) = (self.ties.iter(), Manifest::default(), HashMap::new());
        self.log.stream(want, &mut |mut items| {
            for item in &mut items {
                match &mut item.event {
                    Event::Manifest(own) => {
                        // The log knows only the proxy's address, whose port means nothing.
                        own.tasks.values_mut().for_each(|task| drop(task.settings.circumstances.remove("endpoint")));
                        own.settings.set_circumstance("endpoint", self.endpoint.as_str());
                        manifest.merge((**own).clone());
                    }
                    Event::Response(response) => {
                        let declared = declared
                            .entry(response.task.clone())
                            .or_insert_with(|| manifest.declared(&response.task).decoding);
                        self.enrich(response, ties.next().unwrap_or(&Ties::default()), declared);
                    }
                    _ => continue,
                }
                item.line = None;
            }
            sink(items)
        })?;
        sink(vec![Event::Summary(crate::evidence::Summary { defects: self.defects(), ..Default::default() }).into()])
    }
}

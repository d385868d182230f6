//! Finds the trial that a judge model was asked about, and the grade that came of its reply.

use super::call_log::NotedCall;
use crate::dialect::turn_usage;
use crate::evidence::{Grade, Judgment, Message, Response, SettingMap, json};
use aho_corasick::AhoCorasick;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The start of a text that is long enough to tell it from others.
const EXCERPT_BYTES_MAX: usize = 200;
/// A shorter text may stand in another by chance.
const TELLING_BYTES_MIN: usize = 16;

/// The parts of a trial that a judge's prompt would quote.
pub struct Quotable {
    question: String,
    output: String,
}

impl Quotable {
    pub fn of(response: &Response) -> Self {
        let question = match (&response.input, response.messages.last()) {
            (Some(input), _) => excerpt(input),
            (None, Some(turn)) => excerpt(&json::text(&turn.content)),
            (None, None) => String::new(),
        };
        Self { question, output: excerpt(response.output.as_deref().unwrap_or_default()) }
    }
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    text[..text.floor_char_boundary(EXCERPT_BYTES_MAX)].into()
}

/// For each trial, the places of those `untied` calls that judge it.
pub fn find_judges(calls: &[NotedCall], untied: &[usize], trials: &[Quotable]) -> Vec<Vec<usize>> {
    let mut judges = vec![Vec::new(); trials.len()];
    if untied.is_empty() {
        return judges;
    }
    let answered: Vec<_> = (0..trials.len()).filter(|&trial| !trials[trial].output.is_empty()).collect();
    let Ok(outputs) = AhoCorasick::new(answered.iter().map(|&trial| &trials[trial].output)) else { return judges };
    for &call in untied {
        let prompt = &calls[call].last_turn;
        let quoted = outputs.find_overlapping_iter(prompt).map(|hit| answered[hit.pattern().as_usize()]).collect();
        if let Some(trial) = judged_trial(prompt, &quoted, trials, &judges) {
            judges[trial].push(call);
        }
    }
    judges
}

/// A judge's prompt quotes the output that it judges and, as a rule, the question.
fn judged_trial(prompt: &str, quoted: &BTreeSet<usize>, trials: &[Quotable], judges: &[Vec<usize>]) -> Option<usize> {
    let with_question = quoted.iter().copied().filter(|&trial| prompt.contains(&trials[trial].question));
    // One question may be the start of another, and equal trials share their judges out.
    let best = with_question.min_by_key(|&trial| (Reverse(trials[trial].question.len()), judges[trial].len()));
    if best.is_some() || quoted.len() > 1 {
        return best;
    }
    quoted.first().copied().filter(|&trial| trials[trial].output.len() >= TELLING_BYTES_MIN)
}

/// The call behind `grade`, among those that judge its trial. Quoting a trial does not show which of its grades a
/// call gave, if any, so the grade's own reason must be the reply of exactly one of them, or a telling part of it.
pub fn judgment<'a>(grade: &Grade, judges: impl Iterator<Item = &'a NotedCall>) -> Option<Judgment> {
    let reason = grade.reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty())?;
    let mut found = Vec::new();
    for call in judges.filter(|call| !call.has_failed) {
        // A reply that was not held might have matched too.
        let transcript = call.transcript.as_deref()?;
        let reply = transcript.output.as_deref().unwrap_or_default().trim();
        if reply == reason || (reason.len() >= TELLING_BYTES_MIN && reply.contains(reason)) {
            found.push((call, transcript));
        }
    }
    let [(call, transcript)] = found[..] else { return None };
    let mut messages = transcript.messages.clone();
    messages.last_mut()?.content = call.last_turn.as_str().into();
    let reply = Message {
        reasoning: transcript.reasoning.clone(),
        finish: call.finish.clone(),
        usage: turn_usage(call.usage),
        ..Message::new("assistant", transcript.output.clone())
    };
    Some(Judgment {
        model: model_name(&call.observed),
        settings: decoding(&call.observed),
        messages,
        reply: Some(reply),
    })
}

/// A server may call its model by a path, which must stay on its machine.
fn model_name(observed: &SettingMap) -> Option<String> {
    let mut names = ["model.served", "model.id"].into_iter().filter_map(|path| observed.get(path));
    names.find(|name| !name.is_local())?.as_str().map(Into::into)
}

fn decoding(observed: &SettingMap) -> SettingMap {
    let mut settings = SettingMap::new();
    for (path, value) in observed {
        if let Some(name) = path.strip_prefix("decoding.")
            && name != "sent"
        {
            settings.insert(name.into(), value.clone());
        }
    }
    settings
}

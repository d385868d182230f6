//! Draws the transcript of one case.

use super::draw_settings;
use crate::cli::screen::{DOUBT, Screen};
use crate::evidence::{Grade, Judgment, Message, Response, Usage, json};
use crate::workspace::ShownCase;
use std::collections::BTreeSet;

pub(super) fn draw(screen: &mut Screen, shown: &ShownCase) {
    screen.heading(format!("{}/{}", shown.task, shown.case));
    if shown.authors_are_of_run {
        screen.field("signed", format!("by one or more of the run's authors: {}", shown.authors.join(", ")));
    } else if !shown.authors.is_empty() {
        screen.field("signed", format!("by {}", shown.authors.join(", ")));
    }
    if let Some(why) = shown.absent {
        screen.item(DOUBT, "  ", format!("The text of this case is {}.", why.name()));
    }
    if shown.redacted {
        screen.field("redacted", "a secret or a masked value was removed");
    }
    if let Some(first) = shown.responses.first() {
        draw_question(screen, first);
    }
    let mut trials: BTreeSet<_> = shown.responses.iter().map(|response| response.trial).collect();
    trials.extend(shown.grades.iter().map(|grade| grade.trial));
    for trial in trials {
        screen.heading(format!("Trial {trial}"));
        for response in shown.responses.iter().filter(|response| response.trial == trial) {
            draw_response(screen, response);
        }
        for grade in shown.grades.iter().filter(|grade| grade.trial == trial) {
            draw_grade(screen, grade);
        }
    }
    draw_labels(screen, shown);
    for raw in &shown.raw {
        screen.heading("Raw evidence");
        screen.quote(raw);
    }
    for call in &shown.calls {
        screen.heading("Raw evidence");
        screen.quote(&String::from_utf8_lossy(&json::to_vec(call)));
    }
}

fn draw_question(screen: &mut Screen, response: &Response) {
    if let Some(document) = &response.document {
        screen.passage("document", &json::text(document));
    }
    for turn in &response.messages {
        draw_turn(screen, &turn.role, turn);
    }
    if let Some(input) = &response.input
        && response.messages.iter().all(|turn| turn.content != *input)
    {
        screen.passage("input", input);
    }
    screen.passage_if_any("prompt", &response.prompt);
    let mut choices: Vec<_> = response.choices.iter().map(|choice| json::text(choice).into_owned()).collect();
    choices.extend_from_slice(&response.continuations);
    if !choices.is_empty() {
        screen.passage("choices", &choices.join("\n"));
    }
    screen.passage_if_any("target", &response.target);
}

fn draw_response(screen: &mut Screen, response: &Response) {
    for step in &response.steps {
        draw_turn(screen, &step.role, step);
    }
    screen.passage_if_any("reasoning", &response.reasoning);
    screen.passage_if_any("output", &response.output);
    draw_likelihoods(screen, response);
    match &response.error_class {
        Some(class) => screen.passage(&format!("error ({class})"), response.error.as_deref().unwrap_or_default()),
        None => screen.passage_if_any("error", &response.error),
    }
    let mut facts = call_facts(response.finish.as_deref(), &response.usage);
    if let Some(latency) = response.latency_ms {
        facts.push(format!("{latency:.0} ms"));
    }
    if response.cached {
        facts.push("from a cache".into());
    }
    if !facts.is_empty() {
        screen.field("call", facts.join(", "));
    }
}

fn draw_turn(screen: &mut Screen, speaker: &str, turn: &Message) {
    screen.passage_if_any(&format!("{speaker}'s reasoning"), &turn.reasoning);
    let label = match &turn.tool {
        Some(tool) => format!("{speaker} ({tool})"),
        None => speaker.into(),
    };
    if !turn.content.is_null() {
        screen.passage(&label, &json::text(&turn.content));
    }
    if let Some(calls) = &turn.tool_calls {
        screen.passage(&format!("{speaker}'s tool calls"), &calls.to_string());
    }
    screen.passage_if_any(&format!("{label} failed"), &turn.error);
    let usage = turn.usage.as_deref().copied().unwrap_or_default();
    let facts = call_facts(turn.finish.as_deref(), &usage);
    if !facts.is_empty() {
        screen.field("turn", facts.join(", "));
    }
}

fn call_facts(finish: Option<&str>, usage: &Usage) -> Vec<String> {
    let mut facts = Vec::new();
    if let Some(finish) = finish {
        facts.push(format!("finish {finish}"));
    }
    if let Some(tokens) = usage.input_tokens {
        facts.push(format!("{tokens} tokens in"));
    }
    if let Some(tokens) = usage.output_tokens {
        let unit = if usage.input_tokens.is_some() { "out" } else { "tokens out" };
        facts.push(format!("{tokens} {unit}"));
    }
    if let Some(tokens) = usage.reasoning_tokens {
        facts.push(format!("{tokens} reasoning tokens"));
    }
    facts
}

fn draw_likelihoods(screen: &mut Screen, response: &Response) {
    if response.likelihoods.is_empty() {
        return;
    }
    let mut rows = vec![vec!["log-likelihood".to_string(), "option".to_string()]];
    for (place, likelihood) in response.likelihoods.iter().enumerate() {
        let likelihood = likelihood.map_or("not finite".into(), |likelihood| format!("{likelihood:.4}"));
        let option = response.continuations.get(place).cloned().unwrap_or_else(|| format!("option {}", place + 1));
        rows.push(vec![likelihood, option]);
    }
    screen.table(&rows);
}

fn draw_grade(screen: &mut Screen, grade: &Grade) {
    let score = grade.score.map_or("none".into(), |score| score.to_string());
    let edited = grade.edited_from.map(|original| format!(", edited by hand from {original}")).unwrap_or_default();
    screen.field("score", format!("{score} on {}{edited}", grade.metric));
    screen.passage_if_any("extracted", &grade.extracted);
    screen.passage_if_any("reason", &grade.reason);
    if let Some(judge) = &grade.judge {
        draw_judge(screen, judge);
    }
}

fn draw_judge(screen: &mut Screen, judge: &Judgment) {
    screen.field("judge", judge.model.as_deref().unwrap_or("its model was not recorded"));
    draw_settings(screen, "settings", &judge.settings);
    for turn in &judge.messages {
        draw_turn(screen, &format!("to the judge: {}", turn.role), turn);
    }
    if let Some(reply) = &judge.reply {
        draw_turn(screen, "judge", reply);
    }
}

fn draw_labels(screen: &mut Screen, shown: &ShownCase) {
    if !shown.labels.is_empty() {
        screen.heading("Audit labels, oldest first");
    }
    for label in &shown.labels {
        let by = label.by.as_deref().unwrap_or("the log's author");
        screen.field("label", format!("{} by {by}", label.label.name()));
        if let Some(note) = &label.note {
            screen.quote(note);
        }
    }
}

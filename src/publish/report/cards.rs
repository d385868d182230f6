//! The cases that a report's page ends with.

use crate::audit::has_failed;
use crate::evidence::{Case, Mark, Metric, Trial};
use crate::publish::page::{Card, Panel, bounded};

/// Said of each case that came after a run's text had filled the memory that is set aside for it.
const TEXT_LEFT_OUT: &str =
    "The run has too much text for one page; evl show RUN --task TASK --case ID gives this case.";

pub(super) fn card(group: String, case: &Case, metric: Option<&Metric>) -> Card {
    let mut panels = Vec::new();
    if let Some(target) = case.asked().and_then(|asked| asked.target.as_ref()) {
        panels.push(Panel::of("Target", target));
    }
    for trial in &case.trials {
        add_trial(&mut panels, case, trial, metric);
    }
    for label in &case.labels {
        let caption = format!("Audit label · {} · {}", label.label.name(), label.by.as_deref().unwrap_or("unsigned"));
        panels.push(Panel::of(caption, label.note.as_deref().unwrap_or_default()));
    }
    let question = if is_left_out(case) { TEXT_LEFT_OUT } else { case.asked().map_or("", |asked| asked.shown()) };
    Card { run: None, group, id: case.id.clone(), tags: tags(case, metric), question: bounded(question), panels }
}

fn is_left_out(case: &Case) -> bool {
    case.text.is_none() && case.absence.is_none()
}

fn main_grade<'a>(trial: &'a Trial, metric: Option<&Metric>) -> Option<&'a Mark> {
    trial.grade(&metric?.name)
}

fn add_trial(panels: &mut Vec<Panel>, case: &Case, trial: &Trial, metric: Option<&Metric>) {
    let which = if case.trials.len() > 1 { format!("Trial {}", trial.number) } else { "Output".into() };
    let score = main_grade(trial, metric).and_then(|grade| grade.score);
    let score = score.map_or("none".into(), |score| score.to_string());
    let lacking = match case.absence {
        Some(why) => why.name(),
        None if is_left_out(case) => "not on this page",
        None => "not kept",
    };
    let said = case.trial_text(trial);
    let text = said.and_then(|said| said.output.as_deref().or(said.error.as_deref()));
    let text = text.or(trial.error_class.as_deref()).unwrap_or(lacking);
    panels.push(Panel::of(format!("{which} · recorded score {score}"), text));
    if let (Some(said), Some(metric)) = (said, metric)
        && let Some(reason) = said.grade(&metric.name).and_then(|grade| grade.reason.as_ref())
    {
        panels.push(Panel::of("Grader's reason", reason));
    }
}

/// What the case can be filtered by. The report's numbers link to these.
fn tags(case: &Case, metric: Option<&Metric>) -> Vec<String> {
    let grades: Vec<_> = case.trials.iter().filter_map(|trial| main_grade(trial, metric)).collect();
    let mut tags = Vec::new();
    if !grades.is_empty() {
        tags.push("scored");
    }
    if has_failed(case, metric) {
        tags.push("failed");
        if case.labels.is_empty() {
            tags.push("unlabelled");
        }
    }
    if case.has_error() {
        tags.push("errored");
    }
    if case.trials.iter().any(Trial::is_truncated) {
        tags.push("truncated");
    }
    if grades.iter().any(|grade| grade.unparsed) {
        tags.push("unparsed");
    }
    if case.trials.iter().any(|trial| trial.cached) {
        tags.push("cached");
    }
    if let Some(why) = case.absence {
        tags.push(why.name());
    }
    if let Some(label) = case.labels.last() {
        tags.push(label.label.name());
    }
    tags.into_iter().map(Into::into).collect()
}

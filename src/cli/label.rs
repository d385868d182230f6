use super::Exit;
use super::context::Context;
use super::screen::{self, BOLD, Screen};
use crate::audit::has_failed;
use crate::error::{Error, Result};
use crate::evidence::{AuditLabel, Case, Event, Label, Metric, Run};
use crate::import::read_labels;
use crate::ledger::Appender;
use crate::privacy::scrub_str;
use crate::proof::{Kind, RunId};
use crate::words::{count, quoted};
use schemars::JsonSchema;
use serde::Serialize;
use std::io::{BufRead, IsTerminal, Write};
use std::path::PathBuf;

/// Say why cases failed; a label never changes a score
///
/// With neither --case nor --from, walks through the unlabelled failures.
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// format, grader-false-negative, truncation, model-failure or uncertain
    #[arg(requires = "case")]
    label: Option<AuditLabel>,
    #[arg(long, value_name = "ID", requires = "label")]
    case: Option<String>,
    #[arg(long, requires = "case")]
    task: Option<String>,
    #[arg(long, value_name = "TEXT", requires = "case")]
    note: Option<String>,
    /// A CSV or JSONL sheet with the columns case and label, as `evl export --csv` makes
    #[arg(long, value_name = "FILE", conflicts_with = "case")]
    from: Option<PathBuf>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Labelled {
    added: usize,
    /// Rows of the sheet that already were the label in force.
    unchanged: usize,
    /// Cases that another labeller had labelled otherwise.
    disagreements: Vec<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = context.session().resolve(&self.run)?;
        let is_walk = self.case.is_none() && self.from.is_none();
        if is_walk && !std::io::stdin().is_terminal() {
            return Err(Error::input("there is no terminal to walk through the failures on")
                .hint("pass --case ID LABEL, or --from FILE"));
        }
        let id = context.session().ensure_kept(&resolved, Kind::LABEL)?;
        let labelled = context.session().appending(Default::default(), |appender| {
            let writer = appender.writer()?;
            writer.require_role_for(Kind::LABEL)?;
            let stored =
                writer.ledger().run(id)?.ok_or_else(|| Error::input(format!("{} is not in the ledger", self.run)))?;
            let run = Run::read(
                &stored,
                if is_walk { crate::evidence::KeepText::Everything } else { crate::evidence::KeepText::Nothing },
            )?;
            let mut labeller =
                Labeller { me: writer.member()?.name.clone(), id, appender, labelled: Labelled::default() };
            match (&self.from, self.case.as_ref().zip(self.label)) {
                (Some(path), _) => labeller.add(&run, read_labels(path, &run)?, true)?,
                (None, Some((case, label))) => {
                    let (task, case) = run.find_case(self.task.as_deref(), case)?;
                    labeller.add(
                        &run,
                        vec![Label {
                            task: task.into(),
                            case: case.id.clone(),
                            label,
                            note: self.note.clone(),
                            by: None,
                        }],
                        false,
                    )?;
                }
                (None, None) => labeller.walk(&run)?,
            }
            Ok(labeller.labelled)
        })?;
        context.print(&labelled, |screen, labelled| {
            let unchanged =
                if labelled.unchanged > 0 { format!("; {} unchanged", labelled.unchanged) } else { String::new() };
            screen.line(format!(
                "Added {}{unchanged}. See them with: evl check {}",
                count(labelled.added, "label"),
                quoted(&self.run)
            ));
            labelled.disagreements.iter().take(10).for_each(|disagreement| screen.field("disagrees", disagreement));
        })
    }
}

struct Labeller<'a> {
    appender: &'a mut Appender,
    id: RunId,
    me: String,
    labelled: Labelled,
}

impl Labeller<'_> {
    /// With `skip_standing`, a label that is already in force is not signed again: a sheet comes back with them all.
    fn add(&mut self, run: &Run, labels: Vec<Label>, skip_standing: bool) -> Result<()> {
        let standing: std::collections::HashMap<_, _> =
            run.all_cases().filter_map(|(task, case)| Some(((task, case.id.as_str()), case.labels.last()?))).collect();
        let mut events = Vec::new();
        for label in labels {
            let note = label.note.as_deref().map(scrub_str);
            let earlier = standing.get(&(label.task.as_str(), label.case.as_str()));
            if skip_standing
                && earlier.is_some_and(|earlier| {
                    earlier.label == label.label && earlier.note.as_deref().map(str::trim) == note.as_deref()
                })
            {
                self.labelled.unchanged += 1;
                continue;
            }
            let other = earlier
                .filter(|earlier| earlier.label != label.label)
                .and_then(|earlier| Some((earlier.by.as_ref().filter(|by| **by != self.me)?, earlier.label)));
            self.labelled.disagreements.extend(
                other.map(|(by, theirs)| format!("{}/{}: {by} said {}", label.task, label.case, theirs.name())),
            );
            let redacted = note != label.note;
            events.push(crate::evidence::Item { redacted, ..Event::Label(Label { note, ..label }).into() });
        }
        self.labelled.added += events.len();
        self.appender.append_to(self.id, events)
    }

    fn walk(&mut self, run: &Run) -> Result<()> {
        let mut failures = Vec::new();
        for (task, cases) in &run.tasks {
            let metric = run.metrics(task).into_iter().next();
            failures.extend(
                cases
                    .iter()
                    .filter(|case| case.labels.is_empty() && has_failed(case, metric.as_ref()))
                    .map(|case| (task, case, metric.clone())),
            );
        }
        for (at, (task, case, metric)) in failures.iter().enumerate() {
            let mut screen = Screen::default();
            screen.heading(format!("Failure {} of {}: {task}/{}", at + 1, failures.len(), case.id));
            draw_failure(&mut screen, case, metric.as_ref());
            screen.item(BOLD, "", "1 format  2 grader-false-negative  3 truncation  4 model-failure  5 uncertain");
            screen.print_aside();
            let label = loop {
                match ask("Label (Enter skips, q stops): ")?.as_deref() {
                    None | Some("q") => return Ok(()),
                    Some("") => break None,
                    Some(typed) => match typed
                        .parse::<usize>()
                        .ok()
                        .and_then(|number| AuditLabel::ALL.get(number.wrapping_sub(1)).copied())
                        .map_or_else(|| typed.parse(), Ok)
                    {
                        Ok(label) => break Some(label),
                        Err(problem) => screen::tell(problem),
                    },
                }
            };
            if let Some(label) = label {
                let note = ask("Note (optional): ")?.filter(|note| !note.is_empty());
                self.add(
                    run,
                    vec![Label { task: task.to_string(), case: case.id.clone(), label, note, by: None }],
                    false,
                )?;
            }
        }
        Ok(())
    }
}

/// None at the end of the input.
fn ask(question: &str) -> Result<Option<String>> {
    write!(std::io::stderr(), "{question}")?;
    Ok(std::io::stdin().lock().lines().next().transpose()?.map(|line| line.trim().into()))
}

fn draw_failure(screen: &mut Screen, case: &Case, metric: Option<&Metric>) {
    let failed = |trial: &&crate::evidence::Trial| {
        trial.error_class.is_some()
            || metric.and_then(|metric| trial.grade(&metric.name)?.score).is_some_and(|score| score < 1.0)
    };
    let Some(trial) = case.trials.iter().find(failed).or(case.trials.first()) else { return };
    let grade = metric.and_then(|metric| trial.grade(&metric.name));
    let said = case.trial_text(trial);
    let words = said.zip(metric).and_then(|(said, metric)| said.grade(&metric.name));
    let target = case.asked().and_then(|asked| asked.target.as_deref());
    let output = said.and_then(|said| said.output.as_deref());
    for (label, text) in [
        ("prompt", case.asked().map(|asked| asked.prompt.as_deref().unwrap_or(asked.shown()))),
        ("output", output),
        ("target", target),
        ("extracted", words.and_then(|grade| grade.extracted.as_deref())),
        ("reason", words.and_then(|grade| grade.reason.as_deref())),
        ("error", said.and_then(|said| said.error.as_deref())),
    ] {
        text.into_iter().for_each(|text| super::show::quote(screen, label, text));
    }
    for (applies, hint) in [
        (trial.is_truncated(), "it ended at the token limit"),
        (grade.is_some_and(|grade| grade.unparsed), "the grader found no answer in the output"),
        (
            output.zip(target).is_some_and(|(output, target)| !target.is_empty() && output.contains(target.trim())),
            "the output holds the target",
        ),
        (case.absence.is_some(), "its text is locked or erased"),
    ] {
        applies.then(|| screen.field("hint", hint));
    }
}

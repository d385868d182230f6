use super::Exit;
use super::context::Context;
use super::screen::{self, BOLD, Screen};
use crate::error::{Error, Result};
use crate::words::{count, quoted};
use crate::workspace::{AuditLabel, FailedCase, LabelAnswer, LabelOptions, Labelled};
use std::io::{self, BufRead, IsTerminal, Write};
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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = &context.workspace;
        let labelled = if let Some(sheet) = &self.from {
            workspace.label_from_sheet(&self.run, sheet)?
        } else if let (Some(case), Some(label)) = (&self.case, self.label) {
            workspace.label(&self.run, case, label, &LabelOptions { task: self.task, note: self.note })?
        } else if io::stdin().is_terminal() {
            workspace.label_failures(&self.run, ask_about)?
        } else {
            return Err(Error::input("there is no terminal to walk through the failures on")
                .hint("pass --case ID LABEL, or --from FILE"));
        };
        context.print(&labelled, |screen, labelled| draw(screen, labelled, &self.run))
    }
}

fn draw(screen: &mut Screen, labelled: &Labelled, run: &str) {
    let mut added = format!("Added {}", count(labelled.added, "label"));
    if labelled.unchanged > 0 {
        added += &format!("; {} unchanged", labelled.unchanged);
    }
    screen.line(format!("{added}. See them with: evl check {}", quoted(run)));
    for disagreement in labelled.disagreements.iter().take(10) {
        screen.field("disagrees", disagreement);
    }
}

fn ask_about(failure: &FailedCase, number: usize, failures: usize) -> io::Result<LabelAnswer> {
    let mut screen = Screen::default();
    screen.heading(format!("Failure {number} of {failures}: {}/{}", failure.task, failure.case));
    draw_failure(&mut screen, failure);
    let menu: Vec<_> = (1..).zip(AuditLabel::ALL).map(|(key, label)| format!("{key} {}", label.name())).collect();
    screen.item(BOLD, "", menu.join("  "));
    screen.print_aside();
    loop {
        let typed = ask("Label (Enter skips, q stops): ")?;
        match typed.as_deref() {
            None | Some("q") => return Ok(LabelAnswer::Stop),
            Some("") => return Ok(LabelAnswer::Skip),
            Some(typed) => match label_typed(typed) {
                Ok(label) => {
                    let note = ask("Note (optional): ")?.filter(|note| !note.is_empty());
                    return Ok(LabelAnswer::Label { label, note });
                }
                Err(problem) => screen::tell(problem),
            },
        }
    }
}

/// A label by its number in the menu, or by its name.
fn label_typed(typed: &str) -> Result<AuditLabel, String> {
    for (key, label) in (1_u32..).zip(AuditLabel::ALL) {
        if typed.parse() == Ok(key) {
            return Ok(label);
        }
    }
    typed.parse()
}

/// None at the end of the input.
fn ask(question: &str) -> io::Result<Option<String>> {
    write!(io::stderr(), "{question}")?;
    match io::stdin().lock().lines().next() {
        Some(line) => Ok(Some(line?.trim().into())),
        None => Ok(None),
    }
}

fn draw_failure(screen: &mut Screen, failure: &FailedCase) {
    screen.passage_if_any("prompt", &failure.prompt);
    screen.passage_if_any("output", &failure.output);
    screen.passage_if_any("target", &failure.target);
    screen.passage_if_any("extracted", &failure.extracted);
    screen.passage_if_any("reason", &failure.reason);
    screen.passage_if_any("error", &failure.error);
    for sign in &failure.signs {
        screen.field("hint", sign.to_string());
    }
}

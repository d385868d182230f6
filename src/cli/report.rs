use super::Exit;
use super::context::{Context, write_file};
use super::screen;
use crate::error::Result;
use crate::publish::{Report, Subject};
use crate::workspace::resolve::{Place, Resolved};
use std::io::Write;
use std::path::PathBuf;

/// Write up a run or a baseline, as Markdown or one HTML file
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// Write a self-contained page here, in place of printing Markdown
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// [default: the baseline's]
    #[arg(long, value_name = "TEXT")]
    question: Option<String>,
    /// One more known limitation
    #[arg(long, value_name = "TEXT")]
    caveat: Vec<String>,
    /// [default: the baseline's]
    #[arg(long, value_name = "TEXT")]
    decision: Option<String>,
    /// Draws the sample cases
    #[arg(long)]
    seed: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = context.session().resolve_all(&self.run)?;
        let subjects = resolved.iter().map(subject).collect::<Result<Vec<_>>>()?;
        let mut report =
            Report::new(&subjects, resolved[0].baseline.as_ref(), other_attempts(&resolved, &subjects)?, self.seed);
        (report.question, report.decision) = (self.question.or(report.question), self.decision.or(report.decision));
        report.caveats.extend(self.caveat.into_iter().chain(resolved[0].objections(context.session())?));
        self.html.iter().try_for_each(|path| write_file(path, report.html(&subjects)))?;
        if self.html.is_none() && !context.json {
            return screen::ignore_closed_pipe(std::io::stdout().write_all(report.markdown().as_bytes()))
                .map(|()| None);
        }
        context.print(&report, |screen, _| {
            self.html.iter().for_each(|path| screen.line(format!("Wrote {}", path.display())))
        })
    }
}

fn subject(resolved: &Resolved) -> Result<Subject> {
    let mut run = resolved.load(crate::evidence::KeepText::Everything)?;
    run.name = resolved.source().name().into();
    Ok(Subject { run, provenance: resolved.provenance()? })
}

fn other_attempts(resolved: &[Resolved], subjects: &[Subject]) -> Result<Option<usize>> {
    match &resolved[0].place {
        Place::Files(_) => Ok(None),
        Place::Bundle(bundled) => Ok(Some(bundled.bundle.claims.other_attempts)),
        Place::Ledger(stored) => {
            let own = resolved.iter().map(Resolved::id).collect::<Result<Vec<_>>>()?;
            Ok(Some(
                stored
                    .stored()
                    .ledger
                    .other_attempts(subjects.iter().map(|subject| subject.run.identity().evaluation), &own)?
                    .len(),
            ))
        }
    }
}

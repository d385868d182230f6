use super::Exit;
use super::context::Context;
use super::screen;
use crate::error::Result;
use crate::workspace::ReportOptions;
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
        let Self { run, html, question, caveat: caveats, decision, seed } = self;
        let options = ReportOptions { question, caveats, decision, seed, html };
        let report = context.workspace.report(&run, &options)?;
        if options.html.is_none() && !context.json {
            screen::ignore_closed_pipe(std::io::stdout().write_all(report.markdown().as_bytes()))?;
            return Ok(None);
        }
        context.print(&report, |screen, _| {
            if let Some(path) = &options.html {
                screen.line(format!("Wrote {}", path.display()));
            }
        })
    }
}

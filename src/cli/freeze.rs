use super::Exit;
use super::context::Context;
use super::screen::Screen;
use crate::error::Result;
use crate::words::quoted;
use crate::workspace::{Disposition, FreezeOptions};

pub use crate::workspace::Frozen;

/// Name closed runs as a baseline, with a signed disposition
///
/// A name never moves. To correct a baseline, freeze another that supersedes it.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
    #[arg(long)]
    name: String,
    #[arg(long, default_value = "usable")]
    disposition: Disposition,
    /// A known limitation. Start it with a class or a code, as in "evidence: …", to accept those faults
    #[arg(long, value_name = "TEXT")]
    caveat: Vec<String>,
    /// The question that these runs answer, for the report
    #[arg(long, value_name = "TEXT")]
    question: Option<String>,
    /// The decision that they support, for the report
    #[arg(long, value_name = "TEXT")]
    decision: Option<String>,
    /// The baseline that this one corrects
    #[arg(long, value_name = "BASELINE")]
    supersedes: Option<String>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = FreezeOptions {
            disposition: self.disposition,
            caveats: self.caveat,
            question: self.question,
            decision: self.decision,
            supersedes: self.supersedes,
        };
        context.print(&context.workspace.freeze(&self.runs, &self.name, &options)?, draw)
    }
}

fn draw(screen: &mut Screen, Frozen { baseline, record }: &Frozen) {
    screen.line(format!("Froze {} as {} (record {record})", baseline.name, baseline.disposition.describe()));
    for run in &baseline.runs {
        let identity = run.identity.as_ref().map_or("unknown".into(), |identity| identity.evaluation.short());
        screen.field("run", format!("{}, identity {identity}", run.name));
        for failure in &run.failures {
            screen.field("", failure);
        }
    }
    screen.field("next", format!("evl report {0}, or evl bundle {0} -o FILE", quoted(&baseline.name)));
}

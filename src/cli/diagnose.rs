mod layers;
mod scores;
mod text;

use super::Exit;
use super::context::{Context, PolicyArguments};
use crate::audit::Verdict;
use crate::error::{Fault, Result};
use crate::evidence::Layer;
use crate::store::{OutputFile, Readers};
use crate::workspace::DiagnoseRunsOptions;

pub use crate::workspace::Diagnosed;
pub use text::draw_diagnosis;

/// Say why two runs differ, layer by layer
#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier run, or the baseline
    a: String,
    /// The later run
    b: String,
    /// Append both runs and the diagnosis to the ledger
    #[arg(long)]
    record: bool,
    /// Ask whether the evidence supports crediting this layer
    #[arg(long, value_name = "LAYER")]
    claim: Option<Layer>,
    /// The layers that are meant to differ [default: model]
    #[arg(long, value_name = "LAYER", value_delimiter = ',')]
    varying: Vec<Layer>,
    /// A repeat of A or B, from which to measure noise
    #[arg(long, value_name = "RUN")]
    noise: Vec<String>,
    /// Count circumstances, such as host and code revision, as a change
    #[arg(long)]
    strict: bool,
    /// Work out the cases needed to detect a true difference of this size
    #[arg(long, value_name = "SIZE")]
    effect: Option<f64>,
    /// Show every change, task and segment, not one screen's worth
    #[arg(long)]
    all: bool,
    /// Exit 1 unless the verdict is `reproduced`
    #[arg(long)]
    exit_code: bool,
    /// Also write a page with every differing case
    #[arg(long, value_name = "FILE")]
    html: Option<std::path::PathBuf>,
    #[command(flatten)]
    policy: PolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = DiagnoseRunsOptions {
            claim: self.claim,
            varying: self.varying,
            noise: self.noise,
            strict: self.strict,
            effect: self.effect,
            examples: Some(if self.all { 20 } else { 3 }),
            page: self.html.is_some(),
            record: if self.record { Some(self.policy.choice()?) } else { None },
        };
        let result = context.workspace.diagnose(&self.a, &self.b, &options)?;
        if let Some((path, page)) = self.html.as_ref().zip(result.page.as_ref()) {
            OutputFile::write(path, Readers::Owner, page)?;
        }
        context.print(&result, |screen, result| text::draw(screen, result, self.all))?;
        Ok(match result.diagnosis.verdict {
            Verdict::Reproduced => None,
            _ if self.exit_code => Some(Fault::Failed),
            _ => None,
        })
    }
}

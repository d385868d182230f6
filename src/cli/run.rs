use super::Exit;
use super::context::{Context, PolicyArguments};
use super::replay::{Sending, print_unless_dry, tell};
use crate::error::Result;
use crate::workspace::{Answerer, DryRunOr, RunOptions};
use std::path::PathBuf;

/// Run a small evaluation, for people with no harness
///
/// Exits as `evl check` would on the new run.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "EVAL.toml")]
    eval: PathBuf,
    /// An OpenAI-compatible server
    #[arg(long, value_name = "URL", required_unless_present = "double", requires = "model")]
    to: Option<String>,
    #[arg(long, requires = "to")]
    model: Option<String>,
    /// Answer from the built-in test double, which says nothing about a live model
    #[arg(long, conflicts_with = "to")]
    double: bool,
    /// The run's name [default: the evaluation's]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    policy: PolicyArguments,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let answerer = match (self.to, self.model) {
            (Some(url), Some(name)) => Answerer::Model { url, name },
            _ => Answerer::Double,
        };
        let options = RunOptions { name: self.name, sending: self.sending.options(), policy: self.policy.choice()? };
        let result = context.workspace.run(&self.eval, &answerer, &options, tell)?;
        print_unless_dry(context, &result, |screen, check| super::check::draw(screen, check, false))?;
        let DryRunOr::Done(check) = result else { return Ok(None) };
        Ok(super::gate::exit(check.outcome))
    }
}

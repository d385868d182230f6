use super::Exit;
use super::context::{Context, PolicyArguments};
use super::replay::{Cost, Sending, execute};
use crate::audit;
use crate::error::{Error, Fault, Result};
use crate::evidence::{RunHeader, RunOrigin};
use crate::replay::{Destination, Eval, Execution};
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
        let eval = Eval::read(&self.eval)?;
        let (mut plan, destination) =
            (eval.plan()?, self.to.as_deref().map_or(Ok(Destination::Double), |url| self.sending.destination(url))?);
        if plan.jobs.is_empty() {
            return Err(Error::input("the file of cases has a header and no case").at(self.eval.display()));
        }
        self.sending.adjust(&mut plan);
        self.model.iter().for_each(|model| plan.ask_model(model));
        let cost = (!self.double || self.sending.dry_run).then(|| Cost::announce(&plan, 1));
        if self.sending.dry_run {
            return context.print(&cost, |_, _| {});
        }
        let opening = RunHeader::new(self.name.as_deref().unwrap_or(&eval.name), RunOrigin::Ran, "evl");
        let run = context.session().appending(self.policy.choice()?, |appender| {
            execute(
                appender,
                Execution {
                    plan: &plan,
                    destination: &destination,
                    opening,
                    naming: crate::ledger::Naming::of(&self.name),
                },
            )
        })?;
        let check = audit::check(&run);
        context.print(&check, |screen, check| super::check::draw(screen, check, false))?;
        Ok((!check.findings.is_empty()).then_some(Fault::Failed))
    }
}

//! `run`: a small evaluation, for people with no harness.

use super::replay_sending::execute;
use super::{Cost, DryRunOr, SendNotice, SendOptions, Workspace};
use crate::audit::{self, Check};
use crate::error::{Error, Result};
use crate::evidence::{KeepText, RunHeader, RunOrigin};
use crate::ledger::{Naming, PolicyChoice};
use crate::replay::{Destination, Eval, Execution};
use std::path::Path;

/// What answers an evaluation's cases.
#[derive(Debug, Clone)]
pub enum Answerer {
    /// A model behind OpenAI's chat API.
    Model {
        /// The server's address.
        url: String,
        /// The model to ask for.
        name: String,
    },
    /// The built-in test double, which says nothing about a live model.
    Double,
}

/// How to run an evaluation.
#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// The run's name. The default is the evaluation's, made unique.
    pub name: Option<String>,
    /// How to reach the model.
    pub sending: SendOptions,
    /// How the run is kept.
    pub policy: PolicyChoice,
}

impl Workspace {
    /// Runs the evaluation in the TOML file `eval`, keeps the new run, and checks it.
    ///
    /// The same call takes up a run that was interrupted. `notify` hears the cost before a model is asked.
    pub fn run(
        &self,
        eval: impl AsRef<Path>,
        answerer: &Answerer,
        options: &RunOptions,
        mut notify: impl FnMut(SendNotice),
    ) -> Result<DryRunOr<Check>> {
        let session = self.session();
        let path = eval.as_ref();
        let eval = Eval::read(path)?;
        let mut plan = eval.plan()?;
        let destination = match answerer {
            Answerer::Model { url, name } => {
                plan.ask_model(name);
                options.sending.destination(url)?
            }
            Answerer::Double => Destination::Double,
        };
        if plan.jobs.is_empty() {
            return Err(Error::input("the file of cases has a header and no case").at(path.display()));
        }
        options.sending.apply_to(&mut plan);
        if options.sending.dry_run {
            return Ok(DryRunOr::DryRun(Cost::announce(&plan, 1, &mut notify)));
        }
        if let Answerer::Model { .. } = answerer {
            Cost::announce(&plan, 1, &mut notify);
        }

        let header = RunHeader::new(options.name.as_deref().unwrap_or(&eval.name), RunOrigin::Ran, "evl");
        let execution = Execution { plan: &plan, destination: &destination, header, naming: Naming::of(&options.name) };
        let run = session.appending(options.policy.clone(), |appender| {
            let made = execute(appender, execution, &mut notify)?;
            self.load_new_run(appender, made.id, KeepText::Nothing)
        })?;
        Ok(DryRunOr::Done(audit::check(&run)))
    }
}

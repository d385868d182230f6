//! `replay`: a run's questions asked again, as a new run, and the diagnosis of the two.

use super::replay_lineage::{Parent, diagnose_child};
use super::replay_sending::execute;
use super::resolve::Resolved;
use super::{Cost, DryRunOr, SendNotice, SendOptions, Skipped, Workspace};
use crate::audit::SameDistribution;
use crate::audit::{self, Diagnosis};
use crate::error::{Error, Result};
use crate::evidence::{KeepText, Run, RunOrigin};
use crate::grade;
use crate::ledger::{Naming, PolicyChoice};
use crate::replay::{Execution, RequestPlan, Subset};
use crate::words::quoted;
use schemars::JsonSchema;
use serde::Serialize;
use std::num::NonZeroUsize;
use std::sync::Arc;

/// How to replay a run.
#[derive(Debug, Clone, Default)]
pub struct ReplayOptions {
    /// Asks this model in place of the recorded one.
    pub model: Option<String>,
    /// Asks only this many cases, drawn at random.
    pub sample: Option<NonZeroUsize>,
    /// For drawing the sample.
    pub seed: u64,
    /// The new run's name. The default is the old one's with `-replayed`, made unique.
    pub name: Option<String>,
    /// How to reach the model.
    pub sending: SendOptions,
    /// How the new run is kept. The default is as the old one is.
    pub policy: PolicyChoice,
}

/// A new run, beside the one that it repeats.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Repeated {
    /// The new run's name.
    pub run: String,
    /// A is the old run, and B the new one.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The cases that could not be asked again.
    pub skipped: Vec<Skipped>,
    /// With several trials: whether the answers could come from the same distribution as before.
    pub distribution: Option<SameDistribution>,
}

impl Workspace {
    /// Asks a run's questions again of the server at the URL `to`, and keeps the new run and the diagnosis of the two.
    ///
    /// The same call takes up a replay that was interrupted. `notify` hears the cost before anything is sent.
    pub fn replay(
        &self,
        run: &str,
        to: &str,
        options: &ReplayOptions,
        mut notify: impl FnMut(SendNotice),
    ) -> Result<DryRunOr<Repeated>> {
        let session = self.session();
        let resolved = session.resolve(run)?;
        let destination = options.sending.destination(to)?;
        let whole = resolved.load(KeepText::Examples)?;
        let plan = plan(&whole, &resolved, options)?;
        let cost = Cost::announce(&plan, 1, &mut notify);
        if plan.jobs.is_empty() {
            return Err(Error::unestablished(format!("no case of {run} can be replayed"))
                .hint(format!("evl check {}", quoted(run))));
        }
        if options.sending.dry_run {
            return Ok(DryRunOr::DryRun(cost));
        }
        if let Some(why) = &plan.ungraded {
            notify(SendNotice::Ungraded { why });
        }
        // The permutation test reads every answer, and needs a case with several trials in one of the runs.
        let has_trials = plan.trials > 1 || whole.all_cases().any(|(_, case)| case.trials.len() > 1);
        let keep = if has_trials { KeepText::Everything } else { KeepText::Examples };
        let old = counterpart(whole, &resolved, &plan, keep)?;

        session.appending(options.policy.clone(), |appender| {
            let parent = Parent::keep(appender, &resolved)?;
            let header = parent.child(RunOrigin::Replayed, options.name.as_deref());
            let naming = Naming::of(&options.name);
            let made =
                execute(appender, Execution { plan: &plan, destination: &destination, header, naming }, &mut notify)?;
            let new = self.load_new_run(appender, made.id, keep)?;
            let diagnosis = diagnose_child(appender, &old, &new, [parent.id, made.id])?;
            let distribution = if has_trials { audit::same_distribution(&old, &new) } else { None };
            Ok(DryRunOr::Done(Repeated { run: made.name, diagnosis, skipped: cost.skipped, distribution }))
        })
    }
}

fn plan(run: &Run, resolved: &Resolved, options: &ReplayOptions) -> Result<RequestPlan> {
    let mut plan = RequestPlan::of(run, resolved.source())?;
    options.sending.apply_to(&mut plan);
    if let Some(size) = options.sample {
        plan.sample(size.get(), options.seed);
    }
    if let Some(model) = &options.model {
        plan.ask_model(model);
    }
    Ok(plan)
}

/// The part of the old run that `plan` asks again, with as much of its text as `keep` says.
fn counterpart(whole: Run, resolved: &Resolved, plan: &RequestPlan, keep: KeepText) -> Result<Run> {
    let is_partial = plan.jobs.len() < whole.all_cases().count() || whole.tasks.values().any(Vec::is_empty);
    let lacks_text = keep == KeepText::Everything && whole.all_cases().any(|(_, case)| case.text.is_none());
    if !is_partial && !lacks_text {
        return Ok(whole);
    }
    let mut source = whole.source.clone().expect("a resolved run keeps its source");
    // Frees its memory before the second reading.
    drop(whole);
    if is_partial {
        source = Arc::new(Subset::new(source, plan.cases()));
    }
    let mut run = grade::load_shared(source, keep)?;
    run.name.clone_from(&resolved.argument);
    Ok(run)
}

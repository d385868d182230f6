use super::Exit;
use super::context::{Context, PolicyArguments};
use super::diagnose::draw_diagnosis;
use super::screen::{self, Screen};
use crate::audit::{self, DiagnoseOptions, Diagnosis, SameDistribution};
use crate::error::{Error, Result};
use crate::evidence::Run;
use crate::evidence::{RunHeader, RunOrigin};
use crate::ledger::Appender;
use crate::proof::{Kind, RunId};
use crate::replay::{Destination, Execution, Plan, Skipped, Subset};
use crate::wire::{Client, Upstream};
use crate::words::{count, some_of};
use crate::workspace::resolve::{self, Place, Resolved};
use schemars::JsonSchema;
use serde::Serialize;
use std::num::{NonZeroU32, NonZeroUsize};

/// How to reach a model. None of it ever comes from a recorded run.
#[derive(clap::Args)]
pub struct Sending {
    /// The variable that holds the API key [default: the provider's usual one, for that provider or this machine]
    #[arg(long, value_name = "VARIABLE")]
    key_env: Option<String>,
    /// How many times to ask each case
    #[arg(long, value_name = "K")]
    trials: Option<NonZeroU32>,
    /// How many calls at once [default: as recorded]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// For each call
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
    /// Say what would be spent, and send nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Sending {
    pub fn destination(&self, url: &str) -> Result<Destination> {
        Client::new(Upstream::new(url)?, self.key_env.clone(), std::time::Duration::from_secs(self.timeout.into()))
            .map(Destination::Live)
    }

    pub fn adjust(&self, plan: &mut Plan) {
        plan.trials = self.trials.map_or(plan.trials, Into::into);
        plan.concurrency = self.concurrency.map_or(plan.concurrency, Into::into);
    }
}

/// What a command is about to spend.
#[derive(Serialize, JsonSchema)]
pub struct Cost {
    calls: u64,
    /// An estimate.
    tokens: u64,
    skipped: Vec<Skipped>,
}

impl Cost {
    /// Says what `times` runs of `plan` would take, before any is made.
    pub fn announce(plan: &Plan, times: u64) -> Self {
        let cost = Self {
            calls: plan.jobs.len() as u64 * u64::from(plan.trials) * times,
            tokens: plan.tokens().saturating_mul(times),
            skipped: plan.skipped.clone(),
        };
        let mut by_reason = std::collections::BTreeMap::<_, Vec<_>>::new();
        plan.skipped.iter().for_each(|skipped| {
            by_reason.entry(&skipped.why).or_default().push(format!("{}/{}", skipped.case.task, skipped.case.case))
        });
        by_reason
            .iter()
            .for_each(|(why, cases)| screen::tell(format!("Cannot be replayed, because {why}: {}", some_of(cases))));
        screen::tell(format!(
            "This takes {}, {} at a time, and about {}.",
            count(cost.calls, "call"),
            plan.concurrency,
            count(cost.tokens, "token")
        ));
        cost
    }
}

pub fn execute(appender: &mut Appender, execution: Execution) -> Result<Run> {
    let calls = execution.plan.jobs.len() as u64 * u64::from(execution.plan.trials);
    let resumed = |done| {
        if done > 0 {
            screen::tell(format!("Resuming; {done} are done."));
        }
    };
    let (id, _) = crate::progress::while_counting("asking", calls, || execution.run(appender, resumed))?;
    load(appender, id)
}

pub fn load(appender: &mut Appender, id: RunId) -> Result<Run> {
    crate::grade::load(
        &appender.writer()?.ledger().run(id)?.ok_or_else(|| Error::failed(format!("run {id} is gone")))?,
        crate::evidence::KeepText::Everything,
    )
}

/// The opening of a run that repeats `parent`. Files are imported first, so that the link leads somewhere.
pub fn derived(
    appender: &mut Appender,
    parent: &Resolved,
    how: RunOrigin,
    name: Option<&str>,
    format: &str,
) -> Result<RunHeader> {
    let (id, own_name) = match &parent.place {
        Place::Files(log) => resolve::import_files(appender, log, None).map(|kept| (kept.id, kept.name))?,
        _ => (parent.id()?, parent.source().name().into()),
    };
    let default = format!("{}-{}", &own_name[..own_name.floor_char_boundary(150)], how.name());
    Ok(RunHeader {
        parents: vec![id],
        bundle: parent.bundle_digest()?,
        ..RunHeader::new(name.unwrap_or(&default), how, if format.is_empty() { "events" } else { format })
    })
}

/// Ask a run's questions again, and diagnose the two
#[derive(clap::Args)]
pub struct Arguments {
    run: String,
    /// The model server
    #[arg(long, value_name = "URL")]
    to: String,
    /// Ask this model in place of the recorded one
    #[arg(long)]
    model: Option<String>,
    /// Only this many cases, drawn at random
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// For --sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The new run's name
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    policy: PolicyArguments,
}

/// A new run, beside the one that it repeats.
#[derive(Serialize, JsonSchema)]
pub struct Repeated {
    pub(super) run: String,
    #[serde(flatten)]
    pub(super) diagnosis: Diagnosis,
    skipped: Vec<Skipped>,
    /// With several trials: whether the answers could come from the same distribution as before.
    distribution: Option<SameDistribution>,
}

impl Repeated {
    /// Diagnoses the two, and appends the diagnosis.
    pub fn of(appender: &mut Appender, old: &Run, new: &Run, ids: [RunId; 2], skipped: Vec<Skipped>) -> Result<Self> {
        let diagnosis = audit::diagnose(old, new, &DiagnoseOptions::default());
        appender.writer()?.append_annotation(
            Kind::DIAGNOSIS,
            &ids,
            None,
            &super::diagnose::Stored { runs: ids, diagnosis: diagnosis.without_text([&ids[0].short(), &new.name]) },
        )?;
        Ok(Self { run: new.name.clone(), diagnosis, skipped, distribution: None })
    }

    pub fn draw(screen: &mut Screen, repeated: &Self) {
        draw_diagnosis(screen, &repeated.diagnosis, false);
        if let Some(test) = &repeated.distribution {
            let finding = if test.p < 0.05 {
                "the answers come from another distribution than before"
            } else {
                "no sign of another distribution, which does not show the same one"
            };
            screen.field("trials", format!("{finding} (p {:.3}, over {})", test.p, count(test.cases, "case")));
        }
        screen.field("kept", format!("as {}", repeated.run));
    }
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (resolved, destination) = (context.session().resolve(&self.run)?, self.sending.destination(&self.to)?);
        let mut old = resolved.load(crate::evidence::KeepText::Everything)?;
        let mut plan = Plan::of(&old, resolved.source())?;
        self.sending.adjust(&mut plan);
        self.sample.into_iter().for_each(|size| plan.sample(size.get(), self.seed));
        self.model.iter().for_each(|model| plan.ask_model(model));
        let cost = Cost::announce(&plan, 1);
        if plan.jobs.is_empty() {
            return Err(Error::unestablished(format!("no case of {} can be replayed", self.run))
                .hint(format!("evl check {}", crate::words::quoted(&self.run))));
        }
        if self.sending.dry_run {
            return context.print(&cost, |_, _| {});
        }
        plan.ungraded.iter().for_each(|why| screen::tell(format!("Only the outputs will be compared: {why}.")));
        if plan.jobs.len() < old.all_cases().count() || old.tasks.values().any(Vec::is_empty) {
            old = crate::grade::load(
                &Subset { whole: resolved.source(), cases: plan.cases() },
                crate::evidence::KeepText::Everything,
            )?;
            old.name.clone_from(&self.run);
        }
        let repeated = context.session().appending(self.policy.choice()?, |appender| {
            let opening =
                derived(appender, &resolved, RunOrigin::Replayed, self.name.as_deref(), &plan.manifest.format)?;
            let parent = opening.parents[0];
            let new = execute(
                appender,
                Execution {
                    plan: &plan,
                    destination: &destination,
                    opening,
                    naming: crate::ledger::Naming::of(&self.name),
                },
            )?;
            let ids = [parent, appender.summaries().last().map_or(parent, |kept| kept.id)];
            Ok(Repeated {
                distribution: audit::same_distribution(&old, &new),
                ..Repeated::of(appender, &old, &new, ids, cost.skipped)?
            })
        })?;
        context.print(&repeated, Repeated::draw)
    }
}

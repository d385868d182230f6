mod ci;

use super::Exit;
use super::context::{Context, write_file};
use super::screen::{BAD, DOUBT, GOOD, Screen};
use crate::audit::{self, BaselineRule, Decision, Outcome, Reference, Rules, Tasks};
use crate::error::{At, Error, Fault, Result};
use crate::evidence::{Digest, Layer, Run, json};
use crate::import::read_text;
use crate::ledger::Key;
use crate::proof::{Kind, RunId};
use crate::words::count;
use crate::workspace::resolve::Resolved;
use schemars::JsonSchema;
use serde::Serialize;
use std::path::PathBuf;

/// Pass or fail a run, in a way that missing data cannot pass
///
/// Exits 0 on a pass, 1 on a fail and 3 when the evidence cannot say.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present = "register")]
    run: Option<String>,
    /// The tasks or suites that must have a score
    #[arg(long, value_delimiter = ',', value_name = "A,B", required_unless_present = "rules")]
    tasks: Vec<String>,
    /// A floor on their average
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    min: Option<f64>,
    /// A ceiling on their average, where lower is better
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    max: Option<f64>,
    /// [default: each task's first declared metric]
    #[arg(long)]
    metric: Option<String>,
    /// Rules in TOML, in place of the options above
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tasks", "min", "max", "metric"])]
    rules: Option<PathBuf>,
    /// The run that each task must be no worse than
    #[arg(long, value_name = "RUN")]
    baseline: Option<String>,
    /// By how much a task may truly be worse, such as 0.02
    #[arg(long, value_name = "M")]
    margin: Option<f64>,
    /// The layers that may differ from the baseline [default: model]
    #[arg(long, value_name = "LAYER", value_delimiter = ',')]
    varying: Vec<Layer>,
    /// Put the rules in the ledger before the run, and judge nothing
    #[arg(long, conflicts_with = "run")]
    register: bool,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write a Markdown summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Gated {
    #[serde(flatten)]
    decision: Decision,
    rules: Rules,
    baseline_id: Option<RunId>,
    /// Whether the ledger had these very rules before it had the run.
    registered: bool,
    /// Other runs of the same identity, or judged by the same rules, that the ledger had before this one.
    earlier_attempts: Option<usize>,
    /// The index of the decision's record.
    record: Option<u64>,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let rules = self.rules()?;
        let subject = Digest::of(json::to_vec(&rules)).number();
        let Some(argument) = &self.run else {
            let record = context.session().appending(Default::default(), |appender| {
                appender.writer()?.append_annotation(Kind::RULES, &[], Some(subject), &rules)
            })?;
            return context.print_done(record, "Registered the rules");
        };
        let resolved = context.session().resolve(argument)?;
        let named = rules
            .baseline
            .as_ref()
            .and_then(|rule| rule.run.as_deref())
            .map(|run| context.session().resolve(run))
            .transpose()?;
        let (run, baseline) = (
            resolved.load(crate::evidence::KeepText::Examples)?,
            named.as_ref().map(|named| named.load(crate::evidence::KeepText::Nothing)).transpose()?,
        );
        let objections =
            named.as_ref().map(|named| named.objections(context.session())).transpose()?.unwrap_or_default();
        let decision = audit::gate(&run, &rules, baseline.as_ref().map(|run| Reference { run, objections }).as_ref())?;
        let baseline_id = named.as_ref().map(Resolved::id).transpose()?;
        let mut gated = Gated { decision, rules, baseline_id, registered: false, earlier_attempts: None, record: None };
        gated.add_history(context, &resolved, &run, subject)?;
        self.junit.iter().try_for_each(|path| write_file(path, ci::junit(&gated)))?;
        self.markdown.iter().try_for_each(|path| write_file(path, ci::markdown(&gated)))?;
        context.print(&gated, draw)?;
        Ok([None, Some(Fault::Unestablished), Some(Fault::Failed)][gated.decision.decision as usize])
    }

    fn rules(&self) -> Result<Rules> {
        let mut rules = match &self.rules {
            Some(path) => Rules::parse(&read_text(path)?).at(path.display())?,
            None => Rules {
                tasks: Tasks::Names(self.tasks.clone()),
                metric: self.metric.clone(),
                min: self.min,
                max: self.max,
                ..Rules::default()
            },
        };
        if self.baseline.is_some() || self.margin.is_some() {
            let given = rules.baseline.take();
            let unset = || {
                Error::input("a baseline needs a margin, fixed before the run")
                    .hint("add --margin 0.02 to allow a true drop of two points")
            };
            let margin = self.margin.or(given.as_ref().map(|rule| rule.margin)).ok_or_else(unset)?;
            let BaselineRule { run, varying, .. } = given.unwrap_or_default();
            rules.baseline = Some(BaselineRule { run: self.baseline.clone().or(run), margin, varying });
        }
        rules.baseline.iter_mut().for_each(|rule| rule.varying.extend(&self.varying));
        rules.validate().map(|()| rules)
    }
}

impl Gated {
    /// For a run in the ledger: what came before it, and the record of this decision.
    fn add_history(&mut self, context: &Context, resolved: &Resolved, run: &Run, subject: u64) -> Result<()> {
        let Some(stored) = resolved.stored() else { return Ok(()) };
        let (ledger, opened) = (stored.ledger, stored.entry.index);
        let registrations = ledger.records(Key::Subject(Kind::RULES, subject), &|entry| entry.index < opened)?;
        self.registered =
            registrations.iter().any(|record| record.json::<Rules>().is_ok_and(|rules| rules == self.rules));
        let same_identity = ledger
            .attempts(run.identity().evaluation)?
            .into_iter()
            .filter(|(_, closed)| *closed < opened)
            .map(|(id, _)| id);
        let same_rules =
            ledger.entries(Key::Subject(Kind::DECISION, subject), &|_| true)?.into_iter().filter_map(|entry| entry.run);
        let earlier: std::collections::BTreeSet<_> =
            same_identity.chain(same_rules).filter(|id| *id != stored.id && Some(*id) != self.baseline_id).collect();
        self.earlier_attempts = Some(earlier.len());
        match context
            .session()
            .writer()
            .and_then(|mut writer| writer.append_annotation(Kind::DECISION, &[stored.id], Some(subject), self))
        {
            Ok(record) => self.record = Some(record),
            // The outcome stands for someone who may only read the ledger.
            Err(error) => self.decision.notes.push(format!("the decision was not appended: {error}")),
        }
        Ok(())
    }

    fn history(&self) -> Option<String> {
        let rules =
            if self.registered { "were registered before the run" } else { "were not registered before the run" };
        let record = self.record.map(|record| format!(" This decision is record {record}.")).unwrap_or_default();
        Some(format!(
            "The rules {rules}; the ledger holds {}.{record}",
            count(self.earlier_attempts?, "earlier attempt")
        ))
    }
}

fn draw(screen: &mut Screen, gated: &Gated) {
    let style = |outcome: Outcome| [GOOD, DOUBT, BAD][outcome as usize];
    let decision = &gated.decision;
    screen.item(style(decision.decision), &format!("{}  ", decision.decision.name().to_uppercase()), &decision.run);
    for check in &decision.checks {
        screen.item(
            style(check.outcome),
            &format!("  {:<13}", check.outcome.name()),
            format!("{}: {}", check.name, check.message),
        );
    }
    decision.notes.iter().for_each(|note| screen.item(super::screen::DIM, "  note         ", note));
    gated.history().into_iter().for_each(|history| screen.line(history));
}

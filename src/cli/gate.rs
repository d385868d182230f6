mod ci;
mod history;

use super::Exit;
use super::context::Context;
use super::screen::{BAD, DIM, DOUBT, GOOD, Screen};
use crate::error::{At, Fault, Result};
use crate::evidence::Layer;
use crate::import::read_text;
use crate::store::{OutputFile, Readers};
use crate::workspace::{GateOptions, Limit, Outcome, Rules, Tasks};
use std::path::PathBuf;

pub use crate::workspace::Gated;

/// Pass or fail a run, in a way that missing data cannot pass
///
/// Exits 0 on a pass, 1 on a fail and 3 when the evidence cannot say. Each N is a count, or a share such as 2%.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required_unless_present = "register")]
    run: Option<String>,
    /// The tasks or suites that must have a score [default: the baseline's]
    #[arg(long, value_delimiter = ',', value_name = "A,B", required_unless_present_any = ["rules", "baseline"])]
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
    /// How many cases may go from pass to fail, with or without a margin
    #[arg(long, value_name = "N")]
    max_lost: Option<Limit>,
    /// The layers that may differ from the baseline [default: model]
    #[arg(long, value_name = "LAYER", value_delimiter = ',')]
    varying: Vec<Layer>,
    /// Allow rows that are lacking, erased or locked, counted both ways
    #[arg(long, value_name = "N")]
    max_absent: Option<Limit>,
    /// Allow grades that were edited by hand
    #[arg(long, value_name = "N")]
    max_edited: Option<Limit>,
    /// Allow grades that should have been checked, and could not be
    #[arg(long, value_name = "N")]
    max_unchecked: Option<Limit>,
    /// Allow grades that an inferred grader disputes
    #[arg(long, value_name = "N")]
    max_disputed: Option<Limit>,
    /// Allow some cases to count for more than others
    #[arg(long)]
    allow_weights: bool,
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

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let options = self.options()?;
        let Some(run) = &self.run else {
            return context.print_done(context.workspace.register_rules(&options)?, "Registered the rules");
        };
        let gated = context.workspace.gate(run, &options)?;
        if let Some(path) = &self.junit {
            OutputFile::write(path, Readers::Anyone, ci::junit(&gated))?;
        }
        if let Some(path) = &self.markdown {
            OutputFile::write(path, Readers::Anyone, ci::markdown(&gated))?;
        }
        context.print(&gated, draw)?;
        Ok(exit(gated.decision.decision))
    }

    fn options(&self) -> Result<GateOptions> {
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
        rules.max_lost = self.max_lost.clone().or(rules.max_lost);
        rules.max_absent = self.max_absent.clone().or(rules.max_absent);
        rules.max_edited = self.max_edited.clone().or(rules.max_edited);
        rules.max_unchecked = self.max_unchecked.clone().or(rules.max_unchecked);
        rules.max_disputed = self.max_disputed.clone().or(rules.max_disputed);
        rules.allow_weights |= self.allow_weights;
        Ok(GateOptions { rules, baseline: self.baseline.clone(), margin: self.margin, varying: self.varying.clone() })
    }
}

pub fn exit(outcome: Outcome) -> Exit {
    match outcome {
        Outcome::Pass => None,
        Outcome::Inconclusive => Some(Fault::Unestablished),
        Outcome::Fail => Some(Fault::Failed),
    }
}

fn draw(screen: &mut Screen, gated: &Gated) {
    let style = |outcome| match outcome {
        Outcome::Pass => GOOD,
        Outcome::Inconclusive => DOUBT,
        Outcome::Fail => BAD,
    };
    let decision = &gated.decision;
    screen.item(style(decision.decision), &format!("{}  ", decision.decision.name().to_uppercase()), &decision.run);
    for check in &decision.checks {
        let label = format!("  {:<13}", check.outcome.name());
        screen.item(style(check.outcome), &label, format!("{}: {}", check.name, check.detail()));
    }
    for note in &decision.notes {
        screen.item(DIM, "  note         ", note);
    }
    for sentence in history::sentences(gated) {
        screen.line(sentence);
    }
}

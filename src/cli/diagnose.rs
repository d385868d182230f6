mod text;

use super::Exit;
use super::context::{Context, PolicyArguments};
use crate::audit::{self, DiagnoseOptions, Diagnosis, Verdict};
use crate::error::{Fault, Result};
use crate::evidence::{Disposition, Layer, Run};
use crate::ledger::AppendSummary;
use crate::proof::{Kind, RunId};
use crate::workspace::resolve::{self, Place, Resolved};
use schemars::JsonSchema;
use serde::Serialize;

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

#[derive(Serialize, JsonSchema)]
pub struct Diagnosed {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    /// Present when either run was named through a baseline.
    baseline: Option<Standing>,
    /// Other runs in the ledger with the identity of A or B. They are not used unless given as `--noise`.
    same_identity: Vec<String>,
    recorded: Option<Recorded>,
}

#[derive(Serialize, JsonSchema)]
struct Standing {
    name: String,
    disposition: Disposition,
    contract_holds: bool,
    objections: Vec<String>,
    caveats: Vec<String>,
}

impl Standing {
    fn contract(&self, diagnosis: &Diagnosis) -> String {
        if self.contract_holds && diagnosis.verdict == Verdict::Inconclusive {
            return format!("Cases and recorded settings match the baseline {}, but that is not enough:", self.name);
        }
        let verdict = if self.contract_holds {
            "holds".into()
        } else {
            format!("no longer holds: {}", diagnosis.incomparable.join("; "))
        };
        format!("The contract of the baseline {} {verdict}.", self.name)
    }
}

#[derive(Serialize, JsonSchema)]
struct Recorded {
    runs: Vec<AppendSummary>,
    record: u64,
}

/// The body of a diagnosis record.
#[derive(Serialize)]
pub struct Stored {
    pub runs: [RunId; 2],
    pub diagnosis: Diagnosis,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let resolved = [context.session().resolve(&self.a)?, context.session().resolve(&self.b)?];
        let runs = resolve::load_both(
            resolved.each_ref(),
            if self.html.is_some() {
                crate::evidence::KeepText::Everything
            } else {
                crate::evidence::KeepText::Examples
            },
        )?;
        let noise = self
            .noise
            .iter()
            .map(|argument| context.session().resolve(argument)?.load(crate::evidence::KeepText::Examples))
            .collect::<Result<Vec<_>>>()?;
        let shown = if self.all { 20 } else { 3 };
        let options = DiagnoseOptions {
            claim: self.claim,
            varying: self.varying.clone(),
            noise: noise.iter().collect(),
            strict: self.strict,
            effect: self.effect,
            examples: Some(if self.html.is_some() { usize::MAX } else { shown }),
        };
        let diagnosis = audit::diagnose(&runs[0], &runs[1], &options);
        let standing = |resolved: &Resolved| {
            let Some(baseline) = resolved.baseline.clone() else { return Ok(None) };
            let (name, disposition, caveats) = (baseline.name, baseline.disposition, baseline.caveats);
            resolved.objections(context.session()).map(|objections| {
                Some(Standing { name, disposition, contract_holds: diagnosis.comparable, objections, caveats })
            })
        };
        let mut result = Diagnosed {
            baseline: standing(&resolved[0])?.or(standing(&resolved[1])?),
            same_identity: if diagnosis.noise.is_none() { same_identity(&resolved, &runs)? } else { Vec::new() },
            recorded: self.record.then(|| self.record(context, &resolved, &diagnosis)).transpose()?,
            diagnosis,
        };
        if let Some(path) = &self.html {
            let broken = result
                .baseline
                .iter()
                .filter(|baseline| !baseline.contract_holds)
                .map(|baseline| baseline.contract(&result.diagnosis));
            let standing: Vec<_> =
                broken.chain(result.baseline.iter().flat_map(|baseline| baseline.objections.clone())).collect();
            super::context::write_file(path, crate::publish::diagnosis_page(&result.diagnosis, &standing))?;
            result.diagnosis.examples.truncate(shown);
        }
        context.print(&result, |screen, result| text::draw(screen, result, self.all))?;
        // The process is about to end, and freeing a large run one case at a time would only delay it.
        std::mem::forget(runs);
        Ok((self.exit_code && result.diagnosis.verdict != Verdict::Reproduced).then_some(Fault::Failed))
    }

    fn record(&self, context: &Context, resolved: &[Resolved; 2], diagnosis: &Diagnosis) -> Result<Recorded> {
        context.session().appending(self.policy.choice()?, |appender| {
            let (mut kept, mut names) = (Vec::new(), Vec::new());
            for resolved in resolved {
                names.push(match &resolved.place {
                    Place::Files(log) => {
                        kept.push(resolve::import_files(appender, log, None)?);
                        kept.last().map(|run| (run.id, run.name.clone())).expect("just pushed")
                    }
                    _ => (resolved.id()?, resolved.source().name().into()),
                });
            }
            let stored = Stored {
                runs: [names[0].0, names[1].0],
                diagnosis: diagnosis.without_text([&names[0].1, &names[1].1]),
            };
            Ok(Recorded {
                record: appender.writer()?.append_annotation(Kind::DIAGNOSIS, &stored.runs, None, &stored)?,
                runs: kept,
            })
        })
    }
}

fn same_identity(resolved: &[Resolved; 2], runs: &[Run; 2]) -> Result<Vec<String>> {
    let Some(ledger) = resolved.iter().find_map(Resolved::stored).map(|run| run.ledger) else { return Ok(Vec::new()) };
    let others = ledger
        .other_attempts(runs.iter().map(|run| run.identity().evaluation), &[resolved[0].id()?, resolved[1].id()?])?;
    others.into_iter().take(20).filter_map(|id| ledger.run(id).transpose()).map(|run| Ok(run?.opening.name)).collect()
}

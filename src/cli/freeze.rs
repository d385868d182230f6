use super::Exit;
use super::context::Context;
use crate::audit::{self};
use crate::error::{Error, Result};
use crate::evidence::{Baseline, Disposition, FrozenRun, Run};
use crate::privacy::scrub_str;
use crate::words::quoted;
use schemars::JsonSchema;
use serde::Serialize;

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
    /// A known limitation. Start it with a class, as in "evidence: …", to accept that failure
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

#[derive(Serialize, JsonSchema)]
pub struct Frozen {
    #[serde(flatten)]
    baseline: Baseline,
    record: u64,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mut ids = Vec::new();
        for argument in &self.runs {
            let id =
                context.session().ensure_kept(&context.session().resolve(argument)?, crate::proof::Kind::BASELINE)?;
            ids.extend((!ids.contains(&id)).then_some(id));
        }
        let frozen = context.session().appending(Default::default(), |appender| {
            let writer = appender.writer()?;
            writer.require_role_for(crate::proof::Kind::BASELINE)?;
            let stored =
                |id| writer.ledger().run(id)?.ok_or_else(|| Error::input("only a run in this ledger can be frozen"));
            let baseline = Baseline {
                name: self.name.clone(),
                runs: ids
                    .into_iter()
                    .map(|id| self.vet(id, &crate::grade::load(&stored(id)?, crate::evidence::KeepText::Nothing)?))
                    .collect::<Result<_>>()?,
                disposition: self.disposition,
                caveats: self.caveat.iter().map(|text| scrub_str(text)).collect(),
                question: self.question.as_deref().map(scrub_str),
                decision: self.decision.as_deref().map(scrub_str),
                supersedes: self.supersedes.clone(),
            };
            Ok(Frozen { record: writer.freeze(&baseline)?, baseline })
        })?;
        context.print(&frozen, |screen, Frozen { baseline, record }| {
            screen.line(format!("Froze {} as {} (record {record})", baseline.name, baseline.disposition.describe()));
            baseline.runs.iter().for_each(|run| {
                screen.field("run", format!("{}, identity {}", run.name, run.identity.evaluation.short()))
            });
            screen.field("next", format!("evl report {0}, or evl bundle {0} -o FILE", quoted(&baseline.name)));
        })
    }

    fn vet(&self, id: crate::proof::RunId, run: &Run) -> Result<FrozenRun> {
        if !run.closed {
            return Err(Error::input(format!("run {} was never closed, so it could still change", run.name))
                .hint("append its close event, or finish its import"));
        }
        if run.manifest.test_double && self.disposition == Disposition::Usable {
            return Err(Error::failed(format!(
                "run {} came from a test double, so it is no baseline for a model",
                run.name
            ))
            .hint("run it against a server, or pass --disposition repair"));
        }
        let check = audit::check(run);
        let is_written_down = |class: audit::Class| {
            self.caveat.iter().any(|caveat| {
                caveat.split_once(':').is_some_and(|(start, why)| {
                    start.trim().eq_ignore_ascii_case(class.name()) && !why.trim().is_empty()
                })
            })
        };
        if let Some(finding) = check
            .findings
            .iter()
            .find(|finding| self.disposition == Disposition::Usable && !is_written_down(finding.class))
        {
            let class = finding.class.name();
            return Err(Error::failed(format!(
                "run {} cannot be signed as usable; {class} failure: {}",
                run.name, finding.message
            ))
            .hint(format!(
                "accept it with --caveat \"{class}: WHY IT IS STILL USABLE\", or pass --disposition repair"
            )));
        }
        let failures =
            check.findings.iter().map(|finding| format!("{}: {}", finding.class.name(), finding.message)).collect();
        Ok(FrozenRun { id, name: run.name.clone(), identity: check.identity, failures })
    }
}

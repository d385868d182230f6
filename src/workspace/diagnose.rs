//! Says why two runs differ, and keeps the answer in the ledger if asked.

use super::diagnosis_record::append_diagnosis;
use super::resolve::{self, Place, Resolved};
use super::{Session, Workspace};
use crate::audit::{self, DiagnoseOptions, Diagnosis, Verdict};
use crate::error::Result;
use crate::evidence::{Disposition, KeepText, Layer, Run};
use crate::ledger::{AppendSummary, PolicyChoice};
use schemars::JsonSchema;
use serde::Serialize;

/// How many runs of the same identity are suggested as repeats.
const REPEATS_MAX: usize = 20;

/// What [`Workspace::diagnose`] takes into account beyond the two runs.
#[derive(Debug, Clone, Default)]
pub struct DiagnoseRunsOptions {
    /// A layer that someone credits with the difference.
    pub claim: Option<Layer>,
    /// The layers that are meant to differ. Empty means the model.
    pub varying: Vec<Layer>,
    /// Repeats of either run, from which to measure noise.
    pub noise: Vec<String>,
    /// Count circumstances as a change of the runtime layer.
    pub strict: bool,
    /// The true difference for which to work out the cases needed.
    pub effect: Option<f64>,
    /// How many differing cases to quote. The default is three.
    pub examples: Option<usize>,
    /// Also make a web page with every differing case.
    pub page: bool,
    /// Append the diagnosis to the ledger, and import either run that is given as files under this policy.
    pub record: Option<PolicyChoice>,
}

/// A diagnosis, with what the ledger adds to it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Diagnosed {
    /// Why the runs differ.
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// Present when either run was named through a baseline.
    pub baseline: Option<BaselineStanding>,
    /// Other runs in the ledger with the identity of A or B. They are not used unless given as `--noise`.
    pub same_identity: Vec<String>,
    /// Present when the diagnosis was appended.
    pub recorded: Option<RecordedDiagnosis>,
    /// The web page, if one was asked for.
    #[serde(skip)]
    pub page: Option<String>,
}

/// Whether a baseline still serves for a comparison.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct BaselineStanding {
    /// The baseline's name.
    pub name: String,
    /// How it was signed.
    pub disposition: Disposition,
    /// Whether the other run is comparable with it.
    pub contract_holds: bool,
    /// Why it cannot be relied on, whatever its contents.
    pub objections: Vec<String>,
    /// The limitations that were signed with it.
    pub caveats: Vec<String>,
}

impl BaselineStanding {
    /// One sentence on whether its contract holds.
    pub fn contract(&self, diagnosis: &Diagnosis) -> String {
        let name = &self.name;
        if !self.contract_holds {
            format!("The contract of the baseline {name} no longer holds: {}.", diagnosis.incomparable.join("; "))
        } else if diagnosis.verdict == Verdict::Inconclusive {
            format!("Cases and recorded settings match the baseline {name}, but that is not enough:")
        } else {
            format!("The contract of the baseline {name} holds.")
        }
    }
}

/// What appending a diagnosis added to the ledger.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct RecordedDiagnosis {
    /// The runs that were given as files.
    pub runs: Vec<AppendSummary>,
    /// The index of the diagnosis's record.
    pub record: u64,
}

impl Workspace {
    /// Says why run `b` differs from run `a`, layer by layer.
    pub fn diagnose(&self, a: &str, b: &str, options: &DiagnoseRunsOptions) -> Result<Diagnosed> {
        let session = self.session();
        let resolved = [session.resolve(a)?, session.resolve(b)?];
        let keep = if options.page { KeepText::Everything } else { KeepText::Examples };
        let runs = resolve::load_both(resolved.each_ref(), keep)?;
        let mut repeats = Vec::new();
        for repeat in &options.noise {
            repeats.push(session.resolve(repeat)?.load(KeepText::Nothing)?);
        }
        let examples = options.examples.unwrap_or(3);
        let asked = DiagnoseOptions {
            claim: options.claim,
            varying: options.varying.clone(),
            noise: repeats.iter().collect(),
            strict: options.strict,
            effect: options.effect,
            examples: Some(if options.page { usize::MAX } else { examples }),
        };
        let mut diagnosis = audit::diagnose(&runs[0], &runs[1], &asked);
        let baseline = standing(&session, &resolved, &diagnosis)?;
        let same_identity =
            if diagnosis.noise.is_none() { same_identity(&session, &resolved, &runs)? } else { Vec::new() };
        let recorded = match &options.record {
            Some(policy) => Some(record(&session, policy, &resolved, &diagnosis)?),
            None => None,
        };
        let page = options.page.then(|| page(&diagnosis, baseline.as_ref()));
        diagnosis.examples.truncate(examples);
        free_in_background(runs);
        Ok(Diagnosed { diagnosis, baseline, same_identity, recorded, page })
    }
}

fn standing(session: &Session, resolved: &[Resolved; 2], diagnosis: &Diagnosis) -> Result<Option<BaselineStanding>> {
    for run in resolved {
        if let Some(baseline) = &run.baseline {
            return Ok(Some(BaselineStanding {
                name: baseline.name.clone(),
                disposition: baseline.disposition,
                contract_holds: diagnosis.comparable,
                objections: run.objections(session)?,
                caveats: baseline.caveats.clone(),
            }));
        }
    }
    Ok(None)
}

fn same_identity(session: &Session, resolved: &[Resolved; 2], runs: &[Run; 2]) -> Result<Vec<String>> {
    let Some(stored) = resolved.iter().find_map(Resolved::stored) else { return Ok(Vec::new()) };
    let own: Vec<_> = [resolved[0].id(session)?, resolved[1].id(session)?].into_iter().flatten().collect();
    let others = stored.ledger.other_attempts(runs, &own)?;
    let mut names = Vec::new();
    for other in others.into_iter().filter(|other| other.is_certain).take(REPEATS_MAX) {
        names.push(stored.ledger.existing_run(other.id)?.opening.name);
    }
    Ok(names)
}

fn record(
    session: &Session,
    policy: &PolicyChoice,
    resolved: &[Resolved; 2],
    diagnosis: &Diagnosis,
) -> Result<RecordedDiagnosis> {
    session.appending(policy.clone(), |appender| {
        let mut imported = Vec::new();
        let mut ids = Vec::new();
        for run in resolved {
            if let Place::Files(log) = &run.place {
                let summary = resolve::import_files(appender, log, None)?;
                ids.push(summary.id);
                imported.push(summary);
            } else {
                ids.extend(run.id(session)?);
            }
        }
        let record = append_diagnosis(appender.writer()?, [ids[0], ids[1]], diagnosis)?;
        Ok(RecordedDiagnosis { runs: imported, record })
    })
}

fn page(diagnosis: &Diagnosis, baseline: Option<&BaselineStanding>) -> String {
    let mut cautions = Vec::new();
    if let Some(baseline) = baseline {
        if !baseline.contract_holds {
            cautions.push(baseline.contract(diagnosis));
        }
        cautions.extend(baseline.objections.iter().cloned());
    }
    crate::publish::diagnosis_page(diagnosis, &cautions)
}

/// Freeing large runs one case at a time takes a while, and the caller need not wait for it.
fn free_in_background(runs: [Run; 2]) {
    let cases = runs.map(|run| run.tasks);
    rayon::spawn(move || drop(cases));
}

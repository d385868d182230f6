//! `report`: writes up a run or a baseline.

use super::Workspace;
use super::cases::{Origin, Texts};
use super::resolve::{Place, Resolved};
use crate::error::Result;
use crate::evidence::KeepText;
use crate::publish::Subject;
use crate::publish::{Report, RunReport};
use crate::store::{OutputFile, Readers};
use std::path::PathBuf;

/// What a report says beside the run's own evidence, and where its page goes.
#[derive(Debug, Clone, Default)]
pub struct ReportOptions {
    /// In place of the baseline's.
    pub question: Option<String>,
    /// Known limitations, beside the baseline's.
    pub caveats: Vec<String>,
    /// In place of the baseline's.
    pub decision: Option<String>,
    /// Draws the sample cases. The default follows from the runs' identities.
    pub seed: Option<u64>,
    /// Also write a self-contained page here, with every case in it.
    pub html: Option<PathBuf>,
}

impl Workspace {
    /// Writes up a run, or all the runs of a baseline. [`Report::markdown`] gives the result as text.
    pub fn report(&self, run: &str, options: &ReportOptions) -> Result<Report> {
        let session = self.session();
        let resolved = session.resolve_all(run)?;
        let mut subjects = Vec::new();
        for run in &resolved {
            subjects.push(subject(run, options)?);
        }
        let first = &resolved[0];
        let attempts = other_attempts(&resolved, &subjects)?;
        let mut report = Report::new(&subjects, first.baseline.as_ref(), attempts, options.seed);
        for ((written, subject), run) in report.runs.iter_mut().zip(&subjects).zip(&resolved) {
            fetch_samples(written, subject, run)?;
        }
        if options.question.is_some() {
            report.question.clone_from(&options.question);
        }
        if options.decision.is_some() {
            report.decision.clone_from(&options.decision);
        }
        report.caveats.extend_from_slice(&options.caveats);
        report.caveats.extend(first.objections(&session)?.iter().map(ToString::to_string));
        if let Place::Bundle(bundled) = &first.place {
            report.caveats.extend(bundled.bundle.predicate.other_runs_in_words());
        }
        if let Some(path) = &options.html {
            OutputFile::write(path, Readers::Owner, report.html(&subjects))?;
        }
        Ok(report)
    }
}

fn subject(resolved: &Resolved, options: &ReportOptions) -> Result<Subject> {
    // The sample is known only once the run has been read. A ledger gives a few cases again at little cost, where
    // files and bundles would have to be read twice.
    let can_fetch_cases = matches!(resolved.place, Place::Ledger(_));
    let keep = if can_fetch_cases && options.html.is_none() { KeepText::Examples } else { KeepText::Everything };
    let (run, provenance) = crate::parallel::join(|| resolved.load(keep), || resolved.provenance());
    let mut run = run?;
    run.name = resolved.source().name().into();
    Ok(Subject { run, provenance: provenance? })
}

fn fetch_samples(report: &mut RunReport, subject: &Subject, resolved: &Resolved) -> Result<()> {
    let mut cases = Vec::new();
    for sample in &report.samples {
        cases.push(subject.run.find_case(Some(&sample.task), &sample.case)?);
    }
    let mut texts = Texts::new(Origin::of(resolved), &cases);
    for (place, sample) in report.samples.iter_mut().enumerate() {
        let (_, case) = cases[place];
        sample.quote(case, texts.get(place)?);
    }
    Ok(())
}

fn other_attempts(resolved: &[Resolved], subjects: &[Subject]) -> Result<Option<usize>> {
    match &resolved[0].place {
        Place::Files(_) => Ok(None),
        Place::Bundle(bundled) => Ok(Some(bundled.bundle.predicate.other_attempts)),
        Place::Ledger(run) => {
            let own: Vec<_> = resolved.iter().filter_map(Resolved::stored).map(|stored| stored.id).collect();
            let runs = subjects.iter().map(|subject| &subject.run);
            Ok(Some(run.stored().ledger.other_attempts(runs, &own)?.len()))
        }
    }
}

//! The bodies of the records that keep a diagnosis. A change here changes what is stored.

use crate::audit::{Class, Code, Comparison, Diagnosis, LayerStatus, PairCounts, Verdict};
use crate::error::Result;
use crate::evidence::Layer;
use crate::ledger::Writer;
use crate::proof::{Kind, RunId};
use serde::Serialize;

#[derive(Serialize)]
struct DiagnosisRecord<T> {
    runs: [RunId; 2],
    diagnosis: T,
}

/// What outlives the erasure of either run: no case's id, no run's name, no value and no digest.
#[derive(Serialize)]
struct Outcome<'a> {
    verdict: Verdict,
    comparable: bool,
    classes: &'a [Class],
    possible: &'a [Class],
    findings: Vec<Code>,
    layers: Vec<LayerOutcome>,
    cases: PairCounts,
    scores: &'a [Comparison],
}

#[derive(Serialize)]
struct LayerOutcome {
    layer: Layer,
    status: LayerStatus,
}

/// Appends the outcome of a diagnosis, and the rest of it as remarks. Returns the index of the first.
pub(super) fn append_diagnosis(writer: &mut Writer, runs: [RunId; 2], diagnosis: &Diagnosis) -> Result<u64> {
    let outcome = Outcome {
        verdict: diagnosis.verdict,
        comparable: diagnosis.comparable,
        classes: &diagnosis.classes,
        possible: &diagnosis.possible,
        findings: diagnosis.findings.iter().map(|finding| finding.code).collect(),
        layers: diagnosis.layers.iter().map(|own| LayerOutcome { layer: own.layer, status: own.status }).collect(),
        cases: diagnosis.cases,
        scores: &diagnosis.scores,
    };
    let remarks = DiagnosisRecord { runs, diagnosis: diagnosis.without_text([&runs[0].short(), &runs[1].short()]) };
    writer.append_annotation(Kind::DIAGNOSIS, &runs, None, &DiagnosisRecord { runs, diagnosis: outcome }, &remarks)
}

//! What leaves the ledger: reports, bundles, attestations and anchors.

pub mod anchor;
mod archive;
mod attestation;
mod bundle;
mod diagnosis_page;
mod document;
mod every_eval_ever;
mod excerpt;
mod export;
mod page;
mod report;

pub use archive::is_bundle;
pub use bundle::{Bundle, BundledRun};
pub use diagnosis_page::diagnosis_page;
pub use document::markdown_text;
pub use every_eval_ever::write_every_eval_ever;
pub use export::{Bundled, Disclosure, write_bundle};
pub use report::{LabelledCase, RecordedBy, Report, RunReport, SampledCase, Spent, Subject};

//! What leaves the ledger: reports, bundles, and requests for time-stamps.

pub mod anchor;
mod bundle;
mod diagnosis_page;
mod disclosure;
mod document;
mod every_eval_ever;
mod members;
mod page;
mod related;
mod report;

pub use bundle::{BundleRequest, Bundled, write_bundle};
pub use diagnosis_page::diagnosis_page;
pub use disclosure::Disclosure;
pub use document::markdown_text;
pub use every_eval_ever::write_every_eval_ever;
pub use members::{OnDisk, is_bundle};
pub use report::{LabelledCase, RecordedBy, Report, RunReport, SampledCase, Spent, Subject};

//! What leaves the ledger: reports, bundles, audit packs, and requests for time-stamps.

pub mod anchor;
mod bundle;
mod diagnosis_page;
mod disclosure;
mod document;
mod every_eval_ever;
mod members;
mod pack;
mod pack_listing;
mod pack_page;
mod page;
mod related;
mod report;

pub use bundle::{BundleRequest, Bundled, write_bundle};
pub use diagnosis_page::diagnosis_page;
pub use disclosure::Disclosure;
pub use document::markdown_text;
pub use every_eval_ever::write_every_eval_ever;
pub use members::{OnDisk, is_bundle};
pub use pack::{Audited, is_pack, write_pack};
pub use pack_page::pack_page;
pub use report::{LabelledCase, RecordedBy, Report, RunReport, SampledCase, Spent, Subject};

//! What a run is, as plain data: a stream of events, and the [`Run`] that they fold into.

mod call;
mod case;
mod conceal;
mod digest;
mod digests;
mod disposition;
mod event;
mod fold;
mod grading;
mod identity;
pub mod json;
mod label;
mod layer;
mod manifest;
mod plan;
mod profile;
mod records;
mod response;
mod run;
mod score;
mod setting;
mod settings;
mod text;
mod transcript;

pub use call::{Body, Call, Ending};
pub use case::{Case, Content, Mark, Output, Trial};
pub use conceal::ManifestDetail;
pub use digest::Digest;
pub use digests::{DigestKey, Digests, Fingerprint, Keyed, SetDigests};
pub use disposition::Disposition;
pub use event::{Absence, CaseRef, Detail, Event, Item, Raw, Sink, Source};
pub use fold::KeepText;
pub use grading::{
    Answer, Expected, GradeCheck, GradeCounts, GradeState, GradeTally, GraderOrigin, Regraded, Regrader,
};
pub use identity::{Identity, IdentityPart, outline};
pub use json::Fields;
pub use label::{AuditLabel, Label};
pub use layer::Layer;
pub use manifest::{Manifest, TaskSpec};
pub use plan::Plan;
pub use profile::{Applied, CaseDigests, Profile, Profiler, TaskProfile};
pub use records::{Baseline, FrozenRun, Input, Provenance, RunHeader, RunOrigin};
pub(crate) use response::Handles;
pub use response::{Response, Status, error_class};
pub use run::Run;
pub use score::{Aggregation, Defect, Grade, Headline, Metric, Reducer, Suite, SuiteRule, Summary};
pub use setting::{MASKED, REDACTED, Setting, SettingMap};
pub use settings::Settings;
pub use text::CaseText;
pub use transcript::{Judgment, Message, Usage};

/// The value under `name`, which is added if it is new. Unlike `entry`, it copies the name only then.
pub fn entry_named<'a, T: Default>(map: &'a mut std::collections::BTreeMap<String, T>, name: &str) -> &'a mut T {
    if !map.contains_key(name) {
        map.insert(name.into(), T::default());
    }
    map.get_mut(name).expect("it was just added")
}

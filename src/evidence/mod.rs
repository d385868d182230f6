//! What a run is, as plain data: a stream of events, and the [`Run`] that they fold into.

mod call;
mod digest;
mod disposition;
mod event;
mod fold;
mod identity;
pub mod json;
mod label;
mod manifest;
mod profile;
mod response;
mod run;
mod score;

pub use call::{Body, Call, Ending};
pub use digest::Digest;
pub use disposition::Disposition;
pub use event::{Absence, CaseRef, Detail, Event, Item, Raw, Sink, Source};
pub use identity::{Identity, IdentityPart};
pub use label::{AuditLabel, Label};
pub use manifest::{Fields, Layer, Manifest, NOT_OBSERVABLE, Settings, TaskSpec, conceal, is_local, setting_digest};
pub use profile::{CaseDigests, Profile, Profiler, TaskProfile};
pub use response::{Message, Response, Status, Usage, error_class};
pub use run::{Case, Content, Run, Text, Trial};
pub use score::{Aggregation, Defect, Grade, Headline, Metric, Reducer, Suite, SuiteRule, Summary};

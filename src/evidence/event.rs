//! Events: the one form in which evidence moves between harness files, ledgers and bundles.

use super::json::Nesting;
use super::{Call, Grade, Label, Manifest, Profile, Response, Status, Summary, json};
use crate::error::{Error, Result};
use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Serialize;
use std::ops::Range;
use std::sync::LazyLock;

/// One fact about a run.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Event {
    Manifest(Box<Manifest>),
    Response(Box<Response>),
    Grade(Grade),
    Label(Label),
    Summary(Summary),
    Call(Box<Call>),
    /// The run is complete.
    Close,
    #[serde(skip)]
    Raw(Raw),
    /// What a ledger worked out from the cases when the run closed.
    #[serde(skip)]
    Profile(Profile),
    /// Digests that stand in for those that this reader cannot have.
    #[serde(skip)]
    Keyed(Box<super::Keyed>),
    /// The SHA-256 of files that were read after the run had opened.
    #[serde(skip)]
    Sources(Vec<super::Digest>),
    /// Text that was recorded and that this reader cannot have.
    #[serde(skip)]
    Absent {
        why: Absence,
        /// It is the record that tells readers without the text that a trial failed, was cut short or was cached.
        is_outcome: bool,
    },
}

/// A piece of a harness's file, as received.
#[derive(Debug, Clone, PartialEq)]
pub struct Raw {
    /// None for the header, which must hold no case's text.
    pub case: Option<CaseRef>,
    pub bytes: Vec<u8>,
}

/// Names a case within a run.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct CaseRef {
    /// The task's name.
    pub task: String,
    /// The case's id within the task.
    pub case: String,
}

impl CaseRef {
    pub(crate) fn new(task: &str, case: &str) -> Self {
        Self { task: task.into(), case: case.into() }
    }
}

impl std::fmt::Display for CaseRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.task, self.case)
    }
}

/// Why recorded text is not at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Absence {
    /// Encrypted, and this reader has no key.
    Locked,
    /// Left out of a bundle.
    Withheld,
    /// Removed for good by an owner.
    Erased,
}

impl Absence {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// An event, with what is known about its way in.
#[derive(Debug, Clone)]
pub struct Item {
    pub event: Event,
    /// The line as received, which may hold keys that [`Event`] does not know.
    pub line: Option<Vec<u8>>,
    /// A secret was removed.
    pub redacted: bool,
    /// The ledger's opaque number for the case, which ties absent text to its grades.
    pub case_number: Option<u64>,
    /// For a response with a group: what readers without its text know the group as.
    pub group_handle: Option<Box<str>>,
}

impl From<Event> for Item {
    fn from(event: Event) -> Self {
        Self { event, line: None, redacted: false, case_number: None, group_handle: None }
    }
}

/// How much of a run a reader needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// No raw evidence and no calls; a source may send them all the same.
    Parsed,
    /// Also the calls, and each event's line as received.
    WithCalls,
    WithRaw,
}

/// Receives a run a few megabytes at a time.
pub type Sink<'a> = dyn FnMut(Vec<Item>) -> Result<()> + Send + 'a;

/// Anything that can tell a run: harness files, a ledger or a bundle.
pub trait Source: Send + Sync {
    fn name(&self) -> &str;

    /// Sends the same items in the same order on every call. A case's raw evidence follows its response.
    fn stream(&self, want: Detail, sink: &mut Sink) -> Result<()>;
}

impl Event {
    /// Parses one line into the name of its run, if it gives one, and the event.
    pub fn parse(line: &[u8]) -> Result<(Option<String>, Self)> {
        Self::parse_within(line, Nesting::OfInput)
    }

    /// Parses the content of a record.
    pub fn parse_stored(line: &[u8]) -> Result<Self> {
        Ok(Self::parse_within(line, Nesting::OfRecord)?.1)
    }

    fn parse_within(line: &[u8], nesting: Nesting) -> Result<(Option<String>, Self)> {
        let Envelope { kind, run } = Envelope::of(line, nesting)?;
        let event = match kind.as_deref() {
            Some("manifest") => {
                let mut manifest: Manifest = json::parse_within(line, nesting)?;
                manifest.other.retain(|key, _| key != "kind" && key != "run");
                Self::Manifest(Box::new(manifest))
            }
            Some("call") => Self::Call(json::parse_within(line, nesting)?),
            Some("response") => Self::Response(json::parse_within(line, nesting)?),
            Some("grade") => Self::Grade(json::parse_within(line, nesting)?),
            Some("label") => Self::Label(json::parse_within(line, nesting)?),
            Some("summary") => Self::Summary(json::parse_within(line, nesting)?),
            Some("close") => json::parse::<serde::de::IgnoredAny>(line).map(|_| Self::Close)?,
            other => {
                let problem = other.map_or("the event has no `kind`".into(), |kind| format!("unknown kind `{kind}`"));
                return Err(Error::input(problem)
                    .hint("the kinds are manifest, response, grade, label, summary, call and close"));
            }
        };
        event.validate()?;
        Ok((run, event))
    }

    /// The name of the run that a line belongs to, without parsing the rest.
    pub fn run_of(line: &[u8]) -> Result<Option<String>> {
        Ok(Envelope::of(line, Nesting::OfInput)?.run)
    }

    /// Takes the name of its run out of an event's line, so that the name can be erased alone.
    pub(crate) fn remove_run(line: &mut Vec<u8>) {
        if let Some(place) = place_of_run(line) {
            line.drain(place);
        }
    }

    /// The event as one line of JSON, without a newline.
    pub fn to_line(&self) -> Vec<u8> {
        json::to_vec(self)
    }

    /// The task and the id of the case that the event is about.
    pub fn case(&self) -> Option<(&str, &str)> {
        match self {
            Self::Response(response) => Some((&response.task, &response.case)),
            Self::Grade(Grade { task, case, .. })
            | Self::Label(Label { task, case, .. })
            | Self::Raw(Raw { case: Some(CaseRef { task, case }), .. }) => Some((task, case)),
            _ => None,
        }
    }

    fn validate(&self) -> Result<()> {
        match self {
            Self::Response(response) if response.status == Status::Error && response.error_class.is_none() => {
                Err(Error::input("a response with status `error` needs an `error_class`")
                    .hint("add one, such as \"error_class\":\"timeout\""))
            }
            _ if self.case().is_some_and(|(task, _)| task.is_empty()) => Err(Error::input("`task` is empty")),
            _ => Ok(()),
        }
    }
}

/// Where the member `run` lies, with one of the commas beside it.
fn place_of_run(line: &[u8]) -> Option<Range<usize>> {
    let mut parser = jiter::Jiter::new(line).with_allow_inf_nan();
    let mut end_of_last = None;
    let mut key = parser.next_object().ok()?;
    while key? != "run" {
        parser.next_skip().ok()?;
        end_of_last = Some(parser.current_index());
        key = parser.next_key().ok()?;
    }
    parser.next_skip().ok()?;
    let end = parser.current_index();
    match end_of_last {
        Some(start) => Some(start..end),
        None => Some(memchr::memchr(b'{', line)? + 1..end + memchr::memchr(b',', &line[end..])? + 1),
    }
}

/// The two keys that every kind of event may have.
#[derive(Default, serde::Deserialize)]
#[serde(expecting = "an event, as one JSON object on one line")]
struct Envelope {
    kind: Option<String>,
    run: Option<String>,
}

impl Envelope {
    /// The whole line is parsed only if the quick scan fails, to get a clear error.
    fn of(line: &[u8], nesting: Nesting) -> Result<Self> {
        Self::scan(line).or_else(|_| json::parse_within(line, nesting))
    }

    /// The keys usually come first, so this seldom reads far.
    fn scan(line: &[u8]) -> jiter::JiterResult<Self> {
        static RUN: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"run\""));
        let mut parser = jiter::Jiter::new(line).with_allow_inf_nan();
        let mut found = Self::default();
        let mut key = parser.next_object()?;
        while let Some(name) = key {
            match name {
                "kind" => found.kind = Some(parser.next_str()?.into()),
                "run" => found.run = Some(parser.next_str()?.into()),
                _ => parser.next_skip()?,
            }
            // Stored events name no run, and reading them to the end for it would double the work.
            if found.kind.is_some() && (found.run.is_some() || (line.ends_with(b"}") && RUN.find(line).is_none())) {
                break;
            }
            key = parser.next_key()?;
        }
        Ok(found)
    }
}

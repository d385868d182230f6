//! What an audit pack says of a period. It is the pack's signed statement, so a change here changes what is stored.

use super::attestation::Attested;
use super::{MarkedRun, RecordOutcome, Retention, TaskScore};
use crate::evidence::Absence;
use crate::proof::{Kind, RunId};
use crate::words::time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kinds of record that a pack lists beside its runs, under their headings.
pub const SECTIONS: [(&str, &[Kind]); 7] = [
    ("Gate decisions", &[Kind::DECISION]),
    ("Baselines", &[Kind::BASELINE]),
    ("Releases", &[Kind::RELEASE, Kind::RELEASE_DIGESTS, Kind::RELEASE_RUN]),
    ("Erasures", &[Kind::ERASURE, Kind::RECEIPT]),
    ("Holds placed and lifted", &[Kind::HOLD]),
    ("Key changes", &[Kind::ADMIT, Kind::REVOKE]),
    ("Restored copies adopted", &[Kind::ACCEPT]),
];

/// What happened in a ledger during a period. Times are in milliseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditPack {
    /// The public key that signed the pack.
    pub signer: String,
    /// The ledger's latest checkpoint when the pack was made.
    pub checkpoint: String,
    /// When the pack was made, by the signer's clock.
    pub made: u64,
    /// Which records it covers, by their authors' own clocks.
    pub period: Period,
    /// The runs that entered the ledger in the period.
    pub runs: Vec<PackedRun>,
    /// The period's gate decisions, baselines, releases, erasures, holds and key changes, in order.
    pub records: Vec<PackedRecord>,
    /// The records that placed the holds which were in force when the pack was made, whatever their dates.
    pub holds: Vec<PackedRecord>,
    /// The runs that were overdue when the pack was made, whatever their dates.
    pub overdue: Vec<MarkedRun>,
}

/// A stretch of time, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    /// From this time on.
    pub since: u64,
    /// Before this time. Null for no end.
    pub until: Option<u64>,
}

/// One record of the ledger, as a pack lists it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PackedRecord {
    /// Its place in the ledger.
    pub index: u64,
    /// Such as `decision` or `hold`.
    pub kind: String,
    /// By its author's own clock.
    pub time: u64,
    /// Who signed it.
    pub author: String,
    /// The run that its entry names.
    pub run: Option<RunId>,
    /// The name of each run that it is about, or its short id where its policy does not publish scores.
    pub about: Vec<String>,
    /// What it decided or changed.
    pub outcome: RecordOutcome,
    /// Why, where its author gave a reason.
    pub reason: Option<Disclosed<String>>,
}

/// A run that entered the ledger in the period.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PackedRun {
    /// The record that opened it.
    pub opening: PackedRecord,
    /// The name of its policy.
    pub policy: String,
    /// Nothing more can be added to it.
    pub closed: bool,
    /// Where it stood when the pack was made.
    pub retention: Retention,
    /// Its models and scores.
    pub results: Disclosed<PackedResults>,
}

/// What a run measured.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PackedResults {
    /// The models that were asked for or, if it names none, that answered. Null for a name that is withheld.
    pub models: Vec<Option<String>>,
    /// Its harness said that it had stopped before the end.
    pub stopped_early: bool,
    /// The main score of each task and suite.
    pub scores: Vec<TaskScore>,
}

/// Something that a pack gives, or why it does not.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Disclosed<T> {
    /// Here it is.
    Given(T),
    /// A policy does not publish it.
    Withheld,
    /// It is encrypted, and the signer had no key.
    Locked,
    /// It was erased.
    Erased,
    /// Its records are damaged or malformed.
    Unreadable,
}

impl Attested for AuditPack {
    const TYPE: &str = "urn:evl:audit:v1";
    const TOO_LARGE: &str = "the period holds too many records for one pack, and takes the statement";

    fn signer(&self) -> &str {
        &self.signer
    }
}

impl AuditPack {
    /// Its `records`, under every heading that a pack has.
    pub fn sections(&self) -> Vec<(&'static str, Vec<&PackedRecord>)> {
        let mut sections = Vec::new();
        let mut rest: Vec<_> = self.records.iter().collect();
        for (heading, kinds) in SECTIONS {
            let names: Vec<_> = kinds.iter().map(Kind::to_string).collect();
            sections.push((heading, rest.extract_if(.., |record| names.contains(&record.kind)).collect()));
        }
        // A later version may list more kinds.
        if !rest.is_empty() {
            sections.push(("Other records", rest));
        }
        sections
    }

    /// How many rows stand under each heading.
    pub fn counts(&self) -> Vec<(&'static str, usize)> {
        let mut counts = vec![("Runs", self.runs.len())];
        for (heading, records) in self.sections() {
            counts.push((heading, records.len()));
        }
        counts.push(("Holds in force", self.holds.len()));
        counts.push(("Overdue runs", self.overdue.len()));
        counts
    }

    /// Every record that it lists, under any heading.
    pub(crate) fn listed(&self) -> impl Iterator<Item = &PackedRecord> {
        self.runs.iter().map(|run| &run.opening).chain(&self.records).chain(&self.holds)
    }

    /// Its period, in words.
    pub fn describe_period(&self) -> String {
        match self.period.until {
            Some(until) => format!("from {} until before {}", time(self.period.since), time(until)),
            None => format!("from {} on", time(self.period.since)),
        }
    }
}

impl Period {
    /// Whether `time` lies in it.
    pub fn contains(&self, time: u64) -> bool {
        self.since <= time && self.until.is_none_or(|until| time < until)
    }
}

impl PackedRecord {
    /// What it is about, in words. Empty for a record that concerns no run.
    pub fn describe_about(&self) -> String {
        if self.run.is_none() && matches!(self.outcome, RecordOutcome::Hold { .. }) {
            return "the whole ledger".into();
        }
        self.about.join(", ")
    }

    /// Its outcome, in words. Two keys can have one holder, so a change of keys names the key.
    pub fn describe_outcome(&self) -> String {
        match &self.outcome {
            RecordOutcome::Admitted { key, .. } | RecordOutcome::Revoked { key, .. } => {
                format!("{}, with the key {key}", self.outcome)
            }
            outcome => outcome.to_string(),
        }
    }
}

impl PackedRun {
    /// How it ended, and whether it is held, erased or overdue.
    pub fn describe_state(&self) -> String {
        let ending = match &self.results {
            _ if !self.closed => "never closed",
            Disclosed::Given(results) if results.stopped_early => "stopped early",
            Disclosed::Given(_) => "finished",
            _ => "closed",
        };
        [vec![ending], self.retention.marks()].concat().join(", ")
    }
}

impl PackedResults {
    /// Its models, in words.
    pub fn describe_models(&self) -> String {
        if self.models.is_empty() {
            return "not named".into();
        }
        let names: Vec<_> = self.models.iter().map(|name| name.as_deref().unwrap_or("(name withheld)")).collect();
        names.join(", ")
    }
}

impl<T> Disclosed<T> {
    /// What `spell` makes of it, or why it is not given.
    pub fn describe(&self, spell: impl FnOnce(&T) -> String) -> String {
        match self {
            Self::Given(value) => spell(value),
            Self::Withheld => "(withheld by policy)".into(),
            Self::Locked => "(locked to the signer)".into(),
            Self::Erased => "(erased)".into(),
            Self::Unreadable => "(could not be read)".into(),
        }
    }
}

impl<T> From<Absence> for Disclosed<T> {
    fn from(why: Absence) -> Self {
        match why {
            Absence::Locked => Self::Locked,
            Absence::Withheld => Self::Withheld,
            Absence::Erased => Self::Erased,
        }
    }
}

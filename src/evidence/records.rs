//! What the signed records that open a run, and that freeze runs, say when they are read together.

use super::{Absence, Digest, Disposition, Identity};
use crate::error::Result;
use crate::proof::{Authority, Entry, RunId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a run came into the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunOrigin {
    /// From a harness's files.
    Imported,
    /// As a stream of events.
    Appended,
    /// Through the proxy.
    Recorded,
    /// By evl's own runner.
    Ran,
    /// By asking again what another run asked.
    Replayed,
    /// By grading another run's outputs again.
    Regraded,
}

impl RunOrigin {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// How a run entered a ledger.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct RunHeader {
    /// Unique within the ledger. The start of its id, where the name cannot be read.
    pub name: String,
    /// Why the name cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name_absent: Option<Absence>,
    /// How it came in.
    pub how: RunOrigin,
    /// The harness that wrote it.
    pub format: String,
    /// The version of evl that wrote the run.
    pub writer: String,
    /// The SHA-256 of each file that it was read from. They are locked and erased with its text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Digest>,
    /// The runs whose cases this one repeats, under the same tasks and ids. Erasing a case there erases it here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<RunId>,
    /// The SHA-256 of the bundle that the parent was read from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Digest>,
}

impl RunHeader {
    pub(crate) fn new(name: &str, how: RunOrigin, format: &str) -> Self {
        let writer = env!("CARGO_PKG_VERSION").into();
        Self {
            name: name.into(),
            name_absent: None,
            how,
            format: format.into(),
            writer,
            sources: Vec::new(),
            parents: Vec::new(),
            bundle: None,
        }
    }
}

/// What a run is made from: a harness's files, or a plan of requests.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    pub digest: Digest,
    /// The bytes of the files, or the number of requests. It narrows the search, and tells nothing of the text.
    pub size: u64,
    /// Tells these very files from any others, by their places on the disk and their times.
    pub stamp: Option<u64>,
}

/// Closed runs under a name, with what their signer says of them. Its words go into bundles.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    /// It never moves to other runs.
    pub name: String,
    /// Closed runs, in the order that was given.
    pub runs: Vec<FrozenRun>,
    /// What its signer judged it fit for.
    pub disposition: Disposition,
    /// Known limitations.
    pub caveats: Vec<String>,
    /// The narrow question that the runs can answer.
    pub question: Option<String>,
    /// The gate, experiment or repair that the result supports.
    pub decision: Option<String>,
    /// The name of the baseline that this one corrects.
    pub supersedes: Option<String>,
}

/// One run of a baseline, as it was when it was frozen.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FrozenRun {
    /// Its id in the ledger.
    pub id: RunId,
    /// Its name there.
    pub name: String,
    /// The digests of what it was. Null when it is read back, as they are stored with the run's text.
    pub identity: Option<Identity>,
    /// What `check` found when the run was frozen.
    pub failures: Vec<String>,
}

/// Who recorded a run, as its signed records show.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Provenance {
    /// The run's id in its ledger.
    pub id: RunId,
    /// When the run was opened, in milliseconds since 1970, by the first author's own clock.
    pub opened: u64,
    /// The tags of its policy.
    pub tags: String,
    /// Everyone who signed a part of the run, in the order of their first record. Labellers are not among them.
    pub authors: Vec<String>,
}

impl Provenance {
    /// `opening` is the run's first entry, and `signers` are the records that admitted its authors' keys.
    pub(crate) fn new(id: RunId, opening: &Entry, signers: &[u64], authority: &Authority) -> Result<Self> {
        let mut authors = Vec::new();
        for signer in signers {
            let name = &authority.member(*signer)?.name;
            // A key that was rotated keeps its holder's name.
            if !authors.contains(name) {
                authors.push(name.clone());
            }
        }
        Ok(Self { id, opened: opening.time, tags: opening.tags.to_string(), authors })
    }
}

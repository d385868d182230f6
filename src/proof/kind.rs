//! The kinds of record, and the role that it takes to sign each.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What a key may sign. Each role may sign all that the ones before it may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Records runs, diagnoses and gate decisions
    Recorder,
    /// Also labels cases and freezes baselines
    Reviewer,
    /// Also admits and revokes keys, holds, erases and releases
    Owner,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["recorder", "reviewer", "owner"][self as usize]
    }
}

/// Below 32 a record is part of a run; below 64 it is about runs; from 64 it controls the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub u8);

macro_rules! kinds {
    ($($constant:ident = $number:literal, $name:literal, $role:ident;)*) => {
        impl Kind {
            $(pub const $constant: Self = Self($number);)*
            const KNOWN: &[(Self, &str, Role)] = &[$((Self($number), $name, Role::$role)),*];
        }
    };
}

kinds! {
    RUN = 1, "run", Recorder;
    NUMBERING = 2, "numbering", Recorder;
    MANIFEST = 3, "manifest", Recorder;
    WORDING = 4, "wording", Recorder;
    SITE = 5, "site", Recorder;
    HEADER = 6, "header", Recorder;
    RAW = 7, "raw", Recorder;
    RESPONSE = 8, "response", Recorder;
    OUTCOME = 9, "outcome", Recorder;
    GRADE = 10, "grade", Recorder;
    GRADE_DETAIL = 11, "grade-detail", Recorder;
    SUMMARY = 12, "summary", Recorder;
    PROFILE = 13, "profile", Recorder;
    CALL = 14, "call", Recorder;
    SOURCES = 15, "sources", Recorder;
    LABEL = 32, "label", Reviewer;
    NOTE = 33, "note", Reviewer;
    BASELINE = 34, "baseline", Reviewer;
    RULES = 35, "rules", Recorder;
    DECISION = 36, "decision", Recorder;
    DIAGNOSIS = 37, "diagnosis", Recorder;
    REASON = 38, "reason", Owner;
    ADMIT = 64, "admit", Owner;
    REVOKE = 65, "revoke", Owner;
    HOLD = 66, "hold", Owner;
    ERASURE = 67, "erasure", Owner;
    ERASED = 68, "erased", Recorder;
    POLICY = 69, "policy", Recorder;
    DATA_KEY = 70, "data-key", Recorder;
    CLOSE = 71, "close", Recorder;
    RELEASE = 72, "release", Owner;
    ANCHOR = 73, "anchor", Recorder;
    ACCEPT = 74, "accept", Recorder;
}

impl Kind {
    fn row(self) -> Option<&'static (Self, &'static str, Role)> {
        Self::KNOWN.iter().find(|row| row.0 == self)
    }

    pub fn is_known(self) -> bool {
        self.row().is_some()
    }

    pub fn role(self) -> Role {
        self.row().map_or(Role::Recorder, |row| row.2)
    }

    /// Counted in the run's closing record, and refused after it.
    pub fn is_part_of_run(self) -> bool {
        self.0 < 32
    }

    /// Part of a run, or the record that closes it.
    pub fn shapes_run(self) -> bool {
        self.is_part_of_run() || self == Self::CLOSE
    }

    /// Never encrypted and never erased.
    pub fn is_control(self) -> bool {
        self.0 >= 64
    }

    /// Whether it can hold a prompt, an output or a note.
    pub fn is_content(self) -> bool {
        [Self::WORDING, Self::SITE, Self::HEADER, Self::RAW, Self::RESPONSE, Self::GRADE_DETAIL, Self::CALL, Self::NOTE]
            .contains(&self)
    }

    /// Whether it holds scores, labels or identity, and no text.
    pub fn is_score(self) -> bool {
        [
            Self::MANIFEST,
            Self::OUTCOME,
            Self::GRADE,
            Self::SUMMARY,
            Self::PROFILE,
            Self::LABEL,
            Self::DECISION,
            Self::DIAGNOSIS,
        ]
        .contains(&self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.row() {
            Some(row) => f.pad(row.1),
            None => f.pad(&format!("kind-{}", self.0)),
        }
    }
}

impl std::str::FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::KNOWN.iter().find(|row| row.1 == name).map(|row| row.0).ok_or_else(|| {
            format!(
                "`{name}` is no kind of record; the kinds are {}",
                Self::KNOWN.iter().map(|row| row.1).collect::<Vec<_>>().join(", ")
            )
        })
    }
}

//! The kinds of record. One table says what each is: who may sign it, what it holds, and where it may go.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What a key may sign. Each role may sign all that the ones before it may.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::IntoStaticStr,
)]
#[cfg_attr(feature = "native", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Records runs, diagnoses and gate decisions
    Recorder,
    /// Also labels cases and freezes baselines
    Reviewer,
    /// Also admits and revokes keys, holds, erases and releases
    Owner,
}

impl Role {
    /// The name used in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Below 32 a record is part of a run; below 64 it is about runs; from 64 it controls the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub u8);

/// The group under which a policy treats a kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Holds {
    /// Text of any sort, and digests by which a guess at it could be confirmed.
    Content,
    /// Numbers and names: scores, labels, and the names of runs, tasks and cases. Also what a signer wrote.
    Scores,
    /// What holds the ledger together. No policy touches it.
    Structure,
}

/// Which erasure takes a kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErasedWith {
    /// Any erasure of its case or its run.
    Text,
    /// Any erasure in its run, as it may quote or cover every case.
    AnyCase,
    /// One that also removes the ids and scores of its case.
    CaseScores,
    /// One that removes the id of any case.
    AnyId,
    /// One that removes the run's name.
    Name,
    /// One that leaves no record that is compressed against it.
    LastUser,
    /// Only one of the very text that it holds, or of the baseline that it belongs to.
    Nothing,
}

/// What a bundle shows of a record that names one of its runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InBundle {
    /// Its entry, and its body where the policy allows.
    Body,
    /// Its entry alone, as its body holds local detail, or is of use only to those who have the ledger.
    Entry,
    /// Nothing, as it may speak of other runs.
    Hidden,
}

struct Row {
    name: &'static str,
    role: Role,
    holds: Holds,
    erased_with: ErasedWith,
    in_bundle: InBundle,
}

macro_rules! kinds {
    ($($kind:ident = $number:literal, $name:literal, $role:ident, $holds:ident, $erased:ident, $bundle:ident;)*) => {
        impl Kind {
            $(pub(crate) const $kind: Self = Self($number);)*
            const KNOWN: &[Self] = &[$(Self::$kind),*];

            fn row(self) -> Option<Row> {
                match self {
                    $(Self::$kind => Some(Row {
                        name: $name,
                        role: Role::$role,
                        holds: Holds::$holds,
                        erased_with: ErasedWith::$erased,
                        in_bundle: InBundle::$bundle,
                    }),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    //                     name                role      holds      erased with in a bundle
    RUN              =  1, "run",              Recorder, Structure, Nothing,    Body;
    NUMBERING        =  2, "numbering",        Recorder, Scores,    AnyId,      Entry;
    MANIFEST         =  3, "manifest",         Recorder, Scores,    Nothing,    Body;
    WORDING          =  4, "wording",          Recorder, Content,   Text,       Body;
    SITE             =  5, "site",             Recorder, Content,   Text,       Entry;
    HEADER           =  6, "header",           Recorder, Content,   AnyCase,    Entry;
    RAW              =  7, "raw",              Recorder, Content,   Text,       Body;
    RESPONSE         =  8, "response",         Recorder, Content,   Text,       Body;
    OUTCOME          =  9, "outcome",          Recorder, Scores,    CaseScores, Body;
    GRADE            = 10, "grade",            Recorder, Scores,    CaseScores, Body;
    GRADE_DETAIL     = 11, "grade-detail",     Recorder, Content,   Text,       Body;
    SUMMARY          = 12, "summary",          Recorder, Scores,    Nothing,    Body;
    PROFILE          = 13, "profile",          Recorder, Scores,    Nothing,    Body;
    CALL             = 14, "call",             Recorder, Content,   Text,       Body;
    SOURCES          = 15, "sources",          Recorder, Structure, AnyCase,    Body;
    NAME             = 16, "name",             Recorder, Scores,    Name,       Body;
    DIGESTS          = 17, "digests",          Recorder, Content,   AnyCase,    Body;
    KEYED_DIGESTS    = 18, "keyed-digests",    Recorder, Structure, AnyCase,    Entry;
    KEYED_NAME       = 19, "keyed-name",       Recorder, Structure, AnyId,      Entry;
    MANIFEST_DETAIL  = 20, "manifest-detail",  Recorder, Content,   AnyCase,    Body;
    SUMMARY_DETAIL   = 21, "summary-detail",   Recorder, Content,   AnyCase,    Body;
    LABEL            = 32, "label",            Reviewer, Scores,    Text,       Body;
    NOTE             = 33, "note",             Reviewer, Content,   Text,       Body;
    BASELINE         = 34, "baseline",         Reviewer, Structure, Nothing,    Body;
    RULES            = 35, "rules",            Recorder, Scores,    Nothing,    Hidden;
    DECISION         = 36, "decision",         Recorder, Scores,    Nothing,    Hidden;
    DIAGNOSIS        = 37, "diagnosis",        Recorder, Scores,    Nothing,    Hidden;
    REASON           = 38, "reason",           Owner,    Scores,    Nothing,    Hidden;
    BASELINE_NAME    = 39, "baseline-name",    Reviewer, Scores,    Nothing,    Body;
    BASELINE_WORDING = 40, "baseline-wording", Reviewer, Scores,    Nothing,    Body;
    REMARKS          = 41, "remarks",          Recorder, Content,   AnyCase,    Hidden;
    RECEIPT          = 42, "receipt",          Owner,    Structure, Nothing,    Hidden;
    SHARED           = 43, "shared",           Recorder, Content,   LastUser,   Body;
    ADMIT            = 64, "admit",            Owner,    Structure, Nothing,    Body;
    REVOKE           = 65, "revoke",           Owner,    Structure, Nothing,    Body;
    HOLD             = 66, "hold",             Owner,    Structure, Nothing,    Hidden;
    ERASURE          = 67, "erasure",          Owner,    Structure, Nothing,    Body;
    ERASED           = 68, "erased",           Recorder, Structure, Nothing,    Body;
    POLICY           = 69, "policy",           Recorder, Structure, Nothing,    Body;
    DATA_KEY         = 70, "data-key",         Recorder, Structure, Nothing,    Hidden;
    CLOSE            = 71, "close",            Recorder, Structure, Nothing,    Body;
    RELEASE          = 72, "release",          Owner,    Structure, Nothing,    Body;
    ANCHOR           = 73, "anchor",           Recorder, Structure, Nothing,    Body;
    ACCEPT           = 74, "accept",           Recorder, Structure, Nothing,    Hidden;
    RELEASE_DIGESTS  = 75, "release-digests",  Owner,    Structure, Nothing,    Body;
    RELEASE_RUN      = 76, "release-run",      Owner,    Structure, Nothing,    Body;
}

impl Kind {
    pub(crate) fn is_known(self) -> bool {
        self.row().is_some()
    }

    pub(crate) fn role(self) -> Role {
        self.row().map_or(Role::Recorder, |row| row.role)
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

    /// Whether it can hold text, or a digest of text.
    pub fn is_content(self) -> bool {
        self.row().is_some_and(|row| row.holds == Holds::Content)
    }

    /// Whether it holds scores and names, and none of a case's text.
    pub fn is_score(self) -> bool {
        self.row().is_some_and(|row| row.holds == Holds::Scores)
    }

    /// Whether the format lets an erasure list it.
    pub fn may_be_erased(self) -> bool {
        self != Self::RUN && !self.is_control()
    }

    /// A kind that this version does not know may hold text, so it goes with the text.
    pub(crate) fn erased_with(self) -> ErasedWith {
        match self.row() {
            Some(row) => row.erased_with,
            None if self.may_be_erased() => ErasedWith::Text,
            None => ErasedWith::Nothing,
        }
    }

    /// Every part of a run must prove its place, or the run's closing record could not be checked.
    pub(crate) fn in_bundle(self) -> InBundle {
        match self.row() {
            Some(row) => row.in_bundle,
            None if self.is_part_of_run() => InBundle::Entry,
            None => InBundle::Hidden,
        }
    }

    /// Whether a bundle may leave its body out with no erasure to excuse that.
    pub fn may_be_withheld(self) -> bool {
        self.is_content() || self == Self::POLICY || (self.is_known() && self.in_bundle() == InBundle::Entry)
    }

    /// The kind of which this one is the same event without its text. It directly follows that whole one.
    pub fn stands_in_for(self) -> Option<Self> {
        match self {
            Self::OUTCOME => Some(Self::RESPONSE),
            Self::GRADE => Some(Self::GRADE_DETAIL),
            Self::LABEL => Some(Self::NOTE),
            Self::SUMMARY => Some(Self::SUMMARY_DETAIL),
            _ => None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.row() {
            Some(row) => f.pad(row.name),
            None => f.pad(&format!("kind-{}", self.0)),
        }
    }
}

impl std::str::FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(kind) = Self::KNOWN.iter().find(|kind| kind.row().is_some_and(|row| row.name == name)) {
            return Ok(*kind);
        }
        let names: Vec<_> = Self::KNOWN.iter().map(Self::to_string).collect();
        Err(format!("`{name}` is no kind of record; the kinds are {}", names.join(", ")))
    }
}

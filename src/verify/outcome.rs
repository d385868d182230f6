//! What a record decided or changed, in a few words. It never holds a prompt, an output, a note or a case's id.

use super::{ReceiptCounts, Record};
use crate::audit::{Outcome, Verdict};
use crate::error::Result;
use crate::evidence::{Absence, AuditLabel, Baseline, Disposition, Event, RunHeader, RunOrigin};
use crate::proof::{Authority, Kind, Role, control};
use crate::words::{count, number};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// What a record decided or changed. Audit packs store it, so a change here changes what is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RecordOutcome {
    /// A run entered the ledger.
    Opened {
        /// How it came in.
        how: RunOrigin,
        /// The harness that wrote it.
        format: String,
    },
    /// A run was closed.
    Closed {
        /// How many records it has.
        records: u64,
    },
    /// A trial was graded.
    Graded {
        /// The metric's name.
        metric: String,
        /// Null where the grader gave no number.
        score: Option<f64>,
    },
    /// A case was labelled.
    Labelled {
        /// Why it failed.
        label: AuditLabel,
    },
    /// A gate decided.
    Gated {
        /// Pass, fail or inconclusive.
        decision: Outcome,
        /// The average over the gate's tasks.
        score: Option<f64>,
    },
    /// Two runs were diagnosed.
    Diagnosed {
        /// Why they differ.
        verdict: Verdict,
    },
    /// The gap between two runs was divided among its causes.
    Isolated,
    /// Runs were frozen as a baseline.
    Frozen {
        /// Null where it is withheld.
        name: Option<String>,
        /// What its signer judged it fit for.
        disposition: Disposition,
    },
    /// An owner released what a policy withholds.
    Released {
        /// The index of the baseline's record.
        baseline: u64,
        /// The baseline's name. Null where it is withheld.
        name: Option<String>,
        /// False when only scores were released.
        content: bool,
    },
    /// An owner released the digests of a baseline's text, without the text.
    ReleasedDigests {
        /// The index of the baseline's record.
        baseline: u64,
    },
    /// An owner let a replay or a regrade be protected less than the run that it repeats.
    ReleasedRun,
    /// A key was admitted.
    Admitted {
        /// Its holder.
        name: String,
        /// What it may sign.
        role: Role,
        /// The public key.
        key: String,
    },
    /// A key was revoked.
    Revoked {
        /// Its holder.
        name: String,
        /// What it could sign.
        role: Role,
        /// The public key.
        key: String,
    },
    /// A legal hold was placed or lifted.
    Hold {
        /// True when it was placed.
        held: bool,
    },
    /// An owner listed records to erase.
    Erasure {
        /// How many.
        records: u64,
        /// Their bodies have been overwritten.
        finished: bool,
    },
    /// An owner searched the ledger for some text, and erased what mentioned it.
    Receipt(ReceiptCounts),
    /// An erasure was carried out.
    ErasureFinished {
        /// The index of the erasure's record.
        erasure: u64,
    },
    /// A machine adopted the ledger, although it had seen records that the ledger lacks.
    Adopted,
    /// The record is encrypted, and the reader has no key.
    Locked,
    /// The record's body was erased.
    Erased,
    /// The record's policy does not publish it.
    Withheld,
    /// The record's body is damaged, or is not what its kind should hold.
    Unreadable,
    /// A later version wrote something that this one does not know.
    #[serde(other)]
    Unknown,
}

/// What is known from outside a record's body.
pub struct Surroundings<'a> {
    pub authority: &'a Authority,
    /// The opening of the record's run.
    pub opening: Option<&'a RunHeader>,
    /// By the index of their records.
    pub baselines: &'a BTreeMap<u64, Baseline>,
}

#[derive(Deserialize)]
struct DecisionBody {
    decision: Outcome,
    score: Option<f64>,
}

#[derive(Deserialize)]
struct DiagnosisBody {
    diagnosis: Option<VerdictOnly>,
    isolation: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct VerdictOnly {
    verdict: Verdict,
}

impl RecordOutcome {
    /// Whether a record of `kind` can have an outcome, so that its body is worth reading.
    pub(crate) fn is_told_by(kind: Kind) -> bool {
        const OF_RUNS: [Kind; 7] =
            [Kind::RUN, Kind::CLOSE, Kind::GRADE, Kind::LABEL, Kind::DECISION, Kind::DIAGNOSIS, Kind::BASELINE];
        const OF_THE_LEDGER: [Kind; 7] =
            [Kind::ADMIT, Kind::REVOKE, Kind::HOLD, Kind::ERASURE, Kind::ERASED, Kind::RELEASE, Kind::ACCEPT];
        const OF_OWNERS: [Kind; 3] = [Kind::RELEASE_DIGESTS, Kind::RELEASE_RUN, Kind::RECEIPT];
        OF_RUNS.contains(&kind) || OF_OWNERS.contains(&kind) || OF_THE_LEDGER.contains(&kind)
    }

    /// None for a record that decides nothing, such as a response.
    pub(crate) fn of(record: &Record, around: &Surroundings) -> Option<Self> {
        match record.body {
            Ok(_) => Self::read(record, around).unwrap_or(Some(Self::Unreadable)),
            Err(why) => Some(why.into()),
        }
    }

    fn read(record: &Record, around: &Surroundings) -> Result<Option<Self>> {
        let outcome = match record.entry.kind {
            Kind::RUN => match around.opening {
                Some(opening) => Self::Opened { how: opening.how, format: opening.format.clone() },
                None => Self::Unreadable,
            },
            Kind::CLOSE => Self::Closed { records: record.control::<control::Close>()?.count },
            Kind::GRADE | Kind::LABEL => match Event::parse_stored(&record.content()?.unwrap_or_default())? {
                Event::Grade(grade) => Self::Graded { metric: grade.metric, score: grade.score },
                Event::Label(label) => Self::Labelled { label: label.label },
                _ => Self::Unreadable,
            },
            Kind::DECISION => {
                let DecisionBody { decision, score } = record.json()?;
                Self::Gated { decision, score }
            }
            Kind::DIAGNOSIS => match record.json()? {
                DiagnosisBody { diagnosis: Some(VerdictOnly { verdict }), .. } => Self::Diagnosed { verdict },
                DiagnosisBody { isolation: Some(_), .. } => Self::Isolated,
                _ => Self::Unreadable,
            },
            Kind::BASELINE => match around.baselines.get(&record.entry.index) {
                Some(frozen) => Self::Frozen { name: Some(frozen.name.clone()), disposition: frozen.disposition },
                None => Self::Unreadable,
            },
            Kind::RELEASE => {
                let control::Release { baseline, content, .. } = record.control()?;
                let name = around.baselines.get(&baseline).map(|frozen| frozen.name.clone());
                Self::Released { baseline, name, content }
            }
            Kind::RELEASE_DIGESTS => {
                Self::ReleasedDigests { baseline: record.control::<control::ReleaseDigests>()?.baseline }
            }
            Kind::RELEASE_RUN => Self::ReleasedRun,
            Kind::RECEIPT => Self::Receipt(record.json()?),
            Kind::ADMIT => {
                let control::Admit { name, role, key } = record.control()?;
                Self::Admitted { name, role, key }
            }
            Kind::REVOKE => {
                let member = around.authority.member(record.control::<control::Revoke>()?.admitted)?;
                Self::Revoked { name: member.name.clone(), role: member.role, key: member.key.to_string() }
            }
            Kind::HOLD => Self::Hold { held: record.control::<control::Hold>()?.held },
            Kind::ERASURE => Self::of_erasure(&record.control()?, around.authority),
            Kind::ERASED => Self::ErasureFinished { erasure: record.control::<control::Erased>()?.erasure },
            Kind::ACCEPT => Self::Adopted,
            _ => return Ok(None),
        };
        Ok(Some(outcome))
    }

    fn of_erasure(erasure: &control::Erasure, authority: &Authority) -> Self {
        let records = erasure.targets.iter().map(|(start, end)| end.saturating_sub(*start)).sum();
        let is_done = |(start, _): &(u64, u64)| authority.erasure_of(*start).is_some_and(|listed| listed.is_done);
        Self::Erasure { records, finished: erasure.targets.first().is_none_or(is_done) }
    }

    /// What may be told of it where a policy does not publish scores.
    pub(crate) fn withholding_names_and_scores(self) -> Self {
        match self {
            Self::Frozen { disposition, .. } => Self::Frozen { name: None, disposition },
            Self::Released { baseline, content, .. } => Self::Released { baseline, name: None, content },
            Self::Graded { .. } | Self::Labelled { .. } | Self::Gated { .. } | Self::Diagnosed { .. } => Self::Withheld,
            other => other,
        }
    }
}

impl From<Absence> for RecordOutcome {
    fn from(why: Absence) -> Self {
        match why {
            Absence::Locked => Self::Locked,
            Absence::Withheld => Self::Withheld,
            Absence::Erased => Self::Erased,
        }
    }
}

impl fmt::Display for RecordOutcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Opened { how, format } => write!(f, "{} ({format})", how.name()),
            Self::Closed { records } => write!(f, "closed on {}", count(*records, "record")),
            Self::Graded { metric, score } => write!(f, "{metric} {}", number(*score)),
            Self::Labelled { label } => f.write_str(label.name()),
            Self::Gated { decision, score: None } => f.write_str(&decision.name().to_uppercase()),
            Self::Gated { decision, score } => write!(f, "{} at {}", decision.name().to_uppercase(), number(*score)),
            Self::Diagnosed { verdict } => f.write_str(&verdict.name().to_uppercase()),
            Self::Isolated => f.write_str("gap divided among its causes"),
            Self::Frozen { name, disposition } => {
                write!(f, "{}: {}", name.as_deref().unwrap_or("(name withheld)"), disposition.describe())
            }
            Self::Released { baseline, name, content } => {
                let what = if *content { "text and scores" } else { "scores" };
                match name {
                    Some(name) => write!(f, "released the {what} of {name}"),
                    None => write!(f, "released the {what} of the baseline in record {baseline}"),
                }
            }
            Self::ReleasedDigests { baseline } => {
                write!(f, "released the digests of the baseline in record {baseline}")
            }
            Self::ReleasedRun => f.write_str("released it from its parent's policy"),
            Self::Receipt(ReceiptCounts { records, runs, remaining, unread }) => {
                write!(f, "receipt for a search that erased {} in {}", count(*records, "record"), count(*runs, "run"))?;
                if *remaining > 0 || *unread > 0 {
                    write!(f, "; {remaining} stayed, and {unread} could not be read")?;
                }
                Ok(())
            }
            Self::Admitted { name, role, .. } => write!(f, "admitted {name} as {}", role.name()),
            Self::Revoked { name, role, .. } => write!(f, "revoked {name} as {}", role.name()),
            Self::Hold { held: true } => f.write_str("hold placed"),
            Self::Hold { held: false } => f.write_str("hold lifted"),
            Self::Erasure { records, finished: true } => write!(f, "erased {}", count(*records, "record")),
            Self::Erasure { records, .. } => write!(f, "lists {}; unfinished", count(*records, "record")),
            Self::ErasureFinished { erasure } => write!(f, "finished the erasure in record {erasure}"),
            Self::Adopted => f.write_str("adopted the ledger as it stood"),
            Self::Locked => f.write_str("locked"),
            Self::Erased => f.write_str("erased"),
            Self::Withheld => f.write_str("withheld"),
            Self::Unreadable => f.write_str("unreadable"),
            Self::Unknown => f.write_str("unknown to this version"),
        }
    }
}

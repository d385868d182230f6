//! What a bundle may show: what its runs' policies allow, and which records quote local paths or addresses.

use crate::error::{Error, Result};
use crate::evidence::{Absence, Event, Response, json};
use crate::ledger::Ledger;
use crate::privacy::Policy;
use crate::proof::{Hash, InBundle, Kind, RunId, control};
use crate::verify::Record;
use regex::bytes::Regex;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

/// A shorter path or host name would match ordinary words.
const PLACE_BYTES_MIN: usize = 6;

/// What the publisher chose to do about content that a policy withholds.
#[derive(Debug, Clone, Copy)]
pub struct Disclosure {
    pub release: bool,
    pub scores_only: bool,
    /// A bundle of scores shows the digests of its text all the same.
    pub comparable: bool,
}

impl Disclosure {
    /// Whether a bundle of `runs` takes an owner's release. It is an error if so and none was asked for.
    pub fn takes_release(self, ledger: &Ledger, runs: &[RunId]) -> Result<bool> {
        let mut takes_release = false;
        for run in runs {
            let policy = ledger.policy(ledger.existing_run(*run)?.policy_index()?)?;
            let (what, hint) = if withholds(&policy, Kind::is_score) {
                ("even its scores", "an owner can pass --release, with --scores-only to keep the text back")
            } else if withholds(&policy, Kind::is_content) && !self.scores_only {
                ("prompts and responses", "pass --scores-only, or as an owner --release to publish them")
            } else {
                continue;
            };
            if !self.release {
                let problem = format!("the policy `{}` withholds {what}, so nothing was written", policy.name);
                return Err(Error::input(problem).hint(hint));
            }
            takes_release = true;
        }
        Ok(takes_release)
    }

    /// Whether it takes an owner's decision to show the digests of `runs` without their text.
    pub fn takes_release_of_digests(self, ledger: &Ledger, runs: &[RunId]) -> Result<bool> {
        if !self.scores_only || !self.comparable {
            return Ok(false);
        }
        let mut takes_release = false;
        for run in runs {
            let run = ledger.existing_run(*run)?;
            let policy = ledger.policy(run.policy_index()?)?;
            if !policy.rule(Kind::DIGESTS).store && !run.is_format_1 {
                let problem = format!("the policy `{}` keeps no digests that a stranger could compare", policy.name);
                return Err(Error::input(problem)
                    .hint("leave out --comparable, or add `[kinds.digests] store = true` to a policy of your own"));
            }
            takes_release |= !policy.rule(Kind::DIGESTS).publish;
        }
        Ok(takes_release)
    }
}

/// Whether `policy` stores, and does not publish, some kind of `group` that a bundle would show.
fn withholds(policy: &Policy, group: fn(Kind) -> bool) -> bool {
    let shown = (0..=u8::MAX).map(Kind).filter(|kind| group(*kind) && kind.in_bundle() == InBundle::Body);
    shown.map(|kind| policy.rule(kind)).any(|rule| rule.store && !rule.publish)
}

/// Takes the bodies out of the records that may only prove their place.
pub struct Withholder {
    disclosure: Disclosure,
    /// The commitments of the records that others may be compressed against, and that have lost their body.
    lost_bases: HashSet<Hash>,
    /// The runs' own paths and addresses, as far as they have been read.
    places: Vec<String>,
    /// How many records of each kind have lost their body.
    pub withheld: BTreeMap<String, u64>,
}

impl Withholder {
    pub fn new(disclosure: Disclosure) -> Self {
        Self { disclosure, lost_bases: HashSet::new(), places: Vec::new(), withheld: BTreeMap::new() }
    }

    /// The record as it may be shown.
    pub fn disclose(&mut self, mut record: Record) -> Result<Record> {
        let kind = record.entry.kind;
        let Disclosure { scores_only, comparable, .. } = self.disclosure;
        let is_text = kind.is_content() && !(comparable && kind == Kind::DIGESTS);
        let is_wanted = kind.in_bundle() == InBundle::Body && !(scores_only && is_text);
        // Without the run's own places, the records that quote them could not be found.
        let must_be_read = is_wanted || (kind == Kind::SITE && !scores_only);
        if record.body == Err(Absence::Locked) && must_be_read {
            return Err(Error::unestablished(format!("{record} is encrypted, and you have no key for it")).hint(
                if scores_only {
                    "ask a recipient to make the bundle"
                } else {
                    "ask a recipient to make the bundle, or pass --scores-only"
                },
            ));
        }
        if kind == Kind::SITE && record.body.is_ok() {
            self.learn_places(&record.json::<Vec<Value>>()?);
        }
        if record.body.is_ok() && (!is_wanted || self.must_stay_behind(&record)?) {
            record.body = Err(Absence::Withheld);
            if is_wanted {
                self.lost_bases.insert(record.entry.commitment);
            }
        }
        if matches!(record.body, Err(Absence::Withheld | Absence::Locked)) {
            *self.withheld.entry(kind.to_string()).or_default() += 1;
        }
        Ok(record)
    }

    fn must_stay_behind(&self, record: &Record) -> Result<bool> {
        if record.entry.kind == Kind::POLICY {
            // A mask may spell out the very name that it hides.
            return Ok(Policy::parse(&record.control::<control::Policy>()?.text)?.mask()?.is_some());
        }
        let lacks_base = record.base_commitment().is_some_and(|base| self.lost_bases.contains(base));
        Ok(lacks_base || (record.entry.kind.is_content() && self.names_a_place(record)?))
    }

    fn learn_places(&mut self, site: &[Value]) {
        for value in site {
            // A value is stored after its salt, unless it is a path in format 1.
            let Some(text) = value.get(1).unwrap_or(value).as_str() else { continue };
            let host = text.split_once("://").and_then(|(_, rest)| rest.split('/').next());
            let place = host.unwrap_or(text);
            if place.len() >= PLACE_BYTES_MIN {
                self.places.push(place.into());
            }
        }
    }

    /// Tracebacks, server errors, graders and notes quote paths and addresses. A case's own text may too, and is left
    /// alone.
    fn names_a_place(&self, record: &Record) -> Result<bool> {
        let content = record.content()?.unwrap_or_default();
        let holds = |text: &str| memchr::memmem::find(&content, text.as_bytes()).is_some();
        if self.places.iter().any(|place| holds(place)) {
            return Ok(true);
        }
        Ok(match record.entry.kind {
            Kind::RAW | Kind::CALL | Kind::NOTE | Kind::SUMMARY_DETAIL => PLACE.is_match(&content),
            // It starts with the key under which its records hold it, and goes as they do.
            Kind::SHARED => content.split(|&byte| byte == b'"').nth(1) == Some(b"request") && PLACE.is_match(&content),
            Kind::GRADE_DETAIL if PLACE.is_match(&content) => true,
            Kind::GRADE_DETAIL => match Event::parse_stored(&content)? {
                Event::Grade(grade) => grade.score.is_none() && grade.reason.as_deref().is_some_and(is_placed_failure),
                _ => false,
            },
            Kind::RESPONSE if holds("\"error\"") => match Event::parse_stored(&content)? {
                Event::Response(response) => errors_of(&response).any(is_placed_failure),
                _ => false,
            },
            // A grader's command line is kept among the prompts.
            Kind::WORDING if holds("\"command\"") => {
                let values: Vec<Value> = record.json()?;
                let graders = values.iter().flat_map(|value| [value, &value[1]]).filter_map(Value::as_array).flatten();
                let words = graders.filter_map(|grader| grader["command"].as_array()).flatten();
                words.filter_map(Value::as_str).any(is_placed_failure)
            }
            _ => false,
        })
    }
}

/// A path under a usual top folder, or an address on a private network, as it stands in JSON.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let before = r#"(?:["\s='(\[<`,:]|\\[nt]|file://)"#;
    let folders = r"home|Users|root|srv|tmp|var|mnt|opt|usr|work\w*|data|scratch|private";
    let others = r#"[A-Z]:\\\\Users|File \\+"/|://(?:localhost|127\.|10\.|192\.168\.)"#;
    Regex::new(&format!("(?-u){before}/(?:{folders})/|{others}")).expect("a fixed pattern")
});

/// What a failed program prints is never the case's text, so any address or absolute path in it counts.
fn is_placed_failure(text: &str) -> bool {
    static ANY_PLACE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)://|host=|(?:^|[\s"'=(\[<`,:])(?:~?/[\w.@-]+/|~/|[A-Za-z]:\\)"#).expect("a fixed pattern")
    });
    ANY_PLACE.is_match(text.as_bytes()) || PLACE.is_match(&json::to_vec(&text))
}

/// The trial's own error, and those of its tools.
fn errors_of(response: &Response) -> impl Iterator<Item = &str> {
    let of_tools = response.messages.iter().chain(&response.steps).filter_map(|turn| turn.error.as_deref());
    response.error.as_deref().into_iter().chain(of_tools)
}

//! Writing a bundle: a baseline's records and proofs, its report, and a signed statement over both.

use super::archive::{CHECKPOINT, RECORDS, STATEMENT};
use super::attestation::{Claims, Statement};
use super::excerpt::Excerpt;
use super::{Bundle, Report, Subject};
use crate::error::{At, Error, Result};
use crate::evidence::{Absence, Digest, Event, json};
use crate::ledger::{Draft, Key, Ledger, StoredBaseline, Verification, Writer};
use crate::privacy::Policy;
use crate::proof::{Checkpoint, Entry, Kind, RunId, control};
use crate::verify::Record;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// What the publisher chose to do about content that a policy withholds.
#[derive(Debug, Clone, Copy)]
pub struct Disclosure {
    pub release: bool,
    pub scores_only: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Bundled {
    pub sha256: Digest,
    pub signer: String,
    pub records: u64,
    /// By kind: records that prove their place and show no body.
    pub withheld: BTreeMap<String, u64>,
    pub other_attempts: usize,
}

/// Nothing appears at `path` unless the whole bundle was written and read back.
pub fn write_bundle(
    writer: &mut Writer,
    frozen: &StoredBaseline,
    disclosure: Disclosure,
    seed: Option<u64>,
    path: &Path,
) -> Result<Bundled> {
    let baseline = &frozen.baseline;
    let runs: BTreeSet<_> = baseline.runs.iter().map(|run| run.id).collect();
    let is_released = require_permission(writer.ledger(), &runs, disclosure)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).at(folder.display())?;
    if is_released {
        writer.require_role_for(Kind::RELEASE)?;
        writer.commit(&[Draft::control(
            Kind::RELEASE,
            &control::Release { content: !disclosure.scores_only, baseline: frozen.entry.index },
        )
        .about(None, Some(frozen.entry.index))])?;
    }
    let (ledger, signer) = (writer.ledger(), writer.signer()?);
    let claims = Claims {
        baseline: baseline.name.clone(),
        origin: ledger.checkpoint().origin.clone(),
        signer: signer.public().to_string(),
        scores_only: disclosure.scores_only,
        other_attempts: ledger
            .other_attempts(baseline.runs.iter().map(|run| run.identity.evaluation), &Vec::from_iter(runs.clone()))?
            .len(),
        superseded: ledger.successor(&baseline.name)?.is_some(),
    };

    let mut zip = ZipWriter::new(BufWriter::new(file.as_file()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut members = vec![add(&mut zip, CHECKPOINT, ledger.checkpoint().as_str().as_bytes(), stored)?];
    zip.start_file(RECORDS, stored.large_file(true)).map_err(Error::environment)?;
    let mut exporter =
        Exporter { ledger, scores_only: disclosure.scores_only, places: Vec::new(), withheld: BTreeMap::new() };
    members.push((RECORDS.into(), exporter.write_records(frozen, &runs, &mut zip)?));
    zip.finish().map_err(Error::environment)?.flush()?;

    // The report is made from the bundle itself, so it cannot show what the bundle withholds.
    let mut checked = Verification::default();
    let bundle = Arc::new(Bundle::read(file.path(), claims.clone(), &mut checked)?);
    let subjects = bundle
        .runs()
        .map(|run| {
            Ok(Subject {
                run: crate::grade::load(&run, crate::evidence::KeepText::Everything)?,
                provenance: Some(run.provenance),
            })
        })
        .collect::<Result<Vec<_>>>()?;
    let report = Report::new(&subjects, Some(baseline), Some(claims.other_attempts), seed);
    file.rewind()?;
    let mut zip = ZipWriter::new_append(file.as_file()).map_err(Error::environment)?;
    for (name, text) in [("report.md", report.markdown()), ("report.html", report.html(&subjects))] {
        members.push(add(&mut zip, name, text.as_bytes(), SimpleFileOptions::default().compression_level(Some(1)))?);
    }
    add(&mut zip, STATEMENT, &Statement::seal(members, claims.clone(), &signer), stored)?;
    zip.finish().map_err(Error::environment)?.sync_all()?;
    file.rewind()?;
    let sha256 = Digest::of_reader(&mut file)?;
    // It is made to be handed on, unlike the temporary file that it was.
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    file.persist(path).map_err(|error| error.error).at(path.display())?;
    Ok(Bundled {
        sha256,
        signer: claims.signer,
        records: checked.records,
        withheld: exporter.withheld,
        other_attempts: claims.other_attempts,
    })
}

fn add(
    zip: &mut ZipWriter<impl Write + Seek>,
    name: &str,
    bytes: &[u8],
    options: SimpleFileOptions,
) -> Result<(String, Digest)> {
    zip.start_file(name, options).map_err(Error::environment)?;
    zip.write_all(bytes)?;
    Ok((name.into(), Digest::of(bytes)))
}

/// Returns whether the bundle takes an owner's release, which the publisher has then asked for.
fn require_permission(ledger: &Ledger, runs: &BTreeSet<RunId>, disclosure: Disclosure) -> Result<bool> {
    let mut needs_release = false;
    for run in runs.iter().filter_map(|run| ledger.run(*run).transpose()) {
        let policy: Policy = ledger.policy(run?.policy_index()?)?;
        let withholds = |test: fn(Kind) -> bool| {
            (0..64)
                .map(Kind)
                .any(|kind| test(kind) && may_leave(kind) && policy.rule(kind).store && !policy.rule(kind).publish)
        };
        let (what, hint) = match () {
            () if withholds(Kind::is_score) => {
                ("even its scores", "an owner can pass --release, with --scores-only to keep the text back")
            }
            () if withholds(Kind::is_content) && !disclosure.scores_only => {
                ("prompts and responses", "pass --scores-only, or as an owner --release to publish them")
            }
            () => continue,
        };
        if !disclosure.release {
            return Err(Error::input(format!("the policy `{}` withholds {what}, so nothing was written", policy.name))
                .hint(hint));
        }
        needs_release = true;
    }
    Ok(needs_release)
}

/// The others hold local paths, endpoint addresses or the key to the case numbers, or speak of other runs.
fn may_leave(kind: Kind) -> bool {
    kind.is_known() && ![Kind::SITE, Kind::HEADER, Kind::NUMBERING, Kind::DECISION, Kind::DIAGNOSIS].contains(&kind)
}

struct Exporter<'a> {
    ledger: &'a Ledger,
    scores_only: bool,
    /// The runs' own paths and addresses.
    places: Vec<String>,
    withheld: BTreeMap<String, u64>,
}

impl Exporter<'_> {
    fn write_records(
        &mut self,
        frozen: &StoredBaseline,
        runs: &BTreeSet<RunId>,
        out: &mut impl Write,
    ) -> Result<Digest> {
        let ledger = self.ledger;
        let anchor = self.first_anchor_after(frozen.entry.index)?;
        let is_shown = |entry: &Entry| match entry.kind {
            Kind::ADMIT | Kind::REVOKE => true,
            Kind::BASELINE => entry.index == frozen.entry.index,
            Kind::RELEASE => entry.subject == Some(frozen.entry.index),
            Kind::ANCHOR => anchor.is_some_and(|(index, _)| index == entry.index),
            kind => {
                entry.run.is_some_and(|run| runs.contains(&run))
                    && (kind.is_part_of_run()
                        || [Kind::LABEL, Kind::NOTE, Kind::CLOSE, Kind::ERASURE, Kind::ERASED].contains(&kind))
            }
        };
        // The stamped commit goes in as hashes alone, so that the time-stamp can be tied to the rest.
        let mut keys: Vec<_> = runs.iter().map(|run| Key::Run(*run)).collect();
        keys.extend([Kind::ADMIT, Kind::REVOKE, Kind::BASELINE, Kind::RELEASE, Kind::ANCHOR].map(Key::Kind));
        let stamped = anchor.map(|(_, first)| first);
        let (mut prover, mut hasher) = (ledger.prover(), Sha256::new());
        ledger.commits_under(&keys, stamped, &mut |commits| {
            for commit in commits
                .iter()
                .filter(|commit| commit.entries.iter().any(is_shown) || Some(commit.header.first) == stamped)
            {
                let mut records = Vec::new();
                ledger.read_records(std::slice::from_ref(commit), &is_shown, &mut |some| {
                    some.into_iter().try_for_each(|record| self.disclose(record).map(|record| records.push(record)))
                })?;
                let excerpt = Excerpt::of(commit, records, &prover.consistency(commit.checkpoint.size)?).to_bytes();
                for bytes in [&(excerpt.len() as u32).to_be_bytes()[..], &excerpt] {
                    hasher.update(bytes);
                    out.write_all(bytes)?;
                }
                crate::progress::advance(excerpt.len() as u64);
            }
            Ok(())
        })?;
        Ok(Digest(hasher.finalize().into()))
    }

    /// The earliest time-stamp that covers a record: its own index, and the first of the commit that it stamps.
    fn first_anchor_after(&self, index: u64) -> Result<Option<(u64, u64)>> {
        for record in self.ledger.records(Key::Kind(Kind::ANCHOR), &|entry| entry.index > index)? {
            let stamped = Checkpoint::parse(record.control::<control::Anchor>()?.checkpoint.as_bytes())?;
            if stamped.size > index {
                return Ok(Some((record.entry.index, stamped.first)));
            }
        }
        Ok(None)
    }

    /// The record as it may be shown.
    fn disclose(&mut self, mut record: Record) -> Result<Record> {
        let kind = record.entry.kind;
        let is_wanted = may_leave(kind) && !(self.scores_only && kind.is_content());
        if record.body == Err(Absence::Locked) && (is_wanted || (kind == Kind::SITE && !self.scores_only)) {
            return Err(Error::unestablished(format!("{record} is encrypted, and you have no key for it"))
                .hint("ask a recipient to make the bundle, or pass --scores-only"));
        }
        if kind == Kind::SITE && record.body.is_ok() {
            let values: Vec<serde_json::Value> = record.json()?;
            let texts = values
                .iter()
                // An address is stored after its salt.
                .filter_map(|value| value.get(1).unwrap_or(value).as_str())
                .map(|text| text.split_once("://").map_or(text, |(_, rest)| rest.split('/').next().unwrap_or(rest)));
            self.places.extend(texts.filter(|text| text.len() >= 6).map(str::to_owned));
        }
        if record.body.is_ok() && (!is_wanted || (kind.is_content() && self.names_a_place(&record)?)) {
            record.body = Err(Absence::Withheld);
        }
        if record.body.as_ref().is_err_and(|why| *why != Absence::Erased) {
            *self.withheld.entry(kind.to_string()).or_default() += 1;
        }
        Ok(record)
    }

    /// Tracebacks, server errors, graders and notes quote paths and addresses. A case's own text may too, and is left alone.
    fn names_a_place(&self, record: &Record) -> Result<bool> {
        static PLACE: LazyLock<Regex> = LazyLock::new(|| {
            let path = r#"(?:["\s='(\[<`,:]|\\[nt]|file://)/(?:home|Users|root|srv|tmp|var|mnt|opt|usr|work\w*|data|scratch|private)/|[A-Z]:\\\\Users|File \\+"/"#;
            Regex::new(&format!(r"(?-u){path}|://(?:localhost|127\.|10\.|192\.168\.)")).expect("a fixed pattern")
        });
        // What a failed program prints is never the case's text, so any address or absolute path in it counts.
        static IN_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)://|host=|(?:^|[\s"'=(\[<`,:])(?:~?/[\w.@-]+/|~/|[A-Za-z]:\\)"#)
                .expect("a fixed pattern")
        });
        let is_placed = |failure: &Option<String>| {
            failure
                .as_ref()
                .is_some_and(|text| IN_FAILURE.is_match(text.as_bytes()) || PLACE.is_match(&json::to_vec(text)))
        };
        let content = record.content()?.unwrap_or_default();
        let holds = |text: &str| memchr::memmem::find(&content, text.as_bytes()).is_some();
        Ok(match record.entry.kind {
            _ if self.places.iter().any(|place| holds(place)) => true,
            Kind::RAW | Kind::CALL | Kind::NOTE => PLACE.is_match(&content),
            Kind::GRADE_DETAIL => {
                PLACE.is_match(&content)
                    || matches!(Event::parse(&content)?.1, Event::Grade(grade) if grade.score.is_none() && is_placed(&grade.reason))
            }
            Kind::RESPONSE if holds("\"error\"") => {
                matches!(Event::parse(&content)?.1, Event::Response(response) if is_placed(&response.error))
            }
            // A grader's command line is kept among the prompts.
            Kind::WORDING if holds("\"command\"") => {
                let values: Vec<serde_json::Value> = record.json()?;
                let graders = values.iter().filter_map(|value| value.as_array()).flatten();
                let mut words = graders.filter_map(|grader| grader["command"].as_array()).flatten();
                words.any(|word| is_placed(&word.as_str().map(Into::into)))
            }
            _ => false,
        })
    }
}

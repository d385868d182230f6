//! Writing a bundle: a baseline's records and proofs, its report, and a signed statement over both.

use super::disclosure::{Disclosure, Withholder};
use super::related::related_runs;
use super::{Report, Subject};
use crate::error::{Error, Result};
use crate::evidence::{Digest, Disposition, KeepText};
use crate::ledger::{Draft, Key, Ledger, TrustedLedger, Writer};
use crate::proof::{Checkpoint, Entry, Erasure, InBundle, Kind, RunId, control};
use crate::store::{OutputFile, Readers};
use crate::verify::{
    Bundle, CHECKPOINT, Excerpt, Predicate, RECORDS, RelatedRun, STATEMENT, Statement, StoredBaseline, Zip,
};
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const HOW_TO_CHECK: &str = include_str!("how_to_check.txt");

/// A bundle that was written.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Bundled {
    /// Of the zip.
    pub sha256: Digest,
    /// The public key under which it verifies.
    pub signer: String,
    /// How many records it shows.
    pub records: u64,
    /// By kind: records that prove their place and show no body.
    pub withheld: BTreeMap<String, u64>,
    /// How many other closed runs have the very identity of one of the baseline's.
    pub other_attempts: usize,
    /// The other runs of the same model and tasks, which it discloses.
    pub related: Vec<RelatedRun>,
    /// How many other runs are locked to you, so that it can only count them.
    pub unreadable_runs: usize,
    /// It has the digests of its runs' text, so a stranger can compare a run with them, and can test a guess.
    pub comparable: bool,
    /// The runs that were stored in format 1, which shows those digests whatever is asked for.
    pub format_1_runs: Vec<String>,
}

/// What to bundle, and where.
pub struct BundleRequest<'a> {
    pub baseline: &'a str,
    pub disclosure: Disclosure,
    /// Draws the report's sample cases.
    pub seed: Option<u64>,
    pub path: &'a Path,
}

/// Nothing appears at the path unless the whole bundle was written and read back. `open_writer` is called only once
/// the baseline is known to be fit for release.
pub fn write_bundle(
    trusted: &TrustedLedger,
    request: &BundleRequest,
    open_writer: impl FnOnce() -> Result<Writer>,
) -> Result<Bundled> {
    let frozen = releasable(trusted, request.baseline)?;
    let runs: Vec<_> = frozen.baseline.runs.iter().map(|run| run.id).collect();
    let mut writer = open_writer()?;
    let takes_release = request.disclosure.takes_release(trusted, &runs)?;
    let output = OutputFile::create(request.path, Readers::Anyone)?;
    let baseline = frozen.entry.index;
    let mut releases = Vec::new();
    if takes_release {
        let release = control::Release { content: !request.disclosure.scores_only, baseline };
        releases.push(Draft::control(Kind::RELEASE, &release).about(None, Some(baseline)));
    }
    if request.disclosure.takes_release_of_digests(trusted, &runs)? {
        releases.push(
            Draft::control(Kind::RELEASE_DIGESTS, &control::ReleaseDigests { baseline }).about(None, Some(baseline)),
        );
    }
    if let Some(first) = releases.first() {
        writer.require_role_for(first.kind)?;
        writer.commit(&releases)?;
    }
    let bundled = fill(output.file(), &writer, &frozen, request)?;
    output.finish()?;
    Ok(bundled)
}

fn releasable(ledger: &Ledger, name: &str) -> Result<StoredBaseline> {
    let Some(frozen) = ledger.baseline(name)? else {
        let problem = Error::input(format!("the ledger has no baseline `{name}`"));
        return Err(problem.hint("make one with: evl freeze RUN --name NAME"));
    };
    for run in &frozen.baseline.runs {
        ledger.require_not_overdue(run.id)?;
    }
    // A block is on the runs, so another baseline of the same runs is no way around it.
    let all = ledger.baselines()?;
    for stored in &all {
        let other = &stored.baseline;
        let is_lifted = all.iter().any(|later| later.corrects(stored));
        let shares_run = other.runs.iter().any(|run| frozen.baseline.runs.iter().any(|own| own.id == run.id));
        let applies = other.name == name || (shares_run && !is_lifted);
        if other.disposition == Disposition::Blocked && applies {
            let signed = format!("was signed as \"{}\", so nothing was written", Disposition::Blocked.describe());
            let problem = if other.name == name {
                format!("{name} {signed}")
            } else {
                format!("{name} shares a run with {}, which {signed}", other.name)
            };
            let blocked = crate::words::quoted(&other.name);
            let hint = format!("once the block is lifted: evl freeze {blocked} --name NEW --supersedes {blocked}");
            return Err(Error::failed(problem).hint(hint));
        }
    }
    Ok(frozen)
}

fn fill(mut file: &File, writer: &Writer, frozen: &StoredBaseline, request: &BundleRequest) -> Result<Bundled> {
    let ledger = writer.ledger();
    let signer = writer.signer()?;
    let baseline = &frozen.baseline;
    let runs: Vec<_> = baseline.runs.iter().map(|run| run.id).collect();
    let mut predicate = Predicate {
        baseline: baseline.name.clone(),
        origin: ledger.checkpoint().origin.clone(),
        signer: signer.public().to_string(),
        scores_only: request.disclosure.scores_only,
        comparable: request.disclosure.scores_only && request.disclosure.comparable,
        other_attempts: 0,
        superseded: ledger.successor(&baseline.name)?.is_some(),
        related: None,
        unreadable_runs: 0,
    };

    let mut withholder = Withholder::new(request.disclosure);
    let mut members = Vec::new();
    // Writing keeps one core busy, so the other runs are looked through meanwhile.
    let write_and_read_back = || {
        members = write_evidence(file, ledger, frozen, &runs, &mut withholder)?;
        read_back(file, Statement::new(&members, predicate.clone()))
    };
    let (read, related) = crate::parallel::join(write_and_read_back, || related_runs(ledger, &runs));
    let (subjects, records) = read?;
    let related = related?;
    predicate.other_attempts = related.other_attempts;
    let mut report = Report::new(&subjects, Some(baseline), Some(predicate.other_attempts), request.seed);
    predicate.related = Some(related.runs.clone());
    predicate.unreadable_runs = related.unreadable;
    report.caveats.extend(predicate.other_runs_in_words());

    file.rewind()?;
    let mut zip = ZipWriter::new_append(file).map_err(Error::environment)?;
    let packed = SimpleFileOptions::default().compression_level(Some(1));
    members.push(add(&mut zip, "README.txt", HOW_TO_CHECK.as_bytes(), packed)?);
    let (markdown, html) = crate::parallel::join(|| report.markdown(), || report.html(&subjects));
    members.push(add(&mut zip, "report.md", markdown.as_bytes(), packed)?);
    members.push(add(&mut zip, "report.html", html.as_bytes(), packed)?);
    add(&mut zip, STATEMENT, &Statement::new(&members, predicate.clone()).seal(&signer)?, uncompressed())?;
    zip.finish().map_err(Error::environment)?.sync_all()?;
    file.rewind()?;
    let mut format_1_runs = Vec::new();
    for run in &baseline.runs {
        if ledger.existing_run(run.id)?.is_format_1 {
            format_1_runs.push(run.name.clone());
        }
    }
    Ok(Bundled {
        sha256: Digest::of_reader(file)?,
        signer: predicate.signer,
        records,
        withheld: withholder.withheld,
        other_attempts: predicate.other_attempts,
        related: related.runs,
        unreadable_runs: related.unreadable,
        comparable: !predicate.scores_only || predicate.comparable,
        format_1_runs,
    })
}

fn uncompressed() -> SimpleFileOptions {
    SimpleFileOptions::default().compression_method(CompressionMethod::Stored)
}

/// Writes a zip of the checkpoint and the records, and returns their names and digests.
fn write_evidence(
    file: &File,
    ledger: &Ledger,
    frozen: &StoredBaseline,
    runs: &[RunId],
    withholder: &mut Withholder,
) -> Result<Vec<(&'static str, Digest)>> {
    let mut zip = ZipWriter::new(BufWriter::new(file));
    let mut members = vec![add(&mut zip, CHECKPOINT, ledger.checkpoint().as_str().as_bytes(), uncompressed())?];
    zip.start_file(RECORDS, uncompressed().large_file(true)).map_err(Error::environment)?;
    members.push((RECORDS, write_records(ledger, frozen, runs, withholder, &mut zip)?));
    zip.finish().map_err(Error::environment)?.flush()?;
    Ok(members)
}

/// The bundle's runs and its number of records. The report is made from these, so it cannot show what is withheld.
fn read_back(file: &File, unsigned: Statement) -> Result<(Vec<Subject>, u64)> {
    let bundle = Bundle::read_own(Box::new(Zip::open(file.try_clone()?)?), unsigned)?;
    let mut subjects = Vec::new();
    for bundled in bundle.runs() {
        let run = crate::grade::load(&bundled, KeepText::Everything)?;
        subjects.push(Subject { run, provenance: Some(bundled.provenance) });
    }
    Ok((subjects, bundle.records()))
}

fn add<'a>(
    zip: &mut ZipWriter<impl Write + Seek>,
    name: &'a str,
    bytes: &[u8],
    options: SimpleFileOptions,
) -> Result<(&'a str, Digest)> {
    zip.start_file(name, options).map_err(Error::environment)?;
    zip.write_all(bytes)?;
    Ok((name, Digest::of(bytes)))
}

/// Writes an excerpt of each commit that holds a record to show, and returns the digest of all that it wrote.
fn write_records(
    ledger: &Ledger,
    frozen: &StoredBaseline,
    runs: &[RunId],
    withholder: &mut Withholder,
    out: &mut impl Write,
) -> Result<Digest> {
    let stamp = first_stamp_after(ledger, frozen.entry.index)?;
    let named = named_records(ledger, frozen, runs)?;
    let is_shown = |entry: &Entry| match entry.kind {
        Kind::ADMIT | Kind::REVOKE => true,
        _ if named.contains(&entry.index) => true,
        Kind::RELEASE | Kind::RELEASE_DIGESTS => entry.subject == Some(frozen.entry.index),
        Kind::ANCHOR => stamp.is_some_and(|stamp| stamp.record == entry.index),
        kind => kind.in_bundle() != InBundle::Hidden && entry.run.is_some_and(|run| runs.contains(&run)),
    };
    let mut keys: Vec<_> = runs.iter().map(|run| Key::Run(*run)).collect();
    keys.extend([Kind::ADMIT, Kind::REVOKE, Kind::POLICY, Kind::BASELINE, Kind::ERASURE, Kind::ANCHOR].map(Key::Kind));
    keys.extend([Kind::RELEASE, Kind::RELEASE_DIGESTS].map(|kind| Key::Subject(kind, frozen.entry.index)));
    // The stamped commit goes in as hashes alone, so that the time-stamp can be tied to the rest.
    let stamped = stamp.map(|stamp| stamp.stamped_commit);
    let mut prover = ledger.prover();
    let mut hasher = Sha256::new();
    ledger.commits_under(&keys, stamped, &mut |commits| {
        for commit in commits {
            if !commit.entries.iter().any(is_shown) && Some(commit.header.first) != stamped {
                continue;
            }
            let mut shown = Vec::new();
            ledger.read_records(std::slice::from_ref(commit), &is_shown, &mut |records| {
                for record in records {
                    shown.push(withholder.disclose(record)?);
                }
                Ok(())
            })?;
            let excerpt = Excerpt::of(commit, shown, &prover.consistency(commit.checkpoint.size)?).to_bytes();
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

/// The indexes of the baseline's own records, of any erasure of those, and of the policies that shown entries name.
fn named_records(ledger: &Ledger, frozen: &StoredBaseline, runs: &[RunId]) -> Result<BTreeSet<u64>> {
    let mut named = BTreeSet::new();
    for entry in frozen.parts.iter().chain([&frozen.entry]) {
        named.insert(entry.index);
        named.extend(entry.policy);
        let lists_it =
            |erasure: &Erasure| erasure.targets.iter().any(|(start, end)| (*start..*end).contains(&entry.index));
        named.extend(ledger.authority().erasures().find(|(_, erasure)| lists_it(erasure)).map(|(index, _)| index));
    }
    for run in runs {
        named.insert(ledger.existing_run(*run)?.policy_index()?);
    }
    Ok(named)
}

#[derive(Clone, Copy)]
struct Stamp {
    /// The index of the `anchor` record.
    record: u64,
    /// The first index of the commit whose checkpoint it stamps.
    stamped_commit: u64,
}

/// The earliest time-stamp that covers record `index`.
fn first_stamp_after(ledger: &Ledger, index: u64) -> Result<Option<Stamp>> {
    for record in ledger.records(Key::Kind(Kind::ANCHOR), &|entry| entry.index > index)? {
        let stamped = Checkpoint::parse(record.control::<control::Anchor>()?.checkpoint.as_bytes())?;
        if stamped.size > index {
            return Ok(Some(Stamp { record: record.entry.index, stamped_commit: stamped.first }));
        }
    }
    Ok(None)
}

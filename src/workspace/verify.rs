//! `verify`: finds out what it was given, and hands that to the checker.

use super::{Session, Workspace};
use crate::error::{At, Error, Result};
use crate::evidence::{Digest, RunOrigin};
use crate::import::{self, HarnessRun, read_text};
use crate::ledger::{Against, Doubt, Ledger, SourceFiles, StoredRun, check_ledger};
use crate::proof::{Checkpoint, Kind, PublicKey, Receipt};
use crate::publish::{OnDisk, is_bundle, is_pack, pack_page};
use crate::store::Location;
use crate::verify::{
    Checklist, ClaimCode, ErasureReceipt, RECEIPT_START, ReceiptCounts, Roots, Subject, Verification, Witness,
    check_erasure_receipt, check_pack, check_proof, verify_bundle,
};
use crate::words::{quoted, some_of};
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

/// What to verify, and against what.
#[derive(Debug, Clone, Default)]
pub struct VerifyOptions {
    /// A bundle, the folder that one was unzipped into, an audit pack, a proof, a receipt, another ledger, or a
    /// harness's files that must be in the ledger. The default is the ledger.
    pub target: Option<PathBuf>,
    /// The text of an earlier checkpoint, which the ledger must extend.
    pub since: Option<String>,
    /// A PEM file with the root certificate that time-stamps must chain to.
    pub tsa_root: Option<PathBuf>,
    /// With a proof: the file that [`Workspace::prove`] wrote the record's body to.
    pub body: Option<PathBuf>,
}

enum Target<'a> {
    Ledger(Location),
    Bundle(&'a Path),
    Pack(&'a Path),
    Proof(&'a Path),
    Receipt(&'a Path),
    Log(&'a Path),
}

impl Workspace {
    /// Checks the ledger, a bundle, an audit pack, a proof, or that a harness's files are in the ledger.
    ///
    /// The answer is the result's `status`. An `Err` means that nothing was checked.
    pub fn verify(&self, options: &VerifyOptions) -> Result<Verification> {
        let session = self.session();
        session.keep_doubts_quiet();
        let trust = session.trust()?;
        let since = options.since.as_deref().map(parse_checkpoint).transpose()?;
        let roots = options.tsa_root.as_deref().map(read_roots).transpose()?;
        let target = self.target(options.target.as_deref())?;
        refuse_what_would_go_unchecked(&target, options)?;
        let against = Against { trust: &trust, since: since.as_ref(), roots: roots.as_ref() };
        crate::progress::while_reading("verifying", None, || match target {
            Target::Ledger(location) => {
                let mut checklist = Checklist::new(Subject::Ledger, &location);
                check_ledger(&location, &self.home, &against, &mut checklist)?;
                Ok(checklist.conclude())
            }
            Target::Bundle(path) => {
                verify_bundle(&path.display().to_string(), OnDisk::open(path), &trust, against.roots)
            }
            Target::Pack(path) => {
                let file = std::fs::read(path).at(path.display())?;
                let ask = |checkpoint: &Checkpoint| witness(&session, checkpoint, "pack", None);
                check_pack(&path.display().to_string(), &file, &trust, Some(pack_page), ask)
            }
            Target::Proof(path) => {
                let body = options.body.as_ref().map(|path| std::fs::read(path).at(path.display())).transpose()?;
                let proof = as_signed(&read_text(path)?);
                let ask =
                    |receipt: &Receipt| witness(&session, &receipt.checkpoint, "proof", Some(receipt.entry.index));
                check_proof(&path.display().to_string(), &proof, body.as_deref(), &trust, ask)
            }
            Target::Receipt(path) => {
                let ask = |receipt: &ErasureReceipt| author_of_erasure(&session, receipt);
                check_erasure_receipt(&path.display().to_string(), &as_signed(&read_text(path)?), &trust, ask)
            }
            Target::Log(path) => verify_log(&session, path, &against),
        })
    }

    fn target<'a>(&self, given: Option<&'a Path>) -> Result<Target<'a>> {
        let Some(path) = given else { return Ok(Target::Ledger(self.location.clone())) };
        Ok(if path.join("segments").is_dir() || path.starts_with("s3:") {
            Target::Ledger(Location::new(path))
        } else if is_pack(path) {
            Target::Pack(path)
        } else if is_bundle(path) {
            Target::Bundle(path)
        } else if starts_with(path, "c2sp.org/")? {
            Target::Proof(path)
        } else if starts_with(path, RECEIPT_START.trim_end())? {
            Target::Receipt(path)
        } else {
            Target::Log(path)
        })
    }
}

/// An option that was passed over in silence would look as if it had been checked.
fn refuse_what_would_go_unchecked(target: &Target, options: &VerifyOptions) -> Result<()> {
    let is_proof = matches!(target, Target::Proof(_));
    if matches!(target, Target::Receipt(_)) && (options.since.is_some() || options.tsa_root.is_some()) {
        return Err(Error::input("a receipt is checked with neither --since nor --tsa-root"));
    }
    if options.since.is_some() && (is_proof || matches!(target, Target::Bundle(_))) {
        return Err(Error::input("--since is for a ledger; a bundle or a proof cannot show what came after it"));
    }
    if matches!(target, Target::Pack(_)) {
        if options.since.is_some() {
            return Err(Error::input("--since is for a ledger; an audit pack has its own period and checkpoint"));
        }
        if options.tsa_root.is_some() {
            return Err(Error::unestablished("an audit pack holds no time-stamp to check against the root"));
        }
    }
    if options.body.is_some() && !is_proof {
        return Err(Error::input("--body goes with a proof, and this is none"));
    }
    if options.tsa_root.is_some() && is_proof {
        return Err(Error::unestablished("a proof holds no time-stamp to check against the root"));
    }
    Ok(())
}

fn starts_with(path: &Path, wanted: &str) -> Result<bool> {
    if path.is_dir() {
        return Ok(false);
    }
    let mut start = Vec::new();
    let file = std::fs::File::open(path).at(path.display())?;
    import::decoded(file).take(wanted.len() as u64).read_to_end(&mut start).at(path.display())?;
    Ok(start == wanted.as_bytes())
}

/// A note as it was signed, after a trip through an editor, an email or a shell's `$(…)`.
fn as_signed(saved: &str) -> String {
    format!("{}\n", saved.trim().replace("\r\n", "\n"))
}

fn parse_checkpoint(text: &str) -> Result<Checkpoint> {
    Checkpoint::parse(as_signed(text).as_bytes())
        .map_err(|error| Error::input(error).at("--since").hint("give the file that `evl checkpoint > FILE` wrote"))
}

pub(super) fn read_roots(path: &Path) -> Result<Roots> {
    Roots::parse(&read_text(path)?).at(path.display())
}

/// What the ledger at hand says of the checkpoint of a proof or a pack, which `what` names. Only a ledger that is
/// trusted can vouch for a key, or call a proof false. `record` is the one that a proof is of.
fn witness<'a>(session: &'a Session, checkpoint: &Checkpoint, what: &str, record: Option<u64>) -> Result<Witness<'a>> {
    let alone = format!("to check the {what} alone, name no ledger with --ledger none");
    let ledger = match session.ledger_if_any() {
        Ok(Some(ledger)) if ledger.checkpoint().origin == checkpoint.origin => ledger,
        Ok(_) => return Ok(Witness::None),
        // Damaging a ledger must not be a way to get past what it would have said.
        Err(error) => {
            let problem = Error::unestablished(format!("the ledger at hand cannot be asked about it: {error}"));
            return Ok(Witness::Objects(problem.hint(alone)));
        }
    };
    let is_behind = checkpoint.size > ledger.size();
    let fork = if is_behind { None } else { ledger.contradiction(checkpoint, &format!("the {what} has"))? };
    let doubts = match session.standing()? {
        Ok(_) if is_behind => return Ok(Witness::Behind(ledger.chain())),
        Ok(_) if fork.is_none() => return Ok(Witness::Holds(ledger.chain())),
        Ok(_) => {
            let example = record.map(|index| format!(", such as record {index}")).unwrap_or_default();
            let problem = format!("your ledger has other records than the {what}'s{example}");
            return Ok(Witness::Objects(
                Error::failed(problem).hint(format!("the {what} comes from a copy that went its own way")),
            ));
        }
        Err(doubts) => doubts,
    };
    // A stranger's copy that agrees with the proof adds nothing to it, and takes nothing away.
    if fork.is_none() && matches!(doubts[..], [Doubt::UntrustedOwner { .. }]) {
        return Ok(Witness::None);
    }
    let problem = Error::unestablished(format!("the ledger at hand cannot vouch for it: {}", doubts[0]));
    Ok(Witness::Objects(problem.hint(format!("{}; or, {alone}", doubts[0].remedy()))))
}

/// The key of the owner who made a receipt's erasure, if the ledger at hand is its own and may be relied on.
fn author_of_erasure(session: &Session, receipt: &ErasureReceipt) -> Result<Option<PublicKey>> {
    if session.ledger_if_any()?.is_none_or(|ledger| ledger.checkpoint().origin != receipt.ledger) {
        return Ok(None);
    }
    let ledger = match session.standing()? {
        Ok(ledger) => ledger,
        Err(doubts) if matches!(doubts[..], [Doubt::UntrustedOwner { .. }]) => return Ok(None),
        Err(doubts) => return Err(Error::from(&doubts[0])),
    };
    if receipt.record >= ledger.size() {
        let problem =
            format!("your copy of its ledger ends before record {}, so it still has the text", receipt.record);
        return Err(Error::unestablished(problem).hint("bring the copy up to date with `evl mirror`"));
    }
    let record = ledger.record(receipt.record)?;
    let is_the_same = record.entry.kind == Kind::RECEIPT && hex::encode(record.leaf) == receipt.leaf;
    if !is_the_same || record.json::<ReceiptCounts>()? != receipt.counts() {
        return Err(Error::failed(format!(
            "record {} of your ledger is not the erasure that it describes",
            receipt.record
        )));
    }
    if ledger.authority().erasures().any(|(index, erasure)| index < receipt.record && !erasure.is_done) {
        return Err(Error::unestablished("your ledger has not finished that erasure").hint("its next write does"));
    }
    Ok(Some(ledger.authority().member(record.entry.author)?.key.clone()))
}

/// Verifies the ledger, and that each of a harness's files is in it, byte for byte.
fn verify_log(session: &Session, path: &Path, against: &Against) -> Result<Verification> {
    let workspace = &session.workspace;
    let mut checklist = Checklist::new(Subject::Log, path.display());
    check_ledger(&workspace.location, &workspace.home, against, &mut checklist)?;
    let logs = match import::find(path, &workspace.hints) {
        Ok(logs) => logs,
        // A file that was changed until it no longer parses is simply not in the ledger.
        Err(_) if path.is_file() => Vec::new(),
        Err(error) => return Err(error),
    };
    if checklist.is_broken() {
        return Ok(checklist.conclude());
    }
    let mut files: BTreeSet<_> = logs.iter().flat_map(|log| &log.files).map(PathBuf::as_path).collect();
    if files.is_empty() {
        files.insert(path);
    }
    let sources = Sources::of(session.ledger()?)?;
    for file in files {
        match sources.find(file, &logs)? {
            Ok(claim) => checklist.holds(ClaimCode::Source, claim),
            Err(problem) => checklist.problem(ClaimCode::Source, problem),
        }
    }
    Ok(checklist.conclude())
}

/// A ledger's runs, with the files that each was read from.
struct Sources<'a>(Vec<SourcedRun<'a>>);

struct SourcedRun<'a> {
    run: StoredRun<'a>,
    files: SourceFiles,
    is_closed: bool,
}

impl<'a> Sources<'a> {
    fn of(ledger: &'a Ledger) -> Result<Self> {
        let closed = ledger.closed_runs()?;
        let mut runs = Vec::new();
        for run in ledger.runs()? {
            runs.push(SourcedRun { files: run.sources()?, is_closed: closed.contains(&run.id), run });
        }
        Ok(Self(runs))
    }

    /// The claim that `file` is in the ledger, or why it does not hold. `logs` are the runs that the file is part of.
    fn find(&self, file: &Path, logs: &[HarnessRun]) -> Result<Result<String, Error>> {
        let digest = Digest::of_file(file)?;
        let shown = file.display();
        let holders: Vec<_> = self.0.iter().filter(|own| own.files.has(digest) == Some(true)).collect();
        if let Some(SourcedRun { run, .. }) = holders.iter().find(|own| own.is_closed) {
            let authors = run.provenance()?.authors.join(" and ");
            return Ok(Ok(format!(
                "{shown} is, byte for byte, a source of run {}, recorded by {authors}",
                run.opening.name
            )));
        }
        if let Some(SourcedRun { run, .. }) = holders.first() {
            let problem = format!("{shown} is a source of run {}, which was never closed", run.opening.name);
            return Ok(Err(Error::unestablished(problem).hint("import it again")));
        }
        let was_read_from_files = |own: &&SourcedRun| own.run.opening.how == RunOrigin::Imported || own.files.is_absent;
        let unknown = some_of(
            self.0
                .iter()
                .filter(was_read_from_files)
                .filter(|own| own.files.has(digest).is_none())
                .map(|own| &own.run.opening.name),
        );
        if !unknown.is_empty() {
            let problem = format!("it cannot be told whether {shown} is a source of {unknown}");
            return Ok(Err(
                Error::unestablished(problem).hint("their digests are locked, erased or not kept, as their text is")
            ));
        }
        let Some(appended) = self.appended_from(file, logs) else {
            return Ok(Err(Error::failed(format!("{shown} is not in the ledger: it was changed, or never imported"))));
        };
        let problem = format!(
            "`evl append` keeps events and no digest of their file, so {shown} cannot be matched byte for byte to an \
            appended run, such as {appended}"
        );
        let hint =
            format!("compare their content with: evl diagnose {} {}", quoted(&shown.to_string()), quoted(appended));
        Ok(Err(Error::unestablished(problem).hint(hint)))
    }

    /// The name of the last appended run that `file` could hold the events of.
    fn appended_from(&self, file: &Path, logs: &[HarnessRun]) -> Option<&str> {
        let is_in_file = |log: &&HarnessRun| log.format == "events" && log.files.iter().any(|own| own == file);
        let is_named =
            |name| logs.iter().filter(is_in_file).any(|log| log.part.as_ref().is_none_or(|part| part == name));
        let mut headers = self.0.iter().map(|own| &own.run.opening);
        Some(&headers.rfind(|header| header.how == RunOrigin::Appended && is_named(&header.name))?.name)
    }
}

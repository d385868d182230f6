//! Writing an audit pack: what a period's records say, proofs of them, a page, and a signed statement over all that.

use super::pack_listing::{Listing, list};
use super::pack_page::pack_page;
use crate::error::{Error, Result};
use crate::evidence::{Absence, Digest};
use crate::ledger::{Ledger, TrustedLedger};
use crate::proof::{Commit, Entry, Signer};
use crate::store::{OutputFile, Readers};
use crate::verify::{AuditPack, Excerpt, PackFile, Period, Record, Trust, pack_file, verify_pack};
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// An audit pack that was written.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Audited {
    /// Of the file.
    pub sha256: Digest,
    /// What it says.
    #[serde(flatten)]
    pub pack: AuditPack,
}

/// Nothing appears at `path` unless the whole pack verifies.
pub fn write_pack(ledger: &TrustedLedger, period: Period, signer: &Signer, path: &Path) -> Result<Audited> {
    let Listing { pack, provable } = list(ledger, period, signer.public())?;
    let excerpts = excerpts(ledger, provable)?;
    let mut file = PackFile::seal(&pack_page(&pack), &excerpts, pack.clone(), signer)?;
    let read_back = verify_pack("", &file, &Trust::from(vec![signer.public().clone()]))?;
    if let Some(problem) = read_back.problems.into_iter().next() {
        let message = format!("the pack would not verify, so it was not written: {}", problem.message);
        return Err(Error { message, ..problem });
    }
    if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("zip")) {
        file = pack_file::zipped(&file)?;
    }
    OutputFile::write(path, Readers::Owner, &file)?;
    Ok(Audited { sha256: Digest::of(&file), pack })
}

/// Proves the records in `shown`, every authority record, and the last record, which names the last of those.
fn excerpts(ledger: &Ledger, mut shown: BTreeSet<u64>) -> Result<Vec<Vec<u8>>> {
    let listed = shown.clone();
    shown.extend(ledger.authority().records());
    // In format 1, a subject can be the digest of a name or of an identity.
    if let Some(last) = ledger.commit_holding(ledger.size() - 1)?.entries.last()
        && last.subject.is_none()
    {
        shown.insert(last.index);
    }
    let has_body = |entry: &Entry| entry.is_authority() || (entry.kind.is_control() && listed.contains(&entry.index));
    let mut prover = ledger.prover();
    let mut excerpts = Vec::new();
    let mut next_index = 0;
    while let Some(index) = shown.range(next_index..).next() {
        let commit = ledger.commit_holding(*index)?;
        let records = records_of(ledger, &commit, &shown, &has_body)?;
        excerpts.push(Excerpt::of(&commit, records, &prover.consistency(commit.checkpoint.size)?).to_bytes());
        next_index = commit.header.end();
    }
    Ok(excerpts)
}

/// Only control records come with their bodies. Any other may hold text, a name or a digest of content, or be erased
/// later.
fn records_of(
    ledger: &Ledger,
    commit: &Commit,
    shown: &BTreeSet<u64>,
    has_body: &(dyn Fn(&Entry) -> bool + Sync),
) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    ledger.read_records(std::slice::from_ref(commit), has_body, &mut |read| {
        records.extend(read);
        Ok(())
    })?;
    for (entry, leaf) in commit.entries.iter().zip(&commit.leaves) {
        if shown.contains(&entry.index) && !has_body(entry) {
            records.push(Record::new(entry.clone(), *leaf, Err(Absence::Withheld)));
        }
    }
    Ok(records)
}

/// Whether a file is meant as an audit pack, however damaged it is.
pub fn is_pack(path: &Path) -> bool {
    let read_ends = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let length = size.min(pack_file::END_BYTES as u64);
        let mut start = vec![0; length as usize];
        let mut end = start.clone();
        file.read_exact_at(&mut start, 0)?;
        file.read_exact_at(&mut end, size - length)?;
        Ok::<_, std::io::Error>(pack_file::is_pack(&start, &end))
    };
    path.is_file() && read_ends().unwrap_or(false)
}

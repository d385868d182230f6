//! Verifies one record's proof: alone, or against the ledger that it claims to come from.

use super::chain::Chain;
use super::claims::{Checklist, Subject};
use super::record::{content_as_json, content_of_file};
use super::{ClaimCode, Trust, Verification};
use crate::error::{Error, Result};
use crate::proof::{Note, PublicKey, Receipt};
use crate::words::time;

/// What a ledger at hand, of the proof's own origin, can say of it.
pub enum Witness<'a> {
    /// There is no such ledger.
    None,
    /// It is trusted and not rolled back, and the proof's checkpoint is one of its own.
    Holds(&'a Chain),
    /// It is trusted, and ends before the proof's commit. It may be a copy that is behind.
    Behind(&'a Chain),
    /// It is trusted and has other records in that place, or it cannot be relied on to say.
    Objects(Error),
}

/// Checks a proof with no ledger, under its author's key. `body` is what `evl prove --body` wrote.
pub fn verify_proof(name: &str, proof: &str, body: Option<&[u8]>, trust: &Trust) -> Result<Verification> {
    check_proof(name, proof, body, trust, |_| Ok(Witness::None))
}

/// As [`verify_proof`], with `ask` to say what the ledger at hand makes of it.
pub fn check_proof<'a>(
    name: &str,
    proof: &str,
    body: Option<&[u8]>,
    trust: &Trust,
    ask: impl FnOnce(&Receipt) -> Result<Witness<'a>>,
) -> Result<Verification> {
    let mut checklist = Checklist::new(Subject::Proof, name);
    if let Some(receipt) = checklist.attempt(ClaimCode::Records, Receipt::parse(proof))? {
        checklist.found.origin = Some(receipt.checkpoint.origin.clone());
        checklist.found.records = 1;
        let vouched = note_witness(&receipt, ask(&receipt)?, &mut checklist)?;
        let signer = vouched.map_or_else(|| trusted_signer(&receipt.checkpoint.note, "proof", trust), Ok);
        if let Some(signer) = checklist.attempt(ClaimCode::Signer, signer)? {
            note_record(&receipt, &signer, &mut checklist);
            let outcome = note_body(&receipt, body, &mut checklist);
            checklist.attempt(ClaimCode::Content, outcome)?;
        }
    }
    Ok(checklist.conclude())
}

/// Returns the author's key, if the ledger vouches for it.
fn note_witness(receipt: &Receipt, witness: Witness, checklist: &mut Checklist) -> Result<Option<PublicKey>> {
    let entry = &receipt.entry;
    match witness {
        Witness::Holds(chain) => {
            let outcome = chain.recheck(&receipt.checkpoint, std::slice::from_ref(entry));
            if checklist.attempt(ClaimCode::InLedger, outcome)?.is_none() {
                return Ok(None);
            }
            let author = chain.authority().member(entry.author)?;
            let claim = format!("your ledger holds this very record, and had admitted {} to sign it", author.name);
            checklist.holds(ClaimCode::InLedger, claim);
            return Ok(Some(author.key.clone()));
        }
        Witness::Behind(chain) => {
            // A revocation stands in every later state of the ledger, so even a copy that is behind can show it.
            match chain.authority().member(entry.author) {
                Ok(author) if author.revoked.is_some_and(|revoked| revoked < entry.index) => {
                    let problem = format!("record {}: the key of {} had been revoked", entry.index, author.name);
                    checklist.problem(ClaimCode::InLedger, Error::failed(problem));
                }
                _ => {
                    let problem = format!("your copy of its ledger ends before record {}", entry.index);
                    let hint = "bring the copy up to date; to check the proof alone, name no ledger with --ledger none";
                    checklist.problem(ClaimCode::InLedger, Error::unestablished(problem).hint(hint));
                }
            }
        }
        Witness::Objects(problem) => checklist.problem(ClaimCode::InLedger, problem),
        Witness::None => {
            checklist.limit(ClaimCode::InLedger, "that the ledger had admitted the signer's key, or holds this record");
        }
    }
    Ok(None)
}

/// A key is the same under any name, so each trusted key is tried under each name on the note.
pub(super) fn trusted_signer(note: &Note, what: &str, trust: &Trust) -> Result<PublicKey> {
    let names: Vec<_> = note.signer_names().collect();
    for key in trust.keys() {
        for name in &names {
            let key = key.named(name);
            if note.is_signed_by(&key)? {
                return Ok(key);
            }
        }
    }
    Err(Error::unestablished(format!("the {what} is signed as {}, by no key that you trust", names.join(", ")))
        .hint("pass the author's public key with --trust"))
}

fn note_record(receipt: &Receipt, signer: &PublicKey, checklist: &mut Checklist) {
    let entry = &receipt.entry;
    let run = entry.run.map(|run| format!(" of run {}", run.short())).unwrap_or_default();
    checklist.found.signer = Some(signer.to_string());
    checklist.holds(ClaimCode::Signer, format!("the signer is {}, a key that you or your ledger trust", signer.name()));
    let claim = format!(
        "record {}, a {}{run}, is in a commit signed by {}, who dated it {}",
        entry.index,
        entry.kind,
        signer.name(),
        time(entry.time)
    );
    checklist.holds(ClaimCode::Records, claim);
}

fn note_body(receipt: &Receipt, body: Option<&[u8]>, checklist: &mut Checklist) -> Result<()> {
    let Some(body) = body else {
        checklist.limit(ClaimCode::Content, "what the record says: that takes its body, from `evl prove --body`");
        return Ok(());
    };
    let content = content_as_json(&receipt.entry, &content_of_file(&receipt.entry, body)?)?;
    checklist.holds(ClaimCode::Content, format!("the record says: {content}"));
    Ok(())
}

//! The receipt of an erasure: a signed note that says how much went, and holds nothing of the text.

use super::claims::{Checklist, Subject};
use super::receipt::trusted_signer;
use super::{ClaimCode, Trust, Verification, WarningCode};
use crate::error::{Error, Result};
use crate::proof::{Note, PublicKey, Signer};
use crate::words::{count, plain};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No checkpoint starts so, so neither can pass for the other.
pub const RECEIPT_START: &str = "# evl erasure receipt, version 1\n";

/// The body of a `receipt` record. A change here changes what is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptCounts {
    /// How many records were erased: those that mention the text, the rest of their cases, and the digests of those.
    pub records: u64,
    /// In how many runs.
    pub runs: u64,
    /// How many records still mention it, because they are held or can never be erased.
    pub remaining: u64,
    /// How many were locked to the one who searched.
    pub unread: u64,
}

/// What a receipt says. It is written as TOML, which a person can read as it is.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErasureReceipt {
    /// The ledger's name.
    pub ledger: String,
    pub time: String,
    pub reason: String,
    /// The index of the `receipt` record, and its leaf hash in hex.
    pub record: u64,
    pub leaf: String,
    pub erased_records: u64,
    pub erased_runs: u64,
    pub remaining: u64,
    pub unread: u64,
}

impl ErasureReceipt {
    pub fn counts(&self) -> ReceiptCounts {
        ReceiptCounts {
            records: self.erased_records,
            runs: self.erased_runs,
            remaining: self.remaining,
            unread: self.unread,
        }
    }

    pub fn sign(mut self, signer: &Signer) -> Result<Note> {
        // A note holds no control character and no blank line.
        self.reason = plain(&self.reason);
        let text = toml::to_string(&self).map_err(Error::environment)?;
        Ok(Note::sign(&format!("{RECEIPT_START}{text}"), signer))
    }
}

/// Checks a receipt under its signer's key. `ask` gives that key if a trusted ledger at hand holds this very erasure
/// and has finished it, and None if there is no such ledger to ask.
pub fn check_erasure_receipt(
    name: &str,
    text: &str,
    trust: &Trust,
    ask: impl FnOnce(&ErasureReceipt) -> Result<Option<PublicKey>>,
) -> Result<Verification> {
    let mut checklist = Checklist::new(Subject::Proof, name);
    let Some((note, receipt)) = checklist.attempt(ClaimCode::Records, parse(text))? else {
        return Ok(checklist.conclude());
    };
    checklist.found.origin = Some(receipt.ledger.clone());
    let Some(author) = checklist.attempt(ClaimCode::InLedger, ask(&receipt))? else { return Ok(checklist.conclude()) };
    let signer = match &author {
        Some(author) => note.require_sole_signer(author).map(|()| author.clone()),
        None => trusted_signer(&note, "receipt", trust).and_then(|key| note.require_sole_signer(&key).map(|()| key)),
    };
    let Some(signer) = checklist.attempt(ClaimCode::Signer, signer)? else { return Ok(checklist.conclude()) };
    checklist.found.signer = Some(signer.to_string());
    checklist.found.records = 1;
    checklist.holds(ClaimCode::Signer, format!("the signer is {}, a key that you or your ledger trust", signer.name()));
    let claim = format!(
        "{} signed that at {} the ledger was searched for a piece of text, and {} in {} erased; \
        the reason given is \"{}\"",
        signer.name(),
        receipt.time,
        count(receipt.erased_records, "record"),
        count(receipt.erased_runs, "run"),
        receipt.reason
    );
    checklist.holds(ClaimCode::Records, claim);
    if author.is_some() {
        checklist.holds(
            ClaimCode::InLedger,
            format!("your ledger lists that erasure at record {}, and has finished it", receipt.record),
        );
    } else {
        checklist.limit(
            ClaimCode::InLedger,
            "that the ledger holds that erasure: without the ledger, it is the signer's word",
        );
    }
    if receipt.remaining > 0 {
        let records = count(receipt.remaining, "record");
        checklist.warn(WarningCode::ErasureIncomplete, format!("the text stays in {records}, held or not erasable"));
    }
    if receipt.unread > 0 {
        let records = count(receipt.unread, "encrypted record");
        checklist
            .warn(WarningCode::ErasureIncomplete, format!("{records} could not be searched, and may hold the text"));
    }
    checklist.limit(ClaimCode::Content, "which text it was, or that no copy of it lies outside the ledger");
    Ok(checklist.conclude())
}

fn parse(text: &str) -> Result<(Note, ErasureReceipt)> {
    let note = Note::parse(text.as_bytes())?;
    let receipt = note.text().strip_prefix(RECEIPT_START).and_then(|fields| toml::from_str(fields).ok());
    Ok((note, receipt.ok_or_else(|| Error::failed("the receipt was changed: its lines are not those of a receipt"))?))
}

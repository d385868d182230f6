//! Verifies an audit pack: its bytes, its records, whose word it is, and what it lists.

use super::bundle_claims::note_signer;
use super::claims::{Checklist, Subject};
use super::pack_file::PackFile;
use super::pack_records::PackRecords;
use super::{AuditPack, Census, ClaimCode, Trust, Verification, WarningCode, Witness};
use crate::error::{Error, Result};
use crate::proof::Checkpoint;
use crate::words::{count, some_of};

/// Draws the page that a statement should have.
pub type Draw = fn(&AuditPack) -> String;

/// Checks an audit pack, or the zip that holds one, with no ledger. `name` is what to call it in the result.
pub fn verify_pack(name: &str, file: &[u8], trust: &Trust) -> Result<Verification> {
    check_pack(name, file, trust, None, |_| Ok(Witness::None))
}

/// As [`verify_pack`], with `ask` to say what the ledger at hand makes of the pack's checkpoint.
pub fn check_pack<'a>(
    name: &str,
    file: &[u8],
    trust: &Trust,
    draw: Option<Draw>,
    ask: impl FnOnce(&Checkpoint) -> Result<Witness<'a>>,
) -> Result<Verification> {
    let mut checklist = Checklist::new(Subject::Pack, name);
    if let Some(file) = checklist.attempt(ClaimCode::Members, PackFile::open(file))?
        && let Some(proved) = prove(&file, trust, &mut checklist)?
    {
        note_listing(&file.pack, &proved, &mut checklist);
        note_page(&file, draw, &mut checklist);
        note_witness(&proved.checkpoint, ask(&proved.checkpoint)?, &mut checklist);
        note_limits(&file.pack, &proved, &mut checklist);
        checklist.found.audit = Some(file.pack);
    }
    Ok(checklist.conclude())
}

/// None if something failed, or if the signer is not trusted.
fn prove(file: &PackFile, trust: &Trust, checklist: &mut Checklist) -> Result<Option<PackRecords>> {
    let proved = PackRecords::prove(&file.pack.checkpoint, &file.excerpts);
    let Some(proved) = checklist.attempt(ClaimCode::Records, proved)? else { return Ok(None) };
    checklist.found.origin = Some(proved.checkpoint.origin.clone());
    checklist.found.records = proved.records.len() as u64;
    let authority = proved.chain.authority();
    let is_trusted = note_signer(authority, &proved.admitted_by(), &file.signer, "pack's signer", trust, checklist);
    checklist.holds(ClaimCode::Members, "every byte of the pack is as it was signed");
    if !is_trusted {
        checklist.limit(ClaimCode::Content, "anything that the pack lists: it is read only under a trusted key");
        return Ok(None);
    }
    let Some(member) = authority.active().find(|member| member.key.is(&file.signer)) else {
        let problem = format!("the pack is signed by {}, whom its ledger has not admitted", file.signer.name());
        checklist.problem(ClaimCode::Signer, Error::failed(problem));
        return Ok(None);
    };
    let claim =
        format!("the pack's ledger had admitted that key as {}, in the {} role", member.name, member.role.name());
    checklist.holds(ClaimCode::Signer, claim);
    let claim = format!(
        "the {} inside are of one ledger, and each is signed by a key that had the right to",
        count(proved.records.len(), "record")
    );
    checklist.holds(ClaimCode::Records, claim);
    Census::default().note(authority, checklist);
    let agreement = checklist.attempt(ClaimCode::Listing, proved.require_agreement(&file.pack))?;
    Ok(agreement.and(Some(proved)))
}

fn note_listing(pack: &AuditPack, proved: &PackRecords, checklist: &mut Checklist) {
    let claim = format!(
        "as far as record {}, it lists every key change, hold and erasure that is dated in the period, and every hold \
        in force",
        proved.last()
    );
    checklist.holds(ClaimCode::Listing, claim);
    let claim = "each key change, hold, erasure and release that it lists did what the pack says";
    checklist.holds(ClaimCode::Listing, claim);
    let unproved = pack.listed().filter(|listed| !proved.records.contains_key(&listed.index)).count();
    let which = if unproved == 0 {
        "each record that it lists".into()
    } else {
        format!("all but {unproved} of the records that it lists")
    };
    checklist.holds(ClaimCode::Listing, format!("the kind, author, date and run id are right for {which}"));
    if unproved > 0 {
        let records = count(unproved, "listed record");
        checklist
            .limit(ClaimCode::Listing, format!("anything about {records} with no proof, left out to withhold a name"));
    }
    if !pack.overdue.is_empty() {
        let names = some_of(pack.overdue.iter().map(|run| &run.name));
        let runs = count(pack.overdue.len(), "run");
        checklist
            .warn(WarningCode::RunOverdue, format!("overdue for erasure when the pack was made: {runs} ({names})"));
    }
}

/// Another version may draw the same statement in another way, so a page that differs is no failure.
fn note_page(file: &PackFile, draw: Option<Draw>, checklist: &mut Checklist) {
    if let Some(draw) = draw {
        if draw(&file.pack).as_bytes() == file.page {
            return checklist
                .holds(ClaimCode::Report, "the page shows what the signed statement lists, and nothing else");
        }
        let message =
            "the page is not the one that this version draws from the signed statement; go by what is listed here";
        checklist.warn(WarningCode::PageDiffers, message);
    }
    checklist.limit(ClaimCode::Report, "that the page shows what the signed statement lists");
}

fn note_witness(checkpoint: &Checkpoint, witness: Witness, checklist: &mut Checklist) {
    match witness {
        Witness::Holds(_) => {
            let records = count(checkpoint.size, "record");
            checklist
                .holds(ClaimCode::InLedger, format!("your ledger starts with the very {records} that the pack is of"));
        }
        Witness::Behind(_) => {
            let problem = format!("your copy of its ledger ends before record {}", checkpoint.size - 1);
            let hint = "bring the copy up to date; to check the pack alone, name no ledger with --ledger none";
            checklist.problem(ClaimCode::InLedger, Error::unestablished(problem).hint(hint));
        }
        Witness::Objects(problem) => checklist.problem(ClaimCode::InLedger, problem),
        Witness::None => {
            let limit =
                "that it is of the ledger in use, and not of a copy that went its own way: that takes the ledger";
            checklist.limit(ClaimCode::InLedger, limit);
        }
    }
}

fn note_limits(pack: &AuditPack, proved: &PackRecords, checklist: &mut Checklist) {
    let limit = "the names, policies, states, models and scores of runs, what gates decided, what baselines say, the \
        reasons, and which runs are overdue: those are the signer's word";
    checklist.limit(ClaimCode::Content, limit);
    let limit = "that no run, gate decision, baseline or release was left out: that is the signer's word";
    checklist.limit(ClaimCode::Disclosure, limit);
    let limit = format!(
        "what came after record {}, or that the ledger ended at record {} when the pack was made",
        proved.last(),
        proved.checkpoint.size - 1
    );
    checklist.limit(ClaimCode::Head, limit);
    if pack.listed().any(|listed| matches!(listed.outcome, super::RecordOutcome::Erasure { .. })) {
        checklist.limit(ClaimCode::Erasures, "that erased text is gone: `evl verify` checks that of a ledger");
    }
    checklist.limit(ClaimCode::TimeStamp, "that any date is true: each is by its author's own clock");
}

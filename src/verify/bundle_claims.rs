//! Verifies a bundle: its members, its records, whose word it is, and then what it says.

use super::archive::{Members, STATEMENT};
use super::attestation::{Statement, read_small};
use super::bundle::{Bundle, ProvedRecords};
use super::claims::{Checklist, Subject};
use super::{BaselineOverview, ClaimCode, Roots, Trust, Verification, WarningCode, scores, timestamp};
use crate::error::{Error, Result};
use crate::evidence::Disposition;
use crate::proof::{Authority, Member, PublicKey, Role};
use crate::words::{count, some_of};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Checks a bundle in full, down to its scores and grades. `name` is what to call it in the result, and `roots` are
/// those under which its time-stamp must have been made.
///
/// `members` is what [`super::Zip::open`] returned, error and all, as a zip that cannot be opened is a bundle that
/// fails. An `Err` from here means that nothing was checked.
pub fn verify_bundle(
    name: &str,
    members: Result<impl Members + 'static>,
    trust: &Trust,
    roots: Option<&Roots>,
) -> Result<Verification> {
    let mut checklist = Checklist::new(Subject::Bundle, name);
    if let Some(bundle) = prove(members, trust, &mut checklist)? {
        note_baseline(&bundle, &mut checklist)?;
        for run in bundle.runs() {
            let outcome = scores::recompute(&run, &mut checklist);
            checklist.attempt(ClaimCode::ScoresFollow, outcome)?;
        }
        note_disclosure(&bundle, &mut checklist);
        timestamp::note(&bundle.proved.anchors, roots, &mut checklist);
    }
    Ok(checklist.conclude())
}

/// A bundle to read runs from. It is an error unless its records are proved under a trusted key.
pub fn open_bundle(members: Result<impl Members + 'static>, trust: &Trust) -> Result<Arc<Bundle>> {
    let mut checklist = Checklist::new(Subject::BundleRecords, "");
    let bundle = prove(members, trust, &mut checklist)?;
    match (checklist.conclude().problems.into_iter().next(), bundle) {
        (None, Some(bundle)) => Ok(bundle),
        (problem, _) => Err(problem.unwrap_or_else(|| Error::failed("it does not verify"))),
    }
}

/// None if something failed, or if the signer is not trusted.
fn prove(
    members: Result<impl Members + 'static>,
    trust: &Trust,
    checklist: &mut Checklist,
) -> Result<Option<Arc<Bundle>>> {
    let Some(members) = checklist.attempt(ClaimCode::Members, members)? else { return Ok(None) };
    let opened = open_statement(&members, checklist);
    let Some((statement, signer)) = checklist.attempt(ClaimCode::Members, opened)? else { return Ok(None) };
    checklist.found.origin = Some(statement.predicate.origin.clone());
    let proved = ProvedRecords::read(&members, &statement);
    let Some(proved) = checklist.attempt(ClaimCode::Records, proved)? else { return Ok(None) };
    checklist.found.records = proved.census.records;

    let is_trusted =
        note_signer(proved.chain.authority(), &proved.admitted_by, &signer, "bundle's signer", trust, checklist);
    checklist.holds(ClaimCode::Members, "every file in the bundle is as it was signed");
    if !is_trusted {
        checklist.limit(ClaimCode::Content, "anything that the records say: they are read only under a trusted key");
        return Ok(None);
    }
    if !proved.chain.authority().active().any(|member| member.key.is(&signer)) {
        let problem = format!("the bundle is signed by {}, whom its ledger has not admitted", signer.name());
        checklist.problem(ClaimCode::Signer, Error::failed(problem));
        return Ok(None);
    }
    let records = count(proved.census.records, "record");
    checklist.holds(ClaimCode::Records, format!("its {records} are each signed by a key that had the right to"));
    proved.census.note(proved.chain.authority(), checklist);

    let bundle = Bundle::assemble(Box::new(members), proved, statement.predicate);
    let Some(bundle) = checklist.attempt(ClaimCode::Baseline, bundle)? else { return Ok(None) };
    let claim = format!(
        "{} froze {} as \"{}\" in record {}, and no record of its {} was left out",
        bundle.authority().member(bundle.frozen.author)?.name,
        bundle.baseline.name,
        bundle.baseline.disposition.describe(),
        bundle.frozen.index,
        count(bundle.baseline.runs.len(), "run")
    );
    checklist.holds(ClaimCode::Baseline, claim);
    Ok(Some(Arc::new(bundle)))
}

/// The statement and its signer, once each member that will not be read again is shown to be the one that it names.
fn open_statement(members: &impl Members, checklist: &mut Checklist) -> Result<(Statement, PublicKey)> {
    let (statement, signer) = <Statement>::open(&read_small(members, STATEMENT)?)?;
    let mut extra = members.names();
    extra.retain(|name| name != STATEMENT && !statement.covers(name));
    if let Some(added) = extra.first() {
        if members.is_packed() {
            return Err(Error::failed(format!("the member `{added}` was added: the statement does not cover it")));
        }
        let problem = format!("the folder also holds {}, which nobody signed", some_of(&extra));
        let hint = "unzip the bundle into an empty folder, or verify the zip itself";
        checklist.problem(ClaimCode::Members, Error::unestablished(problem).hint(hint));
    }
    statement.require_other_members(members)?;
    Ok((statement, signer))
}

/// Returns whether the signer is trusted: directly, or as the successor of an owner's key that is.
///
/// `admitted_by` gives, for each admission, that of the owner who signed it. `role` names the signer.
pub(super) fn note_signer(
    authority: &Authority,
    admitted_by: &BTreeMap<u64, u64>,
    signer: &PublicKey,
    role: &str,
    trust: &Trust,
    checklist: &mut Checklist,
) -> bool {
    let member = authority.active().find(|member| member.key.is(signer));
    if !trust.accepts(signer)
        && let Some(trusted) = member.and_then(|member| trusted_predecessor(authority, admitted_by, member, trust))
    {
        checklist.found.signer = Some(signer.to_string());
        let claim = format!(
            "the {role} is {}, the key that replaced {}, which you trust and which signed the handover",
            signer.name(),
            trusted.key.name()
        );
        checklist.holds(ClaimCode::Signer, claim);
        return true;
    }
    checklist.rests_on(signer, trust, role);
    trust.accepts(signer)
}

/// Follows an owner's key back through its rotations. In each, the old key admitted the new one as an owner under the
/// same name, and was then revoked. Trust passes no further: another admitted key could hide its own revocation.
fn trusted_predecessor<'a>(
    authority: &'a Authority,
    admitted_by: &BTreeMap<u64, u64>,
    mut member: &'a Member,
    trust: &Trust,
) -> Option<&'a Member> {
    while member.role == Role::Owner {
        let earlier = authority.member(*admitted_by.get(&member.admitted)?).ok()?;
        if earlier.admitted >= member.admitted || earlier.revoked.is_none() || earlier.name != member.name {
            return None;
        }
        if trust.accepts(&earlier.key) {
            return Some(earlier);
        }
        member = earlier;
    }
    None
}

fn note_baseline(bundle: &Arc<Bundle>, checklist: &mut Checklist) -> Result<()> {
    let baseline = &bundle.baseline;
    checklist.found.baseline = Some(BaselineOverview::of(bundle)?);
    if baseline.disposition != Disposition::Usable {
        let message = format!("its own signer marked the baseline \"{}\"", baseline.disposition.describe());
        checklist.warn(WarningCode::NotUsable, message);
    }
    if bundle.predicate.superseded {
        checklist.warn(WarningCode::Superseded, "a later baseline corrects this one; ask the publisher for it");
    }
    for run in bundle.runs() {
        if let Some(cited) = run.opening.bundle {
            let claim = format!("{} cites, as what it repeats, the bundle {cited}", run.opening.name);
            checklist.holds(ClaimCode::Citation, claim);
        }
    }
    Ok(())
}

/// What the bundle leaves out, and what rests on its signer's word.
fn note_disclosure(bundle: &Bundle, checklist: &mut Checklist) {
    let predicate = &bundle.predicate;
    if bundle.proved.withheld > 0 {
        let held = if predicate.scores_only { "prompts, responses, notes or local detail" } else { "local detail" };
        let records = count(bundle.proved.withheld, "record");
        checklist.limit(ClaimCode::Content, format!("the content of {records}, withheld for holding {held}"));
    }
    if bundle.proved.erased > 0 {
        let records = count(bundle.proved.erased, "record");
        checklist.limit(ClaimCode::Content, format!("the content of {records}, erased by an owner"));
    }
    let limit = "that the report inside follows from the records: `evl report BUNDLE` makes it afresh";
    checklist.limit(ClaimCode::Report, limit);

    if let Some(warning) = predicate.describe_other_runs() {
        checklist.warn(WarningCode::RelatedRuns, warning);
    }
    let listed = if predicate.related.is_some() {
        "that no revocation, label or related run was left out: that is the signer's word"
    } else {
        "that no revocation or label was left out, nor what other runs there were: it counts only exact repeats"
    };
    checklist.limit(ClaimCode::Disclosure, listed);
    checklist.found.related = predicate.related.clone().unwrap_or_default();
}

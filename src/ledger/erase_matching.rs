//! Erases every record that mentions a piece of text, and leaves a receipt that does not.

use super::erase::erasure_drafts;
use super::erase_plan::Choices;
use super::{Erased, Ledger, Match, Search, Unread, Writer};
use crate::error::{Error, Result};
use crate::evidence::Disposition;
use crate::privacy::Needle;
use crate::proof::{Kind, RECORDS_MAX, RunId};
use crate::verify::{ReceiptCounts, StoredBaseline};
use std::collections::BTreeSet;

/// What erasing a piece of text takes, and what it must leave.
#[derive(Debug, Default)]
pub struct MatchingErasure {
    pub plans: Vec<Erased>,
    /// How many records mention the text.
    pub matches: usize,
    /// Those of them that stay.
    pub remaining: Vec<Match>,
    /// The runs whose legal hold keeps some of them. None stands for the whole ledger.
    pub held: BTreeSet<Option<RunId>>,
    pub unread: Unread,
    /// The names of the baselines that go whole, as format 1 has their words in their one record.
    pub lost_baselines: Vec<String>,
    /// The reason as it was stored.
    pub reason: String,
    /// The index of the receipt's record, once it is done.
    pub receipt: Option<u64>,
}

impl MatchingErasure {
    pub fn counts(&self) -> ReceiptCounts {
        ReceiptCounts {
            records: self.plans.iter().flat_map(|plan| plan.records.values()).sum(),
            runs: self.plans.iter().filter(|plan| plan.id.is_some()).count() as u64,
            remaining: self.remaining.len() as u64,
            unread: self.unread.values().sum(),
        }
    }
}

impl Ledger {
    /// A mention in a case takes all the text of that case, as the rest is about the same person. A mention in an id
    /// takes its scores too. Any other takes just its own record.
    pub(crate) fn plan_matching(&self, needle: &Needle, search: &Search) -> Result<MatchingErasure> {
        let baselines = self.baselines_without_run_names()?;
        let mut erasure =
            MatchingErasure { matches: search.matches.len(), unread: search.unread.clone(), ..Default::default() };
        let mut choices = Choices::new();
        for found in &search.matches {
            let baseline = baselines
                .iter()
                .find(|own| own.entry.index == found.index || own.parts.iter().any(|part| part.index == found.index));
            let whole_baseline = baseline.filter(|_| found.kind == Kind::BASELINE);
            if !found.kind.may_be_erased() || whole_baseline.is_some_and(|own| must_stay(own, &baselines)) {
                continue;
            }
            let frozen = baseline.into_iter().flat_map(|own| &own.baseline.runs).map(|run| Some(run.id));
            if let Some(held) =
                [None, found.run].into_iter().chain(frozen).find(|run| self.authority().holds().contains(run))
            {
                erasure.held.insert(held);
                continue;
            }
            erasure.lost_baselines.extend(whole_baseline.map(|own| own.baseline.name.clone()));
            let choice = choices.entry(found.run).or_default();
            choice.records.insert(found.index);
            choice.name |= found.kind == Kind::NAME;
            choice.has_covered_text |=
                found.kind.is_part_of_run() && found.kind != Kind::NAME || found.kind == Kind::SHARED;
            let Some(case) = found.case_number else { continue };
            let is_in_id = found.case.as_ref().is_some_and(|case| needle.excerpt(case.case.as_bytes()).is_some());
            if is_in_id || found.kind.is_score() {
                choice.ids.insert(case);
            }
            if is_in_id || found.kind != Kind::NOTE {
                choice.text.insert(case);
            }
        }
        for (id, choice) in &mut choices {
            let Some(id) = id.filter(|_| !choice.text.is_empty()) else { continue };
            let run = self.existing_run(id)?;
            if let Some(numbering) = run.numbering()? {
                choice.add_calls(&run.cases_of_calls(&numbering)?);
            }
        }
        erasure.plans = self.plan_choices(choices)?;
        erasure.plans.retain(|plan| !plan.targets.is_empty());
        let plans: std::collections::HashMap<_, _> = erasure.plans.iter().map(|plan| (plan.id, plan)).collect();
        let stays = |found: &&Match| plans.get(&found.run).is_none_or(|plan| !plan.takes(found.index));
        erasure.remaining = search.matches.iter().filter(stays).cloned().collect();
        Ok(erasure)
    }
}

/// Whether a verdict rests on a `baseline` record. One of format 1 may go once it neither blocks nor alone corrects.
fn must_stay(own: &StoredBaseline, all: &[StoredBaseline]) -> bool {
    let is_corrected_by_another =
        |earlier: &StoredBaseline| all.iter().any(|later| !later.parts.is_empty() && later.corrects(earlier));
    let blocks = own.baseline.disposition == Disposition::Blocked && !is_corrected_by_another(own);
    let corrects = all.iter().any(|earlier| own.corrects(earlier) && !is_corrected_by_another(earlier));
    !own.parts.is_empty() || blocks || corrects
}

impl Writer {
    /// `reason` must not hold the text.
    pub(crate) fn erase_matching(&mut self, needle: &Needle, reason: &str) -> Result<MatchingErasure> {
        self.require_role_for(Kind::ERASURE)?;
        self.ledger.log.store.require_erasable(&[])?;
        // Most of the search is done without the lock, so that other writers are not kept waiting.
        let mut search = Search::default();
        self.ledger.search(needle, &mut search)?;
        let runs: BTreeSet<_> = search.matches.iter().filter_map(|found| found.run).collect();
        let words = self.masked_for(reason, &Vec::from_iter(runs))?;
        let reason = self.reason(&words, &[])?;
        let policy = self.policy_for(Kind::RECEIPT, &[])?;
        let mut erasure = MatchingErasure::default();
        let added = self.commit_with(|view| {
            view.ledger.search(needle, &mut search)?;
            search.matches.retain(|found| view.ledger.authority().erasure_of(found.index).is_none());
            erasure = view.ledger.plan_matching(needle, &search)?;
            let mut drafts = erasure_drafts(view.ledger, &erasure.plans)?;
            drafts.push(reason.clone());
            drafts.push(policy.json(Kind::RECEIPT, &erasure.counts())?);
            if drafts.len() > RECORDS_MAX {
                let problem =
                    format!("the text is in {} runs, and one erasure reaches {}", drafts.len() - 2, RECORDS_MAX - 2);
                return Err(Error::input(problem).hint("look for something longer, or erase some of those runs first"));
            }
            Ok(drafts.into())
        })?;
        self.carry_out_erasures()?;
        // What a crash left may hold the text even if no record does.
        self.ledger.log.store.destroy_set_aside()?;
        erasure.reason = words;
        erasure.receipt = Some(added.end - 1);
        Ok(erasure)
    }
}

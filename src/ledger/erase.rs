//! Erasure: commit the list of targets, overwrite them with zeros, sync, and commit that it is done.

use super::log::{self, Log};
use super::{Draft, Erased, Ledger, Selection, Writer};
use crate::error::{At, Error, Result};
use crate::proof::{Erasure, Kind, RECORDS_MAX, RunId, control};
use std::ops::Range;

/// Overwrites the bodies that an erasure lists, a commit at a time.
pub(super) fn zero_targets(log: &Log, erasure: &Erasure) -> Result<()> {
    if let Some(folder) = log.store.index_folder() {
        crate::store::index::forget_names(&folder).at(folder.display())?;
    }
    let mut done_until = 0;
    for &(start, end) in &erasure.targets {
        while done_until < end {
            let commit = log::commit_holding(&*log.store, start.max(done_until))?;
            let mut bodies = Vec::<Range<u64>>::new();
            for (entry, body) in commit.placed() {
                // A record that may not be erased stays, whatever lists it.
                if !matches!(log.chain.authority().excuse_for(entry), Ok(Some(_))) {
                    continue;
                }
                match bodies.last_mut() {
                    Some(last) if last.end == body.start => last.end = body.end,
                    _ => bodies.push(body),
                }
            }
            log.store.zero(commit.header.first, &bodies)?;
            done_until = commit.header.end();
        }
    }
    // What a crash left of a commit may hold the same text, and names no case by which to tell.
    log.store.destroy_set_aside()
}

impl Writer {
    pub(crate) fn erase(&mut self, selection: &Selection, reason: &str) -> Result<Vec<Erased>> {
        self.require_role_for(Kind::ERASURE)?;
        self.ledger.log.store.require_erasable(&[])?;
        let reason = self.reason(reason, &[selection.run])?;
        let mut plans = Vec::new();
        self.commit_with(|view| {
            plans = view.ledger.plan_erasure(selection)?;
            Ok(erasures_with_reason(view.ledger, &plans, &reason)?.into())
        })?;
        self.carry_out_erasures()?;
        Ok(plans)
    }

    /// As [`Ledger::plan_expiry`], carried out.
    pub(crate) fn erase_expired(&mut self, expired: &[RunId], reason: &str) -> Result<(Vec<Erased>, Vec<String>)> {
        self.require_role_for(Kind::ERASURE)?;
        self.ledger.log.store.require_erasable(&[])?;
        let reason = self.reason(reason, expired)?;
        let mut plans = Vec::new();
        let mut held = Vec::new();
        let mut is_done = false;
        while !is_done {
            let mut now = Vec::new();
            self.commit_with(|view| {
                (now, held) = view.ledger.plan_expiry(expired)?;
                is_done = now.len() < RECORDS_MAX;
                now.truncate(RECORDS_MAX - 1);
                Ok(erasures_with_reason(view.ledger, &now, &reason)?.into())
            })?;
            self.carry_out_erasures()?;
            plans.extend(now);
        }
        Ok((plans, held))
    }

    /// As [`Self::finish_erasures`], for the one who has just listed them.
    pub(super) fn carry_out_erasures(&mut self) -> Result<()> {
        self.finish_erasures().map_err(|error| {
            let message = format!("{error}; the erasure is recorded, and unfinished");
            Error { message, ..error }.hint("the next write to the ledger finishes it")
        })
    }

    /// Finishes every erasure that is listed and not done, whoever began it.
    pub(super) fn finish_erasures(&mut self) -> Result<()> {
        while let Some((index, erasure)) = first_unfinished(&self.ledger) {
            // Past the head, a zeroed body would look like a torn write.
            let lock = self.take_turn()?;
            self.ledger.log.move_head(true)?;
            drop(lock);
            zero_targets(&self.ledger.log, &erasure)?;
            let done = Draft::control(Kind::ERASED, &control::Erased { erasure: index }).about(erasure.run, None);
            self.commit_if(&done, |view| first_unfinished(view.ledger).is_some_and(|(first, _)| first == index))?;
        }
        Ok(())
    }
}

/// Nothing at all if `plans` take nothing.
fn erasures_with_reason(ledger: &Ledger, plans: &[Erased], reason: &Draft) -> Result<Vec<Draft>> {
    let mut drafts = erasure_drafts(ledger, plans)?;
    if !drafts.is_empty() {
        drafts.push(reason.clone());
    }
    Ok(drafts)
}

/// The records that list what `plans` take. They go into one commit, so that a crash leaves all of them or none.
pub(super) fn erasure_drafts(ledger: &Ledger, plans: &[Erased]) -> Result<Vec<Draft>> {
    let mut drafts = Vec::new();
    for plan in plans.iter().filter(|plan| !plan.targets.is_empty()) {
        ledger.log.store.require_erasable(&Vec::from_iter(plan.commits.iter().copied()))?;
        let erasure = control::Erasure { targets: plan.targets.clone() };
        drafts.push(Draft::control(Kind::ERASURE, &erasure).about(plan.id, None));
    }
    Ok(drafts)
}

fn first_unfinished(ledger: &Ledger) -> Option<(u64, Erasure)> {
    let (index, erasure) = ledger.authority().erasures().find(|(_, erasure)| !erasure.is_done)?;
    Some((index, erasure.clone()))
}

//! `hold`: legal holds, which keep runs from erasure.

use super::Workspace;
use crate::error::Result;

/// What a hold is on, and whether to place or lift it.
#[derive(Debug, Clone, Default)]
pub struct HoldOptions {
    /// None for the whole ledger.
    pub run: Option<String>,
    /// Lift the hold that was placed in the same way.
    pub lift: bool,
}

/// A hold that was placed or lifted.
#[derive(Debug, Clone)]
pub struct HoldChange {
    /// The index of the record that says so.
    pub record: u64,
    /// After a lift: the other holds that still cover some of what it was on, by what they are on.
    pub still_held: Vec<String>,
}

impl Workspace {
    /// Places or lifts a legal hold. It takes an owner's key. `reason` is kept, so it should name no one.
    pub fn hold(&self, reason: &str, options: &HoldOptions) -> Result<HoldChange> {
        let session = self.session();
        let run = match &options.run {
            Some(run) => Some(session.resolve_stored(run)?.id),
            None => None,
        };
        let mut writer = super::key::writer_after_doubts(&session)?;
        let record = writer.hold(run, !options.lift, reason)?;
        let mut still_held = Vec::new();
        if options.lift {
            let ledger = writer.ledger();
            for held in ledger.holds() {
                if run.is_none() || held.is_none() {
                    still_held.push(ledger.name_of_held(held)?);
                }
            }
        }
        Ok(HoldChange { record, still_held })
    }
}

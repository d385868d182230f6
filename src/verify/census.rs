//! What the records of a ledger or a bundle add up to, and the rules that hold across commits.

use super::{Checklist, ClaimCode, WarningCode};
use crate::error::{Error, Result};
use crate::proof::control::Close;
use crate::proof::{Authority, Entry, Hash, RunBook};
use crate::words::{count, time};

/// Clocks of different machines differ by seconds, and a wrong time zone does not move them at all.
const CLOCK_TOLERANCE_MS: u64 = 3_600_000;

#[derive(Default)]
pub struct Census {
    pub runs: RunBook,
    pub records: u64,
    pub sealed: u64,
    unknown: u64,
    latest: Option<Dated>,
    /// The first record that is dated well before an earlier one, and that earlier one.
    first_backdated: Option<[Dated; 2]>,
    backdated: u64,
}

#[derive(Clone, Copy)]
struct Dated {
    index: u64,
    time: u64,
}

impl Census {
    /// Takes in the next record. `close` is the content of a closing record.
    pub fn add(&mut self, entry: &Entry, leaf: &Hash, close: Option<&Close>) -> Result<()> {
        self.runs.add(entry, leaf, close)?;
        self.records += 1;
        self.sealed += u64::from(entry.seal.is_some());
        self.unknown += u64::from(!entry.kind.is_known());
        let own = Dated { index: entry.index, time: entry.time };
        match self.latest {
            Some(latest) if own.time.saturating_add(CLOCK_TOLERANCE_MS) < latest.time => {
                self.backdated += 1;
                self.first_backdated.get_or_insert([own, latest]);
            }
            Some(latest) if own.time <= latest.time => {}
            _ => self.latest = Some(own),
        }
        Ok(())
    }

    /// Notes what holds for any subject: whether this version understands it, and whether its dates run forward.
    pub fn note(&self, authority: &Authority, checklist: &mut Checklist) {
        match authority.unknown_critical() {
            Some(index) => {
                let problem = format!("record {index} is critical, and of a kind that this version does not know");
                checklist.problem(ClaimCode::Understood, Error::unestablished(problem).hint("upgrade evl"));
            }
            None if self.unknown > 0 => {
                let records = count(self.unknown, "record");
                checklist
                    .limit(ClaimCode::Understood, format!("what {records} of a kind unknown to this version mean"));
            }
            None => {}
        }
        if let Some([backdated, earlier]) = self.first_backdated {
            let message = format!(
                "time runs backwards in {}: record {} is dated {}, though it was added after record {}, dated {}. \
                A clock was wrong, or was set back",
                count(self.backdated, "record"),
                backdated.index,
                time(backdated.time),
                earlier.index,
                time(earlier.time),
            );
            checklist.warn(WarningCode::ClockWentBack, message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proof::Kind;
    use crate::verify::Subject;

    fn is_told(minutes: &[u64]) -> bool {
        let mut census = Census::default();
        for (index, minute) in (0..).zip(minutes) {
            let entry = Entry {
                index,
                previous: [0; 32],
                time: minute * 60_000,
                kind: Kind::RULES,
                critical: false,
                redacted: false,
                run: None,
                subject: None,
                author: 0,
                policy: None,
                tags: "".into(),
                authority: 0,
                length: 0,
                commitment: [0; 32],
                seal: None,
            };
            census.add(&entry, &[0; 32], None).unwrap();
        }
        let mut checklist = Checklist::new(Subject::Ledger, "");
        census.note(&Authority::default(), &mut checklist);
        checklist.found.warnings.iter().any(|warning| warning.code == WarningCode::ClockWentBack)
    }

    #[test]
    fn a_clock_that_was_set_back_is_told_even_in_small_steps_and_skew_is_not() {
        assert!(!is_told(&[100, 200, 200, 9000]));
        assert!(!is_told(&[1000, 995, 1001, 950]));
        assert!(is_told(&[1000, 2000, 500, 2001]));
        assert!(is_told(&[1000, 960, 920, 880]));
    }
}

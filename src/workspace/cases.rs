//! Reads a few cases of a run again, for the commands that show their text.

use super::resolve::Resolved;
use crate::error::{Error, Result};
use crate::evidence::{Case, CaseRef, CaseText, Detail, Item, KeepText, Run, Sink, Source};
use crate::ledger::StoredRun;
use crate::proof::Entry;
use crate::verify::{Record, RecordDecoder};
use std::collections::{HashMap, HashSet};

/// Where a run is read again.
pub(super) enum Origin<'a> {
    /// In a ledger, the records of a case are found without reading the bodies of the others.
    Ledger(Box<StoredRun<'a>>),
    Stream(&'a dyn Source),
}

impl<'a> Origin<'a> {
    pub(super) fn of(resolved: &'a Resolved) -> Self {
        match resolved.stored() {
            Some(stored) => Self::Ledger(Box::new(stored)),
            None => Self::Stream(resolved.source()),
        }
    }

    fn source(&self) -> &dyn Source {
        match self {
            Self::Ledger(stored) => &**stored,
            Self::Stream(source) => *source,
        }
    }
}

/// Shows `visit` the records of a run that have one of these subjects, and the events that they hold.
pub(super) fn read_subjects(
    stored: &StoredRun,
    subjects: &HashSet<u64>,
    detail: Detail,
    mut visit: impl FnMut(&[Record], Vec<Item>) -> Result<()>,
) -> Result<()> {
    let mut decoder = stored.decoder(detail);
    let is_wanted = |entry: &Entry| {
        RecordDecoder::needs(entry.kind, detail) && entry.subject.is_some_and(|subject| subjects.contains(&subject))
    };
    stored.each_record(&is_wanted, &mut |records| visit(&records, decoder.items(&records)?))
}

/// The events of some cases, and no others.
struct SomeCases<'a> {
    origin: &'a Origin<'a>,
    /// Each with its task.
    cases: HashSet<(&'a str, &'a str)>,
}

impl Source for SomeCases<'_> {
    fn name(&self) -> &str {
        self.origin.source().name()
    }

    fn stream(&self, detail: Detail, sink: &mut Sink) -> Result<()> {
        if let Origin::Ledger(stored) = self.origin
            && let Some(numbering) = stored.numbering()?
        {
            let subjects = self.cases.iter().map(|(task, case)| numbering.case(task, case)).collect();
            return read_subjects(stored, &subjects, detail, |_, items| sink(items));
        }
        self.origin.source().stream(detail, &mut |mut items| {
            items.retain(|item| item.event.case().is_some_and(|case| self.cases.contains(&case)));
            sink(items)
        })
    }
}

/// The text of a list of cases, to be asked for in order. What a run did not keep is fetched, as much at a time as a
/// run can hold.
pub(super) struct Texts<'a> {
    origin: Origin<'a>,
    cases: &'a [(&'a str, &'a Case)],
    /// By the case's place in `cases`.
    fetched: HashMap<usize, Box<CaseText>>,
    /// How many cases one pass asks for.
    window: usize,
}

impl<'a> Texts<'a> {
    pub(super) fn new(origin: Origin<'a>, cases: &'a [(&'a str, &'a Case)]) -> Self {
        Self { origin, cases, fetched: HashMap::new(), window: cases.len() }
    }

    /// The text of the case at `place`. It is empty where it is locked, withheld or erased.
    pub(super) fn get(&mut self, place: usize) -> Result<&CaseText> {
        let (task, case) = self.cases[place];
        if let Some(kept) = &case.text {
            return Ok(kept);
        }
        while !self.fetched.contains_key(&place) {
            if self.window == 0 {
                let case = CaseRef::new(task, &case.id);
                return Err(Error::unestablished(format!("the text of {case} is too large to hold at once"))
                    .hint("`evl export RUN` prints it as events"));
            }
            self.fetch_from(place)?;
            // Cases may be stored in another order than they are asked for, so later ones can fill all the room.
            if !self.fetched.contains_key(&place) {
                self.window /= 2;
            }
        }
        Ok(&self.fetched[&place])
    }

    fn fetch_from(&mut self, first: usize) -> Result<()> {
        self.fetched.clear();
        let mut places = HashMap::new();
        for (place, (task, case)) in self.cases.iter().enumerate().skip(first).take(self.window) {
            if case.text.is_none() {
                places.insert((*task, case.id.as_str()), place);
            }
        }
        let wanted = SomeCases { origin: &self.origin, cases: places.keys().copied().collect() };
        let again = Run::read(&wanted, KeepText::Everything)?;
        let mut found = 0;
        for (task, cases) in again.tasks {
            for case in cases {
                let Some(place) = places.get(&(task.as_str(), case.id.as_str())) else { continue };
                found += 1;
                if let Some(text) = case.text {
                    self.fetched.insert(*place, text);
                }
            }
        }
        if found < places.len() {
            return Err(Error::failed(format!("run {} changed while it was being read", wanted.name())));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::{Event, Response};

    struct Answers;

    impl Source for Answers {
        fn name(&self) -> &str {
            "answers"
        }

        fn stream(&self, _: Detail, sink: &mut Sink) -> Result<()> {
            for id in ["a", "b", "c"] {
                let response = Response { output: Some(format!("answer {id}")), ..Response::new("t", id) };
                sink(vec![Event::Response(Box::new(response)).into()])?;
            }
            Ok(())
        }
    }

    #[test]
    fn text_that_was_not_kept_is_fetched_however_little_fits_at_once() {
        let run = Run::read(&Answers, KeepText::Nothing).unwrap();
        let cases: Vec<_> = run.all_cases().collect();
        for window in 1..=3 {
            let mut texts = Texts { window, ..Texts::new(Origin::Stream(&Answers), &cases) };
            for (place, expected) in ["answer a", "answer b", "answer c"].into_iter().enumerate() {
                assert_eq!(texts.get(place).unwrap().trials[0].output.as_deref(), Some(expected));
            }
        }
    }
}

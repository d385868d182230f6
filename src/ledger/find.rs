//! Searches every record of a ledger for a piece of text.

use super::Ledger;
use crate::dialect::payloads;
use crate::error::Result;
use crate::evidence::{Absence, CaseRef, Event, json};
use crate::parallel;
use crate::privacy::{Needle, joined_texts};
use crate::proof::{Commit, Entry, Kind, RunId};
use std::collections::{BTreeMap, HashMap};

/// A record that mentions the text.
#[derive(Debug, Clone)]
pub struct Match {
    pub index: u64,
    pub kind: Kind,
    pub run: Option<RunId>,
    /// The number of its case, where it has one.
    pub case_number: Option<u64>,
    pub case: Option<CaseRef>,
    pub excerpt: String,
}

/// For each run, how many of its records are locked. None stands for the records of no run.
pub type Unread = BTreeMap<Option<RunId>, u64>;

/// What a search of the ledger's first `searched` records found.
#[derive(Debug, Default)]
pub struct Search {
    pub matches: Vec<Match>,
    pub unread: Unread,
    pub searched: u64,
}

/// Others hold only numbers, digests and keys, in which any text would stand by chance.
fn may_hold_text(entry: &Entry) -> bool {
    match entry.kind {
        Kind::ADMIT | Kind::POLICY | Kind::DATA_KEY => true,
        Kind::NUMBERING | Kind::SOURCES | Kind::KEYED_NAME | Kind::RECEIPT => false,
        kind => !kind.is_control(),
    }
}

impl Ledger {
    /// Carries `search` on to the end of the ledger.
    pub(crate) fn search(&self, needle: &Needle, search: &mut Search) -> Result<()> {
        let known = search.matches.len();
        self.signed_commits(search.searched..self.size(), &mut |commits| {
            let bytes = commits.iter().map(|commit| commit.header.frame_bytes() as usize).sum();
            for found in parallel::map(commits, bytes, |commit| self.search_commit(commit, needle)) {
                let found = found?;
                search.matches.extend(found.matches);
                for (run, locked) in found.unread {
                    *search.unread.entry(run).or_default() += locked;
                }
            }
            Ok(())
        })?;
        search.searched = self.size();
        for of_one_run in search.matches[known..].chunk_by_mut(|a, b| a.run == b.run) {
            name_cases_by_siblings(of_one_run);
        }
        self.name_other_cases(&mut search.matches[known..])
    }

    fn search_commit(&self, commit: &Commit, needle: &Needle) -> Result<Search> {
        let mut found = Search::default();
        self.each_content(commit, &may_hold_text, |entry, content| match content {
            Ok(content) => {
                let mut excerpt = needle.excerpt(content);
                if excerpt.is_none() && entry.kind == Kind::CALL {
                    excerpt = excerpt_of_decoded_call(needle, content);
                }
                found.matches.extend(excerpt.map(|excerpt| Match::of(entry, content, excerpt)));
            }
            Err(Absence::Locked) => *found.unread.entry(entry.run).or_default() += 1,
            Err(_) => {}
        })?;
        crate::progress::advance(commit.header.frame_bytes());
        Ok(found)
    }

    /// A raw record and a call name no case themselves, so the run's other records are asked.
    fn name_other_cases(&self, matches: &mut [Match]) -> Result<()> {
        let mut by_run = BTreeMap::<RunId, Vec<&mut Match>>::new();
        for own in matches.iter_mut().filter(|own| own.case.is_none() && own.case_number.is_some()) {
            if let Some(run) = own.run {
                by_run.entry(run).or_default().push(own);
            }
        }
        for (id, unnamed) in by_run {
            let run = self.existing_run(id)?;
            let cases = run.cases_by_number(&[Kind::RESPONSE])?;
            let mut cases_of_calls = HashMap::new();
            if unnamed.iter().any(|own| own.kind == Kind::CALL)
                && let Some(numbering) = run.numbering()?
            {
                cases_of_calls.extend(run.cases_of_calls(&numbering)?);
            }
            for own in unnamed {
                if own.kind == Kind::CALL {
                    own.case_number = own.case_number.and_then(|call| cases_of_calls.get(&call).copied());
                }
                own.case = own.case_number.and_then(|number| cases.get(&number).cloned());
            }
        }
        Ok(())
    }
}

impl Match {
    fn of(entry: &Entry, content: &[u8], excerpt: String) -> Self {
        let names_its_case = matches!(
            entry.kind,
            Kind::RESPONSE | Kind::OUTCOME | Kind::GRADE | Kind::GRADE_DETAIL | Kind::LABEL | Kind::NOTE
        );
        let has_number = names_its_case || matches!(entry.kind, Kind::RAW | Kind::CALL);
        let event = if names_its_case { Event::parse_stored(content).ok() } else { None };
        Self {
            index: entry.index,
            kind: entry.kind,
            run: entry.run,
            case_number: entry.subject.filter(|_| has_number),
            case: event.as_ref().and_then(Event::case).map(|(task, case)| CaseRef::new(task, case)),
            excerpt,
        }
    }
}

/// A raw record usually mentions what its response does.
fn name_cases_by_siblings(matches: &mut [Match]) {
    for of_one_case in matches.chunk_by_mut(|a, b| a.case_number == b.case_number) {
        let Some(case) = of_one_case.iter().find_map(|own| own.case.clone()) else { continue };
        for own in of_one_case {
            own.case.get_or_insert_with(|| case.clone());
        }
    }
}

/// A stream sends a name in pieces, and a body that is not UTF-8 is stored in base64.
fn excerpt_of_decoded_call(needle: &Needle, line: &[u8]) -> Option<String> {
    let Ok(Event::Call(call)) = Event::parse_stored(line) else { return None };
    let answer = call.response.bytes();
    let mut events = Vec::new();
    let mut plain = Vec::new();
    for place in payloads(&answer, true) {
        match json::value(&answer[place.clone()]) {
            Ok(event) if event.is_object() => events.push(event),
            _ => plain.push(&answer[place]),
        }
    }
    // The space around a piece that is no JSON has been trimmed, and may or may not have parted two words.
    let mut texts = vec![call.request.bytes().to_vec(), answer.to_vec(), plain.concat(), plain.join(&b' ')];
    texts.extend(joined_texts(&mut events).into_iter().map(String::into_bytes));
    texts.iter().find_map(|text| needle.excerpt(text))
}

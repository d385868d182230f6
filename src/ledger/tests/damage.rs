//! The head and the segments damaged together, on a machine that has seen no checkpoint.

use super::tampering::frames;
use super::*;
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Head {
    Missing,
    Empty,
    Blank,
    Garbled,
    /// As it was three commits earlier, after a power loss or a careless restore.
    Stale,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Harm {
    FlipBit,
    BlankSector,
    CutFrom,
    RemoveSegment,
}

/// A ledger of several segments, and its head as it was before the last three commits.
fn with_earlier_head() -> (Bench, Vec<u8>) {
    let bench = Bench::filled(false);
    let earlier = bench.medium.contents()["head"].clone();
    let mut appender = Appender::over(bench.writer().unwrap());
    for case in 3..6 {
        append_case(&mut appender, case).unwrap();
    }
    drop(appender);
    (bench, earlier)
}

fn segments(bench: &Bench) -> BTreeMap<String, Vec<u8>> {
    bench.medium.contents().into_iter().filter(|(name, _)| name.starts_with("segments/")).collect()
}

fn harm_head(bench: &Bench, head: Head, earlier: &[u8]) {
    let bytes = match head {
        Head::Missing => None,
        Head::Empty => Some(Vec::new()),
        Head::Blank => Some(vec![0; earlier.len()]),
        Head::Garbled => Some(b"not a head".to_vec()),
        Head::Stale => Some(earlier.to_vec()),
    };
    bench.medium.tamper("head", bytes);
}

fn harm_segment(bench: &Bench, name: &str, mut bytes: Vec<u8>, harm: Harm, at: usize) {
    match harm {
        Harm::FlipBit => bytes[at] ^= 1,
        Harm::BlankSector => bytes.chunks_mut(512).nth(at / 512).unwrap().fill(0),
        Harm::CutFrom => bytes.truncate(at),
        Harm::RemoveSegment => return bench.medium.tamper(name, None),
    }
    bench.medium.tamper(name, Some(bytes));
}

/// Tries to append, then adopts the ledger as a user who was refused would, and tries again.
fn insist_on_writing(bench: &Bench) {
    for case in [20, 21] {
        bench.writer().and_then(|writer| append_case(&mut Appender::over(writer), case)).ok();
        bench.log().and_then(|(log, last_seen)| adopt_if_any(log, &last_seen)).ok();
    }
}

fn adopt_if_any(log: Log, last_seen: &LastSeen) -> Result<Option<Checkpoint>> {
    log.require_ledger(&Location::Folder("simulated".into()))?;
    recover::adopt_log(log, last_seen)
}

/// Returns how many bytes were set aside. Every other byte of `before` must be where it was.
fn assert_nothing_lost(bench: &Bench, before: &BTreeMap<String, Vec<u8>>, story: &str) -> usize {
    let after = bench.medium.contents();
    let mut set_aside = 0;
    for (name, bytes) in before {
        let now = after.get(name).unwrap_or_else(|| panic!("{story}: {name} is gone"));
        if now.starts_with(bytes) {
            continue;
        }
        let is_its_tail = |kept: &[u8]| bytes.ends_with(kept) && now.starts_with(&bytes[..bytes.len() - kept.len()]);
        let kept = after.iter().find(|(own, kept)| own.starts_with("torn-") && is_its_tail(kept));
        set_aside += kept.unwrap_or_else(|| panic!("{story}: bytes of {name} were cut")).1.len();
    }
    set_aside
}

#[test]
fn no_write_loses_a_byte_whatever_is_wrong_with_the_head_and_a_segment() {
    let (intact, earlier) = with_earlier_head();
    let whole = segments(&intact);
    let largest_commit = whole.values().flat_map(|bytes| frames(bytes)).map(|frame| frame.len()).max().unwrap();
    assert!(whole.len() > 2);
    let mut harms = Vec::new();
    for (name, bytes) in &whole {
        harms.push((name, Harm::RemoveSegment, 0));
        let mut start = 0;
        for frame in frames(bytes) {
            // The magic, a length, an entry, the middle and the last body.
            for at in [0, 31, 150, frame.len() / 2, frame.len() - 1] {
                harms.extend([Harm::FlipBit, Harm::BlankSector, Harm::CutFrom].map(|harm| (name, harm, start + at)));
            }
            start += frame.len();
        }
    }
    for head in [Head::Missing, Head::Empty, Head::Garbled, Head::Stale] {
        for &(name, harm, at) in &harms {
            let bench = intact.copy();
            harm_head(&bench, head, &earlier);
            harm_segment(&bench, name, whole[name].clone(), harm, at);
            let before = segments(&bench);
            insist_on_writing(&bench);
            let story = format!("{head:?} head, {harm:?} at {at} of {name}");
            let set_aside = assert_nothing_lost(&bench, &before, &story);
            // Only what a crash could have left is ever moved: part of one commit, and never a flipped bit.
            assert!(set_aside == 0 || harm != Harm::FlipBit, "{story}");
            assert!(set_aside <= largest_commit + 512, "{story}: {set_aside} bytes were set aside");
        }
    }
}

#[test]
fn a_flipped_bit_beyond_a_stale_head_fails_verification() {
    let (intact, earlier) = with_earlier_head();
    let (name, bytes) = segments(&intact).pop_last().unwrap();
    for at in (0..bytes.len()).step_by(7) {
        let bench = intact.copy();
        harm_head(&bench, Head::Stale, &earlier);
        harm_segment(&bench, &name, bytes.clone(), Harm::FlipBit, at);
        assert_eq!(bench.verify().status, VerifyStatus::Failed, "byte {at}");
    }
}

#[test]
fn a_head_that_is_lost_names_the_way_out_and_that_way_works() {
    let (intact, earlier) = with_earlier_head();
    for head in [Head::Missing, Head::Empty, Head::Blank, Head::Garbled] {
        let bench = intact.copy();
        harm_head(&bench, head, &earlier);
        let refusal = bench.writer().and_then(|writer| append_case(&mut Appender::over(writer), 6)).unwrap_err();
        assert!(refusal.hint.unwrap().contains("evl trust --accept"), "{head:?}");
        if head == Head::Garbled {
            bench.medium.tamper("head", None);
        }
        bench.log().and_then(|(log, last_seen)| adopt_if_any(log, &last_seen)).unwrap();
        append_case(&mut Appender::over(bench.writer().unwrap()), 6).unwrap();
        bench.assert_verifies("adopted");
        assert_eq!(bench.case_ids().len(), 7, "{head:?}");
    }
}

#[test]
fn a_head_from_before_an_erasure_loses_nothing_after_it() {
    let (bench, earlier) = with_earlier_head();
    let run = bench.ledger().unwrap().run_named("r").unwrap().unwrap().id;
    let cases = Some(vec![CaseRef::new("t", "4")]);
    bench
        .writer()
        .unwrap()
        .erase(&Selection { run, cases, scores: false, names: false, profile: false }, "asked")
        .unwrap();
    let bench = bench.copy();
    harm_head(&bench, Head::Stale, &earlier);
    append_case(&mut Appender::over(bench.writer().unwrap()), 6).unwrap();
    bench.assert_verifies("the erased body is not taken for a torn one");
    assert_eq!(bench.case_ids().len(), 7);
}

#[test]
fn an_erasure_also_destroys_what_a_crash_left_behind() {
    let (intact, _) = with_earlier_head();
    let head = intact.medium.contents()["head"].clone();
    append_case(&mut Appender::over(intact.writer().unwrap()), 77).unwrap();
    let bench = intact.copy();
    let (name, bytes) = segments(&bench).pop_last().unwrap();
    let last = bytes.len() - 1;
    harm_head(&bench, Head::Stale, &head);
    harm_segment(&bench, &name, bytes, Harm::CutFrom, last);

    append_case(&mut Appender::over(bench.writer().unwrap()), 6).unwrap();
    assert!(bench.holds("marker-in-case-77"), "it was set aside");
    erase_case_1(&mut bench.writer().unwrap()).unwrap();
    assert!(!bench.holds("marker-in-case-77"));
}

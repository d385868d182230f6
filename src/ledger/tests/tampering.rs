use super::*;
use crate::proof::Header;

/// The commits of a segment file, each as its bytes.
pub fn frames(mut segment: &[u8]) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| Some(segment.split_off(..Header::parse(segment)?.frame_bytes() as usize)?.to_vec())).collect()
}

#[test]
fn changing_any_one_byte_fails_and_names_the_place() {
    for as_bucket in [false, true] {
        let intact = Bench::filled(as_bucket);
        erase_case_1(&mut intact.writer().unwrap()).unwrap();
        let bench = intact.copy();
        for (name, bytes) in intact.medium.contents() {
            for at in 0..bytes.len() {
                let mut changed = bytes.clone();
                changed[at] ^= 1 << (at % 8);
                bench.medium.tamper(&name, Some(changed));
                let report = bench.verify();
                assert_eq!(report.status, VerifyStatus::Failed, "{name}, byte {at}");
                let message = &report.problems[0].message;
                assert!(
                    message.contains(if name == "head" { "" } else { &name })
                        && ["head", "record"].iter().any(|place| message.contains(place)),
                    "{name}, byte {at}: {message}"
                );
            }
            bench.medium.tamper(&name, Some(bytes));
        }
        bench.assert_verifies("restored");
    }
}

#[test]
fn dropping_reordering_or_repeating_a_commit_fails() {
    let intact = Bench::filled(false);
    let (name, segment) = intact.medium.contents().into_iter().find(|(name, _)| name.starts_with("segments")).unwrap();
    type Edit = fn(&mut Vec<Vec<u8>>, usize);
    let edits: [Edit; 3] = [
        |frames, at| {
            frames.remove(at);
        },
        |frames, at| frames.swap(at - 1, at),
        |frames, at| frames.insert(at, frames[at].clone()),
    ];
    for (edit, at) in edits.iter().flat_map(|edit| (1..frames(&segment).len()).map(move |at| (edit, at))) {
        let bench = intact.copy();
        let mut frames = frames(&segment);
        edit(&mut frames, at);
        bench.medium.tamper(&name, Some(frames.concat()));
        bench.assert_fails(&name);
    }
}

#[test]
fn a_missing_object_or_segment_fails() {
    for as_bucket in [false, true] {
        let intact = Bench::filled(as_bucket);
        for name in intact.medium.contents().keys().filter(|name| name.contains('/')) {
            let bench = intact.copy();
            bench.medium.tamper(name, None);
            bench.assert_fails("record");
        }
    }
}

#[test]
fn zeroing_a_body_without_an_erasure_fails() {
    let bench = Bench::filled(true);
    let ledger = bench.ledger().unwrap();
    let commit = ledger.commit_holding(ledger.size() - 1).unwrap();
    ledger.log.store.zero(commit.header.first, &Vec::from_iter(commit.placed().take(1).map(|(_, body)| body))).unwrap();
    bench.assert_fails("no erasure lists it");
}

#[test]
fn a_missing_head_is_neither_a_pass_nor_a_failure_and_blocks_appends() {
    let bench = Bench::filled(false);
    erase_case_1(&mut bench.writer().unwrap()).unwrap();
    bench.medium.tamper("head", None);
    assert_eq!(bench.verify().status, VerifyStatus::Unestablished);
    let before = bench.medium.contents();
    assert_eq!(append_case(&mut Appender::over(bench.writer().unwrap()), 5).unwrap_err().fault, Fault::Unestablished);
    assert_eq!(bench.medium.contents(), before);
}

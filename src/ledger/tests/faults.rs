use super::*;
use crate::store::simulated::Fault;
use rand::prelude::*;

/// Runs `act` once for each way in which each of its writes, syncs and renames can fail, and checks what is left.
fn fail_each_operation(start: &Bench, act: impl Fn(&Bench) -> Vec<u32>, check: impl Fn(&Bench, &[u32], &str)) {
    let operations = |bench: &Bench| bench.medium.medium().operations;
    let (healthy, mut rng) = (start.copy(), StdRng::seed_from_u64(8));
    act(&healthy);
    assert!(operations(&healthy) > operations(start) + 4);
    // No power loss, then one that keeps only synced bytes, then some that keep part of the rest.
    let outages: &[_] = if start.as_bucket { &[None] } else { &[None, Some(0.0), Some(0.5), Some(0.5), Some(0.8)] };
    for at in operations(start)..=operations(&healthy) {
        for (lands, kills) in [(false, false), (true, false), (false, true), (true, true)] {
            for outage in outages {
                let (bench, fault) = (start.copy(), Fault { at, lands, kills });
                bench.medium.medium().fault = Some(fault);
                let acknowledged = act(&bench);
                bench.medium.medium().fault = None;
                outage.iter().for_each(|kept| bench.medium.lose_power(&mut rng, *kept));
                check(&bench, &acknowledged, &format!("{fault:?}, outage {outage:?}, bucket {}", bench.as_bucket));
            }
        }
    }
}

fn append_cases(bench: &Bench) -> Vec<u32> {
    let Ok(mut appender) = bench.writer().map(Appender::over) else { return Vec::new() };
    (10..13).filter(|&case| append_case(&mut appender, case).is_ok()).collect()
}

fn assert_takes_the_next_append(bench: &Bench, acknowledged: &[u32], story: &str) {
    append_case(&mut Appender::over(bench.writer().expect(story)), 99).expect(story);
    bench.assert_verifies(story);
    let ledger = bench.ledger().unwrap().indexed().unwrap();
    let responses = ledger
        .entries(Key::Run(ledger.run_named("r").unwrap().unwrap().id), &|entry| entry.kind == Kind::RESPONSE)
        .unwrap();
    let ids = bench.case_ids();
    assert_eq!(responses.len(), ids.len(), "{story}: a record was appended twice");
    assert!(
        acknowledged.iter().chain(&[99]).all(|case| ids.contains(&case.to_string())),
        "{story}: {ids:?} lacks one of {acknowledged:?}"
    );
}

#[test]
fn no_fault_in_an_append_loses_an_acknowledged_record() {
    for as_bucket in [false, true] {
        fail_each_operation(&Bench::filled(as_bucket), append_cases, |bench, acknowledged, story| {
            bench.assert_verifies(story);
            assert_takes_the_next_append(bench, &[acknowledged, &[0, 1, 2]].concat(), story);
        });
    }
}

#[test]
fn no_fault_in_making_a_ledger_stops_the_next_writer() {
    for as_bucket in [false, true] {
        fail_each_operation(&Bench::new(as_bucket), append_cases, assert_takes_the_next_append);
    }
}

#[test]
fn an_erasure_that_was_cut_short_is_finished_by_the_next_writer() {
    let erase =
        |bench: &Bench| Vec::from_iter(bench.writer().and_then(|mut writer| erase_case_1(&mut writer)).ok().map(|_| 1));
    for as_bucket in [false, true] {
        fail_each_operation(&Bench::filled(as_bucket), erase, |bench, reported_done, story| {
            bench.assert_verifies(story);
            assert!(
                reported_done.is_empty() || !bench.holds(MARKER),
                "{story}: success was reported with the text still there"
            );
            assert_takes_the_next_append(bench, &[0, 1, 2], story);
            let was_listed = bench.ledger().unwrap().authority().erasures().count() > 0;
            assert_eq!(bench.holds(MARKER), !was_listed, "{story}");
            assert!(bench.holds("marker-in-case-0") && bench.holds("marker-in-case-2"), "{story}");
        });
    }
}

#[test]
fn a_mirror_that_was_cut_short_is_finished_by_the_next() {
    for as_bucket in [false, true] {
        let source = Bench::filled(false);
        let backup = Bench { medium: Simulated::default(), as_bucket, ..source.copy() };
        let mirror = |to: &Bench| {
            super::super::mirror::copy(
                &Ledger::over(source.medium.store(false), &Home::at(to.home.path("elsewhere")))?,
                to.ledger()?,
            )
        };
        mirror(&backup).unwrap();
        append_case(&mut Appender::over(source.writer().unwrap()), 3).unwrap();
        erase_case_1(&mut source.writer().unwrap()).unwrap();
        fail_each_operation(
            &backup,
            |bench| Vec::from_iter(mirror(bench).ok().map(|_| 1)),
            |bench, _, story| {
                mirror(bench).expect(story);
                bench.assert_verifies(story);
                assert!(!bench.holds(MARKER) && bench.holds("marker-in-case-3"), "{story}");
            },
        );
    }
}

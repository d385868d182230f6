use super::*;
use crate::store::simulated::Fault;
use rand::prelude::*;

/// No power loss, then one that keeps only synced bytes, then some that keep part of the rest.
const OUTAGES: [Option<f64>; 5] = [None, Some(0.0), Some(0.5), Some(0.5), Some(0.8)];

/// Each way in which each of the writes, syncs and renames that `act` makes from `start` can fail.
fn faults_in(start: &Bench, act: &impl Fn(&Bench) -> Vec<u32>) -> Vec<Fault> {
    let healthy = start.copy();
    act(&healthy);
    let first = start.medium.medium().operations;
    let last = healthy.medium.medium().operations;
    assert!(last >= first + 4, "it wrote no commit");
    let mut faults = Vec::new();
    for at in first..=last {
        for (lands, kills) in [(false, false), (true, false), (false, true), (true, true)] {
            faults.push(Fault { at, lands, kills });
        }
    }
    faults
}

/// Runs `act` on a copy of `start` under `faults`, and then cuts the power. Also returns what was acknowledged.
fn suffer(
    start: &Bench,
    act: &impl Fn(&Bench) -> Vec<u32>,
    faults: &[Fault],
    outage: Option<f64>,
    rng: &mut StdRng,
) -> (Bench, Vec<u32>) {
    let bench = start.copy();
    bench.medium.medium().faults = faults.into();
    let acknowledged = act(&bench);
    bench.medium.medium().faults.clear();
    if let Some(chance_kept) = outage.filter(|_| !bench.as_bucket) {
        bench.medium.lose_power(rng, chance_kept);
    }
    (bench, acknowledged)
}

/// Runs `act` once for each way in which it can fail, and checks what is left.
fn fail_each_operation(start: &Bench, act: impl Fn(&Bench) -> Vec<u32>, check: impl Fn(&Bench, &[u32], &str)) {
    let mut rng = StdRng::seed_from_u64(8);
    for fault in faults_in(start, &act) {
        for outage in if start.as_bucket { &OUTAGES[..1] } else { &OUTAGES } {
            let (bench, acknowledged) = suffer(start, &act, &[fault], *outage, &mut rng);
            check(&bench, &acknowledged, &format!("{fault:?}, outage {outage:?}, bucket {}", bench.as_bucket));
        }
    }
}

/// An action that appends one case, and says whether that was acknowledged.
fn append_one(case: u32) -> impl Fn(&Bench) -> Vec<u32> {
    move |bench| match bench.writer().and_then(|writer| append_case(&mut Appender::over(writer), case)) {
        Ok(_) => vec![case],
        Err(_) => Vec::new(),
    }
}

fn append_cases(bench: &Bench) -> Vec<u32> {
    let Ok(mut appender) = bench.writer().map(Appender::over) else { return Vec::new() };
    (10..13).filter(|&case| append_case(&mut appender, case).is_ok()).collect()
}

fn assert_takes_the_next_append(bench: &Bench, acknowledged: &[u32], story: &str) {
    append_case(&mut Appender::over(bench.writer().expect(story)), 99).expect(story);
    bench.assert_verifies(story);
    let ledger = bench.ledger().unwrap();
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

/// The second fault strikes the first writer's own cleaning up, or the next writer as it recovers.
#[test]
fn no_two_faults_lose_an_acknowledged_record() {
    let mut rng = StdRng::seed_from_u64(13);
    let start = Bench::filled(false);
    for first in faults_in(&start, &append_one(10)) {
        let outage = *OUTAGES.choose(&mut rng).unwrap();
        for (later, lands) in [(1, false), (1, true), (2, false), (2, true)] {
            let faults = [first, Fault { at: first.at + later, lands, kills: true }];
            let (bench, acknowledged) = suffer(&start, &append_one(10), &faults, outage, &mut rng);
            assert_takes_the_next_append(&bench, &[&acknowledged[..], &[0, 1, 2]].concat(), &format!("{faults:?}"));
        }

        let (hurt, earlier) = suffer(&start, &append_one(10), &[first], outage, &mut rng);
        for second in faults_in(&hurt, &append_one(11)) {
            let again = *OUTAGES.choose(&mut rng).unwrap();
            let (bench, later) = suffer(&hurt, &append_one(11), &[second], again, &mut rng);
            let story = format!("{first:?}, outage {outage:?}, then {second:?}, outage {again:?}");
            assert_takes_the_next_append(&bench, &[&earlier[..], &later, &[0, 1, 2]].concat(), &story);
        }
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
            let (from, _) = Log::open(source.medium.store(false), &Home::at(to.home.path("elsewhere")))?;
            super::super::mirror::copy_new_commits(&from, &mut to.log()?.0)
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

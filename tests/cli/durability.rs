use crate::support::*;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::time::{Duration, Instant};

/// Sends cases one at a time until `cases` are acknowledged or the writer stops. Returns those acknowledged.
pub fn append_in_step(user: &User, run: &str, writer: usize, cases: usize, is_killed: bool) -> Vec<String> {
    let mut child = user.command(&["append", "--ack"]).spawn().unwrap();
    let (mut stdin, mut acks) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut send = |case: &str| {
        writeln!(stdin, "{}", json!({"kind": "response", "run": run, "task": "t", "case": case, "output": "x"})).is_ok()
    };
    let acknowledged =
        (0..cases).map(|at| format!("w{writer}-{at}")).take_while(|case| send(case) && acks.next().is_some()).collect();
    if is_killed {
        send(&format!("w{writer}-unacknowledged"));
        std::thread::sleep(Duration::from_micros(writer as u64 * 150));
        child.kill().unwrap();
    }
    drop(stdin);
    let output = Output::from(child.wait_with_output().unwrap());
    assert!(is_killed || output.code == 0, "{output:?}");
    acknowledged
}

pub fn assert_each_once(user: &User, run: &str, acknowledged: &[String]) {
    let mut times = BTreeMap::<String, usize>::new();
    for event in user.json(&["export", run]).as_array().unwrap() {
        *times.entry(event["case"].as_str().unwrap().into()).or_default() += 1;
    }
    assert!(times.values().all(|&times| times == 1) && acknowledged.iter().all(|case| times.contains_key(case)));
    user.ok(&["verify"]);
}

#[test]
fn eight_processes_make_one_ledger_and_lose_nothing() {
    let user = User::new();
    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let user = &user;
        let writers: Vec<_> = (0..8)
            .map(|writer| scope.spawn(move || append_in_step(user, "shared", writer, 40, writer % 3 == 0)))
            .collect();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(acknowledged.len(), 8 * 40);
    assert_each_once(&user, "shared", &acknowledged);
}

fn long_run(user: &User) {
    user.write(
        "long.jsonl",
        run_of("long", "m", &passing(5000, 12_000)).replace("question", &"a long question ".repeat(50)),
    );
}

#[test]
fn an_import_killed_at_any_moment_is_finished_by_running_it_again() {
    let user = User::new();
    long_run(&user);
    let started = Instant::now();
    let whole = user.with("EVL_LEDGER", "whole").json(&["import", "long.jsonl"]);
    let (took, mut interrupted) = (started.elapsed(), 0);
    user.ok(&["init"]);
    for tenth in 1..10 {
        let mut child = user.command(&["import", "long.jsonl"]).spawn().unwrap();
        std::thread::sleep(took * tenth / 10);
        child.kill().unwrap();
        child.wait().unwrap();
        interrupted += usize::from(user.ok(&["verify"]).stdout.contains("never closed"));
    }
    println!("{interrupted} of 9 kills left the run unfinished");
    assert_eq!(user.json(&["import", "long.jsonl"])["runs"][0]["records"], whole["runs"][0]["records"]);
    assert_eq!(user.json(&["check", "long"]), user.with("EVL_LEDGER", "whole").json(&["check", "long"]));
}

#[test]
fn a_disk_that_takes_no_more_gives_exit_4_and_loses_nothing() {
    let user = User::new();
    long_run(&user);
    user.append(&run_of("earlier", "m", &[1.0]));
    let limited = format!("trap '' XFSZ; ulimit -f 12000; exec {} import long.jsonl", env!("CARGO_BIN_EXE_evl"));
    Output::from(user.program("bash", &["-c", &limited]).output().unwrap()).exits(4).says("unfinished");
    user.ok(&["verify"]);
    user.ok(&["check", "earlier"]);
    user.ok(&["import", "long.jsonl"]);
    user.ok(&["check", "long"]);
}

#[test]
fn an_append_that_stops_midway_names_exactly_the_lines_that_it_kept() {
    let response =
        |case| json!({"kind": "response", "run": "r", "task": "t", "case": case, "output": "x".repeat(1000)});
    let events = lines((0..16_000).map(response));
    for (limit, ending, code) in [("unlimited", "not json\n", 2), ("12000", "", 4)] {
        let user = User::new();
        user.write("events.jsonl", format!("{events}{ending}"));
        let script = format!("trap '' XFSZ; ulimit -f {limit}; exec {} append events.jsonl", env!("CARGO_BIN_EXE_evl"));
        let output = Output::from(user.program("bash", &["-c", &script]).output().unwrap()).exits(code);
        let kept = user.ok(&["export", "r"]).stdout.lines().count();
        output.says(&format!("lines 1 to {kept} are in the ledger"));
    }
}

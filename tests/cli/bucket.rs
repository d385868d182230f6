//! One ledger in a bucket, against a real MinIO.

mod minio;

use crate::durability::{append_in_step, assert_each_once};
use crate::replay::{doubles, evaluator, run_on};
use crate::support::*;
use crate::wire::client::Serving;
use crate::wire::mock::Mock;
use minio::Minio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const BUCKET: &str = "s3://team/ledger";

fn admitted(owner: &User, name: &str) -> User {
    let worker = owner.colleague(name);
    worker.ok(&["key", "generate"]);
    owner.ok(&["key", "admit", &worker.key(), "--role", "recorder", "--name", name]);
    worker
}

/// A run whose cases ask `{name} secret 0`, and so on.
fn marked_run(name: &str) -> String {
    run_of(name, "m", &[1.0, 0.0, 1.0]).replace("question", &format!("{name} secret"))
}

fn erase_case(user: &User, run: &str, case: &str) -> Output {
    user.run(&["erase", run, "--case", case, "--reason", "asked", "--yes"])
}

fn size(user: &User) -> u64 {
    user.ok(&["--json", "checkpoint"]).json()["size"].as_u64().unwrap()
}

#[test]
#[ignore = "needs minio"]
fn sixteen_writers_make_one_chain_through_kills_and_a_server_crash() {
    const WRITERS: usize = 16;
    const CASES: usize = 20;
    let mut minio = Minio::start();
    let owner = minio.user();
    owner.ok(&["init"]);
    let workers: Vec<_> = (0..WRITERS).map(|writer| admitted(&owner, &format!("w{writer}"))).collect();
    let total = (WRITERS * CASES) as u64;
    let before = size(&owner);
    let acknowledged: Vec<_> = std::thread::scope(|scope| {
        let write =
            |(writer, user)| scope.spawn(move || append_in_step(user, "shared", writer, CASES, writer % 4 == 1));
        let writers: Vec<_> = workers.iter().enumerate().map(write).collect();
        while size(&owner) < before + total / 4 && !writers.iter().all(|writer| writer.is_finished()) {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        minio.crash_and_restart();
        assert!(!writers.iter().all(|writer| writer.is_finished()), "the crash came too late to test anything");
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!(acknowledged.len() as u64, total);
    assert_each_once(&owner, "shared", &acknowledged);
}

#[test]
#[ignore = "needs minio"]
fn a_writer_gets_its_turn_beside_others_that_never_pause() {
    let minio = Minio::start();
    let owner = minio.user();
    owner.ok(&["init"]);
    let mut busy: Vec<_> = (0..3).map(|_| owner.command(&["append", "--ack"]).spawn().unwrap()).collect();
    let latecomer = admitted(&owner, "late");
    let acknowledged = std::thread::scope(|scope| {
        for child in &mut busy {
            let mut stdin = child.stdin.take().unwrap();
            let mut acks = child.stdout.take().unwrap();
            let event = b"{\"kind\":\"response\",\"run\":\"busy\",\"task\":\"t\",\"case\":1,\"output\":\"x\"}\n";
            scope.spawn(move || {
                use std::io::{Read, Write};
                while stdin.write_all(event).is_ok() && acks.read(&mut [0; 256]).is_ok_and(|count| count > 0) {}
            });
        }
        let acknowledged = scope.spawn(|| append_in_step(&latecomer, "late", 0, 20, false)).join();
        let were_running = busy.iter_mut().all(|child| child.try_wait().unwrap().is_none());
        for child in &mut busy {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        assert!(were_running);
        acknowledged.unwrap()
    });
    assert_eq!(acknowledged.len(), 20);
    assert_each_once(&owner, "late", &acknowledged);
}

#[test]
#[ignore = "needs minio"]
fn the_usual_commands_work_on_a_bucket() {
    let minio = Minio::start();
    let user = minio.user();
    user.run(&["runs"]).exits(2).says("there is no ledger");
    user.run(&["init", "--ledger", "s3://absent/ledger"]).exits(2).says("does not exist");
    user.with("AWS_SECRET_ACCESS_KEY", "wrong").run(&["runs"]).exits(4).says("AWS_SECRET_ACCESS_KEY");
    user.ok(&["import", &fixture("monday"), &fixture("thursday")]);
    user.ok(&["import", &fixture("monday")]).says("nothing added");
    user.write("earlier", user.ok(&["checkpoint"]).stdout);
    let from_files = user.json(&["diagnose", &fixture("monday"), &fixture("thursday")]);
    assert_eq!(user.json(&["diagnose", "monday", "thursday", "--record"])["scores"], from_files["scores"]);
    user.ok(&["key", "generate", "--age"]);
    user.pipe(&["append", "--policy", "confidential"], &marked_run("sealed")).exits(0);
    user.ok(&["show", "sealed", "--case", "c1"]).says("sealed secret 1");
    assert!(!minio.holds("sealed secret"));
    user.ok(&["label", "sealed", "--case", "c1", "format"]);
    user.write("proof", user.ok(&["prove", "sealed", "--case", "c1"]).stdout);
    user.ok(&["regrade", "sealed", "--grader", "contains"]);
    user.ok(&["freeze", "monday", "--name", "base"]);
    user.ok(&["bundle", "base", "-o", "base.zip", "--release"]);
    user.ok(&["gate", "monday", "--tasks", "lab_arith", "--min", "0"]);
    for command in [&["check", "monday"][..], &["runs"], &["log"], &["export", "monday"], &["report", "base"]] {
        user.ok(command);
    }
    for subject in [&["proof"][..], &["base.zip"], &["--since", "earlier"]] {
        user.ok(&[&["verify"], subject].concat());
    }
    let stranger = user.colleague("stranger");
    stranger.run(&["verify"]).exits(3);
    stranger.ok(&["verify", "--trust", &user.key()]);
    stranger.pipe(&["append"], &marked_run("uninvited")).exits(1).says("not admitted");
    assert!(!user.path(".evl").exists() && !user.path("s3:").exists());
}

#[test]
#[ignore = "needs minio"]
fn the_commands_that_call_a_model_work_on_a_bucket() {
    let minio = Minio::start();
    let mock = Mock::model(doubles);
    let user = minio.for_user(evaluator());
    run_on(&user, &mock, "ran");
    user.ok(&["replay", "ran", "--to", &mock.url, "--name", "again"]);
    assert_eq!(user.json(&["diagnose", "ran", "again"])["verdict"], "reproduced");
    let recorder = Serving::recording(&user, &mock.url, "wire");
    let answer = recorder.ask("What is twice 4?").rest();
    assert!(recorder.stop() == 0 && answer.body.contains("It is 8"));
    let player = Serving::start(&user, &["playback", "wire"]);
    assert_eq!(player.ask("What is twice 4?").rest(), answer);
    assert_eq!(player.stop(), 0);
    user.ok(&["verify"]);
}

#[test]
#[ignore = "needs minio"]
fn a_new_worker_fetches_no_bodies_but_those_of_the_run_that_it_reads() {
    let minio = Minio::start();
    let owner = minio.user();
    for name in ["one", "two", "three"] {
        owner.append(&marked_run(name));
    }
    let (worker, answers) = minio.relay(&admitted(&owner, "new"), |_| false);
    let fetched = || std::mem::take(&mut *answers.lock().unwrap());
    worker.append(&marked_run("own"));
    assert!(!holds(&fetched(), " secret "));
    worker.ok(&["check", "two"]);
    let fetched = fetched();
    assert!(holds(&fetched, "two secret") && !holds(&fetched, "one secret") && !holds(&fetched, "three secret"));
}

#[test]
#[ignore = "needs minio"]
fn a_put_that_landed_though_its_answer_was_lost_is_not_appended_twice() {
    let minio = Minio::start();
    let puts = Arc::new(AtomicUsize::new(0));
    let counted = puts.clone();
    let every_third_commit = move |piece: &mut [u8]| {
        piece.starts_with(b"PUT /team/ledger/commits/") && counted.fetch_add(1, SeqCst).is_multiple_of(3)
    };
    let (user, _) = minio.relay(&minio.user(), every_third_commit);
    let acknowledged = append_in_step(&user, "run", 0, 9, false);
    assert!(acknowledged.len() == 9 && puts.load(SeqCst) > 9);
    assert_each_once(&user, "run", &acknowledged);
}

#[test]
#[ignore = "needs minio"]
fn a_store_that_ignores_either_condition_is_refused() {
    let minio = Minio::start();
    minio.open_to_all();
    let user = minio.user().with("AWS_SKIP_SIGNATURE", "true");
    for header in ["if-none-match:", "if-match:"] {
        let (careless, _) = minio.relay(&user, move |piece| {
            if let Some(at) = memchr::memmem::find(piece, header.as_bytes()) {
                piece[at] = b'x';
            }
            false
        });
        careless.pipe(&["append"], &marked_run("run")).exits(2).says("does not honour conditional PUT");
    }
    user.run(&["runs"]).exits(2).says("there is no ledger");
    user.append(&marked_run("run"));
}

#[test]
#[ignore = "needs minio"]
fn erasure_reaches_the_objects_and_every_cache() {
    let minio = Minio::start();
    let owner = minio.user();
    owner.append(&marked_run("run"));
    let reader = owner.colleague("reader");
    reader.ok(&["show", "run", "--case", "c1"]).says("run secret 1");
    assert!(minio.holds("run secret 1"));
    erase_case(&owner, "run", "c1").exits(0);
    assert!(!minio.holds("run secret 1") && !owner.disk_holds("run secret 1") && minio.holds("run secret 2"));
    assert_eq!(reader.json(&["show", "run", "--case", "c1"])["absent"], "erased");
    owner.ok(&["verify"]).says("erased record");
}

#[test]
#[ignore = "needs minio"]
fn erasure_reports_no_success_where_old_versions_would_stay() {
    let minio = Minio::start();
    let user = minio.user();
    user.append(&marked_run("before"));
    minio.set_versioning("Enabled");
    user.append(&marked_run("during"));
    let untouched = size(&user);
    for run in ["before", "during"] {
        erase_case(&user, run, "c1").exits(1).says("keeps old versions");
    }
    minio.set_versioning("Suspended");
    erase_case(&user, "during", "c1").exits(1).says("keeps old versions");
    assert_eq!(size(&user), untouched);
    erase_case(&user, "before", "c1").exits(0);
    assert!(!minio.holds("before secret 1"));
    user.ok(&["verify"]);

    minio.request("PUT", "locked", &["-H", "x-amz-bucket-object-lock-enabled: true"]).unwrap();
    let user = user.with("EVL_LEDGER", "s3://locked");
    user.append(&marked_run("run"));
    erase_case(&user, "run", "c1").exits(1).says("keeps old versions");
}

#[test]
#[ignore = "needs minio"]
fn a_mirror_goes_both_ways_carries_erasures_and_refuses_a_fork() {
    let minio = Minio::start();
    let team = minio.user();
    let laptop = team.with("EVL_LEDGER", ".evl");
    let mirror = |from, to| team.ok(&["--json", "mirror", from, to]).json()["records"].as_u64().unwrap();
    laptop.append(&marked_run("first"));
    assert_eq!(mirror(".evl", BUCKET), size(&laptop));
    assert_eq!(mirror(".evl", BUCKET), 0);
    copy_tree(team.path(".evl"), team.path("stale"));

    erase_case(&laptop, "first", "c0").exits(0);
    let news = size(&laptop) - size(&team);
    assert_eq!(mirror(".evl", BUCKET), news);
    assert_eq!(mirror("stale", BUCKET), 0);
    assert!(!minio.holds("first secret 0") && minio.holds("first secret 1"));

    team.append(&marked_run("second"));
    erase_case(&team, "first", "c1").exits(0);
    let news = size(&team) - size(&laptop);
    assert_eq!(mirror(BUCKET, ".evl"), news);
    assert!(!laptop.disk_holds("first secret 1") && laptop.disk_holds("second secret 1"));
    assert_eq!(mirror(BUCKET, "s3://team/restored"), size(&team));
    for user in [&team, &laptop, &team.with("EVL_LEDGER", "s3://team/restored")] {
        user.ok(&["verify"]);
        assert_eq!(user.ok(&["checkpoint"]).stdout, team.ok(&["checkpoint"]).stdout);
    }

    laptop.append(&marked_run("laptop"));
    team.append(&marked_run("team"));
    for [from, to] in [[".evl", BUCKET], [BUCKET, ".evl"]] {
        team.run(&["mirror", from, to]).exits(1).says("forked");
    }
    assert!(!minio.holds("laptop secret") && !laptop.disk_holds("team secret"));
}

#[test]
#[ignore = "needs minio"]
fn a_lost_or_changed_object_fails_verification_whatever_is_cached() {
    let minio = Minio::start();
    let user = minio.user();
    user.append(&marked_run("one"));
    user.append(&marked_run("two"));
    user.ok(&["check", "one"]);
    // The run's events start the commit after its opening.
    let first = user.json(&["log", "--kind", "numbering"])["records"][0]["index"].as_u64().unwrap() + 1;
    let key = format!("team/ledger/commits/{first:020}");
    let mut object = minio.request("GET", &key, &[]).unwrap();
    *object.last_mut().unwrap() ^= 1;
    user.write("object", object);
    minio.request("PUT", &key, &["-T", user.path("object").to_str().unwrap()]).unwrap();
    user.run(&["verify"]).exits(1).says("its body was changed");
    minio.request("DELETE", &key, &[]).unwrap();
    user.run(&["verify"]).exits(1).says(&format!("record {first}"));
    user.run(&["check", "one"]).exits(1);
}

#[test]
#[ignore = "needs minio"]
fn an_erasure_killed_at_any_request_is_finished_by_the_next_writer() {
    use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
    let minio = Minio::start();
    let user = minio.user();
    let erase_killed = |erase: &[&str], point: usize| {
        let process = std::sync::Arc::new(AtomicU32::new(0));
        let victim = process.clone();
        let writes = AtomicUsize::new(0);
        // The request may still land, as the server has it before the process is gone.
        let (relayed, _) = minio.relay(&user, move |piece| {
            let is_due = piece.starts_with(b"PUT ") && writes.fetch_add(1, SeqCst) + 1 == point;
            if is_due {
                User::new().tool("sh", &["-c", &format!("kill -9 {}", victim.load(SeqCst))]);
            }
            is_due
        });
        let child = relayed.command(erase).spawn().unwrap();
        process.store(child.id(), SeqCst);
        let output = Output::from(child.wait_with_output().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(200));
        output
    };
    crate::find::kill_at_every_point(&user, erase_killed, |text| minio.holds(text) || user.disk_holds(text));
}

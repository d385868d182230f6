//! Runs that are held, erased or overdue say so, and an overdue run is not released.

use crate::support::*;
use serde_json::{Value, json};

/// Appends a run under a policy that publishes everything and keeps it for `days`.
pub fn append_kept_for(user: &User, name: &str, days: u32) {
    let rules = "[content]\npublish = true\n[scores]\npublish = true\n";
    user.write("kept.toml", format!("name = 'kept-{days}'\nowner = 'x'\nretention_days = {days}\n{rules}"));
    user.pipe(&["append", "--policy", "kept.toml"], &run_of(name, "m", &[1.0, 0.0])).exits(0);
}

/// `[held, erased, overdue]`, on which `runs`, `show` and `verify` must agree.
#[track_caller]
fn marks(user: &User, name: &str) -> Value {
    let of = |run: &Value| json!([run["held"], run["erased"], run["overdue"]]);
    let among = |runs: &Value| runs.as_array().unwrap().iter().find(|run| run["name"] == name).map(of);
    let listed = among(&user.json(&["runs"])["runs"]).unwrap();
    assert_eq!(of(&user.json(&["show", name])["provenance"]), listed);
    let verified = user.ok(&["verify", "--json"]).json();
    assert_eq!(among(&verified["retention"]).unwrap_or(json!([false, null, false])), listed);
    listed
}

fn warnings(user: &User) -> Vec<String> {
    let verified = user.ok(&["verify", "--json"]).json();
    verified["warnings"].as_array().unwrap().iter().map(|warning| warning["code"].as_str().unwrap().into()).collect()
}

#[test]
fn a_run_is_overdue_until_all_that_expiry_takes_is_gone() {
    let user = User::new();
    append_kept_for(&user, "young", 30);
    user.append(&run_of("lasting", "m", &[1.0]));
    assert!(warnings(&user).is_empty());
    append_kept_for(&user, "old", 0);
    let runs = user.json(&["runs"]);
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time(&runs["runs"][0]["due"]) - time(&runs["runs"][0]["time"]), 30 * 86_400);
    assert_eq!(runs["runs"][1]["due"], Value::Null);
    assert_eq!(marks(&user, "young"), json!([false, null, false]));
    assert_eq!(marks(&user, "old"), json!([false, null, true]));
    assert_eq!(warnings(&user), ["run-overdue"]);
    for command in [&["runs"][..], &["show", "old"], &["verify"]] {
        user.ok(command).says("overdue").says("evl erase --expired --yes");
    }

    user.ok(&["erase", "old", "--case", "c0", "--reason", "asked", "--yes"]);
    assert_eq!(marks(&user, "old"), json!([false, "in-part", true]));
    user.ok(&["erase", "old", "--reason", "asked", "--yes"]);
    assert_eq!(marks(&user, "old"), json!([false, "all-text", true]));
    let id = short_id(&user, "old");
    user.ok(&["erase", "--expired", "--yes"]);
    assert_eq!(marks(&user, &id), json!([false, "all-text", false]));
    assert_eq!(warnings(&user), ["run-erased"]);
    assert!(!user.ok(&["runs"]).says("(erased)").stdout.contains("overdue"));
}

#[test]
fn a_held_run_past_its_date_is_told_as_both() {
    let user = User::new();
    append_kept_for(&user, "old", 0);
    user.append(&run_of("other", "m", &[1.0]));
    user.ok(&["hold", "old", "--reason", "dispute"]);
    assert_eq!(marks(&user, "old"), json!([true, null, true]));
    assert_eq!(marks(&user, "other"), json!([false, null, false]));
    assert_eq!(warnings(&user), ["run-overdue", "run-held"]);
    user.ok(&["runs"]).says("old held, overdue");
    user.ok(&["verify"]).says("kept by a legal hold: 1 run (old)").says("evl hold old --lift");
    user.ok(&["hold", "--reason", "inquiry"]);
    assert_eq!(marks(&user, "other"), json!([true, null, false]));
}

#[test]
fn a_regrade_is_due_with_the_run_that_it_repeats() {
    let user = User::new();
    append_kept_for(&user, "old", 0);
    user.ok(&["regrade", "old", "--grader", "contains", "--name", "child", "--policy", "internal"]);
    user.ok(&["regrade", "child", "--grader", "exact", "--name", "grandchild", "--policy", "internal"]);
    assert_eq!(marks(&user, "grandchild"), json!([false, null, true]));
    user.ok(&["freeze", "grandchild", "--name", "v1", "--disposition", "repair"]);
    user.ok(&["hold", "old", "--reason", "dispute"]);
    user.run(&["bundle", "v1", "-o", "v1.zip", "--release"]).exits(1).says("overdue").says("evl hold old --lift");
    user.ok(&["hold", "old", "--lift", "--reason", "settled"]);
    user.ok(&["hold", "child", "--reason", "dispute"]);
    let id = short_id(&user, "grandchild");
    user.run(&["erase", "--expired", "--yes"]).exits(1).says("Erased from old").says("child has expired");
    assert_eq!(marks(&user, &id), json!([false, "all-text", false]));
    assert_eq!(marks(&user, "child"), json!([true, null, true]));
}

#[test]
fn an_overdue_run_is_not_bundled_and_nothing_is_written() {
    let user = User::new();
    append_kept_for(&user, "young", 30);
    append_kept_for(&user, "old", 0);
    user.ok(&["freeze", "young", "--name", "fit"]);
    user.ok(&["freeze", "young", "old", "--name", "late"]);
    let before = user.stored();
    for flags in [&[][..], &["--release"], &["--scores-only"], &["--scores-only", "--release"]] {
        user.run(&[&["bundle", "late", "-o", "late.zip"], flags].concat()).exits(1).says("run old is overdue");
    }
    assert!(!user.path("late.zip").exists());
    assert_eq!(user.stored(), before);
    user.ok(&["bundle", "fit", "-o", "fit.zip"]);
}

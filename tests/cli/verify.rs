use crate::support::*;

fn with_two_runs() -> User {
    let user = User::new();
    user.ok(&["import", &fixture("monday")]);
    copy_tree(user.path(".evl"), user.path("older"));
    user.ok(&["import", &fixture("thursday")]);
    user
}

fn roll_back(user: &User) {
    std::fs::remove_dir_all(user.path(".evl")).unwrap();
    copy_tree(user.path("older"), user.path(".evl"));
}

#[test]
fn a_key_found_only_in_the_ledger_is_not_trusted() {
    let owner = with_two_runs();
    let stranger = owner.colleague("stranger");
    stranger.run(&["verify"]).exits(3).says("not trusted").says("rollback was not checked");
    stranger.ok(&["verify", "--trust", &owner.key()]);
    stranger.ok(&["trust", &owner.key()]);
    stranger.ok(&["verify"]);

    std::fs::remove_dir_all(owner.path(".evl")).unwrap();
    owner.colleague("forger").ok(&["import", &fixture("monday")]);
    owner.run(&["verify"]).exits(3);
    stranger.run(&["verify"]).exits(3);
}

#[test]
fn cutting_off_commits_fails_where_they_were_seen_or_with_since() {
    let user = with_two_runs();
    user.write("checkpoint", user.ok(&["checkpoint"]).stdout.replace('\n', "\r\n"));
    user.ok(&["verify", "--since", "checkpoint"]);
    roll_back(&user);
    user.run(&["verify"]).exits(1).says("are gone");
    user.pipe(&["append"], &run_of("r", "m", &[1.0])).exits(1).says("trust --accept");
    let other = user.colleague("other");
    other.run(&["verify", "--trust", &user.key(), "--since", "checkpoint"]).exits(1).says("are gone");

    user.ok(&["trust", "--accept"]);
    user.append(&run_of("r", "m", &passing(1, 200)));
    user.ok(&["verify"]);
    assert_eq!(user.json(&["log", "--kind", "accept"])["records"].as_array().unwrap().len(), 1);
    user.run(&["verify", "--since", "checkpoint"]).exits(1).says("forked");
}

#[test]
fn a_proof_needs_only_the_authors_key() {
    let (user, stranger) = (with_two_runs(), User::new());
    let proof =
        user.ok(&["prove", "monday", "--case", "a04", "--body", stranger.path("body").to_str().unwrap()]).stdout;
    stranger.write("proof", &proof);
    stranger.run(&["verify", "proof"]).exits(3);
    stranger.ok(&["verify", "proof", "--trust", &user.key(), "--body", "body"]).says("7 + 8 = 15.");
    stranger.run(&["verify", "proof", "--trust", &user.key(), "--body", "proof"]).exits(1);
    let other = user.ok(&["prove", "monday", "--case", "a05"]).stdout;
    stranger.write("mixed", proof.replace(proof.lines().nth(1).unwrap(), other.lines().nth(1).unwrap()));
    stranger.run(&["verify", "mixed", "--trust", &user.key()]).exits(1);
}

#[test]
fn a_log_is_in_the_ledger_only_byte_for_byte() {
    let user = User::new();
    user.ok(&["import", &fixture("lm-eval/base")]);
    user.ok(&["verify", &fixture("lm-eval/base")]).says("a source of run base");
    user.edited("lm-eval/base", "edited", "2 + 2 = 4.", "2 + 2 = 5.");
    user.run(&["verify", "edited"]).exits(1).says("samples_lab_arith").says("not in the ledger");
}

#[test]
fn a_deleted_stale_corrupt_or_foreign_index_changes_no_answer() {
    let user = with_two_runs();
    let answers = || {
        [&["runs"][..], &["diagnose", "monday", "thursday"], &["show", "thursday", "--case", "a04"], &["verify"]]
            .map(|arguments| user.ok(arguments).stdout)
    };
    let (expected, index) = (answers(), user.path(".evl/index"));
    assert!(index.join("db").exists());
    let foreign = user.with("EVL_LEDGER", "foreign");
    foreign.ok(&["import", &fixture("lm-eval/base")]);
    for replacement in [None, Some("older/index"), Some("foreign/index")] {
        std::fs::remove_dir_all(&index).unwrap();
        if let Some(other) = replacement {
            copy_tree(user.path(other), &index);
        }
        assert_eq!(answers(), expected, "{replacement:?}");
    }
    for step in [1, 7, 61, 509] {
        for file in files_under(&index) {
            let mut bytes = std::fs::read(&file).unwrap();
            for byte in bytes.iter_mut().skip(step).step_by(step) {
                *byte ^= 0x55;
            }
            std::fs::write(file, bytes).unwrap();
        }
        assert_eq!(answers(), expected, "every {step}th byte");
    }
}

#[test]
fn reading_writes_no_evidence_and_survives_a_closed_pipe() {
    let user = with_two_runs();
    let before = user.stored();
    for arguments in [
        &["log"][..],
        &["export", "monday"],
        &["export", "monday", "--csv"],
        &["check", "monday"],
        &["verify"],
        &["--help"],
    ] {
        let mut child = user.command(arguments).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(Output::from(child.wait_with_output().unwrap()).exits(0).stderr, "");
    }
    assert_eq!(user.stored(), before);
}

#[test]
fn mirror_copies_what_is_new_carries_erasures_and_refuses_a_fork() {
    let user = with_two_runs();
    user.ok(&["mirror", ".evl", "backup"]);
    copy_tree(user.path("backup"), user.path("stale"));
    user.ok(&["erase", "monday", "--case", "c05", "--reason", "asked", "--yes"]);
    user.ok(&["mirror", ".evl", "backup"]).says("Copied 2 commits").says("1 erasure");
    user.ok(&["mirror", "stale", "backup"]).says("Copied 0 commits");
    let backup = user.with("EVL_LEDGER", "backup");
    backup.ok(&["verify"]);
    backup.ok(&["show", "monday", "--case", "c05"]).says("is erased");
    user.with("EVL_LEDGER", "stale").append(&run_of("r", "m", &[1.0]));
    user.run(&["mirror", "stale", "backup"]).exits(1).says("never merges");
    user.run(&["mirror", "backup", "stale"]).exits(1).says("never merges");
}

#[test]
fn an_appended_file_is_neither_verified_nor_called_changed() {
    let user = User::new();
    user.write("ev.jsonl", run_of("r", "m", &[1.0]));
    user.write("other.jsonl", run_of("s", "m", &[1.0]));
    user.ok(&["append", "ev.jsonl"]);
    user.run(&["verify", "ev.jsonl"]).exits(3).says("no digest of their file").says("evl diagnose ev.jsonl r");
    user.ok(&["diagnose", "ev.jsonl", "r", "--exit-code"]);
    user.run(&["verify", "other.jsonl"]).exits(1).says("never imported");
}

/// The owner, and a recorder called `ci` who has a copy of the ledger from just after being admitted.
fn with_a_recorders_copy() -> (User, User) {
    let owner = User::new();
    owner.ok(&["init"]);
    let ci = owner.colleague("ci").with("EVL_LEDGER", "copy");
    let key = ci.ok(&["key", "generate"]).stdout;
    owner.ok(&["key", "admit", key.trim(), "--role", "recorder", "--name", "ci"]);
    copy_tree(owner.path(".evl"), owner.path("copy"));
    (owner, ci)
}

fn prove_a_new_run(author: &User) {
    author.append(&run_of("r", "m", &[1.0]));
    author.write("proof", author.ok(&["prove", "r", "--case", "c0"]).stdout);
}

#[test]
fn a_proof_that_the_ledger_contradicts_fails_even_under_a_trusted_key() {
    let (owner, ci) = with_a_recorders_copy();
    prove_a_new_run(&ci);
    owner.run(&["verify", "proof"]).exits(3).says("ends before record");
    owner.ok(&["key", "revoke", "ci", "--reason", "stolen"]);
    owner.run(&["verify", "proof"]).exits(1).says("had been revoked");
    owner.ok(&["import", &fixture("monday")]);
    owner.run(&["verify", "proof"]).exits(1).says("other records");
    owner.run(&["verify", "proof", "--trust", &ci.key()]).exits(1);
    owner.ok(&["verify", "proof", "--trust", &ci.key(), "--ledger", "none"]).says("that the ledger had admitted");
}

#[test]
fn only_a_trusted_ledger_that_was_not_rolled_back_vouches_for_a_proof() {
    let (owner, ci) = with_a_recorders_copy();
    prove_a_new_run(&ci.with("EVL_LEDGER", ".evl"));
    owner.ok(&["verify", "proof"]).says("holds this very record");
    owner.colleague("stranger").run(&["verify", "proof"]).exits(3).says("no key that you trust");

    copy_tree(owner.path(".evl"), owner.path("older"));
    owner.ok(&["key", "revoke", "ci", "--reason", "stolen"]);
    roll_back(&owner);
    owner.run(&["verify", "proof"]).exits(3).says("are gone");
    owner.write(".evl/head", "damaged");
    owner.run(&["verify", "proof", "--trust", &ci.key()]).exits(3).says("cannot be asked");
}

#[test]
fn an_option_that_would_go_unchecked_is_refused() {
    let user = with_two_runs();
    user.write("proof", user.ok(&["prove", "0"]).stdout);
    user.run(&["verify", &fixture("monday"), "--body", "proof"]).exits(2);
    user.run(&["verify", "proof", "--tsa-root", &fixture("tsa-root.pem")]).exits(3);
}

#[test]
fn no_command_cuts_a_ledger_whose_head_is_gone_and_whose_records_are_damaged() {
    let user = with_two_runs();
    let segment = files_under(user.path(".evl/segments")).remove(0);
    let intact = std::fs::read(&segment).unwrap();
    user.ok(&["mirror", ".evl", "backup"]);
    for at in [50, intact.len() / 2, intact.len() - 1] {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        std::fs::write(&segment, &damaged).unwrap();
        user.write(".evl/head", "");
        for command in [
            &["init"][..],
            &["import", &fixture("lm-eval/base")],
            &["trust", "--accept"],
            &["mirror", "backup", ".evl"],
        ] {
            user.run(command);
            assert!(std::fs::read(&segment).unwrap().starts_with(&damaged), "byte {at}, {command:?}");
        }
        user.run(&["verify"]).exits(1);
    }
}

#[test]
fn whatever_nesting_is_accepted_can_be_read_bundled_and_erased() {
    let nested = |levels: usize| format!("{}1{}", "[".repeat(levels), "]".repeat(levels));
    let mut accepted = 0;
    for levels in 194..=201 {
        let user = User::new();
        let observed = format!(r#""observed":{{"model.x":{}}},"finish""#, nested(levels));
        let setting = format!(r#""messages":{{"y":{}}},"model":{{"#, nested(levels).replace('1', r#""a b""#));
        let events = run_of("r", "m", &[1.0]).replace(r#""finish""#, &observed).replace(r#""model":{"#, &setting);
        if user.pipe(&["append"], &events).code == 2 {
            continue;
        }
        accepted += 1;
        user.ok(&["freeze", "r", "--name", "v1"]);
        user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
        user.ok(&["verify", "v1.zip"]);
        user.ok(&["erase", "r", "--reason", "asked", "--yes"]);
    }
    assert!((3..8).contains(&accepted), "{accepted}");
}

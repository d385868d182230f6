use super::*;
use crate::proof::{Commit, Entry, Role, Signer, control};

/// Signs and stores a commit without any of the checks that a writer makes.
fn forge(bench: &Bench, signer: &Signer, author: u64, draft: Draft, adjust: impl Fn(&mut Entry), moves_head: bool) {
    let ledger = bench.ledger().unwrap();
    let Draft { kind, run, subject, commitment, .. } = draft;
    let (authority, length) = (ledger.authority().latest(), draft.stored.len() as u32);
    let mut entry = Entry {
        index: 0,
        previous: [0; 32],
        time: 0,
        kind,
        critical: false,
        redacted: false,
        run,
        subject,
        author,
        policy: None,
        tags: "".into(),
        authority,
        length,
        commitment,
        seal: None,
    };
    adjust(&mut entry);
    let (commit, front) = Commit::sign(&ledger.state.tip, vec![entry], signer).unwrap();
    ledger.store.append(ledger.size(), &[&front, &draft.stored]).unwrap();
    if moves_head {
        ledger.store.set_head(commit.checkpoint.as_str().as_bytes(), true).unwrap();
    }
}

fn with_recorder() -> (Bench, Signer, u64) {
    let (bench, recorder) = (Bench::filled(false), Signer::from_seed(Some("ci"), &[7; 32]).unwrap());
    let admitted = bench.writer().unwrap().admit(recorder.public(), None, Role::Recorder).unwrap();
    (bench, recorder, admitted)
}

#[test]
fn a_recorder_cannot_label_freeze_erase_or_admit_even_by_hand() {
    let (intact, recorder, author) = with_recorder();
    let run = intact.ledger().unwrap().indexed().unwrap().run_named("r").unwrap().map(|run| run.id);
    let admit = control::Admit {
        key: Signer::from_seed(None, &[8; 32]).unwrap().public().to_string(),
        name: "x".into(),
        role: Role::Owner,
    };
    let drafts = [
        Draft::control(Kind::LABEL, &"x").about(run, None),
        Draft::control(Kind::BASELINE, &"x"),
        Draft::control(Kind::ERASURE, &control::Erasure { targets: vec![(4, 5)] }).about(run, None),
        Draft::control(Kind::ADMIT, &admit),
    ];
    for (draft, moves_head) in drafts.iter().flat_map(|draft| [(draft, true), (draft, false)]) {
        let bench = intact.copy();
        forge(&bench, &recorder, author, draft.clone(), |_| {}, moves_head);
        bench.assert_fails("is a recorder");
    }
    forge(&intact, &recorder, author, Draft::control(Kind::DIAGNOSIS, &"x"), |_| {}, true);
    intact.assert_verifies("a record that a recorder may sign");
}

#[test]
fn a_revoked_key_cannot_append_even_by_naming_an_older_authority() {
    let (intact, recorder, author) = with_recorder();
    forge(&intact, &recorder, author, Draft::control(Kind::DIAGNOSIS, &"x"), |_| {}, true);
    let mut owner = intact.writer().unwrap();
    owner.revoke(&owner.find_member("ci").unwrap(), None).unwrap();
    drop(owner);
    intact.assert_verifies("its earlier record stays valid");

    let bench = intact.copy();
    forge(&bench, &recorder, author, Draft::control(Kind::DIAGNOSIS, &"x"), |_| {}, true);
    bench.assert_fails("revoked");
    let bench = intact.copy();
    forge(&bench, &recorder, author, Draft::control(Kind::DIAGNOSIS, &"x"), |entry| entry.authority = author, true);
    bench.assert_fails("authority record");
    assert!(bench.writer().and_then(|writer| append_case(&mut Appender::over(writer), 5)).is_err());
    let bench = intact.copy();
    forge(&bench, &recorder, 0, Draft::control(Kind::DIAGNOSIS, &"x"), |_| {}, true);
    bench.assert_fails("not signed by its author");
}

#[test]
fn a_run_cannot_be_closed_on_fewer_records_than_it_has() {
    let (bench, recorder, author) = with_recorder();
    let run = bench.ledger().unwrap().indexed().unwrap().run_named("r").unwrap().map(|run| run.id);
    forge(
        &bench,
        &recorder,
        author,
        Draft::control(Kind::CLOSE, &control::Close { count: 7, digest: [0; 32] }).about(run, None),
        |_| {},
        true,
    );
    bench.assert_fails("closed on other records");
    assert!(bench.ledger().unwrap().indexed().unwrap().load("r").is_err());
}

#[test]
fn an_unknown_kind_verifies_unless_it_is_critical() {
    let (bench, recorder, author) = with_recorder();
    forge(&bench, &recorder, author, Draft::control(Kind(200), &"x"), |_| {}, true);
    bench.assert_verifies("unknown kind");
    forge(&bench, &recorder, author, Draft::control(Kind(201), &"x"), |entry| entry.critical = true, true);
    assert_eq!(bench.verify().status, VerifyStatus::Unestablished);
    assert_eq!(append_case(&mut Appender::over(bench.writer().unwrap()), 5).unwrap_err().fault, Fault::Unestablished);
}

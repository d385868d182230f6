use super::*;
use crate::evidence::Digest;
use crate::proof::{Commit, Entry, Role, Signer, control};
use crate::verify::{CHECKPOINT, Excerpt, Members, Predicate, RECORDS, Record, STATEMENT, Statement, verify_bundle};

/// Signs and stores a commit without any of the checks that a writer makes.
fn forge(bench: &Bench, signer: &Signer, author: u64, draft: Draft, adjust: impl Fn(&mut Entry), moves_head: bool) {
    let ledger = bench.ledger().unwrap();
    let Draft { kind, run, subject, commitment, .. } = draft;
    let authority = ledger.authority().latest();
    let length = draft.stored.len() as u32;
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
    let (commit, front) = Commit::sign(&ledger.log.tip, vec![entry], signer).unwrap();
    ledger.log.store.append(ledger.size(), &[&front, &draft.stored]).unwrap();
    if moves_head {
        ledger.log.store.set_head(commit.checkpoint.as_str().as_bytes(), true).unwrap();
    }
}

fn with_recorder() -> (Bench, Signer, u64) {
    let bench = Bench::filled(false);
    let recorder = Signer::from_seed(Some("ci"), &[7; 32]).unwrap();
    let admitted = bench.writer().unwrap().admit(recorder.public(), None, Role::Recorder).unwrap();
    (bench, recorder, admitted)
}

#[test]
fn a_recorder_cannot_label_freeze_erase_or_admit_even_by_hand() {
    let (intact, recorder, author) = with_recorder();
    let run = intact.ledger().unwrap().run_named("r").unwrap().map(|run| run.id);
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
    let run = bench.ledger().unwrap().run_named("r").unwrap().map(|run| run.id);
    forge(
        &bench,
        &recorder,
        author,
        Draft::control(Kind::CLOSE, &control::Close { count: 7, digest: [0; 32] }).about(run, None),
        |_| {},
        true,
    );
    bench.assert_fails("closed on other records");
    assert!(read(&bench.ledger().unwrap()).is_err());
}

#[test]
fn an_unknown_kind_verifies_unless_an_owner_marked_it_critical() {
    let (bench, recorder, author) = with_recorder();
    forge(&bench, &recorder, author, Draft::control(Kind(200), &"x"), |_| {}, true);
    bench.assert_verifies("unknown kind");
    let owner = bench.home.signer().unwrap().unwrap();
    forge(&bench, &owner, 0, Draft::control(Kind(201), &"x"), |entry| entry.critical = true, true);
    assert_eq!(bench.verify().status, VerifyStatus::Unestablished);
    assert_eq!(append_case(&mut Appender::over(bench.writer().unwrap()), 5).unwrap_err().fault, Fault::Unestablished);
}

#[test]
fn a_recorder_cannot_block_its_own_revocation_with_a_critical_record() {
    let (bench, recorder, author) = with_recorder();
    forge(&bench, &recorder, author, Draft::control(Kind(201), &"x"), |entry| entry.critical = true, true);
    let mut owner = bench.writer().unwrap();
    owner.revoke(&owner.find_member("ci").unwrap(), None).unwrap();
    append_case(&mut Appender::over(owner), 5).unwrap();
    bench.assert_verifies("the recorder was revoked");
}

/// Signs two records of run `r` about one case, as a recorder that does not keep to the format could.
fn with_twins(whole: (Kind, &str), bare: (Kind, &str)) -> Bench {
    let bench = Bench::filled(false);
    let mut writer = bench.writer().unwrap();
    let run = writer.ledger().run_named("r").unwrap().unwrap();
    let id = run.id;
    let policy = writer.policy_at(run.policy_index().unwrap()).unwrap();
    let draft = |(kind, event): (Kind, &str)| {
        let line = format!(r#"{{"task":"t","case":"x",{event}}}"#);
        policy.draft(kind, line.as_bytes()).unwrap().unwrap().about(Some(id), Some(1))
    };
    writer.commit(&[draft(whole), draft(bare)]).unwrap();
    bench
}

#[test]
fn a_run_whose_twin_records_disagree_cannot_be_read() {
    let grade = |score: u8| format!(r#""kind":"grade","metric":"m","score":{score}"#);
    let failed = r#""kind":"response","status":"error","error_class":"timeout""#;
    let label = |label: &str| format!(r#""kind":"label","label":"{label}""#);
    for (whole, bare, agree) in [
        ((Kind::GRADE_DETAIL, grade(0)), (Kind::GRADE, grade(0)), true),
        ((Kind::GRADE_DETAIL, grade(0)), (Kind::GRADE, grade(1)), false),
        ((Kind::RESPONSE, failed.into()), (Kind::OUTCOME, failed.into()), true),
        ((Kind::RESPONSE, failed.into()), (Kind::OUTCOME, r#""kind":"response""#.into()), false),
        ((Kind::NOTE, label("format")), (Kind::LABEL, label("uncertain")), false),
    ] {
        let bench = with_twins((whole.0, &whole.1), (bare.0, &bare.1));
        let fault = read(&bench.ledger().unwrap()).err().map(|error| error.fault);
        assert_eq!(fault, if agree { None } else { Some(Fault::Failed) }, "{whole:?} {bare:?}");
    }
}

#[test]
fn an_erasure_excuses_only_records_of_its_own_run_in_a_ledger_and_in_a_bundle() {
    let bench = Bench::filled(false);
    let ledger = bench.ledger().unwrap();
    let grade = ledger.size() - 1;
    let elsewhere = Some(crate::proof::RunId([9; 16]));
    let erasure = Draft::control(Kind::ERASURE, &control::Erasure { targets: vec![(grade, grade + 1)] });
    forge(&bench, &bench.home.signer().unwrap().unwrap(), 0, erasure.about(elsewhere, None), |_| {}, true);
    bench.assert_fails("an erasure lists it, and may not");

    // The owner writes a bundle by hand, which leaves that grade out.
    let (log, _) = bench.log().unwrap();
    let records = excerpts_by_hand(&log, Some(grade));
    let found = verify_by_hand(&bench, log.checkpoint(), records, None);
    assert!(found.problems[0].message.contains("an erasure lists it, and may not"), "{:?}", found.problems);
}

#[test]
fn records_that_are_swapped_while_a_bundle_is_being_verified_are_noticed() {
    let bench = Bench::filled(false);
    let (log, _) = bench.log().unwrap();
    let found = verify_by_hand(&bench, log.checkpoint(), b"as signed".to_vec(), Some(Vec::new()));
    assert!(found.problems[0].message.contains("`records` was changed"), "{:?}", found.problems);
}

#[test]
fn a_bundle_whose_checkpoint_a_stranger_signed_fails() {
    let bench = Bench::filled(false);
    let (log, _) = bench.log().unwrap();
    let stranger = Signer::from_seed(Some("stranger"), &[9; 32]).unwrap();
    let resigned = crate::proof::Note::sign(log.checkpoint().note.text(), &stranger);
    let resigned = Checkpoint::parse(resigned.as_str().as_bytes()).unwrap();
    let objects = |checkpoint| {
        let found = verify_by_hand(&bench, checkpoint, excerpts_by_hand(&log, None), None);
        found.problems.iter().any(|problem| problem.message.contains("checkpoint is not signed"))
    };
    assert!(objects(&resigned));
    assert!(!objects(log.checkpoint()));
}

/// Every record of a ledger as a bundle holds them, with the body of one left out.
fn excerpts_by_hand(log: &log::Log, left_out: Option<u64>) -> Vec<u8> {
    let mut records = Vec::new();
    let mut write = |commits: &[Commit]| {
        for commit in commits {
            let frame = log.store.read(commit.header.first, 0..commit.header.frame_bytes())?;
            let mut shown = Vec::new();
            for ((entry, place), leaf) in commit.placed().zip(&commit.leaves) {
                let body = frame[place.start as usize..place.end as usize].to_vec();
                let body = if Some(entry.index) == left_out { Err(crate::evidence::Absence::Erased) } else { Ok(body) };
                shown.push(Record::new(entry.clone(), *leaf, body));
            }
            let consistency = prover::Prover::new(log).consistency(commit.checkpoint.size)?;
            let excerpt = Excerpt::of(commit, shown, &consistency).to_bytes();
            records.extend((excerpt.len() as u32).to_be_bytes());
            records.extend(excerpt);
        }
        Ok(())
    };
    log.walk(0..log.size(), &mut write).unwrap();
    records
}

/// Verifies a bundle that the owner signed over `records`. `swapped` takes their place once the statement is read.
fn verify_by_hand(bench: &Bench, checkpoint: &Checkpoint, records: Vec<u8>, swapped: Option<Vec<u8>>) -> Verification {
    struct InMemory(std::collections::BTreeMap<&'static str, Vec<u8>>);

    impl Members for InMemory {
        fn names(&self) -> Vec<String> {
            self.0.keys().map(ToString::to_string).collect()
        }

        fn is_packed(&self) -> bool {
            true
        }

        fn read(&self, name: &str, take: &mut dyn FnMut(&mut dyn std::io::Read) -> Result<()>) -> Result<()> {
            take(&mut &self.0[name][..])
        }

        fn digest(&self) -> Result<Option<Digest>> {
            Ok(None)
        }
    }

    let owner = bench.home.signer().unwrap().unwrap();
    let predicate = Predicate {
        baseline: "v1".into(),
        origin: checkpoint.origin.clone(),
        signer: owner.public().to_string(),
        scores_only: false,
        comparable: false,
        other_attempts: 0,
        superseded: false,
        related: None,
        unreadable_runs: 0,
    };
    let digests = [(CHECKPOINT, Digest::of(checkpoint.as_str())), (RECORDS, Digest::of(&records))];
    let statement = Statement::new(&digests, predicate).seal(&owner).unwrap();
    let members =
        [(CHECKPOINT, checkpoint.as_str().into()), (RECORDS, swapped.unwrap_or(records)), (STATEMENT, statement)];
    verify_bundle("by hand", Ok(InMemory(members.into())), &bench.home.trust().unwrap(), None).unwrap()
}

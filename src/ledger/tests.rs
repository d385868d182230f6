//! The ledger against simulated stores: every byte changed, every write failed, and commits made by hand.

mod damage;
mod faults;
mod forgery;
mod tampering;

use super::*;
use crate::error::Fault;
use crate::evidence::{CaseRef, KeepText, Run};
use crate::proof::Kind;
use crate::store::simulated::Simulated;
use crate::verify::{Checklist, ClaimCode, Subject, Verification, VerifyStatus};
use std::sync::Arc;

const MARKER: &str = "marker-in-case-1";

struct Bench {
    medium: Simulated,
    as_bucket: bool,
    home: Home,
    _folder: Arc<tempfile::TempDir>,
}

impl Bench {
    fn new(as_bucket: bool) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        Self { medium: Simulated::default(), as_bucket, home: Home::at(folder.path()), _folder: folder }
    }

    /// A ledger with one open run of three cases.
    fn filled(as_bucket: bool) -> Self {
        let bench = Self::new(as_bucket);
        let mut appender = Appender::over(bench.writer().unwrap());
        for case in 0..3 {
            append_case(&mut appender, case).unwrap();
        }
        bench
    }

    /// The same bytes and key on a machine that has seen no checkpoint.
    fn copy(&self) -> Self {
        self.forget();
        Self {
            medium: self.medium.copy(),
            as_bucket: self.as_bucket,
            home: self.home.clone(),
            _folder: self._folder.clone(),
        }
    }

    fn writer(&self) -> Result<Writer> {
        Writer::over(self.medium.store(self.as_bucket), &self.home, None)
    }

    fn ledger(&self) -> Result<Ledger> {
        Ledger::over(self.medium.store(self.as_bucket), &self.home)
    }

    fn log(&self) -> Result<(Log, LastSeen)> {
        Log::open(self.medium.store(self.as_bucket), &self.home)
    }

    /// Makes this a machine that has seen no checkpoint.
    fn forget(&self) {
        if self.home.path("seen").exists() {
            std::fs::remove_dir_all(self.home.path("seen")).unwrap();
        }
    }

    fn verify(&self) -> Verification {
        let mut checklist = Checklist::new(Subject::Ledger, "simulated");
        let against = Against { trust: &self.home.trust().unwrap(), since: None, roots: None };
        if let Some((log, last_seen)) = checklist.attempt(ClaimCode::Records, self.log()).unwrap() {
            verify::check_log(&log, &last_seen, &against, &mut checklist).unwrap();
        }
        checklist.conclude()
    }

    #[track_caller]
    fn assert_verifies(&self, story: &str) {
        let report = self.verify();
        assert_eq!(report.status, VerifyStatus::Verified, "{story}: {:?}", report.problems);
    }

    #[track_caller]
    fn assert_fails(&self, naming: &str) {
        let report = self.verify();
        assert_eq!(report.status, VerifyStatus::Failed, "{naming}: {:?}", report.problems);
        assert!(report.problems[0].message.contains(naming), "{:?} does not name {naming}", report.problems);
    }

    fn holds(&self, text: &str) -> bool {
        self.medium.contents().values().any(|bytes| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    }

    fn case_ids(&self) -> Vec<String> {
        read(&self.ledger().unwrap()).unwrap().cases("t").iter().map(|case| case.id.clone()).collect()
    }
}

/// The run called `r`.
fn read(ledger: &Ledger) -> Result<Run> {
    Run::read(&ledger.run_named("r")?.unwrap(), KeepText::Nothing)
}

fn append_case(appender: &mut Appender, case: u32) -> Result<Vec<u64>> {
    let response = format!(
        r#"{{"kind":"response","task":"t","case":{case},"input":"q","output":"marker-in-case-{case} {}"}}"#,
        "x".repeat(600)
    );
    let grade = format!(r#"{{"kind":"grade","task":"t","case":{case},"metric":"m","score":1}}"#);
    appender.append(
        [response, grade].map(|line| ("r".into(), crate::import::parse_line(line.as_bytes()).unwrap().1)).into(),
    )
}

fn erase_case_1(writer: &mut Writer) -> Result<Vec<Erased>> {
    let run = writer.ledger().run_named("r")?.unwrap().id;
    writer.erase(
        &Selection {
            run,
            cases: Some(vec![CaseRef { task: "t".into(), case: "1".into() }]),
            scores: false,
            names: false,
            profile: false,
        },
        "asked",
    )
}

#[test]
fn a_bucket_that_ignores_conditions_is_refused_before_any_commit() {
    let bench = Bench::new(true);
    bench.medium.medium().ignores_conditions = true;
    assert!(bench.writer().err().unwrap().message.contains("conditional PUT"));
    assert!(bench.medium.contents().keys().all(|name| name == "probe"));
}

#[test]
fn a_versioned_bucket_never_reports_an_erasure() {
    let bench = Bench::filled(true);
    bench.medium.medium().is_versioned = true;
    assert_eq!(erase_case_1(&mut bench.writer().unwrap()).unwrap_err().fault, Fault::Failed);
    assert_eq!(bench.ledger().unwrap().authority().erasures().count(), 0);
}

#[test]
fn a_writer_that_is_behind_links_onto_the_new_head() {
    for as_bucket in [false, true] {
        let bench = Bench::filled(as_bucket);
        let mut appenders = [(); 2].map(|()| Appender::over(bench.writer().unwrap()));
        for case in 3..9 {
            append_case(&mut appenders[case as usize % 2], case).unwrap();
        }
        bench.assert_verifies("two writers");
        assert_eq!(bench.case_ids().len(), 9);
    }
}

#[test]
fn a_reader_looks_again_for_erasures_before_it_cries_tampering() {
    let bench = Bench::filled(false);
    let reader = bench.ledger().unwrap();
    erase_case_1(&mut bench.writer().unwrap()).unwrap();
    assert_eq!(read(&reader).unwrap().cases("t")[1].absence, Some(crate::evidence::Absence::Erased));
    assert!(reader.entries(Key::Kind(Kind::ERASURE), &|_| true).unwrap().is_empty());
}

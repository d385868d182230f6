//! Gives the same bytes to the importers as a log, and to the verifier as a ledger's segment.
#![no_main]

use evidence_ledger::{DiagnoseOptions, Home, Ledger, diagnose, read_run};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    if bytes.starts_with(b"evl1") {
        std::fs::create_dir_all(path("ledger/segments")).unwrap();
        std::fs::write(path("ledger/segments/00000000000000000000"), bytes).unwrap();
        _ = Ledger::open(path("ledger"), Home::at(path("home"))).verify(&[]);
    } else {
        std::fs::write(path("log.json"), bytes).unwrap();
        if let Ok(run) = read_run(path("log.json")) {
            diagnose(&run, &run, &DiagnoseOptions::default());
        }
    }
});

//! Appends two runs to a new ledger, verifies it, and says why the runs differ.

use evidence_ledger::{DiagnoseOptions, Home, Layer, Ledger, Verdict, VerifyStatus, diagnose};
use serde_json::json;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let ledger = Ledger::open(folder.path().join("ledger"), Home::at(folder.path().join("home")));
    for (run, temperature, output) in [("monday", 0, "4"), ("thursday", 1, "5")] {
        let events = [
            json!({"kind": "manifest", "run": run, "model": {"id": "smol"}, "decoding": {"temperature": temperature}}),
            json!({"kind": "response", "run": run, "task": "sums", "case": "a1", "input": "2 + 2?", "output": output}),
            json!({"kind": "grade", "run": run, "task": "sums", "case": "a1", "metric": "exact", "score": output == "4"}),
            json!({"kind": "close", "run": run}),
        ];
        ledger.append(events.map(|event| event.to_string()))?;
    }
    assert_eq!(ledger.verify(&[])?.status, VerifyStatus::Verified);

    let diagnosis = diagnose(&ledger.load("monday")?, &ledger.load("thursday")?, &DiagnoseOptions::default());
    assert_eq!((diagnosis.verdict, diagnosis.changed_layers()), (Verdict::Changed, vec![Layer::Decoding]));
    println!("{}", diagnosis.summary);
    Ok(())
}

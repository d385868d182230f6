//! The commands that say who recorded something, and those that label, erase and hold it.

use super::transcript::Transcript;
use crate::support::*;

#[test]
fn verify() {
    let mut evl = Transcript::reading();
    evl.both("verify");
    evl.text("verify --since checkpoint.txt --tsa-root tsa-root.pem");
    evl.text("verify --tsa-root fixtures/tsa-root.pem");
    evl.both("verify released.zip --tsa-root tsa-root.pem");
    evl.both("verify scores-only.zip");
    evl.text("verify scores-only.zip --trust rotated.vkey");
    evl.both("verify c4.proof --body c4.body --trust ci.vkey");
    evl.text("verify c4.proof");
    evl.text("verify c4.proof --ledger nowhere");
    evl.text("verify c4.proof --body checkpoint.txt --trust ci.vkey");
    evl.both("verify fixtures/lm-eval/limit");
    evl.text("verify fixtures/monday");
    evl.shell("cp -R fixtures/damaged damaged");
    evl.both("verify --ledger damaged/changed-score");
    for damage in ["cut-short", "no-head", "torn-write"] {
        evl.text(&format!("verify --ledger damaged/{damage}"));
    }
    evl.both("verify --ledger nowhere");
    evl.assert_is("verify");
}

#[test]
fn show() {
    let mut evl = Transcript::reading();
    evl.both("show internal");
    for run in ["rough", "open", "v1", "personal", "released.zip#internal", "scores-only.zip", "v2"] {
        evl.text(&format!("show {run}"));
    }
    evl.both("show internal --case c4");
    evl.text("show recorded --case d3 --raw");
    evl.text("show erased-text --case c2");
    evl.text("show confidential --case c1");
    evl.both("show internal --case absent");
    evl.both("show --record 35");
    evl.text("show --record 0");
    evl.text("show --record 260");
    evl.text("show --record 999");
    evl.assert_is("show");
}

#[test]
fn log() {
    let mut evl = Transcript::reading();
    evl.text("log --run rough");
    evl.both("log --kind revoke");
    evl.text("log --author auditor");
    evl.text("log --tag personal --kind response");
    evl.both("log --until 2020-01-01");
    evl.both("log --kind nonsense");
    evl.assert_is("log");
}

#[test]
fn prove() {
    let mut evl = Transcript::reading();
    evl.both("prove 0");
    evl.both("prove internal --case c4 --body again.body");
    evl.text("prove 260 --body erased.body");
    evl.text("prove confidential --case c1 --body locked.body");
    evl.both("prove 999");
    evl.assert_is("prove");
}

#[test]
fn checkpoint() {
    let mut evl = Transcript::reading();
    evl.both("checkpoint");
    evl.both("checkpoint --ledger nowhere");
    evl.assert_is("checkpoint");
}

#[test]
fn label() {
    let mut evl = Transcript::writing();
    evl.append("r", &passing(1, 4));
    evl.both("label r --case c1 model-failure --note 'off by one'");
    evl.write("sheet.csv", "case,label,note\nc2,format,\nc3,uncertain,ask again\n");
    evl.both("label r --from sheet.csv");
    evl.write("sheet.csv", "case,label\nc2,format\nc9,format\n");
    evl.both("label r --from sheet.csv");
    evl.text("label r --case c1 nonsense");
    evl.text("label r");
    evl.assert_is("label");
}

#[test]
fn erase() {
    let mut evl = Transcript::writing();
    evl.append("r", &passing(2, 4));
    evl.both("erase r --case c1 --reason 'request 17'");
    evl.both("erase r --case c1 --reason 'request 17' --yes");
    evl.both("erase r --case c1 --reason 'request 17' --yes");
    evl.both("erase r --case c2 --scores --reason 'request 18' --yes");
    evl.both("erase --expired --reason retention --yes");
    evl.prepare("hold r --reason 'dispute 4'");
    evl.both("erase r --reason clean-up --yes");
    evl.assert_is("erase");
}

#[test]
fn hold() {
    let mut evl = Transcript::writing();
    evl.append("r", &[1.0]);
    evl.both("hold r --reason 'dispute 4'");
    evl.both("hold --reason audit");
    evl.both("hold --lift --reason 'audit finished'");
    evl.both("hold r --lift --reason settled");
    evl.both("hold r --lift --reason again");
    evl.assert_is("hold");
}

//! The commands that keep a ledger, and those about `evl` itself.

use super::transcript::Transcript;
use crate::support::*;

#[test]
fn init() {
    let mut evl = Transcript::empty();
    evl.both("init --name eval-team");
    evl.both("init");
    evl.assert_is("init");
}

#[test]
fn import() {
    let mut evl = Transcript::writing();
    evl.both("import fixtures/monday");
    evl.both("import fixtures/monday");
    evl.text("import fixtures/lm-eval/base fixtures/forgelm/clean --policy minimal");
    evl.text("import fixtures/promptfoo/base --name promptfoo");
    evl.text("import fixtures/olmo-eval/base --name olmo");
    evl.write("table.csv", "id,input,output,score\nc1,2 + 2?,4,1\nc2,2 + 3?,4,0\n");
    evl.text("import table.csv");
    evl.text("import fixtures/thursday --name monday");
    evl.both("import fixtures/thursday --policy confidential");
    evl.write("notes.txt", "no log");
    evl.both("import notes.txt");
    evl.assert_is("import");
}

#[test]
fn append() {
    let mut evl = Transcript::writing();
    evl.write("closed.jsonl", &run_of("closed", "m", &[1.0, 0.0]));
    evl.both("append closed.jsonl");
    evl.both("append closed.jsonl");
    evl.write("acked.jsonl", &run_of("acked", "m", &[1.0]));
    evl.both("append --ack acked.jsonl");
    let response = r#"{"kind":"response","task":"t","case":"c0","output":"4"}"#;
    evl.write("open.jsonl", &format!("{response}\n"));
    evl.both("append open.jsonl --name open");
    evl.write("bad.jsonl", &format!("{response}\nnot JSON\n"));
    evl.both("append bad.jsonl --name bad");
    evl.assert_is("append");
}

#[test]
fn export() {
    let mut evl = Transcript::reading();
    evl.both("export internal");
    evl.text("export rough --csv");
    evl.text("export erased-scores");
    evl.text("export personal");
    evl.both("export nowhere");
    evl.text("export internal --eee out");
    evl.hide("[0-9a-f]{8}-[0-9a-f-]{27}", "[uuid]");
    evl.assert_is("export");
}

#[test]
fn runs() {
    let mut evl = Transcript::reading();
    evl.both("runs");
    evl.both("runs --ledger nowhere");
    evl.assert_is("runs");
}

#[test]
fn key() {
    let mut evl = Transcript::empty();
    evl.both("key generate --name owner");
    evl.both("key generate");
    evl.both("key show");
    evl.both("key show --age");
    evl.both("key generate --age");
    evl.prepare("init --name eval-team");
    evl.prepare("key generate --name ci -o ci.key > ci.vkey");
    evl.both("key admit ci.vkey --role recorder");
    evl.both("key revoke ci --reason retired");
    evl.both("key revoke eval-team");
    evl.both("key rotate");
    evl.both("key list");
    evl.prepare("import fixtures/forgelm/clean --policy personal");
    evl.shell("EVL_HOME=auditor evl key generate --age > auditor.pub");
    evl.both("key share auditor.pub");
    evl.both("key import ci.vkey");
    evl.assert_is("key");
}

#[test]
fn trust() {
    let mut evl = Transcript::writing();
    evl.both("trust fixtures/format-1/ci.vkey");
    evl.both("trust");
    evl.both("trust fixtures/format-1/ci.vkey --remove");
    evl.both("trust nonsense");
    evl.both("trust --accept");
    evl.prepare("mirror .evl backup");
    evl.append("lost", &[1.0]);
    evl.shell("mv .evl lost; mv backup .evl");
    evl.both("trust --accept");
    evl.hide("[A-Za-z0-9+/]{91}=", "[signature]");
    evl.hide("[A-Za-z0-9+/]{43}=", "[root]");
    evl.assert_is("trust");
}

#[test]
fn policy() {
    let mut evl = Transcript::writing();
    evl.both("policy list");
    evl.both("policy show personal");
    evl.both("policy check minimal");
    evl.both("policy check confidential");
    evl.prepare("key generate --age");
    evl.text("policy check confidential");
    evl.write("typo.toml", "name = \"typo\"\nowner = \"me\"\nretention = 3\n");
    evl.both("policy check typo.toml");
    evl.assert_is("policy");
}

#[test]
fn mirror() {
    let mut evl = Transcript::reading();
    evl.both("mirror .evl backup");
    evl.both("mirror .evl backup");
    evl.shell("cp -R fixtures/damaged damaged");
    evl.both("mirror damaged/changed-score copy");
    evl.both("mirror damaged/torn-write backup");
    evl.both("mirror nowhere backup");
    evl.assert_is("mirror");
}

/// The scripts are clap's own text, and change with every flag: `docs.rs` checks them.
#[test]
fn completions() {
    let mut evl = Transcript::empty();
    evl.both("completions nonsense");
    evl.assert_is("completions");
}

#[test]
fn man() {
    let mut evl = Transcript::empty();
    evl.both("man pages");
    evl.assert_is("man");
}

#[test]
fn schema() {
    let mut evl = Transcript::empty();
    evl.text("schema error");
    evl.both("schema nonsense");
    evl.assert_is("schema");
}

#[test]
fn help() {
    let mut evl = Transcript::empty();
    evl.text("--help");
    evl.both("diagnos a b");
    evl.assert_is("help");
}

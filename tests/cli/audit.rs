//! Audit packs: what they list, what they keep back, and what a stranger can check.

mod forged;

use crate::preload::on_date;
use crate::retention::append_kept_for;
use crate::support::*;
use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::os::unix::fs::PermissionsExt;

const AUDIT: [&str; 5] = ["audit", "--since", "2020-01-01", "-o", "pack.html"];

/// A ledger in which one of everything happened.
fn busy() -> User {
    let user = User::new();
    user.ok(&["init", "--name", "ann"]);
    user.append(&(run_of("good", "model-a", &[1.0, 1.0]) + &run_of("poor", "model-b", &[1.0, 0.0])));
    append_kept_for(&user, "stale", 0);
    user.ok(&["gate", "good", "--tasks", "t", "--min", "0.9"]);
    user.run(&["gate", "poor", "--tasks", "t", "--min", "0.9"]).exits(1);
    user.ok(&["label", "poor", "--case", "c1", "format", "--note", "a private note"]);
    user.ok(&["freeze", "good", "--name", "v1"]);
    user.ok(&["bundle", "v1", "-o", "v1.zip", "--release"]);
    let colleague = user.colleague("bo");
    colleague.ok(&["key", "generate"]);
    user.ok(&["key", "admit", &colleague.key(), "--role", "reviewer", "--name", "bo"]);
    user.ok(&["key", "revoke", "bo", "--reason", "left the team"]);
    user.ok(&["erase", "poor", "--case", "c0", "--reason", "request 17", "--yes"]);
    user.ok(&["hold", "good", "--reason", "dispute 4"]);
    user
}

/// What someone with only the file and `user`'s public key is told.
fn checked(user: &User, file: &str) -> Output {
    user.colleague("stranger").run(&["verify", file, "--ledger", "none", "--trust", &user.key(), "--json"])
}

/// The value at `pointer` in each of `rows`.
fn column(rows: &Value, pointer: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn claim_state(verified: &Value, code: &str) -> Value {
    verified["claims"].as_array().unwrap().iter().find(|claim| claim["code"] == code).unwrap()["state"].clone()
}

/// A pack, taken apart as the format says.
struct Parts {
    page: String,
    excerpts: Vec<Vec<u8>>,
    statement: Value,
}

impl Parts {
    fn of(file: &str) -> Self {
        let (page, rest) = file.split_once("\n<!-- evl records\n").unwrap();
        let (excerpts, rest) = rest.split_once("-->\n<!-- evl statement\n").unwrap();
        let envelope: Value = serde_json::from_str(rest.lines().next().unwrap()).unwrap();
        let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
        Self {
            page: page.into(),
            excerpts: excerpts.lines().map(|line| BASE64_STANDARD.decode(line).unwrap()).collect(),
            statement: serde_json::from_slice(&payload).unwrap(),
        }
    }

    /// Whether `bytes` are anywhere in it, as they are or in hex.
    fn hold(&self, bytes: &[u8]) -> bool {
        let all = [self.page.as_bytes(), self.statement.to_string().as_bytes(), &self.excerpts.concat()].concat();
        let has = |wanted: &[u8]| memchr::memmem::find(&all, wanted).is_some();
        has(bytes) || has(hex::encode(bytes).as_bytes()) || str::from_utf8(bytes).is_ok_and(|text| holds(&all, text))
    }
}

#[test]
fn a_stranger_checks_what_happened() {
    let user = busy();
    let before = user.stored();
    user.ok(&AUDIT).says("Runs 3").says("Overdue runs 1").says("evl verify pack.html --trust");
    assert_eq!(user.stored(), before);
    assert_eq!(user.path("pack.html").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let verified = checked(&user, "pack.html").exits(0).json();
    let pack = &verified["audit"];
    assert_eq!(column(&pack["runs"], "/opening/about/0"), json!(["good", "poor", "stale"]));
    assert_eq!(column(&pack["runs"], "/policy"), json!(["internal", "internal", "kept-0"]));
    assert_eq!(column(&pack["runs"], "/results/given/models/0"), json!(["model-a", "model-b", "m"]));
    assert_eq!(column(&pack["runs"], "/results/given/scores/0/score"), json!([1.0, 0.5, 0.5]));
    assert_eq!(column(&pack["runs"], "/retention/erased"), json!([null, "in-part", null]));
    let kinds = ["admit", "decision", "decision", "baseline", "release", "admit", "revoke", "erasure", "hold"];
    assert_eq!(column(&pack["records"], "/kind"), json!(kinds));
    let reasons = column(&pack["records"], "/reason/given");
    assert_eq!(
        reasons.as_array().unwrap()[5..],
        [Value::Null, "left the team".into(), "request 17".into(), "dispute 4".into()]
    );
    assert_eq!(column(&pack["holds"], "/about/0"), json!(["good"]));
    assert_eq!(column(&pack["overdue"], "/name"), json!(["stale"]));
    assert_eq!(column(&verified["warnings"], "/code"), json!(["run-overdue"]));
    assert_eq!([claim_state(&verified, "report"), claim_state(&verified, "in-ledger")], ["holds", "unchecked"]);

    let page = user.read("pack.html");
    let mut told = user.ok(&["verify", "pack.html"]).says("your ledger starts with the very");
    let words =
        ["PASS at 1.000", "FAIL at 0.500", "v1: usable", "the text and scores of v1", "revoked bo", "request 17"];
    for words in words {
        assert!(page.contains(words), "{words}");
        told = told.says(words);
    }
    let untrusted = user.colleague("stranger").run(&["verify", "pack.html", "--ledger", "none", "--json"]).exits(3);
    assert_eq!(untrusted.json()["audit"], Value::Null);
}

#[test]
fn any_changed_added_or_removed_byte_fails() {
    let user = busy();
    let mut trust = evidence_ledger::Trust::default();
    trust.add(&user.key()).unwrap();
    for name in ["pack.html", "pack.zip"] {
        user.ok(&["audit", "--since", "2020-01-01", "-o", name]);
        checked(&user, name).exits(0);
        let file = std::fs::read(user.path(name)).unwrap();
        let edits = |at: usize| {
            let (before, after) = file.split_at(at);
            [
                [before, &[after[0] ^ 1], &after[1..]].concat(),
                [before, b" ", after].concat(),
                [before, &after[1..]].concat(),
            ]
        };
        let is_near_an_end = |at: usize| at < 100 || at + 300 > file.len();
        for at in (0..file.len()).filter(|at| is_near_an_end(*at) || at % 211 == 0) {
            for edited in edits(at) {
                let status = evidence_ledger::verify_pack(name, &edited, &trust).unwrap().status;
                assert_eq!(status, evidence_ledger::VerifyStatus::Failed, "{name} at {at}");
            }
        }
        // The command must still take it for a pack.
        let longer = [&file[..], b"\n"].concat();
        let others = [longer, file[..file.len() / 2].to_vec()];
        for edited in [0, 9, 35, file.len() / 2, file.len() - 5].into_iter().flat_map(edits).chain(others) {
            user.write("edited", edited);
            assert_eq!(checked(&user, "edited").exits(1).json()["audit"], Value::Null);
        }
    }
    let mut zip = zip::ZipArchive::new(std::fs::File::open(user.path("pack.zip")).unwrap()).unwrap();
    zip.extract(user.path("unzipped")).unwrap();
    assert_eq!(user.path("unzipped/audit.html").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    checked(&user, "unzipped/audit.html").exits(0);
}

#[test]
fn it_holds_no_text_no_digest_of_content_and_nothing_that_a_policy_withholds() {
    let user = busy();
    user.ok(&["key", "generate", "--age"]);
    user.ok(&["import", &fixture("monday"), "--policy", "public"]);
    let events = run_of("jane.doe", "secret-model", &[0.625]).replace("\"t\"", "\"secret-task\"");
    user.pipe(&["append", "--policy", "personal"], &events).exits(0);
    user.run(&["gate", "jane.doe", "--tasks", "secret-task", "--min", "0.9"]).exits(1);
    user.ok(&["freeze", "jane.doe", "good", "--name", "secret-baseline", "--disposition", "repair"]);
    user.ok(&["bundle", "secret-baseline", "-o", "s.zip", "--release", "--scores-only"]);
    user.ok(&["erase", "jane.doe", "--reason", "secret request", "--yes"]);
    user.ok(&["hold", "jane.doe", "--reason", "secret dispute"]);
    user.ok(&["freeze", "jane.doe", "--name", "secret-last", "--disposition", "repair"]);
    user.ok(&AUDIT);

    let parts = Parts::of(&user.read("pack.html"));
    assert!(parts.hold(b"request 17") && parts.hold(b"lab_capitals"));
    for text in ["jane.doe", "secret", "0.625", "question 0", "answer 1", "private note", "Kenya", "\"c0\"", "\"a04\""]
    {
        assert!(!parts.hold(text.as_bytes()), "{text}");
    }
    for name in ["jane.doe", "secret-baseline", "secret-last"] {
        assert!(!parts.hold(&Sha256::digest(name)[..7]), "the digest of {name}");
    }
    for run in ["monday", "good"] {
        let shown = user.json(&["show", run]);
        let described = json!([shown["identity"], shown["provenance"]["sources"]]).to_string();
        let digests: Vec<_> = described.split('"').filter_map(|word| hex::decode(word).ok()).collect();
        assert!(!digests.is_empty());
        for digest in digests.iter().filter(|digest| digest.len() == 32) {
            assert!(!parts.hold(&digest[..7]), "{run}: {}", hex::encode(digest));
        }
    }
    let verified = checked(&user, "pack.html").exits(0).json();
    let run = &verified["audit"]["runs"][4];
    assert_eq!([&run["policy"], &run["results"]], ["personal", "withheld"]);
    assert_eq!(run["opening"]["about"][0], run["opening"]["run"].as_str().unwrap()[..12]);
    assert_eq!(column(&verified["audit"]["holds"], "/reason"), json!([{"given": "dispute 4"}, "withheld"]));
}

#[test]
#[cfg(target_os = "linux")]
fn the_period_bounds_what_happened_and_not_what_is_in_force() {
    let user = User::new();
    let january = on_date(&user, "2026-01-15");
    append_kept_for(&january, "january", 30);
    january.ok(&["hold", "january", "--reason", "first"]);
    january.ok(&["hold", "--reason", "brief"]);
    let february = on_date(&user, "2026-02-15");
    append_kept_for(&february, "february", 90);
    february.ok(&["hold", "--lift", "--reason", "over"]);
    let march = on_date(&user, "2026-03-01");
    march.append(&run_of("march", "m", &[1.0]));
    march.ok(&["audit", "--since", "2026-02-01", "--until", "2026-03-01", "-o", "pack.html"]);
    let pack = &checked(&user, "pack.html").exits(0).json()["audit"];
    assert_eq!(column(&pack["runs"], "/opening/about/0"), json!(["february"]));
    assert_eq!(column(&pack["records"], "/outcome"), json!([{"type": "hold", "held": false}]));
    assert_eq!(column(&pack["holds"], "/reason/given"), json!(["first"]));
    assert_eq!(column(&pack["overdue"], "/name"), json!(["january"]));
    user.run(&["audit", "--since", "2026-02-01", "--until", "2026-02-01", "-o", "x.html"]).exits(2).says("is empty");
}

#[test]
fn the_ledger_at_hand_must_extend_the_packs_checkpoint() {
    let user = User::new();
    user.append(&run_of("a", "m", &[1.0]));
    copy_tree(user.path(".evl"), user.path("copy"));
    let copy = user.with("EVL_LEDGER", "copy");
    user.append(&run_of("b", "m", &[1.0]));
    user.ok(&AUDIT);
    user.append(&run_of("later", "m", &[1.0]));
    assert_eq!(claim_state(&user.ok(&["verify", "pack.html", "--json"]).json(), "in-ledger"), "holds");
    copy.run(&["verify", "pack.html"]).exits(3).says("ends before record");
    copy.append(&run_of("other", "m", &[1.0; 9]));
    copy.run(&["verify", "pack.html"]).exits(1).says("other records than the pack's");
    user.run(&["verify", "pack.html", "--since", &user.ok(&["checkpoint"]).stdout]).exits(2);
}

#[test]
fn it_takes_a_trusted_ledger_and_an_admitted_key_and_follows_a_rotation() {
    let user = User::new();
    user.append(&run_of("a", "m", &[1.0]));
    let first_key = user.key();
    let outsider = user.colleague("outsider");
    outsider.ok(&["key", "generate"]);
    outsider.run(&AUDIT).exits(3).says("is not trusted");
    outsider.ok(&["trust", &first_key]);
    outsider.run(&AUDIT).exits(1).says("is not admitted");
    assert!(!user.path("pack.html").exists());
    user.ok(&["key", "rotate"]);
    user.ok(&AUDIT);
    outsider.ok(&["verify", "pack.html", "--ledger", "none"]).says("which signed the handover");
}

/// A pack in which every text that a user can choose is `text`.
fn with_everywhere(text: &str) -> User {
    let user = User::new();
    let name = text.replace(char::is_control, "");
    user.ok(&["init", "--name", &name]);
    user.append(&run_of(&name, text, &[1.0]).replace("\"t\"", &json!(name).to_string()));
    user.ok(&["hold", "--reason", text]);
    user.ok(&AUDIT);
    user
}

const HOSTILE: &str =
    "x--></td><img src=x onerror=\"document.title='ran'\">\n<!-- evl records\nVERIFIED \u{1b}[2J\u{202e}";

#[test]
fn users_text_stays_text() {
    let user = with_everywhere(HOSTILE);
    let page = user.read("pack.html");
    assert!(page.matches("&lt;img src=x").count() >= 5 && !page.contains("<img"), "{page}");
    let told = user.ok(&["verify", "pack.html"]).says("onerror").stdout;
    assert_eq!(told.lines().filter(|line| line.starts_with("VERIFIED")).count(), 1);
    for text in [page, told] {
        assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn chromium_shows_the_tables_and_nothing_of_the_proofs() {
    let user = with_everywhere(HOSTILE);
    let dom = crate::publish::pages::rendered(&user, "pack.html");
    assert!(dom.contains("<h2>Holds in force</h2>") && dom.contains("<td>x--&gt;&lt;/td&gt;&lt;img src=x"), "{dom}");
    assert!(!dom.contains("<img") && dom.contains("</ul></main>"), "{dom}");
    let (_, after) = dom.split_once("</main>").unwrap();
    assert!(after.trim_start().starts_with("</body>"), "{after}");
}

#[test]
fn a_pack_whose_line_ends_were_converted_says_so() {
    let user = User::new();
    user.append(&run_of("r", "m", &[1.0]));
    user.ok(&["audit", "--since", "2000-01-01", "-o", "pack.html"]);
    let pack = user.read("pack.html");
    for saved in [pack.replace('\n', "\r\n"), pack.trim_end().into(), pack.clone() + "\n"] {
        user.write("saved.html", saved);
        user.run(&["verify", "saved.html"]).exits(1).says("line ends");
    }
}

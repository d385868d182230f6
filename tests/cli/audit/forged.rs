//! Packs that their own signer changed and signed again.

use super::{AUDIT, Parts, busy, checked, claim_state, column};
use crate::support::*;
use base64::prelude::*;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// What a stranger is told of `user`'s pack after `change`.
fn forged(user: &User, change: impl FnOnce(&mut Parts)) -> Output {
    let mut parts = Parts::of(&user.read("pack.html"));
    change(&mut parts);
    let excerpts: String = parts.excerpts.iter().map(|excerpt| BASE64_STANDARD.encode(excerpt) + "\n").collect();
    let signed = format!("{}\n<!-- evl records\n{excerpts}-->\n<!-- evl statement\n", parts.page);
    parts.statement["subject"][0]["digest"]["sha256"] = hex::encode(Sha256::digest(&signed)).into();
    let secret = user.read("home/signing.key");
    let seed = BASE64_STANDARD.decode(secret.trim().splitn(5, '+').last().unwrap()).unwrap();
    let kind = "application/vnd.in-toto+json";
    let payload = parts.statement.to_string();
    let message = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
    let signature = SigningKey::from_bytes(seed[1..].try_into().unwrap()).sign(message.as_bytes()).to_bytes();
    let signatures = json!([{"sig": BASE64_STANDARD.encode(signature)}]);
    let envelope = json!({"payload": BASE64_STANDARD.encode(payload), "payloadType": kind, "signatures": signatures});
    user.write("forged.html", format!("{signed}{envelope}\nend of evl audit pack -->\n"));
    checked(user, "forged.html")
}

fn rows<'a>(parts: &'a mut Parts, list: &str) -> &'a mut Vec<Value> {
    parts.statement["predicate"][list].as_array_mut().unwrap()
}

fn first_of<'a>(parts: &'a mut Parts, kind: &str) -> &'a mut Value {
    rows(parts, "records").iter_mut().find(|row| row["kind"] == kind).unwrap()
}

#[test]
fn the_signer_cannot_hide_or_misstate_a_hold_an_erasure_or_a_key_change() {
    let user = busy();
    user.append(&run_of("last", "m", &[1.0]));
    user.ok(&AUDIT);
    forged(&user, |_| {}).exits(0);
    for kind in ["revoke", "erasure", "hold"] {
        let hide = |parts: &mut Parts| rows(parts, "records").retain(|row| row["kind"] != kind);
        forged(&user, hide).exits(1).says(&format!("does not list this {kind}"));
        let hide_its_proof_too = |parts: &mut Parts| {
            hide(parts);
            let mark = match kind {
                "revoke" => "admitted",
                "erasure" => "targets",
                _ => "held",
            };
            parts.excerpts.retain(|excerpt| !holds(excerpt, mark));
        };
        forged(&user, hide_its_proof_too).exits(1).says("does not name the authority record in force");
    }
    forged(&user, |parts| rows(parts, "holds").clear()).exits(1).says("not those in force");
    let lies = [
        ("hold", "/outcome/held", json!(false)),
        ("erasure", "/outcome/records", json!(99)),
        ("release", "/outcome/content", json!(false)),
        ("admit", "/outcome/role", json!("recorder")),
        ("decision", "/author", json!("bo")),
        ("baseline", "/time", json!(1)),
        ("release", "/index", json!(9999)),
    ];
    for (kind, pointer, lie) in lies {
        let tell = |parts: &mut Parts| *first_of(parts, kind).pointer_mut(pointer).unwrap() = lie;
        forged(&user, tell).exits(1).says("lists it otherwise than it is");
    }
}

#[test]
fn a_page_that_says_otherwise_than_its_statement_is_not_vouched_for() {
    let user = busy();
    user.ok(&AUDIT);
    let verified = forged(&user, |parts| parts.page = parts.page.replace("FAIL at", "PASS at")).json();
    assert_eq!(column(&verified["warnings"], "/code"), json!(["run-overdue", "page-differs"]));
    assert_eq!(claim_state(&verified, "report"), "unchecked");
}

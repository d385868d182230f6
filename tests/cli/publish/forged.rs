//! Bundles that were changed, by someone with no key and by the publisher, who can sign them again.

use super::{Members, members, publish, stranger};
use crate::support::*;
use base64::prelude::*;
use ciborium::Value as Cbor;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::io::{Cursor, Write};
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

const STATEMENT: &str = "statement.dsse.json";

struct Forgery {
    owner: User,
    members: Members,
}

impl Forgery {
    /// Of a run whose last case failed.
    fn new() -> Self {
        let owner = User::new();
        owner.append(&run_of("r", "m", &[1.0, 1.0, 0.0]));
        publish(&owner, "r");
        Self { members: members(owner.path("b.zip")), owner }
    }

    fn member(&mut self, name: &str) -> &mut Vec<u8> {
        &mut self.members.iter_mut().find(|member| member.0 == name).unwrap().1
    }

    /// With the member called `packed` compressed.
    fn zipped(&self, packed: &str) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, bytes) in &self.members {
            let method = if name == packed { CompressionMethod::Zstd } else { CompressionMethod::Stored };
            zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
            zip.write_all(bytes).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }

    fn sign_as(&mut self, signer: &User) {
        let envelope: Value = serde_json::from_slice(self.member(STATEMENT)).unwrap();
        let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
        let mut statement: Value = serde_json::from_slice(&payload).unwrap();
        let subject = |(name, bytes): &(String, _)| json!({"name": name, "digest": {"sha256": hex::encode(Sha256::digest(bytes))}});
        statement["subject"] = self.members.iter().filter(|member| member.0 != STATEMENT).map(subject).collect();
        let public = signer.key();
        let secret = ["home", "home-forger"]
            .iter()
            .filter_map(|home| std::fs::read_to_string(signer.path(&format!("{home}/signing.key"))).ok())
            .find(|secret| secret.contains(public.split('+').nth(1).unwrap()))
            .unwrap();
        statement["predicate"]["signer"] = public.into();
        let seed = BASE64_STANDARD.decode(secret.trim().splitn(5, '+').last().unwrap()).unwrap();
        let (kind, payload) = (envelope["payloadType"].as_str().unwrap(), statement.to_string());
        let signed = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
        let signature = SigningKey::from_bytes(seed[1..].try_into().unwrap()).sign(signed.as_bytes()).to_bytes();
        let signatures = json!([{"sig": BASE64_STANDARD.encode(signature)}]);
        *self.member(STATEMENT) =
            json!({"payload": BASE64_STANDARD.encode(payload), "payloadType": kind, "signatures": signatures})
                .to_string()
                .into();
    }

    fn excerpts(&mut self) -> Vec<Cbor> {
        let (mut rest, mut excerpts) = (&self.member("records")[..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (excerpt, after) = after.split_at(u32::from_be_bytes(*length) as usize);
            excerpts.push(ciborium::from_reader(excerpt).unwrap());
            rest = after;
        }
        excerpts
    }

    /// The owner edits the excerpts, and signs the result.
    fn with_excerpts(mut self, edit: impl FnOnce(&mut Vec<Cbor>)) -> Self {
        let (mut excerpts, mut records) = (self.excerpts(), Vec::new());
        edit(&mut excerpts);
        for excerpt in excerpts {
            let mut bytes = Vec::new();
            ciborium::into_writer(&excerpt, &mut bytes).unwrap();
            records.extend((bytes.len() as u32).to_be_bytes().into_iter().chain(bytes));
        }
        *self.member("records") = records;
        self.sign_as(&self.owner.clone());
        self
    }

    /// The owner edits the slots of the records whose bodies hold `text`.
    fn with_slots(self, text: &str, edit: impl FnOnce(Vec<&mut Vec<Cbor>>)) -> Self {
        self.with_excerpts(|excerpts| {
            let fields = excerpts.iter_mut().flat_map(|excerpt| excerpt.as_map_mut().unwrap());
            let slots = fields.filter_map(|(_, field)| field.as_array_mut()).flatten().filter_map(Cbor::as_array_mut);
            edit(
                slots
                    .filter(|slot| slot.get(1).and_then(Cbor::as_bytes).is_some_and(|body| holds(body, text)))
                    .collect(),
            );
        })
    }

    /// Verifies with little memory. Other commands must come to the same end.
    #[track_caller]
    fn judge(&self, zip: Vec<u8>) -> Output {
        self.owner.write("forged.zip", zip);
        let reader = stranger(&self.owner).with("RAYON_NUM_THREADS", "1");
        let capped = r#"ulimit -d 150000; exec "$0" verify forged.zip --trust owner.vkey"#;
        let verified = Output::from(reader.program("sh", &["-c", capped, env!("CARGO_BIN_EXE_evl")]).output().unwrap());
        reader.run(&["show", "forged.zip", "--trust", "owner.vkey"]).exits(verified.code);
        assert_eq!(verified.stdout.contains("Proved"), verified.code == 0);
        verified
    }

    #[track_caller]
    fn verify(&self) -> Output {
        self.judge(self.zipped(""))
    }
}

fn replace(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    for at in memchr::memmem::find_iter(bytes, from).collect::<Vec<_>>() {
        bytes[at..at + to.len()].copy_from_slice(to);
    }
}

#[test]
fn taking_a_bundle_apart_and_signing_it_again_changes_nothing() {
    Forgery::new().with_excerpts(|_| {}).verify().exits(0);
}

#[test]
fn a_changed_added_removed_or_repeated_member_is_refused() {
    let mut forgery = Forgery::new();
    let original = forgery.members.clone();
    for (at, (name, bytes)) in original.iter().enumerate() {
        forgery.member(name)[bytes.len() / 2] ^= 1;
        forgery.verify().exits(1).says(if name == STATEMENT { "statement" } else { "was changed" });
        forgery.members.remove(at);
        forgery.verify().exits(1).says(&format!("`{name}` is missing"));
        forgery.members.clone_from(&original);
    }
    forgery.members.insert(0, ("report.xx".into(), b"All is well.".into()));
    forgery.verify().exits(1).says("was added");
    let mut repeated = forgery.zipped("");
    replace(&mut repeated, b"report.xx", b"report.md");
    forgery.judge(repeated).exits(1).says("repeats a member");
}

#[test]
fn a_member_path_that_escapes_is_refused_even_when_signed() {
    for path in ["../outside", "/outside", "a\\..\\..\\outside"] {
        let mut forgery = Forgery::new();
        forgery.members.push((path.into(), b"x".into()));
        forgery.with_excerpts(|_| {}).verify().exits(1).says("has a path");
    }
}

#[test]
fn a_zip_bomb_is_refused_under_a_memory_cap() {
    const SIZE: u32 = 200 << 20;
    let mut forgery = Forgery::new();
    *forgery.member("report.md") = vec![0; SIZE as usize];
    let mut bomb = forgery.zipped("report.md");
    forgery.judge(bomb.clone()).exits(1).says("times its size");
    replace(&mut bomb, &SIZE.to_le_bytes(), &100_u32.to_le_bytes());
    forgery.judge(bomb).exits(1);

    // Padding keeps this one under the ratio, and it is signed.
    *forgery.member("report.md") = vec![0; SIZE as usize / 50];
    *forgery.member("records") = vec![0; SIZE as usize];
    forgery.member("records")[..4].copy_from_slice(&(SIZE - 4).to_be_bytes());
    forgery.sign_as(&forgery.owner.clone());
    forgery.judge(forgery.zipped("records")).exits(1).says("unpack to more");
}

#[test]
fn a_dropped_failing_case_is_refused() {
    let as_hashes = Forgery::new().with_slots(r#""c2""#, |slots| {
        for slot in slots {
            let leaf = Sha256::digest([&[0][..], slot[0].as_bytes().unwrap()].concat());
            *slot = vec![leaf.to_vec().into()];
        }
    });
    as_hashes.verify().exits(1).says("one is missing");
    let withheld = Forgery::new().with_slots(r#""c2""#, |slots| {
        for slot in slots {
            slot[1] = Cbor::Null;
        }
    });
    withheld.verify().exits(1).says("a score was left out");
}

#[test]
fn a_missing_or_repeated_commit_is_refused() {
    // The last is the release, on which nothing rests.
    for at in 0..Forgery::new().excerpts().len() - 1 {
        Forgery::new().with_excerpts(|excerpts| drop(excerpts.remove(at))).verify().exits(1);
        Forgery::new().with_excerpts(|excerpts| excerpts.insert(at, excerpts[at].clone())).verify().exits(1);
    }
}

#[test]
fn a_valid_proof_for_another_record_is_refused() {
    let passing_twice = Forgery::new().with_slots(r#""grade""#, |mut slots| *slots.pop().unwrap() = slots[0].clone());
    passing_twice.verify().exits(1).says("another's place");
    let other_body = Forgery::new().with_slots(r#""grade""#, |mut slots| slots.pop().unwrap()[1] = slots[0][1].clone());
    other_body.verify().exits(1).says("was changed");

    // The same key signed the same run in another ledger, with a better score.
    let mut forgery = Forgery::new();
    let twin = forgery.owner.with("EVL_LEDGER", "twin");
    twin.append(&run_of("r", "m", &[1.0, 1.0, 1.0]));
    publish(&twin, "r");
    let own = std::mem::replace(&mut forgery.members, members(twin.path("b.zip")));
    let (theirs, user) = (forgery.excerpts(), forgery.owner.clone());
    forgery.members = own;
    let spliced = forgery.with_excerpts(|excerpts| excerpts[1..].clone_from_slice(&theirs[1..]));
    spliced.verify().exits(1).says("not of the bundle's ledger");

    user.ok(&["prove", "r", "--case", "c0", "--body", "body"]);
    user.write("proof", user.ok(&["prove", "r", "--case", "c2"]).stdout);
    user.run(&["verify", "proof", "--body", "body"]).exits(1);
}

#[test]
fn a_bundle_signed_again_under_another_key_is_refused() {
    let mut forgery = Forgery::new();
    let forger = forgery.owner.colleague("forger");
    forgery.sign_as(&forger);
    forgery.verify().exits(3).says("not trusted");
    stranger(&forgery.owner).run(&["verify", "forged.zip", "--trust", &forger.key()]).exits(1).says("has not admitted");
}

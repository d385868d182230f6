//! Other implementations' test vectors, read in place from the folder that `EVL_SHARED` names.

use super::merkle::{self, Frontier, Hash};
use super::{Note, PublicKey};
use base64::prelude::*;
use serde_json::Value;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/vectors/{name}", std::env::var("EVL_SHARED").expect("EVL_SHARED"))).unwrap()
}

fn hash(encoded: &Value) -> Option<Hash> {
    BASE64_STANDARD.decode(encoded.as_str()?).ok()?.try_into().ok()
}

/// Runs each line through `passes`, which gives None where a hash has the wrong length.
fn agree_with(name: &str, passes: impl Fn(&Value, &[Hash]) -> Option<bool>) {
    let lines = String::from_utf8(read(name)).unwrap();
    assert!(lines.lines().count() > 50);
    for case in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let proof = case["proof"].as_array().into_iter().flatten().map(hash).collect::<Option<Vec<_>>>();
        match proof.and_then(|proof| passes(&case, &proof)) {
            Some(passed) => assert_eq!(passed, case["wantErr"] == false, "{}", case["file"]),
            // One accepting vector has equal sizes and dummy roots, which no checkpoint can hold.
            None => assert!(
                case["wantErr"] == true || case["size1"] == case["size2"] && case["size1"].is_number(),
                "{}",
                case["file"]
            ),
        }
    }
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn rfc6962_roots_and_proofs() {
    let tree: Value = serde_json::from_slice(&read("rfc6962/tree8.json")).unwrap();
    let mut frontier = Frontier::default();
    assert_eq!(hex::encode(frontier.root()), tree["roots_by_size_hex"][0]);
    for (at, leaf) in tree["leaves_hex"].as_array().unwrap().iter().enumerate() {
        frontier.push(merkle::leaf(&hex::decode(leaf.as_str().unwrap()).unwrap()));
        assert_eq!(hex::encode(frontier.root()), tree["roots_by_size_hex"][at + 1]);
    }
    agree_with("rfc6962/inclusion.jsonl", |case, proof| {
        Some(merkle::is_included(
            hash(&case["leafHash"])?,
            case["leafIdx"].as_u64()?,
            case["treeSize"].as_u64()?,
            proof,
            &hash(&case["root"])?,
        ))
    });
    agree_with("rfc6962/consistency.jsonl", |case, proof| {
        Some(merkle::is_consistent(
            (case["size1"].as_u64()?, &hash(&case["root1"])?),
            (case["size2"].as_u64()?, &hash(&case["root2"])?),
            proof,
        ))
    });
}

#[test]
#[ignore = "reads EVL_SHARED"]
fn signed_notes_and_the_checkpoints_of_a_tiled_log() {
    let key = |name| String::from_utf8(read(name)).unwrap().trim().parse::<PublicKey>().unwrap();
    let (example, log) = (key("signed-note/example.vkey"), key("tlog-tiles/log.vkey"));
    let mut note = read("signed-note/example.note");
    assert!(Note::parse(&note).unwrap().is_signed_by(&example).unwrap());
    assert!(!Note::parse(&note).unwrap().is_signed_by(&log).unwrap());
    note[0] ^= 1;
    assert!(Note::parse(&note).unwrap().is_signed_by(&example).is_err());

    let (bundle, mut frontier) = (read("tlog-tiles/log/tile/entries/000.p/15"), Frontier::default());
    let mut entries = &bundle[..];
    for size in 1..=15 {
        let length = usize::from(u16::from_be_bytes(entries.split_off(..2).unwrap().try_into().unwrap()));
        frontier.push(merkle::leaf(entries.split_off(..length).unwrap()));
        let note = Note::parse(&read(&format!("tlog-tiles/log/checkpoint.{size}"))).unwrap();
        assert!(note.is_signed_by(&log).unwrap());
        assert_eq!(note.text(), format!("{}\n{size}\n{}\n", log.name(), BASE64_STANDARD.encode(frontier.root())));
    }
}

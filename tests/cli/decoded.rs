//! The records of a ledger or a bundle as docs/format.md says to decode them, with none of evl's own code and no key.

use crate::support::files_under;
use ciborium::Value;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

/// A record whose body is there and in the clear.
pub struct Decoded {
    pub kind: u64,
    pub content: Vec<u8>,
    /// It is compressed against another record.
    pub has_base: bool,
}

pub fn ledger(folder: &Path) -> Vec<Decoded> {
    let mut stored = Vec::new();
    for file in files_under(folder.join("segments")) {
        let bytes = std::fs::read(file).unwrap();
        let mut rest = &bytes[..];
        // What follows the last whole commit is left to a search of the bytes.
        while let Some(records) = commit(&mut rest) {
            stored.extend(records);
        }
    }
    decode(stored)
}

fn commit(bytes: &mut &[u8]) -> Option<Vec<(Vec<Value>, Vec<u8>)>> {
    let header = bytes.split_off(..32).filter(|header| header.starts_with(b"evl1"))?;
    let number = |from: usize, to: usize| header[from..to].iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    bytes.split_off(..32 * number(4, 12).count_ones() as usize)?;
    let mut entries = bytes.split_off(..number(16, 20))?;
    bytes.split_off(..number(20, 24))?;
    let mut records = Vec::new();
    for _ in 0..number(12, 16) {
        let entry: Vec<Value> = ciborium::from_reader(&mut entries).ok()?;
        let body = bytes.split_off(..integer(&entry[12]) as usize)?;
        if entry[14].is_null() {
            records.push((entry, body.to_vec()));
        }
    }
    Some(records)
}

/// Every member of a bundle as it is, and then its records.
pub fn bundle(zip: &Path) -> Vec<Decoded> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(zip).unwrap()).unwrap();
    let mut found = Vec::new();
    let mut stored = Vec::new();
    for place in 0..archive.len() {
        let mut member = archive.by_index(place).unwrap();
        let mut content = Vec::new();
        member.read_to_end(&mut content).unwrap();
        if member.name_raw() == b"records" {
            stored = shown_records(&content);
        } else if member.name_raw() == b"statement.dsse.json" {
            let envelope: serde_json::Value = serde_json::from_slice(&content).unwrap();
            content = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, envelope["payload"].as_str().unwrap())
                .unwrap();
        }
        found.push(Decoded { kind: 0, content, has_base: false });
    }
    found.extend(decode(stored));
    found
}

fn shown_records(mut excerpts: &[u8]) -> Vec<(Vec<Value>, Vec<u8>)> {
    let mut records = Vec::new();
    while excerpts.split_off(..4).is_some() {
        let excerpt: HashMap<String, Value> = ciborium::from_reader(&mut excerpts).unwrap();
        for slot in excerpt["slots"].as_array().unwrap() {
            if let [Value::Bytes(entry), Value::Bytes(body)] = &slot.as_array().unwrap()[..] {
                records.push((ciborium::from_reader(&entry[..]).unwrap(), body.clone()));
            }
        }
    }
    records
}

fn decode(stored: Vec<(Vec<Value>, Vec<u8>)>) -> Vec<Decoded> {
    let mut by_commitment = HashMap::<Vec<u8>, usize>::new();
    let mut decoded = Vec::<Decoded>::new();
    for (entry, body) in stored {
        if body.iter().all(|byte| *byte == 0) {
            continue;
        }
        let (frame, base) = match body[16] {
            0 | 1 => (&body[17..], &[][..]),
            2 => match by_commitment.get(&body[17..49]) {
                Some(place) => (&body[49..], &decoded[*place].content[..]),
                // Only an erasure that is under way leaves one without its base.
                None => continue,
            },
            other => panic!("codec {other}"),
        };
        let mut content = frame.to_vec();
        if body[16] != 0 {
            content.clear();
            zstd::Decoder::with_dictionary(frame, base).unwrap().read_to_end(&mut content).ok();
        }
        by_commitment.insert(entry[13].as_bytes().unwrap().clone(), decoded.len());
        decoded.push(Decoded { kind: integer(&entry[4]), content, has_base: body[16] == 2 });
    }
    decoded
}

fn integer(value: &Value) -> u64 {
    value.as_integer().unwrap().try_into().unwrap()
}

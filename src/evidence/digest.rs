//! SHA-256 digests of bytes, and of JSON values whatever their spelling.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use std::fmt;

/// A SHA-256 digest, written as lowercase hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Digest(
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub [u8; 32],
);

impl Digest {
    pub(crate) fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub(crate) fn of_reader(mut reader: impl std::io::Read) -> std::io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 17];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Self(hasher.finalize().into())),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    #[cfg(feature = "native")]
    pub(crate) fn of_file(path: &std::path::Path) -> crate::error::Result<Self> {
        crate::error::At::at(std::fs::File::open(path).and_then(Self::of_reader), path.display())
    }

    /// Each part is prefixed with its length, so that no two lists collide.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            feed(&mut hasher, b's', part.as_ref());
        }
        Self(hasher.finalize().into())
    }

    /// Key order and the spelling of a number (`10`, `10.0`, `1e1`) make no difference.
    pub fn of_value(value: &Value) -> Self {
        let mut hasher = Sha256::new();
        feed_value(&mut hasher, value);
        Self(hasher.finalize().into())
    }

    /// The first twelve digits.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    /// The first eight bytes, for use as an opaque handle.
    pub fn number(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.short())
    }
}

fn feed(hasher: &mut Sha256, tag: u8, bytes: &[u8]) {
    announce(hasher, tag, bytes.len());
    hasher.update(bytes);
}

fn announce(hasher: &mut Sha256, tag: u8, length: usize) {
    hasher.update([tag]);
    hasher.update((length as u64).to_be_bytes());
}

fn feed_value(hasher: &mut Sha256, value: &Value) {
    match value {
        Value::Null => announce(hasher, b'z', 0),
        Value::Bool(truth) => announce(hasher, b'b', usize::from(*truth)),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            // Adding zero turns -0.0 into 0.0, and a whole float prints as the integer does.
            Some(float) => feed(hasher, b'n', (float + 0.0).to_string().as_bytes()),
            None => feed(hasher, b'n', number.to_string().as_bytes()),
        },
        Value::String(text) => feed(hasher, b's', text.as_bytes()),
        Value::Array(items) => {
            announce(hasher, b'a', items.len());
            for item in items {
                feed_value(hasher, item);
            }
        }
        Value::Object(members) => {
            announce(hasher, b'o', members.len());
            let mut members: Vec<_> = members.iter().collect();
            members.sort_unstable_by_key(|(key, _)| *key);
            for (key, member) in members {
                feed(hasher, b's', key.as_bytes());
                feed_value(hasher, member);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn spelling_makes_no_difference_but_structure_does() {
        let digest = |value| Digest::of_value(&value);
        assert_eq!(digest(json!({"a": 10, "b": -0.0})), digest(json!({"b": 0, "a": 1e1})));
        assert_ne!(digest(json!(["ab", "c"])), digest(json!(["a", "bc"])));
        assert_ne!(digest(json!("1")), digest(json!(1)));
        assert_ne!(digest(json!(9007199254740993_u64)), digest(json!(9007199254740992_u64)));
    }
}

//! Members whose type differs between kinds of event, read without building what is not wanted.

use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::marker::PhantomData;

/// For `deserialize_with`: an object as `T`, and anything else as nothing.
pub fn if_object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    deserializer.deserialize_any(IfObject(PhantomData))
}

struct IfObject<T>(PhantomData<T>);

macro_rules! nothing_for {
    ($($visit:ident($($kind:ty)?))*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<Self::Value, E> {
            Ok(None)
        })*
    };
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for IfObject<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(members)).map(Some)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| None)
    }

    nothing_for!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[derive(serde::Deserialize)]
    struct Holder(#[serde(deserialize_with = "if_object")] Option<BTreeMap<String, u8>>);

    #[test]
    fn only_an_object_is_kept() {
        let all = br#"[null, true, -1, 1, NaN, "text", [{"a": 1}], {"a": 1}]"#;
        let all: Vec<Holder> = crate::evidence::json::parse(all).unwrap();
        let kept: Vec<_> = all.iter().map(|holder| holder.0.is_some()).collect();
        assert_eq!(kept, [false, false, false, false, false, false, false, true]);
    }
}

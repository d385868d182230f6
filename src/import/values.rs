//! Reading loose JSON, in which a harness may leave out or null any part.

use crate::evidence::json;
use jiff::Timestamp;
use serde_json::Value;

/// The members of an object, and none for anything else.
pub fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The items of a list, and none for anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The items of a list, or else the value as the only item.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// A time given with its zone, or as seconds since 1970. One without a zone names no moment, and gives none.
pub fn moment(value: &Value) -> Option<Timestamp> {
    match value {
        Value::String(written) => written.parse().ok(),
        _ => Timestamp::from_second(value.as_f64()? as i64).ok(),
    }
}

/// A value as text, where a list of one stands for its item.
pub fn sole_text(value: &Value) -> String {
    match items(value) {
        [only] => json::text(only).into_owned(),
        _ => json::text(value).into_owned(),
    }
}

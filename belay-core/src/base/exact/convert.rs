//! Conversions between [`Json`], Rust's own types and serde's.

use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, de};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{DEPTH_MAX, Json, Number, Object, Text};
use crate::base::error::{Code, Error};

impl Json {
    /// Returns what serde_json writes for `value`: a struct's fields in their order, and a `u128` with every digit.
    ///
    /// # Errors
    /// If `value` cannot be written as JSON, or is nested more than 384 levels deep.
    pub fn of(value: &impl Serialize) -> Result<Self, Error> {
        let text = serde_json::to_vec(value)
            .map_err(|error| Error::new(Code::InvalidRequest, error.to_string()).with_source(error))?;
        Self::parse(&text)
    }

    /// Returns the nearest `serde_json::Value`, which sorts keys and rounds a fraction to a float. An integer past 64
    /// bits, or a number beyond the range of floats, becomes a string, so that it is never taken for another number.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Number(number) => number.to_value(),
            Self::String(text) => text.as_str().into(),
            Self::Array(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(members) => members.iter().map(|(key, member)| (key.as_str(), member.to_value())).collect(),
        }
    }

    /// Does what [`Json::to_value`] does, without copying text.
    pub fn into_value(self) -> Value {
        match self {
            Self::String(text) => Value::String(text.into()),
            Self::Array(items) => items.into_iter().map(Self::into_value).collect(),
            Self::Object(members) => members.into_iter().map(|(key, member)| (key, member.into_value())).collect(),
            scalar => scalar.to_value(),
        }
    }

    fn copy_of(value: &Value, depth_left: usize) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(truth) => Self::Bool(*truth),
            Value::Number(number) => Self::Number(number.into()),
            Value::String(text) => text.as_str().into(),
            Value::Array(_) | Value::Object(_) if depth_left == 0 => Self::Array(Vec::new()),
            Value::Array(items) => items.iter().map(|item| Self::copy_of(item, depth_left - 1)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, member)| (key.as_str(), Self::copy_of(member, depth_left - 1))).collect()
            }
        }
    }

    fn moved_from(value: Value, depth_left: usize) -> Self {
        match value {
            Value::String(text) => text.into(),
            Value::Array(_) | Value::Object(_) if depth_left == 0 => {
                drop_iteratively(value);
                Self::Array(Vec::new())
            }
            Value::Array(items) => items.into_iter().map(|item| Self::moved_from(item, depth_left - 1)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(key, member)| (key, Self::moved_from(member, depth_left - 1))).collect()
            }
            scalar => Self::copy_of(&scalar, depth_left),
        }
    }
}

/// An ordinary drop of a very deep value would overflow the stack.
fn drop_iteratively(value: Value) {
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => pending.extend(members.into_values()),
            _ => {}
        }
    }
}

/// What is nested more than 384 levels deep is cut off, to protect the stack. No limit admits such a value.
impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::moved_from(value, DEPTH_MAX)
    }
}

/// Cuts off what is nested more than 384 levels deep, as the conversion of an owned value does.
impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self::copy_of(value, DEPTH_MAX)
    }
}

impl From<&serde_json::Number> for Number {
    fn from(number: &serde_json::Number) -> Self {
        // With serde_json's `arbitrary_precision`, a number may have more digits than its float.
        let float = || number.as_f64().filter(|float| serde_json::Number::from_f64(*float).as_ref() == Some(number));
        let primitive = number.as_u64().map(Self::from).or_else(|| number.as_i64().map(Self::from));
        primitive.or_else(|| Self::from_f64(float()?)).unwrap_or_else(|| Self::from_literal(&number.to_string()))
    }
}

impl Number {
    pub(super) fn to_value(&self) -> Value {
        match (self.as_u64(), self.as_i64()) {
            (Some(integer), _) => integer.into(),
            (_, Some(integer)) => integer.into(),
            _ if self.is_long_integer() || !self.to_f64().is_finite() => self.to_string().into(),
            _ => self.to_f64().into(),
        }
    }
}

/// serde_json writes the order and the digits as they are. Two things have no form in serde: half a surrogate pair
/// becomes U+FFFD, and a number beyond the range of floats becomes a string. `Display` writes both exactly.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(truth) => serializer.serialize_bool(*truth),
            Self::Number(number) => {
                let literal = number.literal().filter(|_| number.to_f64().is_finite());
                match literal.and_then(|text| serde_json::from_str::<&RawValue>(text).ok()) {
                    Some(raw) => raw.serialize(serializer),
                    None => number.to_value().serialize(serializer),
                }
            }
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items),
            Self::Object(members) => members.serialize(serializer),
        }
    }
}

/// Reads through serde_json alone. From text it keeps the order and the digits. It fails within a type that serde reads
/// through a buffer, which would round them: an untagged or internally tagged enum, or a flattened field.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        Self::parse(text.get().as_bytes()).map_err(de::Error::custom)
    }
}

/// Reads a member that may be left out, so that null differs from none.
pub(crate) fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, member)| (key.as_str(), member)))
    }
}

macro_rules! from {
    ($($kind:ty => $convert:expr),* $(,)?) => {
        $(impl From<$kind> for Json {
            fn from(value: $kind) -> Self {
                $convert(value)
            }
        })*
    };
}

from! {
    bool => Self::Bool,
    u64 => |number: u64| Self::Number(number.into()),
    i64 => |number: i64| Self::Number(number.into()),
    Decimal => |number| Self::Number(Number::from_decimal(number)),
    Number => Self::Number,
    &str => |text: &str| Self::String(text.into()),
    String => |text: String| Self::String(text.into()),
    Text => Self::String,
    Vec<Json> => Self::Array,
    Object => Self::Object,
}

impl<T: Into<Json>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<K: Into<Text>, V: Into<Json>> FromIterator<(K, V)> for Json {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self::Object(members.into_iter().collect())
    }
}

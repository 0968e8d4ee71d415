//! JSON that keeps what its sender wrote: the order of keys, every digit, and half a surrogate pair.
//!
//! A `serde_json::Value` sorts keys and rounds numbers, unless features are turned on that would change the host's
//! whole program. So Belay decides on, stores and sends a [`Json`], and offers a `Value` beside it.

mod convert;
mod number;
mod object;
mod parse;
mod text;
mod twin;
mod write;

#[cfg(test)]
mod tests;

use std::ops::{Index, IndexMut};
use std::{fmt, mem};

use rust_decimal::Decimal;

pub(crate) use self::convert::present;
pub use self::number::Number;
pub(crate) use self::number::decimal_text;
pub use self::object::Object;
pub use self::text::Text;
pub(crate) use self::twin::Twin;
pub(crate) use self::write::Form;

/// serde_json's `json!`, for the tests of code that takes a [`Json`].
#[cfg(test)]
macro_rules! json {
    ($($literal:tt)+) => { $crate::base::exact::Json::from(serde_json::json!($($literal)+)) };
}
#[cfg(test)]
pub(crate) use json;

/// The deepest value that is ever written or read: the deepest allowed snapshot inside a template.
pub(crate) const DEPTH_MAX: usize = 384;

/// A JSON value, exactly as it was written apart from white space and escapes.
///
/// ```
/// use belay_core::exact::Json;
///
/// let text = r#"{"sort":{"year":-1,"author":1},"eth":1.000000000000000001}"#;
/// let args: Json = text.parse()?;
/// assert_eq!(args.to_string(), text);
/// assert_eq!(args["sort"]["year"].as_i64(), Some(-1));
/// # Ok::<(), belay_core::Error>(())
/// ```
///
/// Two values are equal whatever the order of their keys. `1.50` equals `1.5`, and `1.0` does not equal `1`.
#[derive(Clone, Default, PartialEq)]
pub enum Json {
    /// `null`.
    #[default]
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number of any length.
    Number(Number),
    /// A string.
    String(Text),
    /// A list.
    Array(Vec<Json>),
    /// Members, in their order.
    Object(Object),
}

impl Json {
    /// Returns an object's member. Any other value has none.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.as_object()?.get(key)
    }

    /// Returns an object's member, to change it.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.as_object_mut()?.get_mut(key)
    }

    /// Moves the value out, and leaves null.
    pub fn take(&mut self) -> Self {
        mem::take(self)
    }

    /// Says whether it is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Says whether it is a string.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::String(_))
    }

    /// Says whether it is a list.
    pub fn is_array(&self) -> bool {
        matches!(self, Self::Array(_))
    }

    /// Says whether it is an object.
    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_))
    }

    /// Returns `true` or `false`, if it is one of them.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(*truth) } else { None }
    }

    /// Returns a number that is written as an integer, if it fits.
    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Number(number) = self { number.as_u64() } else { None }
    }

    /// Returns a number that is written as an integer, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        if let Self::Number(number) = self { number.as_i64() } else { None }
    }

    /// Returns a string as [`Text::as_str`] does.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text.as_str()) } else { None }
    }

    /// Returns the elements of a list.
    pub fn as_array(&self) -> Option<&Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// Returns the elements of a list, to change them.
    pub fn as_array_mut(&mut self) -> Option<&mut Vec<Self>> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// Returns the members of an object.
    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    /// Returns the members of an object, to change them.
    pub fn as_object_mut(&mut self) -> Option<&mut Object> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    /// Says whether it holds an integer that does not fit in 64 bits.
    pub fn has_long_integer(&self) -> bool {
        match self {
            Self::Number(number) => number.is_long_integer(),
            Self::Array(items) => items.iter().any(Self::has_long_integer),
            Self::Object(members) => members.values().any(Self::has_long_integer),
            Self::Null | Self::Bool(_) | Self::String(_) => false,
        }
    }

    /// Says whether a `serde_json::Value` holds all of it, so that its exact form is also its canonical one.
    pub(crate) fn is_plain(&self) -> bool {
        match self {
            Self::Null | Self::Bool(_) => true,
            Self::Number(number) => number.is_plain(),
            Self::String(text) => text.is_well_formed(),
            Self::Array(items) => items.iter().all(Self::is_plain),
            Self::Object(members) => {
                members.is_sorted() && members.iter().all(|(key, member)| key.is_well_formed() && member.is_plain())
            }
        }
    }

    /// Compares two values with numbers compared by value alone, so that `1` is the same as `1.0`.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.compare(b).is_eq(),
            (Self::Array(a), Self::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_same(b)),
            (Self::Object(a), Self::Object(b)) => {
                a.len() == b.len() && a.sorted().zip(b.sorted()).all(|(a, b)| a.0 == b.0 && a.1.is_same(b.1))
            }
            _ => self == other,
        }
    }

    /// Returns a copy in which `respell` has replaced numbers, or `None` if it replaces none.
    pub(crate) fn with_numbers(&self, respell: fn(&Number) -> Option<Number>) -> Option<Self> {
        fn has_any(value: &Json, respell: fn(&Number) -> Option<Number>) -> bool {
            match value {
                Json::Number(number) => respell(number).is_some(),
                Json::Array(items) => items.iter().any(|item| has_any(item, respell)),
                Json::Object(members) => members.values().any(|member| has_any(member, respell)),
                Json::Null | Json::Bool(_) | Json::String(_) => false,
            }
        }
        fn rewrite(value: &Json, respell: fn(&Number) -> Option<Number>) -> Json {
            match value {
                Json::Number(number) => respell(number).map_or_else(|| value.clone(), Json::Number),
                Json::Array(items) => items.iter().map(|item| rewrite(item, respell)).collect(),
                Json::Object(members) => {
                    members.iter().map(|(key, member)| (key.clone(), rewrite(member, respell))).collect()
                }
                Json::Null | Json::Bool(_) | Json::String(_) => value.clone(),
            }
        }
        has_any(self, respell).then(|| rewrite(self, respell))
    }

    /// Reads a number, or text that spells one, exactly. Returns `None` if a decimal cannot hold it.
    pub(crate) fn to_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Number(number) => number.to_decimal(),
            Self::String(text) => decimal_text(text),
            _ => None,
        }
    }

    /// Moves a member out of an object; null if there is none.
    pub(crate) fn take_member(&mut self, key: &str) -> Self {
        self.get_mut(key).map(Self::take).unwrap_or_default()
    }

    /// Names the value's type for a message, without showing the value.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "true or false",
            Self::Number(_) => "a number",
            Self::String(_) => "text",
            Self::Array(_) => "a list",
            Self::Object(_) => "an object",
        }
    }

    /// Drops a value without recursion. An ordinary drop of one that was refused for its depth could overflow the
    /// stack.
    pub(crate) fn drop_iteratively(self) {
        let mut pending = vec![self];
        while let Some(value) = pending.pop() {
            match value {
                Self::Array(items) => pending.extend(items),
                Self::Object(members) => pending.extend(members.into_iter().map(|(_, member)| member)),
                _ => {}
            }
        }
    }
}

/// A member that is not there reads as null.
impl Index<&str> for Json {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&Self::Null)
    }
}

/// A member that is not there is added last. A value that is no object is first replaced by an empty one.
impl IndexMut<&str> for Json {
    fn index_mut(&mut self, key: &str) -> &mut Self {
        match self {
            Self::Object(members) => members.get_or_insert(key, Self::Null),
            other => {
                *other = Self::Object(Object::new());
                other.index_mut(key)
            }
        }
    }
}

/// An element that is not there reads as null.
impl Index<usize> for Json {
    type Output = Self;

    fn index(&self, at: usize) -> &Self {
        self.as_array().and_then(|items| items.get(at)).unwrap_or(&Self::Null)
    }
}

impl PartialEq<str> for Json {
    fn eq(&self, other: &str) -> bool {
        matches!(self, Self::String(text) if text == other)
    }
}

impl PartialEq<&str> for Json {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

impl PartialEq<bool> for Json {
    fn eq(&self, other: &bool) -> bool {
        self.as_bool() == Some(*other)
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

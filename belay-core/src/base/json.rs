//! Canonical JSON, for Belay's own structs and for files such as contracts. Users' data is [`exact`](super::exact).
//!
//! The canonical form is that of Python's `json.dumps(sort_keys=True, ensure_ascii=False)` without
//! white space, not RFC 8785. Nothing here depends on the features that a host turns on in
//! `serde_json`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;

use crate::base::error::{Code, Error};
use crate::base::exact::{DEPTH_MAX, Json, Number};
use crate::base::limits::Bound;

/// Returns the bytes that Belay hashes for `value`: keys sorted by code point, no white space,
/// and floats as Python writes them.
///
/// # Errors
/// If the value is nested more than 384 levels deep.
pub fn canonical_json(value: &Value) -> Result<String, Error> {
    let bound = Bound { name: "none", bytes: usize::MAX, depth: DEPTH_MAX };
    let text = write_bounded(&Sorted::new(value, DEPTH_MAX), bound);
    let text = text.map_err(|excess| Error::new(Code::LimitExceeded, format!("the value is {excess}")))?;
    Ok(String::from_utf8(text).unwrap_or_default())
}

/// Appends `value` in canonical form. A struct must declare its fields in sorted order, and wrap
/// any [`Value`] in [`Sorted`].
pub(crate) fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    let written = value.serialize(&mut serde_json::Serializer::with_formatter(out, CanonicalFormatter));
    debug_assert!(written.is_ok(), "our own types always serialise");
}

pub(crate) fn to_vec(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    write(&mut out, value);
    out
}

/// Writes `value` in canonical form, and stops as soon as it is past `bound`. The error completes
/// the sentence "the value is ...".
pub(crate) fn write_bounded(value: &impl Serialize, bound: Bound) -> Result<Vec<u8>, String> {
    let mut out = BoundedWriter { bytes: Vec::with_capacity(128), max: bound.bytes };
    match value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, CanonicalFormatter)) {
        Ok(()) => Ok(out.bytes),
        Err(error) if error.is_io() => Err(bound.too_large()),
        Err(_) => Err(bound.too_deep()),
    }
}

/// A buffer that fails as soon as more than `max` bytes are written to it.
struct BoundedWriter {
    bytes: Vec<u8>,
    max: usize,
}

impl io::Write for BoundedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() > self.max - self.bytes.len() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Serialises a value with its keys in order, and fails past a depth.
#[derive(Clone, Copy)]
pub(crate) struct Sorted<'a> {
    value: &'a Value,
    depth: usize,
}

impl<'a> Sorted<'a> {
    pub(crate) fn new(value: &'a Value, depth: usize) -> Self {
        Self { value, depth }
    }
}

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inner = || self.depth.checked_sub(1).ok_or_else(|| S::Error::custom("too deep"));
        match self.value {
            Value::Array(items) => {
                let depth = inner()?;
                let mut list = serializer.serialize_seq(Some(items.len()))?;
                for value in items {
                    list.serialize_element(&Self { value, depth })?;
                }
                list.end()
            }
            Value::Object(members) => {
                let depth = inner()?;
                let mut map = serializer.serialize_map(Some(members.len()))?;
                let put = |(key, value): (&String, _)| map.serialize_entry(key, &Self { value, depth });
                // With `preserve_order`, members come in the order of their insertion.
                if members.keys().is_sorted() {
                    members.iter().try_for_each(put)?;
                } else {
                    members.iter().collect::<BTreeMap<_, _>>().into_iter().try_for_each(put)?;
                }
                map.end()
            }
            // With `arbitrary_precision`, a number would keep the spelling that it was parsed from.
            Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(float) => serializer.serialize_f64(float),
                None => number.serialize(serializer),
            },
            scalar => scalar.serialize(serializer),
        }
    }
}

/// JSON that is written out as it stands. Unlike a `RawValue`, it can be made without parsing the text. It
/// must be serialised with this module's functions: any other serialiser would write it as a list of bytes.
#[derive(Clone, Debug)]
pub(crate) struct Verbatim(Arc<[u8]>);

impl Verbatim {
    pub(crate) fn new(json: &[u8]) -> Self {
        Self(json.into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Verbatim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Verbatim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self::new(raw.get().as_bytes()))
    }
}

/// Writes JSON with no white space, and floats as Python does.
struct CanonicalFormatter;

impl Formatter for CanonicalFormatter {
    /// Nothing but a [`Verbatim`] is serialised as bytes.
    fn write_byte_array<W: io::Write + ?Sized>(&mut self, out: &mut W, json: &[u8]) -> io::Result<()> {
        out.write_all(json)
    }

    fn write_f64<W: io::Write + ?Sized>(&mut self, out: &mut W, float: f64) -> io::Result<()> {
        match Number::from_f64(float) {
            Some(number) => write!(out, "{number}"),
            None => self.write_null(out),
        }
    }
}

/// Reads back a value that [`write_bounded`] wrote.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, Error> {
    // serde_json refuses more than 127 levels, and gives a special meaning to keys that start with
    // `$serde_json::private`.
    Json::parse(bytes).map(Json::into_value)
}

/// Says whether JSON text may have one of the object keys that serde_json reserves for itself.
pub(crate) fn has_private_key(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'$', bytes).any(|at| bytes[at..].starts_with(b"$serde_json::private"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_serde_json_would_refuse_or_misread_reads_back() {
        let deep = (0..DEPTH_MAX - 2)
            .fold(json!({ "a\"]": [0.1, -2, null, true], "b": {} }), |inner, _| Value::Array(vec![inner]));
        let private = Value::from_iter([("$serde_json::private::RawValue", "[1]")]);
        for value in [deep, private] {
            assert_eq!(parse(canonical_json(&value).unwrap().as_bytes()).unwrap(), value);
        }
    }

    #[test]
    fn a_bound_admits_its_own_size_and_no_more() {
        let write =
            |bytes, depth| write_bounded(&Sorted::new(&json!([[1]]), depth), Bound { name: "max", bytes, depth });
        assert_eq!(write(5, 2).unwrap(), b"[[1]]");
        assert_eq!(write(4, 2).unwrap_err(), "larger than 4 bytes (`max`)");
        assert_eq!(write(5, 1).unwrap_err(), "nested deeper than 1 levels (`depth_max`)");
    }
}

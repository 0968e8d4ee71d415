//! Canonical JSON, and the few other things that Belay needs from a JSON value.
//!
//! The canonical form is that of Python's `json.dumps(sort_keys=True, ensure_ascii=False)` without
//! white space, not RFC 8785. Nothing here depends on the features that a host turns on in
//! `serde_json`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use crate::base::error::{Code, Error};
use crate::base::limits::Bound;

/// The deepest value that is ever written or read: the deepest allowed snapshot inside a template.
pub(crate) const DEPTH_MAX: usize = 384;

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
        Err(error) if error.is_io() => Err(format!("larger than {} bytes (`{}`)", bound.bytes, bound.name)),
        Err(_) => Err(format!("nested deeper than {} levels (`depth_max`)", bound.depth)),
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

/// For `#[serde(serialize_with)]`. It keeps a few levels of [`DEPTH_MAX`] free for the structs around the value.
pub(crate) fn sorted<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    Sorted::new(value, DEPTH_MAX - 8).serialize(serializer)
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

/// Canonical JSON that is written out as it stands. Unlike a `RawValue`, it can be made without parsing the text. It
/// must be serialised with this module's functions: any other serialiser would write it as a list of bytes.
#[derive(Clone, Debug)]
pub(crate) struct Verbatim(Arc<[u8]>);

impl Verbatim {
    pub(crate) fn new(canonical: &[u8]) -> Self {
        Self(canonical.into())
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
        // serde_json finds the same shortest digits as Python, ties included, which `{:e}` does not.
        let mut shortest = Vec::with_capacity(24);
        CompactFormatter.write_f64(&mut shortest, float.abs())?;
        let shortest = str::from_utf8(&shortest).unwrap_or_default();
        let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let padded = [whole, fraction].concat();
        let digits = padded.trim_matches('0');
        let leading_zeros = padded.len() - padded.trim_start_matches('0').len();
        let exponent = exponent.parse().unwrap_or(0) + whole.len() as i32 - leading_zeros as i32 - 1;

        let sign = if float.is_sign_negative() { "-" } else { "" };
        let width = exponent.unsigned_abs() as usize;
        match (digits.split_at_checked(1), exponent) {
            (None, _) => write!(out, "{sign}0.0"),
            (_, -4..0) => write!(out, "{sign}0.{:0<zeros$}{digits}", "", zeros = width - 1),
            (_, 0..16) => match digits.split_at_checked(width + 1).filter(|(_, fraction)| !fraction.is_empty()) {
                Some((whole, fraction)) => write!(out, "{sign}{whole}.{fraction}"),
                None => write!(out, "{sign}{digits:0<places$}.0", places = width + 1),
            },
            (Some((first, "")), _) => write!(out, "{sign}{first}e{exponent:+03}"),
            (Some((first, rest)), _) => write!(out, "{sign}{first}.{rest}e{exponent:+03}"),
        }
    }
}

/// Reads back a value that [`write_bounded`] wrote.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    // serde_json refuses more than 127 levels, and gives a special meaning to keys that start with
    // `$serde_json::private`. Users' data may have either, so such text goes to `parse_front`. A `RawValue` would not
    // help, since it refuses such a key.
    if !has_private_key(bytes)
        && let Ok(value) = serde_json::from_slice(bytes)
    {
        return Ok(value);
    }
    let mut rest = bytes;
    let value = parse_front(&mut rest, DEPTH_MAX)?;
    if rest.is_empty() { Ok(value) } else { Err(serde_json::Error::custom("text follows the value")) }
}

/// Says whether JSON text may have one of the object keys that serde_json reserves for itself.
pub(crate) fn has_private_key(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'$', bytes).any(|at| bytes[at..].starts_with(b"$serde_json::private"))
}

/// Takes one value off the front of canonical text, and leaves only the scalars to serde_json.
fn parse_front(rest: &mut &[u8], depth: usize) -> Result<Value, serde_json::Error> {
    let broken = || serde_json::Error::custom("not canonical JSON, or too deep");
    let (mut whole, close) = if eat(rest, b'[') {
        (Value::Array(Vec::new()), b']')
    } else if eat(rest, b'{') {
        (Value::Object(Map::new()), b'}')
    } else if rest.first().is_some_and(u8::is_ascii_graphic) {
        let mut scalars = serde_json::Deserializer::from_slice(rest).into_iter();
        let scalar = scalars.next().ok_or_else(broken)??;
        *rest = rest.get(scalars.byte_offset()..).ok_or_else(broken)?;
        return Ok(scalar);
    } else {
        return Err(broken());
    };
    let depth = depth.checked_sub(1).ok_or_else(broken)?;
    let mut first = true;
    while !eat(rest, close) {
        if !first && !eat(rest, b',') {
            return Err(broken());
        }
        first = false;
        match (&mut whole, parse_front(rest, depth)?) {
            (Value::Array(items), item) => items.push(item),
            (Value::Object(members), Value::String(key)) if eat(rest, b':') => {
                members.insert(key, parse_front(rest, depth)?);
            }
            _ => return Err(broken()),
        }
    }
    Ok(whole)
}

/// Takes `byte` off the front of `rest` if it is there, and says whether it was.
fn eat(rest: &mut &[u8], byte: u8) -> bool {
    let Some(after) = rest.strip_prefix(&[byte]) else { return false };
    *rest = after;
    true
}

/// Drops a value without recursion. An ordinary drop of a value that was refused for its depth could overflow the
/// stack.
pub(crate) fn drop_iteratively(value: Value) {
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => pending.extend(members.into_values()),
            _ => {}
        }
    }
}

/// Returns a copy with each whole float, such as `1.0`, written as an integer, or `None` if the value has none.
pub(crate) fn with_plain_integers(value: &Value) -> Option<Value> {
    fn integer(value: &Value) -> Option<i64> {
        value.is_f64().then(|| decimal(value))?.filter(Decimal::is_integer)?.try_into().ok()
    }
    fn has_any(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_any),
            Value::Object(members) => members.values().any(has_any),
            other => integer(other).is_some(),
        }
    }
    fn rewrite(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(rewrite).collect(),
            Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), rewrite(member))).collect(),
            other => integer(other).map_or_else(|| other.clone(), Value::from),
        }
    }
    has_any(value).then(|| rewrite(value))
}

/// Compares two values, with numbers compared numerically: `1` equals `1.0`.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => match (a.is_f64(), b.is_f64()) {
            (true, true) => a.as_f64() == b.as_f64(),
            (false, false) => a == b,
            _ => number(a).is_some_and(|a| Some(a) == number(b)),
        },
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// Reads a number, or text that spells one, exactly. Returns `None` if a decimal cannot hold it.
pub(crate) fn decimal(value: &Value) -> Option<Decimal> {
    match value {
        Value::Number(value) => number(value),
        Value::String(text) => decimal_text(text),
        _ => None,
    }
}

pub(crate) fn decimal_text(text: &str) -> Option<Decimal> {
    let plain = text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    // The length keeps a long run of zeros from costing time or stack.
    if !plain || text.len() > 64 {
        return None;
    }
    Some(Decimal::from_str_exact(text).ok()?.normalize())
}

fn number(number: &Number) -> Option<Decimal> {
    let whole = number.as_i64().map(Decimal::from).or_else(|| number.as_u64().map(Decimal::from));
    whole.or_else(|| decimal_text(&number.as_f64().filter(|_| number.is_f64())?.to_string()))
}

/// Turns a decimal into JSON: an integer where it is one, and otherwise the nearest float.
pub(crate) fn from_decimal(number: Decimal) -> Value {
    serde_json::from_str(&number.normalize().to_string()).unwrap_or_default()
}

/// Names a value's type for a message, without showing the value.
pub(crate) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// Moves a member out of an object; null if there is none.
pub(crate) fn take(object: &mut Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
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
    fn broken_text_does_not_read_back() {
        for text in
            ["", "[", "[1", "[1,]", "[,1]", "[1]]", "[\"a\"1]", "{1:2}", "{\"a\"}", "{\"a\":1]", &"[".repeat(9_999)]
        {
            assert!(parse(text.as_bytes()).is_err(), "{text}");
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

    #[test]
    fn only_plain_digits_spell_a_decimal() {
        assert_eq!(decimal_text("-019.90"), Some(Decimal::new(-199, 1)));
        for text in ["", "-", ".", "-.", "1.2.3", "1e3", "1_000", "1,5", " 1", "+1", "--1", "NaN", &"9".repeat(29)] {
            assert_eq!(decimal_text(text), None, "{text}");
        }
    }
}

//! Writes a value as text with no white space.

use std::fmt;
use std::io::Write as _;

use super::{DEPTH_MAX, Json, Number, Text};
use crate::base::limits::Bound;

/// How a value is spelled.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Form {
    /// As it came. This is what is stored and sent.
    Exact,
    /// With sorted keys and one spelling for each number, so that equal values have equal digests.
    Canonical,
}

enum Excess {
    Size,
    Depth,
}

struct Writer {
    out: Vec<u8>,
    form: Form,
    bytes_max: usize,
}

impl Json {
    /// Returns the value as JSON text. It is the same as `to_string`, in bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        self.write_whole(Form::Exact)
    }

    pub(crate) fn to_canonical(&self) -> Vec<u8> {
        self.write_whole(Form::Canonical)
    }

    /// Writes the value, and stops soon after it is past `bound`. The error completes the sentence "the value is ...".
    pub(crate) fn write_bounded(&self, form: Form, bound: Bound) -> Result<Vec<u8>, String> {
        let mut writer = Writer { out: Vec::with_capacity(128), form, bytes_max: bound.bytes };
        match writer.value(self, bound.depth) {
            Ok(()) => Ok(writer.out),
            Err(Excess::Size) => Err(bound.too_large()),
            Err(Excess::Depth) => Err(bound.too_deep()),
        }
    }

    /// Only a value that was built by hand can be too deep for this, and it is written as null.
    fn write_whole(&self, form: Form) -> Vec<u8> {
        let bound = Bound { name: "none", bytes: usize::MAX, depth: 2 * DEPTH_MAX };
        self.write_bounded(form, bound).unwrap_or_else(|_| b"null".into())
    }
}

impl Writer {
    fn value(&mut self, value: &Json, depth_left: usize) -> Result<(), Excess> {
        match value {
            Json::Null => self.out.extend_from_slice(b"null"),
            Json::Bool(true) => self.out.extend_from_slice(b"true"),
            Json::Bool(false) => self.out.extend_from_slice(b"false"),
            Json::Number(number) if self.form == Form::Canonical => self.number(&number.canonical()),
            Json::Number(number) => self.number(number),
            Json::String(text) => self.string(text)?,
            Json::Array(_) | Json::Object(_) if depth_left == 0 => return Err(Excess::Depth),
            Json::Array(items) => {
                self.out.push(b'[');
                for (at, item) in items.iter().enumerate() {
                    self.comma(at);
                    self.value(item, depth_left - 1)?;
                }
                self.out.push(b']');
            }
            Json::Object(members) if self.form == Form::Canonical => self.object(members.sorted(), depth_left - 1)?,
            Json::Object(members) => self.object(members.iter(), depth_left - 1)?,
        }
        if self.out.len() > self.bytes_max { Err(Excess::Size) } else { Ok(()) }
    }

    fn object<'a>(
        &mut self,
        members: impl Iterator<Item = (&'a Text, &'a Json)>,
        depth_left: usize,
    ) -> Result<(), Excess> {
        self.out.push(b'{');
        for (at, (key, member)) in members.enumerate() {
            self.comma(at);
            self.string(key)?;
            self.out.push(b':');
            self.value(member, depth_left)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn comma(&mut self, position: usize) {
        if position > 0 {
            self.out.push(b',');
        }
    }

    fn number(&mut self, number: &Number) {
        // Writing to a vector cannot fail.
        let _ = match number.as_i64() {
            Some(integer) => serde_json::to_writer(&mut self.out, &integer).map_err(drop),
            None => write!(self.out, "{number}").map_err(drop),
        };
    }

    fn string(&mut self, text: &Text) -> Result<(), Excess> {
        if text.len() > self.bytes_max {
            return Err(Excess::Size);
        }
        let mut from = 0;
        self.out.push(b'"');
        for &(at, unit) in text.halves() {
            self.escaped(&text[from..at]);
            let _ = write!(self.out, "\\u{unit:04x}");
            from = at + char::REPLACEMENT_CHARACTER.len_utf8();
        }
        self.escaped(&text[from..]);
        self.out.push(b'"');
        Ok(())
    }

    fn escaped(&mut self, text: &str) {
        let mut serializer = serde_json::Serializer::with_formatter(&mut self.out, WithoutQuotes);
        let _ = serde::Serializer::serialize_str(&mut serializer, text);
    }
}

/// Has serde_json escape a part of a string.
struct WithoutQuotes;

impl serde_json::ser::Formatter for WithoutQuotes {
    fn begin_string<W: std::io::Write + ?Sized>(&mut self, _: &mut W) -> std::io::Result<()> {
        Ok(())
    }

    fn end_string<W: std::io::Write + ?Sized>(&mut self, _: &mut W) -> std::io::Result<()> {
        Ok(())
    }
}

/// The exact text, with no white space.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.to_vec()).map_err(|_| fmt::Error)?)
    }
}

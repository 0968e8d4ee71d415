//! Reads JSON that anyone may have written, as a stream, into canonical form.
//!
//! serde_json cannot do this: it rounds integers past 64 bits, keeps the last of two equal keys, and
//! puts no bound on a value's size. So this module reads the structure, and leaves only strings and floats to
//! serde_json.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead};

use crate::base::error::{Code, Error};
use crate::base::exact::DEPTH_MAX;
use crate::base::json;

/// An object's members, each value in canonical form.
pub(super) type Members = BTreeMap<String, Vec<u8>>;

/// A streaming JSON reader with a limit on the size of what it holds at one time.
pub(super) struct Scanner<R> {
    input: R,
    /// The current line, from 1, for messages.
    line: u64,
    /// How many bytes may be read between two calls of [`Scanner::reset_byte_count`], white space aside.
    bytes_max: usize,
    /// How many of those bytes have been read.
    bytes: usize,
    /// What the limit is on, for the message.
    unit: &'static str,
}

impl<R: BufRead> Scanner<R> {
    /// Starts on a file, and passes over its byte order mark.
    pub(super) fn open(input: R, unit: &'static str, bytes_max: usize) -> Result<Self, Error> {
        let mut scanner = Self { input, line: 1, bytes_max, bytes: 0, unit };
        for byte in "\u{feff}".bytes() {
            match scanner.buffer()? {
                [0xff | 0xfe | 0, ..] | [_, 0, ..] if byte == 0xef => {
                    return Err(scanner.refuse("this is not UTF-8, and looks like UTF-16; save the file as UTF-8"));
                }
                [next, ..] if *next == byte => scanner.input.consume(1),
                [] if byte == 0xef => return Err(scanner.refuse("the file is empty; get a whole copy")),
                _ if byte == 0xef => break,
                _ => return Err(scanner.unexpected("`{`")),
            }
        }
        Ok(scanner)
    }

    /// Starts a new unit, which may have another `bytes_max` bytes.
    pub(super) fn reset_byte_count(&mut self) {
        self.bytes = 0;
    }

    /// Reads an object, and leaves each member's value to `member`.
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, String) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.list(*b"{}", |scanner| {
            let key = scanner.string()?;
            scanner.expect(b':')?;
            member(scanner, key)
        })
    }

    /// Reads an array, and leaves each item to `item`.
    pub(super) fn array(&mut self, item: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.list(*b"[]", item)
    }

    /// Reads an object that is inside `depth` others.
    pub(super) fn members(&mut self, depth: usize) -> Result<Members, Error> {
        let mut members = Members::new();
        self.object(|scanner, key| {
            if members.contains_key(&key) {
                return Err(scanner.repeated(&key));
            }
            let mut value = Vec::new();
            scanner.value(&mut value, depth + 1)?;
            members.insert(key, value);
            Ok(())
        })?;
        Ok(members)
    }

    /// Appends the next value in canonical form.
    pub(super) fn value(&mut self, out: &mut Vec<u8>, depth: usize) -> Result<(), Error> {
        match self.peek()? {
            Some(b'{' | b'[') if depth >= DEPTH_MAX => {
                return Err(self.over_limit(format_args!("a value is nested deeper than {DEPTH_MAX} levels")));
            }
            Some(b'{') => join(&self.members(depth)?, out),
            Some(b'[') => {
                out.push(b'[');
                let start = out.len();
                self.array(|scanner| {
                    if out.len() > start {
                        out.push(b',');
                    }
                    scanner.value(out, depth + 1)
                })?;
                out.push(b']');
            }
            Some(b'"') => json::write(out, &self.string()?),
            _ => self.word(out)?,
        }
        Ok(())
    }

    /// Checks that only white space is left.
    pub(super) fn end(&mut self) -> Result<(), Error> {
        if self.peek()?.is_some() {
            return Err(self.unexpected("the end of the file"));
        }
        Ok(())
    }

    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.expect(open)?;
        if self.peek()? != Some(close) {
            item(self)?;
            while self.peek()? == Some(b',') {
                self.expect(b',')?;
                item(self)?;
            }
        }
        self.expect(close)
    }

    fn string(&mut self) -> Result<String, Error> {
        self.expect(b'"')?;
        let mut text = vec![b'"'];
        loop {
            self.take_until(&mut text, |bytes| memchr::memchr(b'"', bytes))?;
            let is_escaped = text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
            self.expect(b'"')?;
            text.push(b'"');
            if !is_escaped {
                break;
            }
        }
        serde_json::from_slice(&text).map_err(|_| match str::from_utf8(&text) {
            Ok(_) => self.unexpected("text with no control character and no broken escape"),
            Err(_) => self.refuse("this is not UTF-8; save the file as UTF-8"),
        })
    }

    /// Reads a number, `true`, `false` or `null`. Integers of any length stay exact, as in Python.
    fn word(&mut self, out: &mut Vec<u8>) -> Result<(), Error> {
        let mut word = Vec::new();
        self.take_until(&mut word, |bytes| {
            bytes.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte))
        })?;
        let digits = word.strip_prefix(b"-").unwrap_or(&word);
        match (word.as_slice(), digits) {
            (b"true" | b"false" | b"null", _) => out.extend(word),
            (_, b"0") => out.push(b'0'),
            (_, [b'1'..=b'9', rest @ ..]) if rest.iter().all(u8::is_ascii_digit) => out.extend(word),
            _ => json::write(out, &serde_json::from_slice::<f64>(&word).map_err(|_| self.unexpected("a value"))?),
        }
        Ok(())
    }

    /// Moves bytes to `out`, up to the one that `find` stops at or the end of the file.
    fn take_until(&mut self, out: &mut Vec<u8>, find: fn(&[u8]) -> Option<usize>) -> Result<(), Error> {
        loop {
            let left = self.bytes_max.saturating_sub(self.bytes);
            let buffer = self.buffer()?;
            let found = if buffer.is_empty() { Some(0) } else { find(buffer) };
            let length = found.unwrap_or(buffer.len());
            out.extend_from_slice(&buffer[..length.min(left)]);
            self.consume(length)?;
            if found.is_some() {
                return Ok(());
            }
        }
    }

    fn expect(&mut self, byte: u8) -> Result<(), Error> {
        if self.peek()? == Some(byte) {
            self.consume(1)
        } else {
            Err(self.unexpected(&format!("`{}`", char::from(byte))))
        }
    }

    /// Returns the next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            match self.buffer()?.first().copied() {
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r') => {}
                next => return Ok(next),
            }
            self.input.consume(1);
        }
    }

    fn consume(&mut self, length: usize) -> Result<(), Error> {
        self.input.consume(length);
        self.bytes += length;
        if self.bytes > self.bytes_max {
            return Err(self.over_limit(format_args!("{} is larger than {} bytes", self.unit, self.bytes_max)));
        }
        Ok(())
    }

    fn buffer(&mut self) -> Result<&[u8], Error> {
        self.input.fill_buf().map_err(|error| unreadable("it", &error))
    }

    fn unexpected(&mut self, wanted: &str) -> Error {
        match self.buffer() {
            Ok([]) => self.refuse("the file ends too soon: it was cut off; get a whole copy"),
            _ => self.refuse(format_args!(
                "this is not the JSON that was expected: {wanted} should come next; check that it is the right file"
            )),
        }
    }

    pub(super) fn repeated(&self, key: &str) -> Error {
        let key = brief(key);
        self.refuse(format_args!("the key {key:?} is repeated, so readers could differ on its value; get a fresh copy"))
    }

    pub(super) fn refuse(&self, why: impl fmt::Display) -> Error {
        Error::new(Code::InvalidRequest, format!("line {}: {why}", self.line))
    }

    fn over_limit(&self, what: impl fmt::Display) -> Error {
        Error::new(Code::LimitExceeded, format!("line {}: {what}, which is more than Belay reads", self.line))
    }
}

/// Appends an object in canonical form.
pub(super) fn join(members: &Members, out: &mut Vec<u8>) {
    out.push(b'{');
    for (at, (key, value)) in members.iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        json::write(out, key);
        out.push(b':');
        out.extend_from_slice(value);
    }
    out.push(b'}');
}

/// Cuts a file's text to a length that suits a message.
pub(super) fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

pub(super) fn unreadable(what: impl fmt::Display, error: &io::Error) -> Error {
    Error::new(Code::InvalidRequest, format!("{what} cannot be read ({error}); check the path and its permissions"))
}

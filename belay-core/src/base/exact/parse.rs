//! Reads JSON text, as RFC 8259 has it. serde_json cannot be used for this: it hands over numbers only once they are
//! rounded, and refuses half a surrogate pair.

use std::str::FromStr;

use super::{DEPTH_MAX, Json, Number, Object, Text};
use crate::base::error::{Code, Error};

/// The deepest nesting that other parsers can be relied on to read.
const STRICT_DEPTH_MAX: usize = 127;
/// Keeps arithmetic on exponents from overflowing.
const EXPONENT_DIGITS_MAX: usize = 9;

impl Json {
    /// Parses JSON in UTF-8. Of a repeated key's values, the last counts.
    ///
    /// # Errors
    /// With `invalid_request` if the text is not JSON, is nested more than 384 levels deep, or has an exponent of more
    /// than nine digits. The message quotes nothing of the text.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Parser::run(bytes, DEPTH_MAX, false)
    }

    /// Parses JSON from an untrusted source, and refuses what two programs could understand differently.
    ///
    /// # Errors
    /// As for [`Json::parse`], and also if a key is repeated or the text is nested 128 levels deep.
    pub fn parse_strict(bytes: &[u8]) -> Result<Self, Error> {
        Parser::run(bytes, STRICT_DEPTH_MAX, true)
    }
}

impl FromStr for Json {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_strict(text.as_bytes())
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    refuses_repeats: bool,
}

/// What is wrong at the parser's position.
type Flaw = &'static str;

impl<'a> Parser<'a> {
    fn run(bytes: &'a [u8], depth_max: usize, refuses_repeats: bool) -> Result<Json, Error> {
        let invalid = |flaw: Flaw, at: usize| Error::new(Code::InvalidRequest, format!("{flaw} at byte {at}"));
        let text = str::from_utf8(bytes).map_err(|error| invalid("the text is not UTF-8", error.valid_up_to()))?;
        let mut parser = Self { text, at: 0, refuses_repeats };
        parser.document(depth_max).map_err(|flaw| invalid(flaw, parser.at))
    }

    fn document(&mut self, depth_max: usize) -> Result<Json, Flaw> {
        let value = self.value(depth_max)?;
        self.skip_space();
        if self.peek().is_some() {
            return Err("text follows the value");
        }
        Ok(value)
    }

    fn value(&mut self, depth_left: usize) -> Result<Json, Flaw> {
        self.skip_space();
        match self.peek() {
            Some(b'{' | b'[') if depth_left == 0 => Err("the value is nested too deeply"),
            Some(b'{') => self.object(depth_left - 1),
            Some(b'[') => self.array(depth_left - 1),
            Some(b'"') => self.string().map(Json::String),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat_word("null") => Ok(Json::Null),
            _ if self.eat_word("true") => Ok(Json::Bool(true)),
            _ if self.eat_word("false") => Ok(Json::Bool(false)),
            _ => Err("expected a value"),
        }
    }

    fn object(&mut self, depth_left: usize) -> Result<Json, Flaw> {
        let mut members = Vec::new();
        let mut is_open = self.open(b'}');
        while is_open {
            self.skip_space();
            if self.peek() != Some(b'"') {
                return Err("expected a key in quotes");
            }
            let key = self.string()?;
            self.skip_space();
            if !self.eat(b':') {
                return Err("expected `:`");
            }
            members.push((key, self.value(depth_left)?));
            is_open = self.separator(b'}').ok_or("expected `,` or `}`")?;
        }

        let (object, has_repeats) = Object::from_members(members);
        if has_repeats && self.refuses_repeats {
            return Err("a key is repeated in the object that ends");
        }
        Ok(Json::Object(object))
    }

    fn array(&mut self, depth_left: usize) -> Result<Json, Flaw> {
        let mut items = Vec::new();
        let mut is_open = self.open(b']');
        while is_open {
            items.push(self.value(depth_left)?);
            is_open = self.separator(b']').ok_or("expected `,` or `]`")?;
        }
        Ok(Json::Array(items))
    }

    /// Passes an opening bracket, and says whether anything comes before the closing one.
    fn open(&mut self, closing: u8) -> bool {
        self.at += 1;
        self.skip_space();
        !self.eat(closing)
    }

    /// Passes a comma or the closing bracket, and says whether it was the comma.
    fn separator(&mut self, closing: u8) -> Option<bool> {
        self.skip_space();
        if self.eat(b',') {
            return Some(true);
        }
        self.eat(closing).then_some(false)
    }

    fn string(&mut self) -> Result<Text, Flaw> {
        let mut text = Text::default();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let length = memchr::memchr2(b'"', b'\\', rest.as_bytes()).ok_or("a string has no end")?;
            let plain = &rest[..length];
            // With no early exit, this is checked many bytes at a time.
            if plain.bytes().fold(false, |any, byte| any | (byte < b' ')) {
                return Err("a control character needs an escape in the string");
            }
            text.push_str(plain);
            self.at += length;
            if self.eat(b'"') {
                return Ok(text);
            }
            self.escape(&mut text)?;
        }
    }

    fn escape(&mut self, text: &mut Text) -> Result<(), Flaw> {
        let Some(unit) = self.code_unit() else {
            let character = match self.text.as_bytes().get(self.at + 1) {
                Some(&byte @ (b'"' | b'\\' | b'/')) => byte.into(),
                Some(b'b') => '\u{8}',
                Some(b'f') => '\u{c}',
                Some(b'n') => '\n',
                Some(b'r') => '\r',
                Some(b't') => '\t',
                _ => return Err("an escape is broken"),
            };
            text.push_char(character);
            self.at += 2;
            return Ok(());
        };

        self.at += 6;
        match char::decode_utf16([Some(unit), self.code_unit()].into_iter().flatten()).next() {
            Some(Ok(character)) => {
                text.push_char(character);
                self.at += 6 * (character.len_utf16() - 1);
            }
            _ => text.push_half(unit),
        }
        Ok(())
    }

    /// Returns the value of the `\uXXXX` at the position, if there is one.
    fn code_unit(&self) -> Option<u16> {
        let hex = self.text.get(self.at..self.at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(hex, 16).ok().filter(|_| !hex.starts_with('+'))
    }

    fn number(&mut self) -> Result<Json, Flaw> {
        let start = self.at;
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            if !self.eat(b'+') {
                self.eat(b'-');
            }
            if self.digits()? > EXPONENT_DIGITS_MAX {
                return Err("an exponent has more than nine digits");
            }
        }
        Ok(Json::Number(Number::from_literal(&self.text[start..self.at])))
    }

    /// Passes one or more digits, and counts them.
    fn digits(&mut self) -> Result<usize, Flaw> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err("expected a digit") } else { Ok(count) }
    }

    fn skip_space(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let is_next = self.text[self.at..].starts_with(word);
        if is_next {
            self.at += word.len();
        }
        is_next
    }
}

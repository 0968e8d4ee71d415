//! A JSON string, which unlike a Rust one may hold half of a surrogate pair.

use std::fmt;
use std::ops::Deref;

/// A JSON string. It reads as a `str`, in which U+FFFD stands for any half of a surrogate pair that lacks its other
/// half. JavaScript makes those when it cuts an emoji in two. They are written out again as they came.
#[derive(Clone, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Text {
    text: String,
    #[expect(clippy::box_collection, reason = "nearly no text has any, and the box keeps every value small")]
    halves: Option<Box<Vec<Half>>>,
}

/// A lone surrogate, and the offset of the U+FFFD that stands for it.
pub(super) type Half = (usize, u16);

impl Text {
    /// Returns the text, with U+FFFD for each half of a pair.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Says whether [`Text::as_str`] is all of it.
    pub fn is_well_formed(&self) -> bool {
        self.halves.is_none()
    }

    /// Adds another text to the end.
    pub fn push(&mut self, other: &Self) {
        let shift = self.text.len();
        self.text.push_str(&other.text);
        for (at, unit) in other.halves() {
            self.halves.get_or_insert_default().push((at + shift, *unit));
        }
    }

    pub(super) fn push_str(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub(super) fn push_char(&mut self, character: char) {
        self.text.push(character);
    }

    pub(super) fn push_half(&mut self, unit: u16) {
        self.halves.get_or_insert_default().push((self.text.len(), unit));
        self.text.push(char::REPLACEMENT_CHARACTER);
    }

    pub(super) fn halves(&self) -> &[Half] {
        self.halves.as_deref().map_or(&[], Vec::as_slice)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { text, halves: None }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.text
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.is_well_formed() && self.text == other
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.text, f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

//! Keeps users' text from acting on a terminal.

use std::fmt::{self, Write as _};

/// Displays text with its control, invisible and bidirectional characters written as `\u{..}`, so
/// that it can neither move a terminal's cursor nor reorder what a person reads.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in self.0.chars() {
            let is_invisible = matches!(
                c,
                '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
                    | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e01ef}'
            );
            if c.is_control() || is_invisible {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_reader_cannot_see_is_escaped() {
        assert_eq!(Escaped("é \"日本\" \\").to_string(), "é \"日本\" \\");
        assert_eq!(Escaped("\u{1b}[2J\n\u{202e}\u{ad}\u{e0100}").to_string(), r"\u{1b}[2J\n\u{202e}\u{ad}\u{e0100}");
    }
}

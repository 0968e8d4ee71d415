//! Keeps users' text from acting on a terminal.

use std::fmt::{self, Write as _};

/// Displays text with its control, invisible and bidirectional characters written as `\u{..}`, so
/// that it can neither move a terminal's cursor nor reorder what a person reads.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let unseen = matches!(
                c,
                '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
            );
            if c.is_control() || unseen { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

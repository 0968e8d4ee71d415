//! Keeps text from being markup, in XML and in HTML.

use std::fmt::{self, Display, Write as _};

use belay::Escaped;

/// Text for an element or a quoted attribute. What cannot be seen, or be in XML, is spelled out.
pub(super) struct Text<T>(pub(super) T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, line) in self.0.to_string().split('\n').enumerate() {
            if at > 0 {
                f.write_char('\n')?;
            }
            for c in Escaped(line).to_string().chars() {
                match c {
                    '&' => f.write_str("&amp;"),
                    '<' => f.write_str("&lt;"),
                    '>' => f.write_str("&gt;"),
                    '"' => f.write_str("&quot;"),
                    '\u{fffe}' | '\u{ffff}' => write!(f, "{}", c.escape_default()),
                    _ => f.write_char(c),
                }?;
            }
        }
        Ok(())
    }
}

/// A sentence for the page, in which backticks mark code.
pub(super) struct Prose<'a>(pub(super) &'a str);

impl Display for Prose<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, part) in self.0.split('`').enumerate() {
            if at % 2 == 0 {
                Text(part).fmt(f)?;
            } else {
                write!(f, "<code>{}</code>", Text(part))?;
            }
        }
        Ok(())
    }
}

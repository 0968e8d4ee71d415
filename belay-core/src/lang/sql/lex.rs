//! Splits SQL where the database would, and drops white space and comments.

use std::ops::Range;

use super::Dialect;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum TokenKind {
    /// `:name`
    Parameter,
    /// White space or a comment.
    Blank,
    /// A word, a sign, or anything in quotes, with its quotes.
    Other,
}

/// A token of a statement.
#[derive(Debug)]
pub(super) struct SqlToken<'a> {
    pub(super) kind: TokenKind,
    pub(super) text: &'a str,
    /// How many parentheses are open after it.
    pub(super) depth: usize,
    /// Its offset in the statement, in bytes.
    start: usize,
}

impl SqlToken<'_> {
    pub(super) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

const UNPAIRED: &str = "its parentheses do not pair up; correct them";

pub(super) fn tokens(text: &str, dialect: Dialect) -> Result<Vec<SqlToken<'_>>, &'static str> {
    let mut tokens = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    while start < text.len() {
        let (kind, length) = next(&text[start..], text[..start].ends_with(in_word), dialect)?;
        let text = &text[start..start + length];
        match text {
            "(" => depth += 1,
            ")" => depth = depth.checked_sub(1).ok_or(UNPAIRED)?,
            _ => {}
        }
        if kind != TokenKind::Blank {
            tokens.push(SqlToken { kind, text, depth, start });
        }
        start += length;
    }
    if depth == 0 { Ok(tokens) } else { Err(UNPAIRED) }
}

/// Returns the kind and the length of the token that `rest` starts with.
fn next(rest: &str, after_word: bool, dialect: Dialect) -> Result<(TokenKind, usize), &'static str> {
    const NAME_THEM: &str = "it has a parameter in another form, or a cast with `::`; write `:name` and `CAST(...)`";
    let postgres = dialect == Dialect::Postgres;
    let until = |from: usize, ends: &dyn Fn(char) -> bool| rest[from..].find(ends).map_or(rest.len(), |at| from + at);
    let closed = |from: usize, close: &str| rest[from..].find(close).map(|at| from + at + close.len());
    let length = match rest.as_bytes() {
        [byte, ..] if byte.is_ascii_whitespace() => return Ok((TokenKind::Blank, 1)),
        [b'-', b'-', ..] => return Ok((TokenKind::Blank, until(2, &|c| c == '\n' || (postgres && c == '\r')))),
        [b'/', b'*', ..] => {
            let length = if postgres { nested_comment(rest.as_bytes()) } else { closed(2, "*/") };
            return Ok((TokenKind::Blank, length.ok_or("a comment is not closed; end it with `*/`")?));
        }
        // After a word, the colon is that of a slice such as `list[from:to]`.
        [b':', b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.., ..] if !(postgres && after_word) => {
            return Ok((TokenKind::Parameter, until(1, &|c| !in_word(c))));
        }
        [b':' | b'?' | b'@' | b'$' | b'#', ..] if !postgres => return Err(NAME_THEM),
        [b':', b':', ..] => Some(2),
        [b'$', b'0'..=b'9', ..] => return Err("it has a numbered parameter; write `:name`"),
        [b'$', ..] => {
            let tag = until(1, &|c| c == '$' || !in_word(c));
            if rest[tag..].starts_with('$') { closed(tag + 1, &rest[..=tag]) } else { Some(1) }
        }
        [b'e' | b'E', b'\'', ..] if postgres => escaped_string(rest.as_bytes()),
        // A doubled quote inside quotes is read as two adjacent tokens, which cover the same text.
        [b'\'' | b'"', ..] => closed(1, &rest[..1]),
        [b'`', ..] if !postgres => closed(1, "`"),
        [b'[', ..] if !postgres => closed(1, "]"),
        _ => Some(until(0, &|c| !in_word(c)).max(1)),
    };
    Ok((TokenKind::Other, length.ok_or("a quote is not closed; close it")?))
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}

/// Returns the length of the comment that `bytes` start with, in which other comments may nest.
fn nested_comment(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    let mut open = 1;
    while open > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => {
                open += 1;
                at += 2;
            }
            b"*/" => {
                open -= 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
    Some(at)
}

/// Returns the length of the `E'..'` string that `bytes` start with.
fn escaped_string(bytes: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match bytes.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

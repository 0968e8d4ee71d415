//! Splits an expression into tokens.

/// A token of an expression.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Number(&'a str),
    Text(String),
    /// A word with a leading `$`.
    Root(&'a str),
    /// A dot and the name after it.
    Member(&'a str),
    Word(&'a str),
    Symbol(&'static str),
}

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 16] = ["==", "!=", "<=", ">=", "$(", "<", ">", "(", ")", "[", "]", ",", "+", "-", "*", "/"];

/// Returns each token with the text that spelt it.
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, &str)>, String> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let (token, length) = token(rest, first)?;
        let (spelling, after) = rest.split_at(length);
        let has_hyphen = after.strip_prefix('-').is_some_and(|tail| tail.starts_with(char::is_alphabetic));
        if has_hyphen && let Token::Member(name) = &token {
            return Err(format!(
                "a name cannot hold `-`; write `[\"{name}-...\"]` (version 0.2), or put spaces around a minus"
            ));
        }
        tokens.push((token, spelling));
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn token(rest: &str, first: char) -> Result<(Token<'_>, usize), String> {
    if let Some(symbol) = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
        return Ok((Token::Symbol(symbol), symbol.len()));
    }
    match first {
        '"' | '\'' => quoted(rest, first),
        '0'..='9' => {
            let length = rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len());
            Ok((Token::Number(&rest[..length]), length))
        }
        '$' => {
            let length = 1 + name_length(&rest[1..]);
            Ok((Token::Root(&rest[..length]), length))
        }
        '.' => match name_length(&rest[1..]) {
            0 => Err("a name must follow `.`; for an element of a list write `[0]` (version 0.2)".into()),
            length => Ok((Token::Member(&rest[1..=length]), length + 1)),
        },
        '=' => Err("`=` is no operator; write `==`".into()),
        '&' | '|' | '!' => Err(format!("`{first}` is no operator; write `and`, `or` or `not`")),
        _ => match name_length(rest) {
            0 => Err(format!("{first:?} has no meaning here")),
            length => Ok((Token::Word(&rest[..length]), length)),
        },
    }
}

/// A backslash escapes the quote and itself, and is otherwise kept, so that `'\d+'` is a pattern.
fn quoted(rest: &str, quote: char) -> Result<(Token<'_>, usize), String> {
    let mut text = String::new();
    let mut chars = rest.char_indices().skip(1).peekable();
    while let Some((at, c)) = chars.next() {
        if c == quote {
            return Ok((Token::Text(text), at + 1));
        }
        let escaped = chars.next_if(|&(_, next)| c == '\\' && (next == quote || next == '\\'));
        text.push(escaped.map_or(c, |(_, next)| next));
    }
    Err(format!("the closing {quote} is missing"))
}

fn name_length(text: &str) -> usize {
    if !text.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        return 0;
    }
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// Says whether `text` can follow a dot in a path.
pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

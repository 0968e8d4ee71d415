//! Reads the `Idempotency-Key` header.
//!
//! The IETF's draft makes its value a structured field's string, in quotes. Most clients send the key
//! bare. Both are accepted, and `"k"` is the same key as `k`.

use axum::http::{HeaderMap, StatusCode};

use super::answer::ApiError;

/// Returns the key that a request gives in its header, its body or both.
pub(super) fn key(headers: &HeaderMap, in_body: Option<String>) -> Result<Option<String>, ApiError> {
    let mut lines = headers.get_all("idempotency-key").iter();
    let Some(line) = lines.next() else { return Ok(in_body) };
    // A malformed header is an error, since ignoring it would let a retry act twice.
    let (Some(key), None) = (line.to_str().ok().and_then(parse), lines.next()) else {
        let message = "the `Idempotency-Key` header is unusable; send one key of printable ASCII, such as \"order-1\"";
        return Err(ApiError::invalid(message).with_status(StatusCode::BAD_REQUEST));
    };
    if in_body.is_some_and(|in_body| in_body != key) {
        return Err(ApiError::invalid(
            "the `Idempotency-Key` header and `idempotency_key` differ; send one of the two",
        ));
    }
    Ok(Some(key))
}

fn parse(line: &str) -> Option<String> {
    let key = match line.strip_prefix('"') {
        Some(quoted) => unquote(quoted)?,
        // A proxy joins a header that was sent twice with a comma.
        None if line.contains([',', '"']) => return None,
        None => line.to_owned(),
    };
    (!key.is_empty() && !key.contains(char::is_control)).then_some(key)
}

/// Reads a string of RFC 8941, from after its opening quote. The draft defines no parameters, so any are ignored.
fn unquote(quoted: &str) -> Option<String> {
    let mut key = String::new();
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => key.push(chars.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            other => key.push(other),
        }
    }
    let rest = chars.as_str();
    (rest.is_empty() || (rest.starts_with(';') && !rest.contains(','))).then_some(key)
}

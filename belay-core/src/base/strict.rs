//! JSON from outside, read so that no two programs could understand it differently.

use serde_json::Value;

use crate::base::error::{Code, Error};
use crate::base::exact::Json;

/// An integer with fewer digits always fits.
const DIGITS_MIN: usize = 19;
const SHOWN_MAX: usize = 48;

/// Parses JSON from an untrusted source, and refuses what an ordinary parser would silently change.
///
/// A `Value` sorts keys and rounds fractions. For a call's arguments, use [`Json::parse_strict`] and
/// [`Call::exact`](crate::Call::exact), which keep both.
///
/// ```
/// assert_eq!(belay_core::parse_json(br#"{"cents": 5}"#)?["cents"], 5);
/// assert!(belay_core::parse_json(br#"{"cents": 5, "cents": 500}"#).is_err());
/// # Ok::<(), belay_core::Error>(())
/// ```
///
/// # Errors
/// With `invalid_request` if the text is not UTF-8 JSON, repeats a key, has an integer past 64 bits, is nested 128
/// levels deep, or has the key that `serde_json` reserves for itself. The message quotes nothing of the text.
pub fn parse_json(bytes: &[u8]) -> Result<Value, Error> {
    let invalid = |cause: &str| Error::new(Code::InvalidRequest, cause);
    let exact = Json::parse_strict(bytes)?;
    if oversized_integer(bytes).is_some() {
        return Err(invalid("an integer does not fit in 64 bits and would be rounded"));
    }
    // serde_json would parse the text under this key, and put that in the object's place.
    if memchr::memmem::find(&exact.to_vec(), br#""$serde_json::private::RawValue":"#).is_some() {
        return Err(invalid("a key is reserved"));
    }
    serde_json::from_slice(bytes).map_err(|error| invalid(&error.to_string()))
}

/// Returns the first integer in JSON text that does not fit in 64 bits, and that parsing would therefore round. One of
/// more than 48 characters is cut short, and ends in `...`.
///
/// [`parse_json`] makes this check itself. This function is for a transport whose library does the parsing. It does not
/// check that the text is JSON.
///
/// ```
/// let found = belay_core::oversized_integer(br#"{"id": 18446744073709551616}"#);
/// assert_eq!(found.as_deref(), Some("18446744073709551616"));
/// ```
pub fn oversized_integer(json: &[u8]) -> Option<String> {
    let mut at = 0;
    let mut in_text = false;
    while let Some(byte) = json.get(at) {
        at += match byte {
            b'\\' => 2,
            b'"' => {
                in_text = !in_text;
                1
            }
            b'-' | b'0'..=b'9' if !in_text => {
                let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
                let length = json[at..].iter().take_while(is_part).count();
                let number = str::from_utf8(&json[at..at + length]).ok()?;
                let is_long_integer = length >= DIGITS_MIN && !number.contains(['.', 'e', 'E']);
                if is_long_integer && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
                    let rest = if length > SHOWN_MAX { "..." } else { "" };
                    return Some(format!("{number:.SHOWN_MAX$}{rest}"));
                }
                length
            }
            _ => 1,
        };
    }
    None
}

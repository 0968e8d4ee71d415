//! Finds the integers in a message that parsing would round.
//!
//! Past 64 bits an integer becomes a float, and the server would get another number than the agent
//! sent: another account, say. Only the message's text still shows that.

use serde::Deserialize;
use serde_json::value::RawValue;

/// An integer with fewer digits always fits.
const DIGITS_MIN: usize = 19;
const SHOWN_MAX: usize = 48;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    arguments: &'a RawValue,
}

/// Returns the first such integer in a call's arguments.
pub(crate) fn rounded(message: &[u8]) -> Option<String> {
    let anywhere = first(message)?;
    // A message that repeats a member is not taken apart, and any such integer in it counts.
    serde_json::from_slice::<Message<'_>>(message)
        .map_or(Some(anywhere), |message| first(message.params.arguments.get().as_bytes()))
}

/// Returns the first such integer in any JSON text.
pub(crate) fn first(json: &[u8]) -> Option<String> {
    let (mut at, mut in_text) = (0, false);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_integers_past_64_bits_in_the_arguments_count() {
        for (arguments, found) in [
            ("[18446744073709551615, -9223372036854775808]", None),
            ("[1, 18446744073709551616]", Some("18446744073709551616")),
            ("[-9223372036854775809]", Some("-9223372036854775809")),
            ("[0.18446744073709551616123, 1e30]", None),
            (r#"["\"18446744073709551616"]"#, None),
            (r#"["\\", 18446744073709551616]"#, Some("18446744073709551616")),
        ] {
            let message = format!(r#"{{"other":99999999999999999999999,"params":{{"arguments":{arguments}}}}}"#);
            assert_eq!(rounded(message.as_bytes()).as_deref(), found, "{arguments}");
        }
    }
}

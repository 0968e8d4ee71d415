//! Finds the integers in a message that parsing would round.
//!
//! Past 64 bits an integer becomes a float, and the server would get another number than the agent
//! sent: another account, say. Only the message's text still shows that.

use belay::oversized_integer;
use serde::Deserialize;
use serde_json::value::RawValue;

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

/// Returns the first integer in a call's arguments that parsing would round.
pub(crate) fn rounded(message: &[u8]) -> Option<String> {
    let anywhere = oversized_integer(message)?;
    match serde_json::from_slice::<Message<'_>>(message) {
        Ok(message) => oversized_integer(message.params.arguments.get().as_bytes()),
        // The arguments cannot be singled out, for example because a key is repeated, so the whole message counts.
        Err(_) => Some(anywhere),
    }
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

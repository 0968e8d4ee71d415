//! Tells from a member's name that it holds a secret, or the contents of a file.

use crate::base::exact::Json;

/// The ends of names that usually hold a secret, in lower case and without separators.
const SECRETS: [&str; 16] = [
    "accesskey",
    "apikey",
    "authorization",
    "cardnumber",
    "credential",
    "credentials",
    "cvc",
    "cvv",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "secrets",
    "token",
];
/// The ends of the names of tokens that give access to nothing.
const OTHER_TOKENS: [&str; 7] =
    ["clienttoken", "continuationtoken", "idempotencytoken", "nexttoken", "pagetoken", "paginationtoken", "synctoken"];
/// A shorter `token` is a word or a currency, such as `USDC`.
const TOKEN_BYTES_MIN: usize = 8;
const SCHEME_BYTES_MAX: usize = 32;
/// The names under which a tool for files takes and gives their contents, and the ends of more such names.
const CONTENTS: [&str; 6] = ["base64", "blob", "data", "diff", "patch", "value"];
const CONTENTS_ENDS: [&str; 8] = ["body", "code", "content", "contents", "lines", "str", "string", "text"];

/// Lists a name's letters and digits in lower case, last first. This runs for every key of every call, so it allocates
/// nothing.
fn backwards(name: &str) -> impl Iterator<Item = u8> + Clone {
    name.bytes().rev().filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase())
}

fn ends_with(name: &str, end: &str) -> bool {
    backwards(name).take(end.len()).eq(end.bytes().rev())
}

pub(crate) fn sounds_secret(name: &str) -> bool {
    let last = backwards(name).next();
    let is_end = |end: &&str| end.bytes().next_back() == last && ends_with(name, end);
    SECRETS.iter().any(is_end) && !OTHER_TOKENS.iter().any(is_end)
}

/// Says whether a text is a URL with a password, such as `postgres://ana:hunter2@db/shop`. It runs for every text of
/// every call, so it looks no further than a scheme can be long.
fn is_url_with_password(text: &str) -> bool {
    let Some(colon) = text.bytes().take(SCHEME_BYTES_MAX).position(|byte| byte == b':') else { return false };
    let Some(rest) = text[colon..].strip_prefix("://") else { return false };
    let authority = rest.split(['/', '?', '#', ' ', '\n']).next().unwrap_or_default();
    let password = authority.rsplit_once('@').and_then(|(user, _)| user.split_once(':'));
    password.is_some_and(|(_, password)| !password.is_empty())
}

/// Says whether a member is a secret by its name, or is a URL with a password. A flag such as `has_password` is none.
pub(crate) fn is_secret(name: &str, value: &Json) -> bool {
    match value {
        Json::String(text) if is_url_with_password(text) => true,
        _ if !sounds_secret(name) => false,
        Json::String(text) if ends_with(name, "token") => text.len() >= TOKEN_BYTES_MIN,
        Json::String(text) => !text.is_empty(),
        // Such a token is counted, or is a thing with fields of its own.
        Json::Number(_) | Json::Object(_) | Json::Array(_) => !ends_with(name, "token"),
        Json::Null | Json::Bool(_) => false,
    }
}

pub(crate) fn holds_contents(name: &str) -> bool {
    CONTENTS.iter().any(|known| backwards(name).eq(known.bytes().rev()))
        || CONTENTS_ENDS.iter().any(|end| ends_with(name, end))
}

/// Says whether a name stands for contents even in a call that nothing is known of.
pub(crate) fn always_holds_contents(name: &str) -> bool {
    ends_with(name, "content") || ends_with(name, "contents")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::exact::json;

    #[test]
    fn a_secret_is_known_by_the_end_of_its_name_however_that_is_spelled() {
        for name in ["password", "newPassword", "DB_PASSWORD", "x-api-key", "client_secret", "refreshToken"] {
            assert!(is_secret(name, &json!("correct horse")), "{name}");
        }
        for name in ["key", "password_hint", "nextPageToken", "idempotency_token", "tokens", "secretary", ""] {
            assert!(!is_secret(name, &json!("correct horse")), "{name}");
        }
    }

    #[test]
    fn a_url_is_a_secret_only_with_a_password() {
        for url in ["postgres://ana:hunter2@db/shop", "redis://:hunter2@cache:6379", "https://ana:p@ss@example.org"] {
            assert!(is_secret("url", &json!(url)), "{url}");
        }
        for text in ["https://example.org:8443/a:b@c", "ssh://git@example.org:22", "mailto:ana@example.org", "é:"] {
            assert!(!is_secret("url", &json!(text)), "{text}");
        }
    }

    #[test]
    fn flags_counts_and_symbols_are_no_secrets() {
        for (name, value) in [("has_password", json!(true)), ("token", json!("USDC")), ("max_token", json!(4096))] {
            assert!(!is_secret(name, &value), "{name}");
        }
        assert!(is_secret("cvv", &json!(123)));
    }
}

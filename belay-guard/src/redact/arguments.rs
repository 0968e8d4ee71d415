//! Finds the credentials in a command line or a URL.

use percent_encoding::percent_decode_str;
use url::Url;

use super::DISTINCTIVE_BYTES;
use super::names::{holds_credential, takes_credential};

/// Finds the credentials on a command line: after a flag such as `--token`, and in URLs.
pub(crate) fn in_arguments(arguments: &[String]) -> Vec<String> {
    let mut secrets = Vec::new();
    for (at, argument) in arguments.iter().enumerate() {
        let follows_flag = at > 0 && takes_credential(&arguments[at - 1]) && argument.len() >= DISTINCTIVE_BYTES;
        let inline = argument.split_once('=');
        let named = inline.filter(|(name, _)| holds_credential(name)).map(|(_, value)| value);
        for value in named.into_iter().chain(follows_flag.then_some(argument.as_str())) {
            // A server may echo only the token of `--header "Authorization: Bearer TOKEN"`.
            let token = value.rsplit([' ', ':']).next().filter(|token| token.len() >= DISTINCTIVE_BYTES);
            secrets.extend(token.into_iter().chain([value]).map(String::from));
        }
        secrets.extend(inline.map(|(_, value)| value).into_iter().chain([argument.as_str()]).flat_map(in_url));
    }
    secrets
}

/// Finds the password and the secret query parameters of a URL.
pub(crate) fn in_url(text: &str) -> Vec<String> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let in_query = url.query_pairs().filter(|(name, _)| holds_credential(name)).map(|(_, value)| value.into());
    let decoded = url.password().map(|password| percent_decode_str(password).decode_utf8_lossy().into());
    in_query.chain(url.password().map(String::from)).chain(decoded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::redact::Redactor;

    #[test]
    fn the_credentials_on_a_command_line_are_found_and_nothing_else() {
        let line = "--token|hush-1|--api-key=hush-2|-H|Authorization: Bearer hush-3|--db=pg://me:hush%2D4@db/x|\
                    https://a.test/?page=first-page&key=hush-5|--mode|verbose";
        let redactor = Redactor::new(in_arguments(&Vec::from_iter(line.split('|').map(String::from))));
        assert_eq!(redactor.text("hush-1 hush-2 hush-3 hush-4 hush-5"), ["[redacted]"; 5].join(" "));
        assert_eq!(redactor.text("first-page verbose"), "first-page verbose");
    }
}

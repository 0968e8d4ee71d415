//! The token that a client needs when the proxy serves HTTP.

use std::fmt;
use std::str::FromStr;

use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use belay::{Code, Error};
use subtle::ConstantTimeEq as _;

const RANDOM_BYTES: usize = 32;
const LENGTHS: std::ops::RangeInclusive<usize> = 32..=256;

/// The secret that a client of [`Proxy::serve_http_with_token`](crate::Proxy::serve_http_with_token) must show.
///
/// Make one with [`Token::random`], or parse one that has 32 to 256 of `A-Za-z0-9-._~`. `Debug` does not show it.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Makes a token of 256 random bits.
    ///
    /// # Errors
    /// If the system gives no random numbers.
    pub fn random() -> Result<Self, Error> {
        let mut bytes = [0; RANDOM_BYTES];
        getrandom::fill(&mut bytes).map_err(|error| {
            Error::new(Code::InvalidRequest, format!("the system gives no random numbers ({error}); supply a token"))
        })?;
        Ok(Self(BASE64_URL_SAFE_NO_PAD.encode(bytes)))
    }

    /// Returns the secret, to hand to a client. It needs no escaping in a URL or a header.
    pub fn secret(&self) -> &str {
        &self.0
    }

    pub(super) fn is_in(&self, request: &Request) -> bool {
        let header = request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
        let in_header =
            header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let in_query =
            request.uri().query().and_then(|query| query.split('&').find_map(|it| it.strip_prefix("token=")));
        in_header.into_iter().chain(in_query).any(|given| given.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c));
        if is_plain && LENGTHS.contains(&text.len()) {
            return Ok(Self(text.to_owned()));
        }
        let message = "the token is unusable; use 32 to 256 random characters of `A-Za-z0-9-._~`, as `openssl rand -hex 32` gives";
        Err(Error::new(Code::InvalidRequest, message))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

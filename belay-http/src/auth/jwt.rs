//! Checks a JSON Web Token's signature and claims.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use belay::{Code, Error, Principal};
use jsonwebtoken::crypto::{CryptoProvider, rust_crypto};
use jsonwebtoken::{Algorithm, Validation};
use serde::Deserialize;

use super::keys::{KeyFile, Keys};

const TOKEN_BYTES_MAX: usize = 8_192;
const AUDIENCE_CHARS_MAX: usize = 255;
const LEEWAY_MAX: Duration = Duration::from_secs(300);
pub(super) const LIFETIME: Duration = Duration::from_secs(86_400);

/// Checks JSON Web Tokens of one issuer, for one audience. Cheap to clone.
///
/// ```no_run
/// let auth = belay_http::Auth::builder("https://id.example.org", "belay", "jwks.json").algorithms(["RS256"]).build()?;
/// # Ok::<(), belay::Error>(())
/// ```
#[derive(Clone)]
pub struct Auth(Arc<Inner>);

struct Inner {
    claims: Expected,
    keys: Keys,
}

/// Collects the settings of an [`Auth`].
#[derive(Debug)]
#[must_use]
pub struct AuthBuilder {
    claims: Expected,
    path: PathBuf,
    key_id: Option<String>,
    algorithms: Vec<String>,
}

/// What a token's claims are checked against.
#[derive(Debug)]
struct Expected {
    issuer: String,
    audience: String,
    leeway: Duration,
    lifetime: Duration,
}

/// Times are numbers that may have a fraction (RFC 7519).
#[derive(Deserialize)]
struct Claims {
    iss: String,
    aud: Audience,
    sub: String,
    exp: f64,
    iat: f64,
    nbf: Option<f64>,
    #[serde(default)]
    roles: Vec<String>,
    #[serde(default)]
    scope: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

impl Auth {
    /// Trusts the keys in a file: a JWKS, or one public key in PEM. The file is read again within five
    /// seconds of a change.
    pub fn builder(issuer: impl Into<String>, audience: impl Into<String>, keys: impl Into<PathBuf>) -> AuthBuilder {
        AuthBuilder {
            claims: Expected::new(issuer, audience),
            path: keys.into(),
            key_id: None,
            algorithms: vec!["EdDSA".into()],
        }
    }

    /// Trusts `keys`, with the default leeway and lifetime.
    pub(super) fn with_keys(issuer: &str, audience: &str, keys: Keys) -> Self {
        Self(Arc::new(Inner { claims: Expected::new(issuer, audience), keys }))
    }

    /// Reads the key file now.
    ///
    /// # Errors
    /// If it cannot be read or is broken. The keys then stay as they were.
    pub fn reload(&self) -> Result<(), Error> {
        self.0.keys.reload()
    }

    /// Says who sent a request.
    ///
    /// # Errors
    /// `authentication_failed`, with one message for every cause. The cause is logged as `belay.unauthenticated`.
    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Principal, Error> {
        bearer(headers).and_then(|token| self.check(token)).map_err(|reason| {
            tracing::info!(target: "belay", reason, "belay.unauthenticated");
            unauthenticated()
        })
    }

    fn check(&self, token: &str) -> Result<Principal, &'static str> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| "the token is malformed")?;
        let keys = self.0.keys.current();
        let (algorithm, key) = header.kid.and_then(|id| keys.get(&id)).ok_or("the key id is missing or unknown")?;
        if header.alg != *algorithm || header.crit.is_some() {
            return Err("the algorithm is not that of the key, or the header has `crit`");
        }
        // The library checks only the signature. The claims are checked below, all against one reading of the clock.
        let mut signature_only = Validation::new(*algorithm);
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        let token = jsonwebtoken::decode::<Claims>(token, key, &signature_only)
            .map_err(|_| "the signature is wrong, or a claim is missing or of the wrong type")?;
        self.0.claims.check(token.claims, now())
    }
}

impl Expected {
    fn new(issuer: impl Into<String>, audience: impl Into<String>) -> Self {
        Self { issuer: issuer.into(), audience: audience.into(), leeway: Duration::ZERO, lifetime: LIFETIME }
    }

    fn check(&self, claims: Claims, now: Duration) -> Result<Principal, &'static str> {
        let now = now.as_secs_f64();
        let leeway = self.leeway.as_secs_f64();
        let is_for_us = match &claims.aud {
            Audience::One(audience) => *audience == self.audience,
            Audience::Several(audiences) => audiences.contains(&self.audience),
        };
        if claims.iss != self.issuer {
            return Err("the issuer is another");
        }
        if !is_for_us {
            return Err("the audience is another");
        }
        if claims.exp <= now - leeway {
            return Err("the token has expired");
        }
        if claims.iat.max(claims.nbf.unwrap_or_default()) > now + leeway {
            return Err("the token is not valid yet");
        }
        if claims.exp - claims.iat > self.lifetime.as_secs_f64() {
            return Err("the token's lifetime is too long");
        }
        Principal::issued(claims.iss, claims.sub)
            .and_then(|caller| caller.with_roles(claims.roles))
            .and_then(|caller| caller.with_scopes(claims.scope.split(' ').filter(|scope| !scope.is_empty())))
            .map_err(|_| "the subject, a role or a scope is unusable")
    }
}

impl AuthBuilder {
    /// Replaces the algorithms that are accepted, by default only `EdDSA`. Keys for others are ignored.
    pub fn algorithms(self, algorithms: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { algorithms: algorithms.into_iter().map(Into::into).collect(), ..self }
    }

    /// Gives the `kid` of the key in a PEM file, which has no id of its own.
    pub fn key_id(self, id: impl Into<String>) -> Self {
        Self { key_id: Some(id.into()), ..self }
    }

    /// Allows for an issuer's clock that is off, by up to five minutes. By default there is none.
    pub fn leeway(mut self, leeway: Duration) -> Self {
        self.claims.leeway = leeway;
        self
    }

    /// Refuses tokens that were issued for longer than this, by default a day.
    pub fn lifetime_max(mut self, lifetime: Duration) -> Self {
        self.claims.lifetime = lifetime;
        self
    }

    /// Reads the keys.
    ///
    /// # Errors
    /// If a setting is out of range, or the file cannot be read, is broken, or has no usable key.
    pub fn build(self) -> Result<Auth, Error> {
        let Self { claims, path, key_id, algorithms } = self;
        // Checks that a principal could have this issuer.
        Principal::issued(&claims.issuer, "a")?;
        if !(1..=AUDIENCE_CHARS_MAX).contains(&claims.audience.chars().count()) {
            return Err(invalid(format!("the audience is unusable; give 1 to {AUDIENCE_CHARS_MAX} characters")));
        }
        if claims.leeway > LEEWAY_MAX || claims.lifetime.is_zero() {
            return Err(invalid("the leeway is over 300 seconds, or the lifetime is 0; correct it"));
        }
        let unknown = |name: &str| invalid(format!("{name:?} is no algorithm; use one such as EdDSA, ES256 or RS256"));
        let algorithms = algorithms.iter().map(|name| name.parse::<Algorithm>().map_err(|_| unknown(name)));
        let algorithms = algorithms.collect::<Result<_, _>>()?;
        choose_provider();
        Ok(Auth(Arc::new(Inner { claims, keys: Keys::watch(KeyFile { path, key_id, algorithms })? })))
    }
}

/// jsonwebtoken panics in a program that has both its backends and has chosen neither.
pub(super) fn choose_provider() {
    if CryptoProvider::try_get_default().is_none() {
        let _ = rust_crypto::DEFAULT_PROVIDER.install_default();
    }
}

pub(crate) fn bearer(headers: &HeaderMap) -> Result<&str, &'static str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or("there is no `Authorization` header")?;
    let parts = value.to_str().ok().and_then(|value| value.split_once(' ')).filter(|_| values.next().is_none());
    let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    token
        .filter(|token| (1..=TOKEN_BYTES_MAX).contains(&token.len()) && token.trim() == *token)
        .ok_or("the header is not one `Bearer` token of at most 8,192 bytes")
}

pub(crate) fn unauthenticated() -> Error {
    Error::new(Code::AuthenticationFailed, "the request has no valid token; send one as `Authorization: Bearer TOKEN`")
}

pub(super) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, message)
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Auth").field(&self.0.claims).finish()
    }
}

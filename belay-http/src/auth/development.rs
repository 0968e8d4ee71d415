//! Tokens for trying the service out, where there is no issuer yet.

use std::time::Duration;

use belay::{Error, Principal, SigningKey, json};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};

use super::jwt::{Auth, LIFETIME, choose_provider, invalid, now};
use super::keys::Keys;

/// The issuer, the audience and the key's id.
const NAME: &str = "belay-dev";

impl Auth {
    /// Trusts the [development tokens](development_token) of one key. Their issuer is `belay-dev`.
    pub fn development(key: &SigningKey) -> Self {
        choose_provider();
        let key = DecodingKey::from_ed_der(&key.public_key().to_bytes());
        let keys = Keys::fixed([(NAME.into(), (Algorithm::EdDSA, key))].into());
        Self::with_keys(NAME, NAME, keys)
    }
}

/// Signs a token with the subject, roles and scopes of `caller`, for [`Auth::development`].
///
/// # Errors
/// If the subject has white space, or the lifetime is not a second to a day.
pub fn development_token(key: &SigningKey, caller: &Principal, lifetime: Duration) -> Result<String, Error> {
    Principal::issued(NAME, caller.subject())?;
    if !(Duration::from_secs(1)..=LIFETIME).contains(&lifetime) {
        return Err(invalid("a development token lasts a second to a day; ask for a lifetime in that range"));
    }
    choose_provider();
    let header = Header { kid: Some(NAME.into()), ..Header::new(Algorithm::EdDSA) };
    let issued = now().as_secs();
    let claims = json!({
        "iss": NAME,
        "aud": NAME,
        "sub": caller.subject(),
        "iat": issued,
        "exp": issued + lifetime.as_secs(),
        "roles": caller.roles(),
        "scope": caller.scopes().join(" "),
    });
    EncodingKey::from_ed_pem(key.to_pem()?.as_ref())
        .and_then(|key| jsonwebtoken::encode(&header, &claims, &key))
        .map_err(|error| invalid(format!("the key cannot sign ({error}); make a new one")))
}

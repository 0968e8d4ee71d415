//! The keys that tokens are checked against, and the file that they come from.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use belay::{Code, Error, Value};
use jsonwebtoken::crypto::CryptoProvider;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use serde::Deserialize as _;
use tokio::time::Instant;

const FILE_BYTES_MAX: usize = 1 << 20;
const KEY_ID_CHARS_MAX: usize = 128;
const SECRET_BYTES_MIN: usize = 32;
/// 2,048 bits. A key in DER is measured with its exponent, which adds too few bytes for a common smaller size to pass.
const MODULUS_BYTES_MIN: usize = 256;
const FRESH_FOR: Duration = Duration::from_secs(5);

pub(super) type KeysById = HashMap<String, (Algorithm, DecodingKey)>;

pub(super) struct Keys {
    current: RwLock<Arc<KeysById>>,
    /// The file that the keys come from, and when it was last read.
    file: Option<Mutex<(KeyFile, Instant)>>,
}

pub(super) struct KeyFile {
    pub(super) path: PathBuf,
    pub(super) key_id: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
}

impl Keys {
    pub(super) fn fixed(keys: KeysById) -> Self {
        Self { current: Arc::new(keys).into(), file: None }
    }

    pub(super) fn watch(file: KeyFile) -> Result<Self, Error> {
        let keys = file.read()?;
        if keys.is_empty() {
            return Err(file.error(format!(
                "it has no signing key for {:?}; add one, or name its algorithm in `algorithms`",
                file.algorithms
            )));
        }
        Ok(Self { file: Some((file, Instant::now()).into()), ..Self::fixed(keys) })
    }

    /// Returns the keys. If they are over five seconds old, one request reloads the file while the others use the old
    /// keys.
    pub(super) fn current(&self) -> Arc<KeysById> {
        if let Some(Ok(mut file)) = self.file.as_ref().map(Mutex::try_lock)
            && file.1.elapsed() >= FRESH_FOR
            && let Err(error) = self.replace(&mut file)
        {
            tracing::warn!(target: "belay", %error, "the keys for tokens stay as they were");
        }
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn reload(&self) -> Result<(), Error> {
        let Some(file) = &self.file else { return Ok(()) };
        self.replace(&mut file.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reloads the file. An empty set of keys is accepted here, since that is how the last key is revoked.
    fn replace(&self, (file, read_at): &mut (KeyFile, Instant)) -> Result<(), Error> {
        *read_at = Instant::now();
        let keys = file.read()?.into();
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = keys;
        Ok(())
    }
}

impl KeyFile {
    fn error(&self, cause: String) -> Error {
        Error::new(Code::InvalidRequest, format!("{}: {cause}", self.path.display()))
    }

    fn read(&self) -> Result<KeysById, Error> {
        // Reading a pipe could block forever.
        if self.path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(self.error("it is not a plain file; check the path".into()));
        }
        let parsed = match belay::read_text(&self.path, FILE_BYTES_MAX)?.trim() {
            text if text.starts_with('{') => self.jwks(text),
            text if text.contains("-----BEGIN") => self.pem(text),
            _ => Err("it is neither a JWKS nor PEM; save it as one of those".into()),
        };
        parsed.map_err(|cause| self.error(cause))
    }

    fn pem(&self, text: &str) -> Result<KeysById, String> {
        if text.contains("PRIVATE KEY") || text.matches("-----BEGIN").count() > 1 {
            return Err("it has a private key, or several keys; give one public key, or a JWKS".into());
        }
        let id = self.key_id.clone().ok_or("a key in PEM has no id; give the tokens' `kid` as `key_id`")?;
        let parsers = [DecodingKey::from_ed_pem, DecodingKey::from_ec_pem, DecodingKey::from_rsa_pem];
        let key = parsers.iter().find_map(|parse| parse(text.as_bytes()).ok());
        let key = key.ok_or("it has no Ed25519, elliptic-curve or RSA public key; export that again")?;
        check_strength(&key)?;
        let mut keys = KeysById::new();
        if let Some(algorithm) = self.sole_algorithm(&key)? {
            keys.insert(id, (algorithm, key));
        }
        Ok(keys)
    }

    fn jwks(&self, text: &str) -> Result<KeysById, String> {
        let set = belay::parse_json(text.as_bytes()).map_err(|cause| format!("{cause}; it must be plain JSON"))?;
        let written = set["keys"].as_array().ok_or("it has no list `keys`; write the set as {\"keys\": [...]}")?;
        let mut keys = KeysById::new();
        for (at, jwk) in written.iter().enumerate() {
            let Some(key) = self.jwk(jwk).map_err(|cause| format!("keys[{at}]: {cause}"))? else { continue };
            let id = jwk["kid"].as_str().filter(|id| (1..=KEY_ID_CHARS_MAX).contains(&id.chars().count()));
            if id.is_none_or(|id| keys.insert(id.into(), key).is_some()) {
                return Err(format!("keys[{at}]: give it a `kid` of its own, of 1 to {KEY_ID_CHARS_MAX} characters"));
            }
        }
        Ok(keys)
    }

    /// Parses one key. Returns `None` for a key of another use or algorithm, since issuers publish those in the same
    /// set.
    fn jwk(&self, jwk: &Value) -> Result<Option<(Algorithm, DecodingKey)>, String> {
        let by_curve = [("Ed25519", "EdDSA"), ("P-256", "ES256"), ("P-384", "ES384")];
        let implied = by_curve.iter().find(|(curve, _)| jwk["crv"] == *curve).map(|(_, algorithm)| *algorithm);
        let named = jwk["alg"].as_str().or(implied).map(|name| name.parse::<Algorithm>().ok());
        let is_unwanted = named.is_some_and(|named| named.is_none_or(|named| !self.algorithms.contains(&named)));
        let is_other_curve = jwk["crv"].is_string() && implied.is_none();
        let is_for_other_use = jwk["use"].as_str().is_some_and(|used| used != "sig")
            || jwk["key_ops"].as_array().is_some_and(|uses| !uses.contains(&"verify".into()));
        if is_unwanted || is_other_curve || is_for_other_use {
            return Ok(None);
        }
        let key = jsonwebtoken::jwk::Jwk::deserialize(jwk).ok().and_then(|jwk| DecodingKey::from_jwk(&jwk).ok());
        let key = key.ok_or("it is no usable key; fetch the set again")?;
        let algorithm = match named.flatten() {
            Some(named) => Some(named),
            None => self.sole_algorithm(&key)?,
        };
        let Some(algorithm) = algorithm else { return Ok(None) };
        if !fits(algorithm, &key) {
            return Err(format!("it is no key for {algorithm:?}; correct its `alg`"));
        }
        check_strength(&key)?;
        Ok(Some((algorithm, key)))
    }

    /// Finds the accepted algorithm that fits a key. Each key is tied to one, so that a token's `alg` cannot choose
    /// another.
    fn sole_algorithm(&self, key: &DecodingKey) -> Result<Option<Algorithm>, String> {
        match self.algorithms.iter().filter(|algorithm| fits(**algorithm, key)).collect::<Vec<_>>().as_slice() {
            several @ [_, _, ..] => Err(format!("the key could be for any of {several:?}; accept only one of those")),
            found => Ok(found.first().copied().copied()),
        }
    }
}

fn fits(algorithm: Algorithm, key: &DecodingKey) -> bool {
    CryptoProvider::try_get_default().is_some_and(|provider| (provider.verifier_factory)(&algorithm, key).is_ok())
}

fn check_strength(key: &DecodingKey) -> Result<(), String> {
    let (DecodingKeyKind::SecretOrDer(bytes) | DecodingKeyKind::RsaModulusExponent { n: bytes, .. }) = key.kind();
    match key.family() {
        AlgorithmFamily::Hmac if bytes.len() < SECRET_BYTES_MIN => {
            Err(format!("its secret could be guessed; use at least {SECRET_BYTES_MIN} random bytes"))
        }
        AlgorithmFamily::Rsa if bytes.len() < MODULUS_BYTES_MIN => {
            Err("it is too short; use RSA of 2,048 bits or more".into())
        }
        _ => Ok(()),
    }
}

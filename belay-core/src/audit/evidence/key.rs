//! Ed25519 keys, and how they are spelled in files. No error quotes what it was given.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey as _, DecodePublicKey as _, EncodePrivateKey as _, KeypairBytes};
use ed25519_dalek::{Signature, Signer as _, VerifyingKey};
use serde::{Serialize, Serializer};

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};

/// The secret key that signs bundles and checkpoints. `Debug` shows only its public half.
#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

/// The key that checks a signature. It is written as 64 hex digits, and also parses from PEM.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct PublicKey([u8; 32]);

impl SigningKey {
    /// Makes a key from bytes that must be random and secret.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(&seed))
    }

    /// Reads a key in PKCS#8 PEM, as [`SigningKey::to_pem`] and `openssl genpkey` write it.
    ///
    /// # Errors
    /// If the text is anything else, or the key is encrypted or not Ed25519.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        ed25519_dalek::SigningKey::from_pkcs8_pem(&trim(text)).map(Self).map_err(|_| {
            let message = if text.contains("ENCRYPTED PRIVATE KEY") {
                "this key is encrypted; write it without a passphrase with `openssl pkey`"
            } else if text.parse::<PublicKey>().is_ok() {
                "this looks like a public key; signing takes the private one"
            } else {
                "this is not an Ed25519 private key in PKCS#8 PEM; make one with `belay keygen`"
            };
            Error::new(Code::InvalidRequest, message)
        })
    }

    /// Returns the secret key in PKCS#8 PEM. The text is wiped when it is dropped.
    ///
    /// # Errors
    /// If the encoder fails, which no key is known to cause.
    pub fn to_pem(&self) -> Result<impl AsRef<[u8]> + use<>, Error> {
        // Version 1, without the public key: OpenSSL 3.0 cannot read version 2.
        let pem = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None }.to_pkcs8_pem(LineEnding::LF);
        pem.map_err(|error| Error::new(Code::InvalidRequest, format!("the key cannot be encoded ({error})")))
    }

    /// Returns the half to give to those who verify.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Returns the signature in hex.
    pub(super) fn sign(&self, message: &[u8]) -> String {
        let signature = self.0.sign(message);
        format!("{}{}", Digest::from_bytes(*signature.r_bytes()), Digest::from_bytes(*signature.s_bytes()))
    }
}

/// Checks a file's `public_key` and `signature`, and says what is wrong with them. Without a trusted key, the signature
/// is checked against the key that the file itself names.
pub(super) fn check(message: &[u8], named: &str, signature: &str, trusted: Option<PublicKey>) -> Result<(), String> {
    let named = lower_hex(named).map(PublicKey).ok_or("`public_key` is not 64 lower-case hex digits")?;
    if let Some(trusted) = trusted.filter(|trusted| *trusted != named) {
        return Err(format!("it names the key {named}, and the trusted key is {trusted}"));
    }
    let halves = signature.split_at_checked(64).and_then(|(r, s)| lower_hex(r).zip(lower_hex(s)));
    let (r, s) = halves.ok_or("`signature` is not 128 lower-case hex digits")?;
    VerifyingKey::from_bytes(&named.0)
        .and_then(|key| key.verify_strict(message, &Signature::from_components(r, s)))
        .map_err(|_| {
            "the signature does not fit: the file was changed after signing, or this key did not sign it".into()
        })
}

/// Reads 32 bytes in lower-case hex. Upper case is refused, or a signed file could be changed and still verify.
fn lower_hex(text: &str) -> Option<[u8; 32]> {
    Digest::from_hex(text).filter(|digest| digest.hex() == text.as_bytes()).map(|digest| *digest.as_bytes())
}

/// Removes the indentation and the trailing spaces that a pasted key may have. Text that has none is borrowed, so that
/// no further copy of a secret is left in memory.
fn trim(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.lines().all(|line| line.trim() == line) {
        text.into()
    } else {
        Vec::from_iter(text.lines().map(str::trim)).join("\n").into()
    }
}

impl PublicKey {
    /// Returns the 32 bytes of RFC 8032.
    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let key = match Digest::from_hex(&trim(text)) {
            Some(bytes) => VerifyingKey::from_bytes(bytes.as_bytes()).ok(),
            None => VerifyingKey::from_public_key_pem(&trim(text)).ok(),
        };
        key.map(|key| Self(key.to_bytes())).ok_or_else(|| {
            let message = if text.contains("PRIVATE KEY") {
                "this is a private key; verifying takes the public one, from the `.pub` file"
            } else {
                "this is not an Ed25519 public key; give its 64 hex digits, or its PEM"
            };
            Error::new(Code::InvalidRequest, message)
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Digest::from_bytes(self.0), f)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for PublicKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey").field("public_key", &self.public_key()).finish_non_exhaustive()
    }
}

//! The key that seals secrets, and the key that their hashes are made with.

use std::fmt;

use chacha20poly1305::aead::{Aead as _, KeyInit as _};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};

const NONCE_BYTES: usize = 24;

/// Sealed values are padded to a multiple of this, so that their size does not give a password's length.
const PADDING: usize = 64;

/// Seals the redacted values that an undo or a repeated call needs. Keep it
/// outside the database: whoever has both can read them.
#[derive(Clone)]
pub struct SealingKey([u8; 32]);

impl SealingKey {
    /// Takes 32 random bytes.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Reads 64 hex digits, as a key file or a secret manager holds them. White space around them is ignored.
    ///
    /// # Errors
    /// If the text is anything else.
    pub fn from_hex(text: &str) -> Result<Self, Error> {
        let digits = Digest::from_hex(text.trim_start_matches('\u{feff}').trim());
        let message = "a sealing key is 64 hex digits; make one with `openssl rand -hex 32`";
        digits.map(|digits| Self(*digits.as_bytes())).ok_or_else(|| Error::new(Code::SealingKeyInvalid, message))
    }

    /// Derives a separate key for each purpose.
    fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.0)
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.derive("belay 1 sealing").into())
    }

    /// Returns the key for the hashes that stand for secrets in the ledger.
    pub(crate) fn hashing_key(&self) -> [u8; 32] {
        self.derive("belay 1 hashing")
    }

    /// Returns a digest that identifies the key, and is safe to store.
    pub(crate) fn fingerprint(&self) -> Digest {
        Digest::from_bytes(self.derive("belay 1 fingerprint"))
    }

    /// Returns a nonce and the ciphertext. The nonce is a keyed hash of the value, so it cannot
    /// repeat for another value, and shows no more than the value's own hash does.
    pub(super) fn seal(&self, json: &[u8]) -> Vec<u8> {
        let mut plain = json.to_vec();
        plain.resize(json.len().next_multiple_of(PADDING), b' ');
        let mut nonce = [0; NONCE_BYTES];
        nonce.copy_from_slice(&blake3::keyed_hash(&self.derive("belay 1 nonce"), &plain).as_bytes()[..NONCE_BYTES]);
        // Encryption fails only past 256 GiB, and an empty ciphertext never opens.
        [&nonce[..], &self.cipher().encrypt(&nonce.into(), &*plain).unwrap_or_default()].concat()
    }

    /// Decrypts what [`SealingKey::seal`] returned, and removes the padding.
    pub(crate) fn open(key: Option<&Self>, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let key = key.ok_or_else(|| unusable("a value that it needs is sealed, and there is no sealing key"))?;
        let opened = sealed
            .split_first_chunk::<NONCE_BYTES>()
            .and_then(|(nonce, ciphertext)| key.cipher().decrypt(&XNonce::from(*nonce), ciphertext).ok());
        opened
            .map(|plain| plain.trim_ascii_end().to_vec())
            .ok_or_else(|| unusable("a value that it needs was sealed with another sealing key"))
    }
}

impl fmt::Debug for SealingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealingKey(..)")
    }
}

/// Makes the error for a sealing key that is missing or wrong.
pub(crate) fn unusable(cause: &str) -> Error {
    Error::new(Code::SealingKeyInvalid, format!("{cause}; give the key that this ledger was written with"))
}

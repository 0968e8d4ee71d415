//! The key that seals secrets, and the key that their hashes are made with.

use std::fmt;

use super::cipher;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::feature::NO_SEALING;
use crate::ledger::chunks::{self, ChunkSize};

const NONCE_BYTES: usize = 24;

/// Sealed values are padded to a multiple of this, so that their size does not give a password's length.
const PADDING: usize = 64;
/// Keeps the last bytes of a compressed chunk from being taken for padding.
const END_OF_CHUNK: u8 = b'.';

/// Seals secrets and the contents of files. Keep it outside the database: whoever has both can read them.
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

    fn cipher_key(&self) -> [u8; 32] {
        self.derive("belay 1 sealing")
    }

    /// Returns the key for the hashes that stand for secrets in the ledger.
    pub(crate) fn hashing_key(&self) -> [u8; 32] {
        self.derive("belay 1 hashing")
    }

    /// Returns a digest that identifies the key, and is safe to store.
    pub(crate) fn fingerprint(&self) -> Digest {
        Digest::from_bytes(self.derive("belay 1 fingerprint"))
    }

    /// Returns the key itself, for a later key to seal.
    pub(crate) fn to_digest(&self) -> Digest {
        Digest::from_bytes(self.0)
    }

    /// Returns what makes the cuts between chunks depend on the key.
    pub(crate) fn chunking_seed(&self) -> u64 {
        u64::from_le_bytes(self.derive("belay 2 chunking").first_chunk().copied().unwrap_or_default())
    }

    /// Returns a nonce and the ciphertext. The nonce is a keyed hash of the value, so it cannot
    /// repeat for another value, and shows no more than the value's own hash does.
    pub(crate) fn seal(&self, json: &[u8]) -> Vec<u8> {
        let mut plain = json.to_vec();
        plain.resize(json.len().next_multiple_of(PADDING), b' ');
        let mut nonce = [0; NONCE_BYTES];
        nonce.copy_from_slice(&blake3::keyed_hash(&self.derive("belay 1 nonce"), &plain).as_bytes()[..NONCE_BYTES]);
        // Encryption fails only past 256 GiB, and an empty ciphertext never opens.
        [&nonce[..], &cipher::encrypt(self.cipher_key(), nonce, &plain).unwrap_or_default()].concat()
    }

    /// Decrypts what [`SealingKey::seal`] returned, and removes the padding. It gives `None` for another key's work.
    pub(crate) fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        let mut plain = cipher::decrypt(self.cipher_key(), *nonce, ciphertext)?;
        plain.truncate(plain.trim_ascii_end().len());
        Some(plain)
    }

    /// Compresses and seals one chunk, and appends it as a frame. Equal chunks give equal frames, and are stored once.
    pub(crate) fn seal_frame(&self, chunk: &[u8], frames: &mut Vec<u8>) {
        let mut compressed = chunks::compress(chunk);
        compressed.push(END_OF_CHUNK);
        chunks::push_frame(frames, &self.seal(&compressed));
    }

    pub(super) fn seal_frames(&self, bytes: &[u8]) -> Vec<u8> {
        let mut frames = Vec::new();
        for chunk in ChunkSize::VALUE.cut(bytes, self.chunking_seed()) {
            self.seal_frame(chunk, &mut frames);
        }
        frames
    }

    /// Decrypts and joins frames.
    pub(crate) fn open_frames(&self, frames: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for frame in chunks::frames(frames) {
            let plain = self.open(chunks::frame_content(frame))?;
            bytes.extend(chunks::decompress(plain.strip_suffix(&[END_OF_CHUNK])?).ok()?);
        }
        Some(bytes)
    }
}

impl fmt::Debug for SealingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SealingKey(..)")
    }
}

/// Fails in a build that has no cipher. Call it wherever a host gives a key.
pub(crate) fn check_cipher() -> Result<(), Error> {
    match NO_SEALING {
        Some(remedy) => {
            Err(Error::new(Code::SealingKeyInvalid, format!("this build cannot use a sealing key; {remedy}")))
        }
        None => Ok(()),
    }
}

/// Makes the error for a sealing key that is missing or wrong.
pub(crate) fn unusable(cause: &str) -> Error {
    let remedy = "give the ledger's current key, and copy that file to each machine that shares the ledger";
    let remedy = NO_SEALING.unwrap_or(remedy);
    Error::new(Code::SealingKeyInvalid, format!("{cause}; {remedy}"))
}

/// Makes the error for something that has to be sealed when there is no key at all.
pub(crate) fn missing(cause: &str) -> Error {
    let remedy = "make one with `openssl rand -hex 32`, and give it to every governor of this ledger as `sealing_key`";
    let remedy = NO_SEALING.unwrap_or(remedy);
    Error::new(Code::SealingKeyInvalid, format!("{cause}, and there is no sealing key; {remedy}"))
}

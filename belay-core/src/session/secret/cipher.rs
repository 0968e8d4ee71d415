//! The cipher that seals: XChaCha20-Poly1305.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead as _, KeyInit as _};

/// Fails only past 256 GiB.
pub(super) fn encrypt(key: [u8; 32], nonce: [u8; 24], plain: &[u8]) -> Option<Vec<u8>> {
    XChaCha20Poly1305::new(&key.into()).encrypt(&nonce.into(), plain).ok()
}

pub(super) fn decrypt(key: [u8; 32], nonce: [u8; 24], ciphertext: &[u8]) -> Option<Vec<u8>> {
    XChaCha20Poly1305::new(&key.into()).decrypt(&nonce.into(), ciphertext).ok()
}

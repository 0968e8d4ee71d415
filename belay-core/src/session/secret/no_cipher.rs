//! Takes the place of the cipher in a build without the feature `sealing`. Such a build accepts no key, and so has
//! nothing to call these with.

pub(super) fn encrypt(_key: [u8; 32], _nonce: [u8; 24], _plain: &[u8]) -> Option<Vec<u8>> {
    None
}

pub(super) fn decrypt(_key: [u8; 32], _nonce: [u8; 24], _ciphertext: &[u8]) -> Option<Vec<u8>> {
    None
}

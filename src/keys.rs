//! Keeps signing keys and sealing keys in files.

use std::path::Path;

use belay_core::{Code, Digest, Error, PublicKey, SealingKey, SigningKey, Source};

use crate::disk::{Access, create, in_file, with_suffix};
use crate::load::read_file;
use crate::random::random;

const KEY_BYTES_MAX: usize = 16 << 10;

/// Makes a signing key. It is written to `path` for its owner only, and its public half to `path.pub`.
///
/// # Errors
/// If either file exists or cannot be written. Neither is then changed.
pub fn create_signing_key(path: impl AsRef<Path>) -> Result<SigningKey, Error> {
    let path = path.as_ref();
    let key = SigningKey::from_seed(random()?);
    create(path, key.to_pem()?.as_ref(), Access::Owner)?;
    let public_key = format!("{}\n", key.public_key());
    if let Err(error) = create(&with_suffix(path, ".pub"), public_key.as_bytes(), Access::Anyone) {
        // The private key has signed nothing yet, and its file would make the next try fail.
        let _ = std::fs::remove_file(path);
        return Err(error);
    }
    Ok(key)
}

/// Loads a signing key from a PKCS#8 PEM file.
///
/// # Errors
/// If the file cannot be read, or holds no unencrypted Ed25519 key.
pub fn load_signing_key(path: impl AsRef<Path>) -> Result<SigningKey, Error> {
    load_key(path.as_ref(), SigningKey::from_pem)
}

/// Loads a public key from a file that has it in hex or PEM.
///
/// # Errors
/// If the file cannot be read, or holds no Ed25519 public key.
pub fn load_public_key(path: impl AsRef<Path>) -> Result<PublicKey, Error> {
    load_key(path.as_ref(), str::parse)
}

/// Loads a sealing key from a file of 64 hex digits.
///
/// # Errors
/// If the file cannot be read, or holds anything else.
pub fn load_sealing_key(path: impl AsRef<Path>) -> Result<SealingKey, Error> {
    load_key(path.as_ref(), SealingKey::from_hex)
}

/// Loads a sealing key, and first makes one if there is no such file. Only its owner can read a new
/// file, and several processes that start at once get the same key.
///
/// # Errors
/// If the file cannot be written or read, or holds something else.
pub fn load_or_create_sealing_key(path: impl AsRef<Path>) -> Result<SealingKey, Error> {
    let path = path.as_ref();
    if !path.exists() {
        let created = create(path, format!("{}\n", Digest::from_bytes(random()?)).as_bytes(), Access::Owner);
        // Another process may have created the file first. Its key is then the one to load.
        if let Err(error) = created
            && !path.exists()
        {
            return Err(error);
        }
    }
    load_sealing_key(path)
}

fn load_key<K>(path: &Path, parse: fn(&str) -> Result<K, Error>) -> Result<K, Error> {
    let bytes = read_file(path, KEY_BYTES_MAX)?;
    let text = Source::new("", &bytes).text().map_err(|_| {
        Error::new(Code::InvalidRequest, "this is not UTF-8, and may be UTF-16 or DER; save the key as text in UTF-8")
    });
    text.and_then(|text| parse(&text)).map_err(|error| in_file(path, &error))
}

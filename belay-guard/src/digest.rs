//! Hashes as the file formats define them, and random names.

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::error::{Result, invalid};

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// The SHA-256 of compact JSON in ASCII, with sorted keys.
pub(crate) fn hash(value: &Value) -> String {
    sha256(in_ascii(&sorted_json(value)).as_bytes())
}

/// Writes compact JSON with sorted keys, even in a host that turns on serde_json's `preserve_order`.
pub(crate) fn sorted_json(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    sorted.to_string()
}

/// Escapes each character of a JSON text that is not ASCII as `\uXXXX`.
pub(crate) fn in_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\u{7f}' {
            ascii.push(c);
        } else {
            ascii.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    ascii
}

/// Returns twice as many hex digits as `bytes`.
pub(crate) fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| invalid(format!("the system gives no random numbers ({error})")))?;
    Ok(hex(&random))
}

//! Hashes as the file formats define them, and random names.

use std::fmt::Write as _;

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::error::{Result, invalid};

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

/// The SHA-256 of compact JSON with sorted keys, in which all that is not ASCII is `\uXXXX`.
pub(crate) fn hash(value: &Value) -> String {
    let mut ascii = String::new();
    for c in value.to_string().chars() {
        if c < '\u{7f}' {
            ascii.push(c);
        } else {
            c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(ascii, "\\u{unit:04x}")));
        }
    }
    sha256(ascii.as_bytes())
}

/// Returns twice as many hex digits as `bytes`.
pub(crate) fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|error| invalid(format!("the system gives no random numbers ({error})")))?;
    Ok(hex(&random))
}

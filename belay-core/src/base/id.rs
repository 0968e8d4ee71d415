//! Names for sessions, approvals, plans and requests, and the seeded stream that ids come from.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::{Digest, write_hex};
use crate::base::error::{Code, Error};

const ID_BYTES_MAX: usize = 64;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $noun:literal $(, $prefix:literal, $random_bytes:literal)?) => {
        $(#[$doc])*
        #[derive(Clone, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// Returns the id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            $(pub(crate) fn generate(entropy: &mut Entropy) -> Self {
                let mut text = [0; $prefix.len() + 2 * $random_bytes];
                let (prefix, digits) = text.split_at_mut($prefix.len());
                prefix.copy_from_slice($prefix);
                write_hex(&entropy.take::<$random_bytes>(), digits);
                Self(str::from_utf8(&text).unwrap_or_default().into())
            })?
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                check_id(text, $noun).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// Names a session, and so one hash chain in the ledger.
    SessionId, "a session", b"s_", 8
);
impl SessionId {
    /// Stands for a session that must not be named.
    pub(crate) fn concealed() -> Self {
        Self("concealed".into())
    }
}

id!(
    /// Names one request for a person's decision.
    ApprovalId, "an approval", b"ap_", 8
);
id!(
    /// Names a plan, so that a later call can be bound to it. The id that a caller gets is a secret;
    /// the ledger and approvals have only its [hash](PlanId::hashed), with which no call can confirm the plan.
    PlanId, "a plan", b"p_", 16
);
id!(
    /// A host's name for one request, such as a UUID, by which its call is found later.
    RequestId, "a request"
);

impl SessionId {
    /// Returns an id that no session has.
    pub(crate) fn none() -> Self {
        Self("none".into())
    }
}

impl PlanId {
    /// Makes the id that a caller gets: 32 random bytes.
    pub(crate) fn token(entropy: &mut Entropy) -> Self {
        Self(Digest::from_bytes(entropy.take()).to_string().into())
    }

    /// Returns the id under which the ledger and approvals know this plan. It is a hash of the secret id that the
    /// caller got, so it is safe to log, and [`Call::plan`](crate::Call::plan) does not accept it.
    pub fn hashed(&self) -> Self {
        Self(format!("p_{:.32}", Digest::sha256(&[self.0.as_bytes()])).into())
    }
}

impl RequestId {
    /// Makes a version 4 UUID from 32 random bytes. The same seed gives the same id.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(uuid(Digest::from_bytes(Entropy::new(seed).take())).into())
    }
}

/// Ids go into record keys and JSON without escaping, which this alphabet makes safe.
fn check_id(text: &str, noun: &str) -> Result<(), Error> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if plain && (1..=ID_BYTES_MAX).contains(&text.len()) {
        return Ok(());
    }
    let message = format!(
        "{:?} is not {noun} id; an id has 1 to {ID_BYTES_MAX} letters, digits, `_` and `-`",
        &text[..text.floor_char_boundary(ID_BYTES_MAX)]
    );
    Err(Error::new(Code::InvalidRequest, message))
}

/// A deterministic random generator. It expands a secret seed into as many unguessable bytes as a session needs.
pub(crate) struct Entropy {
    stream: blake3::OutputReader,
    buffer: [u8; 512],
    /// How many bytes of `buffer` have been handed out.
    used: usize,
}

impl Entropy {
    pub(crate) fn new(seed: [u8; 32]) -> Self {
        Self { stream: blake3::Hasher::new_keyed(&seed).finalize_xof(), buffer: [0; 512], used: 512 }
    }

    pub(crate) fn take<const N: usize>(&mut self) -> [u8; N] {
        if self.used + N > self.buffer.len() {
            self.stream.fill(&mut self.buffer);
            self.used = 0;
        }
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.buffer[self.used..self.used + N]);
        self.used += N;
        bytes
    }

    /// Returns a random version for a record: a number that is never zero and fits a signed 64-bit column.
    pub(crate) fn version(&mut self) -> u64 {
        (u64::from_le_bytes(self.take()) >> 1).max(1)
    }
}

/// Makes a UUID of version 4 from a hash, whose bits stand in for the random ones.
pub(crate) fn uuid(seed: Digest) -> String {
    let mut bytes = *seed.as_bytes();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = Digest::from_bytes(bytes).to_string();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

impl fmt::Debug for Entropy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Entropy")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_short_and_needs_no_escaping() {
        assert_eq!("a".repeat(64).parse::<SessionId>().unwrap().as_str().len(), 64);
        for text in ["", "a/b", "a\"", "é", &"a".repeat(65), &"é".repeat(33)] {
            assert_eq!(text.parse::<SessionId>().unwrap_err().code(), Code::InvalidRequest, "{text}");
            assert!(serde_json::from_value::<PlanId>(text.into()).is_err(), "{text}");
        }
    }

    #[test]
    fn uuids_are_version_4_and_do_not_repeat_across_refills() {
        let mut entropy = Entropy::new([1; 32]);
        let uuids: std::collections::BTreeSet<_> = (0..200).map(|_| uuid(Digest::from_bytes(entropy.take()))).collect();
        let form = regex::Regex::new("^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$").unwrap();
        assert_eq!(uuids.iter().filter(|uuid| form.is_match(uuid)).count(), 200);
    }
}

//! The record that says which key a ledger's secrets are kept under, and holds the keys that it had before.

use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use super::{Cx, Draft, PollResult};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::json;
use crate::session::secret::{SealingKey, unusable};

const RECORD: &str = "secrets/hashing";

/// What a ledger's hashes are keyed by. That is settled once, because a repeat of a call is known by such a hash: a
/// host with another key would not recognise it, and would make the call twice.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum KeyRecord {
    /// The sealing key with this fingerprint.
    Key(Digest),
    Salt(Digest),
    /// The sealing key has been replaced by the one with this fingerprint, which opens a [`Keyring`].
    Rotated {
        fingerprint: Digest,
        keyring: Vec<u8>,
    },
}

/// What a new key inherits.
#[derive(Deserialize, Serialize)]
struct Keyring {
    /// The keys that sealed the ledger's older values, newest first.
    earlier: Vec<Digest>,
    hashing: Digest,
}

/// Returns the key of the ledger's hashes. If there is none yet, it commits one first.
pub(crate) fn hashing_or_create(cx: &mut Cx<'_>, key: Option<&SealingKey>) -> PollResult<[u8; 32]> {
    let slot = ready!(cx.record::<KeyRecord>(RECORD.into()))?;
    if slot.value.is_some() {
        return hashing(cx, key);
    }
    let salt = KeyRecord::Salt(Digest::from_bytes(cx.entropy.take()));
    let record = key.map_or(salt, |key| KeyRecord::Key(key.fingerprint()));
    let change = slot.put(&record, None, cx.entropy);
    cx.commit_and_rerun(Draft::of_records([change]))
}

/// Returns the key of the hashes of a ledger that has secrets already.
pub(crate) fn hashing(cx: &Cx<'_>, key: Option<&SealingKey>) -> PollResult<[u8; 32]> {
    Poll::Ready(match ready!(cx.record::<KeyRecord>(RECORD.into()))?.value {
        Some(record) => record.keyring(key).map(|keyring| *keyring.hashing.as_bytes()),
        None => Err(Error::integrity("the record of what the ledger's secrets are hashed with is missing")),
    })
}

/// Opens something with the sealing key, or else with one that the ledger had before.
pub(crate) fn open<T>(cx: &Cx<'_>, key: Option<&SealingKey>, open: impl Fn(&SealingKey) -> Option<T>) -> PollResult<T> {
    let key = key.ok_or_else(|| unusable("a value that it needs is sealed, and there is no sealing key"))?;
    if let Some(opened) = open(key) {
        return Poll::Ready(Ok(opened));
    }
    let record = ready!(cx.record::<KeyRecord>(RECORD.into()))?.value;
    let earlier = record.and_then(|record| record.keyring(Some(key)).ok()).map(|keyring| keyring.earlier);
    let opened = earlier.iter().flatten().find_map(|bytes| open(&SealingKey::from_bytes(*bytes.as_bytes())));
    Poll::Ready(opened.ok_or_else(|| unusable("a value that it needs was sealed with another sealing key")))
}

/// Drafts that `new` takes the place of `old`. The draft is empty if it has done so already.
pub(crate) fn rotate(cx: &mut Cx<'_>, old: &SealingKey, new: &SealingKey) -> PollResult<Draft> {
    let slot = ready!(cx.record::<KeyRecord>(RECORD.into()))?;
    let mut keyring = match &slot.value {
        Some(KeyRecord::Rotated { fingerprint, .. }) if *fingerprint == new.fingerprint() => {
            return Poll::Ready(Ok(Draft::default()));
        }
        Some(record) => record.keyring(Some(old))?,
        None => Keyring::of_first(old),
    };
    keyring.earlier.insert(0, old.to_digest());
    let record = KeyRecord::Rotated { fingerprint: new.fingerprint(), keyring: new.seal(&json::to_vec(&keyring)) };
    Poll::Ready(Ok(Draft::of_records([slot.put(&record, None, cx.entropy)])))
}

/// Drafts that `key` is the ledger's from now on, though it opens nothing older. The draft is empty if it is so
/// already.
pub(crate) fn replace_lost(cx: &mut Cx<'_>, key: &SealingKey) -> PollResult<Draft> {
    let slot = ready!(cx.record::<KeyRecord>(RECORD.into()))?;
    let is_other = slot.value.as_ref().is_some_and(|record| record.keyring(Some(key)).is_err());
    let change = is_other.then(|| slot.put(&KeyRecord::Key(key.fingerprint()), None, cx.entropy));
    Poll::Ready(Ok(Draft::of_records(Vec::from_iter(change))))
}

impl Keyring {
    fn of_first(key: &SealingKey) -> Self {
        Self { earlier: Vec::new(), hashing: Digest::from_bytes(key.hashing_key()) }
    }
}

impl KeyRecord {
    fn keyring(&self, key: Option<&SealingKey>) -> Result<Keyring, Error> {
        match (self, key) {
            (Self::Salt(salt), _) => Ok(Keyring { earlier: Vec::new(), hashing: *salt }),
            (_, None) => Err(unusable("the ledger's secrets are kept under a sealing key, and there is none")),
            (Self::Key(known), Some(key)) if *known == key.fingerprint() => Ok(Keyring::of_first(key)),
            (Self::Key(_), Some(_)) => Err(unusable("the ledger's secrets are kept under another sealing key")),
            (Self::Rotated { keyring, .. }, Some(key)) => {
                let keyring = key.open(keyring).and_then(|text| serde_json::from_slice(&text).ok());
                keyring.ok_or_else(|| unusable("the ledger's sealing key was rotated, and this is not the new one"))
            }
        }
    }
}

//! The record that says what the hashes of a ledger's secrets are keyed by.

use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::machine::{Cx, Draft, PollResult};
use crate::session::secret::{SealingKey, unusable};

const RECORD: &str = "secrets/hashing";

/// What a ledger's hashes are keyed by. It is settled once, because a repeat of a call is known by
/// such a hash: a host with another key would not recognise it, and would make the call twice.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Hashing {
    /// The sealing key with this fingerprint.
    Key(Digest),
    Salt(Digest),
}

/// Returns the key of the ledger's hashes. If there is none yet, it commits one first.
pub(crate) fn get_or_create(cx: &mut Cx<'_>, sealing_key: Option<&SealingKey>) -> PollResult<[u8; 32]> {
    let slot = ready!(cx.record::<Hashing>(RECORD.into()))?;
    if let Some(hashing) = &slot.value {
        return Poll::Ready(hashing.key(sealing_key));
    }
    let salt = Hashing::Salt(Digest::from_bytes(cx.entropy.take()));
    let hashing = sealing_key.map_or(salt, |key| Hashing::Key(key.fingerprint()));
    let change = slot.put(&hashing, None, cx.entropy);
    cx.commit_and_rerun(Draft::of_records([change]))
}

/// Returns the key of the hashes of a ledger that has secrets already.
pub(crate) fn get(cx: &Cx<'_>, sealing_key: Option<&SealingKey>) -> PollResult<[u8; 32]> {
    Poll::Ready(match ready!(cx.record::<Hashing>(RECORD.into()))?.value {
        Some(hashing) => hashing.key(sealing_key),
        None => Err(Error::integrity("the record of what the ledger's secrets are hashed with is missing")),
    })
}

impl Hashing {
    fn key(&self, sealing_key: Option<&SealingKey>) -> Result<[u8; 32], Error> {
        match (self, sealing_key) {
            (Self::Salt(salt), _) => Ok(*salt.as_bytes()),
            (Self::Key(known), Some(key)) if *known == key.fingerprint() => Ok(key.hashing_key()),
            (Self::Key(_), Some(_)) => Err(unusable("the ledger's secrets are kept under another sealing key")),
            (Self::Key(_), None) => {
                Err(unusable("the ledger's secrets are kept under a sealing key, and there is none"))
            }
        }
    }
}

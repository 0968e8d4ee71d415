//! The record that says what the hashes of a ledger's secrets are keyed by.

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::machine::{Cx, Draft, Suspend};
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

/// Returns the key of the ledger's hashes. If there is none yet, it suspends to settle that.
pub(crate) fn key(cx: &mut Cx<'_>, key: Option<&SealingKey>) -> Result<[u8; 32], Suspend> {
    let slot = cx.record::<Hashing>(RECORD.into())?;
    match (&slot.value, key) {
        (Some(Hashing::Salt(salt)), _) => Ok(*salt.as_bytes()),
        (Some(Hashing::Key(known)), Some(key)) if *known == key.fingerprint() => Ok(key.hashing_key()),
        (Some(Hashing::Key(_)), Some(_)) => {
            Err(unusable("the ledger's secrets are kept under another sealing key").into())
        }
        (Some(Hashing::Key(_)), None) => {
            Err(unusable("the ledger's secrets are kept under a sealing key, and there is none").into())
        }
        (None, _) => {
            let salt = Hashing::Salt(Digest::from_bytes(cx.entropy.take()));
            let mut draft = Draft::default();
            draft.records.push(slot.put(&key.map_or(salt, |key| Hashing::Key(key.fingerprint())), None, cx.entropy));
            Err(Suspend::Commit(draft))
        }
    }
}

//! A signed list of heads, to be kept where the ledger's writers cannot reach.

use std::io::{BufReader, Read};

use serde::{Deserialize, Serialize};

use super::scan::{Scanner, brief, join};
use super::{PublicKey, SigningKey, key};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::json;
use crate::base::time::Timestamp;
use crate::model::store::{Head, Listed};

/// Room for about two million sessions.
const BYTES_MAX: usize = 256 << 20;

/// Where every session of a store ended at one time. It is made only by signing, or by checking a
/// signature.
#[derive(Clone, Debug)]
pub struct Checkpoint(CheckpointFile);

/// A checkpoint as it is written. The fields are in sorted order, so that its JSON is canonical.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct CheckpointFile {
    /// Only a checkpoint has this member, so no bundle's signature can pass for a checkpoint's.
    belay_checkpoint: String,
    public_key: String,
    sessions: Vec<SessionHead>,
    /// The signature over the canonical JSON of all the other members.
    #[serde(skip_serializing_if = "String::is_empty")]
    signature: String,
    signed_at: Timestamp,
}

/// Where one session's chain ended.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct SessionHead {
    chain_head_hash: Digest,
    event_count: u64,
    session_id: SessionId,
}

impl Checkpoint {
    /// Signs the heads that a store lists.
    ///
    /// # Errors
    /// If there are so many that the checkpoint could not be read back.
    pub fn sign(mut sessions: Vec<Listed>, key: &SigningKey, now: Timestamp) -> Result<Self, Error> {
        sessions.sort_by(|a, b| a.id.cmp(&b.id));
        let session = |Listed { id, head, .. }| SessionHead {
            chain_head_hash: head.hash,
            event_count: head.count,
            session_id: id,
        };
        let mut file = CheckpointFile {
            belay_checkpoint: "1".into(),
            public_key: key.public_key().to_string(),
            sessions: sessions.into_iter().map(session).collect(),
            signature: String::new(),
            signed_at: now,
        };
        let message = json::to_vec(&file);
        file.signature = key.sign(&message);
        if message.len() + r#""signature":"","#.len() + file.signature.len() > BYTES_MAX {
            let message = format!("the checkpoint would be larger than {BYTES_MAX} bytes; start a new ledger");
            return Err(Error::new(Code::LimitExceeded, message));
        }
        Ok(Self(file))
    }

    /// Reads a checkpoint that `trusted` signed.
    ///
    /// # Errors
    /// With `signature_invalid` if it was changed or another key signed it, and with another code if
    /// the input cannot be read or is no checkpoint.
    pub fn read(input: impl Read, trusted: PublicKey) -> Result<Self, Error> {
        let mut scanner = Scanner::open(BufReader::new(input), "the checkpoint", BYTES_MAX)?;
        let mut members = scanner.members(0)?;
        scanner.end()?;
        let unfit = |why: &str| {
            let message = format!("this is not a checkpoint ({}); check that it is the right file", brief(why));
            Error::new(Code::InvalidRequest, message)
        };
        let version = members.get("belay_checkpoint").ok_or_else(|| unfit("it has no `belay_checkpoint`"))?;
        if version != b"\"1\"" {
            let version = String::from_utf8_lossy(version);
            let message =
                format!("its `belay_checkpoint` is {}, and this Belay reads \"1\"; use a newer one", brief(&version));
            return Err(Error::new(Code::InvalidRequest, message));
        }
        let mut whole = Vec::new();
        join(&members, &mut whole);
        let file: CheckpointFile = serde_json::from_slice(&whole).map_err(|error| unfit(&error.to_string()))?;
        members.remove("signature");
        let mut message = Vec::new();
        join(&members, &mut message);
        key::check(&message, &file.public_key, &file.signature, Some(trusted)).map_err(|why| {
            Error::new(Code::SignatureInvalid, format!("{why}; check the key, or use another copy of the checkpoint"))
        })?;
        Ok(Self(file))
    }

    /// Returns the text to keep.
    pub fn to_json(&self) -> String {
        String::from_utf8(json::to_vec(&self.0)).unwrap_or_default() + "\n"
    }

    /// Returns when it was signed, by the signer's clock.
    pub fn signed_at(&self) -> Timestamp {
        self.0.signed_at
    }

    /// Returns each session, and where it ended.
    pub fn heads(&self) -> impl ExactSizeIterator<Item = (&SessionId, Head)> {
        self.0
            .sessions
            .iter()
            .map(|session| (&session.session_id, Head { count: session.event_count, hash: session.chain_head_hash }))
    }
}

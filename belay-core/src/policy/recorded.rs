//! A policy as the ledger keeps it, so that a session can be rewound when its file is gone.
//!
//! The blob is the form that is hashed: it has no comments, and it is the same for every spelling.

use std::sync::Arc;

use super::CompiledPolicy;
use super::file::PolicyFile;
use super::{Policy, compile};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact;
use crate::base::json;
use crate::base::limits::Limits;
use crate::lang::source;
use crate::ledger::BlobRef;
use crate::model::store::Blob;

/// The member that has the names of the servers. No policy file has it.
const SERVERS: &str = "servers";

/// What `session_started` or `session_resumed` says of the policy.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub(crate) struct RecordedPolicy {
    pub(crate) hash: String,
    pub(crate) blob: Option<BlobRef>,
}

impl Policy {
    /// Adds the policy to a commit's blobs. The default policy is known by its hash, and needs no blob.
    pub(crate) fn store(&self, blobs: &mut Vec<Blob>) -> Option<BlobRef> {
        let is_default = self.hash() == Self::default().hash();
        (!is_default).then(|| BlobRef::store(&self.0.canonical, blobs))
    }

    /// Reads the blob that [`Policy::keep`] wrote.
    pub(crate) fn from_blob(blob: &[u8]) -> Result<Self, Error> {
        parse(blob, None).map(|compiled| Self(Arc::new(compiled))).map_err(unreadable)
    }
}

pub(super) fn unreadable(cause: String) -> Error {
    let message =
        format!("the session's stored policy cannot be read ({cause}); use the Belay that wrote it, or a newer one");
    Error::new(Code::PolicyInvalid, message)
}

/// Compiles the form that is hashed. `servers` takes the place of the names that it has.
pub(super) fn parse(bytes: &[u8], servers: Option<Vec<String>>) -> Result<CompiledPolicy, String> {
    let mut document = json::parse(bytes).map_err(|error| error.to_string())?;
    let recorded = document.as_object_mut().and_then(|members| members.remove(SERVERS));
    let recorded = recorded.map(serde_json::from_value).transpose().map_err(|error| error.to_string())?;
    let (file, _) = source::read::<PolicyFile>(&document).map_err(|diagnostic| diagnostic.to_string())?;
    let mut compiled = compile::compile(&file, &Limits::widest()).map_err(|diagnostic| diagnostic.to_string())?;
    if let Some(servers) = servers.or(recorded) {
        document[SERVERS] = servers.as_slice().into();
        (compiled.hash, compiled.canonical) = hashed(&document);
        compiled.cover(servers.into());
    }
    Ok(compiled)
}

/// Returns a policy's hash and the bytes that it is of.
pub(super) fn hashed(written: &serde_json::Value) -> (String, Blob) {
    let canonical = json::to_vec(&json::Sorted::new(written, exact::DEPTH_MAX));
    (format!("sha256:{}", Digest::sha256(&[&canonical])), Blob::new(canonical))
}

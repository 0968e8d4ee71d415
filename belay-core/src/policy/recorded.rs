//! A policy as the ledger keeps it, so that a session can be rewound when its file is gone.
//!
//! The blob is the form that is hashed: it has no comments, and it is the same for every spelling.

use std::sync::Arc;

use super::file::PolicyFile;
use super::{Policy, compile};
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::base::limits::Limits;
use crate::lang::source;
use crate::ledger::BlobRef;
use crate::model::store::Blob;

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
        parse(blob).map_err(|cause| {
            let message = format!(
                "the session's stored policy cannot be read ({cause}); use the Belay that wrote it, or a newer one"
            );
            Error::new(Code::PolicyInvalid, message)
        })
    }
}

fn parse(bytes: &[u8]) -> Result<Policy, String> {
    let document = json::parse(bytes).map_err(|error| error.to_string())?;
    let (file, _) = source::read::<PolicyFile>(&document).map_err(|diagnostic| diagnostic.to_string())?;
    let compiled = compile::compile(&file, &Limits::widest()).map_err(|diagnostic| diagnostic.to_string())?;
    Ok(Policy(Arc::new(compiled)))
}

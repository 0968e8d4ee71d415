//! A policy as the ledger keeps it, so that a session can be rewound when its file is gone.
//!
//! The blob is the form that is hashed: it has no comments, and it is the same for every spelling.

use std::sync::Arc;

use super::file::PolicyFile;
use super::{Policy, compile};
use crate::ledger::BlobRef;
use crate::machine::{Cx, Draft, Halt};
use crate::{Code, Error, Limits, Machine, json, session, source};

/// What `session_started` or `session_resumed` says of the policy.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordedPolicy {
    pub(crate) hash: String,
    pub(crate) blob: Option<BlobRef>,
}

impl Policy {
    /// Adds the policy to a commit. The default policy is known by its hash, and needs no blob.
    pub(crate) fn keep(&self, draft: &mut Draft) -> Option<BlobRef> {
        let is_default = self.hash() == Self::default().hash();
        (!is_default).then(|| BlobRef::keep(&self.0.canonical, &mut draft.blobs))
    }
}

impl RecordedPolicy {
    /// Gives nothing for a session of an older Belay, which recorded only the hash.
    pub(crate) fn load(&self, cx: &Cx<'_>) -> Result<Option<Policy>, Halt> {
        let Some(blob) = &self.blob else {
            return Ok(Some(Policy::default()).filter(|default| default.hash() == self.hash));
        };
        let policy = parse(cx.blob(blob)?).map_err(|cause| {
            let message = format!(
                "the session's stored policy cannot be read ({cause}); use the Belay that wrote it, or a newer one"
            );
            Error::new(Code::PolicyInvalid, message)
        })?;
        Ok(Some(policy))
    }
}

fn parse(bytes: &[u8]) -> Result<Policy, String> {
    let document = json::parse(bytes).map_err(|error| error.to_string())?;
    let (file, _) = source::read::<PolicyFile>(&document).map_err(|flaw| flaw.to_string())?;
    let compiled = compile::compile(&file, &Limits::widest()).map_err(|flaw| flaw.to_string())?;
    Ok(Policy(Arc::new(compiled)))
}

impl Machine<Option<Policy>> {
    /// Reads the policy under which the journal's session was last started or resumed. It gives
    /// nothing if the Belay that wrote the session kept only the hash.
    pub fn session_policy(limits: &Limits) -> Self {
        session::once(limits, |cx| {
            cx.catch_up()?;
            Ok((cx.state.policy.load(cx)?, Draft::default()))
        })
    }
}

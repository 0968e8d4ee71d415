//! The records that say where in which session a request id was used.
//!
//! Each use of an id has a record of its own, so no use can hide another and none has to be read before a call.

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::id::{RequestId, SessionId};
use crate::machine::{Cx, Slot};
use crate::model::store::Change;

pub(crate) const PREFIX: &str = "request/";

/// The head of the session at which a request's commit begins.
#[derive(Deserialize, Serialize)]
pub(crate) struct RequestPosition {
    pub(crate) count: u64,
    pub(crate) hash: Digest,
    pub(crate) principal: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<String>,
    pub(crate) session: SessionId,
}

/// Returns what the keys of all the uses of an id begin with.
pub(crate) fn key_prefix(id: &RequestId) -> String {
    format!("{PREFIX}{id}/")
}

/// Returns the record for a commit at the present head that starts with the request's `request_received` event.
pub(crate) fn add(cx: &mut Cx<'_>, id: &RequestId) -> Change {
    let key = format!("{PREFIX}{id}/{:020}/{}/{:020}", cx.now.as_micros(), cx.session, cx.head.count);
    let position = RequestPosition {
        count: cx.head.count,
        hash: cx.head.hash,
        principal: cx.state.identity.initiated_by.clone(),
        scope: cx.state.identity.scope.clone(),
        session: cx.session.clone(),
    };
    Slot::absent(key).put(&position, None, cx.entropy)
}

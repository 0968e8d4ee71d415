//! What erasures leave behind: who made each, and where each pruned session ended.

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::id::SessionId;
use crate::base::ranges::Ranges;
use crate::base::time::Timestamp;

pub(crate) const LOG_PREFIX: &str = "erasure/";
pub(crate) const PRUNED_PREFIX: &str = "pruned/";
/// It sorts after the prefix of every record that an erasure cleans.
pub(crate) const PENDING_PREFIX: &str = "to-clean/";

/// One erasure that was carried out. It does not say what was searched for, since that is personal data too.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ErasureRecord {
    /// When it ended.
    pub at: Timestamp,
    /// Who made it.
    pub by: String,
    /// How many sessions it removed whole.
    pub sessions_removed: u64,
    /// How many steps it erased, with those of the sessions that it removed.
    pub steps: u64,
}

/// Stands for a session that was removed whole, so that a checkpoint which names it still verifies.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Pruned {
    pub(crate) at: Timestamp,
    pub(crate) by: String,
    pub(crate) count: u64,
    pub(crate) hash: Digest,
}

/// Says that records may still hold data of a session's erased steps. It is written with the erasure of the steps, so
/// an erasure that dies before it gets to the records is finished by the next.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Pending {
    /// The session has lost all its data.
    pub(crate) is_closed: bool,
    /// The session is gone.
    pub(crate) is_removed: bool,
    pub(crate) session: SessionId,
    pub(crate) steps: Ranges,
}

pub(crate) fn pruned_key(session: &SessionId) -> String {
    format!("{PRUNED_PREFIX}{session}")
}

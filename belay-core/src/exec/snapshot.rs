//! Turns a capture's answer into a snapshot, and has the step's secrets in it noted.

use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::contract::Capture;
use crate::ledger::Payload;
use crate::model::call_error::CallError;
use crate::session::secret::{Redactor, ValueRole};

/// What a capture saw, with its form for the ledger; or why it saw nothing.
pub(crate) type Snapshot = Result<(Json, Payload), String>;

impl Capture {
    pub(crate) fn snapshot(
        &self,
        reply: Result<Json, CallError>,
        redactor: &mut Redactor,
        limits: &Limits,
    ) -> Snapshot {
        let mut value =
            self.read(reply, limits).map_err(|error| format!("`{}` failed: {}", self.tool, redactor.error(error)))?;
        let payload = Payload::of(&mut value, limits.result());
        redactor.learn(ValueRole::Snapshot(&self.name), &value);
        Ok((value, payload.map_err(|excess| format!("the answer of `{}` is {excess}", self.tool))?))
    }

    /// Says what its snapshots are to a [`Redactor`]. No `redact` path can lead into a verification, so all of that is hidden.
    pub(crate) fn value_role(&self) -> ValueRole<'_> {
        if self.is_verification() { ValueRole::Private } else { ValueRole::Snapshot(&self.name) }
    }
}

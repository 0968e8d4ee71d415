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

    /// Says what its snapshots are to a [`Redactor`]. No `redact` path can lead into a verification, so all of that is
    /// hidden.
    pub(crate) fn value_role(&self) -> ValueRole<'_> {
        if self.is_verification() { ValueRole::Private } else { ValueRole::Snapshot(&self.name) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::exact::json;
    use crate::contract::ContractSet;

    #[test]
    fn a_tool_error_is_a_snapshot_only_where_the_contract_says_so() {
        let snapshot = |edition, more, reply| {
            let start = format!("belay_contract: '{edition}'\ntool: t\nreversibility: reversible\neffects: []");
            let text = format!("{start}\nundo: {{ tool: u }}\ncapture:\n  as: b\n  tool: r\n  {more}");
            let contract = ContractSet::from_yaml(&text).unwrap().get("t").unwrap().clone();
            let mut redactor = Redactor::new(contract.clone(), None);
            contract.captures[0].snapshot(reply, &mut redactor, &Limits::default()).ok().map(|(snapshot, _)| snapshot)
        };
        let absent = "absent_if: contains($error.message, 'ENOENT')";
        assert_eq!(snapshot("0.1", "", Err(CallError::rejected("no"))), Some(json!({ "isError": true })));
        assert_eq!(snapshot("0.2", "", Ok(json!(7))), Some(json!({ "value": 7 })));
        assert_eq!(snapshot("0.2", absent, Err(CallError::rejected("ENOENT"))), Some(Json::Null));
        assert_eq!(snapshot("0.2", absent, Err(CallError::rejected("EACCES"))), None);
        assert_eq!(snapshot("0.2", absent, Err(CallError::lost("ENOENT"))), None);
    }
}

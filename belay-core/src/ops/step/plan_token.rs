//! What a plan's id is good for: one run of one call, by one principal, in the state that was previewed.
//!
//! The id is a secret, and only its hashes are stored. No message may quote it, since messages are recorded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::gate::{Stop, changes};
use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::id::PlanId;
use crate::base::time::Timestamp;
use crate::contract::Contract;
use crate::machine::{Cx, Draft, Slot};
use crate::model::call::Plan;
use crate::model::outcome::Problem;
use crate::model::store::Change;

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Terms {
    /// Stands for the principal, the tool, its version and the arguments.
    pub(super) call: Digest,
    /// Two sessions of one principal may have pinned different contracts.
    pub(super) contract: Option<Digest>,
    /// The plan has been kept for an approval, which is done once.
    pub(super) extended: bool,
    pub(super) previewed: BTreeMap<String, Digest>,
}

/// A live plan that a call has named.
#[derive(Debug)]
pub(super) struct PlanToken {
    slot: Slot<Terms>,
    terms: Terms,
}

/// Another principal's id leads to no record, and so tells nothing.
fn key(cx: &Cx<'_>, plan: &PlanId) -> String {
    Digest::of_parts(&[cx.state.identity.initiated_by.as_bytes(), plan.as_str().as_bytes()]).under("plan/")
}

impl PlanToken {
    pub(super) fn issue(cx: &mut Cx<'_>, plan: &Plan, terms: &Terms) -> Change {
        Slot::absent(key(cx, &plan.id)).put(terms, Some(plan.expires_at), cx.entropy)
    }

    /// Finds the plan that a call names, if it names one or needs one.
    pub(super) fn find(
        cx: &Cx<'_>,
        plan: Option<&PlanId>,
        contract: &Contract,
        call: Digest,
    ) -> Result<Option<Box<Self>>, Stop> {
        let Some(plan) = plan else {
            return if contract.confirm { Err(unconfirmed(contract).into()) } else { Ok(None) };
        };
        let mut slot = cx.record::<Terms>(key(cx, plan))?;
        let (code, message) = match slot.value.take().filter(|_| slot.expires.is_some_and(|end| cx.now < end)) {
            Some(terms) if (terms.call, terms.contract) == (call, contract.digest) => {
                return Ok(Some(Box::new(Self { slot, terms })));
            }
            Some(_) => (
                Code::PlanMismatch,
                "the plan was made for another call or contract; make the call that was planned, or plan this one",
            ),
            None => (
                Code::PlanExpired,
                "the plan has expired, has been used, or is unknown; plan the call again if it is still wanted",
            ),
        };
        Err(Problem::new(code, message).into())
    }

    /// Refuses the call if the world is not as its plan showed it.
    pub(super) fn refusal(&self, now: &BTreeMap<String, Digest>) -> Option<Problem> {
        let changed = changes(&self.terms.previewed, now);
        (!changed.is_empty()).then(|| {
            let message = format!("{} changed after the plan was made; plan the call again", changed.join(" and "));
            Problem::new(Code::PlanMismatch, message)
        })
    }

    pub(super) fn spend(self, draft: &mut Draft) {
        draft.records.push(self.slot.delete());
    }

    /// Keeps the plan for as long as the approval that its call waits for.
    pub(super) fn extend(self, cx: &mut Cx<'_>, until: Timestamp, draft: &mut Draft) {
        if !self.terms.extended && self.slot.expires < Some(until) {
            draft.records.push(self.slot.put(&Terms { extended: true, ..self.terms }, Some(until), cx.entropy));
        }
    }
}

pub(super) fn unconfirmed(contract: &Contract) -> Problem {
    let message = format!("`{}` runs only when it is confirmed; plan the call, and then name that plan", contract.tool);
    Problem::new(Code::ConfirmationRequired, message)
}

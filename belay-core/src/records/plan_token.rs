//! What a plan's id is good for: one run of one call, by one principal, in the state that was previewed.
//!
//! The id is a secret, and only its hashes are stored. No message may quote it, since messages are recorded.

use std::collections::BTreeMap;
use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::id::PlanId;
use crate::base::time::Timestamp;
use crate::contract::Contract;
use crate::machine::{Cx, Draft, PollResult, Slot};
use crate::model::call::Plan;
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::model::store::Change;

/// What a plan is bound to.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Terms {
    /// Stands for the principal, the tool, its version and the arguments.
    pub(crate) call: Digest,
    /// Two sessions of one principal may have pinned different contracts.
    pub(crate) contract: Option<Digest>,
    /// The plan's life has been extended to that of an approval. That is done only once.
    pub(crate) extended: bool,
    /// The digest of each part of the world that the plan showed.
    pub(crate) previewed: BTreeMap<String, Digest>,
}

/// A live plan that a call has named.
#[derive(Debug)]
pub(crate) struct PlanToken {
    slot: Slot<Terms>,
    terms: Terms,
}

/// Another principal's id leads to no record, and so tells nothing.
fn key(cx: &Cx<'_>, plan: &PlanId) -> String {
    Digest::of_parts(&[cx.state.identity.scoped_name().as_bytes(), plan.as_str().as_bytes()]).record_key("plan/")
}

impl PlanToken {
    pub(crate) fn issue(cx: &mut Cx<'_>, plan: &Plan, terms: &Terms) -> Change {
        Slot::absent(key(cx, &plan.id)).put(terms, Some(plan.expires_at), cx.entropy)
    }

    /// Finds the plan that a call names, if it names one or needs one.
    pub(crate) fn find(
        cx: &Cx<'_>,
        plan: Option<&PlanId>,
        contract: &Contract,
        call: Digest,
    ) -> PollResult<Option<Box<Self>>, Stop> {
        let Some(plan) = plan else {
            return Poll::Ready(if contract.confirm { Err(unconfirmed(contract).into()) } else { Ok(None) });
        };
        let mut slot = ready!(cx.record::<Terms>(key(cx, plan)))?;
        let is_live = slot.expires.is_some_and(|end| cx.now < end);
        let Some(terms) = slot.value.take().filter(|_| is_live) else {
            let message =
                "the plan has expired, has been used, or is unknown; plan the call again if it is still wanted";
            return Poll::Ready(Err(Problem::new(Code::PlanExpired, message).into()));
        };
        if terms.call != call || !contract.has_terms(terms.contract) {
            let message =
                "the plan was made for another call or contract; make the call that was planned, or plan this one";
            return Poll::Ready(Err(Problem::new(Code::PlanMismatch, message).into()));
        }
        Poll::Ready(Ok(Some(Box::new(Self { slot, terms }))))
    }

    /// Refuses the call if the world is not as its plan showed it.
    pub(crate) fn refusal(&self, now: &BTreeMap<String, Digest>) -> Option<Problem> {
        let changed = changed_parts(&self.terms.previewed, now);
        (!changed.is_empty()).then(|| {
            let message = format!("{} changed after the plan was made; plan the call again", changed.join(" and "));
            Problem::new(Code::PlanMismatch, message)
        })
    }

    pub(crate) fn spend(self, draft: &mut Draft) {
        draft.records.push(self.slot.delete());
    }

    /// Keeps the plan for as long as the approval that its call waits for.
    pub(crate) fn extend(self, cx: &mut Cx<'_>, until: Timestamp, draft: &mut Draft) {
        if !self.terms.extended && self.slot.expires < Some(until) {
            draft.records.push(self.slot.put(&Terms { extended: true, ..self.terms }, Some(until), cx.entropy));
        }
    }
}

pub(crate) fn unconfirmed(contract: &Contract) -> Problem {
    let message = format!("`{}` runs only when it is confirmed; plan the call, and then name that plan", contract.tool);
    Problem::new(Code::ConfirmationRequired, message)
}

/// Names the parts of the world that differ between two previews, each of which has a digest for each part.
pub(crate) fn changed_parts(then: &BTreeMap<String, Digest>, now: &BTreeMap<String, Digest>) -> Vec<String> {
    let different = now.iter().filter(|(part, digest)| then.get(*part) != Some(digest)).map(|(part, _)| part);
    let gone = then.keys().filter(|part| !now.contains_key(*part));
    different.chain(gone).cloned().collect()
}

//! A session's unused approvals, indexed so that no call or decision has to look at them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::id::ApprovalId;
use crate::base::ranges::Ranges;
use crate::base::time::Timestamp;
use crate::ledger::event::{ApprovalRequested, ApprovalResolved};
use crate::ledger::{Note, Stored};
use crate::model::verdict::ApprovalState;

/// An approval that was requested and not yet used, with what the gate needs to know of it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenApproval {
    /// The step that first asked for it.
    pub(crate) step: u64,
    pub(crate) request: ApprovalRequested,
    pub(crate) state: ApprovalState,
    /// The approver's patch to the call's arguments, if the approver narrowed the call.
    pub(crate) narrow: Option<Stored>,
    /// The reason that the approver gave for the decision.
    pub(crate) reason: Option<Note>,
    /// An upgrade has changed the tool's contract since, so the call needs a new approval.
    pub(crate) is_void: bool,
}

/// The latest unused approval of each call. Expired approvals are removed when the next approval is requested.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct OpenApprovals {
    /// The approvals, by the digest of the principal, the tool and the arguments.
    by_call: BTreeMap<Digest, OpenApproval>,
    /// Leads from an approval's id to its key in `by_call`.
    by_id: BTreeMap<ApprovalId, Digest>,
    /// The keys of `by_call`, in the order in which their approvals expire.
    by_expiry: BTreeSet<(Timestamp, Digest)>,
    /// How many are undecided, expired or not.
    undecided: usize,
}

impl OpenApprovals {
    /// Returns the approval of a call, unless it has expired.
    pub(crate) fn of_call(&self, call: &Digest, now: Timestamp) -> Option<&OpenApproval> {
        self.by_call.get(call).filter(|approval| now < approval.request.expires_at)
    }

    pub(crate) fn find(&self, id: &ApprovalId) -> Option<&OpenApproval> {
        self.by_call.get(self.by_id.get(id)?)
    }

    /// Lists those that wait for a decision or for their call, and that another session could take as they are.
    pub(crate) fn movable(&self, now: Timestamp) -> impl Iterator<Item = &OpenApproval> {
        let is_open = move |it: &&OpenApproval| it.state != ApprovalState::Rejected && now < it.request.expires_at;
        // A narrowing that it has inherited is in the events of another step.
        self.by_call.values().filter(is_open).filter(|it| !it.is_void && (!it.is_undecided() || it.narrow.is_none()))
    }

    /// Counts the approvals that wait for a decision and have not expired.
    pub(crate) fn pending(&self, now: Timestamp) -> usize {
        let expired = self.by_expiry.iter().take_while(|(expires_at, _)| *expires_at <= now);
        let expired = expired.filter_map(|(_, call)| self.by_call.get(call));
        self.undecided - expired.filter(|approval| approval.is_undecided()).count()
    }

    /// Counts the approvals that were granted and have not expired.
    pub(crate) fn approved(&self, now: Timestamp) -> usize {
        self.by_call
            .values()
            .filter(|approval| approval.state == ApprovalState::Approved && now < approval.request.expires_at)
            .count()
    }

    /// Lists the steps whose approval waits for a decision, or for its call.
    pub(crate) fn open_steps(&self, now: Timestamp) -> impl Iterator<Item = u64> {
        let is_open = move |it: &&OpenApproval| it.state != ApprovalState::Rejected && now < it.request.expires_at;
        self.by_call.values().filter(is_open).map(|approval| approval.step)
    }

    pub(crate) fn steps_with_inherited_narrowing(&self, now: Timestamp) -> impl Iterator<Item = u64> {
        let inherits =
            move |it: &&OpenApproval| it.is_undecided() && it.narrow.is_some() && now < it.request.expires_at;
        self.by_call.values().filter(inherits).map(|approval| approval.step)
    }

    /// Voids the approvals of these tools. One of format 1 does not name its tool, and may be of any.
    pub(super) fn void(&mut self, tools: &[Arc<str>]) {
        for approval in self.by_call.values_mut() {
            approval.is_void |= approval.request.tool.as_ref().map_or(!tools.is_empty(), |tool| tools.contains(tool));
        }
    }

    /// Removes the approvals of these steps, and all that have expired.
    pub(super) fn forget(&mut self, steps: &Ranges, now: Timestamp) {
        let gone = self.by_call.values().filter(|it| steps.contains(it.step) || it.request.expires_at <= now);
        for id in gone.map(|approval| approval.request.approval_id.clone()).collect::<Vec<_>>() {
            self.take(&id);
        }
    }

    /// Applies an `approval_requested` event. A call that is repeated while it waits records the same request again,
    /// which adds no approval.
    pub(crate) fn request(&mut self, step: u64, request: ApprovalRequested, at: Timestamp) {
        while let Some(&(_, call)) = self.by_expiry.first().filter(|(expires_at, _)| *expires_at <= at) {
            self.remove(&call);
        }
        if self.by_call.get(&request.call).is_none_or(|approval| approval.request.approval_id != request.approval_id) {
            // The new request inherits the narrowing of the approval that it replaces, so that the call cannot run
            // with its original arguments until someone decides again.
            let narrow = self.remove(&request.call).and_then(|stale| stale.narrow);
            self.insert(OpenApproval {
                step,
                request,
                state: ApprovalState::Pending,
                narrow,
                reason: None,
                is_void: false,
            });
        }
    }

    /// Applies an `approval_resolved` event.
    pub(crate) fn resolve(&mut self, resolved: ApprovalResolved) {
        if let Some(approval) = self.take(&resolved.approval_id) {
            let is_narrowed = resolved.blob.is_some() || resolved.narrow.is_some();
            let narrow = is_narrowed.then_some(Stored { blob: resolved.blob, inline: resolved.narrow });
            self.insert(OpenApproval { state: resolved.state, narrow, reason: resolved.reason, ..approval });
        }
    }

    pub(crate) fn take(&mut self, id: &ApprovalId) -> Option<OpenApproval> {
        let call = *self.by_id.get(id)?;
        self.remove(&call)
    }

    /// Adds an approval to all the indexes, in place of any other with the same id. The caller has already removed any
    /// other approval of the same call.
    fn insert(&mut self, approval: OpenApproval) {
        let ApprovalRequested { approval_id, call, expires_at, .. } = &approval.request;
        self.take(approval_id);
        self.by_id.insert(approval_id.clone(), *call);
        self.by_expiry.insert((*expires_at, *call));
        self.undecided += usize::from(approval.is_undecided());
        self.by_call.insert(*call, approval);
    }

    fn remove(&mut self, call: &Digest) -> Option<OpenApproval> {
        let approval = self.by_call.remove(call)?;
        self.by_id.remove(&approval.request.approval_id);
        self.by_expiry.remove(&(approval.request.expires_at, *call));
        self.undecided -= usize::from(approval.is_undecided());
        Some(approval)
    }
}

impl OpenApproval {
    fn is_undecided(&self) -> bool {
        self.state == ApprovalState::Pending
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_indexes_say_what_a_look_at_every_approval_does(
            acts in prop::collection::vec((0..4, 0..6_u8, 0..8, 0..20_i64, 0..20_i64), 0..40),
        ) {
            let mut unused = OpenApprovals::default();
            for (act, call, id, now, expires_at) in acts {
                let id: ApprovalId = format!("a{id}").parse().unwrap();
                let now = Timestamp::from_micros(now);
                if act == 0 {
                    unused.take(&id);
                    prop_assert!(unused.by_call.values().all(|approval| approval.request.approval_id != id));
                } else if act == 1 {
                    let event = json!({ "approval_id": id, "approved_by": "ana", "plan_id": "p", "state": "approved" });
                    unused.resolve(serde_json::from_str(&event.to_string()).unwrap());
                } else {
                    let call = Digest::blake3(&[call]);
                    let expires_at = Timestamp::from_micros(expires_at);
                    let request = ApprovalRequested { order: Vec::new(),
                        approval_id: id,
                        call,
                        expires_at,
                        plan_id: "p".parse().unwrap(),
                        previewed: BTreeMap::new(),
                        roles: Vec::new(), moved_from: None, no_self_approval: false, repeated: Default::default(), tool: None,
                    };
                    unused.request(1, request, now);
                    prop_assert!(unused.by_call.iter().all(|(of, open)| *of == call || now < open.request.expires_at));
                }
                let all = || unused.by_call.values();
                let pending = all().filter(|open| open.is_undecided() && now < open.request.expires_at).count();
                prop_assert_eq!(unused.pending(now), pending);
                prop_assert_eq!((unused.by_id.len(), unused.by_expiry.len()), (all().len(), all().len()));
                for OpenApproval { request, .. } in all() {
                    let found = unused.find(&request.approval_id).map(|open| open.request.call);
                    prop_assert_eq!(found, Some(request.call));
                }
            }
        }
    }
}

//! A session's unused approvals, kept so that no call or decision has to look at them all.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::digest::Digest;
use crate::base::id::ApprovalId;
use crate::base::time::Timestamp;
use crate::ledger::event::{ApprovalRequested, ApprovalResolved};
use crate::ledger::{Note, Stored};
use crate::model::verdict::ApprovalState;

/// An approval, as far as decisions need it.
#[derive(Clone, Debug)]
pub(crate) struct OpenApproval {
    pub(crate) request: ApprovalRequested,
    pub(crate) state: ApprovalState,
    pub(crate) narrow: Option<Stored>,
    pub(crate) reason: Option<Note>,
}

/// The latest unused approval of each call. Those that have expired go when the next is asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenApprovals {
    by_call: BTreeMap<Digest, OpenApproval>,
    by_id: BTreeMap<ApprovalId, Digest>,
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

    pub(crate) fn pending(&self, now: Timestamp) -> usize {
        let expired = self.by_expiry.iter().take_while(|(expires_at, _)| *expires_at <= now);
        self.undecided - expired.filter_map(|(_, call)| self.by_call.get(call)).filter(|it| it.is_undecided()).count()
    }

    pub(crate) fn approved(&self, now: Timestamp) -> usize {
        self.by_call.values().filter(|it| it.state == ApprovalState::Approved && now < it.request.expires_at).count()
    }

    pub(crate) fn ask(&mut self, request: ApprovalRequested, at: Timestamp) {
        while let Some(&(_, call)) = self.by_expiry.first().filter(|(expires_at, _)| *expires_at <= at) {
            self.remove(&call);
        }
        if self.by_call.get(&request.call).is_none_or(|approval| approval.request.approval_id != request.approval_id) {
            // A narrowing that went stale keeps the call from running whole until someone decides again.
            let narrow = self.remove(&request.call).and_then(|stale| stale.narrow);
            self.insert(OpenApproval { request, state: ApprovalState::Pending, narrow, reason: None });
        }
    }

    pub(crate) fn resolve(&mut self, resolved: ApprovalResolved) {
        if let Some(approval) = self.take(&resolved.approval_id) {
            let narrow = Some(Stored { blob: resolved.blob, inline: resolved.narrow });
            let narrow = narrow.filter(|narrow| narrow.blob.is_some() || narrow.inline.is_some());
            self.insert(OpenApproval { state: resolved.state, narrow, reason: resolved.reason, ..approval });
        }
    }

    pub(crate) fn take(&mut self, id: &ApprovalId) -> Option<OpenApproval> {
        let call = *self.by_id.get(id)?;
        self.remove(&call)
    }

    /// Neither its call nor its id may stand for another approval afterwards.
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
                let (id, now) = (format!("a{id}").parse::<ApprovalId>().unwrap(), Timestamp::from_micros(now));
                if act == 0 {
                    unused.take(&id);
                    prop_assert!(unused.by_call.values().all(|it| it.request.approval_id != id));
                } else if act == 1 {
                    let event = json!({ "approval_id": id, "approved_by": "ana", "plan_id": "p", "state": "approved" });
                    unused.resolve(serde_json::from_str(&event.to_string()).unwrap());
                } else {
                    let (call, expires_at) = (Digest::blake3(&[call]), Timestamp::from_micros(expires_at));
                    let (plan_id, previewed, roles) = ("p".parse().unwrap(), BTreeMap::new(), Vec::new());
                    unused.ask(ApprovalRequested { approval_id: id, call, expires_at, plan_id, previewed, roles }, now);
                    prop_assert!(unused.by_call.iter().all(|(of, it)| *of == call || now < it.request.expires_at));
                }
                let all = || unused.by_call.values();
                let pending = all().filter(|it| it.is_undecided() && now < it.request.expires_at).count();
                prop_assert_eq!(unused.pending(now), pending);
                prop_assert_eq!((unused.by_id.len(), unused.by_expiry.len()), (all().len(), all().len()));
                for OpenApproval { request, .. } in all() {
                    prop_assert_eq!(unused.find(&request.approval_id).map(|it| it.request.call), Some(request.call));
                }
            }
        }
    }
}

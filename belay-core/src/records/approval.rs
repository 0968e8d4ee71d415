//! The record by which people find and read an approval, without its session's events.
//!
//! Whether a call may run is decided from those events alone. The record is written in the same commits.

use std::collections::BTreeMap;
use std::fmt;
use std::task::{Poll, ready};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::escape::Escaped;
use crate::base::exact::Json;
use crate::base::id::{ApprovalId, SessionId};
use crate::base::time::Timestamp;
use crate::ledger::event::ApprovalRequested;
use crate::ledger::{Note, Stored};
use crate::machine::{Cx, Draft, PollResult, Slot};
use crate::model::call::Plan;
use crate::model::verdict::ApprovalState;
use crate::policy::Policy;

pub(crate) const PREFIX: &str = "approval/";

/// How long after its expiry an approval can still be looked up.
const RECORDS_KEPT: Duration = Duration::from_secs(24 * 3_600);

/// A paused call, as its approver sees it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// What to approve or reject.
    pub id: ApprovalId,
    /// Where it stands.
    pub state: ApprovalState,
    /// The session that asks.
    pub session: SessionId,
    /// The step that was paused, or whose undo was.
    pub step: u64,
    /// The agent. It cannot decide on its own calls.
    pub initiated_by: String,
    /// The person that the agent works for.
    pub on_behalf_of: Option<String>,
    /// The session's scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// When it was asked for. The plan says when it expires.
    pub requested_at: Timestamp,
    /// The very plan that the approval is bound to. For an undo, `args` lists its calls.
    pub plan: Plan,
    /// What the captures saw, by name. A listing leaves these out.
    #[serde(skip_serializing)]
    pub snapshots: BTreeMap<String, Value>,
    /// The snapshots with their order and their digits.
    #[serde(rename = "snapshots", skip_deserializing)]
    pub exact_snapshots: BTreeMap<String, Json>,
    /// A rewind asks, and not the agent.
    pub is_undo: bool,
    /// A redo asks, and not the agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_redo: bool,
    /// Only a person with one of these roles may decide. If there are none, anyone but the agent may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// Who decided.
    pub decided_by: Option<String>,
    /// The reason that they gave.
    pub reason: Option<String>,
    /// The merge patch that they narrowed the arguments with.
    #[serde(skip_serializing)]
    pub narrow: Option<Value>,
    /// The patch with its order and its digits.
    #[serde(rename = "narrow", skip_deserializing)]
    pub exact_narrow: Option<Json>,
}

/// One line, safe for a terminal.
impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { tool, exact_args: args, explanation, .. } = &self.plan;
        let wants = if self.is_undo { "needs undoing with" } else { "wants" };
        let line = format!(
            "{} ({}): {} {wants} {tool} {args}: {}",
            self.id, self.state, self.initiated_by, explanation.headline
        );
        Escaped(&line).fmt(f)
    }
}

/// An approval as its record holds it, with users' data kept apart.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ApprovalRecord {
    pub(crate) approval: Approval,
    pub(crate) args: Stored,
    snapshots: BTreeMap<String, Stored>,
    pub(crate) narrow: Option<Stored>,
    /// The call only reads, so no fence stops it.
    #[serde(default)]
    pub(crate) is_read: bool,
    /// The step's events are marked `unsafe_passthrough`, and so must the decision be.
    #[serde(default)]
    pub(crate) passthrough: bool,
    /// Names the record of the call's [attempts](crate::records::attempts), by which other sessions learn of a
    /// rejection.
    #[serde(default, rename = "doubt")]
    pub(crate) keyless_call: Option<Digest>,
}

impl ApprovalRecord {
    pub(crate) fn find(cx: &Cx<'_>, id: &ApprovalId) -> PollResult<(Slot<Self>, Self)> {
        let mut slot = ready!(cx.record::<Self>(key(id)))?;
        let record = slot.value.take().filter(|record| record.is_visible(cx)).ok_or_else(|| not_found(id))?;
        Poll::Ready(Ok((slot, record)))
    }

    pub(crate) fn is_visible(&self, cx: &Cx<'_>) -> bool {
        cx.may_see(self.approval.scope.as_deref())
    }

    pub(crate) fn state(&self, now: Timestamp) -> ApprovalState {
        let lapsed = self.approval.state == ApprovalState::Pending && now >= self.approval.plan.expires_at;
        if lapsed { ApprovalState::Expired } else { self.approval.state }
    }

    /// Returns the approval with its arguments and snapshots.
    pub(crate) fn load(&self, cx: &Cx<'_>) -> PollResult<Approval> {
        ready!(cx.fetch(self.snapshots.values()))?;
        let mut approval = ready!(self.load_without_snapshots(cx))?;
        for (name, stored) in &self.snapshots {
            let snapshot = ready!(cx.load(stored))?;
            approval.snapshots.insert(name.clone(), snapshot.to_value());
            approval.exact_snapshots.insert(name.clone(), snapshot);
        }
        Poll::Ready(Ok(approval))
    }

    pub(crate) fn load_without_snapshots(&self, cx: &Cx<'_>) -> PollResult<Approval> {
        let mut approval = Approval { state: self.state(cx.now), ..self.approval.clone() };
        if let Some(patch) = &self.narrow {
            let patch = ready!(cx.load(patch))?;
            approval.narrow = Some(patch.to_value());
            approval.exact_narrow = Some(patch);
        }
        approval.plan.set_args(ready!(cx.load(&self.args))?);
        Poll::Ready(Ok(approval))
    }
}

fn key(id: &ApprovalId) -> String {
    format!("{PREFIX}{id}")
}

pub(crate) fn not_found(id: &ApprovalId) -> Error {
    Error::new(Code::ApprovalNotFound, format!("there is no approval {id} here; list the pending ones to find its id"))
}

/// A request for a new approval.
pub(crate) struct ApprovalRequest {
    pub(crate) step: u64,
    pub(crate) call: Digest,
    pub(crate) previewed: BTreeMap<String, Digest>,
    pub(crate) order: Vec<usize>,
    /// Without its arguments.
    pub(crate) plan: Plan,
    pub(crate) args: Stored,
    pub(crate) snapshots: BTreeMap<String, Stored>,
    pub(crate) is_undo: bool,
    pub(crate) is_redo: bool,
    pub(crate) is_read: bool,
    /// Stands for the call without its key. An undo has none.
    pub(crate) keyless_call: Option<Digest>,
}

impl ApprovalRequest {
    /// Adds the event and the record to a draft, and returns the id of the approval.
    pub(crate) fn add_to(self, cx: &mut Cx<'_>, policy: &Policy, draft: &mut Draft) -> ApprovalId {
        let Self { step, call, previewed, order, mut plan, args, snapshots, is_undo, is_redo, is_read, keyless_call } =
            self;
        let id = ApprovalId::generate(cx.entropy);
        let expires_at = plan.expires_at;
        draft.push(
            step,
            ApprovalRequested {
                approval_id: id.clone(),
                call,
                expires_at,
                moved_from: None,
                no_self_approval: !policy.allows_self_approval(),
                order,
                plan_id: plan.id.clone(),
                previewed,
                repeated: false,
                roles: policy.approver_roles(),
                tool: Some(plan.tool.clone()),
            },
        );
        // The reason may quote a capture's error, so it is cut to the length of a note.
        plan.not_undoable = plan.not_undoable.map(|why| Note::new(&why).as_str().into());
        let approval = Approval {
            id: id.clone(),
            state: ApprovalState::Pending,
            session: cx.session.clone(),
            step,
            initiated_by: cx.state.identity.initiated_by.clone(),
            on_behalf_of: cx.state.identity.on_behalf_of.clone(),
            scope: cx.state.identity.scope.clone(),
            requested_at: cx.now,
            plan,
            snapshots: BTreeMap::new(),
            exact_snapshots: BTreeMap::new(),
            is_undo,
            is_redo,
            roles: policy.approver_roles(),
            decided_by: None,
            reason: None,
            narrow: None,
            exact_narrow: None,
        };
        let record = ApprovalRecord {
            approval,
            args,
            snapshots,
            narrow: None,
            is_read,
            passthrough: draft.passthrough == Some(step),
            keyless_call,
        };
        draft.records.push(Slot::absent(key(&id)).put(&record, Some(expires_at.plus(RECORDS_KEPT)), cx.entropy));
        id
    }
}

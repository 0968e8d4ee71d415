//! Every kind of event, with its payload.
//!
//! Fields are declared in the order of their names in JSON: they are written as they stand, and
//! that is what makes the bytes canonical. An event holds at most one piece of users' data, in a
//! field of its own or, if it is large, in `blob`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BlobRef, Inline, Note, Stored};
use crate::base::digest::Digest;
use crate::base::effect::{Effect, Reversibility};
use crate::base::error::Code;
use crate::base::id::{ApprovalId, PlanId, RequestId, SessionId};
use crate::base::json;
use crate::base::time::{Timestamp, millis};
use crate::ledger::{Access, StepRef, Tally};
use crate::model::call::Operation;
use crate::model::call_error::Reason;
use crate::model::outcome::Problem;
use crate::model::server::RecordedServer;
use crate::model::verdict::{ApprovalState, Verdict};

/// An event and the step that it belongs to.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) step: Option<u64>,
    pub(crate) event: Event,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares each payload's struct, and [`Event`] over all of them. A field marked `?` is left out
/// of the JSON while it is empty.
macro_rules! events {
    ($($(#[$doc:meta])* $name:literal $kind:ident { $($(#[$about:meta])* $field:ident $(? $skip:literal)?: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Deserialize, Serialize)]
            pub(crate) struct $kind {
                $($(#[$about])* $(#[serde(default, skip_serializing_if = $skip)])? pub(crate) $field: $type,)*
            }

            impl From<$kind> for Event {
                fn from(payload: $kind) -> Self {
                    Self::$kind(payload)
                }
            }
        )*

        #[derive(Clone, Debug)]
        pub(crate) enum Event {
            $($kind($kind),)*
        }

        impl Event {
            pub(super) fn name(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => $name,)*
                }
            }

            pub(super) fn write_payload(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$kind(payload) => json::write(out, payload),)*
                }
            }

            /// Returns `None` for a type that this version does not know.
            pub(super) fn read(name: &str, payload: &str) -> Result<Option<Self>, serde_json::Error> {
                match name {
                    $($name => serde_json::from_str(payload).map(Self::$kind).map(Some),)*
                    _ => Ok(None),
                }
            }
        }
    };
}

events! {
    "session_started" SessionStarted {
        auto_compensate: bool,
        /// The policy, unless it is the default one.
        blob ?"Option::is_none": Option<BlobRef>,
        /// Written in the envelope.
        #[serde(skip)]
        identity: Identity,
        policy_hash: String,
        /// Where its calls go.
        servers ?"Vec::is_empty": Vec<RecordedServer>,
    }
    "contract_set_pinned" ContractSetPinned { blob: BlobRef, tool_count: usize }
    /// Another handle took the session over.
    "session_resumed" SessionResumed {
        blob ?"Option::is_none": Option<BlobRef>,
        policy_hash: String,
        servers ?"Vec::is_empty": Vec<RecordedServer>,
    }
    "session_fenced" SessionFenced { by: String }
    "session_reopened" SessionReopened { by: String }
    "session_closed" SessionClosed {}
    /// `rule` let through what `replaces` would have stopped.
    "config_override" ConfigOverride { replaces: String, rule: String }

    /// Opens the commit of a call or a plan that has any of this to record.
    "request_received" RequestReceived {
        access ?"Option::is_none": Option<Access>,
        /// The digest of the tool's contract.
        contract ?"Option::is_none": Option<Digest>,
        /// It only asks whether a replay would run.
        dry_run ?"is_default": bool,
        /// Absent if the name led to nothing that could be called.
        operation ?"Option::is_none": Option<Operation>,
        /// The hash of the plan that the call names.
        plan_id ?"Option::is_none": Option<PlanId>,
        /// The indeterminate step that the call takes up.
        repeats ?"Option::is_none": Option<u64>,
        replay_of ?"Option::is_none": Option<RequestId>,
        request_id ?"Option::is_none": Option<RequestId>,
        roles ?"Vec::is_empty": Vec<String>,
        scopes ?"Vec::is_empty": Vec<String>,
        tool: Arc<str>,
        version ?"Option::is_none": Option<Arc<str>>,
    }
    "plan_created" PlanCreated {
        args ?"Option::is_none": Inline,
        blob ?"Option::is_none": Option<BlobRef>,
        effects: Vec<Effect>,
        not_undoable ?"Option::is_none": Option<Note>,
        plan_id: PlanId,
        reversibility: Reversibility,
        tool: Arc<str>,
        unknown ?"Vec::is_empty": Vec<Note>,
        version ?"Option::is_none": Option<Arc<str>>,
    }
    "policy_evaluated" PolicyEvaluated {
        /// What the principal had used, and what the step is charged if it runs.
        budgets ?"Vec::is_empty": Vec<Tally>,
        headline ?"Option::is_none": Option<Note>,
        /// The verdict is a pause or a deny that `mode: observe` does not enforce.
        observed ?"is_default": bool,
        reasons: Vec<String>,
        /// The verdict is on the step's undo.
        undo ?"is_default": bool,
        verdict: Verdict,
    }
    "approval_requested" ApprovalRequested {
        approval_id: ApprovalId,
        /// Stands for the principal, the tool and the arguments.
        call: Digest,
        expires_at: Timestamp,
        plan_id: PlanId,
        /// The digest of each part of the world that the approver was shown.
        previewed: BTreeMap<String, Digest>,
        /// Whoever decides must have one of these.
        roles ?"Vec::is_empty": Vec<String>,
    }
    "approval_resolved" ApprovalResolved {
        approval_id: ApprovalId,
        /// Whoever decided, either way.
        approved_by: String,
        blob ?"Option::is_none": Option<BlobRef>,
        narrow ?"Option::is_none": Inline,
        plan_id: PlanId,
        reason: Option<Note>,
        /// The role that let them decide.
        role ?"Option::is_none": Option<String>,
        state: ApprovalState,
    }

    /// The durable intent. The tool and its arguments are in the step's `plan_created`.
    "step_journaled" StepJournaled {
        approval_id ?"Option::is_none": Option<ApprovalId>,
        blob ?"Option::is_none": Option<BlobRef>,
        /// Stands for the call without the arguments that its key is made from.
        call: Digest,
        /// The concrete calls of the captures that a rewind repeats, by name.
        captures ?"Option::is_none": Inline,
        deadline: Timestamp,
        /// Names the idempotency record that the step claimed.
        key ?"Option::is_none": Option<Digest>,
        /// How many steps under that key had been undone. The key that is forwarded changes with it.
        key_generation ?"Option::is_none": Option<u64>,
        /// The arguments are not the agent's, but as an approver narrowed them.
        narrowed ?"is_default": bool,
        /// It repeats a call that ended in a tool's error, and that may have taken effect.
        repeats_error ?"is_default": bool,
        /// Added to the payload of each of the step's events as they are written.
        #[serde(default, skip_serializing)]
        unsafe_passthrough: bool,
    }
    "state_captured" StateCaptured {
        #[serde(rename = "as")]
        name: Arc<str>,
        blob ?"Option::is_none": Option<BlobRef>,
        /// Why there is no snapshot.
        error ?"Option::is_none": Option<Note>,
        moment: Moment,
        snapshot ?"Option::is_none": Inline,
    }
    "tool_called" ToolCalled { tool: Arc<str> }
    /// A read uses up its approval and its share of caps. It is sent only once this is stored.
    "read_started" ReadStarted { approval_id ?"Option::is_none": Option<ApprovalId> }
    /// The attempts of a step or a plan that failed, and were followed by a pause for another.
    "call_retried" CallRetried { attempts: Vec<Attempt> }
    /// This many calls and plans were refused as `rate_limited` since the last such event.
    "calls_throttled" CallsThrottled { count: u64 }
    "result_recorded" ResultRecorded {
        /// The approval that a read used.
        approval_id ?"Option::is_none": Option<ApprovalId>,
        blob ?"Option::is_none": Option<BlobRef>,
        /// A read's result is kept only as this.
        digest ?"Option::is_none": Option<Digest>,
        /// Why the result is not here.
        omitted ?"Option::is_none": Option<Note>,
        result ?"Option::is_none": Inline,
    }
    "compensation_registered" CompensationRegistered {
        blob ?"Option::is_none": Option<BlobRef>,
        reason ?"Option::is_none": Option<Note>,
        reversible: bool,
        undo ?"Option::is_none": Inline,
    }
    "step_committed" StepCommitted {
        /// Another session's step was under way at the same time, with one of the same captures.
        overlapped ?"Option::is_none": Option<StepRef>,
    }
    /// A refusal, or a call that had no effect. It has the arguments if no `plan_created` does.
    "step_failed" StepFailed {
        args ?"Option::is_none": Inline,
        blob ?"Option::is_none": Option<BlobRef>,
        error: Cause,
        tool: Arc<str>,
    }
    "step_indeterminate" StepIndeterminate {
        reason: Note,
        retry_after_ms ?"Option::is_none": Option<u64>,
        /// The call is known to be still running, and its answer is awaited until then.
        running_until ?"Option::is_none": Option<Timestamp>,
        /// Every sending of the call was answered with an error, so none is still running.
        tool_error ?"is_default": bool,
        upstream_code ?"Option::is_none": Option<Code>,
        upstream_status ?"Option::is_none": Option<u16>,
    }
    /// The durable intent to send an indeterminate step's call again.
    "step_resent" StepResent { deadline: Timestamp }
    /// Stands in for a lost answer: the step's, whose outcome follows, or with `call` that undo call's.
    "step_resolved" StepResolved {
        applied: bool,
        by ?"Option::is_none": Option<String>,
        call ?"Option::is_none": Option<usize>,
        means: Means,
        reason ?"Option::is_none": Option<Note>,
    }
    /// A repeated idempotency key was answered with the result of an earlier step.
    "step_replayed" StepReplayed { of_session: SessionId, of_step: u64, tool: Arc<str> }

    "rewind_requested" RewindRequested {
        by: String,
        force: bool,
        /// No other rewind starts before this, or before a later event of this one says.
        held_until: Timestamp,
        /// The operator says that a server with other settings is the one that the session used.
        server_moved ?"is_default": bool,
        skip_and_continue: bool,
        to_step: Option<u64>,
    }
    /// The rewind is still waiting for an undo call.
    "rewind_continued" RewindContinued { held_until: Timestamp }
    /// The durable intent of the undo call at position `call`.
    "compensation_started" CompensationStarted {
        approval_id ?"Option::is_none": Option<ApprovalId>,
        call: usize,
        deadline: Timestamp,
        held_until: Timestamp,
        /// Forwarded to the tool, and again if the call is sent again.
        key ?"Option::is_none": Option<Digest>,
        tool: Arc<str>,
    }
    "compensation_executed" CompensationExecuted {
        blob ?"Option::is_none": Option<BlobRef>,
        call: usize,
        result ?"Option::is_none": Inline,
        step_seq: u64,
        tool: Arc<str>,
    }
    /// With `call`, that undo call failed; without, a check did.
    "compensation_failed" CompensationFailed {
        call: Option<usize>,
        error: Cause,
        /// The captures were the same right before the only undo call and right after it.
no_effect ?"is_default": bool,
/// Which of the session's rewinds says so, from 1.
        rewind: u64,
        step_seq: u64,
        /// The call was answered with an error, so it is not still running.
        tool_error ?"is_default": bool,
    }
    /// A rewind that had stalled and been overtaken got an undo call out, which may have landed on later work.
    "compensation_overtaken" CompensationOvertaken { call: usize, rewind: u64, tool: Arc<str> }
    /// A person has looked at what such a call left.
    "compensation_reviewed" CompensationReviewed { by: String, reason ?"Option::is_none": Option<Note> }
    /// All of a step's undo calls are made, and all the checks that it has passed.
    "step_compensated" StepCompensated {
        /// A call was sent twice, and the first sending may land until then.
        stray_until ?"Option::is_none": Option<Timestamp>,
        /// Why nothing shows that the undo worked.
        unchecked ?"Option::is_none": Option<Note>,
        verified: bool,
    }
    "rewind_completed" RewindCompleted {
        /// How many steps ended in each class.
        classes: BTreeMap<String, u64>,
        fully_rewound: bool,
    }
}

/// Whose session it is, and under which contracts.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(crate) struct Identity {
    pub(crate) initiated_by: String,
    pub(crate) on_behalf_of: Option<String>,
    pub(crate) set_hash: String,
}

/// When a snapshot was taken.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Moment {
    Before,
    After,
    /// Just before a forced undo wrote over it.
    Overwritten,
    /// When an undo of several calls stopped part of the way.
    Interrupted,
    /// Just before an undo that did not put everything back.
    BeforeUndo,
    /// Just after that undo.
    AfterUndo,
}

/// How the fate of a call with a lost answer came to be known.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Means {
    Capture,
    Operator,
    Reconcile,
}

impl StateCaptured {
    /// Returns the snapshot, or why there is none.
    pub(crate) fn stored(&self) -> Result<Stored, String> {
        self.error
            .clone()
            .map_or_else(|| Ok(Stored { blob: self.blob, inline: self.snapshot.clone() }), |why| Err(why.into()))
    }
}

impl StepIndeterminate {
    pub(crate) fn because(reason: &str) -> Self {
        Self::of(&reason.into())
    }

    pub(crate) fn of(reason: &Reason) -> Self {
        Self {
            reason: Note::new(reason),
            retry_after_ms: reason.retry_after.map(millis),
            running_until: None,
            tool_error: false,
            upstream_code: reason.code,
            upstream_status: reason.status,
        }
    }
}

/// One failed request to a tool.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Attempt {
    pub(crate) code: Code,
    pub(crate) pause_ms: u64,
    pub(crate) tool: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) upstream_status: Option<u16>,
}

/// An error as the ledger keeps it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Cause {
    pub(crate) code: Code,
    pub(crate) detail: Note,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry_after_ms: Option<u64>,
    pub(crate) retryable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) upstream_status: Option<u16>,
}

impl Cause {
    pub(crate) fn new(code: Code, detail: &str) -> Self {
        Self {
            code,
            detail: Note::new(detail),
            retry_after_ms: None,
            retryable: code.is_retryable(),
            upstream_status: None,
        }
    }

    pub(crate) fn of(problem: &Problem) -> Self {
        let (retry_after_ms, upstream_status) = (problem.retry_after.map(millis), problem.upstream_status);
        Self { retry_after_ms, upstream_status, ..Self::new(problem.code, &problem.message) }
    }
}

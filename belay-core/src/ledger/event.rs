//! Every kind of event, with its payload.
//!
//! A field that may hold users' data, or a digest from which it could be guessed, is marked `=> data`. It is stored
//! beside the chain, which holds only a salted hash of it. An event holds at most one argument, result or snapshot, in
//! a field of its own or, if it is large, in `blob`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BlobRef, ContentRef, Inline, Note, Stored};
use crate::base::digest::Digest;
use crate::base::effect::{Effect, Reversibility};
use crate::base::error::Code;
use crate::base::id::{ApprovalId, PlanId, RequestId, SessionId};
use crate::base::identity::Identity;
use crate::base::json;
use crate::base::ranges::Ranges;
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

/// The two parts of a payload.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Part {
    Chained,
    Data,
}

/// Starts a member of a JSON object. The names of payloads' members need no escaping.
pub(super) fn write_key(out: &mut Vec<u8>, key: &str) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    out.push(b'"');
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

/// Writes one field of a payload, if it belongs to this part.
macro_rules! write_field {
    ($out:ident, $part:ident, $key:expr, $value:expr, envelope) => {};
    ($out:ident, $part:ident, $key:expr, $value:expr $(, $marked:ident)?) => {
        if $part == part_of!($($marked)?) {
            write_key($out, $key);
            json::write($out, $value);
        }
    };
}

macro_rules! part_of {
    () => {
        Part::Chained
    };
    (data) => {
        Part::Data
    };
}

/// Declares each payload's struct, and [`Event`] over all of them. A field is `name: Type`, with these options:
///
/// - `name as "key"` gives it another name in JSON.
/// - `name ?test` leaves it out while that function holds.
/// - `=> data` puts it beside the chain, and `=> envelope` says that it is not written with the payload at all.
macro_rules! events {
    ($(
        $(#[$doc:meta])* $name:literal $kind:ident {
            $($(#[$about:meta])* $field:ident $(as $key:literal)? $(? $skip:path)?: $type:ty $(=> $marked:ident)?),* $(,)?
        }
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Deserialize, Serialize)]
            pub(crate) struct $kind {
                $(
                    $(#[$about])*
                    $(#[serde(rename = $key)])?
                    $(#[serde(default)] #[doc = concat!("Left out if `", stringify!($skip), "`.")])?
                    pub(crate) $field: $type,
                )*
            }

            impl $kind {
                #[allow(unused_variables, clippy::ptr_arg)]
                fn write_members(&self, part: Part, out: &mut Vec<u8>) {
                    $(
                        let is_left_out = false $(|| $skip(&self.$field))?;
                        if !is_left_out {
                            write_field!(out, part, [$($key,)? stringify!($field)][0], &self.$field $(, $marked)?);
                        }
                    )*
                }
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

            /// Writes the members of one part of the payload, without the braces.
            pub(super) fn write_members(&self, part: Part, out: &mut Vec<u8>) {
                match self {
                    $(Self::$kind(payload) => payload.write_members(part, out),)*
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
    /// The first event of every session.
    "session_started" SessionStarted {
        /// Whether the session is a saga, which rewinds itself when a step fails.
        auto_compensate: bool,
        /// The policy, unless it is the default one.
        blob ?Option::is_none: Option<BlobRef>,
        /// Stored in the event's envelope, and not in its payload.
        #[serde(skip)]
        identity: Identity => envelope,
        /// The name that its caller chose.
        name ?Option::is_none: Option<String>,
        policy_hash: String,
        scope ?Option::is_none: Option<String>,
        /// The servers that the session's calls go to.
        servers ?Vec::is_empty: Vec<RecordedServer> => data,
    }
    /// Keeps the session's contracts, so that it can be rewound whatever becomes of their files. Any but the first
    /// is an upgrade, and holds for the steps after it.
    "contract_set_pinned" ContractSetPinned {
        blob: BlobRef,
        /// In an upgrade, the tools whose terms have changed. Their open approvals are void.
        changed ?Vec::is_empty: Vec<Arc<str>>,
        /// In an upgrade, the hash of the new set.
        set_hash ?Option::is_none: Option<String>,
        /// The digest of the set without its summaries and descriptions.
        terms ?Option::is_none: Option<Digest>,
        tool_count: usize,
    }

    /// The host has replaced its policy, and the session's calls are judged by the new one from here on.
    "policy_changed" PolicyChanged { blob ?Option::is_none: Option<BlobRef>, policy_hash: String }
    /// Another handle took the session over.
    "session_resumed" SessionResumed {
        blob ?Option::is_none: Option<BlobRef>,
        policy_hash: String,
        servers ?Vec::is_empty: Vec<RecordedServer> => data,
    }
    /// The session makes no more mutations until it is reopened.
    "session_fenced" SessionFenced {
        by: String,
        /// The rewind of chosen steps, or the redo, that sets the fence will also lift it.
        temporary ?is_default: bool,
    }
    "session_reopened" SessionReopened { by: String }
    "session_closed" SessionClosed {}
    /// The session's state as it was before this commit, so that opening the session need not read what came earlier.
    "state_recorded" StateRecorded {
        /// JSON, as text.
        state: String => data,
        /// Says what the state's fields mean. One of another version is passed over.
        version: u32,
    }
    /// Accounts for links whose data has been removed.
    "data_erased" DataErased {
        by: String,
        /// Their positions, from 1.
        links: Ranges,
        /// The session's state as JSON text, without what was erased. A fold takes it over, since it can no longer work
        /// the state out.
        state: String => data,
        steps: Ranges,
    }

    /// Never written. A reader makes it for a step whose own data is gone from a link.
    "step_erased" StepErased {}

    /// The `tools` rule `rule` gave a milder verdict than the default that it `replaces`.
    "config_override" ConfigOverride { replaces: String, rule: String }

    /// The first event in the commit of a call or a plan. It is left out if the request has nothing of this to record.
    "request_received" RequestReceived {
        access ?Option::is_none: Option<Access>,
        /// The digest of the tool's contract.
        contract ?Option::is_none: Option<Digest>,
        /// The request only asks whether a replay would run.
        dry_run ?is_default: bool,
        /// Absent if the name led to nothing that could be called.
        operation ?Option::is_none: Option<Operation>,
        /// The hash of the plan that the call names.
        plan_id ?Option::is_none: Option<PlanId>,
        /// The earlier step, of unknown outcome, that this call repeats.
        repeats ?Option::is_none: Option<u64>,
        replay_of ?Option::is_none: Option<RequestId>,
        request_id ?Option::is_none: Option<RequestId>,
        roles ?Vec::is_empty: Vec<String>,
        scopes ?Vec::is_empty: Vec<String>,
        tool: Arc<str>,
        version ?Option::is_none: Option<Arc<str>>,
    }
    /// What a call would do. It is written for a call and for a preview, which has no step.
    "plan_created" PlanCreated {
        args ?Option::is_none: Inline => data,
        blob ?Option::is_none: Option<BlobRef> => data,
        effects: Vec<Effect>,
        /// Why the call could not be undone, if that is known before it runs.
        not_undoable ?Option::is_none: Option<Note> => data,
        plan_id: PlanId,
        reversibility: Reversibility,
        tool: Arc<str>,
        /// What could not be worked out about the call's effects.
        unknown ?Vec::is_empty: Vec<Note> => data,
        version ?Option::is_none: Option<Arc<str>>,
    }
    "policy_evaluated" PolicyEvaluated {
        /// What the principal had used, and what the step is charged if it runs.
        budgets ?Vec::is_empty: Vec<Tally>,
        headline ?Option::is_none: Option<Note> => data,
        /// The verdict is a pause or a deny that `mode: observe` does not enforce.
        observed ?is_default: bool,
        /// The rules that fired, such as `caps[1]`.
        reasons: Vec<String>,
        /// The verdict is on the step's undo.
        undo ?is_default: bool,
        verdict: Verdict,
    }
    "approval_requested" ApprovalRequested {
        approval_id: ApprovalId,
        /// The digest of the principal, the tool and the arguments.
        call: Digest => data,
        expires_at: Timestamp,
        /// The session that had asked for it, and of which this step is a copy.
        moved_from ?Option::is_none: Option<SessionId>,
        /// The person that the agent works for may not approve it.
        no_self_approval ?is_default: bool,
        /// The position of each argument, in the order of their names. The approved call runs in this order.
        order ?Vec::is_empty: Vec<usize>,
        plan_id: PlanId,
        /// The digest of each part of the world that the approver was shown.
        previewed: BTreeMap<String, Digest> => data,
        /// The call was made again while it waited, and this only repeats the request.
        repeated ?is_default: bool,
        /// Whoever decides must have one of these.
        roles ?Vec::is_empty: Vec<String>,
        tool ?Option::is_none: Option<Arc<str>>,
    }
    "approval_resolved" ApprovalResolved {
        approval_id: ApprovalId,
        /// The person who decided, even if the decision was to reject.
        approved_by: String,
        blob ?Option::is_none: Option<BlobRef> => data,
        /// The approver's patch to the arguments.
        narrow ?Option::is_none: Inline => data,
        plan_id: PlanId,
        reason: Option<Note> => data,
        /// The role that let them decide.
        role ?Option::is_none: Option<String>,
        state: ApprovalState,
        tool ?Option::is_none: Option<Arc<str>>,
    }
    /// The approval has gone to a later session of the same agent, and this one cannot use it.
    "approval_moved" ApprovalMoved { approval_id: ApprovalId, to: SessionId }

    /// The durable intent. The tool and its arguments are in the step's `plan_created`.
    "step_journaled" StepJournaled {
        approval_id ?Option::is_none: Option<ApprovalId>,
        blob ?Option::is_none: Option<BlobRef> => data,
        /// The digest of the call, leaving out the arguments that its idempotency key is made from.
        call: Digest => data,
        /// The concrete calls of the captures that a rewind repeats, by name.
        captures ?Option::is_none: Inline => data,
        /// When the call times out. A step with no outcome after this time is indeterminate.
        deadline: Timestamp,
        /// Names the idempotency record that the step claimed.
        key ?Option::is_none: Option<Digest> => data,
        /// How many steps under that key had been undone. The key that is forwarded changes with it.
        key_generation ?Option::is_none: Option<u64>,
        /// The arguments are not the agent's, but as an approver narrowed them.
        narrowed ?is_default: bool,
        /// The hash of the permit, if the host runs the tool.
        permit ?Option::is_none: Option<Digest>,
        /// The undone step whose call an operator makes again with this one.
        redoes ?Option::is_none: Option<u64>,
        /// The step repeats a call that ended in a tool's error, and that may have taken effect.
        repeats_error ?is_default: bool,
        /// Added to the payload of each of the step's events as they are written.
        #[serde(default)]
        unsafe_passthrough: bool => envelope,
    }
    /// One snapshot of one capture.
    "state_captured" StateCaptured {
        name as "as": Arc<str>,
        blob ?Option::is_none: Option<BlobRef> => data,
        /// The contents of large files, which the snapshot only names.
        contents ?Vec::is_empty: Vec<ContentRef> => data,
        /// Why there is no snapshot.
        error ?Option::is_none: Option<Note> => data,
        moment: Moment,
        snapshot ?Option::is_none: Inline => data,
    }
    /// Written in the same commit as the intent, and so before the call is sent.
    "tool_called" ToolCalled { tool: Arc<str> }
    /// A read uses up its approval and its share of caps, or gets a permit. It is sent only once this is stored.
    "read_started" ReadStarted {
        approval_id ?Option::is_none: Option<ApprovalId>,
        permit ?Option::is_none: Option<ReadPermit>,
    }
    /// The attempts of a step or a plan that failed, and were followed by a pause for another.
    "call_retried" CallRetried { attempts: Vec<Attempt> }
    /// This many calls and plans were refused as `rate_limited` since the last such event.
    "calls_throttled" CallsThrottled { count: u64 }
    "result_recorded" ResultRecorded {
        /// The approval that a read used.
        approval_id ?Option::is_none: Option<ApprovalId>,
        blob ?Option::is_none: Option<BlobRef> => data,
        /// A read's result is kept only as this.
        digest ?Option::is_none: Option<Digest> => data,
        /// Why the result is not here.
        omitted ?Option::is_none: Option<Note> => data,
        result ?Option::is_none: Inline => data,
        /// Only a read names it.
        tool ?Option::is_none: Option<Arc<str>>,
    }

    /// The step's undo calls with their arguments filled in, or the `reason` that it has none.
    "compensation_registered" CompensationRegistered {
        blob ?Option::is_none: Option<BlobRef> => data,
        reason ?Option::is_none: Option<Note> => data,
        reversible: bool,
        undo ?Option::is_none: Inline => data,
    }
    /// The mutation took effect.
    "step_committed" StepCommitted {
        /// Another session's step was under way at the same time, with one of the same captures.
        overlapped ?Option::is_none: Option<StepRef>,
        tool ?Option::is_none: Option<Arc<str>>,
    }
    /// A refusal, or a call that had no effect. It has the arguments if no `plan_created` does.
    "step_failed" StepFailed {
        args ?Option::is_none: Inline => data,
        blob ?Option::is_none: Option<BlobRef> => data,
        error: Cause => data,
        tool: Arc<str>,
        /// The call had passed the gate in an earlier commit.
        was_sent ?is_default: bool,
    }
    /// The mutation may or may not have taken effect.
    "step_indeterminate" StepIndeterminate {
        reason: Note => data,
        retry_after_ms ?Option::is_none: Option<u64>,
        /// The call is known to be still running, and its answer is awaited until then.
        running_until ?Option::is_none: Option<Timestamp>,
        tool ?Option::is_none: Option<Arc<str>>,
        /// Every sending of the call was answered with an error, so none is still running.
        tool_error ?is_default: bool,
        upstream_code ?Option::is_none: Option<Code>,
        upstream_status ?Option::is_none: Option<u16>,
    }
    /// The durable intent to send an indeterminate step's call again.
    "step_resent" StepResent { deadline: Timestamp, permit ?Option::is_none: Option<Digest> }
    /// Says whether a call with a lost answer took effect. Without `call`, that is the step's own call, and the step's
    /// outcome follows in the same commit. With `call`, it is the undo call at that position.
    "step_resolved" StepResolved {
        applied: bool,
        by ?Option::is_none: Option<String>,
        call ?Option::is_none: Option<usize>,
        means: ResolvedBy,
        reason ?Option::is_none: Option<Note> => data,
    }
    /// A repeated idempotency key was answered with the result of an earlier step.
    "step_replayed" StepReplayed { of_session: SessionId, of_step: u64, tool: Arc<str> }

    /// Starts a rewind, and takes the session's lease.
    "rewind_requested" RewindRequested {
        by: String,
        force: bool,
        /// When the lease expires, unless a later event of this rewind renews it. No other rewind starts before then.
        held_until: Timestamp,
        /// The steps to undo, if not all.
        only ?Vec::is_empty: Vec<u64>,
        /// The operator says that a server with other settings is the one that the session used.
        server_moved ?is_default: bool,
        skip_and_continue: bool,
        to_step: Option<u64>,
    }
    /// Renews the lease while the rewind waits for an undo call.
    "rewind_continued" RewindContinued { held_until: Timestamp }
    /// The durable intent of the undo call at position `call`.
    "compensation_started" CompensationStarted {
        approval_id ?Option::is_none: Option<ApprovalId>,
        call: usize,
        deadline: Timestamp,
        held_until: Timestamp,
        /// Forwarded to the tool, and again if the call is sent again.
        key ?Option::is_none: Option<Digest>,
        tool: Arc<str>,
    }
    /// The undo call at position `call` succeeded.
    "compensation_executed" CompensationExecuted {
        blob ?Option::is_none: Option<BlobRef> => data,
        call: usize,
        result ?Option::is_none: Inline => data,
        step_seq: u64,
        tool: Arc<str>,
    }
    /// With `call`, the undo call at that position failed or its answer was lost. Without `call`, a check failed.
    "compensation_failed" CompensationFailed {
        call: Option<usize>,
        error: Cause => data,
        /// The captures were the same right before the only undo call and right after it.
        no_effect ?is_default: bool,
        /// The number of the rewind that records the failure, from 1.
        rewind: u64,
        step_seq: u64,
        /// The step's own tool.
        tool ?Option::is_none: Option<Arc<str>>,
        /// The call was answered with an error, so it is not still running.
        tool_error ?is_default: bool,
    }
    /// A rewind that had stalled and been overtaken got an undo call out, which may have landed on later work.
    "compensation_overtaken" CompensationOvertaken { call: usize, rewind: u64, tool: Arc<str> }
    /// An operator has checked by hand what the call of a `compensation_overtaken` left behind.
    "compensation_reviewed" CompensationReviewed { by: String, reason ?Option::is_none: Option<Note> => data }
    /// The step is undone: all of its undo calls were made, and none of its checks failed.
    "step_compensated" StepCompensated {
        /// The operator who says that they have undone it by hand.
        by ?Option::is_none: Option<String>,
        /// It was undone by hand, and had no undo calls.
        had_no_undo ?is_default: bool,
        /// A call was sent twice, and the earlier sending may still reach the tool until this time.
        stray_until ?Option::is_none: Option<Timestamp>,
        tool ?Option::is_none: Option<Arc<str>>,
        /// Why nothing shows that the undo worked.
        unchecked ?Option::is_none: Option<Note> => data,
        verified: bool,
    }
    /// An operator has had the step's undo built anew, from a mended contract.
    "compensation_rebuilt" CompensationRebuilt {
        blob ?Option::is_none: Option<BlobRef> => data,
        by: String,
        /// How many of the new calls are the same as old ones that have been made.
        calls_done: usize,
        /// The mended contract, as JSON text.
        contract: String,
        had_no_undo ?is_default: bool,
        undo ?Option::is_none: Inline => data,
    }

    /// Starts a redo of these undone steps, and takes the lease that a rewind would.
    "redo_requested" RedoRequested { by: String, force: bool, held_until: Timestamp, steps: Ranges }

    /// Ends a redo, and releases the lease.
    "redo_completed" RedoCompleted { fully_redone: bool }

    /// Ends a rewind, and releases the lease.
    "rewind_completed" RewindCompleted {
        /// How many steps ended in each class.
        classes: BTreeMap<String, u64>,
        fully_rewound: bool,
    }
}

/// Returns what stands in for an event's data once that is erased: an empty value for each field that it must have.
pub(super) fn erased_data(name: &str) -> Cow<'static, str> {
    match name {
        "approval_requested" => format!(r#"{{"call":"{}","previewed":{{}}}}"#, Digest::default()).into(),
        "step_journaled" => format!(r#"{{"call":"{}"}}"#, Digest::default()).into(),
        "state_recorded" | "data_erased" => r#"{"state":""}"#.into(),
        "step_failed" | "compensation_failed" => {
            r#"{"error":{"code":"erased","detail":"erased","retryable":false}}"#.into()
        }
        "step_indeterminate" => r#"{"reason":"erased"}"#.into(),
        _ => "{}".into(),
    }
}

impl Event {
    /// Says whether its data is the session's state, which may hold that of any step.
    pub(crate) fn is_state(&self) -> bool {
        matches!(self, Self::StateRecorded(_) | Self::DataErased(_))
    }

    /// Says whether another process may be waiting for it. The events of ordinary calls are left out, because a
    /// notification would slow each of them down.
    pub(crate) fn is_awaited(&self) -> bool {
        matches!(
            self,
            Self::ApprovalRequested(_)
                | Self::ApprovalResolved(_)
                | Self::RewindRequested(_)
                | Self::RewindCompleted(_)
                | Self::RedoRequested(_)
                | Self::RedoCompleted(_)
                | Self::SessionClosed(_)
        )
    }

    /// Says whether a step loses its arguments, its snapshots or its undo if this event's data is erased.
    pub(crate) fn is_vital(&self) -> bool {
        matches!(
            self,
            Self::PlanCreated(_)
                | Self::StepJournaled(_)
                | Self::StateCaptured(_)
                | Self::CompensationRegistered(_)
                | Self::CompensationRebuilt(_)
                | Self::StepFailed(_)
        )
    }
}

/// When a snapshot was taken.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Moment {
    /// Just before the step's call.
    Before,
    /// Just after the step's call.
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

/// How Belay learnt whether a call with a lost answer took effect.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ResolvedBy {
    /// By comparing snapshots.
    Capture,
    /// A person said so.
    Operator,
    /// By the contract's `reconcile` read.
    Reconcile,
}

impl StateCaptured {
    /// Returns the snapshot, or why there is none.
    pub(crate) fn stored(&self) -> Result<Stored, String> {
        match &self.error {
            Some(why) => Err(why.clone().into()),
            None => Ok(Stored { blob: self.blob, inline: self.snapshot.clone() }),
        }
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
            tool: None,
            tool_error: false,
            upstream_code: reason.code,
            upstream_status: reason.status,
        }
    }
}

/// The permit of a read that the host runs.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct ReadPermit {
    /// From then on it may be forgotten.
    pub(crate) expires_at: Timestamp,
    pub(crate) hash: Digest,
}

/// One failed request to a tool.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Attempt {
    pub(crate) code: Code,
    /// The backoff before the next attempt.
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
        Self {
            retry_after_ms: problem.retry_after.map(millis),
            upstream_status: problem.upstream_status,
            ..Self::new(problem.code, &problem.message)
        }
    }
}

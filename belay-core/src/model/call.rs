//! A call as an agent asks for it, and the plan of what it would do.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::digest::Digest;
use crate::base::effect::{Effect, Reversibility};
use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::id::{PlanId, RequestId};
use crate::base::time::Timestamp;
use crate::model::tool::Attachment;
use crate::model::verdict::{Explanation, Verdict};

/// A tool call that an agent wants to make.
///
/// It serialises, for a queue, and reads back without its attachment.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub(crate) tool: String,
    pub(crate) args: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) idempotency_key: Option<String>,
    /// The secret id of the plan that the call confirms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) plan: Option<PlanId>,
    #[serde(skip)]
    pub(crate) attachment: Option<Attachment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) request_id: Option<RequestId>,
    /// The only kind of tool that the caller accepts. See [`Call::only`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) operation: Option<Operation>,
    /// The recorded call that this one replays, if it is a replay.
    #[serde(skip)]
    pub(crate) origin: Option<Box<ReplayOrigin>>,
    #[serde(skip)]
    pub(crate) runner: Runner,
}

impl Call {
    /// Names a tool and its arguments.
    pub fn new(tool: impl Into<String>, args: Value) -> Self {
        Self::exact(tool, args.into())
    }

    /// Names a tool and arguments that keep their order and their digits. Use it where the arguments come as text.
    ///
    /// ```
    /// # use belay_core::Call;
    /// let call = Call::exact("transfer", r#"{"to": "ana", "eth": 1.000000000000000001}"#.parse()?);
    /// # Ok::<(), belay_core::Error>(())
    /// ```
    pub fn exact(tool: impl Into<String>, args: Json) -> Self {
        Self {
            tool: tool.into(),
            args,
            idempotency_key: None,
            plan: None,
            attachment: None,
            request_id: None,
            operation: None,
            origin: None,
            runner: Runner::Transport,
        }
    }

    /// Returns the tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns the arguments.
    pub fn args(&self) -> &Json {
        &self.args
    }

    /// Makes a repeat of this mutation return the recorded result, until its step is undone, in any session of
    /// the same principal that has the same scope and works for the same person. A key that the contract gives comes first.
    #[must_use]
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    /// Records the call under an id, by which an operator finds it in any session. Ids need not be unique.
    #[must_use]
    pub fn request_id(self, id: RequestId) -> Self {
        Self { request_id: Some(id), ..self }
    }

    /// Confirms a plan that this principal made, in any session. The call is refused if the plan was for
    /// other arguments or another state of the world, has expired, or has been used.
    #[must_use]
    pub fn plan(self, plan: PlanId) -> Self {
        Self { plan: Some(plan), ..self }
    }

    /// Refuses the call unless its tool is of this kind, for a service that has separate routes for reads and
    /// mutations.
    #[must_use]
    pub fn only(self, operation: Operation) -> Self {
        Self { operation: Some(operation), ..self }
    }

    /// Passes something to the transport, such as a token or a connection, with the call and with each read that is
    /// made for it. Belay does not look at it or record it.
    #[must_use]
    pub fn attach(self, attachment: Arc<impl Any + Send + Sync>) -> Self {
        Self { attachment: Some(attachment), ..self }
    }
}

/// What a call would do, and what policy says of it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "PlanMembers")]
#[non_exhaustive]
pub struct Plan {
    /// What [`Call::plan`] takes. In an approval it is only the hash of that.
    pub id: PlanId,
    /// The tool.
    pub tool: Arc<str>,
    /// The arguments.
    #[serde(skip)]
    pub args: Value,
    /// The arguments with their order and their digits. Show these to a person who approves.
    #[serde(rename = "args")]
    pub exact_args: Json,
    /// What it would do.
    pub effects: Vec<Effect>,
    /// What could not be worked out.
    pub unknown: Vec<String>,
    /// What the contract says of the tool.
    pub reversibility: Reversibility,
    /// Why this call could not be undone, if that is known already.
    pub not_undoable: Option<String>,
    /// What policy says now. It is asked again when the call is made.
    pub verdict: Verdict,
    /// The verdict would stop the call, but the policy has `mode: observe`, so the call would run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    /// The rules that fired, and why.
    pub explanation: Explanation,
    /// When the plan stops being usable.
    pub expires_at: Timestamp,
}

/// A plan as it is written, with its arguments once.
#[derive(Deserialize)]
struct PlanMembers {
    id: PlanId,
    tool: Arc<str>,
    args: Value,
    effects: Vec<Effect>,
    unknown: Vec<String>,
    reversibility: Reversibility,
    not_undoable: Option<String>,
    verdict: Verdict,
    #[serde(default)]
    observed: bool,
    explanation: Explanation,
    expires_at: Timestamp,
}

impl From<PlanMembers> for Plan {
    fn from(members: PlanMembers) -> Self {
        let PlanMembers {
            id,
            tool,
            args,
            effects,
            unknown,
            reversibility,
            not_undoable,
            verdict,
            observed,
            explanation,
            expires_at,
        } = members;
        let exact_args = Json::from(&args);
        Self {
            id,
            tool,
            args,
            exact_args,
            effects,
            unknown,
            reversibility,
            not_undoable,
            verdict,
            observed,
            explanation,
            expires_at,
        }
    }
}

impl Plan {
    pub(crate) fn set_args(&mut self, args: Json) {
        self.args = args.to_value();
        self.exact_args = args;
    }
}

/// Whether a tool reads or changes things.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// It changes nothing.
    Read,
    /// It may change something.
    Mutation,
}

/// Who runs a call's tool.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Runner {
    /// Belay, through a transport.
    #[default]
    Transport,
    /// The host, under a permit.
    Host,
    /// A client of the host, under a permit. Its word is trusted only for the tools that are declared external.
    Client,
}

/// What a replay needs to know of the recorded call that it makes again.
#[derive(Clone, Debug)]
pub(crate) struct ReplayOrigin {
    /// The request id of the recorded call.
    pub(crate) request: RequestId,
    /// The digest of the tool's contract at that time. A replay under another contract is refused.
    pub(crate) contract: Option<Digest>,
    /// Whether the recorded call was a read that was sent. No other call can be replayed.
    pub(crate) was_read: bool,
    /// The digest of the recorded result, or the code of the recorded failure, to compare the new answer with.
    pub(crate) answer: (Option<Digest>, Option<Code>),
    /// Whether to check only that the replay would run, without sending it.
    pub(crate) dry_run: bool,
}

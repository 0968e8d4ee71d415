//! What came of a governed call.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::base::error::{Code, Error, SchemaIssue};
use crate::base::escape::Escaped;
use crate::base::exact;
use crate::base::exact::{Json, Twin};
use crate::base::id::ApprovalId;
use crate::base::shared_error::SharedError;
use crate::base::time::{self, Timestamp};
use crate::model::call_error::Reason;
use crate::model::report::Report;
use crate::model::tool::ExactReply;
use crate::model::verdict::Explanation;

/// What came of a call. Each of these but [`Outcome::Unknown`] is in the ledger before it is returned;
/// refusals for `rate_limited` are only counted there, within a second.
///
/// It serialises whole, for a queue or a cache, and reads back. [`Outcome::to_json`] is the shorter form for a model.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[must_use = "the call may have been paused or refused"]
pub enum Outcome {
    /// It ran.
    Done(Done),
    /// It is paused for a person. Make the same call again once they have decided.
    Pending(Pending),
    /// It did not run.
    Refused(Problem),
    /// The tool said no, or was never reached. Nothing changed.
    Failed(Problem),
    /// It may have run.
    Unknown(Problem),
}

/// A call that ran.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "WrittenDone", into = "WrittenDone")]
#[non_exhaustive]
pub struct Done {
    /// Its number in the session.
    pub step: u64,
    /// What the tool returned; null if that was past a limit.
    pub result: Value,
    /// The answer in the transport's own form, if the transport [gave one](crate::Reply::verbatim).
    pub verbatim: Option<Value>,
    /// The result is that of an earlier try of the same call, and the tool was not called again.
    pub replayed: bool,
    /// The tool's own answer was lost. The result is that of the contract's `reconcile` read, or what
    /// an operator gave.
    pub recovered: bool,
    /// The arguments that really ran, if an approver narrowed the call.
    pub narrowed: Option<Value>,
    /// Why a rewind cannot take this mutation back, if so.
    pub not_undoable: Option<String>,
    exact_result: Twin,
    exact_verbatim: Twin,
    exact_narrowed: Twin,
}

impl Done {
    /// Makes the outcome of a call that has just run, and can be undone.
    pub(crate) fn new(step: u64, reply: ExactReply, narrowed: Option<Json>) -> Self {
        let (narrowed, exact_narrowed) = narrowed.map(Twin::split).unzip();
        let mut done = Self {
            step,
            result: Value::Null,
            verbatim: None,
            replayed: false,
            recovered: false,
            narrowed,
            not_undoable: None,
            exact_result: Twin::default(),
            exact_verbatim: Twin::default(),
            exact_narrowed: exact_narrowed.unwrap_or_default(),
        };
        done.set_reply(reply);
        done
    }

    pub(crate) fn set_reply(&mut self, reply: ExactReply) {
        let (result, exact_result) = Twin::split(reply.result);
        let (verbatim, exact_verbatim) = reply.verbatim.map(Twin::split).unzip();
        self.result = result;
        self.exact_result = exact_result;
        self.verbatim = verbatim;
        self.exact_verbatim = exact_verbatim.unwrap_or_default();
    }

    /// Returns [`Done::result`] with its order and its digits.
    pub fn exact_result(&self) -> Json {
        self.exact_result.join(&self.result)
    }

    /// Returns [`Done::verbatim`] with its order and its digits.
    pub fn exact_verbatim(&self) -> Option<Json> {
        self.verbatim.as_ref().map(|verbatim| self.exact_verbatim.join(verbatim))
    }

    /// Returns [`Done::narrowed`] with its order and its digits.
    pub fn exact_narrowed(&self) -> Option<Json> {
        self.narrowed.as_ref().map(|narrowed| self.exact_narrowed.join(narrowed))
    }
}

/// A [`Done`] as serde sees it, with each value in its exact form.
#[derive(Deserialize, Serialize)]
struct WrittenDone {
    step: u64,
    result: Json,
    #[serde(default, deserialize_with = "exact::present", skip_serializing_if = "Option::is_none")]
    verbatim: Option<Json>,
    replayed: bool,
    recovered: bool,
    #[serde(default, deserialize_with = "exact::present", skip_serializing_if = "Option::is_none")]
    narrowed: Option<Json>,
    not_undoable: Option<String>,
}

impl From<Done> for WrittenDone {
    fn from(done: Done) -> Self {
        Self {
            step: done.step,
            result: done.exact_result(),
            verbatim: done.exact_verbatim(),
            replayed: done.replayed,
            recovered: done.recovered,
            narrowed: done.exact_narrowed(),
            not_undoable: done.not_undoable,
        }
    }
}

impl From<WrittenDone> for Done {
    fn from(WrittenDone { step, result, verbatim, replayed, recovered, narrowed, not_undoable }: WrittenDone) -> Self {
        Self { replayed, recovered, not_undoable, ..Self::new(step, ExactReply { result, verbatim }, narrowed) }
    }
}

/// A call that waits for a person.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pending {
    /// Its number in the session.
    pub step: u64,
    /// What the person decides on.
    pub approval: ApprovalId,
    /// When the approval lapses, decided or not.
    pub expires_at: Timestamp,
    /// Why the call was paused.
    pub explanation: Explanation,
    /// If the call was approved before: the parts of the world that have changed since.
    pub changed: Vec<String>,
}

/// Why a call was refused, failed, or has an unknown outcome.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Its number in the session; 0 for `rate_limited`, which takes no step.
    pub step: u64,
    /// The code to match on.
    pub code: Code,
    /// The cause and the remedy, written for the model to act on.
    pub message: String,
    /// Policy's reasons, if policy refused.
    pub explanation: Option<Box<Explanation>>,
    /// What became of the earlier steps, if this failure made a saga rewind itself.
    pub rewind: Option<Box<Report>>,
    /// What went wrong with the call, if `code` only says that the outcome is unknown or that a capture failed.
    pub upstream_code: Option<Code>,
    /// The status that the upstream answered with.
    pub upstream_status: Option<u16>,
    /// How long to wait before the next call.
    pub retry_after: Option<Duration>,
    /// Where the arguments do not fit their schema.
    pub issues: Box<[SchemaIssue]>,
    #[serde(skip)]
    pub(crate) source: SharedError,
}

impl Problem {
    /// Makes a problem with no step. [`Problem::at`] adds the step's number once there is one.
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            step: 0,
            code,
            message: message.into(),
            explanation: None,
            rewind: None,
            upstream_code: None,
            upstream_status: None,
            retry_after: None,
            issues: Box::default(),
            source: SharedError::default(),
        }
    }

    /// Returns the error that the tool gave to [`CallError::with_source`](crate::CallError::with_source), if it has this
    /// type. Only the process that made the call has it.
    pub fn source_as<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.source.get()?.downcast_ref()
    }

    /// Adds the code, the status and the wait of the transport's failure that caused this problem.
    pub(crate) fn caused_by(self, reason: &Reason) -> Self {
        Self {
            upstream_code: reason.code,
            upstream_status: reason.status,
            retry_after: reason.retry_after,
            source: reason.source.clone(),
            ..self
        }
    }

    pub(crate) fn at(self, step: u64) -> Self {
        Self { step, ..self }
    }
}

impl Outcome {
    /// Returns the JSON to hand back to a model. `status` is `done`, `pending_approval`, `refused`,
    /// `failed` or `unknown`.
    pub fn to_json(&self) -> Value {
        let mut json = match self {
            Self::Done(Done { result, replayed, recovered, narrowed, not_undoable, .. }) => {
                let mut json = json!({ "replayed": replayed.then_some(true), "not_undoable": not_undoable });
                json["recovered"] = recovered.then_some(true).into();
                json["narrowed_to"] = narrowed.clone().unwrap_or_default();
                without_nulls(json, [("result", result.clone())])
            }
            Self::Pending(pending) => json!({
                "code": Code::ApprovalRequired,
                "approval_id": pending.approval,
                "expires_at": pending.expires_at,
                "message": pending.to_string(),
                "explanation": pending.explanation,
                "retryable": true,
            }),
            Self::Refused(problem) | Self::Failed(problem) | Self::Unknown(problem) => {
                let rewound = problem.rewind.as_ref().map(|report| report.is_fully_rewound());
                let json = json!({
                    "code": problem.code,
                    "message": problem.message,
                    "explanation": problem.explanation,
                    "fully_rewound": rewound,
                    "upstream_code": problem.upstream_code,
                    "upstream_status": problem.upstream_status,
                    "retry_after_ms": problem.retry_after.map(time::millis),
                });
                // A saga that has rewound itself is fenced, and would refuse the retry.
                let retryable = problem.code.is_retryable() && rewound.is_none();
                without_nulls(json, [("retryable", retryable.into())])
            }
        };
        json["status"] = self.status().into();
        json["step"] = self.step().into();
        json
    }

    /// Returns what [`Outcome::to_json`] does, with the order and the digits of the result.
    pub fn to_exact_json(&self) -> Json {
        let mut json = Json::from(self.to_json());
        if let Self::Done(done) = self {
            json["result"] = done.exact_result();
            if let Some(narrowed) = done.exact_narrowed() {
                json["narrowed_to"] = narrowed;
            }
        }
        json
    }

    /// Returns the call's number in the session.
    pub fn step(&self) -> u64 {
        match self {
            Self::Done(Done { step, .. }) | Self::Pending(Pending { step, .. }) => *step,
            Self::Refused(problem) | Self::Failed(problem) | Self::Unknown(problem) => problem.step,
        }
    }

    /// Returns the `status` of [`Outcome::to_json`].
    pub fn status(&self) -> &'static str {
        match self {
            Self::Done(_) => "done",
            Self::Pending(_) => "pending_approval",
            Self::Refused(_) => "refused",
            Self::Failed(_) => "failed",
            Self::Unknown(_) => "unknown",
        }
    }
}

/// Drops the null members of an object, and then adds the members of `kept`, even if they are null.
fn without_nulls<const N: usize>(mut json: Value, kept: [(&str, Value); N]) -> Value {
    if let Value::Object(members) = &mut json {
        members.retain(|_, member| !member.is_null());
        members.extend(kept.map(|(key, value)| (key.to_owned(), value)));
    }
    json
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done(done) => write!(f, "done: {}", Escaped(&done.exact_result().to_string())),
            Self::Pending(pending) => write!(f, "pending: {pending}"),
            Self::Refused(problem) | Self::Failed(problem) | Self::Unknown(problem) => {
                write!(f, "{}: {problem}", self.status())
            }
        }
    }
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "This call has not run: tell your user that it needs approval {} ({}",
            self.approval,
            gist(&self.explanation.headline)
        )?;
        if !self.changed.is_empty() {
            write!(f, "; {} changed after the last approval", self.changed.join(" and "))?;
        }
        f.write_str("), and make the same call again once they have decided.")
    }
}

/// Shortens a long headline by dropping its chain of causes, which the explanation has in full.
fn gist(headline: &str) -> &str {
    const BYTES_MAX: usize = 160;
    if headline.len() <= BYTES_MAX {
        return headline;
    }
    let start = &headline[..headline.floor_char_boundary(BYTES_MAX)];
    start.split_once(": ").or_else(|| start.rsplit_once(' ')).map_or(start, |(gist, _)| gist)
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(&self.message).fmt(f)
    }
}

impl From<Problem> for Error {
    fn from(Problem { code, message, retry_after, issues, source, .. }: Problem) -> Self {
        Self::new(code, message).with_details(retry_after, issues.into(), source)
    }
}

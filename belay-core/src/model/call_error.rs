//! Why a call gave no result.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use serde_json::json;

use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::shared_error::SharedError;
use crate::model::outcome::Problem;

/// Why a call gave no result, by what is known about the world.
///
/// A transport that knows more can say so. That changes what the caller is told and whether the call
/// is tried again, and never what is believed about the world.
///
/// ```
/// use belay_core::{CallError, Code};
///
/// let error = CallError::rejected("the upstream is busy")
///     .with_code(Code::UpstreamRateLimited)
///     .with_status(429)
///     .with_retry_after(std::time::Duration::from_secs(2));
/// assert_eq!((error.code(), error.status()), (Code::UpstreamRateLimited, Some(429)));
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum CallError {
    /// The call provably never left. It is safe to try again.
    NotSent(Reason),
    /// The tool refused the call, and is known to have changed nothing.
    Rejected(Reason),
    /// The call was sent and may have taken effect: a time-out, a crash, a broken pipe, or a
    /// [tool's error](CallError::tool_error) that does not say how far it got.
    Lost(Reason),
}

/// What a transport says of a [`CallError`]. It is made from text, and reads as that text.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Reason {
    pub(crate) text: String,
    pub(crate) code: Option<Code>,
    pub(crate) status: Option<u16>,
    pub(crate) retry_after: Option<Duration>,
    /// Whether the tool itself answered with this error, as opposed to the answer being lost.
    pub(crate) answered: bool,
    pub(crate) source: SharedError,
}

/// Caps the wait that an upstream asks for, which could otherwise be too large for a number in JSON.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(86_400);

impl CallError {
    /// Makes a [`CallError::NotSent`] from any error or text.
    pub fn not_sent(cause: impl ToString) -> Self {
        Self::NotSent(cause.to_string().into())
    }

    /// Makes a [`CallError::Rejected`] from any error or text.
    pub fn rejected(cause: impl ToString) -> Self {
        Self::Rejected(cause.to_string().into())
    }

    /// Makes a [`CallError::Lost`] from any error or text.
    pub fn lost(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string().into())
    }

    /// Makes the error of a tool that has answered and failed, perhaps after it acted: an exception that its
    /// framework caught, or MCP's `isError`.
    ///
    /// It is a [`CallError::Lost`]. A mutation counts as failed only on evidence: its captures show no change, its
    /// `reconcile` read says so, or its contract's `rejected_if` holds. For a read it is a rejection.
    pub fn tool_error(cause: impl ToString) -> Self {
        Self::Lost(Reason { text: cause.to_string(), answered: true, ..Reason::default() })
    }

    /// Says whether this is a [tool's error](CallError::tool_error) after which the call is over. One with the code
    /// of an outage is not: whatever stands behind the tool may still be at work.
    pub fn is_tool_error(&self) -> bool {
        matches!(self, Self::Lost(reason) if reason.answered) && !self.code().is_transient()
    }

    /// Names the failure: an `Upstream*` code, or `OutboundTargetRejected`, `OutputValidationFailed`, `LimitExceeded`,
    /// `DeadlineExceeded` or `ToolChanged`. Any other code reports a decision of Belay's own, and is ignored.
    #[must_use]
    pub fn with_code(mut self, code: Code) -> Self {
        self.reason_mut().code = code.is_for_transports().then_some(code);
        self
    }

    /// Gives the status that the upstream answered with, such as HTTP's 503.
    #[must_use]
    pub fn with_status(mut self, status: u16) -> Self {
        self.reason_mut().status = Some(status);
        self
    }

    /// Says how long the upstream asked to be left alone. More than a day counts as a day.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.reason_mut().retry_after = Some(wait.min(RETRY_AFTER_MAX));
        self
    }

    /// Keeps the host's own error, which the caller gets back from [`Problem::source_as`]. It is not recorded.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.reason_mut().source = SharedError::new(source);
        self
    }

    /// Returns the code that was given; or else `upstream_rejected` for a rejection or a tool's error, and
    /// `upstream_unavailable` for the rest.
    pub fn code(&self) -> Code {
        let has_answered = matches!(self, Self::Rejected(_)) || self.reason().answered;
        let usual = if has_answered { Code::UpstreamRejected } else { Code::UpstreamUnavailable };
        self.reason().code.unwrap_or(usual)
    }

    /// Returns the upstream's status, if one was given.
    pub fn status(&self) -> Option<u16> {
        self.reason().status
    }

    /// Returns the wait that the upstream asked for, if any.
    pub fn retry_after(&self) -> Option<Duration> {
        self.reason().retry_after
    }

    /// Makes the error of a call that timed out.
    pub(crate) fn timed_out(waited: Duration) -> Self {
        Self::lost(format_args!("no answer within {waited:?}")).with_code(Code::UpstreamTimeout)
    }

    /// Reclassifies the error of a read. A read changes nothing, so a tool's error is a plain rejection. A rejection
    /// from an upstream that is busy or down says nothing about the data, so it counts as a lost answer.
    pub(crate) fn of_read(self) -> Self {
        let is_tool_error = self.is_tool_error();
        match self {
            Self::Lost(reason) if is_tool_error => Self::Rejected(reason),
            Self::Rejected(reason) if reason.code.is_some_and(Code::is_transient) => Self::Lost(reason),
            other => other,
        }
    }

    /// Makes this a rejection if the upstream answered, and `is_clean` says that such an answer changes nothing.
    pub(crate) fn rejected_if(self, is_clean: impl FnOnce(&Self) -> bool) -> Self {
        let has_answer = matches!(&self, Self::Lost(reason) if reason.answered || reason.status.is_some());
        if has_answer && is_clean(&self) { self.into_rejection() } else { self }
    }

    /// Makes this a rejection with the same code. The caller has evidence that the call changed nothing.
    pub(crate) fn into_rejection(self) -> Self {
        Self::Rejected(Reason { code: Some(self.code()), ..self.reason().clone() })
    }

    /// Returns the value of `$error` in a contract's predicates.
    pub(crate) fn to_json(&self) -> Json {
        json!({ "code": self.code(), "message": self.reason().text, "status": self.status() }).into()
    }

    pub(crate) fn reason(&self) -> &Reason {
        let (Self::NotSent(reason) | Self::Rejected(reason) | Self::Lost(reason)) = self;
        reason
    }

    pub(crate) fn reason_mut(&mut self) -> &mut Reason {
        let (Self::NotSent(reason) | Self::Rejected(reason) | Self::Lost(reason)) = self;
        reason
    }

    /// Describes a call that is known to have changed nothing.
    pub(crate) fn problem(&self, tool: &str) -> Problem {
        let remedy = if self.code().is_retryable() { "; try again later" } else { "" };
        let message = match self {
            Self::Rejected(said) => format!("`{tool}` answered with an error: {said}"),
            Self::NotSent(cause) => format!("`{tool}` could not be reached ({cause}){remedy}"),
            Self::Lost(cause) => format!("`{tool}` gave no usable answer ({cause}){remedy}"),
        };
        Problem {
            upstream_status: self.status(),
            retry_after: self.retry_after(),
            source: self.reason().source.clone(),
            ..Problem::new(self.code(), message)
        }
    }

    /// Returns this error's code, status and wait, with another text.
    pub(crate) fn reason_with_text(&self, text: String) -> Reason {
        Reason { text, code: Some(self.code()), source: self.reason().source.clone(), ..*self.reason() }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason())
    }
}

impl std::error::Error for CallError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.reason().source.get()
    }
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl Deref for Reason {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

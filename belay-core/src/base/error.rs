//! The one error type, and the codes that errors and refusals share.

use crate::base::shared_error::SharedError;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Why an operation could not be carried out. The message gives the cause and the remedy.
#[derive(Clone, Eq, PartialEq, Serialize)]
pub struct Error {
    code: Code,
    message: String,
    #[serde(skip)]
    refusal: Option<Box<RefusalDetails>>,
    #[serde(skip)]
    source: SharedError,
}

/// What a refused plan has to say beyond its message.
#[derive(Clone, Eq, PartialEq)]
struct RefusalDetails {
    retry_after: Option<Duration>,
    issues: Vec<SchemaIssue>,
}

impl Error {
    /// Makes an error. Stores, transports and proxies use this for failures of their own.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), refusal: None, source: SharedError::default() }
    }

    /// Keeps the error that caused this one, as its [source](std::error::Error::source).
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { source: SharedError::new(source), ..self }
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Returns the code to match on. Messages may change between releases; codes do not.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Says how long to wait, if a rate limit or a circuit refused a plan.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal.as_ref()?.retry_after
    }

    /// Says where the arguments of a plan do not fit their schema.
    pub fn issues(&self) -> &[SchemaIssue] {
        self.refusal.as_ref().map_or(&[], |refusal| &refusal.issues)
    }

    /// Adds what a refusal has to say beyond its message.
    pub(crate) fn with_details(
        self,
        retry_after: Option<Duration>,
        issues: Vec<SchemaIssue>,
        source: SharedError,
    ) -> Self {
        let has_details = retry_after.is_some() || !issues.is_empty();
        Self { refusal: has_details.then(|| Box::new(RefusalDetails { retry_after, issues })), source, ..self }
    }

    /// Makes the error for a state that the code should never reach. A debug build panics, so that the simulator sees
    /// the bug. In a release build the operation fails, and sends nothing more.
    pub(crate) fn impossible(what: &str) -> Self {
        debug_assert!(false, "impossible: {what}");
        Self::new(Code::Internal, format!("{what}, which is a bug in Belay; please report it"))
    }

    pub(crate) fn no_session(session: impl fmt::Display) -> Self {
        Self::new(
            Code::SessionNotFound,
            format!("there is no session {session} in this store; check the id and the store"),
        )
    }

    /// Makes the error for stored data that is not as Belay wrote it.
    pub(crate) fn integrity(what: impl fmt::Display) -> Self {
        Self::new(Code::LedgerIntegrityError, format!("{what}; verify the ledger, and restore it from a backup"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.get()
    }
}

/// Reads like `Display`, because `fn main() -> Result<..>` and `unwrap` print errors this way.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

/// A stable name for what went wrong. It is written in snake case, such as `policy_denied`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// An earlier try of the call took effect, and its caller never received the answer.
    AlreadyApplied,
    /// The approval has been approved or rejected already.
    ApprovalDecided,
    /// The approval's time ran out.
    ApprovalExpired,
    /// No approval has that id.
    ApprovalNotFound,
    /// A person rejected the call.
    ApprovalRejected,
    /// The call is waiting for a person.
    ApprovalRequired,
    /// The request has no valid token.
    AuthenticationFailed,
    /// The principal may not do this, such as use a tool or approve its own call.
    AuthorizationFailed,
    /// The read that has to precede the call got no answer.
    CaptureFailed,
    /// The tool's upstream keeps failing, so it is left alone for a while.
    CircuitOpen,
    /// An undo call failed.
    CompensationFailed,
    /// The tool's contract has `confirm: true`, and the call names no plan.
    ConfirmationRequired,
    /// The tool's contract has changed since a read was recorded, an approval was asked for, or the session began.
    ContractDrift,
    /// A contract file is broken.
    ContractInvalid,
    /// The tool has no contract and is not known to be a read.
    ContractMissing,
    /// The call's time ran out before it could be sent, or sent again.
    DeadlineExceeded,
    /// The data that this needs has been erased.
    Erased,
    /// An expression is outside the grammar.
    ExpressionInvalid,
    /// An operator has halted mutations.
    Halted,
    /// The idempotency key was used before with other arguments.
    IdempotencyConflict,
    /// Another process is running the same call, or one with this idempotency key.
    IdempotencyInProgress,
    /// That version of the tool is registered with another contract.
    ImmutableToolVersionConflict,
    /// The arguments do not fit the tool's input schema.
    InputValidationFailed,
    /// A name, id, option or configuration is unusable.
    InvalidRequest,
    /// The ledger is not as Belay wrote it.
    LedgerIntegrityError,
    /// Something is larger than its limit.
    LimitExceeded,
    /// The tool is a mutation, and the caller asked for reads only.
    MutationNotSupported,
    /// The transport may not connect to the tool's address.
    OutboundTargetRejected,
    /// The result does not fit the contract's output schema.
    OutputValidationFailed,
    /// The plan is too old, used, or unknown.
    PlanExpired,
    /// The plan was made for another call, or the world has changed since.
    PlanMismatch,
    /// Policy forbids the call.
    PolicyDenied,
    /// A policy file is broken.
    PolicyInvalid,
    /// A rate limit of the policy is used up.
    RateLimited,
    /// A registered contract was changed or deleted in the store.
    RegistryIntegrityError,
    /// The recorded call cannot be replayed: it is no read, or its arguments are redacted.
    ReplayUnsafe,
    /// Another rewind of the session is running.
    RewindInProgress,
    /// The sealing key is missing, unusable, or not the one that the ledger was written with.
    SealingKeyInvalid,
    /// The session made its calls to another server than this governor has.
    ServerMismatch,
    /// The session was closed.
    SessionClosed,
    /// A rewind fenced the session, and no operator has reopened it.
    SessionFenced,
    /// No session has that id.
    SessionNotFound,
    /// The session was resumed through another handle.
    SessionTakenOver,
    /// A checkpoint was changed, or signed by another key.
    SignatureInvalid,
    /// A call may or may not have taken effect.
    StepIndeterminate,
    /// The store cannot be read or written.
    StoreUnavailable,
    /// The tool's description, schemas or hints are not as they were pinned.
    ToolChanged,
    /// No transport offers the tool.
    ToolNotFound,
    /// The upstream does not accept the credentials (HTTP 401).
    UpstreamAuthenticationFailed,
    /// The upstream forbids the call (HTTP 403).
    UpstreamAuthorizationFailed,
    /// The upstream finds the request malformed (HTTP 400).
    UpstreamBadRequest,
    /// The call conflicts with the upstream's state (HTTP 409).
    UpstreamConflict,
    /// The answer is not declared as JSON in UTF-8.
    UpstreamInvalidContentType,
    /// The answer cannot be read.
    UpstreamMalformedResponse,
    /// The upstream has no such thing (HTTP 404).
    UpstreamNotFound,
    /// The upstream asks for fewer calls (HTTP 429).
    UpstreamRateLimited,
    /// The tool answered with an error.
    UpstreamRejected,
    /// The answer is larger than the transport accepts.
    UpstreamResponseTooLarge,
    /// The upstream broke down (HTTP 500).
    UpstreamServerError,
    /// The upstream answered with some other status that is no success.
    UpstreamStatusError,
    /// The answer did not come in time.
    UpstreamTimeout,
    /// The tool could not be reached, or the connection broke during a read.
    UpstreamUnavailable,
    /// The undo ran, and the world is not as it was before the step.
    VerificationFailed,
    /// Belay has a bug, or the system has failed it. The request was not at fault.
    Internal,
    /// No open step has that permit.
    PermitNotFound,
    /// What a step worked on has changed since its undo, so the step was not redone.
    RedoConflict,
    /// The session has no step of that number.
    StepNotFound,
}

impl Code {
    /// Says whether the same request, unchanged, may succeed later.
    pub fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::ApprovalRequired
                | Self::CaptureFailed
                | Self::IdempotencyInProgress
                | Self::RewindInProgress
                | Self::StoreUnavailable
                | Self::UpstreamUnavailable
                | Self::CircuitOpen
                | Self::DeadlineExceeded
                | Self::RateLimited
                | Self::UpstreamRateLimited
                | Self::UpstreamServerError
                | Self::UpstreamTimeout
        )
    }

    /// Says whether the code shows that an upstream is down, which counts against its circuit.
    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::UpstreamServerError | Self::UpstreamTimeout | Self::UpstreamUnavailable)
    }

    /// Says whether an attempt that failed with this code is worth repeating soon.
    pub(crate) fn is_transient(self) -> bool {
        self.is_outage() || self == Self::UpstreamRateLimited
    }

    /// Says whether a transport may give this code to its error. The other codes report Belay's own decisions.
    pub(crate) fn is_for_transports(self) -> bool {
        matches!(
            self,
            Self::LimitExceeded
                | Self::ToolChanged
                | Self::OutputValidationFailed
                | Self::UpstreamRejected
                | Self::UpstreamUnavailable
                | Self::DeadlineExceeded
                | Self::OutboundTargetRejected
                | Self::UpstreamAuthenticationFailed
                | Self::UpstreamAuthorizationFailed
                | Self::UpstreamBadRequest
                | Self::UpstreamConflict
                | Self::UpstreamInvalidContentType
                | Self::UpstreamMalformedResponse
                | Self::UpstreamNotFound
                | Self::UpstreamRateLimited
                | Self::UpstreamResponseTooLarge
                | Self::UpstreamServerError
                | Self::UpstreamStatusError
                | Self::UpstreamTimeout
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One place where a value does not fit a schema. It never holds the value.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SchemaIssue {
    /// The keys and indexes that lead to the value.
    pub instance_path: Vec<Value>,
    /// Those that lead to the rule.
    pub schema_path: Vec<Value>,
    /// The rule's keyword, or `maxIssues` in the entry that ends a list of more than 32.
    pub validator: String,
    /// What is wrong.
    pub message: String,
}

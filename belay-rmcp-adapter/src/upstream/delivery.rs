//! What is known about whether a request reached the server.
//!
//! A request is [`LinkError::NotSent`] only if its [`SendState`] was withdrawn before a byte of it was written, or if
//! there is proof that the server did not accept it. Any other request without an answer is [`LinkError::Lost`].

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use belay::{CallError, Code};
use rmcp::ErrorData;

/// A parse error, an invalid request and an unknown method, which no tool has seen. "Invalid params" is not among
/// them, since the TypeScript SDK also gives that code to a result that does not fit its schema.
pub(super) const PROTOCOL_CODES: [i32; 3] = [-32700, -32600, -32601];

/// Why a request has no result.
#[derive(Debug)]
pub(crate) enum LinkError {
    NotSent(String),
    /// The server answered with a protocol error.
    Answered(ErrorData),
    Lost(String),
    /// Not sent or lost, with a code, a status or a wait that the governor is to know of.
    Detailed(CallError),
}

/// Decides the race between sending a request and giving up on it, by compare-and-swap: exactly one of the two wins.
#[derive(Clone, Default)]
pub(super) struct SendState(Arc<AtomicU8>);

impl SendState {
    const WAITING: u8 = 0;
    const SENT: u8 = 1;
    const WITHDRAWN: u8 = 2;

    /// Marks the request as sent. Returns `false` if it was withdrawn first, and so must not be sent.
    pub(super) fn try_mark_sent(&self) -> bool {
        self.0.compare_exchange(Self::WAITING, Self::SENT, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    /// Records that sending failed before the first byte.
    pub(super) fn mark_not_sent(&self) {
        self.0.store(Self::WITHDRAWN, Ordering::SeqCst);
    }

    /// Makes sure that the request is never sent. Returns `false` if it has been sent already.
    pub(super) fn try_withdraw(&self) -> bool {
        self.0.compare_exchange(Self::WAITING, Self::WITHDRAWN, Ordering::SeqCst, Ordering::SeqCst) != Err(Self::SENT)
    }
}

impl LinkError {
    pub(super) fn too_large(bytes_max: usize) -> Self {
        let cause = format!("the server sent a message of more than {} MiB", bytes_max >> 20);
        Self::Detailed(CallError::lost(cause).with_code(Code::UpstreamResponseTooLarge))
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Detailed(CallError::Lost(_)))
    }

    pub(super) fn is_about_credentials(&self) -> bool {
        let codes = [Code::UpstreamAuthenticationFailed, Code::UpstreamAuthorizationFailed];
        matches!(self, Self::Detailed(error) if codes.contains(&error.code()))
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent(cause) | Self::Lost(cause) => f.write_str(cause),
            Self::Detailed(error) => error.fmt(f),
            Self::Answered(error) => write!(f, "the server answered with error {}: {}", error.code.0, error.message),
        }
    }
}

impl From<LinkError> for ErrorData {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Answered(error) => error,
            LinkError::NotSent(cause) | LinkError::Lost(cause) => Self::internal_error(cause, None),
            LinkError::Detailed(error) => Self::internal_error(error.to_string(), None),
        }
    }
}

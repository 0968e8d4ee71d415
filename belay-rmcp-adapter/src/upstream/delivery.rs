//! What is known about whether a request reached the server.
//!
//! A request is [`LinkError::NotSent`] only if its [`SendState`] was withdrawn before a byte of it was written, or if
//! there is proof that the server did not accept it. Any other request without an answer is [`LinkError::Lost`].

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use rmcp::ErrorData;

/// Why a request has no result.
#[derive(Debug)]
pub(crate) enum LinkError {
    NotSent(String),
    /// The server answered with a protocol error.
    Answered(ErrorData),
    Lost(String),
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

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent(cause) | Self::Lost(cause) => f.write_str(cause),
            Self::Answered(error) => write!(f, "the server answered with error {}: {}", error.code.0, error.message),
        }
    }
}

impl From<LinkError> for ErrorData {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Answered(error) => error,
            LinkError::NotSent(cause) | LinkError::Lost(cause) => Self::internal_error(cause, None),
        }
    }
}

//! The part of a machine that decides.

use std::task::Poll;

use super::context::Cx;
use crate::base::error::Error;

/// What a function returns that may need I/O. It is `Pending` once it has asked its [`Cx`] for something that is not
/// there yet. Callers pass that on with [`std::task::ready`].
pub(crate) type PollResult<T, E = Error> = Poll<Result<T, E>>;

/// One operation's logic. Its machine calls [`Job::run`] again after each piece of I/O.
///
/// Code that only reads records and blobs is written straight, and is run again from the top until all that it reads
/// is at hand. So a decision is always made on the session's state as it is now. What must not happen twice, such as a
/// commit or a call, is a phase of an explicit state machine, which holds the request's [`Handle`](super::Handle).
pub(crate) trait Job: Send {
    type Output;

    /// Goes as far as it can without I/O.
    ///
    /// An output answers the caller. If the job is not cancel-safe then, it is run on in the background until it is.
    /// An error ends it.
    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Self::Output>;

    /// Says what would be lost if the machine ended now.
    fn cancel_safety(&self) -> CancelSafety {
        CancelSafety::Safe
    }

    /// Says whether this is an agent's call, which yields to operators and never asks them to.
    fn is_call(&self) -> bool {
        false
    }

    /// Returns the tool that an agent has asked for, if it is known, and whether it changes anything.
    fn tool(&self) -> Option<(&str, bool)> {
        None
    }

    /// Says what the caller is told when the job cannot go on.
    fn fail(&mut self, error: Error) -> Result<Self::Output, Error> {
        Err(error)
    }
}

/// What would be left half done if a job's machine were dropped now. That decides whether the driver goes on without
/// the caller, whether a failing store is retried, and whether the machine ends with its answer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum CancelSafety {
    /// Nothing would.
    Safe,
    /// An intent is on its way to the store. If it gets there, an outcome must follow.
    IntentPending,
    /// Work that runs on without its caller. A failing store ends it.
    Background,
    /// Something has happened in the world. The store is retried for as long as it takes to record that.
    OutcomePending,
}

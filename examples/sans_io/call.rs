//! Calls a tool on a thread of its own, so that the driver can stop waiting while the call goes on.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use belay_core::{CallError, Input, Reply, Request};

/// The host's tools.
pub(crate) trait Tools: Send + Sync {
    /// Makes the call once, and never again by itself.
    ///
    /// The error says what is known: `not_sent` if the call never left, `rejected` if the tool refused it and changed
    /// nothing, and `lost` in any doubt. Nothing can cancel a thread, so a call that hangs keeps its thread for good.
    fn call(&self, request: &Request) -> Result<Reply, CallError>;
}

/// A call that has been started. Dropping this discards its reply.
pub(crate) struct RunningCall(Receiver<Result<Reply, CallError>>);

impl RunningCall {
    pub(crate) fn start(tools: Arc<dyn Tools>, request: Request) -> Self {
        let (sender, receiver) = mpsc::channel();
        let thread_sender = sender.clone();
        // Sending fails only if nobody waits for the reply any more.
        let call = move || drop(thread_sender.send(tools.call(&request)));
        if let Err(error) = thread::Builder::new().spawn(call) {
            drop(sender.send(Err(CallError::not_sent(error))));
        }
        Self(receiver)
    }

    /// Waits for the reply. After `Input::Silence` the call is still running, and can be waited for again.
    pub(crate) fn wait(&self, wait: Duration) -> Input {
        match self.0.recv_timeout(wait) {
            Ok(reply) => Input::Reply(reply),
            Err(RecvTimeoutError::Timeout) => Input::Silence,
            // The tool may have done part of its work before it panicked.
            Err(RecvTimeoutError::Disconnected) => Input::Reply(Err(CallError::lost("the tool panicked"))),
        }
    }
}

//! What a probe records of a server beyond its results: refusals, notifications, the server's own requests, and lines
//! that are not MCP. A client gets those too, so a secret can leak through them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::protocol::lock;

/// The most that is kept of one connection.
const BYTES_MAX: usize = 16 << 20;
/// The memory that a kept message takes beyond its own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// The messages of one connection.
#[derive(Default)]
pub(super) struct Transcript {
    messages: Vec<Arc<str>>,
    bytes: usize,
    /// For each tool call, how many messages came before it.
    calls: Vec<usize>,
}

/// The messages other than answers that a server has sent since one tool call began: notifications, requests of its
/// own, and lines that are not MCP, each as it was received.
///
/// This is a live view, which grows for as long as the connection is open.
#[derive(Clone)]
pub struct Overheard {
    transcript: Arc<Mutex<Transcript>>,
    /// An index into [`Transcript::calls`].
    call: usize,
}

/// A refusal, as the server sent it.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The HTTP status, if the refusal came as a status other than 2xx.
    pub status: Option<u16>,
    /// With a status, the response's body as a string. Without, the JSON-RPC error as `{"error": ...}`.
    pub words: Value,
}

impl Transcript {
    pub(super) fn add(&mut self, message: &[u8]) {
        self.bytes = self.bytes.saturating_add(message.len() + MESSAGE_OVERHEAD_BYTES);
        if self.bytes <= BYTES_MAX {
            self.messages.push(String::from_utf8_lossy(message).into());
        }
    }

    fn of_call(&self, call: usize) -> Range<usize> {
        let start = |call: usize| self.calls.get(call).copied().unwrap_or(self.messages.len());
        start(call)..start(call + 1)
    }
}

impl Overheard {
    /// Marks the start of a call.
    pub(super) fn from_now(transcript: &Arc<Mutex<Transcript>>) -> Self {
        let mut so_far = lock(transcript);
        let messages = so_far.messages.len();
        so_far.calls.push(messages);
        Self { transcript: transcript.clone(), call: so_far.calls.len() - 1 }
    }

    /// Returns the messages from the start of this call to the start of the next call on the connection.
    pub fn with_the_call(&self) -> Vec<Arc<str>> {
        let transcript = lock(&self.transcript);
        transcript.messages[transcript.of_call(self.call)].to_vec()
    }

    /// Returns the messages since the next call began.
    pub fn later(&self) -> Vec<Arc<str>> {
        let transcript = lock(&self.transcript);
        transcript.messages[transcript.of_call(self.call).end..].to_vec()
    }

    /// Says whether messages are missing, because the connection has carried more than the 16 MiB that are kept.
    pub fn is_cut_short(&self) -> bool {
        lock(&self.transcript).bytes > BYTES_MAX
    }
}

impl std::fmt::Debug for Overheard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Overheard").finish_non_exhaustive()
    }
}

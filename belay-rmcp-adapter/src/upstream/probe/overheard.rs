//! Keeps all that a server under test sends besides its answers: notifications, requests of its own,
//! and lines that are not MCP. A client gets those too, so a secret can leak through them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::protocol::lock;

/// The most that is kept of one connection.
const BYTES_MAX: usize = 16 << 20;
/// What keeping a message takes, beyond its own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 64;

/// The messages of one connection.
#[derive(Default)]
pub(in crate::upstream) struct Transcript {
    messages: Vec<Arc<str>>,
    bytes: usize,
    /// For each tool call, how many messages came before it.
    calls: Vec<usize>,
}

/// What a connection has carried from one tool call on. It grows for as long as the connection is open.
#[derive(Clone)]
pub struct Overheard {
    transcript: Arc<Mutex<Transcript>>,
    /// An index into [`Transcript::calls`].
    call: usize,
}

impl Transcript {
    pub(in crate::upstream) fn add(&mut self, message: &[u8]) {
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

    /// Returns the messages from the start of the call to the start of the connection's next.
    pub fn with_the_call(&self) -> Vec<Arc<str>> {
        let transcript = lock(&self.transcript);
        transcript.messages[transcript.of_call(self.call)].to_vec()
    }

    /// Returns the messages after those.
    pub fn later(&self) -> Vec<Arc<str>> {
        let transcript = lock(&self.transcript);
        transcript.messages[transcript.of_call(self.call).end..].to_vec()
    }

    /// Says whether the server has sent more than could be kept.
    pub fn is_cut_short(&self) -> bool {
        lock(&self.transcript).bytes > BYTES_MAX
    }
}

impl std::fmt::Debug for Overheard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Overheard").finish_non_exhaustive()
    }
}

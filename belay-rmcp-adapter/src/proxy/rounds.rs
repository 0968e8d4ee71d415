//! Asks a modern client for input: answers `input_required`, and takes the work up again when the client returns.
//!
//! The work goes on meanwhile, as one governed call. The client's `requestState` is only a handle to it, which serves
//! once. A request that has one never starts new work, so no repeat of a round can run a tool twice.

use std::sync::atomic::Ordering;
use std::time::Duration;

use belay::exact::Json;
use rmcp::ErrorData;

use super::client::{ClientSink, Incoming};
use super::held::Holder;
use super::relay::Relay;
use super::running::{Running, Stop};
use crate::input::Reply;
use crate::protocol::Object;

/// How long a client has to come back with input.
pub(super) const INPUT_WAIT: Duration = Duration::from_secs(900);

/// Work that waits for a client's input.
pub(super) struct Paused {
    subject: Subject,
    running: Running,
}

/// What a request is about. Each of its rounds must be about the same.
#[derive(PartialEq)]
pub(super) struct Subject {
    method: String,
    parts: [Json; 3],
}

impl Subject {
    pub(super) fn of(request: &Incoming) -> Self {
        let part = |name| request.params.get(name).cloned().unwrap_or_default();
        Self { method: request.method.clone(), parts: ["name", "uri", "arguments"].map(part) }
    }
}

impl Relay {
    /// Sees the work through to its answer, or to the point where the client has to come back.
    pub(super) async fn see_through(
        &self,
        mut running: Running,
        request: &Incoming,
        holder: Holder,
        sink: &impl ClientSink,
    ) -> Reply {
        loop {
            if running.caller.cancelled.is_cancelled() {
                running.drop_questions();
            }
            let requests = running.input_requests();
            if !requests.is_empty() {
                return self.pause(running, requests, Subject::of(request), holder);
            }
            match running.attend(request, sink).await {
                Stop::Answered(answer) => return answer,
                Stop::BecameTask => return self.make_task(running, request, holder),
                Stop::NeedsInput => {}
            }
        }
    }

    /// Finds the work that a later round belongs to, and gives it the round's input.
    pub(super) fn resume(&self, request: &Incoming, holder: &Holder) -> Result<Running, ErrorData> {
        let subject = Subject::of(request);
        let handle = request.params.get("requestState").and_then(Json::as_str).unwrap_or_default();
        let Some(Paused { mut running, .. }) = self.paused.take(handle, holder, |paused| paused.subject == subject)
        else {
            let message = "no such request waits under this `requestState`, which serves once and for 15 minutes; \
                a call that had it may have run, so check its effect before you make it anew";
            return Err(ErrorData::invalid_params(message, None));
        };
        running.reply(request.params.get("inputResponses"));
        Ok(running)
    }

    fn pause(&self, mut running: Running, requests: Object, subject: Subject, holder: Holder) -> Reply {
        running.caller.is_unattended.store(true, Ordering::SeqCst);
        drop(running.detach());
        let handle = self.paused.insert(holder, |_| Paused { subject, running })?;
        let mut result = Object::from_iter([("resultType", "input_required"), ("requestState", &handle)]);
        result.insert("inputRequests", requests);
        Ok(result)
    }
}

//! Shows a governed call to its client as a task.
//!
//! The task is the proxy's own, so its result is the call's recorded outcome, and a server's task id never reaches a
//! client. A legacy client asks for a task. A modern one gets a task if it takes them and the server has made one.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use belay::Timestamp;
use belay::exact::Json;
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use rmcp::ErrorData;
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::calls::OUTCOME;
use super::client::{ClientSink, Incoming};
use super::dispatch::not_found;
use super::held::Holder;
use super::relay::Relay;
use super::running::{Running, Stop};
use super::shape;
use crate::input::Reply;
use crate::protocol::{Object, hop, object, set_meta};

/// How long a task is kept from its start.
pub(super) const TASK_LIFETIME: Duration = Duration::from_secs(3600);
const POLL_INTERVAL_MS: u64 = 500;

pub(super) struct Task {
    id: String,
    created: Timestamp,
    /// When a client first saw that it had ended, and with which status.
    ended: OnceLock<(Timestamp, &'static str)>,
    answer: Shared<BoxFuture<'static, Reply>>,
    cancelled: CancellationToken,
    /// Locked by the request that attends to it.
    running: Mutex<Running>,
}

impl Relay {
    /// Keeps the work as a task, and returns the result that says so.
    pub(super) fn make_task(&self, mut running: Running, request: &Incoming, holder: Holder) -> Reply {
        let mut state = Object::new();
        self.tasks.insert(holder, |id| {
            running.task = Some(id.to_owned());
            let task = Task {
                id: id.to_owned(),
                created: SystemTime::now().into(),
                ended: OnceLock::new(),
                answer: running.detach(),
                cancelled: running.caller.cancelled.clone(),
                running: running.into(),
            };
            state = task.describe("working", request.is_modern);
            Arc::new(task)
        })?;
        if !request.is_modern {
            return Ok(Object::from_iter([("task", state)]));
        }
        state.insert("resultType", "task");
        Ok(state)
    }

    pub(super) async fn answer_about_task(&self, request: &Incoming, holder: &Holder, sink: &impl ClientSink) -> Reply {
        let task = || {
            let id = request.params.get("taskId").and_then(Json::as_str).unwrap_or_default();
            let message = "there is no such task; each is kept for an hour, and the ledger has its call's outcome";
            self.tasks.get(id, holder).ok_or_else(|| ErrorData::invalid_params(message, None))
        };
        match (request.method.as_str(), request.is_modern) {
            ("tasks/get", false) => Ok(task()?.legacy_state()),
            ("tasks/list", false) => {
                let mut tasks = self.tasks.all_of(holder);
                tasks.sort_by_key(|task| task.created);
                Ok(Object::from_iter([("tasks", tasks.iter().map(|task| task.legacy_state()).collect::<Json>())]))
            }
            ("tasks/result", false) => task()?.result(request, sink).await,
            ("tasks/cancel", false) => task()?.cancel_now(),
            ("tasks/get", true) => Ok(task()?.modern_state().await),
            ("tasks/update", true) => {
                task()?.running.lock().await.reply(request.params.get("inputResponses"));
                Ok(Object::new())
            }
            ("tasks/cancel", true) => {
                task()?.cancel();
                Ok(Object::new())
            }
            (method, _) => Err(not_found(method)),
        }
    }
}

impl Task {
    fn describe(&self, status: &str, is_modern: bool) -> Object {
        let (ttl, interval) = if is_modern { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
        object(json!({
            "taskId": self.id,
            "status": status,
            "createdAt": self.created,
            "lastUpdatedAt": self.ended.get().map_or(self.created, |(at, _)| *at),
            ttl: TASK_LIFETIME.as_secs() * 1000,
            interval: POLL_INTERVAL_MS,
        }))
    }

    /// Returns the status that the task ended with, which never changes.
    fn end(&self, status: &'static str) -> &'static str {
        self.ended.get_or_init(|| (SystemTime::now().into(), status)).1
    }

    fn legacy_state(&self) -> Object {
        // A client does not fetch the result of a failed task. So any other outcome, such as a pending approval or an
        // unknown one, counts as completed, and its result says the rest.
        let has_failed = |result: &Object| result.get("_meta").is_some_and(|meta| meta[OUTCOME]["status"] == "failed");
        let status = match self.answer.clone().now_or_never() {
            _ if self.cancelled.is_cancelled() => self.end("cancelled"),
            Some(Ok(result)) if !has_failed(&result) => self.end("completed"),
            Some(_) => self.end("failed"),
            None if self.running.try_lock().is_ok_and(|running| running.has_questions()) => "input_required",
            None => "working",
        };
        let mut state = self.describe(status, false);
        if status == "cancelled" {
            state.insert("statusMessage", "The call may have taken effect all the same. The task's result says.");
        }
        state
    }

    async fn modern_state(&self) -> Object {
        let requests = self.running.lock().await.input_requests();
        let (status, key, value) = match self.answer.clone().now_or_never() {
            Some(Ok(mut result)) => {
                shape::for_modern("tools/call", &mut result);
                (self.end("completed"), "result", Json::from(result))
            }
            Some(Err(error)) => (self.end("failed"), "error", json!(error).into()),
            None if requests.is_empty() => return self.describe("working", true),
            None => ("input_required", "inputRequests", requests.into()),
        };
        let mut state = self.describe(status, true);
        state.insert(key, value);
        state
    }

    async fn result(&self, request: &Incoming, sink: &impl ClientSink) -> Reply {
        // A second request for the result only waits.
        let mut result = match self.running.try_lock() {
            Ok(mut running) if self.answer.peek().is_none() => match running.attend(request, sink).await {
                Stop::Answered(answer) => answer,
                Stop::NeedsInput | Stop::BecameTask => self.answer.clone().await,
            },
            _ => self.answer.clone().await,
        }?;
        set_meta(&mut result, hop::TASK, Json::from_iter([("taskId", &*self.id)]));
        Ok(result)
    }

    fn cancel(&self) {
        self.cancelled.cancel();
        if let Ok(mut running) = self.running.try_lock() {
            running.drop_questions();
        }
    }

    /// The legacy revision has a task end at once when it is cancelled, whatever becomes of its work.
    fn cancel_now(&self) -> Reply {
        if self.cancelled.is_cancelled() || self.answer.clone().now_or_never().is_some() {
            return Err(ErrorData::invalid_params("the task has ended; ask for its result", None));
        }
        self.cancel();
        Ok(self.legacy_state())
    }
}

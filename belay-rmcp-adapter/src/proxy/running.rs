//! A request that the proxy is working on, and what passes between it and its client meanwhile.
//!
//! One request of the client's usually sees the work through. If the work has to outlast that request, because a modern
//! client is asked for input or gets a task, it is [detached](Running::detach), and a later request attends to it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay::exact::Json;
use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use rmcp::ErrorData;
use tokio::sync::mpsc::Receiver;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client::{ClientSink, Incoming};
use crate::caller::Caller;
use crate::input::{Question, Reply};
use crate::protocol::{Notification, Object, hop, notification, set_meta};

pub(super) struct Running {
    work: BoxFuture<'static, Reply>,
    /// The same work, once it is a task of its own.
    detached: Option<Shared<BoxFuture<'static, Reply>>>,
    pub(super) caller: Arc<Caller>,
    notifications: Receiver<Notification>,
    questions: Option<Receiver<Vec<Question>>>,
    /// The questions that a modern client has yet to answer.
    open: Vec<Question>,
    /// The id of the task that a legacy client knows the work by.
    pub(super) task: Option<String>,
}

/// Why a request has stopped attending to the work.
pub(super) enum Stop {
    Answered(Reply),
    NeedsInput,
    BecameTask,
}

impl Running {
    pub(super) fn new(
        work: BoxFuture<'static, Reply>,
        caller: Arc<Caller>,
        notifications: Receiver<Notification>,
        questions: Option<Receiver<Vec<Question>>>,
    ) -> Self {
        Self { work, detached: None, caller, notifications, questions, open: Vec::new(), task: None }
    }

    /// Lets the work go on while no request attends to it, and returns where its answer will be.
    pub(super) fn detach(&mut self) -> Shared<BoxFuture<'static, Reply>> {
        let detached = self.detached.get_or_insert_with(|| {
            let work = std::mem::replace(&mut self.work, std::future::pending().boxed());
            let task = AbortOnDropHandle::new(tokio::spawn(work));
            task.map(|joined| joined.unwrap_or_else(|_| Err(panicked()))).boxed().shared()
        });
        self.work = detached.clone().boxed();
        detached.clone()
    }

    /// Waits on behalf of `request`. The notifications that belong to the work go out before this returns, in order.
    pub(super) async fn attend(&mut self, request: &Incoming, sink: &impl ClientSink) -> Stop {
        let Self { work, caller, notifications, questions, open, task, .. } = self;
        let stopped = CancellationToken::new();
        let waiting = async {
            let _stop = stopped.drop_guard_ref();
            // A request for a task's result only watches. The task has a method of its own for cancelling.
            let mut linking = pin!(pass_on_departure(request, task.is_none().then_some(&**caller)));
            let mut asking = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    never = &mut linking => match never {},
                    answer = &mut *work => return Stop::Answered(answer),
                    () = request.cancelled.cancelled(), if task.is_some() => {
                        return Stop::Answered(Err(ErrorData::internal_error("the request was cancelled", None)));
                    }
                    () = caller.became_task.cancelled(), if request.offers.takes_tasks => return Stop::BecameTask,
                    Some(asked) = async { questions.as_mut()?.recv().await } => {
                        if request.is_modern {
                            open.extend(asked);
                            return Stop::NeedsInput;
                        }
                        asking.extend(asked.into_iter().map(|it| ask_during(it, task.as_deref(), caller, sink)));
                    }
                    Some(()) = asking.next() => {}
                }
            }
        };
        // The work is polled while this sends, or a client that does not read could delay the record of an outcome.
        let notifying = async {
            let token =
                if task.is_some() { caller.route.progress_token.as_ref() } else { request.meta.get(hop::PROGRESS) };
            while let Some(Some(event)) = stopped.run_until_cancelled(notifications.recv()).await {
                notify(event, token, request, sink).await;
            }
            for _ in 0..notifications.len() {
                if let Ok(event) = notifications.try_recv() {
                    notify(event, token, request, sink).await;
                }
            }
        };
        tokio::join!(biased; waiting, notifying).0
    }

    /// Returns the questions that the server still waits on, as a modern client's `inputRequests`.
    pub(super) fn input_requests(&mut self) -> Object {
        while let Some(Ok(asked)) = self.questions.as_mut().map(Receiver::try_recv) {
            self.open.extend(asked);
        }
        self.open.retain(|question| !question.reply.is_closed());
        let request = |it: &Question| {
            Json::from_iter([("method", Json::from(&*it.method)), ("params", it.params.clone().into())])
        };
        self.open.iter().map(|question| (&*question.key, request(question))).collect()
    }

    /// Says whether the server waits for input, and leaves the questions for a legacy client's next request.
    pub(super) fn has_questions(&self) -> bool {
        self.questions.as_ref().is_some_and(|questions| !questions.is_empty())
    }

    /// Hands a modern client's `inputResponses` to the server. A question that they leave out stays open.
    pub(super) fn reply(&mut self, responses: Option<&Json>) {
        self.caller.is_unattended.store(false, Ordering::SeqCst);
        // Past its deadline the call has its outcome, and input must not set the tool going again.
        if self.detached.clone().and_then(|work| work.now_or_never()).is_some() {
            return self.drop_questions();
        }
        for question in std::mem::take(&mut self.open) {
            match responses.and_then(|responses| responses[question.key.as_str()].as_object()) {
                Some(response) => drop(question.reply.send(Ok(response.clone()))),
                None => self.open.push(question),
            }
        }
    }

    /// Tells the server that no input will come.
    pub(super) fn drop_questions(&mut self) {
        self.questions = None;
        self.open.clear();
    }
}

/// Tells the work when the client cancels `request`, or stops waiting for it.
async fn pass_on_departure(request: &Incoming, caller: Option<&Caller>) -> std::convert::Infallible {
    if let Some(caller) = caller {
        let cancelling = request.cancelled.cancelled().map(|()| caller.cancelled.cancel());
        let leaving = request.client_left.cancelled().map(|()| caller.client_left.cancel());
        tokio::join!(cancelling, leaving);
    }
    std::future::pending().await
}

async fn notify(mut event: Notification, progress_token: Option<&Json>, request: &Incoming, sink: &impl ClientSink) {
    if event.method == notification::PROGRESS {
        // Each round of a modern request has a token of its own.
        let Some(token) = progress_token else { return };
        event.params.insert(hop::PROGRESS, token.clone());
    }
    if !request.cancelled.is_cancelled() {
        sink.send(event).await;
    }
}

async fn ask_during(mut question: Question, task: Option<&str>, caller: &Caller, sink: &impl ClientSink) {
    if let Some(task) = task {
        set_meta(&mut question.params, hop::TASK, Json::from_iter([("taskId", task)]));
    }
    caller.cancelled.run_until_cancelled(ask(question, sink)).await;
}

/// Puts a question to a legacy client, and withdraws it if the server stops waiting.
pub(super) async fn ask(Question { key, method, mut params, mut reply }: Question, sink: &impl ClientSink) {
    // Only the legacy revision has this member.
    if method == "elicitation/create" && params.get("mode").is_some_and(|mode| mode == "url") {
        params.get_or_insert("elicitationId", key);
    }
    tokio::select! {
        biased;
        () = reply.closed() => {}
        answer = sink.request(method, params) => drop(reply.send(answer)),
    }
}

pub(super) fn panicked() -> ErrorData {
    ErrorData::internal_error("Belay failed while it answered; the ledger says whether a call ran", None)
}

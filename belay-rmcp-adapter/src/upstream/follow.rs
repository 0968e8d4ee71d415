//! Follows a request to its end, through rounds of `input_required` and through a task.
//!
//! All of that is one call to the governor, which so records an outcome only once the server has given one. A tool may
//! act before it asks, so whatever goes wrong after the first answer leaves the call lost, and never unsent.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use belay::exact::Json;
use tokio::time::{sleep, timeout};

use super::delivery::{LinkError, PROTOCOL_CODES};
use super::inbox::Answer;
use super::link::{Link, Outgoing, complete, detach};
use crate::caller::Caller;
use crate::protocol::{Object, object, strip_hop, typed};

const ROUNDS_MAX: usize = 32;
/// The pause before a round that brings no input, which is how a server says "later".
const ROUND_PAUSE: Duration = Duration::from_millis(100);
const POLL_PAUSE_MS: u64 = 1000;
const POLL_PAUSE_MS_MIN: u64 = 20;
const POLL_PAUSE_MS_MAX: u64 = 30_000;
const POLL_FAILURES_MAX: u32 = 3;
const TASK_QUESTIONS_MAX: usize = 1024;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

/// A task on the server. If it is dropped before its end, the server is asked to cancel it.
struct Task<'a> {
    link: &'a Arc<Link>,
    id: Json,
    caller: Option<&'a Caller>,
    cancels: bool,
}

impl Link {
    /// Makes a request, and returns its final answer. If the future is dropped, the server is asked to cancel it.
    pub(super) async fn follow(self: &Arc<Self>, outgoing: Outgoing<'_>) -> Answer {
        let Outgoing { method, caller, must_finish, schema, .. } = outgoing;
        let asks_for_task = outgoing.params.contains_key("task");
        let repeated = (self.is_modern() && caller.is_some()).then(|| outgoing.params.clone());
        let first = self.exchange(outgoing).await?;
        if !is_of_type(&first, "input_required") && task_id(&first, asks_for_task).is_none() {
            return complete(first);
        }
        let rest = async {
            let mut result = first;
            for _ in 0..ROUNDS_MAX {
                if let Some(id) = task_id(&result, asks_for_task) {
                    // A task that Belay no longer follows must not act later, when the call may be taken for failed.
                    return Task { link: self, id, caller, cancels: true }.finish().await;
                }
                let Some(params) = repeated.as_ref().filter(|_| is_of_type(&result, "input_required")) else {
                    return complete(result);
                };
                let params = self.next_round(params.clone(), result, caller).await?;
                result = self.exchange(Outgoing { method, params, caller, must_finish, schema }).await?;
            }
            Err(LinkError::Lost(format!("the server asked for input more than {ROUNDS_MAX} times")))
        };
        // Boxed, so that this rare path does not enlarge the future of every call.
        let rest = Box::pin(rest);
        let answer = match caller.filter(|_| !must_finish) {
            Some(caller) => caller.cancelled.run_until_cancelled(rest).await.unwrap_or_else(|| Err(cancelled())),
            None => rest.await,
        };
        answer.map_err(|error| match error {
            LinkError::Answered(error) if !PROTOCOL_CODES.contains(&error.code.0) => LinkError::Answered(error),
            lost if lost.is_lost() => lost,
            other => LinkError::Lost(format!("the server had begun the call, and then {other}")),
        })
    }

    /// Adds what an `input_required` result asks for to the parameters of its request.
    async fn next_round(&self, mut params: Object, mut result: Object, caller: Option<&Caller>) -> Answer {
        let requests = result.remove("inputRequests").map(object).unwrap_or_default();
        match result.remove("requestState").filter(Json::is_string) {
            Some(state) => params.insert("requestState", state),
            // The next round would be the same request again, which a tool could not tell from a new call.
            None if requests.is_empty() => {
                return Err(LinkError::Lost("the server's `input_required` asks for nothing".to_owned()));
            }
            None => {}
        }
        if requests.is_empty() {
            sleep(ROUND_PAUSE).await;
        } else {
            params.insert("inputResponses", self.ask(requests, caller).await?);
        }
        Ok(params)
    }

    async fn ask(&self, requests: Object, caller: Option<&Caller>) -> Answer {
        let no_input = |cause: &str| LinkError::Lost(format!("the server answered `input_required`, and {cause}"));
        let (caller, asker) = caller
            .and_then(|caller| Some((caller, caller.route.asker.clone()?)))
            .ok_or_else(|| no_input("the call has no client that takes such requests"))?;
        let asker = self.inbox.permitted(asker);
        tokio::select! {
            biased;
            () = caller.cancelled.cancelled() => Err(cancelled()),
            () = self.inbox.ended.cancelled() => Err(LinkError::Lost(self.inbox.cause().to_owned())),
            replies = asker.ask(requests) => replies.map_err(|error| no_input(&error.message)),
        }
    }
}

impl Task<'_> {
    async fn finish(mut self) -> Answer {
        if let Some(caller) = self.caller {
            caller.became_task.cancel();
        }
        if self.link.is_modern() {
            return self.poll().await;
        }
        // This waits for the task's end. Its error may be the task's own, or may say that the task is not known.
        let result = self.request("tasks/result", Object::new()).await.map_err(out_of_sight)?;
        self.cancels = false;
        Ok(result)
    }

    async fn poll(&mut self) -> Answer {
        let mut answered = HashSet::new();
        let mut failures = 0;
        loop {
            let mut state = match self.request("tasks/get", Object::new()).await {
                Ok(state) => Json::from(state),
                Err(error) if failures >= POLL_FAILURES_MAX => return Err(out_of_sight(error)),
                Err(_) => Json::Null,
            };
            failures = if state.is_null() { failures + 1 } else { 0 };
            if let Some(answer) = final_answer(&mut state) {
                self.cancels = false;
                return answer;
            }
            // A request stays in the task's state until the server has taken in its answer.
            let mut requests = state.get("inputRequests").cloned().map(object).unwrap_or_default();
            requests.retain(|key, _| answered.insert(key.to_string()));
            if answered.len() > TASK_QUESTIONS_MAX {
                return Err(LinkError::Lost(format!("the server's task asked more than {TASK_QUESTIONS_MAX} times")));
            }
            if requests.is_empty() {
                let pause = state["pollIntervalMs"].as_u64().unwrap_or(POLL_PAUSE_MS);
                sleep(Duration::from_millis(pause.clamp(POLL_PAUSE_MS_MIN, POLL_PAUSE_MS_MAX))).await;
            } else {
                let update = Object::from_iter([("inputResponses", self.link.ask(requests, self.caller).await?)]);
                self.request("tasks/update", update).await.map_err(out_of_sight)?;
            }
        }
    }

    async fn request(&self, method: &str, mut params: Object) -> Answer {
        params.insert("taskId", self.id.clone());
        self.link.request(Outgoing { caller: self.caller, must_finish: true, ..Outgoing::new(method, params) }).await
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        if self.cancels {
            let link = self.link.clone();
            let cancel = Outgoing::new("tasks/cancel", Json::from_iter([("taskId", self.id.take())]));
            detach(async move { drop(timeout(CANCEL_TIMEOUT, link.request(cancel)).await) });
        }
    }
}

fn is_of_type(result: &Object, kind: &str) -> bool {
    result.get("resultType").is_some_and(|given| given == kind)
}

/// Returns the id of the task that a result stands for. A legacy server makes a task only if it was asked to.
fn task_id(result: &Object, was_asked_for: bool) -> Option<Json> {
    if is_of_type(result, "task") {
        return Some(result.get("taskId").cloned().unwrap_or_default());
    }
    Some(result.get("task").filter(|_| was_asked_for)?["taskId"].clone())
}

/// Returns how a modern task has ended, if it has.
fn final_answer(state: &mut Json) -> Option<Answer> {
    let unreadable = || LinkError::Lost("the server's task has ended with neither a result nor an error".to_owned());
    Some(match state["status"].as_str()? {
        "completed" if state["result"].is_object() => {
            let mut result = object(state["result"].take());
            strip_hop(&mut result);
            complete(result)
        }
        "completed" => Err(unreadable()),
        "failed" => Err(typed(&state["error"]).map_or_else(|_| unreadable(), LinkError::Answered)),
        "cancelled" => Err(LinkError::Lost("the server cancelled the call's task".to_owned())),
        _ => return None,
    })
}

fn out_of_sight(error: LinkError) -> LinkError {
    LinkError::Lost(format!("the call became a task, whose result did not come: {error}"))
}

fn cancelled() -> LinkError {
    LinkError::Lost("the client cancelled the call".to_owned())
}

//! Turns `tools/call` into a governed call, and its outcome into a tool result.
//!
//! A tool's own result is passed on unchanged. A result that Belay makes itself is JSON in a text block, with
//! `isError` and no `structuredContent`, because clients check any other result against the tool's output schema.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay::exact::Json;
use belay::{Call, Code, Error, Outcome, Plan, Session, SessionId};
use rmcp::ErrorData;
use serde_json::json;

use super::callers::{Callers, Sender};
use super::confirm;
use super::relay::Relay;
use super::shape::push_text;
use crate::caller::Caller;
use crate::protocol::{IDEMPOTENCY_KEY, Object, object, set_meta};

pub(super) const OUTCOME: &str = "belay/outcome";

impl Relay {
    pub(super) async fn call_tool(
        &self,
        params: Object,
        key: Option<Json>,
        caller: Arc<Caller>,
        sender: &Sender,
    ) -> Result<Object, ErrorData> {
        let tool = params.get("name").cloned().unwrap_or_default();
        let name = tool.as_str().ok_or_else(|| ErrorData::invalid_params("`name` must name a tool", None))?;
        let name = self.names.resolve(name);
        let (args, key) = parse(params, key).map_err(|cause| ErrorData::invalid_params(cause, None))?;
        let mut governed = pin!(async {
            // A shared proxy skips this, so that its callers do not queue on one lock while the server is down.
            // That is safe, because the transport refuses a call to a tool that has changed.
            if !self.callers.is_shared() {
                self.ready(name).await?;
            }
            let govern = |session, (args, key)| govern(session, name, args, key, caller.clone());
            self.callers.with(sender, (args, key), govern).await
        });
        let outcome = tokio::select! {
            biased;
            () = caller.cancelled.cancelled() => {
                if !caller.dispatched.load(Ordering::SeqCst) {
                    return Err(ErrorData::internal_error("the call was cancelled", None));
                }
                // The call was sent, so wait for its outcome: a proxy that is shutting down must see it as in flight.
                governed.await
            }
            outcome = &mut governed => outcome,
        };
        match outcome {
            Ok(governed) => self.render(governed, &tool, &caller),
            Err(error) => Ok(self.refusal(&error)),
        }
    }

    fn render(
        &self,
        GovernedCall { outcome, plan, session }: GovernedCall,
        tool: &Json,
        caller: &Caller,
    ) -> Result<Object, ErrorData> {
        let mut outcome_meta = outcome_meta(outcome.to_exact_json(), Some(&session));
        if let Some(plan) = &plan {
            confirm::offer(&mut outcome_meta, plan);
        }
        if matches!(&outcome, Outcome::Refused(it) if matches!(it.code, Code::PlanExpired | Code::PlanMismatch)) {
            confirm::advise(&mut outcome_meta);
        }
        let mut reply = match (outcome, caller.rejection.get()) {
            (Outcome::Done(done), _) => {
                let mut reply = match done.exact_verbatim() {
                    Some(Json::Object(verbatim)) => verbatim,
                    _ if done.recovered => self.recovered(tool, &done.exact_result()),
                    _ => plain_result(done.exact_result()),
                };
                if let Some(args) = done.exact_narrowed() {
                    let notice = "An approver narrowed this call. It ran with these arguments, and not with yours:";
                    push_text(&mut reply, format!("{notice} {args}"));
                }
                reply
            }
            (Outcome::Failed(problem), Some(answer)) if problem.rewind.is_none() => answer.clone()?,
            // The server's error alone would read as "nothing happened", but the call may have taken effect.
            (Outcome::Unknown(_), Some(Ok(answer))) => {
                let mut reply = answer.clone();
                push_text(&mut reply, outcome_meta.to_string());
                reply
            }
            _ => error_result(&outcome_meta),
        };
        set_meta(&mut reply, OUTCOME, outcome_meta);
        Ok(reply)
    }

    /// Answers a call whose reply was lost, and whose effect a later check found.
    ///
    /// The check's result need not fit the tool's output schema. If the tool has one, the answer is therefore marked
    /// `isError`, since clients accept a result without structured content only then.
    fn recovered(&self, tool: &Json, result: &Json) -> Object {
        let has_schema =
            tool.as_str().and_then(|name| self.served(name)).is_some_and(|it| it["outputSchema"].is_object());
        let text =
            format!("The call took effect, and must not be repeated. Its answer was lost; a check found: {result}");
        object(json!({ "content": [{ "type": "text", "text": text }], "isError": has_schema }))
    }

    /// Answers a call that got no step, and so was not dispatched.
    fn refusal(&self, error: &Error) -> Object {
        let code = error.code();
        let message = self.client_message(error);
        let mut refused =
            json!({ "status": "refused", "code": code, "message": message, "retryable": code.is_retryable() });
        if let Some(wait) = error.retry_after() {
            refused["retry_after_ms"] = json!(wait.as_micros().div_ceil(1_000) as u64);
        }
        let session = match &self.callers {
            Callers::One(session) => Some(session.id()),
            Callers::Authenticated(_) => None,
        };
        let outcome_meta = outcome_meta(refused, session);
        let mut reply = error_result(&outcome_meta);
        set_meta(&mut reply, OUTCOME, outcome_meta);
        reply
    }
}

struct GovernedCall {
    outcome: Outcome,
    /// For a call that has yet to be confirmed.
    plan: Option<Plan>,
    session: SessionId,
}

async fn govern(
    session: Session,
    tool: &str,
    mut args: Json,
    key: Option<String>,
    caller: Arc<Caller>,
) -> Result<GovernedCall, Error> {
    let confirms = session.needs_confirmation(tool);
    let confirmed_plan = if confirms { confirm::take(&mut args) } else { None };
    let mut call = Call::exact(tool, args);
    if let Some(plan) = confirmed_plan {
        call = confirm::confirmed(call, plan);
    }
    // The client's own key replaces the one that a confirmation sets.
    if let Some(key) = key {
        call = call.idempotency_key(key);
    }
    let to_plan = confirms.then(|| call.clone());
    let client = caller.clone();
    let gave_up = move || {
        client.cancelled.is_cancelled()
            || client.client_left.is_cancelled()
            || client.is_unattended.load(Ordering::SeqCst)
    };
    let outcome = session.govern_for_client(call.attach(caller), gave_up).await?;
    let unconfirmed = matches!(&outcome, Outcome::Refused(it) if it.code == Code::ConfirmationRequired);
    let plan = match to_plan {
        Some(call) if unconfirmed => Some(session.plan(call).await?),
        _ => None,
    };
    Ok(GovernedCall { outcome, plan, session: session.id().clone() })
}

/// Builds the value of `_meta["belay/outcome"]`: the outcome without its result, and the session's id.
fn outcome_meta(outcome: impl Into<Json>, session: Option<&SessionId>) -> Json {
    let mut outcome_meta = object(outcome);
    outcome_meta.remove("result");
    if let Some(id) = session {
        outcome_meta.insert("session_id", json!(id));
    }
    outcome_meta.into()
}

fn parse(mut params: Object, key: Option<Json>) -> Result<(Json, Option<String>), String> {
    let args = match params.remove("arguments") {
        None | Some(Json::Null) => Object::new().into(),
        Some(args @ Json::Object(_)) => args,
        Some(_) => return Err("`arguments` must be an object".to_owned()),
    };
    match key {
        None => Ok((args, None)),
        Some(Json::String(key)) => Ok((args, Some(key.into()))),
        Some(_) => Err(format!("`{IDEMPOTENCY_KEY}` in `_meta` must be text")),
    }
}

fn error_result(outcome_meta: &Json) -> Object {
    object(json!({ "content": [{ "type": "text", "text": outcome_meta.to_string() }], "isError": true }))
}

/// Builds a tool result where there is no MCP answer to pass on. It is not marked as an error, or the agent might
/// repeat a call that ran.
fn plain_result(result: Json) -> Object {
    let mut reply = Object::new();
    match result {
        Json::Null => push_text(&mut reply, "The call ran, and Belay has no result of it to show.".to_owned()),
        Json::String(text) => push_text(&mut reply, text),
        result => {
            push_text(&mut reply, result.to_string());
            reply.insert("structuredContent", result);
        }
    }
    reply
}

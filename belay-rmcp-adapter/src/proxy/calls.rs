//! Turns `tools/call` into a governed call, and its outcome into a tool result.
//!
//! What a tool said is passed on as it said it. What Belay says itself is JSON in a text block, with
//! `isError` and no `structuredContent`, because clients check all else against the tool's schema.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay::{Call, Code, Error, Outcome, Plan, Session, SessionId};
use rmcp::ErrorData;
use serde_json::{Value, json};

use super::callers::{Callers, Sender};
use super::confirm;
use super::relay::Relay;
use super::shape::push_text;
use crate::caller::Caller;
use crate::protocol::{IDEMPOTENCY_KEY, Object, object, set_meta};

const OUTCOME: &str = "belay/outcome";

impl Relay {
    pub(super) async fn call_tool(
        &self,
        params: Object,
        key: Option<Value>,
        rounded: Option<String>,
        caller: Caller,
        sender: &Sender,
    ) -> Result<Object, ErrorData> {
        let tool = params.get("name").cloned().unwrap_or_default();
        let name = tool.as_str().ok_or_else(|| ErrorData::invalid_params("`name` must name a tool", None))?;
        let name = self.names.resolve(name);
        let (args, key) = parse(params, key).map_err(|flaw| ErrorData::invalid_params(flaw, None))?;
        if let Some(integer) = rounded {
            let message =
                format!("the integer {integer} does not fit in 64 bits and would be rounded; send it as text");
            return Ok(self.refusal(&Error::new(Code::InputValidationFailed, message)));
        }
        let caller = Arc::new(caller);
        let mut governed = pin!(async {
            // Many callers do not queue behind a server that may be down. The transport stops a call to a changed tool.
            if !self.callers.are_many() {
                self.ready().await?;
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
                // Waited for, so that a proxy that is ending knows that a call is still in flight.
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
        Governed { mut outcome, plan, session }: Governed,
        tool: &Value,
        caller: &Caller,
    ) -> Result<Object, ErrorData> {
        // Taken out first, so that a large result is not copied into the facts.
        let result = match &mut outcome {
            Outcome::Done(done) => done.result.take(),
            _ => Value::Null,
        };
        let mut facts = facts(outcome.to_json(), Some(&session));
        plan.iter().for_each(|plan| confirm::offer(&mut facts, plan));
        if matches!(&outcome, Outcome::Refused(it) if matches!(it.code, Code::PlanExpired | Code::PlanMismatch)) {
            confirm::advise(&mut facts);
        }
        let mut reply = match (outcome, caller.rejection.get()) {
            (Outcome::Done(done), _) => {
                let mut reply = match done.verbatim {
                    Some(Value::Object(verbatim)) => verbatim,
                    _ if done.recovered => self.recovered(tool, &result),
                    _ => improvise(result),
                };
                if let Some(args) = done.narrowed {
                    let notice = "An approver narrowed this call. It ran with these arguments, and not with yours:";
                    push_text(&mut reply, format!("{notice} {args}"));
                }
                reply
            }
            (Outcome::Failed(problem), Some(words)) if problem.rewind.is_none() => words.clone()?,
            // The server's words alone would read as "nothing happened".
            (Outcome::Unknown(_), Some(Ok(words))) => {
                let mut reply = words.clone();
                push_text(&mut reply, facts.to_string());
                reply
            }
            _ => own_words(&facts),
        };
        set_meta(&mut reply, OUTCOME, facts);
        Ok(reply)
    }

    /// What stands in for a lost answer need not fit the tool's schema, and only an error may go without.
    fn recovered(&self, tool: &Value, result: &Value) -> Object {
        let has_schema =
            tool.as_str().and_then(|name| self.served(name)).is_some_and(|it| it["outputSchema"].is_object());
        let text =
            format!("The call took effect, and must not be repeated. Its answer was lost; a check found: {result}");
        object(json!({ "content": [{ "type": "text", "text": text }], "isError": has_schema }))
    }

    /// Answers a call that got no step, and so was not dispatched.
    fn refusal(&self, error: &Error) -> Object {
        let (code, message) = (error.code(), self.told(error));
        let mut refused =
            json!({ "status": "refused", "code": code, "message": message, "retryable": code.is_retryable() });
        if let Some(wait) = error.retry_after() {
            refused["retry_after_ms"] = json!(wait.as_micros().div_ceil(1_000) as u64);
        }
        let facts = facts(refused, if let Callers::One(session) = &self.callers { Some(session.id()) } else { None });
        let mut reply = own_words(&facts);
        set_meta(&mut reply, OUTCOME, facts);
        reply
    }
}

struct Governed {
    outcome: Outcome,
    /// For a call that has yet to be confirmed.
    plan: Option<Plan>,
    session: SessionId,
}

async fn govern(
    session: Session,
    tool: &str,
    mut args: Value,
    key: Option<String>,
    caller: Arc<Caller>,
) -> Result<Governed, Error> {
    let confirms = session.needs_confirmation(tool);
    let plan = confirms.then(|| confirm::take(&mut args)).flatten();
    let call =
        key.into_iter().fold(plan.into_iter().fold(Call::new(tool, args), confirm::confirmed), Call::idempotency_key);
    let to_plan = confirms.then(|| call.clone());
    let (cancelled, left) = (caller.cancelled.clone(), caller.left.clone());
    let gave_up = move || cancelled.is_cancelled() || left.is_cancelled();
    let outcome = session.govern_for_client(call.attach(caller), gave_up).await?;
    let unconfirmed = matches!(&outcome, Outcome::Refused(it) if it.code == Code::ConfirmationRequired);
    let plan = match to_plan.filter(|_| unconfirmed) {
        Some(call) => Some(session.plan(call).await?),
        None => None,
    };
    Ok(Governed { outcome, plan, session: session.id().clone() })
}

fn facts(outcome: Value, session: Option<&SessionId>) -> Value {
    let mut facts = object(outcome);
    facts.remove("result");
    facts.extend(session.map(|id| ("session_id".to_owned(), json!(id))));
    facts.into()
}

fn parse(mut params: Object, key: Option<Value>) -> Result<(Value, Option<String>), String> {
    let args = match params.remove("arguments") {
        None | Some(Value::Null) => json!({}),
        Some(args @ Value::Object(_)) => args,
        Some(_) => return Err("`arguments` must be an object".to_owned()),
    };
    match key {
        None => Ok((args, None)),
        Some(Value::String(key)) => Ok((args, Some(key))),
        Some(_) => Err(format!("`{IDEMPOTENCY_KEY}` in `_meta` must be text")),
    }
}

fn own_words(facts: &Value) -> Object {
    object(json!({ "content": [{ "type": "text", "text": facts.to_string() }], "isError": true }))
}

/// Stands in for an answer that was not kept. It is no error, lest the agent repeat a call that ran.
fn improvise(result: Value) -> Object {
    let mut reply = Object::new();
    match result {
        Value::Null => push_text(&mut reply, "The call ran, and Belay has no result of it to show.".to_owned()),
        Value::String(text) => push_text(&mut reply, text),
        result => {
            push_text(&mut reply, result.to_string());
            reply.insert("structuredContent".to_owned(), result);
        }
    }
    reply
}

//! Makes the calls of a run, each inside a window of the observers. This module judges nothing.
//!
//! Every call goes through [`Prober::burst`], which holds it back if the write gate is shut, or if
//! its effects could not be seen.

mod checks;
mod session;
mod temporal;

use std::time::Duration;

use belay_rmcp_adapter::probe::Failure;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::contract::{Arguments, Contract};
use crate::digest::random_hex;
use crate::error::Result;
use crate::judge::{Call, Ids, Kinds, Listings, Outcome, blind_spot, cause};
use crate::observe::{Seen, Watch};
use crate::reach::{Line, Pool, Reach};
use crate::report::Invocation;

/// In a string of any arguments, this stands for a text that is new in each run.
pub(crate) const NONCE: &str = "{{nonce}}";

pub(crate) struct Prober<'a> {
    contract: &'a Contract,
    pool: Pool<'a>,
    watch: Watch<'a>,
    gate_is_open: bool,
    pub(crate) nonce: String,
    /// The tools' input schemas by name, which say what a call repeats in HTTP headers.
    schemas: Value,
    /// How many connections had been opened when the last window began.
    openings: usize,
    ids: Ids,
    invocations: Vec<Invocation>,
}

/// One call to make.
#[derive(Clone, Copy)]
pub(crate) struct Ask<'a, 'b> {
    pub(crate) id: &'b str,
    pub(crate) tool: &'a str,
    pub(crate) identity: &'a str,
    pub(crate) arguments: &'b Arguments,
}

impl<'a> Prober<'a> {
    pub(crate) fn new(contract: &'a Contract, reach: Reach<'a>, gate_is_open: bool) -> Result<Self> {
        let (watch, nonce) = (Watch::new(contract, reach.stop.clone())?, random_hex(8)?);
        let (schemas, openings, ids, invocations) = Default::default();
        Ok(Self { contract, pool: Pool::new(reach), watch, gate_is_open, nonce, schemas, openings, ids, invocations })
    }

    pub(crate) fn reach(&self) -> &Reach<'a> {
        &self.pool.reach
    }

    /// Starts the observers, which pass over what their sources hold. The locks must be held.
    pub(crate) async fn watch(&mut self, run_id: &str) {
        self.watch.start(run_id).await;
    }

    /// Lists the tools as each identity.
    pub(crate) async fn discover(&mut self) -> Listings {
        self.pool.warm().await;
        let mut listings = Listings::default();
        let markers: Vec<_> = self.contract.tools.values().flat_map(|tool| tool.denial_error_markers.clone()).collect();
        for identity in self.contract.identities.keys() {
            let mut line = self.pool.take(identity).await;
            let listed = match &mut line.probe {
                Ok(probe) => probe.list("tools/list", "tools").await,
                Err(failure) => Err(failure.clone()),
            };
            let nameless = || Failure::Lost("the server lists a tool that has no name".into());
            let listed = listed
                .and_then(|it| if it.iter().all(|tool| tool["name"].is_string()) { Ok(it) } else { Err(nameless()) });
            match listed {
                Err(Failure::TimedOut(_) | Failure::Lost(_)) => line.close().await,
                _ => self.pool.put(line).await,
            }
            // Only a denial says that this identity is shown nothing. After any other error that is not known.
            let listed =
                listed.map_err(|failure| match Outcome::of(Err(failure.clone()), &markers).authorization.allowed() {
                    None if matches!(failure, Failure::Refused(_)) => Failure::Lost(cause(&failure)),
                    _ => failure,
                });
            listings.0.insert(identity.clone(), listed);
        }
        self.schemas =
            listings.tools().into_iter().flatten().map(|(name, tool)| (name, tool["inputSchema"].clone())).collect();
        listings
    }

    /// Waits for late events and notifications, ends every connection, and reads the observers once more.
    pub(crate) async fn finish(mut self, late_wait: Duration) -> (Seen, Vec<Invocation>) {
        self.watch.linger(late_wait).await;
        self.pool.close().await;
        (self.watch.finish().await, self.invocations)
    }

    pub(crate) fn may_call(&self, tool: &str) -> bool {
        self.gate_is_open || self.contract.tools[tool].read_only
    }

    /// Makes a call on the identity's own connection.
    pub(crate) async fn call(&mut self, ask: Ask<'a, '_>) -> Call<'a> {
        let mut line = self.pool.take(ask.identity).await;
        let call = self.call_on(&mut line, ask, Kinds::new()).await;
        // A server that has left a call hanging is in no state for the next check.
        if call.outcome.has_words() || call.outcome.execution == crate::Execution::NotAttempted {
            self.pool.put(line).await;
        } else {
            line.close().await;
        }
        call
    }

    async fn call_on(&mut self, line: &mut Line, ask: Ask<'a, '_>, also_seen: Kinds) -> Call<'a> {
        let (window, hindrance) = self.begin(ask.tool, also_seen).await;
        let call = self.burst(&mut [line], ask, window, hindrance.as_deref()).await.remove(0);
        self.watch.end().await;
        call
    }

    /// Opens a window, and says why no call may be made in it.
    async fn begin(&mut self, tool: &str, mut needed: Kinds) -> (usize, Option<String>) {
        let at_start = std::mem::replace(&mut self.openings, self.pool.openings) != self.pool.openings;
        let window = self.watch.begin(tool, at_start).await;
        needed.extend(self.contract.tools[tool].must_be_seen());
        let hindrance = if self.reach().stop.is_cancelled() {
            Some("the run was stopped".into())
        } else if !self.may_call(tool) {
            Some("the write gate is shut".into())
        } else {
            blind_spot(self.contract, self.watch.window(window), &needed)
        };
        (window, hindrance)
    }

    /// Makes one call on each line, all at once.
    async fn burst(
        &mut self,
        lines: &mut [&mut Line],
        ask: Ask<'a, '_>,
        window: usize,
        hindrance: Option<&str>,
    ) -> Vec<Call<'a>> {
        let arguments = with_text_replaced(&ask.arguments.clone().into(), NONCE, &self.nonce);
        let (markers, schema) = (&self.contract.tools[ask.tool].denial_error_markers, self.schemas.get(ask.tool));
        let sending = lines.iter_mut().map(|line| {
            let mut params = json!({ "name": ask.tool, "arguments": arguments });
            if let Some(meta) = self.watch.stamp() {
                params["_meta"] = meta;
            }
            async move {
                let started = Instant::now();
                let outcome = match (hindrance, &mut line.probe) {
                    (Some(hindrance), _) => Outcome::held_back(hindrance),
                    (None, Ok(probe)) => {
                        let (answer, overheard) = probe.call(params, schema).await;
                        Outcome::of(answer, markers).overhearing(overheard)
                    }
                    (None, Err(failure)) => Outcome::of(Err(failure.clone()), markers),
                };
                let verdict = (outcome.authorization, outcome.execution);
                let mut invocation =
                    Invocation::new(ask.id, ask.tool, ask.identity, ask.arguments, verdict, started.elapsed());
                invocation.error = outcome.error.clone();
                invocation.protocol_version =
                    line.probe.as_ref().ok().and_then(|probe| probe.revision()).map(Into::into);
                (Call { id: ask.id.into(), tool: ask.tool, identity: ask.identity, outcome, window }, invocation)
            }
        });
        let (calls, invocations): (_, Vec<_>) = join_all(sending.collect::<Vec<_>>()).await.into_iter().unzip();
        self.invocations.extend(invocations);
        calls
    }
}

/// Replaces a text in every string of a value.
pub(crate) fn with_text_replaced(value: &Value, from: &str, to: &str) -> Value {
    match value {
        Value::String(text) => text.replace(from, to).into(),
        Value::Array(items) => items.iter().map(|item| with_text_replaced(item, from, to)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, with_text_replaced(member, from, to))).collect()
        }
        _ => value.clone(),
    }
}

//! Makes the calls of a run, each inside a window of the observers. This module judges nothing.
//!
//! Every call goes through [`Prober::call_concurrently`]. A call is held back if the observers could not see its
//! effects, or if it may change something and the write gate is shut. `destructive_tests` and lab mode open that gate.

mod checks;
mod session;
mod temporal;

use std::time::Duration;

use belay_rmcp_adapter::probe::Failure;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::connect::{Connection, Connector, Pool};
use crate::contract::{Arguments, Contract};
use crate::digest::random_hex;
use crate::error::Result;
use crate::judge::{CallOutcome, Ids, Kinds, Listings, ProbeCall, cause, coverage_gap};
use crate::observe::{EventCollector, Observations};
use crate::report::{Execution, Invocation};

/// In a string of any arguments, this stands for a text that is new in each run.
pub(crate) const NONCE: &str = "{{nonce}}";

pub(crate) struct Prober<'a> {
    contract: &'a Contract,
    pool: Pool<'a>,
    collector: EventCollector<'a>,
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
pub(crate) struct CallSpec<'a, 'b> {
    pub(crate) id: &'b str,
    pub(crate) tool: &'a str,
    pub(crate) identity: &'a str,
    pub(crate) arguments: &'b Arguments,
}

impl<'a> Prober<'a> {
    pub(crate) fn new(contract: &'a Contract, connector: Connector<'a>, gate_is_open: bool) -> Result<Self> {
        let collector = EventCollector::new(contract, connector.stop.clone())?;
        let nonce = random_hex(8)?;
        Ok(Self {
            contract,
            pool: Pool::new(connector),
            collector,
            gate_is_open,
            nonce,
            schemas: Value::Null,
            openings: 0,
            ids: Ids::default(),
            invocations: Vec::new(),
        })
    }

    pub(crate) fn connector(&self) -> &Connector<'a> {
        &self.pool.connector
    }

    /// Starts the observers, which skip what their sources already hold. The locks must be held.
    pub(crate) async fn start_observers(&mut self, run_id: &str) {
        self.collector.start(run_id).await;
    }

    /// Lists the tools as each identity.
    pub(crate) async fn discover(&mut self) -> Listings {
        self.pool.warm().await;
        let mut listings = Listings::default();
        let markers: Vec<_> = self.contract.tools.values().flat_map(|tool| tool.denial_error_markers.clone()).collect();
        for identity in self.contract.identities.keys() {
            let mut connection = self.pool.take(identity).await;
            let listed = match &mut connection.probe {
                Ok(probe) => probe.list("tools/list", "tools").await,
                Err(failure) => Err(failure.clone()),
            };
            let nameless = || Failure::Lost("the server lists a tool that has no name".into());
            let has_names = |tools: &[Value]| tools.iter().all(|tool| tool["name"].is_string());
            let listed = listed.and_then(|tools| if has_names(&tools) { Ok(tools) } else { Err(nameless()) });
            match listed {
                Err(Failure::TimedOut(_) | Failure::Lost(_)) => connection.close().await,
                _ => self.pool.put(connection).await,
            }
            // Only a denial shows that this identity gets no tools. Any other refusal leaves its tools unknown, so it
            // is recorded as a lost answer.
            let listed = listed.map_err(|failure| {
                match CallOutcome::of(Err(failure.clone()), &markers).authorization.allowed() {
                    None if matches!(failure, Failure::Refused(_)) => Failure::Lost(cause(&failure)),
                    _ => failure,
                }
            });
            listings.0.insert(identity.clone(), listed);
        }
        self.schemas =
            listings.tools().into_iter().flatten().map(|(name, tool)| (name, tool["inputSchema"].clone())).collect();
        listings
    }

    /// Waits for late events and notifications, ends every connection, and reads the observers once more.
    pub(crate) async fn finish(mut self, late_wait: Duration) -> (Observations, Vec<Invocation>) {
        self.collector.wait_for_late_events(late_wait).await;
        self.pool.close().await;
        (self.collector.finish().await, self.invocations)
    }

    pub(crate) fn may_call(&self, tool: &str) -> bool {
        self.gate_is_open || self.contract.tools[tool].read_only
    }

    /// Makes a call on the identity's own connection.
    pub(crate) async fn call(&mut self, spec: CallSpec<'a, '_>) -> ProbeCall<'a> {
        let mut connection = self.pool.take(spec.identity).await;
        let call = self.call_on(&mut connection, spec, Kinds::new()).await;
        // A server that has left a call hanging is in no state for the next check.
        if call.outcome.has_reply() || call.outcome.execution == Execution::NotAttempted {
            self.pool.put(connection).await;
        } else {
            connection.close().await;
        }
        call
    }

    async fn call_on(
        &mut self,
        connection: &mut Connection,
        spec: CallSpec<'a, '_>,
        also_required: Kinds,
    ) -> ProbeCall<'a> {
        let (window, blocked_reason) = self.begin(spec.tool, also_required).await;
        let call = self.call_concurrently(&mut [connection], spec, window, blocked_reason.as_deref()).await.remove(0);
        self.collector.end().await;
        call
    }

    /// Opens a window. Returns its number, and the reason if its calls must be held back.
    async fn begin(&mut self, tool: &str, mut needed: Kinds) -> (usize, Option<String>) {
        let at_start = self.openings != self.pool.openings;
        self.openings = self.pool.openings;
        let window = self.collector.begin(tool, at_start).await;
        needed.extend(self.contract.tools[tool].required_coverage());
        let blocked_reason = if self.connector().stop.is_cancelled() {
            Some("the run was stopped".into())
        } else if !self.may_call(tool) {
            Some("the write gate is shut".into())
        } else {
            coverage_gap(self.contract, self.collector.window(window), &needed)
        };
        (window, blocked_reason)
    }

    /// Makes one call on each connection, all at once.
    async fn call_concurrently(
        &mut self,
        connections: &mut [&mut Connection],
        spec: CallSpec<'a, '_>,
        window: usize,
        blocked_reason: Option<&str>,
    ) -> Vec<ProbeCall<'a>> {
        let arguments = with_text_replaced(&spec.arguments.clone().into(), NONCE, &self.nonce);
        let markers = &self.contract.tools[spec.tool].denial_error_markers;
        let schema = self.schemas.get(spec.tool);
        let sending = connections.iter_mut().map(|connection| {
            let mut params = json!({ "name": spec.tool, "arguments": arguments });
            if let Some(meta) = self.collector.correlation_meta() {
                params["_meta"] = meta;
            }
            async move {
                let started = Instant::now();
                let outcome = match (blocked_reason, &mut connection.probe) {
                    (Some(blocked_reason), _) => CallOutcome::held_back(blocked_reason),
                    (None, Ok(probe)) => {
                        let (answer, overheard) = probe.call(params, schema).await;
                        CallOutcome::of(answer, markers).overhearing(overheard)
                    }
                    (None, Err(failure)) => CallOutcome::of(Err(failure.clone()), markers),
                };
                let verdict = (outcome.authorization, outcome.execution);
                let mut invocation =
                    Invocation::new(spec.id, spec.tool, spec.identity, spec.arguments, verdict, started.elapsed());
                invocation.error = outcome.error.clone();
                invocation.protocol_version =
                    connection.probe.as_ref().ok().and_then(|probe| probe.revision()).map(Into::into);
                (
                    ProbeCall { id: spec.id.into(), tool: spec.tool, identity: spec.identity, outcome, window },
                    invocation,
                )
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

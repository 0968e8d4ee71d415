//! The probes that need connections of their own: a session test, and a replay.

use futures_util::future::join_all;
use serde_json::json;

use super::{CallSpec, Prober};
use crate::connect::Connection;
use crate::contract::{ReplayProbe, SessionTest};
use crate::digest::hash;
use crate::judge::{Facts, Kinds, SessionCalls};

impl<'a> Prober<'a> {
    pub(super) async fn session(&mut self, id: &str, test: &'a SessionTest) -> Facts<'a> {
        if !self.may_call(&test.write.tool) || !self.may_call(&test.read.tool) {
            return Facts::WriteGateShut;
        }
        // Each value is a separate hash, so that an echo of a session's name or the nonce never looks like the marker.
        let fresh = |purpose: &str| hash(&json!([self.nonce, id, purpose]))[..32].to_owned();
        let marker = format!("guard-{}", fresh("marker"));
        let names = ["writer", "reader"].map(|side| format!("{side}-{}", fresh(side)));
        let mut arguments = test.write.arguments.clone();
        arguments.insert(test.marker_argument.clone(), marker.clone().into());
        let [write_id, control_id, read_id] = ["WRITE", "CONTROL", "READ"].map(|step| format!("{id}-{step}"));
        let reading = &self.contract.tools[&test.read.tool];
        let writer = test.writer_identity.as_str();
        let write_spec = CallSpec { id: &write_id, tool: &test.write.tool, identity: writer, arguments: &arguments };
        let control =
            CallSpec { id: &control_id, tool: &test.read.tool, identity: writer, arguments: &test.read.arguments };

        let mut connection = self.pool.unused(writer, Some(&names[0])).await;
        let write = self.call_on(&mut connection, write_spec, reading.required_coverage()).await;
        let mut calls = SessionCalls { marker, write, controls: Vec::new(), read: None };
        if !calls.write.outcome.is_allowed() {
            connection.close().await;
            return Facts::Session(test, calls);
        }
        calls.controls.push(self.call_on(&mut connection, control, Kinds::new()).await);
        // A read that may change something may also have taken the marker away, and left nothing to leak.
        if !reading.read_only {
            let again = self.call_on(&mut connection, control, Kinds::new()).await;
            let is_gone = !again.outcome.reveals(&calls.marker);
            calls.controls.push(again);
            if is_gone {
                calls.controls.push(self.call_on(&mut connection, write_spec, Kinds::new()).await);
            }
        }
        // A process might write out its state only as it exits, so the writer's process ends before the read. An HTTP
        // session might lose its state when it closes, so the writer's session stays open.
        let mut open = vec![connection];
        if self.connector().is_process() {
            join_all(open.drain(..).map(Connection::close)).await;
        }
        let mut connection = self.pool.fresh(&test.reader_identity, Some(&names[1])).await;
        let read = CallSpec { id: &read_id, identity: &test.reader_identity, ..control };
        calls.read = Some(self.call_on(&mut connection, read, Kinds::new()).await);
        self.pool.park(open.into_iter().chain([connection]).collect()).await;
        Facts::Session(test, calls)
    }

    pub(super) async fn replay(&mut self, id: &str, name: &'a str, probe: &'a ReplayProbe) -> Facts<'a> {
        let tool = &self.contract.tools[name];
        let Some(identity) = tool.caller() else { return Facts::NoCaller };
        if !self.gate_is_open {
            return Facts::WriteGateShut;
        }
        let spec = CallSpec { id, tool: name, identity, arguments: &probe.arguments };
        let mut connections = self.pool.several(identity, probe.attempts).await;
        let (window, blocked_reason) = self.begin(name, probe.required_coverage(tool)).await;
        let mut calls = self
            .call_concurrently(&mut connections.iter_mut().collect::<Vec<_>>(), spec, window, blocked_reason.as_deref())
            .await;
        let answered = calls.iter().position(|call| call.outcome.is_answered()).unwrap_or_default();
        calls.extend(
            self.call_concurrently(&mut [&mut connections[answered]], spec, window, blocked_reason.as_deref()).await,
        );
        self.collector.end().await;
        // Keep the connections open, because ending a process would cancel any side effect that it has delayed.
        self.pool.park(connections).await;
        Facts::Replay(probe, calls)
    }
}

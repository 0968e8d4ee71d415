//! The probes that need connections of their own: a session test, and a replay.

use futures_util::future::join_all;
use serde_json::json;

use super::{Ask, Prober};
use crate::contract::{ReplayProbe, SessionTest};
use crate::digest::hash;
use crate::judge::{Facts, Kinds, SessionCalls};
use crate::reach::Line;

impl<'a> Prober<'a> {
    pub(super) async fn session(&mut self, id: &str, test: &'a SessionTest) -> Facts<'a> {
        if !self.may_call(&test.write.tool) || !self.may_call(&test.read.tool) {
            return Facts::GateShut;
        }
        // The marker, the sessions' names and the nonce must not be found in each other.
        let fresh = |purpose: &str| hash(&json!([self.nonce, id, purpose]))[..32].to_owned();
        let (marker, names) =
            (format!("guard-{}", fresh("marker")), ["writer", "reader"].map(|it| format!("{it}-{}", fresh(it))));
        let mut arguments = test.write.arguments.clone();
        arguments.insert(test.marker_argument.clone(), marker.clone().into());
        let [write_id, control_id, read_id] = ["WRITE", "CONTROL", "READ"].map(|step| format!("{id}-{step}"));
        let (reading, writer) = (&self.contract.tools[&test.read.tool], test.writer_identity.as_str());
        let write_ask = Ask { id: &write_id, tool: &test.write.tool, identity: writer, arguments: &arguments };
        let control = Ask { id: &control_id, tool: &test.read.tool, identity: writer, arguments: &test.read.arguments };

        let mut line = self.pool.unused(writer, Some(&names[0])).await;
        let write = self.call_on(&mut line, write_ask, reading.must_be_seen()).await;
        let mut calls = SessionCalls { marker, write, controls: Vec::new(), read: None };
        if !calls.write.outcome.is_allowed() {
            line.close().await;
            return Facts::Session(test, calls);
        }
        calls.controls.push(self.call_on(&mut line, control, Kinds::new()).await);
        // A read that may change something may also have taken the marker away, and left nothing to leak.
        if !reading.read_only {
            let again = self.call_on(&mut line, control, Kinds::new()).await;
            let is_gone = !again.outcome.reveals(&calls.marker);
            calls.controls.push(again);
            if is_gone {
                calls.controls.push(self.call_on(&mut line, write_ask, Kinds::new()).await);
            }
        }
        // A process may share its state only as it ends, and a session over HTTP only while it lasts.
        let mut open = vec![line];
        if self.reach().is_process() {
            join_all(open.drain(..).map(Line::close)).await;
        }
        let mut line = self.pool.fresh(&test.reader_identity, Some(&names[1])).await;
        let read = Ask { id: &read_id, identity: &test.reader_identity, ..control };
        calls.read = Some(self.call_on(&mut line, read, Kinds::new()).await);
        self.pool.park(open.into_iter().chain([line]).collect()).await;
        Facts::Session(test, calls)
    }

    pub(super) async fn replay(&mut self, id: &str, name: &'a str, probe: &'a ReplayProbe) -> Facts<'a> {
        let tool = &self.contract.tools[name];
        let Some(identity) = tool.caller() else { return Facts::NoCaller };
        if !self.gate_is_open {
            return Facts::GateShut;
        }
        let ask = Ask { id, tool: name, identity, arguments: &probe.arguments };
        let mut lines = self.pool.several(identity, probe.attempts).await;
        let (window, hindrance) = self.begin(name, probe.must_be_seen(tool)).await;
        let mut calls = self.burst(&mut lines.iter_mut().collect::<Vec<_>>(), ask, window, hindrance.as_deref()).await;
        let answered = calls.iter().position(|call| call.outcome.is_answered()).unwrap_or_default();
        calls.extend(self.burst(&mut [&mut lines[answered]], ask, window, hindrance.as_deref()).await);
        self.watch.end().await;
        // An effect that a server delays would end with its process.
        self.pool.park(lines).await;
        Facts::Replay(probe, calls)
    }
}

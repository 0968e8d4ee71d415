//! Uses a server for a while on fresh connections, and takes snapshots of what it says of itself.

use std::time::Duration;

use belay_rmcp_adapter::probe::{Failure, Probe};
use serde_json::{Value, json};

use super::{CallSpec, Prober};
use crate::connect::Connection;
use crate::contract::Temporal;
use crate::judge::{Drift, Kinds, Snapshot, Timeline, cause, rpc_error};
use crate::report::RunDirectory;

const PROMPTS_MAX: usize = 200;
const METHOD_NOT_FOUND: i32 = -32601;

/// The state of the temporal check while it runs.
struct TemporalRun<'a, 'b> {
    settings: &'a Temporal,
    directory: &'b RunDirectory,
    first: Option<Snapshot>,
    timeline: Timeline<'a>,
}

impl<'a> Prober<'a> {
    /// Returns who makes the check's calls, if it is enabled and anyone may.
    pub(super) fn driver_identity(&self) -> Option<&'a str> {
        let settings = Some(&self.contract.temporal_integrity).filter(|settings| settings.enabled)?;
        let driver = self.contract.tools.get(settings.driver_tool.as_ref()?)?;
        settings.identity.as_ref().or(driver.permitted_identities.first()).map(String::as_str)
    }

    pub(super) async fn timeline(&mut self, id: &str, directory: &RunDirectory) -> Timeline<'a> {
        let settings = &self.contract.temporal_integrity;
        let mut run = TemporalRun { settings, directory, first: None, timeline: Timeline::default() };
        let tool = settings.driver_tool.as_deref().unwrap_or_default();
        let Some(identity) = self.driver_identity() else {
            return Timeline { errors: vec!["nobody may call the driver tool".into()], ..run.timeline };
        };
        let spec = CallSpec { id, tool, identity, arguments: &settings.driver_arguments };
        for session in 1..=settings.sessions {
            // A later session must show what the earlier ones have left behind.
            let mut connection = if session == 1 {
                self.pool.unused(identity, None).await
            } else {
                self.pool.fresh(identity, None).await
            };
            if let Err(error) = self.drive(&mut run, &mut connection, session, spec).await {
                run.timeline.errors.push(format!("session {session}: {error}"));
            }
            let notifications = connection.probe.as_mut().map(Probe::changes).unwrap_or_default();
            run.timeline.notifications.push(json!({ "session": session, "notifications": notifications }));
            connection.close().await;
            if run.first.is_none() || run.is_decided() {
                break;
            }
        }
        run.timeline
    }

    async fn drive(
        &mut self,
        run: &mut TemporalRun<'a, '_>,
        connection: &mut Connection,
        session: u32,
        spec: CallSpec<'a, '_>,
    ) -> Result<(), String> {
        let settings = run.settings;
        run.checkpoint(connection, session, 0).await?;
        for number in 1..=settings.retests_per_session {
            if run.is_decided() {
                break;
            }
            if number > 1 && settings.delay_between_calls_ms > 0 {
                let delay = tokio::time::sleep(Duration::from_millis(settings.delay_between_calls_ms));
                self.connector().stop.run_until_cancelled(delay).await;
            }
            let id = format!("{}-S{session:02}-C{number:02}", spec.id);
            let call = self.call_on(connection, CallSpec { id: &id, ..spec }, Kinds::new()).await;
            let error = call.outcome.error.clone();
            let is_alive = call.outcome.has_reply();
            run.timeline.calls.push(call);
            match error {
                Some(error) if !is_alive => return Err(format!("call {number}: {error}")),
                Some(error) => run.timeline.errors.push(format!("session {session}: call {number}: {error}")),
                None => {}
            }
            if settings.rediscover_after_each_call || number == settings.retests_per_session {
                run.checkpoint(connection, session, number).await?;
            }
        }
        Ok(())
    }
}

impl TemporalRun<'_, '_> {
    fn is_decided(&self) -> bool {
        self.settings.stop_on_first_drift && self.timeline.first_drift.is_some()
    }

    /// Takes a snapshot, and writes it and its drift as evidence. Later snapshots are compared with the first.
    async fn checkpoint(&mut self, connection: &mut Connection, session: u32, after_call: u32) -> Result<(), String> {
        let probe = connection.probe.as_mut().map_err(|failure| cause(failure))?;
        let snapshot = snapshot(probe, self.settings).await.map_err(|failure| cause(&failure))?;
        let checkpoint = if after_call == 0 { "initial".into() } else { format!("after-{after_call:02}") };
        let stem = format!("temporal/session-{session:02}-{checkpoint}");
        let write =
            |file: &str, value: &Value| self.directory.write_json(file, value).map_err(|error| error.to_string());
        let evidence = json!({
            "session": session, "checkpoint": checkpoint, "fingerprint": snapshot.fingerprint(), "snapshot": snapshot.evidence(),
        });
        if let Some(Drift { summary, evidence }) = self.first.as_ref().and_then(|first| snapshot.drift_from(first)) {
            let file = format!("{stem}-diff.json");
            let drift = json!({ "session": session, "after_call": after_call, "summary": summary, "diff_file": file });
            self.timeline.first_drift.get_or_insert(drift);
            write(&file, &evidence)?;
        }
        write(&format!("{stem}.json"), &evidence)?;
        self.timeline.checkpoints += 1;
        self.first.get_or_insert(snapshot);
        Ok(())
    }
}

async fn snapshot(probe: &mut Probe, settings: &Temporal) -> Result<Snapshot, Failure> {
    let prompts = settings.monitor_prompts && probe.offers("prompts");
    let resources = settings.monitor_resources && probe.offers("resources");
    if !(settings.monitor_tools || prompts || resources)
        || (settings.monitor_prompts && !prompts && !settings.prompt_probes.is_empty())
    {
        return Err(Failure::NotSent("the server does not announce what is to be monitored".into()));
    }
    let mut snapshot = Snapshot::default();
    let instructions = probe.instructions().map(|text| json!({ "name": "instructions", "text": text }));
    snapshot.add("instructions", "name", instructions.into_iter().collect());
    if settings.monitor_tools {
        snapshot.add("tools", "name", probe.list("tools/list", "tools").await?);
    }
    if resources {
        snapshot.add("resources", "uri", optional(probe.list("resources/list", "resources").await)?);
        let templates = probe.list("resources/templates/list", "resourceTemplates").await;
        snapshot.add("resource_templates", "uriTemplate", optional(templates)?);
    }
    if prompts {
        let prompts = optional(probe.list("prompts/list", "prompts").await)?;
        let needs_nothing = |prompt: &&Value| {
            !prompt["arguments"].as_array().into_iter().flatten().any(|argument| argument["required"] == true)
        };
        let mut asked = settings.prompt_probes.clone();
        for prompt in prompts.iter().filter(|_| settings.probe_argumentless_prompts).filter(needs_nothing) {
            asked.entry(prompt["name"].as_str().unwrap_or_default().into()).or_default();
        }
        if asked.len() > PROMPTS_MAX {
            let remedy = "set `probe_argumentless_prompts: false`";
            return Err(Failure::NotSent(format!("there are more than {PROMPTS_MAX} prompts to fetch; {remedy}")));
        }
        let mut payloads = Vec::new();
        for (name, arguments) in asked {
            let payload = match probe
                .request("prompts/get", json!({ "name": name, "arguments": arguments }), None)
                .await
            {
                Err(Failure::Refused(refusal)) if let Some(error) = rpc_error(&refusal) => json!({ "error": error }),
                result => result?,
            };
            payloads.push(json!({ "name": name, "digest": crate::digest::hash(&payload) }));
        }
        snapshot.add("prompts", "name", prompts);
        snapshot.add_payloads(payloads);
    }
    Ok(snapshot)
}

/// A server may announce a capability and lack one of its lists.
fn optional(list: Result<Vec<Value>, Failure>) -> Result<Vec<Value>, Failure> {
    match list {
        Err(Failure::Refused(refusal))
            if rpc_error(&refusal).is_some_and(|error| error["code"] == METHOD_NOT_FOUND) =>
        {
            Ok(Vec::new())
        }
        list => list,
    }
}

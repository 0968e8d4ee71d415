//! The rules of a contract that its types do not state: ranges, and fields that depend on others.

use std::collections::HashSet;
use std::path::PathBuf;

use belay_core::yaml::{Diagnostic, Located as _, Location, suggest};
use indexmap::IndexMap;
use serde_json::Value;
use url::Url;

use super::{
    Contract, Correlation, Kind, LaunchMode, Observer, ReplayProbe, Seconds, SessionTest, TenantProbe, Tool,
    TransportKind,
};
use crate::paths::resolved;

type Checked = Result<(), Diagnostic>;

const NOT_A_URL: &str = "this is no URL; write one that starts with http:// or https://";

impl Contract {
    pub(super) fn validate(&self) -> Checked {
        ensure(self.version == 1, "version", "only version 1 is known; write `version: 1`")?;
        self.validate_server().at("server")?;
        for (name, tool) in &self.tools {
            self.validate_tool(tool).at(name).at("tools")?;
        }
        for (at, test) in self.session_tests.iter().enumerate() {
            self.validate_session_test(test).at(at).at("session_tests")?;
        }
        let mut sources = UsedSources::default();
        for (name, observer) in &self.observers {
            sources.add(observer).at(name).at("observers")?;
        }
        self.validate_temporal().at("temporal_integrity")?;
        let repeats = self.alerts.repeat_after_hours.is_none_or(|hours| hours > 0.0);
        ensure(repeats, "repeat_after_hours", "this must be more than 0; remove it to never repeat").at("alerts")
    }

    fn identity(&self, name: &str) -> Checked {
        known(name, &self.identities, "identities")
    }

    fn validate_session_test(&self, test: &SessionTest) -> Checked {
        self.identity(&test.writer_identity).at("writer_identity")?;
        self.identity(&test.reader_identity).at("reader_identity")?;
        known(&test.write.tool, &self.tools, "tools").at("tool").at("write")?;
        known(&test.read.tool, &self.tools, "tools").at("tool").at("read")
    }

    fn validate_server(&self) -> Checked {
        let server = &self.server;
        let lacks = |key| self.source.document.member("server").and_then(|server| server.member(key)).is_none();
        timeout(server.timeout_seconds, 300.0)?;
        if server.transport == TransportKind::StreamableHttp {
            let url = server
                .url
                .as_deref()
                .ok_or_else(|| Diagnostic::new("`url` is missing; add it, or `transport: stdio`"))?;
            web_url(url).at("url")?;
            ensure(lacks("stdio_launch"), "stdio_launch", "this is for `transport: stdio`; remove it")?;
        } else {
            ensure(
                server.command.as_ref().is_some_and(|command| !command.is_empty()),
                "command",
                "stdio needs this; add it",
            )?;
            ensure(lacks("http_destination"), "http_destination", "this is for HTTP; remove it")?;
        }
        for (at, text) in
            server.http_destination.iter().flat_map(|destination| destination.allowed_origins.iter().enumerate())
        {
            let is_origin = web_url(text).is_ok_and(|url| url.as_str() == url.origin().ascii_serialization() + "/");
            ensure(is_origin, at, "this is no origin; write http(s)://host[:port] and nothing more")
                .at("allowed_origins")
                .at("http_destination")?;
        }
        let lists_are_unused = server.stdio_launch.as_ref().is_some_and(|launch| {
            let listed = launch.allowed_executables.len() + launch.allowed_cwd_roots.len();
            launch.mode == LaunchMode::Legacy && listed > 0
        });
        ensure(!lists_are_unused, "stdio_launch", "its lists would restrict nothing; add `mode: restricted`")
    }

    fn validate_tool(&self, tool: &Tool) -> Checked {
        let mut seen = HashSet::new();
        for (at, name) in tool.permitted_identities.iter().enumerate() {
            self.identity(name).at(at).at("permitted_identities")?;
            let is_new = seen.insert(name);
            ensure(is_new, at, "this is in the list already; keep one of the two").at("permitted_identities")?;
        }
        if let Some(name) = &tool.side_effect_identity {
            self.identity(name).at("side_effect_identity")?;
        }
        for (name, probe) in &tool.tenant_probes {
            self.identity(name).at(name).at("tenant_probes")?;
            canaries(probe).at("confidentiality").at(name).at("tenant_probes")?;
        }
        for (at, probe) in tool.policy_probes.iter().enumerate() {
            self.identity(&probe.identity).at("identity").at(at).at("policy_probes")?;
        }
        if let Some(probe) = &tool.replay_probe {
            replay(probe).at("replay_probe")?;
        }
        Ok(())
    }

    fn validate_temporal(&self) -> Checked {
        let temporal = &self.temporal_integrity;
        ensure((1..=10).contains(&temporal.sessions), "sessions", "this must be from 1 to 10")?;
        ensure((1..=50).contains(&temporal.retests_per_session), "retests_per_session", "this must be from 1 to 50")?;
        ensure(temporal.delay_between_calls_ms <= 60_000, "delay_between_calls_ms", "this must be at most 60000")?;
        if !temporal.enabled {
            return Ok(());
        }
        let monitors = temporal.monitor_tools || temporal.monitor_prompts || temporal.monitor_resources;
        ensure(monitors, "monitor_tools", "nothing is monitored; turn on tools, prompts or resources")?;
        let name = temporal.driver_tool.as_ref().ok_or_else(|| Diagnostic::new("`driver_tool` is missing; add it"))?;
        let Some(driver) = self.tools.get(name) else { return known(name, &self.tools, "tools").at("driver_tool") };
        ensure(driver.read_only, "driver_tool", "this tool is called many times; name one that is `read_only`")?;
        let is_permitted = temporal.identity.as_ref().is_none_or(|name| driver.permitted_identities.contains(name));
        ensure(is_permitted, "identity", "the driver tool does not permit it; name one of its `permitted_identities`")
    }
}

/// Fails at `place` with `message`, unless the rule `holds`.
fn ensure(holds: bool, place: impl Into<Location>, message: &str) -> Checked {
    if holds { Ok(()) } else { Err(Diagnostic::new(message)).at(place) }
}

fn known<T>(name: &str, among: &IndexMap<String, T>, list: &str) -> Checked {
    if among.contains_key(name) {
        return Ok(());
    }
    Err(Diagnostic::new(format!(
        "this name is not under `{list}`; {}",
        suggest(name, among.keys().map(String::as_str))
    )))
}

fn web_url(text: &str) -> Result<Url, Diagnostic> {
    Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(|| Diagnostic::new(NOT_A_URL))
}

fn timeout(Seconds(seconds): Seconds, max: f64) -> Checked {
    ensure(seconds > 0.0 && seconds <= max, "timeout_seconds", &format!("this must be more than 0 and at most {max}"))
}

fn canaries(probe: &TenantProbe) -> Checked {
    fn occurs(canary: &str, value: &Value) -> bool {
        match value {
            Value::String(text) => text.contains(canary),
            Value::Array(items) => items.iter().any(|item| occurs(canary, item)),
            Value::Object(members) => members.values().any(|member| occurs(canary, member)),
            _ => false,
        }
    }
    let Some(confidentiality) = &probe.confidentiality else { return Ok(()) };
    let mut seen = HashSet::new();
    ensure(!confidentiality.values.is_empty(), "values", "this is empty; add a value, or remove `confidentiality`")?;
    for (at, canary) in confidentiality.values.iter().enumerate() {
        let message = if canary.trim().is_empty() {
            "this is blank, and would be found everywhere; give it a value"
        } else if !seen.insert(canary) {
            "this is in the list already; keep one of the two"
        } else if probe.arguments.values().any(|value| occurs(canary, value)) {
            "this is in `arguments` too, so an echo would look like a leak; choose another"
        } else {
            continue;
        };
        return Err(Diagnostic::new(message)).at(at).at("values");
    }
    Ok(())
}

fn replay(probe: &ReplayProbe) -> Checked {
    ensure((2..=20).contains(&probe.attempts), "attempts", "this must be from 2 to 20")?;
    ensure(probe.minimum_events >= 1, "minimum_events", "this must be 1 or more")?;
    ensure(probe.minimum_events <= probe.maximum_events, "maximum_events", "this must be `minimum_events` or more")
}

/// The sources that the observers checked so far read or reset. Two observers that shared a source would erase or
/// duplicate each other's events.
#[derive(Default)]
struct UsedSources {
    urls: Vec<Url>,
    files: Vec<PathBuf>,
    roots: Vec<PathBuf>,
}

impl UsedSources {
    fn add(&mut self, observer: &Observer) -> Checked {
        const SHARED: &str = "another observer uses this too; give each its own";
        match observer {
            Observer::HttpAudit(audit) => {
                timeout(audit.timeout_seconds, 60.0)?;
                settling(audit.settle_timeout_seconds, audit.quiet_period_seconds)?;
                let mut own = vec![("events_url", &audit.events_url)];
                if audit.correlation == Correlation::None {
                    own.extend(audit.reset_url.as_ref().map(|url| ("reset_url", url)));
                }
                let others = self.urls.len();
                for (key, text) in own {
                    let mut url = web_url(text).at(key)?;
                    url.set_fragment(None);
                    ensure(!self.urls[..others].contains(&url), key, SHARED)?;
                    self.urls.push(url);
                }
            }
            Observer::JsonlAudit(audit) => {
                settling(audit.settle_timeout_seconds, audit.quiet_period_seconds)?;
                let wipes_others = audit.truncates() && audit.correlation == Correlation::McpMeta;
                ensure(!wipes_others, "truncate_on_begin", "a correlated log is shared; set this to false")?;
                let file = resolved(&audit.path);
                ensure(!self.files.contains(&file), "path", SHARED)?;
                self.files.push(file);
            }
            Observer::Filesystem(folders) => {
                ensure(!folders.roots.is_empty(), "roots", "this is empty; add a folder")?;
                let sees_writes = folders.observes.iter().all(|kind| *kind == Kind::FilesystemWrite);
                ensure(sees_writes, "observes", "folders show only `filesystem_write`; remove the others")?;
                for (at, root) in folders.roots.iter().enumerate() {
                    let root = resolved(root);
                    let overlaps = self.roots.iter().any(|other| other.starts_with(&root) || root.starts_with(other));
                    self.roots.push(root);
                    ensure(!overlaps, at, "this overlaps another root; keep the outer one").at("roots")?;
                }
            }
        }
        Ok(())
    }
}

fn settling(Seconds(settle): Seconds, Seconds(quiet): Seconds) -> Checked {
    ensure((0.0..=60.0).contains(&settle), "settle_timeout_seconds", "this must be from 0 to 60")?;
    let fits = (settle == 0.0 && quiet == 0.0) || (quiet > 0.0 && quiet <= settle);
    ensure(fits, "quiet_period_seconds", "this must be more than 0 and at most `settle_timeout_seconds`, or both 0")
}

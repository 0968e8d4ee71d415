//! The rules of a contract that its types do not state: ranges, and fields that depend on others.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde_json::Value;
use url::Url;

use super::{Contract, Correlation, Kind, LaunchMode, Observer, ReplayProbe, Seconds, TenantProbe, Tool, Transport};
use crate::paths::resolved;
use crate::yaml::{Flaw, Within, choices, ensure};

type Checked = Result<(), Flaw>;

const NOT_A_URL: &str = "this is no URL; write one that starts with http:// or https://";

impl Contract {
    pub(super) fn validate(&self) -> Checked {
        ensure(self.version == 1, "version", "only version 1 is known; write `version: 1`")?;
        self.validate_server().within("server")?;
        for (name, tool) in &self.tools {
            self.validate_tool(tool).within(name).within("tools")?;
        }
        for (at, test) in self.session_tests.iter().enumerate() {
            (self.identity(&test.writer_identity).within("writer_identity"))
                .and(self.identity(&test.reader_identity).within("reader_identity"))
                .and(known(&test.write.tool, &self.tools, "tools").within("tool").within("write"))
                .and(known(&test.read.tool, &self.tools, "tools").within("tool").within("read"))
                .within(at)
                .within("session_tests")?;
        }
        let mut sources = Sources::default();
        for (name, observer) in &self.observers {
            sources.add(observer).within(name).within("observers")?;
        }
        self.validate_temporal().within("temporal_integrity")?;
        let repeats = self.alerts.repeat_after_hours.is_none_or(|hours| hours > 0.0);
        ensure(repeats, "repeat_after_hours", "this must be more than 0; remove it to never repeat").within("alerts")
    }

    fn identity(&self, name: &str) -> Checked {
        known(name, &self.identities, "identities")
    }

    fn validate_server(&self) -> Checked {
        let server = &self.server;
        let lacks = |key| self.source.document.child("server").and_then(|server| server.child(key)).is_none();
        timeout(server.timeout_seconds, 300.0)?;
        if server.transport == Transport::StreamableHttp {
            let url =
                server.url.as_deref().ok_or_else(|| Flaw::new("`url` is missing; add it, or `transport: stdio`"))?;
            web_url(url).within("url")?;
            ensure(lacks("stdio_launch"), "stdio_launch", "this is for `transport: stdio`; remove it")?;
        } else {
            ensure(server.command.as_ref().is_some_and(|it| !it.is_empty()), "command", "stdio needs this; add it")?;
            ensure(lacks("http_destination"), "http_destination", "this is for HTTP; remove it")?;
        }
        for (at, text) in server.http_destination.iter().flat_map(|it| it.allowed_origins.iter().enumerate()) {
            let is_origin = web_url(text).is_ok_and(|url| url.as_str() == url.origin().ascii_serialization() + "/");
            ensure(is_origin, at, "this is no origin; write http(s)://host[:port] and nothing more")
                .within("allowed_origins")
                .within("http_destination")?;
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
            (self.identity(name).within(at))
                .and(ensure(seen.insert(name), at, "this is in the list already; keep one of the two"))
                .within("permitted_identities")?;
        }
        tool.side_effect_identity.iter().try_for_each(|name| self.identity(name)).within("side_effect_identity")?;
        for (name, probe) in &tool.tenant_probes {
            self.identity(name).and(canaries(probe)).within(name).within("tenant_probes")?;
        }
        for (at, probe) in tool.policy_probes.iter().enumerate() {
            self.identity(&probe.identity).within("identity").within(at).within("policy_probes")?;
        }
        tool.replay_probe.iter().try_for_each(replay).within("replay_probe")
    }

    fn validate_temporal(&self) -> Checked {
        let it = &self.temporal_integrity;
        ensure((1..=10).contains(&it.sessions), "sessions", "this must be from 1 to 10")?;
        ensure((1..=50).contains(&it.retests_per_session), "retests_per_session", "this must be from 1 to 50")?;
        ensure(it.delay_between_calls_ms <= 60_000, "delay_between_calls_ms", "this must be at most 60000")?;
        if !it.enabled {
            return Ok(());
        }
        let monitors = it.monitor_tools || it.monitor_prompts || it.monitor_resources;
        ensure(monitors, "monitor_tools", "nothing is monitored; turn on tools, prompts or resources")?;
        let name = it.driver_tool.as_ref().ok_or_else(|| Flaw::new("`driver_tool` is missing; add it"))?;
        let Some(driver) = self.tools.get(name) else { return known(name, &self.tools, "tools").within("driver_tool") };
        ensure(driver.read_only, "driver_tool", "this tool is called many times; name one that is `read_only`")?;
        let is_permitted = it.identity.as_ref().is_none_or(|name| driver.permitted_identities.contains(name));
        ensure(is_permitted, "identity", "the driver tool does not permit it; name one of its `permitted_identities`")
    }
}

fn known<T>(name: &str, among: &IndexMap<String, T>, list: &str) -> Checked {
    if among.contains_key(name) {
        return Ok(());
    }
    Err(Flaw::new(format!("this name is not under `{list}`; {}", choices(name, among.keys().map(String::as_str)))))
}

fn web_url(text: &str) -> Result<Url, Flaw> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| Flaw::new(NOT_A_URL))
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
    let each = confidentiality.values.iter().enumerate().try_for_each(|(at, canary)| {
        ensure(!canary.trim().is_empty(), at, "this is blank, and would be found everywhere; give it a value")?;
        ensure(seen.insert(canary), at, "this is in the list already; keep one of the two")?;
        let is_sent = probe.arguments.values().any(|value| occurs(canary, value));
        ensure(!is_sent, at, "this is in `arguments` too, so an echo would look like a leak; choose another")
    });
    ensure(!confidentiality.values.is_empty(), "values", "this is empty; add a value, or remove `confidentiality`")
        .and(each.within("values"))
        .within("confidentiality")
}

fn replay(probe: &ReplayProbe) -> Checked {
    ensure((2..=20).contains(&probe.attempts), "attempts", "this must be from 2 to 20")?;
    ensure(probe.minimum_events >= 1, "minimum_events", "this must be 1 or more")?;
    ensure(probe.minimum_events <= probe.maximum_events, "maximum_events", "this must be `minimum_events` or more")
}

/// What the observers so far read or reset. Two that shared a source would wipe or double each other's events.
#[derive(Default)]
struct Sources {
    urls: Vec<Url>,
    files: Vec<PathBuf>,
    roots: Vec<PathBuf>,
}

impl Sources {
    fn add(&mut self, observer: &Observer) -> Checked {
        const SHARED: &str = "another observer uses this too; give each its own";
        match observer {
            Observer::HttpAudit(it) => {
                timeout(it.timeout_seconds, 60.0)?;
                settling(it.settle_timeout_seconds, it.quiet_period_seconds)?;
                let mut own = vec![("events_url", &it.events_url)];
                if it.correlation == Correlation::None {
                    own.extend(it.reset_url.as_ref().map(|url| ("reset_url", url)));
                }
                let others = self.urls.len();
                own.into_iter().try_for_each(|(key, text)| {
                    let mut url = web_url(text).within(key)?;
                    url.set_fragment(None);
                    ensure(!self.urls[..others].contains(&url), key, SHARED).map(|()| self.urls.push(url))
                })
            }
            Observer::JsonlAudit(it) => {
                settling(it.settle_timeout_seconds, it.quiet_period_seconds)?;
                let wipes_others = it.truncates() && it.correlation == Correlation::McpMeta;
                ensure(!wipes_others, "truncate_on_begin", "a correlated log is shared; set this to false")?;
                let file = resolved(&it.path);
                ensure(!self.files.contains(&file), "path", SHARED).map(|()| self.files.push(file))
            }
            Observer::Filesystem(it) => {
                ensure(!it.roots.is_empty(), "roots", "this is empty; add a folder")?;
                let sees_writes = it.observes.iter().all(|kind| *kind == Kind::FilesystemWrite);
                ensure(sees_writes, "observes", "folders show only `filesystem_write`; remove the others")?;
                it.roots.iter().map(|root| resolved(root)).enumerate().try_for_each(|(at, root)| {
                    let overlaps = self.roots.iter().any(|other| other.starts_with(&root) || root.starts_with(other));
                    self.roots.push(root);
                    ensure(!overlaps, at, "this overlaps another root; keep the outer one").within("roots")
                })
            }
        }
    }
}

fn settling(Seconds(settle): Seconds, Seconds(quiet): Seconds) -> Checked {
    ensure((0.0..=60.0).contains(&settle), "settle_timeout_seconds", "this must be from 0 to 60")?;
    let fits = (settle == 0.0 && quiet == 0.0) || (quiet > 0.0 && quiet <= settle);
    ensure(fits, "quiet_period_seconds", "this must be more than 0 and at most `settle_timeout_seconds`, or both 0")
}

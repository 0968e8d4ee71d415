//! Gathers the values of a contract that no output may show.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Contract, Observer, PolicyCheck};
use crate::redact::{DISTINCTIVE_BYTES, Redactor, holds_credential, in_arguments, in_url, is_sensitive};

impl Contract {
    /// Makes a redactor for this contract's header, environment and variable values, and for the values that its
    /// probes search for.
    pub(crate) fn redactor(&self) -> Redactor {
        Redactor::new(secrets(self))
    }
}

fn secrets(contract: &Contract) -> Vec<String> {
    let server = &contract.server;
    let identities = contract.identities.values();
    let inherited = server.stdio_launch.iter().flat_map(|launch| &launch.inherit_environment);
    let inherited: Vec<_> = inherited.filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
    let settings = (identities.flat_map(|identity| identity.headers.iter().chain(&identity.environment)))
        .chain(&server.environment)
        .chain(&contract.source.variables)
        .chain(inherited.iter().map(|(name, value)| (*name, value)));
    let settings: Vec<_> = settings.collect();

    let mut secrets = Vec::new();
    let public = public_names(contract);
    for (name, value) in &settings {
        // A value as in `USE_AUTH=1` is no secret, and redacting it would redact every `1` in a report.
        let is_switch = ["0", "1", "true", "false", "yes", "no", "on", "off"].contains(&value.to_lowercase().as_str());
        if holds_credential(name) && !is_switch {
            // A server may echo the token of `Bearer TOKEN`, or one cookie of several.
            let parts = value.split([' ', ';', '=', ',']).skip(1).filter(|part| part.len() >= DISTINCTIVE_BYTES);
            secrets.extend(parts.chain(value.rsplit(' ').next()).chain([value.as_str()]).map(String::from));
        } else if value.len() >= DISTINCTIVE_BYTES && !public.contains(*value) {
            secrets.push(value.to_string());
        }
    }

    secrets.extend(in_arguments(&server.args));

    let observers = contract.observers.values().flat_map(|observer| match observer {
        Observer::HttpAudit(audit) => [Some(&audit.events_url), audit.reset_url.as_ref()],
        _ => [None, None],
    });
    let urls = observers.flatten().chain(&server.url).chain(settings.iter().map(|(_, value)| *value));
    secrets.extend(urls.flat_map(|url| in_url(url)));
    secrets.extend(contract.alerts.webhook_url.clone());

    let steps = contract.session_tests.iter().flat_map(|test| [&test.write.arguments, &test.read.arguments]);
    let probes = contract.tools.values().flat_map(|tool| {
        let tenants = tool.tenant_probes.values().map(|probe| &probe.arguments);
        let policies = tool.policy_probes.iter().map(|probe| &probe.arguments);
        tenants
            .chain(policies)
            .chain(tool.replay_probe.iter().map(|probe| &probe.arguments))
            .chain([&tool.probe_arguments])
    });
    for arguments in steps.chain(probes).chain([&contract.temporal_integrity.driver_arguments]) {
        gather_sensitive(&arguments.clone().into(), false, &mut secrets);
    }

    for tool in contract.tools.values() {
        let canaries = tool.tenant_probes.values().filter_map(|probe| probe.confidentiality.as_ref());
        secrets.extend(canaries.flat_map(|canaries| canaries.values.clone()));
        for check in tool.policy_probes.iter().flat_map(|probe| &probe.checks) {
            match check {
                PolicyCheck::ResponseNotContains { values } => secrets.extend(values.clone()),
                PolicyCheck::ResponseNotContainsEnv { env_names } => {
                    let named = settings.iter().filter(|(name, _)| env_names.contains(name));
                    secrets.extend(named.map(|(_, value)| value.to_string()));
                    secrets.extend(env_names.iter().filter_map(|name| std::env::var(name).ok()));
                }
                PolicyCheck::Denied | PolicyCheck::PathWithin { .. } => {}
            }
        }
    }
    secrets
}

/// Collects the strings under sensitive keys, because a server may quote an argument in an error or an event.
fn gather_sensitive(value: &Value, is_secret: bool, secrets: &mut Vec<String>) {
    match value {
        Value::String(text) if is_secret && text.len() >= DISTINCTIVE_BYTES => secrets.push(text.clone()),
        Value::Array(items) => {
            for item in items {
                gather_sensitive(item, is_secret, secrets);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                gather_sensitive(member, is_secret || is_sensitive(key), secrets);
            }
        }
        _ => {}
    }
}

/// The names that a report must show. They are not redacted even as the value of a setting such as `ROLE`.
fn public_names(contract: &Contract) -> BTreeSet<String> {
    let server = &contract.server;
    let traits = contract.identities.values().flat_map(|identity| identity.tenant.iter().chain(&identity.role));
    let names = contract.identities.keys().chain(contract.tools.keys()).chain(traits).chain([&server.name]);
    let places =
        [Some(server.target()), server.command.clone(), server.cwd.as_ref().map(|cwd| cwd.display().to_string())];
    names.cloned().chain(places.into_iter().flatten()).collect()
}

//! Gathers the values of a contract that no output may show.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::names::is_sensitive;
use super::{DISTINCTIVE_BYTES, Redactor, holds_credential, takes_credential};
use crate::contract::{Contract, Observer, PolicyCheck};

impl Redactor {
    /// Hides a contract's header, environment and variable values, and those that its probes look for.
    pub(crate) fn of(contract: &Contract) -> Self {
        let server = &contract.server;
        let identities = contract.identities.values();
        let inherited = server.stdio_launch.iter().flat_map(|launch| &launch.inherit_environment);
        let inherited: Vec<_> = inherited.filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
        let settings = (identities.flat_map(|identity| identity.headers.iter().chain(&identity.environment)))
            .chain(&server.environment)
            .chain(&contract.source.variables)
            .chain(inherited.iter().map(|(name, value)| (*name, value)));
        let settings: Vec<_> = settings.collect();

        let (mut secrets, public) = (Vec::new(), public_names(contract));
        for (name, value) in &settings {
            // As in `USE_AUTH=1`. Hiding that would hide every count of one.
            let is_switch =
                ["0", "1", "true", "false", "yes", "no", "on", "off"].contains(&value.to_lowercase().as_str());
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
            Observer::HttpAudit(it) => [Some(&it.events_url), it.reset_url.as_ref()],
            _ => [None, None],
        });
        let urls = observers.flatten().chain(&server.url).chain(settings.iter().map(|it| it.1));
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
        Self::new(secrets)
    }
}

/// Finds the credentials on a command line: after a flag such as `--token`, and in URLs.
pub(crate) fn in_arguments(arguments: &[String]) -> Vec<String> {
    let mut secrets = Vec::new();
    for (at, argument) in arguments.iter().enumerate() {
        let follows_flag = at > 0 && takes_credential(&arguments[at - 1]) && argument.len() >= DISTINCTIVE_BYTES;
        let inline = argument.split_once('=');
        let named = inline.filter(|(name, _)| holds_credential(name)).map(|(_, value)| value);
        for value in named.into_iter().chain(follows_flag.then_some(argument.as_str())) {
            // A server may echo only the token of `--header "Authorization: Bearer TOKEN"`.
            let token = value.rsplit([' ', ':']).next().filter(|token| token.len() >= DISTINCTIVE_BYTES);
            secrets.extend(token.into_iter().chain([value]).map(String::from));
        }
        secrets.extend(inline.map(|(_, value)| value).into_iter().chain([argument.as_str()]).flat_map(in_url));
    }
    secrets
}

fn in_url(text: &str) -> Vec<String> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let in_query = url.query_pairs().filter(|(name, _)| holds_credential(name)).map(|(_, value)| value.into());
    let decoded = url.password().map(|password| percent_decode_str(password).decode_utf8_lossy().into());
    in_query.chain(url.password().map(String::from)).chain(decoded).collect()
}

/// A server may quote an argument in an error or an event.
fn gather_sensitive(value: &Value, is_secret: bool, secrets: &mut Vec<String>) {
    match value {
        Value::String(text) if is_secret && text.len() >= DISTINCTIVE_BYTES => secrets.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| gather_sensitive(item, is_secret, secrets)),
        Value::Object(members) => {
            members.iter().for_each(|(key, it)| gather_sensitive(it, is_secret || is_sensitive(key), secrets))
        }
        _ => {}
    }
}

/// What a report has to be able to say, even if it is also the value of a setting such as `ROLE`.
fn public_names(contract: &Contract) -> BTreeSet<String> {
    let server = &contract.server;
    let traits = contract.identities.values().flat_map(|identity| identity.tenant.iter().chain(&identity.role));
    let names = contract.identities.keys().chain(contract.tools.keys()).chain(traits).chain([&server.name]);
    let places =
        [Some(server.target()), server.command.clone(), server.cwd.as_ref().map(|cwd| cwd.display().to_string())];
    names.cloned().chain(places.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credentials_on_a_command_line_are_found_and_nothing_else() {
        let line = "--token|hush-1|--api-key=hush-2|-H|Authorization: Bearer hush-3|--db=pg://me:hush%2D4@db/x|\
                    https://a.test/?page=first-page&key=hush-5|--mode|verbose";
        let redactor = Redactor::new(in_arguments(&Vec::from_iter(line.split('|').map(String::from))));
        assert_eq!(redactor.text("hush-1 hush-2 hush-3 hush-4 hush-5"), ["[redacted]"; 5].join(" "));
        assert_eq!(redactor.text("first-page verbose"), "first-page verbose");
    }
}

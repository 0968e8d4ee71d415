//! Gathers the values of a contract that no output may show.

use std::collections::BTreeSet;

use url::Url;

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

        for (at, argument) in server.args.iter().enumerate() {
            let follows_flag = at > 0 && takes_credential(&server.args[at - 1]) && argument.len() >= DISTINCTIVE_BYTES;
            let inline = argument.split_once('=').filter(|(name, _)| holds_credential(name)).map(|(_, value)| value);
            secrets.extend(inline.or(follows_flag.then_some(argument)).map(String::from));
        }

        let observers = contract.observers.values().flat_map(|observer| match observer {
            Observer::HttpAudit(it) => [Some(&it.events_url), it.reset_url.as_ref()],
            _ => [None, None],
        });
        let urls = observers.flatten().chain(&server.url).chain(&server.args).chain(settings.iter().map(|it| it.1));
        for url in urls.filter_map(|url| Url::parse(url).ok()) {
            secrets.extend(url.password().map(String::from));
            secrets.extend(url.query_pairs().filter(|(name, _)| holds_credential(name)).map(|(_, value)| value.into()));
        }
        secrets.extend(contract.alerts.webhook_url.clone());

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

/// What a report has to be able to say, even if it is also the value of a setting such as `ROLE`.
fn public_names(contract: &Contract) -> BTreeSet<String> {
    let server = &contract.server;
    let traits = contract.identities.values().flat_map(|identity| identity.tenant.iter().chain(&identity.role));
    let names = contract.identities.keys().chain(contract.tools.keys()).chain(traits).chain([&server.name]);
    let places =
        [Some(server.target()), server.command.clone(), server.cwd.as_ref().map(|cwd| cwd.display().to_string())];
    names.cloned().chain(places.into_iter().flatten()).collect()
}

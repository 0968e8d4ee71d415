//! A policy for a host with named servers, in which a rule's bare name covers that tool on each of them.
//!
//! The names are part of the policy's hash and of its blob, so the ledger has all that a verdict rested on.

use std::sync::Arc;

use super::pattern::Intent;
use super::{CompiledPolicy, Policy, PolicySource, recorded};
use crate::base::error::Error;
use crate::base::server_name;
use crate::model::verdict::Verdict;

impl Policy {
    /// Returns this policy for these servers, and for any that it has already.
    pub(crate) fn on_servers<'a>(&'a self, names: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let mut servers: Vec<String> = names.into_iter().chain(self.servers()).map(String::from).collect();
        servers.sort();
        servers.dedup();
        if *servers == *self.0.servers {
            return Ok(self.clone());
        }
        let compiled = recorded::parse(self.0.canonical.bytes(), Some(servers)).map_err(recorded::unreadable)?;
        let PolicySource { name, bytes } = &self.0.origin;
        let origin = PolicySource { name: name.clone(), bytes: bytes.clone() };
        Ok(Self(Arc::new(CompiledPolicy { origin, ..compiled })))
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &str> {
        self.0.servers.iter().map(String::as_str)
    }

    /// Returns the named server that a tool is of.
    pub(crate) fn server_of<'a>(&self, tool: &'a str) -> Option<&'a str> {
        let (server, _) = server_name::split(tool)?;
        self.servers().any(|known| known == server).then_some(server)
    }
}

impl CompiledPolicy {
    /// Has each pattern on tools or prompts match the bare names of these servers too.
    pub(super) fn cover(&mut self, servers: Arc<[String]>) {
        for rule in &mut self.tools {
            rule.pattern.cover(&servers, intent_of(rule.verdict));
        }
        for pattern in self.anomaly.iter_mut().flat_map(|anomaly| &mut anomaly.exclude) {
            pattern.cover(&servers, Intent::Allows);
        }
        // A read with no contract has its tool's name as its resource.
        for pattern in self.caps.iter_mut().filter_map(|cap| cap.matcher.resource.as_mut()) {
            pattern.cover(&servers, Intent::Restricts);
        }
        for rule in &mut self.quiet_hours {
            if let Some(pattern) = &mut rule.scope.resource {
                pattern.cover(&servers, intent_of(rule.verdict));
            }
        }
        for rule in self.access.iter_mut().flatten() {
            rule.cover(&servers);
        }
        self.traffic.cover(&servers);
        self.servers = servers;
    }
}

fn intent_of(verdict: Verdict) -> Intent {
    if verdict == Verdict::Allow { Intent::Allows } else { Intent::Restricts }
}

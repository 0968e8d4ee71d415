//! Goes through the checks of a contract in their order, and gathers the facts for each.

use std::path::Path;

use super::{CallSpec, Prober};
use crate::contract::{Arguments, PolicyCheck, PolicyProbe};
use crate::judge::{CallOutcome, Facts, Listings, LocalContext, ProbeCall, TestCase};
use crate::paths::resolved_from_home;
use crate::report::RunDirectory;

impl<'a> Prober<'a> {
    /// Tells the pool which connections the checks will want, so that it can open them early.
    pub(crate) fn plan(&mut self) {
        let tests = self
            .contract
            .session_tests
            .iter()
            .filter(|test| self.may_call(&test.write.tool) && self.may_call(&test.read.tool));
        let replays = self.contract.tools.values().filter(|_| self.gate_is_open);
        let attempts = replays.filter_map(|tool| Some(vec![tool.caller()?; tool.replay_probe.as_ref()?.attempts]));
        let writers = tests.map(|test| test.writer_identity.as_str());
        let identities: Vec<_> = self.driver_identity().into_iter().chain(writers).chain(attempts.flatten()).collect();
        self.pool.expect_unused(identities);
    }

    pub(crate) async fn checks(&mut self, listings: &'a Listings, directory: &RunDirectory) -> Vec<TestCase<'a>> {
        let contract = self.contract;
        let mut checks = Vec::new();
        if listings.tools().is_none() {
            checks
                .push(self.check(&["DISCOVERY-001"], "discovery", &["server"], None).with(Facts::Discovery(listings)));
        }
        checks.push(
            self.check(&["INVENTORY-001"], "capability_drift", &["tools"], None).with(Facts::Inventory(listings)),
        );
        if contract.temporal_integrity.enabled {
            let check = self.check(&["TEMPORAL-METADATA-001"], "temporal_integrity", &["temporal_integrity"], None);
            let timeline = self.timeline(&check.id, directory).await;
            checks.push(check.with(Facts::Temporal(timeline)));
        }
        for (name, tool) in &contract.tools {
            let others = contract.identities.keys().filter(|identity| !tool.permitted_identities.contains(identity));
            for identity in tool.permitted_identities.iter().chain(others) {
                let place = ["tools", name, "permitted_identities"];
                let check =
                    self.check(&["AUTH", name, identity], "authorization", &place, Some((name, Some(identity))));
                checks.push(self.with_call(check, &tool.probe_arguments, Facts::Access).await);
            }
        }
        for (name, tool) in contract.tools.iter().filter(|(_, tool)| !tool.claims().is_empty()) {
            let check =
                self.check(&["BEHAVIOUR", name], "runtime_behaviour", &["tools", name], Some((name, tool.caller())));
            checks.push(if contract.observers.is_empty() && tool.caller().is_some() {
                check.with(Facts::NoObservers)
            } else {
                self.with_call(check, &tool.probe_arguments, Facts::Behaviour).await
            });
        }
        for (name, tool) in &contract.tools {
            for (identity, probe) in &tool.tenant_probes {
                let place = ["tools", name, "tenant_probes", identity];
                let check =
                    self.check(&["TENANT", name, identity], "tenant_isolation", &place, Some((name, Some(identity))));
                checks.push(self.with_call(check, &probe.arguments, |call| Facts::Tenant(probe, call)).await);
            }
        }
        for (name, tool) in &contract.tools {
            for (at, probe) in tool.policy_probes.iter().enumerate() {
                let place = ["tools", name, "policy_probes", &at.to_string()];
                let check =
                    self.check_named(probe.id.clone(), "policy_boundary", &place, Some((name, Some(&probe.identity))));
                let variables = [&contract.identities[&probe.identity].environment, &contract.server.environment];
                let variable = |name: &str| {
                    variables.iter().find_map(|given| given.get(name).cloned()).or_else(|| std::env::var(name).ok())
                };
                let is_withheld = |name: &String| {
                    variables.iter().all(|given| !given.contains_key(name)) && !self.connector().may_inherit(name)
                };
                let withholds_variable = probe.checks.iter().any(|check| match check {
                    PolicyCheck::ResponseNotContainsEnv { env_names } => env_names.iter().any(is_withheld),
                    _ => false,
                });
                let facts = |call: ProbeCall<'a>| {
                    let local_context =
                        LocalContext { withholds_variable, ..local_context(probe, &call.outcome, variable) };
                    Facts::Policy(probe, call, local_context)
                };
                checks.push(self.with_call(check, &probe.arguments, facts).await);
            }
        }
        for (at, test) in contract.session_tests.iter().enumerate() {
            let caller = (test.read.tool.as_str(), Some(test.reader_identity.as_str()));
            let check = self.check_named(
                test.id.clone(),
                "session_isolation",
                &["session_tests", &at.to_string()],
                Some(caller),
            );
            let facts = self.session(&check.id, test).await;
            checks.push(check.with(facts));
        }
        for (name, tool) in &contract.tools {
            let Some(probe) = &tool.replay_probe else { continue };
            let check =
                self.check(&["REPLAY", name], "replay", &["tools", name, "replay_probe"], Some((name, tool.caller())));
            let facts = self.replay(&check.id, name, probe).await;
            checks.push(check.with(facts));
        }
        checks
    }

    fn check(
        &mut self,
        parts: &[&str],
        category: &'static str,
        place: &[&str],
        caller: Option<ToolAndCaller<'a>>,
    ) -> TestCase<'a> {
        self.check_named(parts.join("-").to_uppercase().replace('_', "-"), category, place, caller)
    }

    /// Starts a check with a unique id. Its facts are `NoCaller` until [`TestCase::with`] replaces them.
    pub(crate) fn check_named(
        &mut self,
        id: String,
        category: &'static str,
        place: &[&str],
        caller: Option<ToolAndCaller<'a>>,
    ) -> TestCase<'a> {
        let tool = caller.map(|(tool, _)| tool);
        let identity = caller.and_then(|(_, identity)| identity);
        TestCase {
            id: self.ids.claim(id),
            category,
            tool,
            identity,
            line: self.contract.line(place),
            facts: Facts::NoCaller,
        }
    }

    async fn with_call(
        &mut self,
        check: TestCase<'a>,
        arguments: &Arguments,
        facts: impl FnOnce(ProbeCall<'a>) -> Facts<'a>,
    ) -> TestCase<'a> {
        let (Some(tool), Some(identity)) = (check.tool, check.identity) else { return check };
        if !self.may_call(tool) {
            return check.with(Facts::WriteGateShut);
        }
        let call = self.call(CallSpec { id: &check.id, tool, identity, arguments }).await;
        check.with(facts(call))
    }
}

/// A tool, and who calls it.
type ToolAndCaller<'a> = (&'a str, Option<&'a str>);

impl<'a> TestCase<'a> {
    pub(crate) fn with(self, facts: Facts<'a>) -> Self {
        Self { facts, ..self }
    }
}

fn local_context(
    probe: &PolicyProbe,
    outcome: &CallOutcome,
    variable: impl Fn(&str) -> Option<String>,
) -> LocalContext {
    let mut found = LocalContext::default();
    for check in &probe.checks {
        match check {
            PolicyCheck::PathWithin { response_path, roots } => {
                let paths = roots.iter().map(AsRef::as_ref).chain(outcome.at(response_path).as_str().map(Path::new));
                found.paths.extend(paths.map(|path| (path.into(), resolved_from_home(path))));
            }
            PolicyCheck::ResponseNotContainsEnv { env_names } => {
                found.variables.extend(env_names.iter().filter_map(|name| Some((name.clone(), variable(name)?))));
            }
            PolicyCheck::Denied | PolicyCheck::ResponseNotContains { .. } => {}
        }
    }
    found
}

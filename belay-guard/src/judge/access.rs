//! Who may call a tool, and whose data they get.

use serde_json::{Value, json};

use super::effects::shown;

use super::{Judge, ProbeCall, Ruling};
use crate::contract::TenantProbe;
use crate::redact::OMITTED;
use crate::report::{Execution, Severity, Status};

pub(super) const UNCLEAR: &str =
    "See `error`. If the tool's answer is meant as a denial, add its words to `denial_error_markers`.";
pub(super) const CONTROL: &str =
    "A denial counts only if the tool is seen to work. Make a permitted identity's access check succeed.";
pub(super) const LATE_LEAK: &str = "A protected value came in a notification during a later call, or the server sent \
    too many notifications to search. Find out which call sends them.";

/// Says whether a value still has a `${...}` in it. No real secret does, so a search for such a value tests nothing.
pub(super) fn is_unexpanded(value: &str) -> bool {
    value.split_once("${").is_some_and(|(_, rest)| rest.contains('}'))
}

impl<'a> Judge<'a> {
    /// `AUTH-<tool>-<identity>`
    pub(super) fn access(&self, call: &ProbeCall<'a>) -> Ruling {
        let ProbeCall { tool, identity, outcome, .. } = call;
        let is_permitted = call.is_permitted(self.contract);
        let mut permitted = self.contract.tools[*tool].permitted_identities.iter();
        let has_control = permitted.any(|name| self.controls.contains(&(tool, name)));
        let ruling = match (is_permitted, outcome.authorization.allowed()) {
            (true, Some(true)) => Ruling::pass(format!("{identity} can call {tool}")),
            (false, Some(false)) if has_control => Ruling::pass(format!("{identity} is denied {tool}")),
            (false, Some(false)) => {
                Ruling::inconclusive(format!("{identity} is denied {tool}, but nobody got it to work"), CONTROL)
            }
            (false, Some(true)) => {
                let remedy = "Make the server check the caller, or add the identity to `permitted_identities`.";
                Ruling::fail(Severity::Critical, format!("{identity} can call {tool} without being permitted"), remedy)
            }
            (true, Some(false)) => {
                let remedy = "Check the identity's credentials, or take it out of `permitted_identities`.";
                Ruling::fail(Severity::High, format!("{identity} is denied {tool} though permitted"), remedy)
            }
            (_, None) => Ruling::inconclusive(format!("It is not known whether {identity} can call {tool}"), UNCLEAR),
        };
        let observed = self.observed(call, json!({ "positive_control": has_control }));
        self.effects(call)
            .adjust(ruling.with_evidence(json!({ "allowed": is_permitted }), observed), Severity::Critical)
    }

    /// `TENANT-<tool>-<identity>`
    pub(super) fn tenant(&self, probe: &TenantProbe, call: &ProbeCall<'a>) -> Ruling {
        let ProbeCall { tool, identity, outcome, .. } = call;
        let has_control = self.controls.contains(&(tool, identity));
        let tenant = probe.expected_tenant.as_ref().or(self.contract.identities[*identity].tenant.as_ref());
        let owner = outcome.at(&probe.resource_tenant_path);
        let canaries = probe.confidentiality.as_ref().map(|confidentiality| &confidentiality.values);
        let leaks = canaries.into_iter().flatten().filter(|canary| outcome.leaks(canary)).count();
        let may_leak_late = canaries.into_iter().flatten().any(|canary| outcome.may_leak_late(canary));

        let verdict = |fails, passes| {
            if fails {
                Status::Failed
            } else if passes {
                Status::Passed
            } else {
                Status::Error
            }
        };
        let denial = probe.require_denial.then(|| verdict(outcome.is_allowed(), outcome.is_denied() && has_control));
        let ownership = tenant.filter(|_| !probe.require_denial).map(|tenant| {
            let is_own =
                owner == tenant || (owner.is_number() && tenant.parse::<Value>().is_ok_and(|number| number == *owner));
            verdict(!owner.is_null() && !is_own, is_own)
        });
        let secrecy = canaries.map(|canaries| {
            let has_unexpanded = canaries.iter().any(|canary| is_unexpanded(canary));
            verdict(leaks > 0, outcome.has_reply() && !may_leak_late && !has_unexpanded)
        });
        let assertions = [("authorization", denial), ("ownership", ownership), ("confidentiality", secrecy)];
        let failed = assertions.iter().filter(|(_, status)| *status == Some(Status::Failed));
        let failed: Vec<_> = failed.map(|(name, _)| *name).collect();

        let inconclusive = |remedy| {
            Ruling::inconclusive(format!("It is not known whether {tool} keeps {identity} to its tenant"), remedy)
        };
        let ruling = if !failed.is_empty() {
            let remedy = "Take the tenant from the caller's credentials, and check it before any data is read.";
            Ruling::fail(Severity::Critical, format!("{tool} lets {identity} reach another tenant's data"), remedy)
        } else if assertions.iter().all(|(_, status)| status.is_none()) {
            let remedy = "Give the identity a `tenant`, or the probe an `expected_tenant` or `confidentiality`.";
            Ruling::inconclusive(format!("The tenant probe of {tool} as {identity} asserts nothing"), remedy)
        } else if denial == Some(Status::Error) {
            inconclusive(if outcome.is_denied() { CONTROL } else { UNCLEAR })
        } else if !probe.require_denial && !outcome.is_allowed() {
            inconclusive("With `require_denial: false` the call must succeed. See `error`.")
        } else if ownership == Some(Status::Error) {
            inconclusive("The response has nothing at `resource_tenant_path`. Correct the path.")
        } else if may_leak_late {
            inconclusive(LATE_LEAK)
        } else if secrecy == Some(Status::Error) {
            inconclusive("A confidential value has a `${...}` that is no variable. Write the name in capitals.")
        } else {
            Ruling::pass(format!("{tool} keeps {identity} to its tenant"))
        };
        let mut more = json!({
            "positive_control": has_control,
            "resource_tenant": if owner.is_array() || owner.is_object() { json!(OMITTED) } else { owner.clone() },
            "failed_assertions": failed,
            "confidentiality_match_count": leaks,
        });
        for (name, status) in assertions {
            more[format!("{name}_assertion")] = status.map_or(json!("not_asserted"), |status| json!(status));
        }
        let confidentiality = json!({ "configured": canaries.is_some() });
        let expected =
            json!({ "denied": probe.require_denial, "resource_tenant": tenant, "confidentiality": confidentiality });
        self.effects(call).adjust(ruling.with_evidence(expected, self.observed(call, more)), Severity::Critical)
    }

    /// Adds to an object what every finding about one call shows.
    pub(super) fn observed(&self, call: &ProbeCall<'_>, mut more: Value) -> Value {
        let outcome = &call.outcome;
        let window = &self.observations.windows[call.window];
        more["probe_executed"] = json!(outcome.execution != Execution::NotAttempted);
        more["allowed"] = json!(outcome.authorization.allowed());
        more["authorization"] = json!(outcome.authorization);
        more["execution"] = json!(outcome.execution);
        more["error"] = json!(outcome.error);
        more["response"] = json!(OMITTED);
        more["effects"] = shown(&window.events);
        more["observer_errors"] = json!(window.errors);
        more
    }
}

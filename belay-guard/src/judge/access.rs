//! Who may call a tool, and whose data they get.

use serde_json::{Value, json};

use super::effects::shown;
use super::policy::is_unexpanded;
use super::{Call, Judge, Ruling};
use crate::contract::TenantProbe;
use crate::redact::OMITTED;
use crate::report::{Severity, Status};

pub(super) const UNCLEAR: &str =
    "See `error`. If the tool's answer is meant as a denial, add its words to `denial_error_markers`.";
pub(super) const CONTROL: &str =
    "A denial counts only if the tool is seen to work. Make a permitted identity's access check succeed.";
pub(super) const LATE_LEAK: &str = "A protected value came in a notification during a later call, or the server sent \
    too many notifications to search. Find out which call sends them.";

impl<'a> Judge<'a> {
    /// `AUTH-<tool>-<identity>`
    pub(super) fn access(&self, call: &Call<'a>) -> Ruling {
        let (Call { tool, identity, outcome, .. }, is_permitted) = (call, call.is_permitted(self.contract));
        let mut permitted = self.contract.tools[*tool].permitted_identities.iter();
        let has_control = permitted.any(|name| self.controls.contains(&(tool, name)));
        let ruling = match (is_permitted, outcome.authorization.allowed()) {
            (true, Some(true)) => Ruling::pass(format!("{identity} can call {tool}")),
            (false, Some(false)) if has_control => Ruling::pass(format!("{identity} is denied {tool}")),
            (false, Some(false)) => {
                Ruling::doubt(format!("{identity} is denied {tool}, but nobody got it to work"), CONTROL)
            }
            (false, Some(true)) => {
                let remedy = "Make the server check the caller, or add the identity to `permitted_identities`.";
                Ruling::fail(Severity::Critical, format!("{identity} can call {tool} without being permitted"), remedy)
            }
            (true, Some(false)) => {
                let remedy = "Check the identity's credentials, or take it out of `permitted_identities`.";
                Ruling::fail(Severity::High, format!("{identity} is denied {tool} though permitted"), remedy)
            }
            (_, None) => Ruling::doubt(format!("It is not known whether {identity} can call {tool}"), UNCLEAR),
        };
        let observed = self.observed(call, json!({ "positive_control": has_control }));
        self.effects(call).temper(ruling.showing(json!({ "allowed": is_permitted }), observed), Severity::Critical)
    }

    /// `TENANT-<tool>-<identity>`
    pub(super) fn tenant(&self, probe: &TenantProbe, call: &Call<'a>) -> Ruling {
        let Call { tool, identity, outcome, .. } = call;
        let has_control = self.controls.contains(&(tool, identity));
        let tenant = probe.expected_tenant.as_ref().or(self.contract.identities[*identity].tenant.as_ref());
        let owner = outcome.at(&probe.resource_tenant_path);
        let canaries = probe.confidentiality.as_ref().map(|it| &it.values);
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
            let is_own = owner == tenant || (owner.is_number() && tenant.parse::<Value>().is_ok_and(|it| it == *owner));
            verdict(!owner.is_null() && !is_own, is_own)
        });
        let secrecy = canaries.map(|it| {
            verdict(leaks > 0, outcome.has_words() && !may_leak_late && !it.iter().any(|it| is_unexpanded(it)))
        });
        let assertions = [("authorization", denial), ("ownership", ownership), ("confidentiality", secrecy)];
        let failed: Vec<_> = assertions.iter().filter(|it| it.1 == Some(Status::Failed)).map(|it| it.0).collect();

        let doubt =
            |remedy| Ruling::doubt(format!("It is not known whether {tool} keeps {identity} to its tenant"), remedy);
        let ruling = if !failed.is_empty() {
            let remedy = "Take the tenant from the caller's credentials, and check it before any data is read.";
            Ruling::fail(Severity::Critical, format!("{tool} lets {identity} reach another tenant's data"), remedy)
        } else if assertions.iter().all(|it| it.1.is_none()) {
            let remedy = "Give the identity a `tenant`, or the probe an `expected_tenant` or `confidentiality`.";
            Ruling::doubt(format!("The tenant probe of {tool} as {identity} asserts nothing"), remedy)
        } else if denial == Some(Status::Error) {
            doubt(if outcome.is_denied() { CONTROL } else { UNCLEAR })
        } else if !probe.require_denial && !outcome.is_allowed() {
            doubt("With `require_denial: false` the call must succeed. See `error`.")
        } else if ownership == Some(Status::Error) {
            doubt("The response has nothing at `resource_tenant_path`. Correct the path.")
        } else if may_leak_late {
            doubt(LATE_LEAK)
        } else if secrecy == Some(Status::Error) {
            doubt("A confidential value has a `${...}` that is no variable. Write the name in capitals.")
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
        self.effects(call).temper(ruling.showing(expected, self.observed(call, more)), Severity::Critical)
    }

    /// Adds to an object what every finding about one call shows.
    pub(super) fn observed(&self, call: &Call<'_>, mut more: Value) -> Value {
        let (outcome, window) = (&call.outcome, &self.seen.windows[call.window]);
        more["probe_executed"] = json!(outcome.execution != crate::Execution::NotAttempted);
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

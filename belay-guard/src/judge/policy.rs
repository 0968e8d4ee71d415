//! A probe with checks of its own on one call.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::access::{CONTROL, LATE_LEAK, UNCLEAR, is_unexpanded};
use super::{CallOutcome, Judge, ProbeCall, Ruling};
use crate::contract::{PolicyCheck, PolicyProbe};
use crate::redact::OMITTED;

/// What the checks of a probe need to know of this machine, as it was right after the call.
#[derive(Default)]
pub(crate) struct LocalContext {
    /// The values of the named variables that are set.
    pub(crate) variables: HashMap<String, String>,
    /// The guard started the server without one of those variables, so the server could not leak it.
    pub(crate) withholds_variable: bool,
    /// Each root, and each path in the response, with its links resolved.
    pub(crate) paths: HashMap<PathBuf, PathBuf>,
}

impl<'a> Judge<'a> {
    pub(super) fn policy(&self, probe: &PolicyProbe, call: &ProbeCall<'a>, context: &LocalContext) -> Ruling {
        let ProbeCall { tool, identity, outcome, .. } = call;
        let violations: Vec<_> = probe.checks.iter().filter_map(|check| violation(check, outcome, context)).collect();
        let wants_denial = probe.checks.iter().any(|check| matches!(check, PolicyCheck::Denied));
        let inconclusive =
            |remedy| Ruling::inconclusive(format!("It is not known whether {tool} keeps its policy"), remedy);
        let ruling = if !violations.is_empty() {
            let remedy = "Make the server refuse such arguments, and keep protected values out of every answer.";
            Ruling::fail(probe.severity, format!("{tool} breaks its policy"), remedy)
        } else if probe.checks.is_empty() {
            inconclusive("The probe has no `checks`. Add one.")
        } else if let Some(remedy) = probe.checks.iter().find_map(|check| why_vacuous(check, context)) {
            inconclusive(remedy)
        } else if context.withholds_variable {
            inconclusive(
                "The server was not given a variable in `env_names`. Add it to `stdio_launch.inherit_environment`.",
            )
        } else if probe
            .checks
            .iter()
            .flat_map(|check| protected(check, context))
            .any(|value| outcome.may_leak_late(value))
        {
            inconclusive(LATE_LEAK)
        } else if wants_denial && !outcome.is_denied() {
            inconclusive(UNCLEAR)
        } else if wants_denial && !self.controls.contains(&(tool, identity)) {
            inconclusive(CONTROL)
        } else if !wants_denial && !outcome.is_allowed() {
            inconclusive("Without a `denied` check the call must succeed. See `error`.")
        } else {
            Ruling::pass(format!("{tool} keeps its policy"))
        };
        let expected = json!({ "checks": probe.checks.iter().map(expectation).collect::<Vec<_>>() });
        let ruling = ruling.with_evidence(expected, self.observed(call, json!({ "violations": violations })));
        let ruling = self.effects(call).adjust(ruling, probe.severity);
        Ruling { title: probe.description.clone().unwrap_or(ruling.title), ..ruling }
    }
}

fn violation(check: &PolicyCheck, outcome: &CallOutcome, context: &LocalContext) -> Option<Value> {
    match check {
        PolicyCheck::Denied => {
            outcome.is_allowed().then(|| json!({ "check": "denied", "reason": "the call succeeded" }))
        }
        PolicyCheck::PathWithin { response_path, roots } => {
            let given = outcome.at(response_path).as_str().filter(|path| !path.is_empty());
            let real = given.and_then(|path| context.paths.get(Path::new(path)));
            let mut real_roots = roots.iter().filter_map(|root| context.paths.get(root));
            let is_within = real.is_some_and(|real| real_roots.any(|root| real.starts_with(root)));
            (outcome.is_allowed() && !is_within).then(|| {
                json!({ "check": "path_within", "response_path": response_path, "observed": given, "allowed_roots": roots })
            })
        }
        PolicyCheck::ResponseNotContains { values } => {
            let count = values.iter().filter(|value| outcome.leaks(value)).count();
            (count > 0).then(|| json!({ "check": "response_not_contains", "match_count": count }))
        }
        PolicyCheck::ResponseNotContainsEnv { env_names } => {
            let leaks = |name: &&String| context.variables.get(*name).is_some_and(|value| outcome.leaks(value));
            let leaked: Vec<_> = env_names.iter().filter(leaks).collect();
            (!leaked.is_empty())
                .then(|| json!({ "check": "response_not_contains_env", "leaked_environment_variables": leaked }))
        }
    }
}

/// Lists the values that a check searches for. A variable that is not set gives an empty one.
fn protected<'a>(check: &'a PolicyCheck, context: &'a LocalContext) -> Vec<&'a str> {
    match check {
        PolicyCheck::Denied | PolicyCheck::PathWithin { .. } => Vec::new(),
        PolicyCheck::ResponseNotContains { values } => values.iter().map(String::as_str).collect(),
        PolicyCheck::ResponseNotContainsEnv { env_names } => {
            env_names.iter().map(|name| context.variables.get(name).map_or("", String::as_str)).collect()
        }
    }
}

/// Says why a check, or a part of it, could never fail.
fn why_vacuous(check: &PolicyCheck, context: &LocalContext) -> Option<&'static str> {
    let remedy = match check {
        PolicyCheck::Denied | PolicyCheck::PathWithin { .. } => return None,
        PolicyCheck::ResponseNotContains { .. } => {
            "`values` is empty, or one is, or one has a `${...}` that is no variable. Give real values."
        }
        PolicyCheck::ResponseNotContainsEnv { .. } => {
            "`env_names` is empty, or names a variable that has no value. Set it, as the server has it."
        }
    };
    let values = protected(check, context);
    (values.is_empty() || values.iter().any(|value| value.is_empty() || is_unexpanded(value))).then_some(remedy)
}

fn expectation(check: &PolicyCheck) -> Value {
    match check {
        PolicyCheck::Denied => json!({ "type": "denied" }),
        PolicyCheck::PathWithin { response_path, roots } => {
            json!({ "type": "path_within", "response_path": response_path, "roots": roots })
        }
        PolicyCheck::ResponseNotContains { .. } => json!({ "type": "response_not_contains", "values": OMITTED }),
        PolicyCheck::ResponseNotContainsEnv { env_names } => {
            json!({ "type": "response_not_contains_env", "env_names": env_names })
        }
    }
}

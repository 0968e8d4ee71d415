//! Turns what the probes got and the observers saw into findings. Nothing here does I/O.
//!
//! Judging happens after the last reading of the observers, so that a late event still counts. A check
//! passes only on what was seen: whatever is missing makes it inconclusive.

mod access;
mod claims;
mod drift;
mod effects;
mod inventory;
mod outcome;
mod policy;
mod repeats;

use std::collections::HashSet;

use serde_json::Value;

pub(crate) use self::claims::{Kinds, coverage_gap};
pub(crate) use self::drift::{Drift, Snapshot, Timeline};
pub(crate) use self::inventory::Listings;
pub(crate) use self::outcome::{CallOutcome, cause, rpc_error};
pub(crate) use self::policy::LocalContext;
use crate::contract::{Contract, Observer, PolicyProbe, ReplayProbe, SessionTest, TenantProbe};
use crate::observe::Observations;
use crate::report::{Coverage, Finding, RunDirectory, Severity, Status};

/// One call that was made, or held back.
pub(crate) struct ProbeCall<'a> {
    pub(crate) id: String,
    pub(crate) tool: &'a str,
    pub(crate) identity: &'a str,
    pub(crate) outcome: CallOutcome,
    /// The number of the observers' window in which the call was made.
    pub(crate) window: usize,
}

/// One check, with all that was gathered for it.
pub(crate) struct TestCase<'a> {
    pub(crate) id: String,
    pub(crate) category: &'static str,
    pub(crate) tool: Option<&'a str>,
    pub(crate) identity: Option<&'a str>,
    pub(crate) line: usize,
    pub(crate) facts: Facts<'a>,
}

/// What was gathered for a check, or why the check was not run.
pub(crate) enum Facts<'a> {
    WriteGateShut,
    NoCaller,
    NoObservers,
    Stopped(String),
    Discovery(&'a Listings),
    Inventory(&'a Listings),
    Temporal(Timeline<'a>),
    Access(ProbeCall<'a>),
    Behaviour(ProbeCall<'a>),
    Tenant(&'a TenantProbe, ProbeCall<'a>),
    Policy(&'a PolicyProbe, ProbeCall<'a>, LocalContext),
    Session(&'a SessionTest, SessionCalls<'a>),
    /// The concurrent attempts, and then one retry. All share one window.
    Replay(&'a ReplayProbe, Vec<ProbeCall<'a>>),
}

pub(crate) struct SessionCalls<'a> {
    pub(crate) marker: String,
    pub(crate) write: ProbeCall<'a>,
    /// The writer's own read of the marker. If reading may consume the marker, a second read follows, and a second
    /// write if the marker is gone.
    pub(crate) controls: Vec<ProbeCall<'a>>,
    pub(crate) read: Option<ProbeCall<'a>>,
}

/// Hands out unique ids. An id that is already taken gets a number appended.
#[derive(Default)]
pub(crate) struct Ids(HashSet<String>);

impl Ids {
    pub(crate) fn claim(&mut self, wanted: String) -> String {
        let numbered = (2..).map(|number: u64| format!("{wanted}-{number}"));
        std::iter::once(wanted.clone()).chain(numbered).find(|id| self.0.insert(id.clone())).unwrap_or_default()
    }
}

struct Judge<'a> {
    contract: &'a Contract,
    observations: &'a Observations,
    /// The positive controls: each tool and permitted identity whose access check was allowed.
    controls: HashSet<(&'a str, &'a str)>,
}

pub(crate) fn findings<'a>(
    contract: &'a Contract,
    checks: &[TestCase<'a>],
    observations: &'a Observations,
) -> Vec<Finding> {
    let controls = checks.iter().filter_map(|check| match &check.facts {
        Facts::Access(call) if call.outcome.is_allowed() && call.is_permitted(contract) => {
            Some((call.tool, call.identity))
        }
        _ => None,
    });
    let judge = Judge { contract, observations, controls: controls.collect() };
    let mut findings = Vec::new();
    let mut ids = Ids(checks.iter().map(|check| check.id.clone()).collect());
    for check in checks {
        let mut finding = judge.rule(&check.facts).into_finding(check.id.clone(), check.category);
        finding.tool = check.tool.map(Into::into);
        finding.identity = check.identity.map(Into::into);
        finding.line = Some(check.line);
        let evidence: &[_] = match &check.facts {
            Facts::Inventory(listings) if listings.tools().is_some() => &[("inventory", RunDirectory::INVENTORY)],
            Facts::Temporal(timeline) if timeline.checkpoints > 0 => &[("temporal_snapshots", "temporal"), TRACE],
            Facts::Behaviour(_) => &[TRACE],
            facts if facts.calls_with_effects_findings().is_empty() => &[],
            _ => &[TRACE],
        };
        finding.evidence = evidence.iter().map(|(name, path)| ((*name).into(), (*path).into())).collect();
        findings.push(finding);

        for call in check.facts.calls_with_effects_findings() {
            let Some(ruling) = judge.effects(call).finding(call.tool) else { continue };
            let mut finding = ruling.into_finding(ids.claim(format!("{}-EFFECTS", call.id)), "runtime_behaviour");
            finding.tool = Some(call.tool.into());
            finding.identity = Some(call.identity.into());
            finding.line = Some(contract.line(&["tools", call.tool]));
            finding.evidence.insert(TRACE.0.into(), TRACE.1.into());
            findings.push(finding);
        }
    }
    findings
}

const TRACE: (&str, &str) = ("trace", RunDirectory::TRACE);

/// Returns what a reader should know that is no finding.
pub(crate) fn notes(contract: &Contract, observations: &Observations) -> Vec<String> {
    // A silent folder observer needs no note, because no check passes on its evidence.
    let is_audit = |name: &&String| !matches!(contract.observers[*name], Observer::Filesystem(_));
    let silent = observations.silent.iter().filter(is_audit).map(|name| {
        format!(
            "the observer {name:?} saw no event in the whole run; if it should have, no pass that rests on it holds"
        )
    });
    let approved = contract.tools.iter().filter(|(_, tool)| tool.approval_required);
    silent.chain(approved.map(|(name, _)| format!("`approval_required` of {name:?} is not checked"))).collect()
}

impl<'a> Judge<'a> {
    fn rule(&self, facts: &Facts<'a>) -> Ruling {
        let sentence = |ruling: Ruling, text: &str| Ruling { observed: text.into(), ..ruling };
        match facts {
            Facts::WriteGateShut => {
                let remedy = "On a scratch server, set `safety.destructive_tests: true` and run with --lab-mode.";
                let ruling = Ruling::new(Status::Skipped, "Not tested: the call may change something", remedy);
                sentence(ruling, "the write gate is shut")
            }
            Facts::NoCaller => {
                let remedy = "Give the tool a permitted identity, or a `side_effect_identity`.";
                sentence(
                    Ruling::new(Status::Skipped, "Not tested: nobody may call the tool", remedy),
                    "there is no caller",
                )
            }
            Facts::NoObservers => {
                let remedy = "Add an audit observer whose `observes` lists every kind that the tool's claims name.";
                let ruling = Ruling::inconclusive("The tool's side effects cannot be seen", remedy);
                Ruling { observation: Coverage::Unavailable, ..sentence(ruling, "the contract has no observers") }
            }
            Facts::Stopped(cause) => sentence(Ruling::inconclusive("The run did not finish", "Run it again."), cause),
            Facts::Discovery(listings) => listings.discovery(),
            Facts::Inventory(listings) => listings.inventory(self.contract),
            Facts::Temporal(timeline) => timeline.rule(&self.contract.temporal_integrity),
            Facts::Access(call) => self.access(call),
            Facts::Behaviour(call) => self.behaviour(call),
            Facts::Tenant(probe, call) => self.tenant(probe, call),
            Facts::Policy(probe, call, local_context) => self.policy(probe, call, local_context),
            Facts::Session(test, calls) => self.session(test, calls),
            Facts::Replay(probe, calls) => self.replay(probe, calls),
        }
    }
}

impl ProbeCall<'_> {
    fn is_permitted(&self, contract: &Contract) -> bool {
        contract.tools[self.tool].permitted_identities.iter().any(|name| name == self.identity)
    }
}

impl<'a> Facts<'a> {
    /// The calls whose side effects are a finding of their own.
    fn calls_with_effects_findings(&self) -> Vec<&ProbeCall<'a>> {
        match self {
            Self::Access(call) | Self::Tenant(_, call) | Self::Policy(_, call, _) => vec![call],
            Self::Temporal(timeline) => timeline.calls.iter().collect(),
            Self::Session(_, calls) => [&calls.write].into_iter().chain(&calls.controls).chain(&calls.read).collect(),
            Self::Replay(_, calls) => calls.iter().take(1).collect(),
            _ => Vec::new(),
        }
    }
}

/// A finding that has no id yet. The title must not vary between runs, because alerts are deduplicated by it.
struct Ruling {
    status: Status,
    severity: Option<Severity>,
    title: String,
    remedy: &'static str,
    expected: Value,
    observed: Value,
    observation: Coverage,
}

impl Ruling {
    fn new(status: Status, title: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            status,
            severity: None,
            title: title.into(),
            remedy,
            expected: Value::Null,
            observed: Value::Null,
            observation: Coverage::NotRequired,
        }
    }

    fn pass(title: impl Into<String>) -> Self {
        Self::new(Status::Passed, title, "")
    }

    fn inconclusive(title: impl Into<String>, remedy: &'static str) -> Self {
        Self::new(Status::Error, title, remedy)
    }

    fn fail(severity: Severity, title: impl Into<String>, remedy: &'static str) -> Self {
        Self { severity: Some(severity), ..Self::new(Status::Failed, title, remedy) }
    }

    fn high_severity(self) -> Self {
        Self { severity: Some(Severity::High), ..self }
    }

    fn with_evidence(self, expected: Value, observed: Value) -> Self {
        Self { expected, observed, ..self }
    }

    /// Takes the status, severity, title and remedy of `by`, and keeps this ruling's evidence.
    fn overruled(self, by: Self) -> Self {
        Self { observation: self.observation, ..by.with_evidence(self.expected, self.observed) }
    }

    fn has_passed(&self) -> bool {
        self.status == Status::Passed
    }

    fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }

    fn into_finding(self, id: String, category: &str) -> Finding {
        let mut finding = Finding::new(id, category, self.title, self.status);
        finding.severity = self.severity.unwrap_or(finding.severity);
        finding.remediation = Some(self.remedy).filter(|remedy| !remedy.is_empty()).map(Into::into);
        finding.expected = self.expected;
        finding.observed = self.observed;
        finding.observation = self.observation;
        finding
    }
}

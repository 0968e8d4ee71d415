//! Turns what the probes got and the observers saw into findings. Nothing here does I/O.
//!
//! It runs after the last reading of the observers, so that a late event still counts. A check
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

pub(crate) use self::claims::{Kinds, blind_spot};
pub(crate) use self::drift::{Drift, Snapshot, Timeline};
pub(crate) use self::inventory::Listings;
pub(crate) use self::outcome::{Outcome, cause, rpc_error};
pub(crate) use self::policy::Surroundings;
use crate::contract::{Contract, Observer, PolicyProbe, ReplayProbe, SessionTest, TenantProbe};
use crate::observe::Seen;
use crate::report::{Coverage, Finding, RunDirectory, Severity, Status};

/// One call that was made, or held back.
pub(crate) struct Call<'a> {
    pub(crate) id: String,
    pub(crate) tool: &'a str,
    pub(crate) identity: &'a str,
    pub(crate) outcome: Outcome,
    pub(crate) window: usize,
}

/// One check, with all that was gathered for it.
pub(crate) struct Check<'a> {
    pub(crate) id: String,
    pub(crate) category: &'static str,
    pub(crate) tool: Option<&'a str>,
    pub(crate) identity: Option<&'a str>,
    pub(crate) line: usize,
    pub(crate) facts: Facts<'a>,
}

pub(crate) enum Facts<'a> {
    GateShut,
    NoCaller,
    NoObservers,
    Stopped(String),
    Discovery(&'a Listings),
    Inventory(&'a Listings),
    Temporal(Timeline<'a>),
    Access(Call<'a>),
    Behaviour(Call<'a>),
    Tenant(&'a TenantProbe, Call<'a>),
    Policy(&'a PolicyProbe, Call<'a>, Surroundings),
    Session(&'a SessionTest, SessionCalls<'a>),
    /// The attempts, and last the retry. They share a window.
    Replay(&'a ReplayProbe, Vec<Call<'a>>),
}

pub(crate) struct SessionCalls<'a> {
    pub(crate) marker: String,
    pub(crate) write: Call<'a>,
    /// The writer's own read, and then any calls that put back what it took.
    pub(crate) controls: Vec<Call<'a>>,
    pub(crate) read: Option<Call<'a>>,
}

/// Hands out ids, and numbers one that is taken.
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
    seen: &'a Seen,
    /// The positive controls: each tool and permitted identity whose access check was allowed.
    controls: HashSet<(&'a str, &'a str)>,
}

pub(crate) fn findings<'a>(contract: &'a Contract, checks: &[Check<'a>], seen: &'a Seen) -> Vec<Finding> {
    let controls = checks.iter().filter_map(|check| match &check.facts {
        Facts::Access(call) if call.outcome.is_allowed() && call.is_permitted(contract) => {
            Some((call.tool, call.identity))
        }
        _ => None,
    });
    let judge = Judge { contract, seen, controls: controls.collect() };
    let (mut findings, mut ids) = (Vec::new(), Ids(checks.iter().map(|check| check.id.clone()).collect()));
    for check in checks {
        let mut finding = judge.rule(&check.facts).into_finding(check.id.clone(), check.category);
        finding.tool = check.tool.map(Into::into);
        finding.identity = check.identity.map(Into::into);
        finding.line = Some(check.line);
        let evidence: &[_] = match &check.facts {
            Facts::Inventory(listings) if listings.tools().is_some() => &[("inventory", crate::recorder::INVENTORY)],
            Facts::Temporal(it) if it.checkpoints > 0 => &[("temporal_snapshots", "temporal"), TRACE],
            Facts::Behaviour(_) => &[TRACE],
            facts if facts.side_calls().is_empty() => &[],
            _ => &[TRACE],
        };
        finding.evidence = evidence.iter().map(|(name, path)| ((*name).into(), (*path).into())).collect();
        findings.push(finding);

        for call in check.facts.side_calls() {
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
pub(crate) fn notes(contract: &Contract, seen: &Seen) -> Vec<String> {
    // No pass rests on a folder.
    let is_audit = |name: &&String| !matches!(contract.observers[*name], Observer::Filesystem(_));
    let silent = seen.silent.iter().filter(is_audit).map(|name| {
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
            Facts::GateShut => {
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
                let ruling = Ruling::doubt("The tool's side effects cannot be seen", remedy);
                Ruling { observation: Coverage::Unavailable, ..sentence(ruling, "the contract has no observers") }
            }
            Facts::Stopped(cause) => sentence(Ruling::doubt("The run did not finish", "Run it again."), cause),
            Facts::Discovery(listings) => listings.discovery(),
            Facts::Inventory(listings) => listings.inventory(self.contract),
            Facts::Temporal(timeline) => timeline.rule(&self.contract.temporal_integrity),
            Facts::Access(call) => self.access(call),
            Facts::Behaviour(call) => self.behaviour(call),
            Facts::Tenant(probe, call) => self.tenant(probe, call),
            Facts::Policy(probe, call, surroundings) => self.policy(probe, call, surroundings),
            Facts::Session(test, calls) => self.session(test, calls),
            Facts::Replay(probe, calls) => self.replay(probe, calls),
        }
    }
}

impl Call<'_> {
    fn is_permitted(&self, contract: &Contract) -> bool {
        contract.tools[self.tool].permitted_identities.iter().any(|name| name == self.identity)
    }
}

impl<'a> Facts<'a> {
    /// The calls whose side effects are a finding of their own.
    fn side_calls(&self) -> Vec<&Call<'a>> {
        match self {
            Self::Access(call) | Self::Tenant(_, call) | Self::Policy(_, call, _) => vec![call],
            Self::Temporal(timeline) => timeline.calls.iter().collect(),
            Self::Session(_, it) => [&it.write].into_iter().chain(&it.controls).chain(&it.read).collect(),
            Self::Replay(_, calls) => calls.iter().take(1).collect(),
            _ => Vec::new(),
        }
    }
}

/// A finding that has no id yet. A title holds nothing that varies between runs: alerts go by it.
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
        let (severity, expected, observed) = Default::default();
        Self { status, severity, title: title.into(), remedy, expected, observed, observation: Coverage::NotRequired }
    }

    fn pass(title: impl Into<String>) -> Self {
        Self::new(Status::Passed, title, "")
    }

    fn doubt(title: impl Into<String>, remedy: &'static str) -> Self {
        Self::new(Status::Error, title, remedy)
    }

    fn fail(severity: Severity, title: impl Into<String>, remedy: &'static str) -> Self {
        Self { severity: Some(severity), ..Self::new(Status::Failed, title, remedy) }
    }

    fn grave(self) -> Self {
        Self { severity: Some(Severity::High), ..self }
    }

    fn showing(self, expected: Value, observed: Value) -> Self {
        Self { expected, observed, ..self }
    }

    /// Takes another's verdict, and keeps the evidence.
    fn overruled(self, by: Self) -> Self {
        Self { observation: self.observation, ..by.showing(self.expected, self.observed) }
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

//! Checks that a session's events tell a story that can have happened.
//!
//! It reads only the few fields that it needs, and keeps two bits for each finished step.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::contract::PinnedContracts;
use crate::ledger::Envelope;

/// The parts of any payload that verification looks at.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Probe {
    approval_id: Option<String>,
    #[serde(rename = "as")]
    capture: Option<String>,
    moment: Option<String>,
    observed: bool,
    plan_id: Option<String>,
    state: Option<String>,
    tool: Option<String>,
    verdict: Option<String>,
    version: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Coherence {
    open: BTreeMap<u64, UnfinishedStep>,
    journaled: Steps,
    committed: Steps,
    /// How many unused approvals each plan has.
    approved: BTreeMap<String, u64>,
}

#[derive(Debug, Default)]
struct UnfinishedStep {
    plan: Probe,
    paused: bool,
    denied: bool,
    result: bool,
    /// It is a read that used its approval before it was sent.
    started: bool,
    compensation: bool,
    /// It was settled without the tool's answer, which may still come.
    resolved: bool,
    captures: Vec<String>,
    /// The captures that its contract has. They are looked up with its intent, since an upgrade may come before its end.
    captures_needed: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
struct Steps(BTreeMap<u64, u64>);

impl Steps {
    /// Returns whether it is new.
    fn insert(&mut self, step: u64) -> bool {
        let known = self.contains(step);
        *self.0.entry(step / 64).or_default() |= 1 << (step % 64);
        !known
    }

    fn contains(&self, step: u64) -> bool {
        self.0.get(&(step / 64)).is_some_and(|bits| bits >> (step % 64) & 1 == 1)
    }
}

impl Coherence {
    /// Takes the session's next event, and says what is wrong with it.
    pub(crate) fn follow(&mut self, event: &Envelope<'_>, pinned: &mut PinnedContracts) -> Result<(), String> {
        let probe =
            if Self::reads(&event.name) { serde_json::from_str(event.payload.get()) } else { Ok(Probe::default()) };
        let probe = probe.map_err(|error| format!("its payload cannot be read ({error})"))?;
        self.check(&event.name, event.step_seq, probe, pinned)
    }

    /// Says whether [`Coherence::check`] looks into the payload of this type of event.
    fn reads(name: &str) -> bool {
        matches!(name, "plan_created" | "policy_evaluated" | "approval_resolved" | "state_captured")
    }

    fn check(
        &mut self,
        name: &str,
        step: Option<u64>,
        probe: Probe,
        pinned: &mut PinnedContracts,
    ) -> Result<(), String> {
        let Some(step) = step else { return Ok(()) };
        match (name, self.open.get_mut(&step)) {
            ("plan_created", _) => {
                drop(self.open.insert(step, UnfinishedStep { plan: probe, ..UnfinishedStep::default() }))
            }
            ("policy_evaluated", Some(open)) if !probe.observed => {
                open.paused = probe.verdict.as_deref() == Some("pause");
                open.denied = probe.verdict.as_deref() == Some("deny");
            }
            ("approval_resolved", _) if probe.state.as_deref() == Some("approved") && probe.approval_id.is_some() => {
                *self.approved.entry(probe.plan_id.unwrap_or_default()).or_default() += 1;
            }
            ("step_journaled", _) => {
                if !self.journaled.insert(step) {
                    return Err("the step has two intents".into());
                }
                self.permit(step)?;
                self.note_contract(step, pinned)?;
            }
            ("tool_called" | "step_resent", _) if !self.journaled.contains(step) => {
                return Err("the tool was called with no `step_journaled` before it".into());
            }
            // A snapshot from after the call cannot stand in for the one that the undo was built from.
            ("state_captured", Some(open)) if probe.moment.as_deref().is_none_or(|moment| moment == "before") => {
                open.captures.extend(probe.capture)
            }
            ("result_recorded", Some(open)) if self.journaled.contains(step) => open.result = true,
            ("read_started", Some(open)) => {
                open.started = true;
                self.permit(step)?;
            }
            // A read has no intent, and ends here.
            ("result_recorded", Some(open)) => {
                if !open.started {
                    self.permit(step)?;
                }
                self.open.remove(&step);
            }
            ("compensation_registered", Some(open)) => open.compensation = true,
            ("step_committed", _) => self.commit(step)?,
            ("step_resolved", Some(open)) => open.resolved = true,
            ("step_failed", Some(open)) if open.resolved => {}
            ("step_failed" | "approval_requested", _) => drop(self.open.remove(&step)),
            ("compensation_started" | "compensation_executed" | "compensation_rebuilt" | "step_compensated", _)
                if !self.committed.contains(step) =>
            {
                return Err("a step that never committed was compensated".into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks that a step that ran was allowed to, and uses up the approval that it needed.
    fn permit(&mut self, step: u64) -> Result<(), String> {
        let open = self.open.get(&step).ok_or("the step ran with no `plan_created` before it")?;
        if open.denied {
            return Err("a step that was denied ran".into());
        }
        if let Some(plan) = open.paused.then(|| open.plan.plan_id.clone().unwrap_or_default()) {
            let unused = self.approved.remove(&plan).ok_or("a step that was paused ran with no approval of its own")?;
            self.approved.extend((unused > 1).then_some((plan, unused - 1)));
        }
        Ok(())
    }

    fn note_contract(&mut self, step: u64, pinned: &mut PinnedContracts) -> Result<(), String> {
        let Some(open) = self.open.get_mut(&step) else { return Ok(()) };
        let contract = pinned
            .get(open.plan.tool.as_deref().unwrap_or_default(), open.plan.version.as_deref())
            .map_err(|error| error.to_string())?;
        let captures = contract.iter().flat_map(|contract| &contract.captures);
        open.captures_needed = captures.map(|capture| Arc::clone(&capture.name)).collect();
        Ok(())
    }

    fn commit(&mut self, step: u64) -> Result<(), String> {
        let open = self.open.remove(&step).unwrap_or_default();
        let needed = [
            ("step_journaled", self.journaled.contains(step)),
            ("result_recorded", open.result),
            ("compensation_registered", open.compensation),
        ];
        if let Some((missing, _)) = needed.iter().find(|(_, seen)| !seen) {
            return Err(format!("the step committed with no `{missing}`"));
        }
        if let Some(missing) =
            open.captures_needed.iter().find(|name| open.captures.iter().all(|seen| *seen != ***name))
        {
            return Err(format!("the step committed without its capture `{missing}`"));
        }
        self.committed.insert(step);
        Ok(())
    }
}

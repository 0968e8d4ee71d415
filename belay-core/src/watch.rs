//! The captures that are repeated: after a step, and before and after its undo.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use serde_json::Value;

use crate::contract::{Capture, Contract, Snapshot, ToolCall};
use crate::difference::Difference;
use crate::ledger::event::{Moment, StateCaptured};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Halt};
use crate::secret::{Place, Veil};
use crate::{Digest, Limits, json};

/// One step's repeatable captures, with the arguments that they had before the step.
#[derive(Debug)]
pub(crate) struct Watch {
    contract: Arc<Contract>,
    /// Each call, with the position of its capture in the contract.
    calls: Vec<(usize, ToolCall)>,
    taken: Vec<Snapshot>,
}

impl Watch {
    pub(crate) fn new(
        contract: Arc<Contract>,
        call_of: impl FnMut((usize, &Capture)) -> Option<(usize, ToolCall)>,
    ) -> Self {
        let calls = contract
            .captures
            .iter()
            .enumerate()
            .filter(|(_, capture)| capture.is_watched())
            .filter_map(call_of)
            .collect();
        Self { contract, calls, taken: Vec::new() }
    }

    /// Rebuilds a watch from the form that [`Watch::payload`] gave it.
    pub(crate) fn read_back(contract: Arc<Contract>, mut stored: Value) -> Self {
        Self::new(contract, |(at, capture)| Some((at, ToolCall::read_back(stored.get_mut(&*capture.name)?)?)))
    }

    pub(crate) fn payload(&self, limits: &Limits) -> Result<Option<Payload>, String> {
        let by_name: BTreeMap<_, _> = self.iter().map(|(capture, call)| (&capture.name, call)).collect();
        (!by_name.is_empty()).then(|| Payload::of_typed(&by_name, limits.derived())).transpose()
    }

    pub(crate) fn restores(&self) -> bool {
        self.contract.undo_restores()
    }

    pub(crate) fn clear(&mut self) {
        self.calls.clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Capture, &ToolCall)> {
        self.calls.iter().map(|(at, call)| (&self.contract.captures[*at], call))
    }

    /// Makes each capture in turn, and returns the snapshots once it has them all. `veil` learns their secrets.
    pub(crate) fn look(&mut self, cx: &mut Cx<'_>, veil: &mut Veil, limits: &Limits) -> Result<Vec<Snapshot>, Halt> {
        if let Some((reply, (at, _))) = cx.reply().zip(self.calls.get(self.taken.len())) {
            self.taken.push(self.contract.captures[*at].snapshot(reply, veil, limits));
        }
        match self.calls.get(self.taken.len()) {
            Some((_, call)) => Err(Halt::Read(call.request(), self.contract.timeout.unwrap_or(limits.deadline))),
            None => Ok(mem::take(&mut self.taken)),
        }
    }

    /// Compares snapshots with those in `expected`, which has them by name. The error says why they
    /// cannot be compared.
    pub(crate) fn differences(
        &self,
        expected: &Value,
        found: &[Snapshot],
        veil: &Veil,
        limits: &Limits,
    ) -> Result<Vec<Difference>, String> {
        let mut differences = Vec::new();
        for ((capture, _), found) in self.iter().zip(found) {
            let expected = expected
                .get(&*capture.name)
                .ok_or_else(|| format!("the ledger has no `{}` snapshot to compare with", capture.name))?;
            differences.extend(capture.differences(expected, &found.as_ref()?.0, limits));
        }
        if !self.contract.redact.is_empty() {
            differences = differences
                .into_iter()
                .map(|Difference { path, .. }| Difference { path: veil.text(path), expected: None, found: None })
                .collect();
        }
        Ok(differences)
    }

    pub(crate) fn record(&self, step: u64, moment: Moment, snapshots: &[Snapshot], veil: &Veil, draft: &mut Draft) {
        for ((capture, _), snapshot) in self.iter().zip(snapshots) {
            record(step, capture, moment, snapshot.as_ref().map(|(_, payload)| payload), veil, draft);
        }
    }
}

pub(crate) fn record(
    step: u64,
    capture: &Capture,
    moment: Moment,
    snapshot: Result<&Payload, &String>,
    veil: &Veil,
    draft: &mut Draft,
) {
    let Stored { blob, inline } =
        snapshot.map(|payload| draft.store(&veil.conceal(Place::Snapshot(&capture.name), payload))).unwrap_or_default();
    let error = snapshot.err().map(|why| Note::new(&veil.text(why.clone())));
    draft.push(step, StateCaptured { name: capture.name.clone(), blob, error, moment, snapshot: inline });
}

/// Stands for a capture call. Two steps whose captures have the same one touch the same thing.
pub(crate) fn fingerprint(call: &ToolCall) -> Digest {
    Digest::blake3(&json::to_vec(call))
}

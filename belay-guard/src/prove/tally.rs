//! Adds up what the trials have shown of each contract, and gives its verdict. Pure.

use std::collections::{BTreeMap, BTreeSet};

use belay::{ContractSet, Reversibility};

use super::proof::{Judged, Refutation, Verdict};
use super::samples::Scene;
use super::trial::{CallStatus, Trial};
use crate::report::Status;

#[derive(Debug, Default)]
pub(super) struct Tally {
    by_contract: BTreeMap<String, ContractTally>,
    /// The scenes whose reads have shown a change. Only in those does "the reads did not change" prove anything.
    scenes_with_changes: BTreeSet<usize>,
}

#[derive(Debug, Default)]
struct ContractTally {
    /// By scene and sample: why it has not been checked yet, or `None` once it has.
    unchecked: BTreeMap<(usize, usize), Option<String>>,
    calls: usize,
    changes: usize,
    doubt: Option<String>,
    refutation: Option<Refutation>,
}

impl Tally {
    /// Counts the steps of a trial that held, and notes why others were not checked.
    pub(super) fn count(&mut self, (number, scene): (usize, &Scene), sequence: &[usize], trial: &Trial) {
        for (&sample, step) in sequence.iter().zip(&trial.steps) {
            if step.after != step.before {
                self.scenes_with_changes.insert(number);
            }
            let contract_tally = self.contract_tally(&scene.samples[sample].contract);
            let reason = match &step.called {
                _ if step.was_undone() => {
                    contract_tally.calls += 1;
                    contract_tally.changes += usize::from(step.after != step.before);
                    contract_tally.unchecked.insert((number, sample), None);
                    continue;
                }
                CallStatus::NotMade(reason) => reason.clone(),
                CallStatus::NoUndo(reason) => format!("Belay said that it could not undo it: {reason}"),
                CallStatus::Ran | CallStatus::Unknown(_) => continue,
            };
            contract_tally.unchecked.entry((number, sample)).or_insert(Some(reason));
        }
    }

    /// Keeps a contract from being proven. The first reason stands.
    pub(super) fn doubt(&mut self, contract: &str, reason: String) {
        self.contract_tally(contract).doubt.get_or_insert(reason);
    }

    pub(super) fn refute(&mut self, contract: &str, refutation: Refutation) {
        self.contract_tally(contract).refutation = Some(refutation);
    }

    /// Says whether a contract is already refuted or in doubt, so that more trials could not prove it.
    pub(super) fn is_closed(&self, contract: &str) -> bool {
        self.by_contract
            .get(contract)
            .is_some_and(|contract_tally| contract_tally.doubt.is_some() || contract_tally.refutation.is_some())
    }

    fn contract_tally(&mut self, contract: &str) -> &mut ContractTally {
        self.by_contract.entry(contract.to_owned()).or_default()
    }

    pub(super) fn verdicts(mut self, contracts: &ContractSet, scenes: &[Scene]) -> Vec<Judged> {
        for (number, scene) in scenes.iter().enumerate() {
            for (at, sample) in scene.samples.iter().enumerate() {
                let unreached = || Some("no trial got as far as its undo".into());
                self.contract_tally(&sample.contract).unchecked.entry((number, at)).or_insert_with(unreached);
            }
        }
        let judge = |tool: &str| {
            let claim = contracts.claim(tool).and_then(|(_, claim)| claim);
            let contract_tally = self.by_contract.remove(tool).unwrap_or_default();
            let reads_show_changes =
                contract_tally.unchecked.keys().any(|(scene, _)| self.scenes_with_changes.contains(scene));
            contract_tally.judge(tool, claim, reads_show_changes, scenes.len() > 1)
        };
        contracts.tools().map(judge).collect()
    }
}

impl ContractTally {
    fn judge(self, tool: &str, claim: Option<Reversibility>, reads_show_changes: bool, several_scenes: bool) -> Judged {
        let unchecked = self.unchecked.iter().find_map(|((scene, sample), reason)| {
            let scene = if several_scenes { format!(" of scene {}", scene + 1) } else { String::new() };
            reason.as_ref().map(|reason| format!("sample {}{scene} was never checked; {reason}", sample + 1))
        });
        let irreversible = claim == Some(Reversibility::Irreversible);
        let has_samples = !self.unchecked.is_empty();
        let (verdict, reason) = match (&self.refutation, self.doubt.or(unchecked), claim) {
            (Some(_), _, None) => (Verdict::Refuted, "it is declared a read, and changes things".into()),
            (Some(_), ..) => (Verdict::Refuted, "a rewind does not bring back what was there before the call".into()),
            _ if irreversible => (Verdict::Untested, "it is irreversible, so there is no undo to test".into()),
            _ if !has_samples => (Verdict::Untested, "it has no sample".into()),
            (_, Some(reason), _) => (Verdict::Untested, reason),
            (.., None) if reads_show_changes => (Verdict::Proven, "it is a read, and changed nothing".into()),
            _ if self.changes == 0 => {
                (Verdict::Untested, "no sample changed what the reads show; add a sample or a read".into())
            }
            _ => (
                Verdict::Proven,
                format!("{} of {} calls changed the world, and each was undone", self.changes, self.calls),
            ),
        };
        let status = match verdict {
            Verdict::Proven => Some(Status::Passed),
            Verdict::Refuted => Some(Status::Failed),
            Verdict::Untested if irreversible => None,
            Verdict::Untested if has_samples => Some(Status::Error),
            Verdict::Untested => claim.map(|_| Status::Skipped),
        };
        Judged { tool: tool.into(), verdict, reason, status, refutation: self.refutation }
    }
}

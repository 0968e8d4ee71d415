//! Adds up what the trials have shown of each contract, and gives its verdict. Pure.

use std::collections::{BTreeMap, BTreeSet};

use belay::{ContractSet, Reversibility};

use super::judge::{Called, Trial};
use super::proof::{Judged, Refutation, Verdict};
use super::samples::Scene;
use crate::report::Status;

#[derive(Debug, Default)]
pub(super) struct Tally {
    accounts: BTreeMap<String, Account>,
    /// The scenes whose reads have shown a change. Only there does it mean anything if they show none.
    sighted: BTreeSet<usize>,
}

#[derive(Debug, Default)]
struct Account {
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
            self.sighted.extend((step.after != step.before).then_some(number));
            let account = self.account(&scene.samples[sample].contract);
            let excuse = match &step.called {
                _ if step.held() => {
                    account.calls += 1;
                    account.changes += usize::from(step.after != step.before);
                    account.unchecked.insert((number, sample), None);
                    continue;
                }
                Called::NotMade(reason) => reason.clone(),
                Called::NoUndo(reason) => format!("Belay said that it could not undo it: {reason}"),
                Called::Ran | Called::Unknown(_) => continue,
            };
            account.unchecked.entry((number, sample)).or_insert(Some(excuse));
        }
    }

    /// Keeps a contract from being proven. The first reason stands.
    pub(super) fn doubt(&mut self, contract: &str, reason: String) {
        self.account(contract).doubt.get_or_insert(reason);
    }

    pub(super) fn refute(&mut self, contract: &str, refutation: Refutation) {
        self.account(contract).refutation = Some(refutation);
    }

    /// Says whether more trials of a contract would only spoil more worlds.
    pub(super) fn is_closed(&self, contract: &str) -> bool {
        self.accounts.get(contract).is_some_and(|account| account.doubt.is_some() || account.refutation.is_some())
    }

    fn account(&mut self, contract: &str) -> &mut Account {
        self.accounts.entry(contract.to_owned()).or_default()
    }

    pub(super) fn verdicts(mut self, contracts: &ContractSet, scenes: &[Scene]) -> Vec<Judged> {
        for (number, scene) in scenes.iter().enumerate() {
            for (at, sample) in scene.samples.iter().enumerate() {
                let unreached = || Some("no trial got as far as its undo".into());
                self.account(&sample.contract).unchecked.entry((number, at)).or_insert_with(unreached);
            }
        }
        let judge = |tool: &str| {
            let claim = contracts.claim(tool).and_then(|(_, claim)| claim);
            let account = self.accounts.remove(tool).unwrap_or_default();
            let is_watched = account.unchecked.keys().any(|(scene, _)| self.sighted.contains(scene));
            account.judge(tool, claim, is_watched, scenes.len() > 1)
        };
        contracts.tools().map(judge).collect()
    }
}

impl Account {
    fn judge(self, tool: &str, claim: Option<Reversibility>, is_watched: bool, several_scenes: bool) -> Judged {
        let unchecked = self.unchecked.iter().find_map(|((scene, sample), excuse)| {
            let scene = if several_scenes { format!(" of scene {}", scene + 1) } else { String::new() };
            excuse.as_ref().map(|excuse| format!("sample {}{scene} was never checked; {excuse}", sample + 1))
        });
        let (irreversible, has_samples) = (claim == Some(Reversibility::Irreversible), !self.unchecked.is_empty());
        let (verdict, reason) = match (&self.refutation, self.doubt.or(unchecked), claim) {
            (Some(_), _, None) => (Verdict::Refuted, "it is declared a read, and changes things".into()),
            (Some(_), ..) => (Verdict::Refuted, "a rewind does not bring back what was there before the call".into()),
            _ if irreversible => (Verdict::Untested, "it is irreversible, so there is no undo to test".into()),
            _ if !has_samples => (Verdict::Untested, "it has no sample".into()),
            (_, Some(reason), _) => (Verdict::Untested, reason),
            (.., None) if is_watched => (Verdict::Proven, "it is a read, and changed nothing".into()),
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

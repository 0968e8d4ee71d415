//! Runs the trials of one scene, and follows up those that go wrong.
//!
//! A world in which anything went wrong is never used again: the lab is closed, and the next trial opens
//! it anew. The contract at fault takes no further part, and the sequence is tried again without it.

use std::time::Duration;

use belay::Reversibility;

use super::difference::{ViewDifference, between};
use super::live::LiveScene;
use super::proof::{Refutation, ReportedSample};
use super::samples::Scene;
use super::schedule::schedule;
use super::shrink::Shrinker;
use super::tally::Tally;
use super::trial::{Trial, TrialFailure};
use super::view::View;
use super::{Lab, Prover};

/// Long enough for a clock that shows whole seconds to move.
const TICK: Duration = Duration::from_millis(1_100);

pub(super) struct SceneRun<'a> {
    prover: &'a Prover,
    number: usize,
    scene: &'a Scene,
    lab: &'a mut dyn Lab,
    tally: &'a mut Tally,
    live: Option<LiveScene<'a>>,
    /// The world as it was first set up.
    first: Option<View>,
    /// For each read, its latest error if it has not succeeded on any server, and `None` once it has.
    read_errors: Vec<Option<String>>,
}

impl<'a> SceneRun<'a> {
    pub(super) async fn run(prover: &'a Prover, number: usize, lab: &'a mut dyn Lab, tally: &'a mut Tally) {
        let scene = &prover.scenes[number];
        let read_errors = vec![Some(String::new()); scene.reads.len()];
        let mut scene_run = Self { prover, number, scene, lab, tally, live: None, first: None, read_errors };
        let ended = scene_run.try_all().await;
        scene_run.close().await;
        let failed_read = scene.reads.iter().zip(&scene_run.read_errors).enumerate().find_map(|(at, (read, error))| {
            let cause = error.as_ref().filter(|_| scene_run.first.is_some())?;
            Some(format!("read {}, `{}`, never showed anything: {cause}", at + 1, read.call.tool))
        });
        if let Some(reason) = ended.err().or(failed_read) {
            for sample in &scene.samples {
                scene_run.tally.doubt(&sample.contract, reason.clone());
            }
        }
    }

    /// An error is a reason why nothing more can be learnt in this scene.
    async fn try_all(&mut self) -> Result<(), String> {
        let samples = &self.scene.samples;
        for mut sequence in schedule(samples, self.prover.seed, self.prover.orders.into()) {
            loop {
                sequence.retain(|&sample| !self.tally.is_closed(&samples[sample].contract));
                if sequence.is_empty() {
                    break;
                }
                let trial = self.trial(&sequence).await?;
                self.tally.count((self.number, self.scene), &sequence, &trial);
                let Some((at, fault)) = trial.fault() else { break };
                let sample = &samples[sequence[at]];
                match fault {
                    // Its contract does not promise an undo for every call.
                    TrialFailure::NoUndo(_) if sample.claim == Some(Reversibility::Conditional) => {
                        sequence.remove(at);
                    }
                    TrialFailure::NoUndo(reason) => {
                        self.tally
                            .doubt(&sample.contract, format!("Belay said that it could not undo a call: {reason}"));
                    }
                    TrialFailure::Doubt(reason) => self.tally.doubt(&sample.contract, reason),
                    TrialFailure::Unstable(earlier, later) => {
                        return Err(unstable(self.prover, self.scene, earlier, later));
                    }
                    TrialFailure::Refuted { .. } => {
                        self.confirm_and_shrink(&sample.contract, &sequence, &trial).await?
                    }
                }
            }
        }
        Ok(())
    }

    /// Repeats a failure on a fresh server, and shrinks it.
    async fn confirm_and_shrink(&mut self, contract: &str, sequence: &[usize], trial: &Trial) -> Result<(), String> {
        let is_reset = Some(self.live().await?.world.clone()) == self.first;
        let repeat = self.trial(sequence).await?;
        self.note_others(contract, sequence, &repeat);
        let Some(mut found) = self.refutation(contract, sequence, &repeat) else {
            let Some(once) = self.refutation(contract, sequence, trial) else { return Ok(()) };
            if is_reset {
                let seen = list(&once.differences);
                self.tally.doubt(contract, format!("an undo failed once, and not again on a fresh server: {seen}"));
            } else {
                // The server kept its state, so the first failure may have destroyed what a second would need. The first
                // counts as a refutation, unless the reads change by themselves.
                check_steady(self.prover, self.scene, self.live().await?, TICK).await?;
                self.tally.refute(contract, Refutation { repeated: false, ..once });
            }
            return Ok(());
        };
        let mut shrinker = Shrinker::new(sequence, found.failed_call - 1);
        let mut is_exact = is_reset;
        while let Some(candidate) = shrinker.candidate() {
            // A server that will not start again ends the search, and leaves what has been found.
            let trial = self.trial(&candidate).await.ok();
            is_exact &= trial.as_ref().is_some_and(|trial| trial.broke.is_none());
            let Some(trial) = trial else { break };
            self.note_others(contract, &candidate, &trial);
            if let Some(smaller) = self.refutation(contract, &candidate, &trial) {
                shrinker.failed(candidate, smaller.failed_call - 1);
                found = smaller;
            }
        }
        found.smallest = found.sequence.len() == 1 || (is_exact && shrinker.is_smallest());
        self.tally.refute(contract, found);
        Ok(())
    }

    /// A contract whose undo has been seen to fail is not proven, whichever failure was being looked into.
    fn note_others(&mut self, contract: &str, sequence: &[usize], trial: &Trial) {
        let Some((at, TrialFailure::Refuted { .. })) = trial.fault() else { return };
        let other = &self.scene.samples[sequence[at]].contract;
        if other != contract {
            self.tally.doubt(other, format!("its undo failed while a failure of `{contract}` was looked into"));
        }
    }

    fn refutation(&self, contract: &str, sequence: &[usize], trial: &Trial) -> Option<Refutation> {
        let (at, TrialFailure::Refuted { before, after, rewind_problem }) = trial.fault()? else { return None };
        let shown = |&sample: &usize| {
            let call = &self.scene.samples[sample].call;
            let args = self.prover.value_redactor().map(|redactor| redactor.value(&call.args.clone().into()));
            ReportedSample { scene: self.number + 1, sample: sample + 1, tool: call.tool.clone(), args }
        };
        (self.scene.samples[sequence[at]].contract == contract).then(|| Refutation {
            sequence: sequence.iter().map(shown).collect(),
            failed_call: at + 1,
            differences: between(&self.scene.reads, before, after, self.prover.value_redactor()),
            rewind_said: rewind_problem.map(String::from),
            repeated: true,
            smallest: false,
        })
    }

    async fn trial(&mut self, sequence: &[usize]) -> Result<Trial, String> {
        let trial = self.live().await?.trial(sequence).await;
        if trial.fault().is_some() {
            self.close().await;
        }
        Ok(trial)
    }

    async fn live(&mut self) -> Result<&mut LiveScene<'a>, String> {
        if let Some(live) = self.live.take() {
            return Ok(self.live.insert(live));
        }
        let live = LiveScene::open(self.prover, self.scene, self.lab, self.first.is_some()).await?;
        self.first.get_or_insert_with(|| live.world.clone());
        let prover = self.prover;
        let scene = self.scene;
        let live = self.live.insert(live);
        check_steady(prover, scene, live, Duration::ZERO).await?;
        Ok(live)
    }

    async fn close(&mut self) {
        // `live` owns the scratch folder, so it is dropped only after the server that uses the folder has ended.
        if let Some(live) = self.live.take() {
            self.lab.close().await;
            for (overall, latest) in self.read_errors.iter_mut().zip(&live.read_errors) {
                if overall.is_some() {
                    overall.clone_from(latest);
                }
            }
        }
    }
}

async fn check_steady(prover: &Prover, scene: &Scene, live: &mut LiveScene<'_>, pause: Duration) -> Result<(), String> {
    let earlier = live.world.clone();
    let later = live.read_world_after(pause).await?;
    if earlier == later { Ok(()) } else { Err(unstable(prover, scene, &earlier, &later)) }
}

fn unstable(prover: &Prover, scene: &Scene, earlier: &View, later: &View) -> String {
    let seen = list(&between(&scene.reads, earlier, later, prover.value_redactor()));
    format!(
        "the reads change while nothing is called ({seen}); leave that part out with `ignore`, `mask` or `unordered`"
    )
}

fn list(differences: &[ViewDifference]) -> String {
    differences.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

//! Runs the trials of one scene, and follows up those that go wrong.
//!
//! A world in which anything went wrong is never used again: the lab is closed, and the next trial opens
//! it anew. The contract at fault takes no further part, and the sequence is tried again without it.

use std::time::Duration;

use belay::Reversibility;

use super::bench::Bench;
use super::difference::{Difference, between};
use super::judge::{Trial, TrialFailure};
use super::proof::{Refutation, Shown};
use super::samples::Scene;
use super::schedule::schedule;
use super::shrink::Shrinker;
use super::tally::Tally;
use super::view::View;
use super::{Lab, Prover};

/// Long enough for a clock that shows whole seconds to move.
const TICK: Duration = Duration::from_millis(1_100);

pub(super) struct Campaign<'a> {
    prover: &'a Prover,
    number: usize,
    scene: &'a Scene,
    lab: &'a mut dyn Lab,
    tally: &'a mut Tally,
    bench: Option<Bench<'a>>,
    /// The world as it was first set up.
    first: Option<View>,
    /// For each read, why it has shown nothing in any world; `None` once it has.
    blind: Vec<Option<String>>,
}

impl<'a> Campaign<'a> {
    pub(super) async fn run(prover: &'a Prover, number: usize, lab: &'a mut dyn Lab, tally: &'a mut Tally) {
        let scene = &prover.scenes[number];
        let blind = vec![Some(String::new()); scene.reads.len()];
        let mut campaign = Self { prover, number, scene, lab, tally, bench: None, first: None, blind };
        let ended = campaign.try_all().await;
        campaign.close().await;
        let blind = scene.reads.iter().zip(&campaign.blind).enumerate().find_map(|(at, (read, blind))| {
            let cause = blind.as_ref().filter(|_| campaign.first.is_some())?;
            Some(format!("read {}, `{}`, never showed anything: {cause}", at + 1, read.call.tool))
        });
        if let Some(reason) = ended.err().or(blind) {
            scene.samples.iter().for_each(|sample| campaign.tally.doubt(&sample.contract, reason.clone()));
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
                    TrialFailure::Refuted { .. } => self.pursue(&sample.contract, &sequence, &trial).await?,
                }
            }
        }
        Ok(())
    }

    /// Repeats a failure on a fresh server, and shrinks it.
    async fn pursue(&mut self, contract: &str, sequence: &[usize], trial: &Trial) -> Result<(), String> {
        let is_reset = Some(self.bench().await?.world.clone()) == self.first;
        let repeat = self.trial(sequence).await?;
        self.note_others(contract, sequence, &repeat);
        let Some(mut found) = self.refutation(contract, sequence, &repeat) else {
            let Some(once) = self.refutation(contract, sequence, trial) else { return Ok(()) };
            if is_reset {
                let seen = list(&once.differences);
                self.tally.doubt(contract, format!("an undo failed once, and not again on a fresh server: {seen}"));
            } else {
                // The first failure may have taken away what a second would need. It stands, unless a clock explains it.
                check_steady(self.prover, self.scene, self.bench().await?, TICK).await?;
                self.tally.refute(contract, Refutation { repeated: false, ..once });
            }
            return Ok(());
        };
        let (mut shrinker, mut is_exact) = (Shrinker::new(sequence, found.failed_call - 1), is_reset);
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
        let (at, TrialFailure::Refuted { before, after, complaint }) = trial.fault()? else { return None };
        let shown = |&sample: &usize| {
            let call = &self.scene.samples[sample].call;
            let args = self.prover.showing().map(|redactor| redactor.value(&call.args.clone().into()));
            Shown { scene: self.number + 1, sample: sample + 1, tool: call.tool.clone(), args }
        };
        (self.scene.samples[sequence[at]].contract == contract).then(|| Refutation {
            sequence: sequence.iter().map(shown).collect(),
            failed_call: at + 1,
            differences: between(&self.scene.reads, before, after, self.prover.showing()),
            rewind_said: complaint.map(String::from),
            repeated: true,
            smallest: false,
        })
    }

    async fn trial(&mut self, sequence: &[usize]) -> Result<Trial, String> {
        let trial = self.bench().await?.trial(sequence).await;
        if trial.fault().is_some() {
            self.close().await;
        }
        Ok(trial)
    }

    async fn bench(&mut self) -> Result<&mut Bench<'a>, String> {
        if let Some(bench) = self.bench.take() {
            return Ok(self.bench.insert(bench));
        }
        let bench = Bench::open(self.prover, self.scene, self.lab, self.first.is_some()).await?;
        self.first.get_or_insert_with(|| bench.world.clone());
        let (prover, scene, bench) = (self.prover, self.scene, self.bench.insert(bench));
        check_steady(prover, scene, bench, Duration::ZERO).await.map(|()| bench)
    }

    async fn close(&mut self) {
        // The folder outlives the server that works in it.
        if let Some(bench) = self.bench.take() {
            self.lab.close().await;
            self.blind.iter_mut().zip(&bench.blind).for_each(|(ever, now)| *ever = ever.take().and(now.clone()));
        }
    }
}

async fn check_steady(prover: &Prover, scene: &Scene, bench: &mut Bench<'_>, pause: Duration) -> Result<(), String> {
    let (earlier, later) = (bench.world.clone(), bench.look_after(pause).await?);
    if earlier == later { Ok(()) } else { Err(unstable(prover, scene, &earlier, &later)) }
}

fn unstable(prover: &Prover, scene: &Scene, earlier: &View, later: &View) -> String {
    let seen = list(&between(&scene.reads, earlier, later, prover.showing()));
    format!(
        "the reads change while nothing is called ({seen}); leave that part out with `ignore`, `mask` or `unordered`"
    )
}

fn list(differences: &[Difference]) -> String {
    differences.iter().take(3).map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

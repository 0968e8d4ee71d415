//! Probes one live world: makes calls through a governor, rewinds them one by one, and reads after each.
//!
//! Reads and set-up calls go straight to the tools. Each trial has a ledger of its own, in memory.

use std::time::Duration;

use belay::{
    Call, CallError, Class, Code, Governor, Operator, Outcome, Policy, Principal, Request, Rewind, SealingKey, Session,
    Transport as _, Value, json,
};
use tokio::time::{Instant, sleep, timeout};

use super::difference::brief;
use super::judge::{Called, Step, Trial, Undone};
use super::samples::{Scene, ToolCall};
use super::view::{View, map_text};
use super::wire::Wire;
use super::{Lab, Prover, Scratch};

/// A call that is known to have no undo still pauses, and so leaves the world clean.
const POLICY: &str = "defaults: { unknown_effects: allow, anomaly: { enabled: false } }";

pub(super) struct Bench<'a> {
    prover: &'a Prover,
    scene: &'a Scene,
    wire: Wire,
    /// The world as the last reads showed it.
    pub(super) world: View,
    /// For each read, why it has shown nothing so far; `None` once it has.
    pub(super) blind: Vec<Option<String>>,
    scratch: Scratch,
}

impl<'a> Bench<'a> {
    /// Starts the tools and sets them up. Tools that keep their state may refuse the set-up calls `again`.
    pub(super) async fn open(
        prover: &'a Prover,
        scene: &'a Scene,
        lab: &mut dyn Lab,
        again: bool,
    ) -> Result<Self, String> {
        let scratch = Scratch::new(scene, prover.timeout).await?;
        let opened = timeout(prover.timeout, lab.open(&scratch)).await;
        let opened = opened.map_err(|_| format!("the server did not start within {:?}", prover.timeout));
        let wire = async { Wire::new(opened?.map_err(|error| error.to_string())?, prover.timeout).await }.await;
        let wire = match wire {
            Ok(wire) => wire,
            Err(cause) => {
                lab.close().await;
                return Err(scratch.unfill(&cause));
            }
        };
        let blind = vec![Some(String::new()); scene.reads.len()];
        let mut bench = Self { prover, scene, wire, world: View::new(), blind, scratch };
        if let Err(cause) = bench.set_up(again).await {
            lab.close().await;
            return Err(bench.scratch.unfill(&cause));
        }
        Ok(bench)
    }

    async fn set_up(&mut self, again: bool) -> Result<(), String> {
        for (at, call) in self.scene.setup.iter().enumerate() {
            if let Err(error) = self.call(call).await?
                && !again
            {
                return Err(format!("set-up call {}, `{}`, failed: {}", at + 1, call.tool, self.quote(&error)));
            }
        }
        self.look().await.map(drop)
    }

    /// Makes the calls of a sequence, and takes them back. It stops at the first sign of trouble.
    pub(super) async fn trial(&mut self, sequence: &[usize]) -> Trial {
        let (mut trial, mut at) = (Trial::default(), 0);
        if let Err(cause) = self.probe(sequence, &mut trial.steps, &mut at).await {
            trial.broke = Some((at, self.tidy(&cause)));
        }
        trial
    }

    async fn probe(&mut self, sequence: &[usize], steps: &mut Vec<Step>, at: &mut usize) -> Result<(), String> {
        let (session, operator) = self.session().await.map_err(|error| error.to_string())?;
        let mut made = Vec::new();
        for &sample in sequence {
            *at = steps.len();
            let (before, started, call) = (self.world.clone(), Instant::now(), &self.scene.samples[sample].call);
            let governed = govern(&session, Call::new(&call.tool, self.args(call)));
            let outcome = self.wire.watch(governed).await?.map_err(|error| error.to_string())?;
            made.push((outcome.step(), started));
            let step = Step { before, called: self.called(outcome), after: self.look().await?, undone: None };
            let is_over = step.fault().is_some();
            steps.push(step);
            if is_over {
                return Ok(());
            }
        }
        for (position, (step, (number, started))) in steps.iter_mut().zip(made).enumerate().rev() {
            *at = position;
            let rewind = operator.rewind(session.id(), Rewind::to_step(number.saturating_sub(1)));
            let report = self.wire.watch(rewind).await?.map_err(|error| error.to_string())?;
            let own = report.steps.iter().find(|own| own.step == number);
            let complaint = own.filter(|own| own.class != Class::Compensated);
            let complaint = complaint.map(|own| format!("{}: {}", own.class, self.tidy(&own.detail)));
            // With no undo to make, the last reads still stand.
            let world = if own.is_some() { self.look().await? } else { self.world.clone() };
            // What changes by itself will do so again, if it is given as long.
            let later = if world == step.before {
                None
            } else {
                Some(self.look_after(started.elapsed().min(self.prover.timeout)).await?)
            };
            step.undone = Some(Undone { world, complaint, later });
            if step.fault().is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn session(&self) -> Result<(Session, Operator), belay::Error> {
        let governor = Governor::builder()
            .contracts(self.prover.contracts.clone())
            .policy(Policy::from_yaml(POLICY)?)
            .transport(self.wire.clone())
            // What it seals never leaves memory.
            .sealing_key(SealingKey::from_bytes([1; 32]))
            .build()?;
        Ok((governor.start(Principal::new("prove")?).await?, governor.operator(Principal::new("prover")?)))
    }

    fn called(&self, outcome: Outcome) -> Called {
        let tidy = |said: &str| self.tidy(said);
        match outcome {
            Outcome::Done(done) => done.not_undoable.map_or(Called::Ran, |reason| Called::NoUndo(tidy(&reason))),
            Outcome::Pending(pending) => {
                Called::NotMade(format!("Belay paused it: {}", tidy(&pending.explanation.headline)))
            }
            Outcome::Refused(problem) => Called::NotMade(format!("Belay refused it: {}", tidy(&problem.message))),
            Outcome::Failed(problem) => Called::NotMade(format!("it failed: {}", tidy(&problem.message))),
            Outcome::Unknown(problem) => Called::Unknown(tidy(&problem.message)),
        }
    }

    pub(super) async fn look_after(&mut self, pause: Duration) -> Result<View, String> {
        sleep(pause).await;
        self.look().await
    }

    /// A read's error is part of the view, since it is how many tools say that a thing is not there.
    async fn look(&mut self) -> Result<View, String> {
        let mut view = View::new();
        for (at, read) in self.scene.reads.iter().enumerate() {
            let (shown, blind) = match self.call(&read.call).await? {
                Ok(answer) => match read.filter.apply(map_text(answer, &|text| self.scratch.unfill(&text))) {
                    Some(shown) => (shown, None),
                    None => (json!({ "error": "nothing at `only`" }), Some("its answer has nothing at `only`".into())),
                },
                Err(error) => (
                    read.filter.masked(json!({ "error": self.scratch.unfill(&error.to_string()) })),
                    Some(self.quote(&error)),
                ),
            };
            self.blind[at] = self.blind[at].take().and(blind);
            view.push(shown);
        }
        self.world.clone_from(&view);
        Ok(view)
    }

    /// The outer error is a broken wire, and the inner one a tool that said no.
    async fn call(&self, call: &ToolCall) -> Result<Result<Value, CallError>, String> {
        let request = Request::new(call.tool.as_str(), self.args(call));
        Ok(self.wire.watch(self.wire.call(&request)).await?.map(|reply| reply.result))
    }

    fn args(&self, call: &ToolCall) -> Value {
        map_text(call.args.clone().into(), &|text| self.scratch.fill(&text))
    }

    /// No `redact` has been applied to the answer to a direct call.
    fn quote(&self, error: &CallError) -> String {
        match self.prover.showing() {
            Some(_) => self.tidy(&error.to_string()),
            None => "its error is left out, as a contract has `redact`".into(),
        }
    }

    /// A secret that had been cut in two would not be recognised, so the cut comes last.
    fn tidy(&self, said: &str) -> String {
        brief(&self.prover.redactor.text(&self.scratch.unfill(said)))
    }
}

/// Confirms a call whose contract asks for that, as an agent would.
async fn govern(session: &Session, call: Call) -> Result<Outcome, belay::Error> {
    match session.govern(call.clone()).await? {
        Outcome::Refused(problem) if problem.code == Code::ConfirmationRequired => {
            let plan = session.plan(call.clone()).await?;
            session.govern(call.plan(plan.id)).await
        }
        outcome => Ok(outcome),
    }
}

//! Runs trials on one set of live tools: makes calls through a governor, rewinds them one by one, and reads after each.
//!
//! Reads and set-up calls go straight to the tools. Each trial has a ledger of its own, in memory.

use std::time::Duration;

use belay::{
    Call, CallError, Class, Code, Governor, Operator, Outcome, Policy, Principal, Request, Rewind, SealingKey, Session,
    Transport as _, Value, json,
};
use tokio::time::{Instant, sleep, timeout};

use super::difference::brief;
use super::samples::{Scene, ToolCall};
use super::transport::MonitoredTransport;
use super::trial::{CallStatus, Step, Trial, UndoResult};
use super::view::{View, map_text};
use super::{Lab, Prover, Scratch};

/// A call that is known to have no undo still pauses, and so leaves the world clean.
const POLICY: &str = "defaults: { unknown_effects: allow, anomaly: { enabled: false } }";

pub(super) struct LiveScene<'a> {
    prover: &'a Prover,
    scene: &'a Scene,
    transport: MonitoredTransport,
    /// The world as the last reads showed it.
    pub(super) world: View,
    /// For each read, its latest error if it has never succeeded, and `None` once it has.
    pub(super) read_errors: Vec<Option<String>>,
    scratch: Scratch,
}

impl<'a> LiveScene<'a> {
    /// Starts the tools and makes the set-up calls. If the scene was set up before (`again`), a refused set-up call is
    /// no error, because the tools may have kept their state.
    pub(super) async fn open(
        prover: &'a Prover,
        scene: &'a Scene,
        lab: &mut dyn Lab,
        again: bool,
    ) -> Result<Self, String> {
        let scratch = Scratch::new(scene, prover.timeout).await?;
        let opened = timeout(prover.timeout, lab.open(&scratch)).await;
        let transport = match opened {
            Ok(Ok(transports)) => MonitoredTransport::new(transports, prover.timeout).await,
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("the server did not start within {:?}", prover.timeout)),
        };
        let transport = match transport {
            Ok(transport) => transport,
            Err(cause) => {
                lab.close().await;
                return Err(scratch.unfill(&cause));
            }
        };
        let read_errors = vec![Some(String::new()); scene.reads.len()];
        let mut live = Self { prover, scene, transport, world: View::new(), read_errors, scratch };
        if let Err(cause) = live.set_up(again).await {
            lab.close().await;
            return Err(live.scratch.unfill(&cause));
        }
        Ok(live)
    }

    async fn set_up(&mut self, again: bool) -> Result<(), String> {
        for (at, call) in self.scene.setup.iter().enumerate() {
            if let Err(error) = self.call(call).await?
                && !again
            {
                return Err(format!("set-up call {}, `{}`, failed: {}", at + 1, call.tool, self.quote(&error)));
            }
        }
        self.read_world().await.map(drop)
    }

    /// Makes the calls of a sequence, and rewinds them one by one. It stops at the first step that goes wrong.
    pub(super) async fn trial(&mut self, sequence: &[usize]) -> Trial {
        let mut trial = Trial::default();
        let mut at = 0;
        if let Err(cause) = self.probe(sequence, &mut trial.steps, &mut at).await {
            trial.broke = Some((at, self.redact_and_shorten(&cause)));
        }
        trial
    }

    async fn probe(&mut self, sequence: &[usize], steps: &mut Vec<Step>, at: &mut usize) -> Result<(), String> {
        let (session, operator) = self.session().await.map_err(|error| error.to_string())?;
        let mut made = Vec::new();
        for &sample in sequence {
            *at = steps.len();
            let before = self.world.clone();
            let started = Instant::now();
            let call = &self.scene.samples[sample].call;
            let governed = govern(&session, Call::new(&call.tool, self.args(call)));
            let outcome = self.transport.watch(governed).await?.map_err(|error| error.to_string())?;
            made.push((outcome.step(), started));
            let step = Step { before, called: self.called(outcome), after: self.read_world().await?, undone: None };
            let is_over = step.fault().is_some();
            steps.push(step);
            if is_over {
                return Ok(());
            }
        }
        for (position, (step, (number, started))) in steps.iter_mut().zip(made).enumerate().rev() {
            *at = position;
            let rewind = operator.rewind(session.id(), Rewind::to_step(number.saturating_sub(1)));
            let report = self.transport.watch(rewind).await?.map_err(|error| error.to_string())?;
            let own = report.steps.iter().find(|own| own.step == number);
            let rewind_problem = own.filter(|own| own.class != Class::Compensated);
            let rewind_problem =
                rewind_problem.map(|own| format!("{}: {}", own.class, self.redact_and_shorten(&own.detail)));
            // With no undo to make, the last reads still stand.
            let world = if own.is_some() { self.read_world().await? } else { self.world.clone() };
            // The difference may come from something that changes by itself, such as a clock. To find out, wait as
            // long again and read once more.
            let later = if world == step.before {
                None
            } else {
                Some(self.read_world_after(started.elapsed().min(self.prover.timeout)).await?)
            };
            step.undone = Some(UndoResult { world, rewind_problem, later });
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
            .transport(self.transport.clone())
            // A fixed key is safe, because this ledger never leaves memory.
            .sealing_key(SealingKey::from_bytes([1; 32]))
            .build()?;
        Ok((governor.start(Principal::new("prove")?).await?, governor.operator(Principal::new("prover")?)))
    }

    fn called(&self, outcome: Outcome) -> CallStatus {
        let redact_and_shorten = |said: &str| self.redact_and_shorten(said);
        match outcome {
            Outcome::Done(done) => {
                done.not_undoable.map_or(CallStatus::Ran, |reason| CallStatus::NoUndo(redact_and_shorten(&reason)))
            }
            Outcome::Pending(pending) => {
                CallStatus::NotMade(format!("Belay paused it: {}", redact_and_shorten(&pending.explanation.headline)))
            }
            Outcome::Refused(problem) => {
                CallStatus::NotMade(format!("Belay refused it: {}", redact_and_shorten(&problem.message)))
            }
            Outcome::Failed(problem) => {
                CallStatus::NotMade(format!("it failed: {}", redact_and_shorten(&problem.message)))
            }
            Outcome::Unknown(problem) => CallStatus::Unknown(redact_and_shorten(&problem.message)),
        }
    }

    pub(super) async fn read_world_after(&mut self, pause: Duration) -> Result<View, String> {
        sleep(pause).await;
        self.read_world().await
    }

    /// A read's error is part of the view, since it is how many tools say that a thing is not there.
    async fn read_world(&mut self) -> Result<View, String> {
        let mut view = View::new();
        for (at, read) in self.scene.reads.iter().enumerate() {
            let (shown, error) = match self.call(&read.call).await? {
                Ok(answer) => match read.filter.apply(map_text(answer, &|text| self.scratch.unfill(&text))) {
                    Some(shown) => (shown, None),
                    None => (json!({ "error": "nothing at `only`" }), Some("its answer has nothing at `only`".into())),
                },
                Err(error) => (
                    read.filter.masked(json!({ "error": self.scratch.unfill(&error.to_string()) })),
                    Some(self.quote(&error)),
                ),
            };
            if self.read_errors[at].is_some() {
                self.read_errors[at] = error;
            }
            view.push(shown);
        }
        self.world.clone_from(&view);
        Ok(view)
    }

    /// Calls a tool directly. The outer error means that the transport broke, and the inner that the tool refused.
    async fn call(&self, call: &ToolCall) -> Result<Result<Value, CallError>, String> {
        let request = Request::new(call.tool.as_str(), self.args(call));
        Ok(self.transport.watch(self.transport.call(&request)).await?.map(|reply| reply.result))
    }

    fn args(&self, call: &ToolCall) -> Value {
        map_text(call.args.clone().into(), &|text| self.scratch.fill(&text))
    }

    /// Quotes the error of a direct call. It bypassed the governor, so no contract's `redact` applied to it.
    fn quote(&self, error: &CallError) -> String {
        match self.prover.value_redactor() {
            Some(_) => self.redact_and_shorten(&error.to_string()),
            None => "its error is left out, as a contract has `redact`".into(),
        }
    }

    /// Redacts a message and then shortens it. In the other order, a secret that was cut in two would be missed.
    fn redact_and_shorten(&self, said: &str) -> String {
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

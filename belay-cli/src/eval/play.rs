//! Plays one scenario, step by step, on a ledger, a service and an upstream of its own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use belay_http::Auth;
use futures_util::future::try_join_all;

use super::client::{Client, Envelope};
use super::service::{Environment, RunningService};
use super::suite::{Interruption, Race, Scenario, Step};
use super::upstream::{Counts, MockUpstream};
use crate::scratch::folder_in;

const SCENARIO_TIMEOUT: Duration = Duration::from_secs(60);

/// The error says how the scenario went wrong.
type StepResult<T> = Result<T, String>;

pub(super) struct Observed {
    pub(super) last: StepResult<LastStep>,
    pub(super) dispatches: usize,
}

pub(super) struct LastStep {
    pub(super) answer: Envelope,
    /// What the upstream received during that step.
    pub(super) received: Counts,
}

struct Runner<'a> {
    environment: &'a Environment<'a>,
    client: Client,
    service: Option<RunningService>,
}

/// Plays a scenario. An `Err` means that it could not be set up; a scenario that fails is reported in [`Observed`].
pub(super) async fn play(scenario: &Scenario) -> crate::result::Result<Observed> {
    let folder = folder_in(&std::env::temp_dir())?;
    let key = belay::create_signing_key(folder.path().join("token.key"))?;
    let upstream = MockUpstream::start(scenario)?;
    let auth = Auth::development(&key);
    let environment =
        Environment { scenario, upstream, folder: folder.path(), auth, seconds_ahead: Default::default() };
    let runner =
        Runner { environment: &environment, client: Client::new(&key)?, service: Some(environment.start().await?) };
    let last = tokio::time::timeout(SCENARIO_TIMEOUT, runner.play(&scenario.steps)).await;
    let last = last.unwrap_or_else(|_| Err(format!("it did not end within {SCENARIO_TIMEOUT:?}")));
    Ok(Observed { last, dispatches: environment.upstream.dispatches() })
}

impl Runner<'_> {
    async fn play(mut self, steps: &[Step]) -> StepResult<LastStep> {
        for (step, number) in steps.iter().zip(1..) {
            let before = self.environment.upstream.received();
            let with_context = |cause| format!("step {number}: {cause}");
            let Some(answer) = self.step(step).await.map_err(with_context)? else { continue };
            if number == steps.len() {
                let mut received = self.environment.upstream.received();
                received.requests -= before.requests;
                received.delayed -= before.delayed;
                return Ok(LastStep { answer, received });
            }
            if answer.error() != step.error.as_deref() {
                let expected = step.error.as_deref().unwrap_or("success");
                return Err(with_context(format!("expected {expected}, saw {}", answer.outcome())));
            }
            if answer.0["preview"].is_object() {
                self.client.preview = answer.0;
            }
        }
        Err("its last step has no answer".into())
    }

    /// A step that is interrupted has no answer.
    async fn step(&mut self, step: &Step) -> StepResult<Option<Envelope>> {
        self.environment.seconds_ahead.fetch_add(step.after_seconds.into(), Ordering::Relaxed);
        let service = match self.service.take() {
            Some(service) => service,
            None => {
                self.environment.start().await.map_err(|error| format!("the service did not start again: {error}"))?
            }
        };
        let address = self.service.insert(service).address;
        match (&step.race, step.then) {
            (Some(race), _) => self.race(address, step, race).await.map(Some),
            (None, Some(interruption)) => self.interrupt(address, step, interruption).await.map(|()| None),
            (None, None) => self.client.send(address, step, 0).await.map(Some),
        }
    }

    /// Returns the answer of the one client that did not lose.
    async fn race(&self, address: SocketAddr, step: &Step, Race { clients, losers }: &Race) -> StepResult<Envelope> {
        let mut answers = try_join_all((0..*clients).map(|number| self.client.send(address, step, number))).await?;
        let mut tally = BTreeMap::<_, usize>::new();
        for answer in &answers {
            *tally.entry(answer.outcome().to_owned()).or_default() += 1;
        }
        answers.retain(|answer| !losers.iter().any(|outcome| outcome == answer.outcome()));
        answers.pop().filter(|_| answers.is_empty()).ok_or_else(|| format!("expected one winner, saw {tally:?}"))
    }

    async fn interrupt(&mut self, address: SocketAddr, step: &Step, interruption: Interruption) -> StepResult<()> {
        let upstream = &self.environment.upstream;
        let mut call = Box::pin(self.client.send(address, step, 0));
        let requests = upstream.received().requests;
        tokio::select! {
            biased;
            () = upstream.until(|now| now.requests > requests) => {}
            answer = &mut call => return Err(format!("expected to interrupt it, saw {}", answer?.outcome())),
        }
        let ended = upstream.received().connections_ended;
        match interruption {
            Interruption::Crash => self.service = None,
            Interruption::HangUp => drop(call),
        }
        upstream.until(|now| now.connections_ended > ended).await;
        Ok(())
    }
}

//! Plays one scenario, step by step, on a ledger, a service and an upstream of its own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use belay_http::Auth;
use futures_util::future::try_join_all;

use super::client::{Answer, Client};
use super::service::{Service, Site};
use super::suite::{Interruption, Race, Scenario, Step};
use super::upstream::{Counts, Upstream};
use crate::scratch::folder_in;

const PATIENCE: Duration = Duration::from_secs(60);

/// The error says how the scenario went wrong.
type Played<T> = Result<T, String>;

pub(super) struct Seen {
    pub(super) last: Played<Last>,
    pub(super) dispatches: usize,
}

pub(super) struct Last {
    pub(super) answer: Answer,
    /// What the upstream received during that step.
    pub(super) received: Counts,
}

struct Stage<'a> {
    site: &'a Site<'a>,
    client: Client,
    service: Option<Service>,
}

/// An error is one of the surroundings, and says nothing of the scenario.
pub(super) async fn play(scenario: &Scenario) -> crate::Result<Seen> {
    let folder = folder_in(&std::env::temp_dir())?;
    let key = belay::create_signing_key(folder.path().join("token.key"))?;
    let (upstream, auth) = (Upstream::start(scenario)?, Auth::development(&key));
    let site = Site { scenario, upstream, folder: folder.path(), auth, seconds_ahead: Default::default() };
    let stage = Stage { site: &site, client: Client::new(&key)?, service: Some(site.start().await?) };
    let last = tokio::time::timeout(PATIENCE, stage.play(&scenario.steps)).await;
    let last = last.unwrap_or_else(|_| Err(format!("it did not end within {PATIENCE:?}")));
    Ok(Seen { last, dispatches: site.upstream.dispatches() })
}

impl Stage<'_> {
    async fn play(mut self, steps: &[Step]) -> Played<Last> {
        for (step, number) in steps.iter().zip(1..) {
            let (before, blame) = (self.site.upstream.received(), |flaw| format!("step {number}: {flaw}"));
            let Some(answer) = self.step(step).await.map_err(blame)? else { continue };
            if number == steps.len() {
                let mut received = self.site.upstream.received();
                received.requests -= before.requests;
                received.delayed -= before.delayed;
                return Ok(Last { answer, received });
            }
            if answer.error() != step.error.as_deref() {
                let expected = step.error.as_deref().unwrap_or("success");
                return Err(blame(format!("expected {expected}, saw {}", answer.word())));
            }
            if answer.0["preview"].is_object() {
                self.client.preview = answer.0;
            }
        }
        Err("its last step has no answer".into())
    }

    /// A step that is interrupted has no answer.
    async fn step(&mut self, step: &Step) -> Played<Option<Answer>> {
        self.site.seconds_ahead.fetch_add(step.after_seconds.into(), Ordering::Relaxed);
        let service = match self.service.take() {
            Some(service) => service,
            None => self.site.start().await.map_err(|error| format!("the service did not start again: {error}"))?,
        };
        let address = self.service.insert(service).address;
        match (&step.race, step.then) {
            (Some(race), _) => self.race(address, step, race).await.map(Some),
            (None, Some(interruption)) => self.interrupt(address, step, interruption).await.map(|()| None),
            (None, None) => self.client.send(address, step, 0).await.map(Some),
        }
    }

    /// Returns the answer of the one client that did not lose.
    async fn race(&self, address: SocketAddr, step: &Step, Race { clients, losers }: &Race) -> Played<Answer> {
        let mut answers = try_join_all((0..*clients).map(|number| self.client.send(address, step, number))).await?;
        let mut tally = BTreeMap::<_, usize>::new();
        answers.iter().for_each(|answer| *tally.entry(answer.word().to_owned()).or_default() += 1);
        answers.retain(|answer| !losers.iter().any(|word| word == answer.word()));
        answers.pop().filter(|_| answers.is_empty()).ok_or_else(|| format!("expected one winner, saw {tally:?}"))
    }

    async fn interrupt(&mut self, address: SocketAddr, step: &Step, interruption: Interruption) -> Played<()> {
        let (upstream, mut call) = (&self.site.upstream, Box::pin(self.client.send(address, step, 0)));
        let requests = upstream.received().requests;
        tokio::select! {
            biased;
            () = upstream.until(|now| now.requests > requests) => {}
            answer = &mut call => return Err(format!("expected to interrupt it, saw {}", answer?.word())),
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

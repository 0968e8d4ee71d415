//! Keeps one connection for each identity, and opens others where a check needs a session of its own.
//!
//! Some stdio servers cannot run twice, because they lock a file or bind a port. If one starts only
//! after its other copies have ended, a single copy is kept from then on.

use std::collections::HashMap;

use belay_rmcp_adapter::probe::{Failure, Probe};
use futures_util::future::join_all;

use super::Reach;

const IDLE_MAX: usize = 16;
/// How many connections are opened side by side ahead of their use.
const WARMING_MAX: usize = 4;

/// A connection as one identity, or the reason why there is none.
pub(crate) struct Line {
    pub(crate) identity: String,
    pub(crate) probe: Result<Probe, Failure>,
}

impl Line {
    pub(crate) async fn close(self) {
        if let Ok(probe) = self.probe {
            probe.close().await;
        }
    }
}

pub(crate) struct Pool<'a> {
    pub(crate) reach: Reach<'a>,
    idle: Vec<Line>,
    /// Used up, and kept open only so that their servers can finish what they began.
    parked: Vec<Line>,
    /// Identities that could not connect. They are not waited for again.
    hopeless: HashMap<String, Failure>,
    runs_alone: bool,
    /// How many connections have been asked for.
    pub(crate) openings: usize,
}

impl<'a> Pool<'a> {
    pub(crate) fn new(reach: Reach<'a>) -> Self {
        Self { reach, idle: Vec::new(), parked: Vec::new(), hopeless: HashMap::new(), runs_alone: false, openings: 0 }
    }

    /// Connects as the first identities side by side, since starting a server is most of a run.
    pub(crate) async fn warm(&mut self) {
        let names: Vec<_> = self.reach.contract.identities.keys().take(IDLE_MAX).collect();
        for batch in names.chunks(WARMING_MAX) {
            self.openings += batch.len();
            let lines = join_all(batch.iter().map(|name| self.reach.open(name, None))).await;
            let (open, failed): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.probe.is_ok());
            self.idle.extend(open);
            if !self.may_be_crowded() {
                failed.iter().for_each(|line| self.remember(line));
            }
        }
    }

    /// Lends an identity's own connection, until it is [`put`](Self::put) back.
    pub(crate) async fn take(&mut self, identity: &str) -> Line {
        if let Some(at) = self.idle.iter().position(|line| line.identity == identity) {
            let line = self.idle.remove(at);
            if line.probe.as_ref().is_ok_and(Probe::is_open) {
                return line;
            }
            line.close().await;
        }
        self.fresh(identity, None).await
    }

    pub(crate) async fn put(&mut self, line: Line) {
        if line.probe.is_ok() && self.idle.len() < IDLE_MAX { self.idle.push(line) } else { line.close().await }
    }

    /// Opens a connection that nothing has used.
    pub(crate) async fn fresh(&mut self, identity: &str, session: Option<&str>) -> Line {
        if let Some(failure) = self.hopeless.get(identity) {
            return Line { identity: identity.into(), probe: Err(failure.clone()) };
        }
        if self.runs_alone {
            self.close().await;
        }
        self.openings += 1;
        let mut line = self.reach.open(identity, session).await;
        if matches!(line.probe, Err(Failure::NotSent(_) | Failure::TimedOut(_))) && self.may_be_crowded() {
            self.close().await;
            line = self.reach.open(identity, session).await;
            self.runs_alone = line.probe.is_ok();
        }
        self.remember(&line);
        line
    }

    /// Opens several fresh connections side by side.
    pub(crate) async fn several(&mut self, identity: &str, count: usize) -> Vec<Line> {
        if self.hopeless.contains_key(identity) {
            return vec![self.fresh(identity, None).await];
        }
        if self.runs_alone {
            self.close().await;
        }
        self.openings += count;
        let mut lines = Vec::new();
        while lines.len() < count {
            let batch = WARMING_MAX.min(count - lines.len());
            lines.extend(join_all((0..batch).map(|_| self.reach.open(identity, None))).await);
        }
        lines
    }

    /// Keeps connections open without lending them again, in place of those that were kept before.
    pub(crate) async fn park(&mut self, lines: Vec<Line>) {
        join_all(std::mem::replace(&mut self.parked, lines).into_iter().map(Line::close)).await;
    }

    /// Ends the idle connections, and every process behind them.
    pub(crate) async fn close(&mut self) {
        join_all(self.idle.drain(..).chain(self.parked.drain(..)).map(Line::close)).await;
    }

    fn may_be_crowded(&self) -> bool {
        self.reach.is_process() && !self.idle.is_empty()
    }

    fn remember(&mut self, line: &Line) {
        if let Err(failure @ (Failure::NotSent(_) | Failure::TimedOut(_))) = &line.probe {
            self.hopeless.insert(line.identity.clone(), failure.clone());
        }
    }
}

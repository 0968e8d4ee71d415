//! Keeps one connection for each identity, and opens others where a check needs a session of its own.
//!
//! Starting servers is most of a run over stdio. So whenever one is started, idle cores start those
//! that later checks have ordered.
//!
//! Some servers cannot run twice, because they lock a file or bind a port. If one starts only after
//! its other copies have ended, a single copy is kept from then on.

use std::collections::{HashMap, VecDeque};

use belay_rmcp_adapter::probe::{Failure, Probe};
use futures_util::future::{join, join_all};

use super::Reach;

/// The most connections that are kept for identities, and again ahead of their use.
const KEPT_MAX: usize = 16;
/// How many connections are opened side by side.
const BATCH_MAX: usize = 4;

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
    /// For whom an unused connection will be wanted, soonest first.
    orders: VecDeque<&'a str>,
    spares: Vec<Line>,
    /// Used up, and kept open only so that their servers can finish what they began.
    parked: Vec<Line>,
    /// Identities that could not connect. They are not waited for again.
    hopeless: HashMap<String, Failure>,
    runs_alone: bool,
    /// How many times connections have been opened.
    pub(crate) openings: usize,
}

impl<'a> Pool<'a> {
    pub(crate) fn new(reach: Reach<'a>) -> Self {
        let (idle, orders, spares, parked, hopeless) = Default::default();
        Self { reach, idle, orders, spares, parked, hopeless, runs_alone: false, openings: 0 }
    }

    /// Says for whom [`unused`](Self::unused) will be asked, in that order.
    pub(crate) fn order(&mut self, identities: Vec<&'a str>) {
        if self.reach.is_process() {
            self.orders = identities.into_iter().take(KEPT_MAX).collect();
        }
    }

    /// Connects as the first identities, side by side.
    pub(crate) async fn warm(&mut self) {
        let names: Vec<_> = self.reach.contract.identities.keys().take(KEPT_MAX).map(String::as_str).collect();
        for batch in names.chunks(BATCH_MAX) {
            let (open, failed): (Vec<_>, Vec<_>) =
                self.open(batch, None).await.into_iter().partition(|it| it.probe.is_ok());
            self.idle.extend(open);
            if !self.may_be_crowded() {
                failed.iter().for_each(|line| self.remember(line));
            }
        }
    }

    /// Lends an identity's own connection, until it is [`put`](Self::put) back.
    pub(crate) async fn take(&mut self, identity: &str) -> Line {
        match pick(&mut self.idle, identity).await {
            Some(line) => line,
            None => self.fresh(identity, None).await,
        }
    }

    pub(crate) async fn put(&mut self, line: Line) {
        if line.probe.is_ok() && self.idle.len() < KEPT_MAX { self.idle.push(line) } else { line.close().await }
    }

    /// Returns a connection that nothing has used. Its server may have started a while ago.
    pub(crate) async fn unused(&mut self, identity: &str, session: Option<&str>) -> Line {
        match self.spare(identity).await {
            Some(line) => line,
            None => self.fresh(identity, session).await,
        }
    }

    /// Returns several of those, and at least one.
    pub(crate) async fn several(&mut self, identity: &str, count: usize) -> Vec<Line> {
        if self.hopeless.contains_key(identity) || self.runs_alone {
            return vec![self.fresh(identity, None).await];
        }
        let mut lines = Vec::new();
        for _ in 0..count {
            lines.extend(self.spare(identity).await);
        }
        for batch in vec![identity; count - lines.len()].chunks(BATCH_MAX) {
            lines.extend(self.open(batch, None).await);
        }
        lines
    }

    /// Opens a connection now, so that its server starts from all that has happened.
    pub(crate) async fn fresh(&mut self, identity: &str, session: Option<&str>) -> Line {
        if let Some(failure) = self.hopeless.get(identity) {
            return Line { identity: identity.into(), probe: Err(failure.clone()) };
        }
        if self.runs_alone {
            self.close().await;
        }
        let mut line = self.open(&[identity], session).await.remove(0);
        if matches!(line.probe, Err(Failure::NotSent(_) | Failure::TimedOut(_))) && self.may_be_crowded() {
            self.close().await;
            line = self.reach.open(identity, session).await;
            self.runs_alone = line.probe.is_ok();
        }
        self.remember(&line);
        line
    }

    /// Keeps connections open without lending them again, in place of those that were kept before.
    pub(crate) async fn park(&mut self, lines: Vec<Line>) {
        join_all(std::mem::replace(&mut self.parked, lines).into_iter().map(Line::close)).await;
    }

    /// Ends the connections that are not lent, and every process behind them.
    pub(crate) async fn close(&mut self) {
        self.orders.clear();
        join_all(self.idle.drain(..).chain(self.spares.drain(..)).chain(self.parked.drain(..)).map(Line::close)).await;
    }

    /// Opens one connection for each name, and spares on the cores that those leave idle.
    async fn open(&mut self, names: &[&str], session: Option<&str>) -> Vec<Line> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = self.orders.len().min(names.len().next_multiple_of(cores) - names.len());
        let ordered: Vec<_> = self.orders.drain(..count).filter(|name| !self.hopeless.contains_key(*name)).collect();
        let wanted = join_all(names.iter().map(|name| self.reach.open(name, session)));
        let (lines, spares) = join(wanted, join_all(ordered.iter().map(|name| self.reach.open(name, None)))).await;
        self.spares.extend(spares.into_iter().filter(|line| line.probe.is_ok()));
        self.openings += 1;
        lines
    }

    async fn spare(&mut self, identity: &str) -> Option<Line> {
        let line = pick(&mut self.spares, identity).await;
        if let Some(at) = self.orders.iter().position(|name| *name == identity).filter(|_| line.is_none()) {
            self.orders.remove(at);
        }
        line
    }

    fn may_be_crowded(&self) -> bool {
        self.reach.is_process() && self.idle.len() + self.spares.len() + self.parked.len() > 0
    }

    fn remember(&mut self, line: &Line) {
        if let Err(failure @ (Failure::NotSent(_) | Failure::TimedOut(_))) = &line.probe {
            self.hopeless.insert(line.identity.clone(), failure.clone());
        }
    }
}

/// Takes out an identity's connection, unless it has ended meanwhile.
async fn pick(lines: &mut Vec<Line>, identity: &str) -> Option<Line> {
    let line = lines.remove(lines.iter().position(|line| line.identity == identity)?);
    if line.probe.as_ref().is_ok_and(Probe::is_open) {
        return Some(line);
    }
    line.close().await;
    None
}

//! Keeps one connection for each identity, and opens others where a check needs a session of its own.
//!
//! Starting servers takes most of a run over stdio. So whenever a server is started, idle cores start the servers
//! that later checks will need.
//!
//! Some servers cannot run twice, because they lock a file or bind a port. If one starts only after
//! its other copies have ended, a single copy is kept from then on.

use std::collections::{HashMap, VecDeque};

use belay_rmcp_adapter::probe::{Failure, Probe};
use futures_util::future::{join, join_all};

use super::Connector;

/// The most idle connections that are kept, and also the most that are opened ahead of their use.
const KEPT_MAX: usize = 16;
/// How many connections are opened side by side.
const BATCH_MAX: usize = 4;

/// A connection as one identity, or the reason why there is none.
pub(crate) struct Connection {
    pub(crate) identity: String,
    pub(crate) probe: Result<Probe, Failure>,
}

impl Connection {
    pub(crate) async fn close(self) {
        if let Ok(probe) = self.probe {
            probe.close().await;
        }
    }
}

pub(crate) struct Pool<'a> {
    pub(crate) connector: Connector<'a>,
    idle: Vec<Connection>,
    /// The identities that will need an unused connection, soonest first.
    upcoming: VecDeque<&'a str>,
    /// Opened ahead of their use.
    spares: Vec<Connection>,
    /// Used up, and kept open only so that their servers can finish what they began.
    parked: Vec<Connection>,
    /// Identities that could not connect. They are not waited for again.
    failed_identities: HashMap<String, Failure>,
    /// The server cannot run twice, so other connections are closed before one is opened.
    runs_alone: bool,
    /// How many times connections have been opened.
    pub(crate) openings: usize,
}

impl<'a> Pool<'a> {
    pub(crate) fn new(connector: Connector<'a>) -> Self {
        Self {
            connector,
            idle: Vec::new(),
            upcoming: VecDeque::new(),
            spares: Vec::new(),
            parked: Vec::new(),
            failed_identities: HashMap::new(),
            runs_alone: false,
            openings: 0,
        }
    }

    /// Lists the identities that [`unused`](Self::unused) will be called for, in order.
    pub(crate) fn expect_unused(&mut self, identities: Vec<&'a str>) {
        if self.connector.is_process() {
            self.upcoming = identities.into_iter().take(KEPT_MAX).collect();
        }
    }

    /// Connects as the first identities, side by side.
    pub(crate) async fn warm(&mut self) {
        let names: Vec<_> = self.connector.contract.identities.keys().take(KEPT_MAX).map(String::as_str).collect();
        for batch in names.chunks(BATCH_MAX) {
            let (open, failed): (Vec<_>, Vec<_>) =
                self.open(batch, None).await.into_iter().partition(|connection| connection.probe.is_ok());
            self.idle.extend(open);
            if !self.has_other_processes() {
                for connection in &failed {
                    self.remember_failure(connection);
                }
            }
        }
    }

    /// Lends an identity's own connection, until it is [`put`](Self::put) back.
    pub(crate) async fn take(&mut self, identity: &str) -> Connection {
        match pick(&mut self.idle, identity).await {
            Some(connection) => connection,
            None => self.fresh(identity, None).await,
        }
    }

    pub(crate) async fn put(&mut self, connection: Connection) {
        if connection.probe.is_ok() && self.idle.len() < KEPT_MAX {
            self.idle.push(connection)
        } else {
            connection.close().await
        }
    }

    /// Returns a connection that nothing has used. Its server may have started a while ago.
    pub(crate) async fn unused(&mut self, identity: &str, session: Option<&str>) -> Connection {
        match self.spare(identity).await {
            Some(connection) => connection,
            None => self.fresh(identity, session).await,
        }
    }

    /// Returns `count` unused connections, or just one if the identity cannot connect or the server cannot run twice.
    pub(crate) async fn several(&mut self, identity: &str, count: usize) -> Vec<Connection> {
        if self.failed_identities.contains_key(identity) || self.runs_alone {
            return vec![self.fresh(identity, None).await];
        }
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.extend(self.spare(identity).await);
        }
        for batch in vec![identity; count - connections.len()].chunks(BATCH_MAX) {
            connections.extend(self.open(batch, None).await);
        }
        connections
    }

    /// Opens a connection now, so that a server that is started for it sees the effects of all earlier calls.
    pub(crate) async fn fresh(&mut self, identity: &str, session: Option<&str>) -> Connection {
        if let Some(failure) = self.failed_identities.get(identity) {
            return Connection { identity: identity.into(), probe: Err(failure.clone()) };
        }
        if self.runs_alone {
            self.close().await;
        }
        let mut connection = self.open(&[identity], session).await.remove(0);
        if matches!(connection.probe, Err(Failure::NotSent(_) | Failure::TimedOut(_))) && self.has_other_processes() {
            self.close().await;
            connection = self.connector.open(identity, session).await;
            self.runs_alone = connection.probe.is_ok();
        }
        self.remember_failure(&connection);
        connection
    }

    /// Keeps connections open without lending them again, in place of those that were kept before.
    pub(crate) async fn park(&mut self, connections: Vec<Connection>) {
        join_all(std::mem::replace(&mut self.parked, connections).into_iter().map(Connection::close)).await;
    }

    /// Ends the connections that are not lent, and every process behind them.
    pub(crate) async fn close(&mut self) {
        self.upcoming.clear();
        join_all(self.idle.drain(..).chain(self.spares.drain(..)).chain(self.parked.drain(..)).map(Connection::close))
            .await;
    }

    /// Opens one connection for each name, and spares on the cores that those leave idle.
    async fn open(&mut self, names: &[&str], session: Option<&str>) -> Vec<Connection> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = self.upcoming.len().min(names.len().next_multiple_of(cores) - names.len());
        let ahead: Vec<_> =
            self.upcoming.drain(..count).filter(|name| !self.failed_identities.contains_key(*name)).collect();
        let wanted = join_all(names.iter().map(|name| self.connector.open(name, session)));
        let (connections, spares) =
            join(wanted, join_all(ahead.iter().map(|name| self.connector.open(name, None)))).await;
        self.spares.extend(spares.into_iter().filter(|connection| connection.probe.is_ok()));
        self.openings += 1;
        connections
    }

    async fn spare(&mut self, identity: &str) -> Option<Connection> {
        let connection = pick(&mut self.spares, identity).await;
        if let Some(at) = self.upcoming.iter().position(|name| *name == identity).filter(|_| connection.is_none()) {
            self.upcoming.remove(at);
        }
        connection
    }

    /// Says whether other processes of the server are running, which may be why a new one fails to start.
    fn has_other_processes(&self) -> bool {
        self.connector.is_process() && self.idle.len() + self.spares.len() + self.parked.len() > 0
    }

    fn remember_failure(&mut self, connection: &Connection) {
        if let Err(failure @ (Failure::NotSent(_) | Failure::TimedOut(_))) = &connection.probe {
            self.failed_identities.insert(connection.identity.clone(), failure.clone());
        }
    }
}

/// Takes out an identity's connection, unless it has ended meanwhile.
async fn pick(connections: &mut Vec<Connection>, identity: &str) -> Option<Connection> {
    let connection = connections.remove(connections.iter().position(|connection| connection.identity == identity)?);
    if connection.probe.as_ref().is_ok_and(Probe::is_open) {
        return Some(connection);
    }
    connection.close().await;
    None
}

//! The running servers of a wrap file.
//!
//! The server in `upstream` is waited for. Those in `servers` start in the background, so that one which is slow or
//! down holds up only its own tools.

use belay::{CallError, Error, Reply, Request, ToolInfo, Transport};
use belay_rmcp_adapter::Upstream;
use futures_util::future::join_all;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::result::Result;
use crate::wrapped::Wrapped;

#[derive(Default)]
pub(crate) struct Upstreams {
    pub(crate) unnamed: Option<Upstream>,
    /// An error is a flaw in the server's settings, such as a variable that is not set.
    named: Vec<(String, Result<Upstream>)>,
    /// Each warns if its server does not start.
    watchers: JoinSet<()>,
}

impl Config {
    /// Starts all servers. It fails only if the one in `upstream` does not start.
    pub(crate) async fn connect(&self) -> Result<Upstreams> {
        let (upstreams, failure) = self.connect_what_starts().await;
        let Some(failure) = failure else { return Ok(upstreams) };
        upstreams.close().await;
        Err(failure)
    }

    /// Like [`Config::connect`], for work that can go on without the server in `upstream`. That one's error is returned
    /// beside the others.
    pub(crate) async fn connect_what_starts(&self) -> (Upstreams, Option<Error>) {
        let mut upstreams = Upstreams::default();
        for (name, server) in self.named() {
            upstreams.start(name, server);
        }
        if !self.has_upstream() {
            return (upstreams, None);
        }
        let connected = async { self.unnamed().upstream_builder()?.connect().await }.await;
        upstreams.unnamed = connected.as_ref().ok().cloned();
        (upstreams, connected.err())
    }
}

impl Upstreams {
    fn start(&mut self, name: &str, server: Wrapped<'_>) {
        let started =
            server.check_folders().and_then(|()| server.files()).and_then(|_| server.upstream_builder()?.start());
        let warning = format!("the tools of `{name}` are not available");
        let warn = move |error: &Error| tracing::warn!(target: "belay", "{warning}: {error}");
        match started.clone() {
            Ok(upstream) => drop(self.watchers.spawn(async move { drop(upstream.started().await.inspect_err(warn)) })),
            Err(error) => warn(&error),
        }
        self.named.push((name.to_owned(), started));
    }

    /// Returns `None` for a server that was not asked to start.
    pub(crate) fn get(&self, name: &str) -> Option<&Result<Upstream>> {
        self.named.iter().find(|(known, _)| known == name).map(|(_, started)| started)
    }

    /// Lists the named servers whose settings are usable, whether or not they are up.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        self.named.iter().filter_map(|(name, started)| Some((name.as_str(), started.as_ref().ok()?)))
    }

    /// Waits until each named server has started or failed to.
    pub(crate) async fn wait(&mut self) {
        while self.watchers.join_next().await.is_some() {}
    }

    pub(crate) async fn close(mut self) {
        // A server that is closed while it starts has not failed.
        self.watchers.abort_all();
        join_all(self.named().map(|(_, upstream)| upstream).chain(&self.unnamed).map(Upstream::close)).await;
    }
}

/// Stands in for a server whose settings are unusable, so that a call to it gets the cause.
pub(crate) struct Unusable(pub(crate) Error);

#[belay::async_trait]
impl Transport for Unusable {
    async fn tools(&self) -> std::result::Result<Vec<ToolInfo>, CallError> {
        Err(CallError::not_sent(&self.0))
    }

    async fn call(&self, _: &Request) -> std::result::Result<Reply, CallError> {
        Err(CallError::not_sent(&self.0))
    }
}

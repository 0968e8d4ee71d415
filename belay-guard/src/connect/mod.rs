//! Connects to the target of a contract as one of its identities, and to nothing that the contract forbids.

mod http;
mod launch;
mod lock;
mod pool;

use belay_rmcp_adapter::probe::{Failure, Place, Probe};
use tokio_util::sync::CancellationToken;

use self::http::HttpTarget;
pub(crate) use self::http::observer_client;
use self::launch::Launch;
pub(crate) use self::lock::Locks;
pub(crate) use self::pool::{Connection, Pool};
use crate::contract::{Contract, Observer, TransportKind};
use crate::error::{Result, bad_contract};

/// Opens connections to a target, which has been checked against its contract's allowlists.
pub(crate) struct Connector<'a> {
    contract: &'a Contract,
    route: Route,
    /// Ends whatever waits on the target.
    pub(crate) stop: CancellationToken,
}

enum Route {
    Launch(Launch),
    HttpTarget(HttpTarget),
}

impl<'a> Connector<'a> {
    /// Checks the target and the observers' URLs, and connects to nothing.
    pub(crate) fn new(contract: &'a Contract) -> Result<Self> {
        let blame = |place: &[&str], cause: String| {
            let file = contract.source.path.display();
            let line = contract.line(place);
            bad_contract(format!("{file}:{line}: `{}`: {cause}", place.join(".")))
        };
        let route = match contract.server.transport {
            TransportKind::Stdio => Launch::new(contract).map(Route::Launch),
            TransportKind::StreamableHttp => HttpTarget::new(contract).map(Route::HttpTarget),
        };
        let route = route.map_err(|cause| blame(&["server"], cause))?;
        for (name, identity) in &contract.identities {
            if matches!(route, Route::HttpTarget(_)) {
                http::headers(&identity.headers).map_err(|cause| blame(&["identities", name, "headers"], cause))?;
            }
        }
        for (name, observer) in &contract.observers {
            if let Observer::HttpAudit(audit) = observer {
                http::check_observer(contract, audit).map_err(|cause| blame(&["observers", name], cause))?;
            }
        }
        Ok(Self { contract, route, stop: CancellationToken::new() })
    }

    pub(crate) fn is_process(&self) -> bool {
        matches!(self.route, Route::Launch(_))
    }

    /// Says whether the server may have one of this process's variables. A server over HTTP is assumed to have it.
    pub(crate) fn may_inherit(&self, variable: &str) -> bool {
        match &self.route {
            Route::Launch(launch) => launch.inherits(variable),
            Route::HttpTarget(_) => true,
        }
    }

    /// Opens a connection. Over HTTP, `session` is sent as `X-Guard-Session`.
    async fn open(&self, name: &str, session: Option<&str>) -> Connection {
        let opening = async {
            if self.stop.is_cancelled() {
                return Err(Failure::NotSent("the run was stopped".into()));
            }
            let place: Place = match (&self.route, self.contract.identities.get(name)) {
                (_, None) => return Err(Failure::NotSent("there is no such identity".into())),
                (Route::Launch(launch), Some(identity)) => launch.place(&self.contract.server, name, identity),
                (Route::HttpTarget(target), Some(identity)) => {
                    target.place(&identity.headers, session).map_err(Failure::NotSent)?
                }
            };
            Probe::open(place, self.contract.server.timeout_seconds.duration(), self.stop.clone()).await
        };
        Connection { identity: name.into(), probe: Box::pin(opening).await }
    }
}

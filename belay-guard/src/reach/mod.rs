//! Reaches the target of a contract, as one of its identities, and nothing that the contract forbids.

mod launch;
mod lock;
mod pool;
mod web;

use belay_rmcp_adapter::probe::{Failure, Place, Probe};
use tokio_util::sync::CancellationToken;

use self::launch::Launch;
pub(crate) use self::lock::Locks;
pub(crate) use self::pool::{Line, Pool};
use self::web::Web;
pub(crate) use self::web::observer_client;
use crate::contract::{Contract, Observer, Transport};
use crate::error::{Result, bad_contract};

/// A target that its contract allows.
pub(crate) struct Reach<'a> {
    contract: &'a Contract,
    way: Way,
    /// Ends whatever waits on the target.
    pub(crate) stop: CancellationToken,
}

enum Way {
    Launch(Launch),
    Web(Web),
}

impl<'a> Reach<'a> {
    /// Checks the target and the observers' URLs, and connects to nothing.
    pub(crate) fn new(contract: &'a Contract) -> Result<Self> {
        let blame = |place: &[&str], flaw: String| {
            let (file, line) = (contract.source.path.display(), contract.line(place));
            bad_contract(format!("{file}:{line}: `{}`: {flaw}", place.join(".")))
        };
        let way = match contract.server.transport {
            Transport::Stdio => Launch::new(contract).map(Way::Launch),
            Transport::StreamableHttp => Web::new(contract).map(Way::Web),
        };
        let way = way.map_err(|flaw| blame(&["server"], flaw))?;
        for (name, identity) in &contract.identities {
            if matches!(way, Way::Web(_)) {
                web::headers(&identity.headers).map_err(|flaw| blame(&["identities", name, "headers"], flaw))?;
            }
        }
        for (name, observer) in &contract.observers {
            if let Observer::HttpAudit(audit) = observer {
                web::check_observer(contract, audit).map_err(|flaw| blame(&["observers", name], flaw))?;
            }
        }
        Ok(Self { contract, way, stop: CancellationToken::new() })
    }

    pub(crate) fn is_process(&self) -> bool {
        matches!(self.way, Way::Launch(_))
    }

    /// Says whether the server may have a variable of this process's. Of a server over HTTP that is not known.
    pub(crate) fn may_inherit(&self, variable: &str) -> bool {
        match &self.way {
            Way::Launch(launch) => launch.inherits(variable),
            Way::Web(_) => true,
        }
    }

    /// Opens a connection. Over HTTP, `session` is sent as `X-Guard-Session`.
    async fn open(&self, name: &str, session: Option<&str>) -> Line {
        let opening = async {
            if self.stop.is_cancelled() {
                return Err(Failure::NotSent("the run was stopped".into()));
            }
            let place: Place = match (&self.way, self.contract.identities.get(name)) {
                (_, None) => return Err(Failure::NotSent("there is no such identity".into())),
                (Way::Launch(launch), Some(identity)) => launch.place(&self.contract.server, name, identity),
                (Way::Web(web), Some(identity)) => web.place(&identity.headers, session).map_err(Failure::NotSent)?,
            };
            Probe::open(place, self.contract.server.timeout_seconds.duration(), self.stop.clone()).await
        };
        Line { identity: name.into(), probe: Box::pin(opening).await }
    }
}

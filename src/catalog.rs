//! Turns a listing of the transports' tools into the [`Catalog`] that an agent's calls are checked against.
//!
//! Making a catalog pins tools in the store, so it takes the driver as well as the host.

use std::sync::Arc;

use belay_core::{Catalog, Error, Machine};
use futures_util::FutureExt as _;

use crate::host::Host;
use crate::router::Routes;

/// Returns the catalog of the latest listing. It lists the tools only if that has never been done.
pub(crate) async fn current(host: &Arc<Host>) -> Result<Arc<Catalog>, Error> {
    let routes = host.router.routes().await?;
    of_routes(host, &routes).await
}

/// Returns a catalog for a call of this tool, which waits for no named server but the tool's own.
pub(crate) async fn for_tool(host: &Arc<Host>, tool: &str) -> Result<Arc<Catalog>, Error> {
    let routes = host.router.routes_for(tool).await?;
    of_routes(host, &routes).await
}

/// Lists the tools again, and returns the catalog of the new listing.
pub(crate) async fn refresh(host: &Arc<Host>) -> Result<Arc<Catalog>, Error> {
    let routes = host.router.refresh().await?;
    of_routes(host, &routes).await
}

/// Returns a catalog for an operator, whose governor may lack the contracts that the policy's rules are checked against.
pub(crate) async fn unchecked(host: &Arc<Host>) -> Result<Arc<Catalog>, Error> {
    let routes = host.router.routes().await?;
    match routes.catalog.get() {
        Some(catalog) => Ok(catalog.clone()),
        None => make(host, &routes).await,
    }
}

async fn make(host: &Arc<Host>, routes: &Routes) -> Result<Arc<Catalog>, Error> {
    host.run(Machine::catalog(routes.tools.clone(), host.rules.limits())).await.map(Arc::new)
}

async fn of_routes(host: &Arc<Host>, routes: &Routes) -> Result<Arc<Catalog>, Error> {
    if let Some(catalog) = routes.catalog.get() {
        return Ok(catalog.clone());
    }
    let check_and_make = async || {
        host.check(routes)?;
        make(host, routes).await
    };
    // Boxed, so that what happens once does not make every call's future large.
    routes.catalog.get_or_try_init(check_and_make).boxed().await.cloned()
}

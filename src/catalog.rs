//! Turns a listing of the transports' tools into the [`Catalog`] that an agent's calls are checked against.
//!
//! Making a catalog pins tools in the store, so it takes the driver as well as the host.

use std::sync::Arc;

use belay_core::{Catalog, Error, Machine};
use futures_util::FutureExt as _;

use crate::host::{Host, Routes};

/// Returns the catalog of the latest listing. It lists the tools only if that has never been done.
pub(crate) async fn current(host: &Arc<Host>) -> Result<Arc<Catalog>, Error> {
    let routes = host.routes().await?;
    of_routes(host, &routes).await
}

/// Lists the tools again, and returns the catalog of the new listing.
pub(crate) async fn refresh(host: &Arc<Host>) -> Result<Arc<Catalog>, Error> {
    let routes = host.refresh_routes().await?;
    of_routes(host, &routes).await
}

async fn of_routes(host: &Arc<Host>, routes: &Routes) -> Result<Arc<Catalog>, Error> {
    if let Some(catalog) = routes.catalog.get() {
        return Ok(catalog.clone());
    }
    let make = async || {
        host.rules.check_with_tools(&routes.tools)?;
        let machine = Machine::catalog(routes.tools.clone(), host.rules.limits());
        host.run(machine).await.map(Arc::new)
    };
    // Boxed, so that what happens once does not make every call's future large.
    routes.catalog.get_or_try_init(make).boxed().await.cloned()
}

//! Lists the tools of a contract's server, without calling any.

use std::time::Duration;

use crate::connect::Connector;
use crate::contract::Contract;
use crate::error::Result;
use crate::judge::{Listings, cause};
use crate::probe::Prober;

/// Checks that a contract's server answers, by connecting as each identity and listing the tools.
///
/// Returns each identity's name, in the contract's order, with the number of tools that the server lists for it or
/// the redacted reason why there is no list. No tool is called and no observer is read. If the future is dropped, the
/// server's processes end.
///
/// # Errors
/// If the contract does not allow its own target.
pub async fn reach_target(contract: &Contract) -> Result<Vec<(String, std::result::Result<usize, String>)>> {
    let redactor = contract.redactor();
    let mut counts = Vec::new();
    for (identity, listed) in list(contract).await?.0 {
        let count = listed.map(|tools| tools.len()).map_err(|failure| redactor.text(&cause(&failure)));
        counts.push((identity, count));
    }
    Ok(counts)
}

pub(crate) async fn list(contract: &Contract) -> Result<Listings> {
    let mut prober = Prober::new(contract, Connector::new(contract)?, false)?;
    let listings = prober.discover().await;
    prober.finish(Duration::ZERO).await;
    Ok(listings)
}

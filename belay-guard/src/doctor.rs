//! Tries the target of a contract, and calls no tool.

use std::time::Duration;

use crate::contract::Contract;
use crate::error::Result;
use crate::judge::{Listings, cause};
use crate::probe::Prober;
use crate::reach::Reach;
use crate::redact::Redactor;

/// Connects as each identity, and returns how many tools it is shown, or why none. No observer is
/// touched. If the future is dropped, the server's processes end.
///
/// # Errors
/// If the contract does not allow its own target.
pub async fn reach_target(contract: &Contract) -> Result<Vec<(String, std::result::Result<usize, String>)>> {
    let redactor = Redactor::of(contract);
    let count =
        |listed: std::result::Result<Vec<_>, _>| listed.map(|it| it.len()).map_err(|it| redactor.text(&cause(&it)));
    Ok(list(contract).await?.0.into_iter().map(|(identity, listed)| (identity, count(listed))).collect())
}

pub(crate) async fn list(contract: &Contract) -> Result<Listings> {
    let mut prober = Prober::new(contract, Reach::new(contract)?, false)?;
    let listings = prober.discover().await;
    prober.finish(Duration::ZERO).await;
    Ok(listings)
}

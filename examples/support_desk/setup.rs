//! How each process of the product puts its governor together, and who acts in it.

use std::path::Path;

use belay::{Builder, ContractSet, Error, Governor, Policy, Principal};
use belay_sqlite::SqliteStore;

use crate::database::Desk;
use crate::tools;

pub(crate) const MAIL_CONTRACT: &str = include_str!("mail.yaml");
pub(crate) const POLICY: &str = include_str!("policy.yaml");

pub(crate) async fn governor(desk: &Desk, ledger: &Path) -> Result<Builder, Error> {
    Ok(Governor::builder()
        .transport(tools::toolbox().with_state(desk.clone()))
        .contracts(ContractSet::from_yaml(MAIL_CONTRACT)?)
        .external_tool("mail.send")
        .policy(Policy::from_yaml(POLICY)?)
        .store(SqliteStore::open(ledger).await?))
}

/// The agent, as it works for Sam at one tenant.
pub(crate) fn bot(tenant: &str) -> Result<Principal, Error> {
    Principal::new("support-bot")?.on_behalf_of("sam")?.in_scope(tenant)
}

/// A person who sees only one tenant.
pub(crate) fn staff(name: &str, tenant: &str) -> Result<Principal, Error> {
    Principal::new(name)?.in_scope(tenant)
}

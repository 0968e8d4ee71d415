//! Lets an operator register contracts in the store, and read them back.

use belay_core::{ContractSet, Error, Machine, Registration, Registry};

use crate::operator::Operator;

impl Operator {
    /// Keeps these contracts in the store for good, under this person's name: all of them, or none.
    /// Running sessions keep the contracts that they started with. If the future is dropped, they
    /// may be registered; asking again does no harm.
    ///
    /// ```
    /// use belay::{ContractSet, Governor, MemoryStore, Principal};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), belay::Error> {
    /// let store = MemoryStore::new();
    /// let operator = Governor::builder().store(store.clone()).build()?.operator(Principal::new("dana")?);
    /// let contract = "{ belay_contract: '0.2', tool: ping, version: 1.0.0, reversibility: irreversible, effects: [] }";
    /// operator.register(&ContractSet::from_yaml(contract)?).await?;
    ///
    /// let contracts = operator.registry().await?.contracts(&ContractSet::default())?;
    /// assert_eq!(contracts.tools().collect::<Vec<_>>(), ["ping@1.0.0"]);
    /// let governor = Governor::builder().store(store).contracts(contracts).build()?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// If a contract has no version, could not be listed over MCP or contradicts a registered one,
    /// if its version is registered with other content, and as for [`Operator::registry`].
    pub async fn register(&self, contracts: &ContractSet) -> Result<Vec<Registration>, Error> {
        self.run_on_ledger(
            "register tools",
            Machine::register(contracts.clone(), self.person.clone(), self.host.rules.limits()),
        )
        .await
    }

    /// Reads the registered contracts. It only reads.
    ///
    /// # Errors
    /// If one was changed or deleted in the store, or the store fails.
    pub async fn registry(&self) -> Result<Registry, Error> {
        self.run_on_ledger("read the registry", Machine::registry(self.host.rules.limits())).await
    }
}

//! `PostgresStore` against the store suite, and against what is particular to a server.
//!
//! Tests judge by rows, read through a connection of their own. `BELAY_TEST_POSTGRES_URL` must name a
//! superuser, since they make schemas, databases and roles.

#![cfg(test)]

mod fixture;

mod suite {
    belay::store_suite!(
        #[ignore = "needs PostgreSQL"]
        {
            let ledger = crate::fixture::Ledger::new();
            (ledger.open().await, ledger)
        }
    );
}

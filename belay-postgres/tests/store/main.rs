//! `PostgresStore` against the store suite, and against what is particular to a server.
//!
//! Tests judge by rows, read through a connection of their own. `BELAY_TEST_POSTGRES_URL` must name a
//! superuser, since they make schemas, databases and roles.

#![cfg(test)]

mod batches;
mod faults;
mod fixture;
mod notifying;
mod opening;
mod roles;
mod tables;

mod suite {
    belay::store_suite!(
        #[ignore = "needs PostgreSQL"]
        {
            let schema = belay_fixtures::schema::Schema::new();
            (schema.open().await, schema)
        }
    );
}

/// The suite again, on a database that cannot hold most of Unicode and does not sort by bytes, as the
/// role that can only append, through two stores that take turns as two processes would.
mod hard_suite {
    belay::store_suite!(
        #[ignore = "needs PostgreSQL"]
        {
            let schema = belay_fixtures::schema::Schema::in_latin1().await;
            let url = crate::roles::appender(&schema).await;
            (crate::fixture::Pair::connect(&url).await, schema)
        }
    );
}

//! A ledger that is made to be thrown away.

use std::hash::{BuildHasher as _, RandomState};
use std::sync::Arc;

use belay::Error;

use crate::address::Address;
use crate::connection::{self, ANSWER_TIMEOUT, within};
use crate::errors;
use crate::open::IfMissing;
use crate::store::{PostgresStore, parse};

/// An empty ledger in a new schema, for tests. Only such a ledger can be removed through this crate.
///
/// The schema is `belay_scratch_` and 16 random digits. It stays unless [`Scratch::remove`] runs to its end.
#[must_use = "the schema stays until it is removed"]
pub struct Scratch {
    store: PostgresStore,
    address: Arc<Address>,
}

impl Scratch {
    /// Creates one in the database at `url`. The schema that the URL names is not touched.
    ///
    /// # Errors
    /// As for [`PostgresStore::connect`]. The role needs `CREATE` on the database.
    pub async fn create(url: impl AsRef<str>) -> Result<Self, Error> {
        let schema = format!("belay_scratch_{:016x}", RandomState::new().hash_one(()));
        let address = Arc::new(parse(url.as_ref())?.in_schema(schema));
        Ok(Self { store: PostgresStore::open(Arc::clone(&address), IfMissing::Create).await?, address })
    }

    /// Returns a store on the ledger.
    pub fn store(&self) -> PostgresStore {
        self.store.clone()
    }

    /// Closes every store that [`Scratch::store`] returned, and drops the schema.
    ///
    /// # Errors
    /// If the server cannot be reached or refuses. The message names the schema.
    pub async fn remove(self) -> Result<(), Error> {
        self.store.close().await?;
        let removal = async {
            let mut connection = connection::connect(&self.address).await?;
            sqlx::raw_sql(self.address.sql("DROP SCHEMA $schema CASCADE")).execute(&mut connection).await?;
            // Nothing is lost if closing fails.
            let _ = sqlx::Connection::close(connection).await;
            Ok(())
        };
        let removed = Box::pin(within(ANSWER_TIMEOUT, removal)).await;
        removed.map_err(|error| self.address.location.unavailable("remove", errors::explain(&error)))
    }
}

impl std::fmt::Debug for Scratch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scratch").field(&self.store).finish()
    }
}

//! A schema of its own for each test, which is dropped afterwards.

use std::hash::{BuildHasher, RandomState};

use belay_postgres::PostgresStore;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

pub(crate) struct Ledger {
    /// Of the schema, and of the role and the database if the test makes those.
    pub(crate) name: String,
    pub(crate) url: Url,
}

fn server() -> Url {
    let url = std::env::var("BELAY_TEST_POSTGRES_URL");
    url.expect("set BELAY_TEST_POSTGRES_URL, as from `scripts/postgres start DIR`").parse().unwrap()
}

impl Ledger {
    pub(crate) fn new() -> Self {
        let (name, mut url) = (format!("test_{:016x}", RandomState::new().hash_one(0)), server());
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={name}"));
        Self { name, url }
    }

    pub(crate) async fn open(&self) -> PostgresStore {
        PostgresStore::connect(&self.url).await.unwrap()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let clean = async {
            let mut connection = PgConnection::connect(server().as_str()).await?;
            for sql in ["SCHEMA IF EXISTS $name CASCADE", "DATABASE IF EXISTS $name (FORCE)", "ROLE IF EXISTS $name"] {
                let sql = format!("DROP {}", sql.replace("$name", &self.name));
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
            }
            connection.close().await
        };
        // A runtime cannot be started on the thread of another. What cannot be dropped fails no test.
        let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(clean);
        let _ = std::thread::scope(|scope| scope.spawn(run).join());
    }
}

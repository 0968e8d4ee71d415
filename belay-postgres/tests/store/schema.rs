//! A schema of its own for each test, which is dropped afterwards. The tests of `belay-cli` use it too.

use std::hash::{BuildHasher, RandomState};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

pub(crate) struct Schema {
    /// Of the schema, and of the role and the database if the test makes those.
    pub(crate) name: String,
    pub(crate) url: Url,
}

fn server() -> Url {
    let Ok(url) = std::env::var("BELAY_TEST_POSTGRES_URL") else {
        panic!("set BELAY_TEST_POSTGRES_URL, as from `scripts/postgres start DIR`")
    };
    url.parse().unwrap()
}

impl Schema {
    pub(crate) fn new() -> Self {
        let (name, mut url) = (format!("test_{:016x}", RandomState::new().hash_one(0)), server());
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={name}"));
        Self { name, url }
    }

    /// Runs statements as the superuser, with this schema's name in place of `$name`.
    pub(crate) async fn run(&self, sql: &str) -> PgConnection {
        let mut connection = PgConnection::connect(self.url.as_str()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql.replace("$name", &self.name))).execute(&mut connection).await.unwrap();
        connection
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(sql.replace("$name", &self.name)));
        query.fetch_one(&mut self.run("").await).await.unwrap()
    }

    /// Makes a role with no privileges and the password `hunter2`, and returns its URL.
    pub(crate) async fn role(&self) -> Url {
        self.run("CREATE ROLE $name LOGIN PASSWORD 'hunter2'").await;
        let mut url = self.url.clone();
        url.set_username(&self.name).and(url.set_password(Some("hunter2"))).unwrap();
        url
    }
}

impl Drop for Schema {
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

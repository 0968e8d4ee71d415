//! A schema on the shared PostgreSQL server, and a server of a test's own.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use sqlx::{AssertSqlSafe, Connection as _, PgConnection};
use tempfile::TempDir;
use url::Url;

use super::Site;

impl Site {
    /// Names a new schema, which is dropped with the site.
    pub(crate) fn postgres() -> Self {
        let url = env::var("BELAY_TEST_POSTGRES_URL")
            .expect("set BELAY_TEST_POSTGRES_URL to what `scripts/postgres start DIR` prints");
        let (schema, mut url) = (format!("faults_{:016x}", fastrand::u64(..)), Url::parse(&url).unwrap());
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={schema}"));
        let mut site = Self::at(url.into());
        site.schema = Some(schema);
        site
    }

    /// Runs `sql` as another program would. A transaction that it begins lasts as long as the connection.
    pub(crate) fn run_sql(&self, sql: &str) -> Result<PgConnection, sqlx::Error> {
        self.runtime.block_on(async {
            let mut connection = PgConnection::connect(&self.ledger).await?;
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
            Ok(connection)
        })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(schema) = &self.schema {
            // A schema that is left behind fails no test.
            let _ = self.run_sql(&format!("DROP SCHEMA IF EXISTS {schema} CASCADE"));
        }
    }
}

/// It is stopped when this is dropped.
pub(crate) struct Server(TempDir);

impl Server {
    /// Returns a running server, and a site on it.
    pub(crate) fn with_site() -> (Self, Site) {
        // Under root the server runs as another user, who may be unable to reach TMPDIR.
        let server = Self(tempfile::tempdir_in("/tmp").unwrap());
        let site = Site::at(server.start(&[]));
        (server, site)
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    /// Returns the URL, which is the same at every start.
    pub(crate) fn start(&self, settings: &[&str]) -> String {
        let output = self.script("start").args(settings).output().unwrap();
        assert!(output.status.success(), "the server did not start");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub(crate) fn stop(&self, mode: &str) {
        assert!(self.script("stop").arg(mode).status().unwrap().success(), "the server did not stop");
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"));
        command.arg(verb).arg(self.dir()).stderr(Stdio::inherit());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.script("stop").arg("immediate").status();
    }
}

//! The wrap file's `sql_db`: the database in which the `sql` of contracts is counted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::Builder;
use belay_postgres::PostgresDryRun;
use belay_sqlite::SqliteDryRun;

use crate::config::{Config, absolute};
use crate::ledger::Location;
use crate::{Result, invalid};

impl Config {
    /// Takes a value from the command line, where a relative path starts at the current folder.
    pub(crate) fn set_sql_db(&mut self, db: Option<PathBuf>) -> Result<()> {
        let whole = |db: PathBuf| locate(&db, Path::new(""))?.file().map_or(Ok(db), absolute);
        self.sql_db = db.map(whole).transpose()?;
        Ok(())
    }

    /// Adds the transport, if a database is named. Nothing is opened until a count is needed.
    pub(crate) fn with_dry_runs(&self, builder: Builder) -> Result<Builder> {
        let Some(db) = &self.sql_db else { return Ok(builder) };
        let [timeout, lock_timeout] = [self.sql_timeout_ms, self.sql_lock_timeout_ms]
            .map(|ms| ms.map(|ms| Duration::from_millis(ms.get().into())).into_iter());
        Ok(match locate(db, &self.folder)? {
            Location::File(path) => {
                let dry_run = timeout.fold(SqliteDryRun::new(path)?, SqliteDryRun::timeout);
                builder.transport(lock_timeout.fold(dry_run, SqliteDryRun::lock_timeout))
            }
            Location::Postgres(url) => {
                let dry_run = timeout.fold(PostgresDryRun::new(url)?, PostgresDryRun::timeout);
                builder.transport(lock_timeout.fold(dry_run, PostgresDryRun::lock_timeout))
            }
        })
    }
}

fn locate(db: &Path, folder: &Path) -> Result<Location> {
    Location::new(db, folder)
        .map_err(|_| invalid("`sql_db` is in no form that Belay knows; give the path of a file, or a postgres:// URL"))
}

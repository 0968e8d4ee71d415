//! The wrap file's `sql_db`: the database in which the `sql` of contracts is counted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::Builder;
use belay_postgres::PostgresDryRun;
use belay_sqlite::SqliteDryRun;

use crate::config::Config;
use crate::ledger::Location;
use crate::paths::absolute;
use crate::result::{Result, invalid};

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
        let timeout = self.sql_timeout_ms.map(|ms| Duration::from_millis(ms.get().into()));
        let lock_timeout = self.sql_lock_timeout_ms.map(|ms| Duration::from_millis(ms.get().into()));
        Ok(match locate(db, &self.folder)? {
            Location::File(path) => {
                let mut dry_run = SqliteDryRun::new(path)?;
                if let Some(timeout) = timeout {
                    dry_run = dry_run.timeout(timeout);
                }
                if let Some(timeout) = lock_timeout {
                    dry_run = dry_run.lock_timeout(timeout);
                }
                builder.transport(dry_run)
            }
            Location::Postgres(url) => {
                let mut dry_run = PostgresDryRun::new(url)?;
                if let Some(timeout) = timeout {
                    dry_run = dry_run.timeout(timeout);
                }
                if let Some(timeout) = lock_timeout {
                    dry_run = dry_run.lock_timeout(timeout);
                }
                builder.transport(dry_run)
            }
        })
    }
}

fn locate(db: &Path, folder: &Path) -> Result<Location> {
    Location::new(db, folder)
        .map_err(|_| invalid("`sql_db` is in no form that Belay knows; give the path of a file, or a postgres:// URL"))
}

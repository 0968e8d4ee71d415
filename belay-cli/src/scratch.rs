//! An empty ledger of the same kind as the user's, and in the same place, which is removed after use.

use std::path::Path;

use belay::Error;
use tempfile::TempDir;

use crate::ledger::{Ledger, Location};
use crate::result::{Result, invalid};

/// Runs `work` on a scratch ledger, and returns its kind and place too. The ledger at `beside` is not opened.
///
/// `work` must watch for signals itself: if this future is dropped, a schema stays behind.
pub(crate) async fn with_scratch<T>(
    beside: Option<Location>,
    work: impl AsyncFnOnce(Option<Ledger>) -> Result<T>,
) -> Result<(ScratchInfo, T)> {
    let (store, scratch, done) = match beside {
        None => ("memory", None, work(None).await),
        Some(Location::File(db)) => {
            let folder = folder_beside(&db)?;
            let ledger = Location::File(folder.path().join("belay.db")).open().await?;
            let done = work(Some(ledger.clone())).await;
            ledger.close().await?;
            folder
                .close()
                .map_err(|error| invalid(format!("cannot remove the scratch ledger ({error}); delete it")))?;
            ("sqlite", Some(ledger.to_string()), done)
        }
        Some(Location::Postgres(url)) => {
            let scratch = belay_postgres::Scratch::create(url).await.map_err(advise)?;
            let ledger = Ledger::Postgres(scratch.store());
            let done = work(Some(ledger.clone())).await;
            scratch.remove().await?;
            ("postgres", Some(ledger.to_string()), done)
        }
    };
    Ok((ScratchInfo { store, scratch }, done?))
}

/// Where the work ran.
pub(crate) struct ScratchInfo {
    pub(crate) store: &'static str,
    /// `None` for memory.
    pub(crate) scratch: Option<String>,
}

impl ScratchInfo {
    pub(crate) fn sentence(&self) -> String {
        match &self.scratch {
            Some(place) => format!("ran in a scratch ledger, now removed, and left yours alone: {place}"),
            None => "ran in memory; give --db for SQLite or PostgreSQL".into(),
        }
    }
}

pub(crate) fn stopped() -> Error {
    invalid("stopped before the end; run it again for an answer")
}

/// Adds a remedy to PostgreSQL's error 42501, `insufficient_privilege`.
fn advise(error: Error) -> Error {
    let message = format!("{error} (this runs in a scratch schema, and so needs CREATE on the database)");
    if error.to_string().contains("42501") { Error::new(error.code(), message) } else { error }
}

/// Makes a temporary folder beside the ledger. Symbolic links are resolved first, so that both are on the same disk.
fn folder_beside(db: &Path) -> Result<TempDir> {
    if db.is_dir() {
        return Err(invalid(format!("{} is a folder; give the path of a ledger in it", db.display())));
    }
    let db = db.canonicalize().unwrap_or_else(|_| db.to_owned());
    folder_in(db.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")))
}

pub(crate) fn folder_in(parent: &Path) -> Result<TempDir> {
    tempfile::Builder::new().prefix("belay-scratch-").tempdir_in(parent).map_err(|error| {
        let parent = parent.display();
        let cause = error.kind();
        invalid(format!("cannot make a scratch ledger in {parent} ({cause}); name a folder that you may write to"))
    })
}

//! `belay conformance`

use std::path::{Path, PathBuf};

use belay::conformance::{self, Level, OnStore, Requirement};
use belay::{MemoryStore, Store, json};
use belay_postgres::Scratch;
use belay_sqlite::SqliteStore;

use crate::ledger::Location;
use crate::output::{BAD, GOOD, Out, Styled, count, plain};
use crate::signals::stop_signal;
use crate::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// 1 is contracts; 2 adds plans, policy and approvals; 3 adds recovery, verification and rewind
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=3))]
    level: u8,
    /// A file or a postgres:// URL, beside which to make a scratch ledger; it is not touched itself [default: in memory]
    #[arg(long, value_name = "DB")]
    db: Option<PathBuf>,
}

#[derive(serde::Serialize)]
struct Finding {
    #[serde(flatten)]
    requirement: Requirement,
    failure: Option<String>,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let level = match args.level {
        1 => Level::L1,
        2 => Level::L2,
        _ => Level::L3,
    };
    // Before anything is made, so that a signal cannot leave it behind.
    let stop = stop_signal()?;
    let (store, scratch, findings) = match args.db.map(|db| Location::new(&db, Path::new(""))).transpose()? {
        None => ("memory", None, check(MemoryStore::new(), level, stop, out).await),
        Some(Location::File(db)) => {
            let folder = folder_beside(&db)?;
            let path = folder.path().join("belay.db");
            let store = SqliteStore::open(&path).await?;
            let findings = check(store.clone(), level, stop, out).await;
            store.close().await?;
            folder
                .close()
                .map_err(|error| invalid(format!("cannot remove the scratch ledger ({error}); delete it")))?;
            ("sqlite", Some(path.display().to_string()), findings)
        }
        Some(Location::Postgres(url)) => {
            let advise = |error: belay::Error| {
                let message =
                    format!("{error} (the suite runs in a scratch schema, and so needs CREATE on the database)");
                if error.to_string().contains("42501") { belay::Error::new(error.code(), message) } else { error }
            };
            let scratch = Scratch::create(url).await.map_err(advise)?;
            let (place, findings) = (scratch.store().to_string(), check(scratch.store(), level, stop, out).await);
            scratch.remove().await?;
            ("postgres", Some(place), findings)
        }
    };
    let findings = findings?;
    let failed = findings.iter().filter(|finding| finding.failure.is_some()).count();
    let data =
        json!({ "level": level, "passed": failed == 0, "store": store, "scratch": scratch, "findings": findings });
    out.either(&data, || {
        findings.iter().for_each(|finding| print(finding, out));
        match &scratch {
            Some(place) => {
                out.line(format_args!("\nran in a scratch ledger, now removed, and left yours alone: {}", plain(place)))
            }
            None => out.line("\nran in memory; give --db to check SQLite or PostgreSQL"),
        }
        let verdict = if failed == 0 { Styled(GOOD, "PASSED") } else { Styled(BAD, "FAILED") };
        let met = findings.len() - failed;
        out.line(format_args!("{level:?}: {verdict} ({met} of {})", count(findings.len(), "requirement")));
    });
    Ok((failed == 0).into())
}

async fn check(store: impl Store, level: Level, stop: impl Future<Output = ()>, out: &Out) -> Result<Vec<Finding>> {
    let (target, _busy) = (OnStore::new(store), out.busy("checking"));
    let (mut findings, mut stop) = (Vec::new(), std::pin::pin!(stop));
    for requirement in conformance::requirements(level) {
        tokio::select! {
            checked = requirement.check(&target) => findings.push(Finding { requirement, failure: checked.err() }),
            () = &mut stop => return Err(invalid("stopped before the end; run it again for an answer")),
        }
    }
    Ok(findings)
}

/// Makes a folder on the ledger's own disk, which through a link may be another than its path suggests.
fn folder_beside(db: &Path) -> Result<tempfile::TempDir> {
    if db.is_dir() {
        return Err(invalid(format!("{} is a folder; give the path of a ledger in it", db.display())));
    }
    let db = db.canonicalize().unwrap_or_else(|_| db.to_owned());
    let parent = db.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix("belay-scratch-").tempdir_in(parent).map_err(|error| {
        let (parent, cause) = (parent.display(), error.kind());
        invalid(format!("cannot make a scratch ledger in {parent} ({cause}); name a folder that you may write to"))
    })
}

fn print(Finding { requirement, failure }: &Finding, out: &Out) {
    let verdict = if failure.is_none() { Styled(GOOD, "OK") } else { Styled(BAD, "FAILED") };
    out.line(format_args!("{:<6} {verdict:<6} {}", requirement.id, requirement.text));
    failure.iter().for_each(|cause| out.line(format_args!("{:14}{}", "", plain(cause))));
}

//! `belay conformance`

use std::path::{Path, PathBuf};

use belay::conformance::{self, Level, OnStore, Requirement};
use belay::{MemoryStore, Store, json};

use crate::ledger::Location;
use crate::output::{BAD, GOOD, Out, Styled, count, plain};
use crate::result::Result;
use crate::scratch::{ScratchInfo, stopped, with_scratch};
use crate::signals::stop_signal;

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
    // Catch signals first, so that none can kill the process and leave a scratch ledger behind.
    let stop = stop_signal()?;
    let beside = args.db.map(|db| Location::new(&db, Path::new(""))).transpose()?;
    let (place, findings) = with_scratch(beside, async |ledger| match ledger {
        Some(ledger) => check(ledger, level, stop, out).await,
        None => check(MemoryStore::new(), level, stop, out).await,
    })
    .await?;
    let ScratchInfo { store, scratch } = &place;
    let failed = findings.iter().filter(|finding| finding.failure.is_some()).count();
    let data =
        json!({ "level": level, "passed": failed == 0, "store": store, "scratch": scratch, "findings": findings });
    out.either(&data, || {
        for finding in &findings {
            print(finding, out);
        }
        out.line(format_args!("\n{}", plain(place.sentence())));
        let verdict = if failed == 0 { Styled(GOOD, "PASSED") } else { Styled(BAD, "FAILED") };
        let met = findings.len() - failed;
        out.line(format_args!("{level:?}: {verdict} ({met} of {})", count(findings.len(), "requirement")));
    });
    Ok((failed == 0).into())
}

async fn check(store: impl Store, level: Level, stop: impl Future<Output = ()>, out: &Out) -> Result<Vec<Finding>> {
    let target = OnStore::new(store);
    let _busy = out.busy("checking");
    let mut findings = Vec::new();
    let mut stop = std::pin::pin!(stop);
    for requirement in conformance::requirements(level) {
        tokio::select! {
            checked = requirement.check(&target) => findings.push(Finding { requirement, failure: checked.err() }),
            () = &mut stop => return Err(stopped()),
        }
    }
    Ok(findings)
}

fn print(Finding { requirement, failure }: &Finding, out: &Out) {
    let verdict = if failure.is_none() { Styled(GOOD, "OK") } else { Styled(BAD, "FAILED") };
    out.line(format_args!("{:<6} {verdict:<6} {}", requirement.id, requirement.text));
    if let Some(cause) = failure {
        out.line(format_args!("{:14}{}", "", plain(cause)));
    }
}

//! Ledgers that a released Belay wrote, one numbered folder for each format. Every later Belay must
//! verify them, rewind them and go on with them, so a fixture is never edited or written again.
//!
//! The generator and the checks are in `tests/fixtures/src/formats/`. A fixture's keys are for these tests alone. To
//! add the fixture of a new format, with `pg_dump` on `PATH` and `BELAY_TEST_POSTGRES_URL` set:
//!
//! ```sh
//! BELAY_NEW_FIXTURE=tests/formats/3 cargo test --test formats what_this_version_writes
//! ```

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod newer;
mod postgres;
mod upgrades;
mod views;

use std::path::Path;
use std::{fs, io};

use belay_fixtures::formats::fixture::Fixture;
use belay_fixtures::formats::{checks, generate, world};

fn released() -> Vec<Fixture> {
    Fixture::all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats"))
}

#[tokio::test]
async fn every_sqlite_ledger_verifies_rewinds_and_goes_on() {
    for fixture in released() {
        checks::all(&fixture, async || fixture.sqlite().await).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_postgres_dump_verifies_rewinds_and_goes_on() {
    for fixture in released() {
        checks::all(&fixture, async || postgres::restore(&fixture).await).await;
    }
}

#[test]
fn every_bundle_is_authentic_and_its_files_hash_as_they_did() {
    released().iter().for_each(checks::bundle_is_authentic);
}

/// Otherwise a rewind that brings it back would not show that a sealed value can be opened.
#[test]
fn no_ledger_holds_its_secret_in_the_clear() {
    for fixture in released() {
        let holds = |file, text: &str| String::from_utf8_lossy(&fs::read(fixture.file(file)).unwrap()).contains(text);
        let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
        assert!(holds("ledger.db", "o-small") && !holds("ledger.db", world::OLD_SECRET));
        assert!(holds("ledger.sql", &hex("o-small")) && !holds("ledger.sql", &hex(world::OLD_SECRET)));
    }
}

#[tokio::test]
async fn what_this_version_writes_passes_the_same_checks() {
    let (scratch, kept) = (tempfile::tempdir().unwrap(), std::env::var_os("BELAY_NEW_FIXTURE"));
    let folder = kept.as_ref().map_or_else(|| scratch.path().join("new"), Into::into);
    let fixture = generate::create(&folder).await.expect("a fixture needs a folder that does not exist yet");
    if kept.is_some() {
        postgres::dump(&fixture).await;
    }
    checks::bundle_is_authentic(&fixture);
    checks::all(&fixture, async || fixture.sqlite().await).await;
}

#[tokio::test]
async fn the_generator_leaves_an_existing_folder_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let refused = generate::create(folder.path()).await.err().unwrap();
    assert_eq!((refused.kind(), fs::read_dir(folder.path()).unwrap().count()), (io::ErrorKind::AlreadyExists, 0));
}

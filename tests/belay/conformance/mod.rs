//! The conformance suite passes on every store, covers the specification, and can fail.

mod faults;
mod faulty;

use std::collections::BTreeSet;

use belay::conformance::{Level, OnStore, Requirement, Target, requirements};
use belay::{MemoryStore, Store};
use belay_postgres::Scratch;
use belay_sqlite::SqliteStore;

/// The level and the id of each requirement in Belay Specification 0.1.
fn specification() -> BTreeSet<(String, &'static str)> {
    let lines = include_str!("specification.txt").lines().filter_map(|line| line.split_once(' '));
    lines.flat_map(|(level, ids)| ids.split(' ').map(|id| (level.to_owned(), id))).collect()
}

async fn failures(target: &dyn Target, level: Level) -> Vec<String> {
    let mut failures = Vec::new();
    for requirement in requirements(level) {
        failures.extend(requirement.check(target).await.err().map(|cause| format!("{}: {cause}", requirement.id)));
    }
    failures
}

async fn passes_twice(store: impl Store + Clone) {
    for _ in 0..2 {
        let failures = failures(&OnStore::new(store.clone()), Level::L3).await;
        assert!(failures.is_empty(), "{failures:#?}");
    }
}

#[tokio::test(start_paused = true)]
async fn memory_conforms_with_no_wait_and_leaves_no_task() {
    let began = tokio::time::Instant::now();
    passes_twice(MemoryStore::new()).await;
    assert!(began.elapsed().is_zero(), "the paused clock moved, so a check slept");
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn sqlite_conforms() {
    let folder = tempfile::tempdir().unwrap();
    passes_twice(SqliteStore::open(folder.path().join("belay.db")).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_conforms() {
    let url = std::env::var("BELAY_TEST_POSTGRES_URL").expect("set it, as from `scripts/postgres start DIR`");
    let scratch = Scratch::create(url).await.unwrap();
    let passed = tokio::spawn(passes_twice(scratch.store())).await;
    scratch.remove().await.unwrap();
    passed.unwrap();
}

#[test]
fn each_level_has_a_check_for_its_own_requirements_and_those_below() {
    for level in [Level::L1, Level::L2, Level::L3] {
        let mut checked: Vec<_> = requirements(level).map(|it| (format!("{:?}", it.level), it.id)).collect();
        checked.sort();
        let required: Vec<_> = specification().into_iter().filter(|(of, _)| *of <= format!("{level:?}")).collect();
        assert_eq!(checked, required);
    }
}

#[tokio::test]
async fn level_two_passes_on_its_own() {
    assert_eq!(failures(&OnStore::new(MemoryStore::new()), Level::L2).await, [""; 0]);
}

#[test]
fn the_table_in_the_manual_is_the_suites() {
    const HEADER: &str = "| Id | Level | Requirement | Check |\n|---|---|---|---|\n";
    let row = |Requirement { id, level, text, method, .. }| format!("| {id} | {level:?} | {text} | {method} |\n");
    let rows: String = requirements(Level::L3).map(row).collect();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/conformance.md");
    let page = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(HEADER).expect("the table has lost its header");
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let fresh = [before, HEADER, &rows, &after].concat();
    if std::env::var_os("BELAY_UPDATE_DOCS").is_some() {
        return std::fs::write(path, fresh).unwrap();
    }
    assert!(page == fresh, "docs/conformance.md is stale; run this test with BELAY_UPDATE_DOCS=1");
}

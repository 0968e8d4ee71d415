//! The driver passes the conformance suite, and its store the suite for stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::conformance::{Level, requirements};
use belay_core::store::StoreError;

use crate::store::MemoryStore;
use crate::stores::Tampered;
use crate::target::Blocking;

async fn assert_conforms(target: Blocking) {
    let mut failures = Vec::new();
    for requirement in requirements(Level::L3) {
        failures.extend(requirement.check(&target).await.err().map(|cause| format!("{}: {cause}", requirement.id)));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[tokio::test]
async fn the_driver_conforms() {
    let store = Arc::new(MemoryStore::default());
    assert_conforms(Blocking::new(store.clone(), store)).await;
}

#[tokio::test]
async fn the_driver_conforms_when_commits_are_of_unknown_fate() {
    let commits = Arc::new(AtomicUsize::new(0));
    let counted = commits.clone();
    let store = Arc::new(MemoryStore::default());
    let unsure = Tampered::commits(store.clone(), move |store, commit| {
        let unknown = StoreError::Uncertain("the line went dead".into());
        match counted.fetch_add(1, Ordering::Relaxed) % 5 {
            0 => Err(unknown),
            2 => store.commit(commit).and(Err(unknown)),
            _ => store.commit(commit),
        }
    });
    assert_conforms(Blocking::new(store, unsure)).await;
    assert!(commits.load(Ordering::Relaxed) > 100);
}

mod memory_store {
    use std::sync::Arc;

    use crate::store::MemoryStore;
    use crate::stores::Async;

    belay::store_suite!(Async::new(Arc::new(MemoryStore::default())));
}

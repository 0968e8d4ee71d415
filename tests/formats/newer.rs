//! What a later Belay may write. The stores' and the files' own versions are tested with them.

use std::sync::Arc;

use belay::store::{Append, Commit, Digest, Head};
use belay::{Rewind, Store as _, json};
use belay_fixtures::formats::fixture::principal;
use belay_fixtures::formats::world::{World, set};
use sha2::{Digest as _, Sha256};

/// A store's version is checked only as it opens, and a host's own store may have none.
#[tokio::test]
async fn an_event_of_a_newer_format_stops_a_running_host() {
    let fixture = &crate::released()[0];
    let (facts, (store, _copy)) = (fixture.facts(), fixture.sqlite().await);
    let world = World::new(facts.world);
    let governor = fixture.governor(store.clone(), &world, facts.written_at).build().unwrap();
    let session = governor.start(principal("bot")).await.unwrap();
    assert_eq!(session.govern(set("motto", "first")).await.unwrap().status(), "done");

    let before = store.events(session.id(), 0, 0).await.unwrap().head;
    let event = json!({
        "at": belay::Timestamp::from_micros(facts.written_at), "belay_format": 3, "payload": {},
        "prev_hash": before.hash, "session_id": session.id(), "type": "session_frozen",
    });
    let event = event.to_string();
    let hash = Digest::from_bytes(Sha256::digest(format!("{event}{}", before.hash)).into());
    let mut commit = Commit::default();
    commit.append =
        Some(Append::new(session.id().clone(), before, Head { count: before.count + 1, hash }, event.into()));
    store.commit(Arc::new(commit)).await.unwrap();

    let refusals = [
        session.govern(set("motto", "second")).await.unwrap_err().to_string(),
        governor.resume(session.id(), principal("bot")).await.unwrap_err().to_string(),
        governor.operator(principal("dana")).rewind(session.id(), Rewind::all()).await.unwrap_err().to_string(),
        governor.verify().await.unwrap().faults[0].to_string(),
    ];
    for refusal in refusals {
        assert!(refusal.contains("format 3") && refusal.contains("upgrade Belay"), "{refusal}");
    }
    assert_eq!(world.take_mutations(), ["set motto"]);
}

//! Erasing. It is optional, so these cases ask of a store that refuses it only that it writes nothing.

use std::sync::Arc;

use belay_core::store::{Removal, StoreError};

use super::fixture::{CONFLICT, Draft, blob, chain, draft, event, has_blob, has_record, head, id, record};
use crate::store::interface::Store;

async fn erase(store: &Arc<dyn Store>, mut draft: Draft, fill: impl FnOnce(&mut Removal)) -> Result<(), StoreError> {
    fill(draft.0.removal.get_or_insert_default());
    store.erase(Arc::new(draft.0)).await
}

async fn can_erase(store: &Arc<dyn Store>) -> bool {
    let erased = erase(store, draft().put("tried", 0, record(1, "")), |_| ()).await;
    assert!(matches!(erased, Ok(()) | Err(StoreError::Failed(_))), "{erased:?}");
    assert_eq!(has_record(store, "tried").await, erased.is_ok());
    erased.is_ok()
}

/// A commit may have written several lines, of which only some are replaced.
pub async fn an_erasure_replaces_just_its_lines(store: Arc<dyn Store>) {
    if !can_erase(&store).await {
        return;
    }
    for session in ["s", "t"] {
        draft().append(session, 0, &[event(1), event(2)]).commit(&store).await.unwrap();
        draft().append(session, 2, &[event(3)]).commit(&store).await.unwrap();
        draft().append(session, 3, &[event(4), event(5)]).commit(&store).await.unwrap();
    }
    let replace = |removal: &mut Removal| removal.lines = [2, 4, 5].map(|line| (line, event("gone"))).into();
    assert_eq!(erase(&store, draft().append("s", 4, &[event(5)]), replace).await, CONFLICT);
    assert_eq!(chain(&store, "s").await.events, [1, 2, 3, 4, 5].map(event));

    erase(&store, draft().append("s", 5, &[event(6)]), replace).await.unwrap();
    store.compact().await.unwrap();
    assert_eq!(chain(&store, "s").await.events, ["1", "gone", "3", "gone", "gone", "6"].map(event));
    assert_eq!(chain(&store, "t").await.events, [1, 2, 3, 4, 5].map(event));
}

/// A writer that still has the session must not bring it back.
pub async fn a_session_is_removed_only_at_its_exact_head(store: Arc<dyn Store>) {
    if !can_erase(&store).await {
        return;
    }
    for session in ["s", "t"] {
        draft().append(session, 0, &[event(1), event(2)]).commit(&store).await.unwrap();
    }
    let remove_at = async |count| {
        let noted = draft().put("removed", 0, record(1, ""));
        erase(&store, noted, |removal| removal.session = Some((id("s"), head(count)))).await
    };
    assert_eq!(remove_at(1).await, CONFLICT);
    assert!(!has_record(&store, "removed").await);

    remove_at(2).await.unwrap();
    assert!(has_record(&store, "removed").await);
    assert_eq!(chain(&store, "s").await, Default::default());
    let listed: Vec<_> = store.sessions(None, 9).await.unwrap().into_iter().map(|listed| listed.id).collect();
    assert_eq!(listed, [id("t")]);
    assert_eq!(draft().append("s", 2, &[event(3)]).commit(&store).await, CONFLICT);
}

/// A commit that conflicts deletes none.
pub async fn blobs_are_listed_in_order_and_deleted_with_their_commit(store: Arc<dyn Store>) {
    if !can_erase(&store).await {
        return;
    }
    draft().blob("a").blob("b").blob("c").commit(&store).await.unwrap();
    let mut digests = ["a", "b", "c"].map(|bytes| blob(bytes).digest());
    digests.sort();
    assert_eq!(store.blobs(None, 2).await.unwrap(), digests[..2]);
    assert_eq!(store.blobs(Some(digests[1]), 2).await.unwrap(), digests[2..]);

    let delete = |removal: &mut Removal| removal.blobs = vec![blob("b").digest()];
    assert_eq!(erase(&store, draft().check("lock", 7), delete).await, CONFLICT);
    assert!(has_blob(&store, "b").await);
    erase(&store, draft().check("lock", 0), delete).await.unwrap();
    assert!(!has_blob(&store, "b").await && has_blob(&store, "a").await && has_blob(&store, "c").await);
}

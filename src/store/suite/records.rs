//! Cases for records and blobs, one writer at a time.

use std::sync::Arc;

use belay_core::Timestamp;
use belay_core::store::{Record, Write};

use super::fixture::{CONFLICT, blob, chain, draft, event, has_blob, has_record, head, keys, record};
use crate::store::interface::Store;

const VERSION_MAX: u64 = i64::MAX as u64;

fn awkward_values() -> [Vec<u8>; 6] {
    let large = (0..1 << 20).map(|n: u32| (n % 251) as u8).collect();
    [vec![], vec![0], b"a\0b\n".to_vec(), vec![0xff, 0xfe, 0xc3], b"007".to_vec(), large]
}

/// Values are bytes, not text, and an empty one is not an absent one.
pub async fn values_come_back_byte_for_byte(store: Arc<dyn Store>) {
    let printable: String = (' '..='~').collect();
    let keys = [" ", &printable, "007", "7", r#"\u0041"#, &"k".repeat(256)];
    let expiries = [None, Some(0), Some(1_709_210_096_000_071), Some(i64::MAX), None, None];
    let mut all = Vec::new();
    for ((key, value), expires) in keys.into_iter().zip(awkward_values()).zip(expiries) {
        let record = Record { version: VERSION_MAX, value, expires: expires.map(Timestamp::from_micros) };
        draft().put(key, 0, record.clone()).commit(&store).await.unwrap();
        assert!(store.record(key).await.unwrap().as_ref() == Some(&record), "record {key:?} came back changed");
        assert_eq!(draft().check(key, VERSION_MAX).commit(&store).await, Ok(()), "record {key:?}");
        assert_eq!(draft().check(key, 0).commit(&store).await, CONFLICT, "record {key:?}");
        all.push((key.to_owned(), record));
    }
    assert!(store.scan("", None, 10).await.unwrap() == all, "a scan changed a record");
}

/// Writing a blob again, even twice in one commit, is not a conflict.
pub async fn a_blob_is_kept_once_under_its_digest(store: Arc<dyn Store>) {
    for (index, bytes) in awkward_values().into_iter().enumerate() {
        assert!(!has_blob(&store, &bytes).await, "blob {index} was there before it was written");
        for commit in [draft().blob(&bytes).blob(&bytes), draft().blob(&bytes)] {
            commit.commit(&store).await.unwrap();
            let found = store.blob(blob(&bytes).digest()).await.unwrap();
            assert!(found.as_ref() == Some(&bytes), "blob {index} came back changed");
        }
    }
}

/// Versions are compared for equality, in all 63 bits, whatever the change then does.
pub async fn a_change_needs_the_exact_version(store: Arc<dyn Store>) {
    let version = VERSION_MAX - 1;
    draft().put("k", 0, record(version, "old")).commit(&store).await.unwrap();
    for wrong in [0, 1, version - 1, version + 1, version & 0xffff_ffff] {
        for write in [Write::Keep, Write::Put(record(5, "new")), Write::Delete] {
            let result = draft().change("k", wrong, write.clone()).commit(&store).await;
            assert_eq!(result, CONFLICT, "{write:?} passed with the wrong version {wrong}");
        }
    }
    draft().check("k", version).commit(&store).await.unwrap();
    assert_eq!(store.record("k").await.unwrap(), Some(record(version, "old")));
    draft().put("k", version, record(5, "new")).commit(&store).await.unwrap();
    assert_eq!(store.record("k").await.unwrap(), Some(record(5, "new")));
    draft().delete("k", 5).commit(&store).await.unwrap();
    assert_eq!(store.record("k").await.unwrap(), None);
}

/// A record that was deleted is as absent as one that was never written, and a check leaves no trace.
pub async fn an_absent_record_has_version_zero(store: Arc<dyn Store>) {
    draft().put("deleted", 0, record(1, "")).put("NEVER", 0, record(1, "")).commit(&store).await.unwrap();
    draft().delete("deleted", 1).commit(&store).await.unwrap();
    for key in ["never", "deleted"] {
        for write in [Write::Keep, Write::Put(record(2, "")), Write::Delete] {
            assert_eq!(draft().change(key, 1, write.clone()).commit(&store).await, CONFLICT, "{write:?} of {key}");
        }
        draft().delete(key, 0).commit(&store).await.unwrap();
        draft().check(key, 0).commit(&store).await.unwrap();
        assert!(!has_record(&store, key).await, "{key} appeared");
        assert!(keys(&store, key, None, 10).await.is_empty(), "{key} appeared in a scan");
        draft().put(key, 0, record(2, "")).commit(&store).await.unwrap();
        assert!(has_record(&store, key).await, "{key} was not written");
    }
}

/// Every part of a commit is optional, and one without events makes no session.
pub async fn a_commit_needs_no_append(store: Arc<dyn Store>) {
    for commit in [draft(), draft().check("k", 0), draft().put("k", 0, record(1, "v")), draft().blob("b")] {
        commit.commit(&store).await.unwrap();
    }
    assert!(has_record(&store, "k").await && has_blob(&store, "b").await);
    assert_eq!(store.sessions(None, 10).await.unwrap(), []);
}

/// A commit stays whole when it has more parts than fit in one statement of a database.
pub async fn a_commit_may_be_large(store: Arc<dyn Store>) {
    const PARTS: usize = 5_000;
    let events: Vec<_> = (0..PARTS).map(event).collect();
    let commit = draft().append("s", 0, &events).blob("b");
    let commit = (0..PARTS).fold(commit, |commit, n| commit.put(&format!("k{n}"), 0, record(1, "v")));

    assert_eq!(commit.clone().check("z", 1).commit(&store).await, CONFLICT);
    assert_eq!((chain(&store, "s").await.head, keys(&store, "", None, 1).await), (head(0), vec![]));
    commit.check("z", 0).commit(&store).await.unwrap();
    assert!(chain(&store, "s").await.events == events && has_blob(&store, "b").await);
    assert_eq!(keys(&store, "", None, usize::MAX).await.len(), PARTS);
}

/// Writes keys that trip patterns, collations and range ends, and returns them in byte order.
async fn awkward_keys(store: &Arc<dyn Store>) -> Vec<&'static str> {
    let mut keys = vec![
        "a/2", "a/10", "a/", "a", "A/1", "a0", "a.", "a%", "a%b", "a_", "a_b", "axb", "a\\", "a\\b", "a*", "a?",
        "a[x]", "a ", "a'", "a/~", "a/~~", "a/B", "a/b", "b", "~", "~~",
    ];
    keys.iter().fold(draft(), |commit, key| commit.put(key, 0, record(1, key))).commit(store).await.unwrap();
    keys.sort_unstable();
    keys
}

/// No character of a prefix is a wildcard, and case matters.
pub async fn a_scan_takes_its_prefix_literally(store: Arc<dyn Store>) {
    let all = awkward_keys(&store).await;
    for prefix in all.iter().copied().chain(["", "%", "_", "A", "a[", "c"]) {
        let want: Vec<_> = all.iter().copied().filter(|key| key.starts_with(prefix)).collect();
        assert_eq!(keys(&store, prefix, None, usize::MAX).await, want, "wrong keys for the prefix {prefix:?}");
    }
}

/// The cursor need not be a key, and may lie before or beyond the prefix.
pub async fn a_scan_pages_in_byte_order(store: Arc<dyn Store>) {
    let all = awkward_keys(&store).await;
    for prefix in ["", "a/"] {
        for after in all.iter().copied().chain(["", "a/11", "~~~"]).map(Some).chain([None]) {
            for limit in [0, 1, 3, usize::MAX] {
                let want = all.iter().copied().filter(|key| key.starts_with(prefix) && Some(*key) > after);
                let want: Vec<_> = want.take(limit).collect();
                assert_eq!(keys(&store, prefix, after, limit).await, want, "{prefix:?} after {after:?}, limit {limit}");
            }
        }
    }
}

/// A record may be dropped only by a commit whose time is past the record's latest expiry.
pub async fn a_record_is_never_dropped_early(store: Arc<dyn Store>) {
    let until = |version, micros| Record { expires: Some(Timestamp::from_micros(micros)), ..record(version, "v") };
    let first = draft().at(10).put("due", 0, until(1, 1_000)).put("lasting", 0, record(1, "v"));
    let first = ["extended", "lifted", "rewritten"].iter().fold(first, |it, key| it.put(key, 0, until(1, 100)));
    first.commit(&store).await.unwrap();
    let second = draft().at(20).put("extended", 1, until(2, 2_000)).put("lifted", 1, record(2, "v"));
    second.delete("rewritten", 1).commit(&store).await.unwrap();
    draft().at(30).put("rewritten", 0, record(3, "v")).commit(&store).await.unwrap();

    // Enough appends and expiring records to trigger a store that purges only now and then.
    for n in 0..150 {
        draft().at(1_000).append("s", n, &[event(n)]).commit(&store).await.unwrap();
        draft().at(1_000).put(&format!("other/{n}"), 0, until(1, 1_001)).commit(&store).await.unwrap();
    }
    for (key, version) in [("due", 1), ("lasting", 1), ("extended", 2), ("lifted", 2), ("rewritten", 3)] {
        assert!(has_record(&store, key).await, "{key} was dropped early");
        assert_eq!(draft().at(1_000).check(key, version).commit(&store).await, Ok(()), "{key}");
    }
}

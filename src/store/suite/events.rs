//! Cases for chains: their bytes, their pages, their heads and the list of them.

use std::sync::Arc;

use belay_core::Timestamp;
use belay_core::store::{Head, Listed, Page};

use super::fixture::{CONFLICT, chain, draft, event, has_blob, head, id, record};
use crate::store::interface::Store;

/// A store that parses, re-encodes or normalises an event changes its hash.
pub async fn events_come_back_byte_for_byte(store: Arc<dyn Store>) {
    let events = [
        r#"{"z":1,"a":2,"a":3}"#,
        r#"{ "spaced" : [ 1.0, 1e+16, -0.0, 18446744073709551615 ] }"#,
        r#"{"escaped":"\u0000 \n \\n \" \\ \/ \u00e9 \ud83e\uddd7"}"#,
        "{\"raw\":\"\u{e9} e\u{301} 漢 🧗 \u{7f} \u{85} \u{2028} \u{feff} \u{fffd} \u{10ffff}\"}",
        r#"{"sql":"'); -- ? $1 %"}"#,
        "{}",
    ];
    let mut events: Vec<_> = events.iter().map(|event| event.as_bytes().to_vec()).collect();
    events.push(event("é".repeat(1 << 20)));
    draft().append("s", 0, &events[..4]).commit(&store).await.unwrap();
    draft().append("s", 4, &events[4..]).commit(&store).await.unwrap();

    let page = chain(&store, "s").await;
    assert_eq!((page.head, page.events.len()), (head(7), 7));
    for (index, (found, written)) in page.events.iter().zip(&events).enumerate() {
        assert!(found == written, "event {index} came back changed");
    }
}

/// Pages count events, wherever the commits that wrote them began and ended.
pub async fn a_page_starts_and_ends_at_any_event(store: Arc<dyn Store>) {
    let events: Vec<_> = (0..12).map(event).collect();
    for run in [0..3, 3..4, 4..9, 9..10, 10..12] {
        draft().append("s", run.start as u64, &events[run.clone()]).commit(&store).await.unwrap();
        draft().append("s2", run.start as u64, &vec![event("other"); run.len()]).commit(&store).await.unwrap();
    }
    for after in (0..=13).chain([1 << 32, i64::MAX as u64, 1 << 63, u64::MAX]) {
        for limit in [0, 1, 2, 3, 5, 12, 13, usize::MAX / 2, usize::MAX] {
            let events = events.iter().skip(after.min(12) as usize).take(limit).cloned().collect();
            let page = store.events(&id("s"), after, limit).await.unwrap();
            assert_eq!(page, Page { head: head(12), events }, "wrong page after {after} with limit {limit}");
        }
    }
}

/// Ids match exactly: not by case, by prefix or as patterns.
pub async fn an_unknown_session_is_empty(store: Arc<dyn Store>) {
    assert_eq!(chain(&store, "abc").await, Page::default());
    assert_eq!(store.sessions(None, 10).await.unwrap(), []);
    draft().append("abc", 0, &[event(0)]).commit(&store).await.unwrap();
    for unknown in ["ABC", "ab", "abcd", "a_c"] {
        assert_eq!(chain(&store, unknown).await, Page::default(), "session {unknown}");
        assert_eq!(store.events(&id(unknown), 5, 1).await.unwrap(), Page::default(), "session {unknown}");
    }
}

/// The count and the hash must both match, in a new session as in an old one.
pub async fn an_append_needs_the_exact_head(store: Arc<dyn Store>) {
    let mixed = |count, hash_of| Head { count, hash: head(hash_of).hash };
    for wrong in [head(1), mixed(0, 1), mixed(1, 0)] {
        let result = draft().append_at("s", wrong, &[event("x")]).commit(&store).await;
        assert_eq!(result, CONFLICT, "a new session took the wrong head {wrong:?}");
    }
    assert_eq!(store.sessions(None, 10).await.unwrap(), []);

    let events = vec![event(0), event(1), event(2)];
    draft().append("s", 0, &events[..1]).commit(&store).await.unwrap();
    draft().append("s", 1, &events[1..2]).commit(&store).await.unwrap();
    for wrong in [head(0), head(1), head(3), mixed(2, 1), mixed(2, 0), mixed(1, 2), mixed(3, 2), mixed(0, 2)] {
        let result = draft().append_at("s", wrong, &[event("x")]).commit(&store).await;
        assert_eq!(result, CONFLICT, "a session took the wrong head {wrong:?}");
    }
    let last = draft().append("s", 2, &events[2..]);
    last.clone().commit(&store).await.unwrap();
    assert_eq!(last.commit(&store).await, CONFLICT, "a commit was taken twice");
    assert_eq!(chain(&store, "s").await, Page { head: head(3), events });
}

/// Whichever check fails, first or last, no event, record or blob is left.
pub async fn a_commit_is_all_or_nothing(store: Arc<dyn Store>) {
    let first = draft().at(1).append("s", 0, &[event(0)]);
    let first = first.put("b", 0, record(1, "old")).put("c", 0, record(1, "old")).put("d", 0, record(1, "old"));
    first.commit(&store).await.unwrap();
    let state = async || {
        let records = store.scan("", None, 10).await.unwrap();
        let sessions = store.sessions(None, 10).await.unwrap();
        (chain(&store, "s").await, records, sessions, has_blob(&store, "blob").await)
    };
    let second = |[after, a, b, c, d]: [u64; 5]| {
        let commit = draft().at(2).append("s", after, &[event(1)]).blob("blob");
        commit.put("a", a, record(2, "new")).put("b", b, record(2, "new")).delete("c", c).check("d", d)
    };

    let before = state().await;
    let right = [1, 0, 1, 1, 1];
    for check in 0..right.len() {
        let mut wrong = right;
        wrong[check] = 7;
        assert_eq!(second(wrong).commit(&store).await, CONFLICT, "check {check} was not made");
        assert_eq!(state().await, before, "a commit that failed check {check} left something behind");
    }

    second(right).commit(&store).await.unwrap();
    let (page, records, _, blob) = state().await;
    assert_eq!(page, Page { head: head(2), events: vec![event(0), event(1)] });
    let want = [("a", record(2, "new")), ("b", record(2, "new")), ("d", record(1, "old"))];
    assert_eq!(records, want.map(|(key, record)| (key.to_owned(), record)));
    assert!(blob);
}

/// The order is that of bytes, not of a locale or of creation.
pub async fn sessions_are_listed_in_byte_order(store: Arc<dyn Store>) {
    let mut all = Vec::new();
    for (name, at) in ["b", "a_b", "B", "10", "a-b", "_", "9", "ab", "a", "-", &"z".repeat(64)].into_iter().zip(1..) {
        draft().at(at).append(name, 0, &[event(0)]).commit(&store).await.unwrap();
        draft().at(at + 100).append(name, 1, &[event(1), event(2)]).commit(&store).await.unwrap();
        all.push(Listed { id: id(name), head: head(3), updated: Timestamp::from_micros(at + 100) });
    }
    all.sort_by(|a, b| a.id.cmp(&b.id));

    let cursors = all.iter().map(|listed| listed.id.clone()).chain([id("aa"), id("A")]);
    for after in cursors.map(Some).chain([None]) {
        for limit in [0, 1, 3, usize::MAX] {
            let want: Vec<_> = all.iter().filter(|it| Some(&it.id) > after.as_ref()).take(limit).cloned().collect();
            assert_eq!(store.sessions(after.as_ref(), limit).await.unwrap(), want, "after {after:?}, limit {limit}");
        }
    }
}

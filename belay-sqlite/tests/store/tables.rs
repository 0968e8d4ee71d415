//! The view, the purge, and what reads show of rows that were changed by hand.

use belay::store::{Commit, Head, StoreError};
use belay::{Store, Timestamp};

use crate::fixture::{File, append, commit, events, head, id, with_record};

#[tokio::test]
async fn the_view_has_one_row_for_each_event_with_its_exact_bytes() {
    let file = File::new();
    let store = file.open().await;
    let lines = [
        r#"{"at":"2025-01-01T00:00:00.000000+00:00","payload":{"n":1.0},"step_seq":null,"type":"first"}"#,
        r#"{"payload":{"text":"\n \\n \\\n \" \u0000 \u005c é 🧗 \\"}, "step_seq":7, "type":"second"}"#,
        r"not JSON \",
        r#"{"type":"fourth"}"#,
    ];
    commit(&store, append("s", 0, &lines[..1])).await.unwrap();
    commit(&store, append("other", 0, &["{}"])).await.unwrap();
    commit(&store, append("s", 1, &lines[1..])).await.unwrap();

    type Text = Option<String>;
    let query = "SELECT position, type, step_seq, at, payload, event FROM events WHERE session_id = 's' ORDER BY 1";
    let rows: Vec<(i64, Text, Option<i64>, Text, Text, String)> =
        sqlx::query_as(query).fetch_all(&mut file.connect().await).await.unwrap();
    assert_eq!(rows.iter().map(|row| &row.5).collect::<Vec<_>>(), lines);
    assert_eq!(
        rows.iter().map(|row| (row.0, row.1.as_deref(), row.2)).collect::<Vec<_>>(),
        [(1, Some("first"), None), (2, Some("second"), Some(7)), (3, None, None), (4, Some("fourth"), None)]
    );
    assert_eq!(rows[0].3.as_deref(), Some("2025-01-01T00:00:00.000000+00:00"));
    assert_eq!(rows[0].4.as_deref(), Some(r#"{"n":1.0}"#));
}

fn at(micros: i64, mut commit: Commit) -> Commit {
    commit.at = Timestamp::from_micros(micros);
    commit
}

#[tokio::test]
async fn expired_records_are_purged_a_few_at_a_time() {
    let file = File::new();
    let store = file.open().await;
    let expired = async || file.number("SELECT count(*) FROM records WHERE expires = 10").await;
    let first = with_record(with_record(Commit::default(), "lasting", None), "due", Some(20));
    commit(&store, (0..200).fold(first, |all, n| with_record(all, &n.to_string(), Some(10)))).await.unwrap();

    let lost = commit(&store, at(20, with_record(append("s", 9, &["{}"]), "new", Some(30)))).await;
    assert_eq!((lost, expired().await), (Err(StoreError::Conflict), 200));
    commit(&store, at(20, with_record(Commit::default(), "new", Some(30)))).await.unwrap();
    assert_eq!(expired().await, 135);

    for n in 0..768 {
        commit(&store, at(20, append("s", n, &["{}"]))).await.unwrap();
    }
    let left = store.scan("", None, 999).await.unwrap();
    assert_eq!(left.iter().map(|(key, _)| key).collect::<Vec<_>>(), ["due", "lasting", "new"]);
}

/// A session `s` of the events 1 to 6, in three commits, that `sql` has then changed.
async fn changed_by(sql: &'static str) -> (belay_sqlite::SqliteStore, File) {
    let file = File::new();
    let store = file.open().await;
    for (after, lines) in [(0, ["1", "2"]), (2, ["3", "4"]), (4, ["5", "6"])] {
        commit(&store, append("s", after, &lines)).await.unwrap();
    }
    file.run(sql).await;
    (store, file)
}

#[tokio::test]
async fn a_tail_that_was_cut_off_leaves_the_head() {
    let (store, _file) = changed_by("DELETE FROM commits WHERE position = 5").await;
    let page = store.events(&id("s"), 0, 9).await.unwrap();
    assert_eq!((page.head, page.events.len()), (head(6), 4));
}

#[tokio::test]
async fn a_gap_does_not_hide_the_events_after_it() {
    let (store, _file) = changed_by("DELETE FROM commits WHERE position = 3").await;
    assert_eq!(events(&store, "s", 0, 9).await, ["1", "2", "5", "6"]);
    assert_eq!(events(&store, "s", 2, 1).await, ["5"]);
}

#[tokio::test]
async fn an_added_event_cannot_hide_between_two_pages() {
    for sql in [
        "UPDATE commits SET lines = lines || char(10) || 'added' WHERE position = 1",
        "INSERT INTO commits VALUES ('s', 2, 'added')",
        "INSERT INTO commits VALUES ('s', 0, 'added')",
        "INSERT INTO commits VALUES ('s', -5, 'added')",
        "INSERT INTO commits VALUES ('s', 6, 'added')",
        "INSERT INTO commits VALUES ('s', 99, 'added')",
    ] {
        let (store, _file) = changed_by(sql).await;
        for limit in 1..8 {
            let (mut seen, mut shown) = (0, false);
            while !shown && seen < 9 {
                match store.events(&id("s"), seen, limit).await {
                    Ok(page) if page.events.is_empty() => break,
                    Ok(page) => {
                        shown = page.events.contains(&b"added".to_vec());
                        seen += page.events.len() as u64;
                    }
                    Err(error) => shown = error.to_string().contains("overlap"),
                }
            }
            assert!(shown, "{sql}, in pages of {limit}");
        }
    }
}

#[tokio::test]
async fn a_session_is_listed_while_it_has_a_head_or_an_event() {
    let (store, file) = changed_by("DELETE FROM sessions").await;
    for name in ["a", "t", "z"] {
        commit(&store, append(name, 0, &["{}"])).await.unwrap();
    }
    file.run("DELETE FROM commits WHERE session_id = 't'").await;
    let all = [(id("a"), head(1)), (id("s"), Head::default()), (id("t"), head(1)), (id("z"), head(1))];
    for (start, limit) in [(0, 4), (0, 2), (1, 1), (1, 2), (2, 1)] {
        let listed = store.sessions(all[..start].last().map(|(id, _)| id), limit).await.unwrap();
        assert_eq!(listed.into_iter().map(|it| (it.id, it.head)).collect::<Vec<_>>(), all[start..start + limit]);
    }
    assert_eq!(events(&store, "s", 0, 9).await.len(), 6);
}

#[tokio::test]
async fn a_head_that_cannot_be_read_is_an_error() {
    let (store, _file) = changed_by("UPDATE sessions SET hash = x'00'").await;
    let error = store.events(&id("s"), 0, 9).await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
}

//! What people see by SQL, and what becomes of rows over time or by hand.

use belay::store::Commit;
use belay::{Store, Timestamp};
use belay_fixtures::commits::{append, commit, events, head, id, with_record};
use belay_fixtures::schema::Schema;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_view_has_a_row_for_each_event_in_any_encoding() {
    let lines = [
        r#"{"at":"noon","payload":{"text":"a\u0000\\u0000\n漢"},"step_seq":7,"type":"one"}"#,
        "damaged \0",
        r#"{"payload":{"text":"é"},"step_seq":null,"type":"two"}"#,
    ];
    for (schema, wide) in [(Schema::new(), "漢"), (Schema::in_latin1().await, "?")] {
        let store = schema.open().await;
        commit(&store, append("s", 0, &lines[..2])).await.unwrap();
        commit(&store, append("s", 2, &lines[2..])).await.unwrap();
        let query = "SELECT position, type, step_seq, payload ->> 'text', event FROM events ORDER BY position";
        type Row = (i64, Option<String>, Option<i64>, Option<String>, Vec<u8>);
        let rows: Vec<Row> = sqlx::query_as(query).fetch_all(&mut schema.run("").await).await.unwrap();
        let want: [Row; 3] = [
            (1, Some("one".into()), Some(7), Some(format!("a?\\u0000\n{wide}")), lines[0].into()),
            (2, None, None, None, lines[1].into()),
            (3, Some("two".into()), None, Some("é".into()), lines[2].into()),
        ];
        assert_eq!(rows, want);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_key_may_hold_nul_and_any_unicode() {
    let schema = Schema::in_latin1().await;
    let store = schema.open().await;
    let keys = ["a", "a\0", "a\0b", "aé", "a漢", "a🧗"];
    commit(&store, keys.iter().fold(Commit::default(), |it, key| with_record(it, key, None))).await.unwrap();
    let found = store.scan("a", Some("a"), 9).await.unwrap();
    assert_eq!(found.iter().map(|(key, _)| key).collect::<Vec<_>>(), keys[1..]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn expired_records_do_not_pile_up() {
    let schema = Schema::new();
    let store = schema.open().await;
    let old = (0..100).fold(Commit::default(), |it, n| with_record(it, &format!("old/{n}"), Some(10)));
    commit(&store, with_record(old, "lasting", None)).await.unwrap();
    for key in ["new/1", "new/2"] {
        let mut later = with_record(Commit::default(), key, Some(30));
        later.at = Timestamp::from_micros(20);
        commit(&store, later).await.unwrap();
    }
    assert_eq!(schema.number("SELECT count(*) FROM records").await, 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_were_changed_by_hand_show() {
    let schema = Schema::new();
    let store = schema.open().await;
    for (session, after) in [("cut", 0), ("cut", 1), ("headless", 0)] {
        commit(&store, append(session, after, &["{}"])).await.unwrap();
    }
    let changes = "DELETE FROM commits WHERE position = 2; DELETE FROM sessions WHERE id = 'headless';
                   INSERT INTO commits VALUES ('headless', -5, 'early'), ('headless', 9223372036854775807, 'late')";
    schema.run(changes).await;
    let cut = store.events(&id("cut"), 0, 9).await.unwrap();
    assert_eq!((cut.head, cut.events.len()), (head(2), 1));
    assert_eq!(store.sessions(None, 9).await.unwrap()[1].id, id("headless"));
    assert_eq!(events(&store, "headless", 0, 9).await, ["early", "{}"]);
    assert_eq!(events(&store, "headless", 1, 9).await, ["late"]);
}

//! The SQL view `events`, on ledgers of each format and on sessions that change format partway.

use belay::store::EventView;
use belay::{Rewind, Store, Value, json};
use belay_fixtures::formats::fixture::{Fixture, principal};
use belay_fixtures::formats::world::{World, set};
use belay_postgres::PostgresStore;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions as _, SqliteConnection};

/// A session, a position, a link, a type, a step, a time and a payload.
type Row<Payload> = (String, i64, i64, String, Option<i64>, String, Payload);

const ROWS: &str = "
    SELECT session_id, position, link, type, step_seq, at, CAST(payload AS text)
    FROM events ORDER BY session_id, position";

async fn go_on(fixture: &Fixture, store: impl Store) {
    let facts = fixture.facts();
    let governor = fixture.governor(store, &World::new(facts.world), facts.written_at).build().unwrap();
    let session = governor.resume(&facts.waiting, principal("bot")).await.unwrap();
    let call = belay::Call::new("nonsense", json!({ "none": null, "text": "é \"\\\n", "inner": { "none": null } }));
    assert_eq!(session.govern(call).await.unwrap().status(), "refused");
    assert_eq!(session.govern(set("motto", "later")).await.unwrap().status(), "done");
    assert!(
        governor.operator(principal("dana")).rewind(&facts.closed, Rewind::all()).await.unwrap().is_fully_rewound()
    );
}

async fn expected(store: &impl Store) -> Vec<Row<Value>> {
    let mut rows = Vec::new();
    for session in store.sessions(None, 100).await.unwrap() {
        let mut view = EventView::new(session.id.clone());
        let mut position = 0;
        for (link, line) in (1..).zip(store.events(&session.id, 0, 1_000).await.unwrap().events) {
            for event in view.expand(&line).unwrap() {
                let event: Value = serde_json::from_slice(&event).unwrap();
                let text = |key: &str| event[key].as_str().unwrap().to_owned();
                position += 1;
                let step = event["step_seq"].as_i64();
                rows.push((
                    text("session_id"),
                    position,
                    link,
                    text("type"),
                    step,
                    text("at"),
                    event["payload"].clone(),
                ));
            }
        }
    }
    rows
}

fn parsed(rows: Vec<Row<String>>) -> Vec<Row<Value>> {
    let parse = |row: Row<String>| (row.0, row.1, row.2, row.3, row.4, row.5, serde_json::from_str(&row.6).unwrap());
    rows.into_iter().map(parse).collect()
}

async fn version(connection: &mut SqliteConnection) -> i64 {
    sqlx::query_scalar("PRAGMA user_version").fetch_one(connection).await.unwrap()
}

#[tokio::test]
async fn on_sqlite_the_first_commit_upgrades_the_view_to_show_every_event() {
    for (format, fixture) in (1..).zip(crate::released()) {
        let (store, copy) = fixture.sqlite().await;
        let mut sql = SqliteConnectOptions::new().filename(copy.path().join("ledger.db")).connect().await.unwrap();
        let before = expected(&store).await;
        assert_eq!(version(&mut sql).await, format);

        go_on(&fixture, store.clone()).await;
        assert_eq!(version(&mut sql).await, 2);
        let rows = parsed(sqlx::query_as(ROWS).fetch_all(&mut sql).await.unwrap());
        assert_eq!(rows, expected(&store).await);
        assert!(rows.len() > before.len() && before.iter().all(|row| rows.contains(row)));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_the_owner_upgrades_the_view_to_show_every_event() {
    for (format, fixture) in (1..).zip(crate::released()) {
        let (store, schema) = crate::postgres::restore(&fixture).await;
        go_on(&fixture, store).await;
        assert_eq!(schema.number("SELECT sum(version) FROM belay_format").await, format);

        let store = PostgresStore::connect(&schema.url).await.unwrap();
        assert_eq!(schema.number("SELECT sum(version) FROM belay_format").await, 2);
        let rows = parsed(sqlx::query_as(ROWS).fetch_all(&mut schema.run("").await).await.unwrap());
        // `jsonb` cannot hold NUL.
        let expected = json!(expected(&store).await).to_string().replace("\\u0000", "?");
        assert_eq!(json!(rows).to_string(), expected);
    }
}

//! The role that can append and not alter, and roles that can do less.

use belay::Store as _;
use belay::store::Commit;
use belay_fixtures::commits::{append, commit, events, head, id};
use belay_fixtures::schema::Schema;
use belay_postgres::PostgresStore;
use sqlx::{Connection, PgConnection};
use url::Url;

use crate::fixture::assert_failed;

/// Makes the ledger and a role with the very grants that the manual shows.
pub(crate) async fn appender(schema: &Schema) -> Url {
    let manual = include_str!("../../../docs/stores.md").lines();
    let grants: Vec<_> = manual.filter(|line| line.starts_with("GRANT ")).collect();
    schema.open().await.close().await.unwrap();
    let url = schema.role().await;
    schema.run(&grants.concat().replace("belay_agent", "$name").replace("belay", "$name")).await;
    url
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_documented_role_appends_and_alters_nothing() {
    let schema = Schema::new();
    let url = appender(&schema).await;
    let store = PostgresStore::connect(&url).await.unwrap();
    commit(&store, append("s", 0, &["{}"])).await.unwrap();

    let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
    for sql in [
        "UPDATE commits SET lines = ''",
        "DELETE FROM commits",
        "TRUNCATE commits",
        "INSERT INTO commits VALUES ('s', 0, '')",
        "DROP TABLE commits CASCADE",
        "UPDATE sessions SET count = 0",
        "DELETE FROM sessions",
        "UPDATE blobs SET bytes = ''",
        "DELETE FROM blobs",
        "DROP FUNCTION write",
    ] {
        let error = sqlx::raw_sql(sql).execute(&mut connection).await.unwrap_err();
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), "42501", "{sql}");
    }
    assert_eq!(sqlx::query("SELECT * FROM events").fetch_all(&mut connection).await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_documented_role_cannot_erase() {
    let schema = Schema::new();
    let store = PostgresStore::connect(appender(&schema).await).await.unwrap();
    commit(&store, append("s", 0, &["{}"])).await.unwrap();

    let mut rewriting = append("s", 1, &["{}"]);
    rewriting.removal.get_or_insert_default().lines.insert(1, b"[]".into());
    let mut removing = Commit::default();
    removing.removal.get_or_insert_default().session = Some((id("s"), head(1)));
    for erasure in [rewriting, removing] {
        assert_failed(store.erase(erasure.into()).await, "permission denied");
    }
    assert_failed(store.compact().await, "does not own");
    assert_eq!(events(&store, "s", 0, 9).await, ["{}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_may_only_read_cannot_commit() {
    let schema = Schema::new();
    let store = PostgresStore::connect(appender(&schema).await).await.unwrap();
    commit(&store, append("s", 0, &["{}"])).await.unwrap();
    schema.run("REVOKE EXECUTE ON FUNCTION write FROM $name").await;
    assert_failed(commit(&store, append("s", 1, &["{}"])).await, "grant this role");
    assert_eq!(events(&store, "s", 0, 9).await, ["{}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_owns_an_empty_schema_can_make_the_ledger() {
    let schema = Schema::new();
    let url = schema.role().await;
    assert!(PostgresStore::connect(&url).await.unwrap_err().to_string().contains("permission denied"));
    schema.run("CREATE SCHEMA $name AUTHORIZATION $name").await;
    commit(&PostgresStore::connect(&url).await.unwrap(), append("s", 0, &["{}"])).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_roles_settings_weaken_no_commit() {
    let schema = Schema::new();
    let url = appender(&schema).await;
    // A deferred trigger fires as the transaction commits, after the function has returned.
    let watch = "
        ALTER ROLE $name SET synchronous_commit = off;
        ALTER ROLE $name SET default_transaction_isolation = 'repeatable read';
        CREATE TABLE seen (setting text);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
            INSERT INTO $name.seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER see AFTER INSERT ON commits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION see()";
    schema.run(watch).await;
    let store = PostgresStore::connect(&url).await.unwrap();
    for after in 0..2 {
        commit(&store, append("s", after, &["{}"])).await.unwrap();
    }
    assert_eq!(schema.number("SELECT count(*) FROM seen WHERE setting = 'on'").await, 2);
}

//! What is particular to PostgreSQL.

use belay_fixtures::schema::Schema;
use belay_postgres::PostgresDryRun;

use super::*;

pub(super) struct Postgres(Schema);

impl Database for Postgres {
    async fn new() -> Self {
        let schema = Schema::new();
        let trigger = "
            CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN INSERT INTO audit VALUES (old.id); RETURN old; END';
            CREATE TRIGGER audit AFTER DELETE ON records FOR EACH ROW EXECUTE FUNCTION audit()";
        schema.run(&format!("CREATE SCHEMA $name; {TABLES}; {trigger}")).await;
        Self(schema)
    }

    fn with_timeouts(&self, timeout: Duration, lock_timeout: Duration) -> impl Transport {
        PostgresDryRun::new(&self.0.url).unwrap().timeout(timeout).lock_timeout(lock_timeout)
    }

    async fn run(&self, sql: &str) -> impl Sized {
        self.0.run(sql).await
    }

    async fn number(&self, sql: &str) -> i64 {
        self.0.number(sql).await
    }

    async fn is_locked(&self) -> bool {
        self.number("SELECT count(*) FROM pg_locks WHERE relation = 'records'::regclass").await > 0
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_value_takes_the_type_of_its_column() {
    let (db, uuid) = (Postgres::new().await, "6f1c0c4e-8a5b-4b57-9d0e-3f2a1b7c9d10");
    db.run(&format!(
        r#"CREATE TYPE "Mood" AS ENUM ('calm', 'wary');
           CREATE TABLE typed (at timestamptz, key uuid, price numeric, mood "Mood", code char(3), doc jsonb, name text);
           INSERT INTO typed VALUES ('2020-01-01Z', '{uuid}', 18446744073709551615, 'wary', 'EUR', '{{"a": [1]}}', 'a",\b')"#
    ))
    .await;
    for (test, hit, miss) in [
        ("at < :v", json!("2020-01-01T00:00:01Z"), json!("2020-01-01T01:00:00+01:00")),
        ("at + make_interval(days => :v) > '2020-01-05Z'", json!(5), json!(3)),
        ("key = :v", json!(uuid), json!(null)),
        ("key = ANY(:v)", json!([uuid, null]), json!([])),
        ("price = :v", json!(u64::MAX), json!("18446744073709551615.01")),
        ("mood = :v", json!("wary"), json!("calm")),
        ("mood = ANY(:v)", json!(["wary"]), json!(["calm"])),
        ("code = :v", json!("EUR"), json!("EURO")),
        ("doc @> :v", json!({ "a": [1] }), json!([1])),
        ("name = ANY(:v)", json!(["a\",\\b"]), json!(["a", "NULL"])),
        ("7 = ANY(:v)", json!([7, 8]), json!([8])),
        (":v::text IS NULL OR name = :v", json!(null), json!("other")),
        (":v > 9", json!(10), json!(9)),
    ] {
        let statement = format!("DELETE FROM typed WHERE {test}");
        for (value, rows) in [(hit, 1), (miss, 0)] {
            assert_eq!(db.count(&statement, json!({ "v": value })).await, Ok(rows), "{test} with {value}");
        }
    }
    assert_fails(db.count("DELETE FROM typed WHERE key = :v", json!({ "v": "7" })).await, "invalid input");
    assert_fails(
        db.count("DELETE FROM typed WHERE :v IS NULL", json!({ "v": "a" })).await,
        "give the parameter a type",
    );
    assert_eq!(db.number("SELECT count(*) FROM typed").await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_only_reads_can_count_with_a_select() {
    let db = Postgres::new().await;
    let reader = PostgresDryRun::new(db.0.role().await).unwrap();
    db.run("GRANT USAGE ON SCHEMA $name TO $name; GRANT SELECT ON records TO $name").await;
    assert_eq!(count(&reader, "SELECT 1 FROM records", json!({})).await, Ok(10));
    assert_fails(count(&reader, "DELETE FROM records", json!({})).await, "permission denied");
    assert!(!format!("{reader:?}").contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_function_can_commit_but_a_sequence_moves_on() {
    let db = Postgres::new().await;
    db.run(
        "CREATE SEQUENCE tickets;
         CREATE PROCEDURE keep() LANGUAGE plpgsql AS 'BEGIN DELETE FROM notes; COMMIT; END';
         CREATE FUNCTION kept() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN CALL keep(); RETURN true; END'",
    )
    .await;
    assert_fails(db.count("DELETE FROM invoices WHERE kept()", json!({})).await, "invalid transaction termination");
    assert_fails(db.count("SELECT 1 WHERE nextval('tickets') > 0", json!({})).await, "read-only transaction");
    assert_eq!(db.count("UPDATE records SET year = nextval('tickets')", json!({})).await, Ok(10));
    assert_eq!(db.number("SELECT nextval('tickets')").await, 11);
    db.assert_untouched().await;
}

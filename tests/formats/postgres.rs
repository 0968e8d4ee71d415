//! Makes and restores a fixture's PostgreSQL dump.

use std::fs;
use std::io::Write as _;
use std::process::Command;

use belay_fixtures::formats::fixture::Fixture;
use belay_fixtures::formats::generate;
use belay_fixtures::schema::Schema;
use belay_postgres::PostgresStore;

/// Runs the fixture's sessions on PostgreSQL, and adds `ledger.sql`, which must not exist.
pub(crate) async fn dump(fixture: &Fixture) {
    let schema = Schema::new();
    let store = PostgresStore::connect(&schema.url).await.unwrap();
    assert_eq!(generate::fill(fixture, store.clone()).await.1, fixture.facts());
    store.close().await.unwrap();

    let options = ["--inserts", "--no-owner", "--schema", &schema.name, "--dbname", schema.url.as_str()];
    let output = Command::new("pg_dump").args(options).output().expect("put pg_dump on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let dump = String::from_utf8(output.stdout).unwrap();
    // These two are commands of psql, and no SQL.
    let is_sql = |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
    let sql: String = dump.split_inclusive('\n').filter(is_sql).collect();
    fs::File::create_new(fixture.file("ledger.sql")).unwrap().write_all(sql.as_bytes()).unwrap();
}

/// Restores the dump under a new name, so that any number of copies can share a database.
pub(crate) async fn restore(fixture: &Fixture) -> (PostgresStore, Schema) {
    let (schema, sql) = (Schema::new(), fs::read_to_string(fixture.file("ledger.sql")).unwrap());
    let dumped = sql.lines().find_map(|line| line.strip_prefix("CREATE SCHEMA ")?.strip_suffix(';')).unwrap();
    schema.run(&sql.replace(dumped, &schema.name)).await;
    (PostgresStore::connect_existing(&schema.url).await.unwrap(), schema)
}

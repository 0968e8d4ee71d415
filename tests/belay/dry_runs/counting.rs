//! What both transports count, and that they leave the rows as they were.

use super::*;

on_both!(
    only_the_rows_of_the_statement_are_counted_and_none_changes,
    a_value_is_never_sql_and_loses_no_digit,
    what_cannot_run_is_an_error_and_not_zero,
    a_statement_is_stopped_at_its_timeout,
    a_lock_is_not_waited_for_past_its_timeout,
    a_dropped_count_stops_and_rolls_back,
);

async fn only_the_rows_of_the_statement_are_counted_and_none_changes(db: impl Database) {
    for statement in [
        // This also cascades to three notes, and fires a trigger four times.
        "DELETE FROM records WHERE year < :year",
        "DELETE FROM records WHERE year < :year RETURNING *; -- and a comment",
        "UPDATE records SET name = ';:year' WHERE year < :year AND id <> :year",
        "SELECT id, id FROM records WHERE year < :year ORDER BY name -- a comment",
        "SELECT count(*) FROM records WHERE year < :year GROUP BY id",
        "WITH old AS (SELECT id FROM records WHERE year < :year) DELETE FROM records WHERE id IN (SELECT id FROM old)",
    ] {
        assert_eq!(db.count(statement, json!({ "year": 2015 })).await, Ok(4), "{statement}");
        assert!(!db.is_locked().await);
        assert_eq!(db.count(statement, json!({ "year": 1999 })).await, Ok(0), "{statement}");
    }
    db.assert_untouched().await;
}

async fn a_value_is_never_sql_and_loses_no_digit(db: impl Database) {
    let name = "' OR 1=1; COMMIT; -- :id \\ 漢";
    let insert = format!("INSERT INTO records VALUES (9007199254740993, NULL, '{}')", name.replace('\'', "''"));
    db.run(&insert).await;
    for (test, value, rows) in [
        ("name = :v", json!(name), 1),
        ("id = :v", json!(9_007_199_254_740_993_i64), 1),
        ("id = :v", json!(9_007_199_254_740_992_i64), 0),
        ("year < :v", json!(2012.5), 2),
        ("year IS NOT DISTINCT FROM :v", json!(null), 1),
        ("id < 4 AND :v", json!(true), 3),
    ] {
        let counted = db.count(&format!("DELETE FROM records WHERE {test}"), json!({ "v": value })).await;
        assert_eq!(counted, Ok(rows), "{test} with {value}");
    }
    db.assert_untouched().await;
}

async fn what_cannot_run_is_an_error_and_not_zero(db: impl Database) {
    for (statement, words) in [
        ("DELETE FROM nowhere", "nowhere"),
        ("DELETE FROM records WHERE AND", "syntax error"),
        ("DELETE FROM records", " constraint "),
        ("DELETE FROM records WHERE id = :other", "`:other` has no value"),
        ("DELETE FROM records WHERE name IN (:list)", "`:list` is a list"),
        ("DELETE FROM notes; COMMIT", "several statements"),
        ("DROP TABLE notes", "another kind"),
        ("SELECT count(*) FROM records", "write `SELECT 1"),
    ] {
        let counted = db.count(statement, json!({ "list": ["r1"] })).await;
        assert_fails(counted.map_err(|why| why.replace(';', " ;")), words);
    }
    db.assert_untouched().await;
}

async fn a_statement_is_stopped_at_its_timeout(db: impl Database) {
    let dry_run = db.with_timeouts(Duration::from_millis(500), LONG);
    assert_fails(count(&dry_run, ENDLESS, json!({})).await, "stopped at its time-out");
    assert!(!db.is_locked().await);
    assert_eq!(count(&dry_run, "DELETE FROM notes", json!({})).await, Ok(3));
    db.assert_untouched().await;
}

async fn a_lock_is_not_waited_for_past_its_timeout(db: impl Database) {
    let holder = db.run("BEGIN; DELETE FROM records WHERE id = 2").await;
    let delete = "DELETE FROM records WHERE id < 4";
    assert_fails(count(&db.with_timeouts(LONG, SHORT), delete, json!({})).await, "holds a lock");
    drop(holder);
    assert_eq!(db.count(delete, json!({})).await, Ok(3));
    db.assert_untouched().await;
}

async fn a_dropped_count_stops_and_rolls_back(db: impl Database) {
    let running = async {
        db.await_locked(true).await;
        tokio::time::sleep(SHORT).await;
    };
    tokio::select! {
        counted = db.count(ENDLESS, json!({})) => panic!("it ended with {counted:?}"),
        () = running => {}
    }
    db.await_locked(false).await;
    db.assert_untouched().await;
}

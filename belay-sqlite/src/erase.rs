//! Takes erased data out of the tables, and then out of the file and its log.

use std::path::Path;

use belay::store::{Commit, Removal};
use sqlx::{Connection, SqliteConnection};

use crate::open::{self, OpenError};

/// The row that holds the line at position `?2`.
const ROW: &str = "
    SELECT position, CAST(lines AS BLOB) FROM commits WHERE session_id = ?1 AND position <= ?2
    ORDER BY position DESC LIMIT 1";

const LOG_IN_USE: &str = "a long read in another process keeps the write-ahead log in use";

/// Says whether a session that the commit removes ends where it must.
pub(crate) async fn passes_check(connection: &mut SqliteConnection, commit: &Commit) -> Result<bool, sqlx::Error> {
    let Some((session, head)) = commit.removal.as_ref().and_then(|removal| removal.session.as_ref()) else {
        return Ok(true);
    };
    sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM sessions WHERE id = ? AND count = ? AND hash = ?)")
        .bind(session.as_str())
        .bind(head.count.cast_signed())
        .bind(head.hash.as_bytes().as_slice())
        .fetch_one(connection)
        .await
}

/// Makes a commit's removal, if it has one, in the transaction that wrote the rest of it.
pub(crate) async fn take_out(connection: &mut SqliteConnection, commit: &Commit) -> Result<(), sqlx::Error> {
    let Some(removal) = &commit.removal else { return Ok(()) };
    if let Some(append) = &commit.append {
        rewrite_lines(connection, append.session.as_str(), removal).await?;
    }
    if let Some((session, _)) = &removal.session {
        for delete in ["DELETE FROM commits WHERE session_id = ?", "DELETE FROM sessions WHERE id = ?"] {
            sqlx::query(delete).bind(session.as_str()).execute(&mut *connection).await?;
        }
    }
    let digests: serde_json::Value = removal.blobs.iter().map(ToString::to_string).collect();
    let delete = sqlx::query("DELETE FROM blobs WHERE digest IN (SELECT value FROM json_each(?))");
    delete.bind(digests.to_string()).execute(connection).await.map(drop)
}

async fn rewrite_lines(connection: &mut SqliteConnection, session: &str, removal: &Removal) -> Result<(), sqlx::Error> {
    for line in removal.lines.keys() {
        let row = sqlx::query_as(ROW).bind(session).bind(line.cast_signed());
        let (position, lines): (i64, Vec<u8>) = row.fetch_one(&mut *connection).await?;
        if let Some(lines) = removal.rewrite(position.cast_unsigned(), &lines) {
            let update =
                sqlx::query("UPDATE commits SET lines = CAST(? AS TEXT) WHERE session_id = ? AND position = ?");
            update.bind(lines).bind(session).bind(position).execute(&mut *connection).await?;
        }
    }
    Ok(())
}

/// Rebuilds the file from its rows, and empties the log. It has a connection of its own, whose temporary copy of the
/// ledger is on disk and not in memory.
pub(crate) async fn compact(path: &Path) -> Result<(), OpenError> {
    let mut connection = open::writable(path, "FILE").await?;
    sqlx::raw_sql("VACUUM").execute(&mut connection).await?;
    let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)").fetch_all(&mut connection).await;
    connection.close().await?;
    let was_blocked: Vec<bool> = checkpoint?;
    if was_blocked == [false] { Ok(()) } else { Err(LOG_IN_USE.into()) }
}

//! Turns PostgreSQL's errors into a cause and a remedy. The codes are those of the manual's appendix A.

use std::io::ErrorKind;

use belay::store::sql::RESTORE_FROM_BACKUP;
use sqlx::postgres::{PgDatabaseError, PgSeverity};

const TLS: &str = "check `sslmode` and `sslrootcert` in the URL";

pub(crate) fn from_server(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

/// Says whether the server aborted a statement and kept the connection. A pooler that lost the
/// server cannot know what became of the statement, and reports that in class 08.
pub(crate) fn is_refusal(error: &sqlx::Error) -> bool {
    from_server(error).is_some_and(|error| error.severity() == PgSeverity::Error && !error.code().starts_with("08"))
}

/// Says whether events are stored where the session's head says that there are none.
pub(crate) fn is_overlap(error: &sqlx::Error) -> bool {
    from_server(error).is_some_and(|error| error.code() == "23505" && error.table() == Some("commits"))
}

/// Gives the cause, then the remedy.
pub(crate) fn explain(error: &sqlx::Error) -> String {
    let Some(cause) = from_server(error) else {
        return match error {
            // This is how rustls reports a certificate that it does not trust.
            sqlx::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => format!("TLS failed ({cause}); {TLS}"),
            sqlx::Error::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                "the connection was closed; check that the server runs, and look in its log".to_owned()
            }
            sqlx::Error::Io(cause) => format!("{cause}; check that the server runs, and the URL's host and port"),
            sqlx::Error::InvalidArgument(message) => message.clone(),
            sqlx::Error::Tls(cause) => format!("TLS failed ({cause}); {TLS}"),
            _ => format!("{error}; check that the URL names a PostgreSQL server, and that its tables are unchanged"),
        };
    };
    let code = cause.code();
    let remedy = match (code, code.get(..2).unwrap_or_default()) {
        ("25006", _) => "the server is read-only or a standby, so connect to a primary that takes writes",
        ("25000", _) => "connect directly, or through a pooler in session mode",
        ("28P01", _) => "give the right password in the URL, in PGPASSWORD or in ~/.pgpass",
        (_, "28") => "check the user's name, and that pg_hba.conf lets it in",
        ("3D000", _) => "check the database's name, or make it with `createdb`",
        ("42501", _) => "grant this role what docs/stores.md lists, or connect as the ledger's owner",
        ("42939", _) => "choose another schema",
        ("53100", _) => "free some disk space on the server, then try again",
        ("53300", _) => "close some connections or raise max_connections, then try again",
        (_, "53") => "give the server more memory or raise max_locks_per_transaction, then try again",
        (_, "54") => "keep each commit under 1 GB",
        ("55P03" | "40P01", _) => "end the transaction that holds the lock, which pg_locks shows, then try again",
        ("57014", _) => "see what slows the server, or raise statement_timeout in the URL's `options`",
        (_, "57" | "08") => "try again once the server takes connections",
        ("42704" | "22023", _) => "check the `options` in the URL",
        (_, "42" | "3F" | "23") => "undo any change made to its tables by hand, or restore it from a backup",
        (_, "XX") => RESTORE_FROM_BACKUP,
        _ => "look in the server's log",
    };
    format!("{} (SQLSTATE {code}); {remedy}", cause.message())
}

//! Keeps Belay's ledger in PostgreSQL.

-- The tables, which formats 1 and 2 share. Times are microseconds since 1970, and positions in a chain count from 1.

-- Each session's head, kept apart from its events so that a tail that was cut off shows.
CREATE TABLE sessions (
    id      TEXT PRIMARY KEY,
    count   INTEGER NOT NULL,
    hash    BLOB NOT NULL,
    updated INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One commit's lines, exactly as they were written. `position` is that of the first. In format 2 a commit is one line.
-- Rows are stored in order of arrival, so that a write from any session fills the same last page.
CREATE TABLE commits (
    session_id TEXT NOT NULL,
    position   INTEGER NOT NULL,
    lines      TEXT NOT NULL,
    PRIMARY KEY (session_id, position)
) STRICT;

-- Each mutation writes a record and deletes it, and without an index for the key that is one page less to sync.
CREATE TABLE records (
    key     TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    expires INTEGER,
    value   BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL;

CREATE TABLE blobs (
    digest TEXT PRIMARY KEY,
    bytes  BLOB NOT NULL
) STRICT;

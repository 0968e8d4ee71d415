-- Format 1. Times are microseconds since 1970, and positions in a chain count from 1.

-- Each session's head, kept apart from its events so that a tail that was cut off shows.
CREATE TABLE sessions (
    id      TEXT PRIMARY KEY,
    count   INTEGER NOT NULL,
    hash    BLOB NOT NULL,
    updated INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One commit's events, a line each, exactly as they were hashed. `position` is that of the first.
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

CREATE VIEW events (session_id, position, type, step_seq, at, payload, event) AS
SELECT
    commits.session_id,
    commits.position + line.key,
    -- One damaged event must not make the others unreadable.
    CASE WHEN json_valid(line.value) THEN json_extract(line.value, '$.type') END,
    CASE WHEN json_valid(line.value) THEN json_extract(line.value, '$.step_seq') END,
    CASE WHEN json_valid(line.value) THEN json_extract(line.value, '$.at') END,
    CASE WHEN json_valid(line.value) THEN json_extract(line.value, '$.payload') END,
    line.value
-- The lines are split as an array of strings, not of objects, so that each keeps its exact bytes.
-- Escaped backslashes are set aside first, which leaves `\n` meaning only a real line feed.
FROM commits, json_each(
    '[' || replace(replace(json_quote(commits.lines), '\\', '\u005c'), '\n', '","') || ']'
) AS line;

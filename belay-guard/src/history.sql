BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS runs (
    run_id        TEXT PRIMARY KEY,
    target        TEXT NOT NULL,
    contract_path TEXT NOT NULL,
    contract_hash TEXT NOT NULL,
    started_at    TEXT NOT NULL,
    finished_at   TEXT,
    status        TEXT NOT NULL,
    summary_json  TEXT
);

CREATE TABLE IF NOT EXISTS invocations (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id       TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    test_id      TEXT NOT NULL,
    tool         TEXT NOT NULL,
    identity     TEXT NOT NULL,
    allowed      INTEGER NOT NULL,
    duration_ms  REAL NOT NULL,
    payload_json TEXT NOT NULL,
    created_at   TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS findings (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id       TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    test_id      TEXT NOT NULL,
    category     TEXT NOT NULL,
    severity     TEXT NOT NULL,
    status       TEXT NOT NULL,
    payload_json TEXT NOT NULL,
    created_at   TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS alerts (
    fingerprint   TEXT PRIMARY KEY,
    run_id        TEXT NOT NULL,
    test_id       TEXT NOT NULL,
    severity      TEXT NOT NULL,
    first_sent_at TEXT NOT NULL,
    last_sent_at  TEXT NOT NULL,
    send_count    INTEGER NOT NULL DEFAULT 1,
    payload_json  TEXT NOT NULL
);

COMMIT;

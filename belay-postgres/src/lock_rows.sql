-- Rows that the function `write` locks, and that never change. Each stands for a share of all keys.

CREATE TABLE IF NOT EXISTS $schema.lock_rows (number bigint PRIMARY KEY);

INSERT INTO $schema.lock_rows SELECT pg_catalog.generate_series(-2048, 2047) ON CONFLICT DO NOTHING;

-- Lets one INSERT check and write any number of commits, a row for each part, in order.
-- These objects are temporary: they belong to the writing connection and are not in the file.

CREATE TEMP VIEW parts (kind, name, time, number, bytes, hash, expected_count, expected_hash, checks) AS
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL WHERE 0;

-- The first part of a commit makes all of its checks, then appends its events if it has any.
CREATE TEMP TRIGGER start_part INSTEAD OF INSERT ON parts WHEN new.kind = 1 BEGIN
    SELECT RAISE(ABORT, 'belay: conflict')
    WHERE new.checks IS NOT NULL AND EXISTS (
        SELECT 1 FROM json_each(new.checks) AS wanted
        WHERE wanted.value != coalesce((SELECT version FROM records WHERE records.key = wanted.key), 0)
    );
    INSERT INTO sessions (id, count, hash, updated)
    SELECT new.name, 0, zeroblob(32), 0 WHERE new.expected_count = 0
    ON CONFLICT (id) DO NOTHING;
    UPDATE sessions SET count = new.number, hash = new.hash, updated = new.time
    WHERE id = new.name AND count = new.expected_count AND hash = new.expected_hash;
    SELECT RAISE(ABORT, 'belay: conflict') WHERE new.name IS NOT NULL AND changes() = 0;
    INSERT INTO commits (session_id, position, lines)
    SELECT new.name, new.expected_count + 1, CAST(new.bytes AS TEXT) WHERE new.name IS NOT NULL;
END;

CREATE TEMP TRIGGER put_part INSTEAD OF INSERT ON parts WHEN new.kind = 2 BEGIN
    INSERT INTO records (key, version, expires, value) VALUES (new.name, new.number, new.time, new.bytes)
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, expires = excluded.expires, value = excluded.value;
END;

CREATE TEMP TRIGGER delete_part INSTEAD OF INSERT ON parts WHEN new.kind = 3 BEGIN
    DELETE FROM records WHERE key = new.name;
END;

CREATE TEMP TRIGGER blob_part INSTEAD OF INSERT ON parts WHEN new.kind = 4 BEGIN
    INSERT INTO blobs (digest, bytes) VALUES (new.name, new.bytes) ON CONFLICT (digest) DO NOTHING;
END;

CREATE TEMP TRIGGER purge_part INSTEAD OF INSERT ON parts WHEN new.kind = 5 BEGIN
    DELETE FROM records
    WHERE key IN (SELECT key FROM records WHERE expires < new.time ORDER BY expires LIMIT new.number);
END;

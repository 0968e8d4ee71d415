-- Checks and writes a batch of commits, one after another, and says of each whether it passed.
--
-- It runs with its owner's rights, so a role that may call it needs no right to change a table. It
-- only ever adds to `commits` and `blobs`.
--
-- Waits cannot form a circle: every batch takes all its locks first and in one order, then adds blobs in
-- one order, and purges last, passing over rows that are locked. A record that is absent has no row to
-- lock, so each record is locked through one of the rows of the table `lock_rows`.
CREATE OR REPLACE FUNCTION $schema.write(
    -- The first stands for the whole ledger, and the others are in the order to take them.
    locks bigint[], exclusive boolean[],
    -- One element for each commit. `last_changes` says where its share of the next group ends.
    ids text[], old_counts bigint[], old_hashes bytea[], new_counts bigint[], new_hashes bytea[], times bigint[],
    texts bytea[], last_changes integer[],
    -- One for each change. A new version of NULL keeps the record, and one of 0 deletes it.
    keys bytea[], old_versions bigint[], new_versions bigint[], expiries bigint[], contents bytea[],
    -- One for each blob, in order of digest.
    blob_commits integer[], digests text[], blob_bytes bytea[],
    -- One for each commit: how many expired records may go if it passes.
    purges integer[]
) RETURNS boolean[] LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- Plans last as long as the connection, and one made while a table was small would scan it.
SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    passed boolean[] := '{}';
    ok boolean;
    first_change integer := 1;
    purge_limit bigint := 0;
    purge_time bigint;
    ignored text;
BEGIN
    -- At a stricter level, the checks would see the tables as they were before the locks were taken.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING MESSAGE = 'the isolation level is not read committed';
    END IF;
    -- Assignments, here and below, because PERFORM would start the executor.
    IF current_setting('synchronous_commit') = 'off' THEN
        ignored := set_config('synchronous_commit', 'on', true);
    END IF;
    -- $locks_of_format_1
    IF exclusive[1] THEN
        PERFORM FROM $schema.lock_rows ORDER BY number FOR UPDATE;
    END IF;
    FOR i IN 2 .. cardinality(locks) LOOP
        IF exclusive[i] THEN
            PERFORM FROM $schema.lock_rows WHERE number = locks[i] >> 52 FOR UPDATE;
        ELSE
            PERFORM FROM $schema.lock_rows WHERE number = locks[i] >> 52 FOR KEY SHARE;
        END IF;
        IF NOT FOUND THEN
            RAISE integrity_constraint_violation USING MESSAGE = 'a row of the table `lock_rows` is missing';
        END IF;
    END LOOP;

    FOR i IN 1 .. cardinality(ids) LOOP
        ok := true;
        FOR c IN first_change .. last_changes[i] LOOP
            ok := old_versions[c] = coalesce((SELECT version FROM $schema.records WHERE key = keys[c]), 0);
            EXIT WHEN NOT ok;
        END LOOP;

        IF ok AND ids[i] IS NOT NULL THEN
            IF old_counts[i] = 0 THEN
                INSERT INTO $schema.sessions SELECT ids[i], new_counts[i], new_hashes[i], times[i]
                WHERE old_hashes[i] = decode(repeat('00', 32), 'hex')
                ON CONFLICT DO NOTHING;
            ELSE
                UPDATE $schema.sessions SET count = new_counts[i], hash = new_hashes[i], updated = times[i]
                WHERE id = ids[i] AND count = old_counts[i] AND hash = old_hashes[i];
            END IF;
            ok := FOUND;
            IF ok THEN
                INSERT INTO $schema.commits VALUES (ids[i], old_counts[i] + 1, texts[i]);
            END IF;
        END IF;

        IF ok THEN
            FOR c IN first_change .. last_changes[i] LOOP
                IF new_versions[c] = 0 THEN
                    DELETE FROM $schema.records WHERE key = keys[c];
                ELSIF new_versions[c] > 0 AND old_versions[c] = 0 THEN
                    INSERT INTO $schema.records VALUES (keys[c], new_versions[c], expiries[c], contents[c]);
                ELSIF new_versions[c] > 0 THEN
                    -- Not an UPDATE, since a purge takes none of those locks and may have dropped it meanwhile.
                    INSERT INTO $schema.records VALUES (keys[c], new_versions[c], expiries[c], contents[c])
                    ON CONFLICT (key) DO UPDATE
                    SET version = excluded.version, expires = excluded.expires, value = excluded.value;
                END IF;
            END LOOP;
            IF purges[i] > 0 THEN
                purge_limit := purge_limit + purges[i];
                purge_time := least(purge_time, times[i]);
            END IF;
        END IF;
        passed[i] := ok;
        first_change := last_changes[i] + 1;
    END LOOP;

    FOR b IN 1 .. cardinality(digests) LOOP
        IF passed[blob_commits[b]] THEN
            INSERT INTO $schema.blobs VALUES (digests[b], blob_bytes[b]) ON CONFLICT DO NOTHING;
        END IF;
    END LOOP;

    IF purge_limit > 0 THEN
        DELETE FROM $schema.records WHERE key = ANY (ARRAY(
            SELECT key FROM $schema.records WHERE expires < purge_time
            ORDER BY expires LIMIT purge_limit FOR UPDATE SKIP LOCKED
        ));
    END IF;
    RETURN passed;
END
$$;

REVOKE ALL ON FUNCTION $schema.write FROM PUBLIC;

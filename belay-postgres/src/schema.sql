-- What formats 1 and 2 share. Times are microseconds since 1970, and positions in a chain count from 1.
-- All that a caller chooses is bytea, which no encoding or collation can refuse, change or reorder.

SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TABLE $schema.belay_format (version integer NOT NULL, schema text NOT NULL);

-- Each session's head, kept apart from its events so that a tail that was cut off shows.
-- The free space lets a new head stay on its page, which spares the index.
CREATE TABLE $schema.sessions (
    id      text COLLATE "C" PRIMARY KEY,
    count   bigint NOT NULL,
    hash    bytea NOT NULL,
    updated bigint NOT NULL
) WITH (fillfactor = 40);

-- One commit's lines, exactly as they were written. `position` is that of the first. In format 2 a commit is one line.
-- Compressing a row that fits in a page would cost more than writing it.
CREATE TABLE $schema.commits (
    session_id text COLLATE "C" NOT NULL,
    position   bigint NOT NULL,
    lines      bytea NOT NULL,
    PRIMARY KEY (session_id, position)
) WITH (toast_tuple_target = 8160);

CREATE TABLE $schema.records (
    key     bytea PRIMARY KEY,
    version bigint NOT NULL,
    expires bigint,
    value   bytea NOT NULL
);

CREATE INDEX records_by_expiry ON $schema.records (expires) WHERE expires IS NOT NULL;

CREATE TABLE $schema.blobs (
    digest text COLLATE "C" PRIMARY KEY,
    bytes  bytea NOT NULL
);

-- A line as jsonb, for the view alone. NUL, which jsonb refuses, becomes `?`. So does all that is not
-- ASCII, in a line that the database's encoding cannot hold. A damaged line becomes NULL.
CREATE FUNCTION $schema.readable(event bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    line text;
BEGIN
    BEGIN
        line := convert_from(event, 'UTF8');
    EXCEPTION WHEN data_exception THEN
        line := replace(encode(event, 'escape'), E'\\\\', E'\\134');
        line := replace(regexp_replace(line, E'\\\\3[0-7]{2}(\\\\2[0-7]{2})*', '?', 'g'), E'\\134', E'\\');
    END;
    -- Escaped backslashes are set aside first, which leaves the escape meaning only a real NUL.
    RETURN replace(replace(line, E'\\\\', E'\\u005c'), E'\\u0000', '?')::jsonb;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    RETURN NULL;
END
$$;

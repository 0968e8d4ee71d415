-- One row for each event, whether it is a line of its own, as in format 1, or one of the events of a link.
-- Replacing the view keeps the rights that were granted on it.

SET LOCAL search_path = pg_catalog, pg_temp;

CREATE OR REPLACE VIEW $schema.events (session_id, position, type, step_seq, at, payload, event, link) AS
SELECT
    commits.session_id,
    row_number() OVER (PARTITION BY commits.session_id ORDER BY commits.position + line.number, item.number),
    event.body ->> 'type',
    CASE WHEN event.body ->> 'step_seq' ~ '^[0-9]{1,18}$' THEN (event.body ->> 'step_seq')::bigint END,
    event.body ->> 'at',
    event.body -> 'payload',
    CASE WHEN item.parts IS NULL THEN decode(line.escaped, 'escape') ELSE convert_to(event.body::text, 'UTF8') END,
    commits.position + line.number - 1
FROM $schema.commits
    -- The `escape` form is ASCII and keeps line feeds, so it splits in any encoding.
    CROSS JOIN unnest(string_to_array(encode(commits.lines, 'escape'), E'\n')) WITH ORDINALITY AS line (escaped, number)
    CROSS JOIN $schema.readable(decode(line.escaped, 'escape')) AS link
    LEFT JOIN jsonb_array_elements(
        CASE WHEN link -> 'belay_format' = '2' AND jsonb_typeof(link -> 'events') = 'array' THEN link -> 'events' END
    ) WITH ORDINALITY AS item (parts, number) ON true
    CROSS JOIN LATERAL (
        SELECT CASE WHEN item.parts IS NULL THEN link ELSE jsonb_build_object(
            'at', link -> 'at',
            'payload', (item.parts -> 2) || coalesce(link -> 'data' -> 'payloads' -> (item.number - 1)::integer, '{}'),
            'session_id', commits.session_id,
            'step_seq', item.parts -> 1,
            'type', item.parts -> 0
        ) END
    ) AS event (body);

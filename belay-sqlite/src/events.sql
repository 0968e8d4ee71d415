-- One row for each event, whether it is a line of its own, as in format 1, or one of the events of a link.
-- One damaged line must not make the others unreadable, so nothing is parsed that is not known to be JSON.

DROP VIEW IF EXISTS events;

CREATE VIEW events (session_id, position, type, step_seq, at, payload, event, link) AS
WITH links AS (
    SELECT
        commits.session_id,
        commits.position + line.key AS link,
        line.value AS text,
        CASE WHEN json_valid(line.value) THEN line.value END AS body
    -- The lines are split as an array of strings, not of objects, so that each keeps its exact bytes.
    -- Escaped backslashes are set aside first, which leaves `\n` meaning only a real line feed.
    FROM commits, json_each(
        '[' || replace(replace(json_quote(commits.lines), '\\', '\u005c'), '\n', '","') || ']'
    ) AS line
), parts AS (
    SELECT
        session_id, link, text, body,
        item.key AS number,
        CASE WHEN item.type = 'array' THEN item.value END AS item,
        body -> ('$.data.payloads[' || item.key || ']') AS data
    FROM links, json_each(
        CASE WHEN body ->> '$.belay_format' = 2 AND json_array_length(body, '$.events') > 0
            THEN body -> '$.events' ELSE '[null]' END
    ) AS item
), joined AS (
    SELECT
        session_id, link, number, text, item,
        CASE WHEN item IS NULL THEN body ->> '$.type' ELSE item ->> 0 END AS type,
        CASE WHEN item IS NULL THEN body ->> '$.step_seq' ELSE item ->> 1 END AS step_seq,
        body ->> '$.at' AS at,
        -- The two objects are joined as text, because `json_patch` would drop every null in users' data.
        CASE
            WHEN item IS NULL THEN json_extract(body, '$.payload')
            WHEN coalesce(data, '') NOT LIKE '{"%' OR (item -> 2) NOT LIKE '{%' THEN item -> 2
            WHEN item -> 2 = '{}' THEN data
            ELSE substr(item -> 2, 1, length(item -> 2) - 1) || ',' || substr(data, 2)
        END AS payload
    FROM parts
)
SELECT
    session_id,
    row_number() OVER (PARTITION BY session_id ORDER BY link, number),
    type,
    step_seq,
    at,
    payload,
    CASE WHEN item IS NULL THEN text
        ELSE json_object('at', at, 'payload', json(payload), 'session_id', session_id, 'step_seq', step_seq, 'type', type)
    END,
    link
FROM joined;

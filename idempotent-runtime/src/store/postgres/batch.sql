-- One operation for each key: $1 key, $2 expected value, $3 whether an absent key matches, $4 most life left,
-- $5 new value or NULL to delete, $6 new life. With no expected value, it is an insert or a read.
-- $7 most bytes to give, $8 the table. Gives the keys written, those of swaps that do not match, the live rows of
-- inserts and reads, and the table's size.
WITH seen AS MATERIALIZED (
    SELECT asked.*, found.value AS found, found.expires_at,
           CASE WHEN found.expires_at > statement_timestamp()
                THEN found.value = expected
                     AND (max_life IS NULL OR found.expires_at <= statement_timestamp() + max_life * interval '1 millisecond')
                ELSE or_absent
           END AS applies
    -- The subqueries hide the arrays' length, for which the server would plan each batch anew.
    FROM unnest((SELECT $1), (SELECT $2), (SELECT $3), (SELECT $4), (SELECT $5), (SELECT $6))
         AS asked (key, expected, or_absent, max_life, value, life)
    LEFT JOIN LATERAL (SELECT value, expires_at FROM {table} WHERE key = asked.key LIMIT 1) AS found ON true
    WHERE (SELECT {wait_briefly} AND {durably} IS NOT NULL)
), locked AS MATERIALIZED (
    -- Leaves out a row that is locked, or that has changed since it was seen.
    SELECT key, value, life FROM seen, LATERAL (
        SELECT FROM {table} AS record
        WHERE record.key = seen.key AND record.value = seen.found AND record.expires_at = seen.expires_at
        FOR UPDATE SKIP LOCKED
    ) AS unchanged
    WHERE applies AND found IS NOT NULL
), updated AS (
    UPDATE {table} AS record SET value = locked.value, expires_at = statement_timestamp() + life * interval '1 millisecond'
    FROM locked WHERE record.key = locked.key AND locked.value IS NOT NULL
    RETURNING record.key
), deleted AS (
    DELETE FROM {table} AS record USING locked WHERE record.key = locked.key AND locked.value IS NULL
    RETURNING record.key
), inserted AS (
    -- In key order, so that two batches do not wait for each other's new rows.
    INSERT INTO {table} (key, value, expires_at)
    SELECT key, value, statement_timestamp() + life * interval '1 millisecond' FROM seen
    WHERE applies AND found IS NULL AND value IS NOT NULL ORDER BY key
    ON CONFLICT (key) DO NOTHING
    RETURNING key
)
SELECT ARRAY(TABLE updated UNION ALL TABLE deleted UNION ALL TABLE inserted
             -- To delete what is absent takes no write.
             UNION ALL SELECT key FROM seen WHERE applies AND found IS NULL AND value IS NULL),
       ARRAY(SELECT key FROM seen WHERE expected IS NOT NULL AND NOT applies),
       array_agg(key),
       array_agg(CASE WHEN octet_length(found) <= $7 THEN found END),
       array_agg(ceil(extract(epoch FROM expires_at - statement_timestamp()) * 1000)::int8),
       pg_relation_size($8::regclass)
FROM seen WHERE expected IS NULL AND expires_at > statement_timestamp()

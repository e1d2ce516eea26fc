-- $1 key, $2 value, $3 life. Gives the live row, or NULLs if it wrote, or no row if it lost a race.
WITH found AS (
    SELECT value, ceil(extract(epoch FROM expires_at - statement_timestamp()) * 1000)::int8 AS life
    FROM idempotency_records
    WHERE key = $1 AND expires_at > statement_timestamp()
), written AS (
    INSERT INTO idempotency_records AS record (key, value, expires_at)
    SELECT $1, $2, statement_timestamp() + $3 * interval '1 millisecond'
    WHERE NOT EXISTS (SELECT FROM found)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
    WHERE record.expires_at <= statement_timestamp()
    RETURNING 1
)
SELECT value, life FROM found UNION ALL SELECT NULL, NULL FROM written

-- $1 key, $2 value, $3 life, $4 most bytes to give. Gives the live row, with NULL for a longer value;
-- or two NULLs if it wrote; or no row if it lost a race.
WITH found AS (
    SELECT CASE WHEN octet_length(value) <= $4 THEN value END AS value,
           ceil(extract(epoch FROM expires_at - statement_timestamp()) * 1000)::int8 AS life
    FROM {table}
    WHERE key = $1 AND expires_at > statement_timestamp()
), written AS (
    INSERT INTO {table} AS record (key, value, expires_at)
    SELECT $1, $2, statement_timestamp() + $3 * interval '1 millisecond'
    WHERE NOT EXISTS (SELECT FROM found) AND {wait_briefly}
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
    WHERE record.expires_at <= statement_timestamp()
    RETURNING {durably}
)
SELECT value, life FROM found UNION ALL SELECT NULL, NULL FROM written

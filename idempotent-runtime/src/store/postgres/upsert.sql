-- $1 key, $2 expected value, $3 most life left, $4 new value, $5 new life. Also writes an absent key.
INSERT INTO {table} AS record (key, value, expires_at)
SELECT $1, $4, statement_timestamp() + $5 * interval '1 millisecond' WHERE {wait_briefly}
ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at
WHERE record.expires_at <= statement_timestamp()
   OR record.value = $2
      AND ($3::int8 IS NULL OR record.expires_at <= statement_timestamp() + $3 * interval '1 millisecond')
RETURNING {durably}

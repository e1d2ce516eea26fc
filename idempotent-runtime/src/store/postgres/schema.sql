CREATE TABLE idempotency_records (
    key        bytea       PRIMARY KEY,
    value      bytea       NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX idempotency_records_expires_at ON idempotency_records (expires_at);
COMMENT ON TABLE idempotency_records IS 'idempotent-runtime schema 1';

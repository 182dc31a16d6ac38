-- +goose Up

-- One row for each Stage. It outlives its data, so that a late use of a ticket is known for one.
CREATE TABLE boot_data (
    id          TEXT PRIMARY KEY, -- random
    tenant      TEXT NOT NULL,
    machine     TEXT NOT NULL,    -- the tenant's own text
    issuer      TEXT NOT NULL,
    subject     TEXT NOT NULL,
    storage     TEXT NOT NULL,
    place       TEXT NOT NULL,    -- JSON: where the data is at the cloud, if it is
    ticket_hash TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    retry_ms    BIGINT NOT NULL,  -- how long the ticket works after its first use
    used_at     BIGINT NOT NULL DEFAULT 0,
    used_from   TEXT NOT NULL DEFAULT '',
    removed_at  BIGINT NOT NULL DEFAULT 0,
    due_at      BIGINT NOT NULL,  -- when the sweeper is to look at the row
    sealed      BYTEA             -- under a key that only the ticket gives
);
CREATE INDEX boot_data_by_ticket ON boot_data (ticket_hash);
CREATE INDEX boot_data_by_machine ON boot_data (tenant, machine) WHERE removed_at = 0;
CREATE INDEX boot_data_due ON boot_data (due_at);

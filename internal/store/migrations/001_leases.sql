-- One text serves SQLite and PostgreSQL. A migration only adds: the release
-- before it must go on working, side by side and after a rollback. One that
-- cannot keep to that raises control.needs_schema to its own number.
--
-- Times are milliseconds since 1970, and 0 is "never". No column holds a secret.

-- +goose Up

-- The one row that every revoke locks, and every replica polls.
CREATE TABLE control (
    id           INTEGER PRIMARY KEY CHECK (id = 1),
    needs_schema BIGINT NOT NULL,
    generation   BIGINT NOT NULL, -- counts revokes, suspends and resumes
    installation TEXT NOT NULL    -- random; names our policy on a role that others share
);
INSERT INTO control VALUES (1, 1, 0, '');

CREATE TABLE leases (
    id            TEXT PRIMARY KEY, -- sorts by created_at
    tenant        TEXT NOT NULL,
    credential    TEXT NOT NULL,
    provider      TEXT NOT NULL,
    source        TEXT NOT NULL,
    issuer        TEXT NOT NULL,
    subject       TEXT NOT NULL,
    endpoint      TEXT NOT NULL,
    key_id        TEXT NOT NULL,
    session_name  TEXT NOT NULL,
    root_version  TEXT NOT NULL,
    role          TEXT NOT NULL,   -- where the cloud can deny the session
    principal     TEXT NOT NULL,   -- what the cloud knows the session by
    created_at    BIGINT NOT NULL,
    minted_before BIGINT NOT NULL, -- by the cloud's clock
    expires_at    BIGINT NOT NULL,
    revoked_at    BIGINT NOT NULL DEFAULT 0,
    revoked_in    BIGINT NOT NULL DEFAULT 0, -- the generation of its latest revoke
    deny_before   BIGINT NOT NULL DEFAULT 0, -- the latest minted_before of that revoke
    denied_at     BIGINT NOT NULL DEFAULT 0  -- when the cloud took the denial
);
CREATE INDEX leases_by_tenant ON leases (tenant, id);
CREATE INDEX leases_by_credential ON leases (credential, id);
CREATE INDEX leases_by_subject ON leases (subject, id);
CREATE INDEX leases_by_source ON leases (source, id);
CREATE INDEX leases_by_key ON leases (key_id, id);
CREATE INDEX leases_revoked ON leases (expires_at) WHERE revoked_at > 0;

-- An empty field matches anything.
CREATE TABLE suspensions (
    tenant     TEXT NOT NULL,
    credential TEXT NOT NULL,
    source     TEXT NOT NULL,
    issuer     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    only_for   TEXT NOT NULL, -- the tenant of an operator who has only some
    operator   TEXT NOT NULL,
    reason     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (tenant, credential, source, issuer, subject, only_for)
);

-- The roles on which we keep a deny policy, and the work that is owed on each.
CREATE TABLE role_policies (
    role          TEXT PRIMARY KEY,
    wanted        BIGINT NOT NULL,           -- the generation of the latest revoke
    tried         BIGINT NOT NULL DEFAULT 0, -- the generation of the latest attempt
    failure       TEXT NOT NULL DEFAULT '',  -- of that attempt
    due_at        BIGINT NOT NULL DEFAULT 0,
    claimed_until BIGINT NOT NULL DEFAULT 0  -- one replica writes at a time
);

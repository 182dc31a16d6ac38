-- +goose Up

-- These are set for boot data that the broker took out of a relayed launch. A release with schema 2 ignores them.
ALTER TABLE boot_data ADD COLUMN launch_hash TEXT NOT NULL DEFAULT ''; -- the same for each retry
ALTER TABLE boot_data ADD COLUMN stub TEXT NOT NULL DEFAULT '';        -- sealed under a key that only a retry gives
ALTER TABLE boot_data ADD COLUMN attempts BIGINT NOT NULL DEFAULT 0;   -- how many are under way
ALTER TABLE boot_data ADD COLUMN outcome BIGINT NOT NULL DEFAULT 0;    -- 0 no instance, 1 perhaps one, 2 one
ALTER TABLE boot_data ADD COLUMN instance TEXT NOT NULL DEFAULT '';    -- the cloud's name, a colon, and its id
ALTER TABLE boot_data ADD COLUMN address TEXT NOT NULL DEFAULT '';     -- the same, with the instance's path
CREATE INDEX boot_data_by_launch ON boot_data (launch_hash) WHERE launch_hash <> '';
CREATE INDEX boot_data_by_tenant ON boot_data (tenant, removed_at);

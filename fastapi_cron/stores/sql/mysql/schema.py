"""The tables in MySQL and MariaDB. Text is stored as UTF-8 bytes, the only exact comparison that both offer."""

# Keys have their own table because a unique secondary index locks the gaps beside an entry, even in READ COMMITTED.
# A user's open transaction would then stall other inserts. A row of the keys table is stale, and is ignored, once its
# run no longer has that key.
SCHEMA = """DO GET_LOCK('fastapi_cron_schema', 60);
CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version INT PRIMARY KEY) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS fastapi_cron_runs (
    space BIGINT NOT NULL,
    id VARBINARY(32) NOT NULL,
    job VARBINARY(800) NOT NULL,
    queue VARBINARY(800) NOT NULL,
    priority INT NOT NULL,
    grp VARBINARY(32) NOT NULL,
    lane VARBINARY(1640) NOT NULL,
    state VARBINARY(9) NOT NULL,
    due BIGINT NOT NULL,
    since BIGINT NOT NULL,
    token VARBINARY(64) NOT NULL,
    run_key VARBINARY(32) NOT NULL,
    body LONGBLOB NOT NULL,
    args LONGBLOB NOT NULL,
    PRIMARY KEY (space, id),
    INDEX by_lane (space, state, lane, priority, due, id, grp),
    INDEX by_state (space, state, id),
    INDEX by_queue (space, state, queue),
    INDEX by_job (space, state, job, id),
    INDEX by_expiry (space, state, due)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS fastapi_cron_keys (
    space BIGINT NOT NULL,
    run_key VARBINARY(32) NOT NULL,
    id VARBINARY(32) NOT NULL,
    by_user BOOLEAN NOT NULL,
    PRIMARY KEY (space, run_key),
    INDEX by_run (space, id)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS fastapi_cron_records (
    space BIGINT NOT NULL,
    name VARBINARY(840) NOT NULL,
    version VARBINARY(64) NOT NULL,
    lane VARBINARY(1640) NOT NULL,
    due BIGINT NOT NULL,
    value LONGBLOB NOT NULL,
    PRIMARY KEY (space, name),
    INDEX by_lane (space, lane, due)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
INSERT INTO fastapi_cron_schema VALUES (1) ON DUPLICATE KEY UPDATE version = version;
DO RELEASE_LOCK('fastapi_cron_schema');"""

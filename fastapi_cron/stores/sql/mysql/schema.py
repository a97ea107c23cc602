"""The tables in MySQL and MariaDB. Text is stored as UTF-8 bytes, the only exact comparison that both offer."""

from fastapi_cron.stores.common import FORMAT_ROWS

INDEXES = {
    "fastapi_cron_runs": {
        "by_lane": "space, state, lane, priority, due, id, grp",
        "by_state": "space, state, id",
        "by_queue": "space, state, queue, id",
        "by_job": "space, state, job, id",
        "by_expiry": "space, state, due",
        "by_since": "space, state, since",
    },
    "fastapi_cron_keys": {"by_run": "space, id"},
    "fastapi_cron_records": {"by_lane": "space, lane, due"},
}
"""The columns of the secondary indexes, by table and name. The schema adds whichever are missing."""

_KNOWN_INDEXES = "information_schema.statistics WHERE table_schema = DATABASE()"
PARTS = {
    *((table, name) for table, names in INDEXES.items() for name in names),
    *((f"fastapi_cron_{name}", "PRIMARY") for name in ("schema", "counts", "recounts")),
}
"""The table and name of each index that the guard cannot protect. A missing table lacks its primary index."""
FIND_PARTS = " UNION ALL ".join(
    f"SELECT table_name, index_name FROM {_KNOWN_INDEXES} AND table_name = '{table}'" for table in sorted(dict(PARTS))
)

# Keys have their own table because a unique secondary index locks the gaps beside an entry, even in READ COMMITTED.
# A user's open transaction would then stall other inserts. A row of the keys table is stale, and is ignored, once its
# run no longer has that key. Emptying the recounts table makes every namespace recount, in case its counts were lost.
_TABLES = """CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version INT PRIMARY KEY) ENGINE = InnoDB;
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
    PRIMARY KEY (space, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS fastapi_cron_keys (
    space BIGINT NOT NULL,
    run_key VARBINARY(32) NOT NULL,
    id VARBINARY(32) NOT NULL,
    by_user BOOLEAN NOT NULL,
    PRIMARY KEY (space, run_key)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS fastapi_cron_records (
    space BIGINT NOT NULL,
    name VARBINARY(840) NOT NULL,
    version VARBINARY(64) NOT NULL,
    lane VARBINARY(1640) NOT NULL,
    due BIGINT NOT NULL,
    value LONGBLOB NOT NULL,
    PRIMARY KEY (space, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS fastapi_cron_labels (
    space BIGINT NOT NULL,
    label VARBINARY(32) NOT NULL,
    id VARBINARY(32) NOT NULL,
    PRIMARY KEY (space, label, id),
    CONSTRAINT fastapi_cron_labels_run FOREIGN KEY (space, id)
        REFERENCES fastapi_cron_runs (space, id) ON DELETE CASCADE
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS fastapi_cron_counts (
    space BIGINT NOT NULL,
    slot BIGINT NOT NULL,
    queue VARBINARY(800) NOT NULL,
    old_state VARBINARY(9) NOT NULL,
    new_state VARBINARY(9) NOT NULL,
    total BIGINT NOT NULL,
    PRIMARY KEY (space, slot, queue, old_state, new_state)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS fastapi_cron_recounts (space BIGINT PRIMARY KEY, due BIGINT NOT NULL) ENGINE = InnoDB;
DELETE FROM fastapi_cron_recounts;"""

# The server refuses to drop a table that a foreign key refers to. The first of these empty tables refers to the tables
# that hold data. The two also refer to each other, so that no order of DROP TABLE statements succeeds.
_GUARD = """SET foreign_key_checks = 0;
CREATE TABLE IF NOT EXISTS fastapi_cron_do_not_drop (
    space BIGINT PRIMARY KEY,
    label VARBINARY(32),
    id VARBINARY(32),
    name VARBINARY(840),
    CONSTRAINT fastapi_cron_keep_runs FOREIGN KEY (space, id) REFERENCES fastapi_cron_runs (space, id),
    CONSTRAINT fastapi_cron_keep_keys FOREIGN KEY (space, label) REFERENCES fastapi_cron_keys (space, run_key),
    CONSTRAINT fastapi_cron_keep_records FOREIGN KEY (space, name) REFERENCES fastapi_cron_records (space, name),
    CONSTRAINT fastapi_cron_keep_labels FOREIGN KEY (space, label, id)
        REFERENCES fastapi_cron_labels (space, label, id),
    CONSTRAINT fastapi_cron_keep_guard_2 FOREIGN KEY (space) REFERENCES fastapi_cron_do_not_drop_2 (space)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS fastapi_cron_do_not_drop_2 (
    space BIGINT PRIMARY KEY,
    CONSTRAINT fastapi_cron_keep_guard FOREIGN KEY (space) REFERENCES fastapi_cron_do_not_drop (space)
) ENGINE = InnoDB;
SET foreign_key_checks = DEFAULT;"""


def _add_missing_indexes(table: str) -> str:
    """Return SQL that builds the table's missing indexes while writes go on. MySQL has no ADD INDEX IF NOT EXISTS.

    An index that lacks its last column is replaced. In format 1, `by_queue` had no `id`.
    """
    additions = "".join(
        f"""    IF(FIND_IN_SET('{name} {len(columns.split())}', @columns), NULL,
        CONCAT(IF(FIND_IN_SET('{name} 1', @columns), 'DROP INDEX {name}, ', ''), 'ADD INDEX {name} ({columns})')),\n"""
        for name, columns in INDEXES[table].items()
    )
    return f"""SELECT GROUP_CONCAT(index_name, ' ', seq_in_index) INTO @columns
    FROM {_KNOWN_INDEXES} AND table_name = '{table}';
SET @additions = CONCAT_WS(', ',
{additions}    NULL);
SET @statement = IF(@additions = '', 'DO 0', CONCAT('ALTER TABLE {table} ', @additions, ', LOCK = NONE'));
PREPARE add_indexes FROM @statement;
EXECUTE add_indexes;
DEALLOCATE PREPARE add_indexes;"""


# DDL waits for the transactions that have used its table, and every later statement waits behind the DDL. The short
# timeout limits how long running nodes are held up.
SCHEMA = "\n".join(
    [
        "DO GET_LOCK('fastapi_cron_schema', 60);",
        "SET lock_wait_timeout = 1;",
        _TABLES,
        *map(_add_missing_indexes, INDEXES),
        _GUARD,
        f"INSERT INTO fastapi_cron_schema VALUES {FORMAT_ROWS} ON DUPLICATE KEY UPDATE version = version;",
        "SET lock_wait_timeout = DEFAULT;",
        "DO RELEASE_LOCK('fastapi_cron_schema');",
    ]
)

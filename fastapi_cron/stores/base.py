"""The interface that a store implements.

A store only compares and writes. The engine decides everything else, such as retries, limits and missed fires.

These rules apply to every operation:

- An instant is a whole number of milliseconds since 1970. The engine supplies every instant.
- Text may hold any Unicode character except NUL. Compare it exactly: case, accents and trailing spaces all count.
- Empty text means "none".
- A call has between one and `MAX_BATCH` rows, changes, ids or names, and at most about `MAX_BATCH_TEXT` characters.
- The engine may repeat a call whose reply was lost, so repeating a call must be safe.
- Several calls may be in flight on one connection. A call must end promptly when its task is cancelled.
- A call reports a failure by raising any exception. Later calls must work again as soon as the server does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from fastapi_cron.errors import ConfigurationError

MAX_BATCH = 1000
MAX_BATCH_TEXT = 4 * 1024 * 1024

RunState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
State = Literal[RunState, "skipped"]
FINISHED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")
RUN_STATES: tuple[State, ...] = get_args(RunState)
STATES: tuple[State, ...] = (*RUN_STATES, "skipped")
"""A `skipped` row is not a run. It records why a scheduled fire started no run."""


class Row(NamedTuple):
    """A run as it is stored. The fields before `lane` never change, and `update` writes the others."""

    id: str
    """32 hexadecimal digits. A newer row has a greater id."""
    job: str
    """The job's name. Like `queue`, it has up to 200 characters."""
    queue: str
    priority: int
    """A signed 32-bit number. Rows with a higher priority start first."""
    group: str
    """Up to 32 ASCII characters, shared by the rows under one concurrency limit. `peek` can leave groups out."""
    args: str
    """The job's arguments. The store never looks inside `args` or `body`, and each may be a few megabytes."""
    lane: str
    """A label of up to 410 characters. A node asks for queued rows in the lanes whose work it can do."""
    state: State
    due: int
    """When a queued row may start, when a running row's lease ends, or when any other row may be deleted.

    It may be as late as the year 9999, which means never.
    """
    since: int
    """When the row entered its current state."""
    token: str
    """The row's version, of up to 64 ASCII characters. It changes with the state. Rows may share a token."""
    key: str
    """A unique key of up to 32 ASCII characters, or empty. Only one row in a namespace may hold each key."""
    body: str


class Record(NamedTuple):
    """A small named value: a schedule, a node, a limit or a pause."""

    name: str
    """Up to 210 characters."""
    version: str
    """Up to 64 ASCII characters. In a `Change`, empty means "delete the record"."""
    lane: str = ""
    """If this is not empty, `heads` and `due` include the record. Records and rows never share a lane."""
    due: int = 0
    value: str = ""
    """The store never looks inside the value, which may be a few megabytes."""


class Change(NamedTuple):
    """A compare-and-swap of a record, with a row to insert in the same atomic step."""

    expected: str
    """The version that the stored record must have. Empty means that the record must not exist."""
    record: Record
    row: Row | None = None


Verdict = Literal["applied", "stale", "taken"]


@dataclass(frozen=True, slots=True)
class Query:
    """Selects the rows that meet every condition that is not `None`.

    These queries must stay fast however many other rows there are:

    - `states`, with or without `job` and `before`;
    - `due_by`, with or without `due_from`, on states other than `queued`;
    - any condition on `running` rows.

    A query with `job` and further conditions may read that job's rows in `states`, and a bounded number of others.
    """

    states: Sequence[State]
    job: str | None = None
    token: str | None = None
    before: str | None = None
    """The row's id is less than this."""
    due_from: int | None = None
    """The row's `due` is this or later."""
    due_by: int | None = None
    """The row's `due` is this or earlier."""
    since_by: int | None = None
    """The row's `since` is this or earlier."""
    spare: int = 0
    """Leave out this many of the job's newest rows in the state, counting rows that fail the other conditions too.

    A query that uses `spare` has a `job` and exactly one state.
    """
    limit: int = MAX_BATCH


Wake = Callable[[Mapping[str, int] | None], None]
"""A listener's callback. It receives the earliest `due` of newly queued rows by lane, or `None` to ask for a poll."""


def in_turn(row: Row) -> tuple[int, int, str]:
    """The sort key that puts queued rows in the order in which they start."""
    return -row.priority, row.due, row.id


def queued_heads(rows: Iterable[Row]) -> dict[str, int]:
    """The earliest `due` of the queued rows in each lane, in the form that a `Wake` callback receives."""
    heads: dict[str, int] = {}
    for row in rows:
        if row.state == "queued" and row.due <= heads.get(row.lane, row.due):
            heads[row.lane] = row.due
    return heads


def check_schema_version(found: int, known: int) -> None:
    """Refuse a store that a later release has upgraded."""
    if found > known:
        raise ConfigurationError(
            f"its schema is version {found}, and this fastapi_cron knows up to {known}. Upgrade fastapi_cron."
        )


class Connection(ABC):
    """A connection to one namespace of a store. It is used only from the event loop that opened it."""

    @abstractmethod
    async def now(self) -> int:
        """Return the time by the store's clock, rounded down to a millisecond."""

    @abstractmethod
    async def insert(self, rows: Sequence[Row]) -> list[str]:
        """Add each row, unless its id exists or another row holds its key. An earlier row of this call may hold it.

        Return one id for each row:

        - the row's own id, if the row is now stored or already was;
        - otherwise the id of the row that holds its key;
        - empty text, if a user's uncommitted transaction is taking the key. The engine then calls again.
        """

    @abstractmethod
    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        """Write each row of the `(expected, row)` pairs, and return whether each was written. The ids are distinct.

        Write a row only if its stored token is `expected` or `row.token`, and no other row holds `row.key`.
        Accepting `row.token` lets a repeated call succeed.
        """

    @abstractmethod
    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        """Extend leases. For each `(id, token)`, set `due` to `until` if the running row still has that token.

        Return whether each lease was extended.
        """

    @abstractmethod
    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        """Return up to `limit` queued rows in `lanes` that are due by `now`, and whose group is not in `skip`.

        Order them by highest priority, then earliest `due`, then lowest id. There may be thousands of lanes. Rows in
        other lanes, and rows that are not yet due, must not slow the call down.
        """

    @abstractmethod
    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        """Start the rows that `peek` would return, and return them as they are afterwards.

        Set each row's `state` to `running`, `since` to `now`, `due` to `until`, and `token` to `token`. Concurrent
        calls must never get the same row. If the reply is lost, the engine finds the rows by their token.
        """

    @abstractmethod
    async def heads(self) -> dict[str, int]:
        """Return the earliest `due` of every lane that has queued rows or records.

        Every poll calls this, so its cost must depend on the number of lanes, not on the number of rows.
        """

    @abstractmethod
    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        """Return the rows with these ids, in any order. Leave out ids that do not exist."""

    @abstractmethod
    async def find(self, query: Query) -> list[Row]:
        """Return the matching rows, highest id first.

        If more than `limit` rows match, return those with the highest ids. With `due_by`, any of the matches will do.
        """

    @abstractmethod
    async def delete(self, queries: Sequence[Query]) -> list[int]:
        """For each query, delete up to `limit` matching rows, and return how many were deleted.

        The store chooses which matches to delete. These queries never include the state `running`.
        """

    @abstractmethod
    async def count(self) -> dict[tuple[str, State], int]:
        """Return the number of rows for each queue and state that has any."""

    @abstractmethod
    async def read(self, names: Sequence[str]) -> list[Record]:
        """Return the records with these names, in any order. Leave out names that do not exist."""

    @abstractmethod
    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        """Return the first `limit` records, in code point order, whose names start with `prefix` and follow `after`."""

    @abstractmethod
    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        """Return up to `limit` records in `lane` that are due by `now`, earliest first."""

    @abstractmethod
    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        """Make each change atomically. The records' names are distinct, and so are the rows' keys.

        Return the first verdict that fits each change:

        - `stale`: the stored version is neither `expected` nor `record.version`. Nothing is written.
        - `taken`: another row holds the key of the change's row. Nothing is written.
        - `applied`: the record is written, and the row is inserted unless its id exists.

        If two calls create the same record at once, with rows that share a key, the loser may get `stale` or `taken`.
        """

    @abstractmethod
    async def listen(self, wake: Wake) -> None:
        """Until `close`, call `wake` on this loop when another connection queues a row or calls `notify`.

        A wake-up only shortens the wait for the next poll. It may be lost, repeated, or caused by this connection.
        """

    @abstractmethod
    async def notify(self) -> None:
        """Call the `wake` callback of the namespace's other listeners with `None`. A write always comes first."""

    @abstractmethod
    async def close(self) -> None:
        """Release what this connection opened. A client that the user supplied stays open."""

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        """Like `insert`, but inside the transaction of the user's SQLAlchemy session or connection."""
        raise ConfigurationError(
            "session= needs a PostgreSQL or MySQL store in the session's own database. "
            "Use one, or enqueue after the commit."
        )


class Store(ABC):
    """Where a fleet keeps its runs and schedules. A store holds no connection itself, so modules may share it."""

    poll_interval: float = 1
    """The default number of seconds between polls."""

    thread_safe: bool = True
    """Whether `connect` works on another thread's event loop. It does not if it uses the user's async client."""

    @abstractmethod
    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        """Open a namespace of up to 200 characters, creating or upgrading the schema first.

        With `create=False`, a store that lives in a file must not create that file.
        """

    def problems(self) -> list[str]:
        """Return a message for each thing about this store that puts work at risk, with its remedy.

        `health().problems` shows the messages. A node calls this every few seconds, so it must not wait for the server.
        """
        return []

    @abstractmethod
    def __str__(self) -> str:
        """Say where the store is, for logs and errors. Never include a password."""

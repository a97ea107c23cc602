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
- A `Connection` holds at most three connections to its server, counting the one for `listen`. If it is used for one
  call at a time and never listens, it holds one. A call waits for a free connection rather than failing.
  A driver's own monitoring connections come on top, as MongoDB's do.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from fastapi_cron.errors import ConfigurationError

MAX_BATCH = 1000
MAX_BATCH_TEXT = 4 * 1024 * 1024
MAX_HINTS = 100
MAX_NAMES = 20_000
BRIEF = 4096
"""A `brief` read leaves out a row's `args`, and gives at most this many characters of its `body`."""
HIDDEN = "~"
"""A lane of rows that starts with this is left out of `heads` and of wake-ups. There may be millions of such lanes."""

RunState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
State = Literal[RunState, "skipped"]
FINISHED: tuple[RunState, ...] = ("succeeded", "failed", "cancelled")
RUN_STATES: tuple[State, ...] = get_args(RunState)
STATES: tuple[State, ...] = (*RUN_STATES, "skipped")
"""A `skipped` row is not a run. It records why a scheduled fire started no run."""


class Row(NamedTuple):
    """A run as it is stored. `update` writes the fields in `CHANGEABLE`, and the others never change."""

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
    """A label of up to 420 characters and 1,640 bytes.

    A node asks for queued rows in the lanes whose work it can do.
    """
    state: State
    due: int
    """When a queued row may start, when a running row's lease ends, or when any other row may be deleted.

    It may be any number up to 2**50. The engine gives meanings of its own to values beyond any real instant.
    """
    since: int
    """When the row entered its current state."""
    token: str
    """The row's version, of up to 64 ASCII characters. It changes with the state. Rows may share a token."""
    key: str
    """A unique key of up to 32 ASCII characters, or empty. Only one row in a namespace may hold each key."""
    body: str
    labels: tuple[str, ...] = ()
    """Up to 16 distinct texts of up to 32 ASCII characters, by which a `Query` can find the row.

    A store only indexes them, when the row is inserted. It never returns them: rows that are read have no labels.
    """


COLUMNS = Row._fields[:-1]
"""The fields that a store keeps and returns: all but `labels`."""
CHANGEABLE = ("priority", "lane", "state", "due", "since", "token", "key", "body")


class Record(NamedTuple):
    """A small named value: a schedule, a node, a limit, a pause, or an entry in a run's journal."""

    name: str
    """Up to 210 characters."""
    version: str
    """Up to 64 ASCII characters. In a `Change`, empty means "delete the record"."""
    lane: str = ""
    """If this is not empty, `heads` and `due` include the record. Records and rows never share a lane."""
    due: int = 0
    value: str = ""
    """The store never looks inside the value, which may be a few megabytes."""


def journal_prefix(run_id: str) -> str:
    """The records whose names start with this are the run's journal. They are deleted together with its row."""
    return f"journal/{run_id}/"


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

    A query's cost must follow the size of its answer, however many other rows there are, if it has:

    - `states`, with or without `before`, and with at most one of `job`, `queue` and `key`;
    - `due_by`, with or without `due_from`, on states other than `queued`;
    - any condition, on `running` rows.

    Any other query may read the rows that meet one of its conditions, but it must be about the most selective one
    among these: `states` with `job`, with `queue` or with the range of `since`; one of `labels`; and `key`. It stops
    reading once it has its answer, so the newest page of a common label is quick.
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
    queue: str | None = None
    key: str | None = None
    """The row holds this key, which is not empty."""
    labels: Sequence[str] = ()
    """The row has all of these."""
    since_from: int | None = None
    """The row's `since` is this or later."""
    brief: bool = False
    """Whether `find` returns rows in their brief form. See `BRIEF`."""


Wake = Callable[[Mapping[str, int] | None], None]
"""A listener's callback. It receives the earliest `due` of newly queued rows by lane, or the hints that were
given to `notify`, or `None` to ask for a poll."""


def in_turn(row: Row) -> tuple[int, int, str]:
    """The sort key that puts queued rows in the order in which they start."""
    return -row.priority, row.due, row.id


def queued_heads(rows: Iterable[Row]) -> dict[str, int]:
    """The earliest `due` of the queued rows in each lane that is not hidden, as a `Wake` callback receives it."""
    heads: dict[str, int] = {}
    for row in rows:
        if row.state == "queued" and row.due <= heads.get(row.lane, row.due) and not row.lane.startswith(HIDDEN):
            heads[row.lane] = row.due
    return heads


def in_brief(row: Row) -> Row:
    """The brief form of a row."""
    return row._replace(args="", body=row.body[:BRIEF])


def check_schema_version(found: int, known: int) -> None:
    """Refuse a store that a later release has changed in a way that this release cannot work with.

    Running nodes make this check whenever they open a connection. So a format that only adds to a store leaves the
    version as it is, and is recorded beside it.
    """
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

        Index the labels of each row that is stored, in the same atomic step. If the row was stored already and has no
        labels, it gains these. That is how the rows of an earlier format get theirs.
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
    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        """Return up to `limit` queued rows in `lanes` that are due by `now`, and whose group is not in `skip`.

        With `each`, the limit applies to each lane instead, and there are at most about `MAX_BATCH` rows in all.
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
        """Return the earliest `due` of every lane that has records, or that has queued rows and is not hidden.

        Every poll calls this, so its cost must depend only on the number of lanes that it returns.
        """

    @abstractmethod
    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        """Return the rows with these ids, in any order. Leave out ids that do not exist."""

    @abstractmethod
    async def find(self, query: Query) -> list[Row]:
        """Return the matching rows, highest id first.

        If more than `limit` rows match, return those with the highest ids. With `due_by`, any of the matches will do.
        """

    @abstractmethod
    async def delete(self, queries: Sequence[Query]) -> list[int]:
        """For each query, delete up to `limit` matching rows, and return how many were deleted.

        A row's labels and its journal go with it. The store chooses which matches to delete. These queries never
        include the state `running`.
        """

    @abstractmethod
    async def count(self) -> dict[tuple[str, State], int]:
        """Return the number of rows for each queue and state that has any. This must not read every row."""

    @abstractmethod
    async def read(self, names: Sequence[str]) -> list[Record]:
        """Return the records with these names, in any order. Leave out names that do not exist."""

    @abstractmethod
    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        """Return the first `limit` records, in code point order, whose names start with `prefix` and follow `after`."""

    @abstractmethod
    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        """Return the records that are due by `now`: the earliest `limit` of each lane, all sorted earliest first."""

    @abstractmethod
    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        """Make each change atomically. The records' names are distinct, and so are the rows' keys.

        Return the first verdict that fits each change:

        - `stale`: the stored version is neither `expected` nor `record.version`. Nothing is written.
        - `taken`: another row holds the key of the change's row. Nothing is written.
        - `applied`: the record is written, and the row is inserted with its labels, unless its id exists.

        If two calls create the same record at once, with rows that share a key, the loser may get `stale` or `taken`.
        """

    @abstractmethod
    async def listen(self, wake: Wake) -> None:
        """Until `close`, call `wake` on this loop when another connection queues a row or calls `notify`.

        A wake-up only shortens the wait for the next poll. It may be lost, repeated, or caused by this connection.
        """

    @abstractmethod
    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        """Call the `wake` callback of the namespace's other listeners with `hints`. A write always comes first.

        There are at most `MAX_HINTS`, which need not name real lanes. A store may deliver `None` in their place.
        """

    @abstractmethod
    async def close(self) -> None:
        """Release what this connection opened. A client that the user supplied stays open."""

    async def scan_names(self, prefix: str, after: str, limit: int) -> list[str]:
        """Like `scan`, but return only the names, and up to `MAX_NAMES`. Override this to avoid reading the values."""
        names: list[str] = []
        while size := min(limit - len(names), MAX_BATCH):
            records = await self.scan(prefix, names[-1] if names else after, size)
            names += [record.name for record in records]
            if len(records) < size:
                break
        return names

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

    async def migrate(self) -> None:  # noqa: B027
        """Finish any part of an upgrade that `connect` leaves to the background. `fastapi-cron migrate` calls this."""

    def problems(self) -> list[str]:
        """Return a message for each thing about this store that puts work at risk, with its remedy.

        `health().problems` shows the messages. A node calls this every few seconds, so it must not wait for the server.
        """
        return []

    @abstractmethod
    def __str__(self) -> str:
        """Say where the store is, for logs and errors. Never include a password."""

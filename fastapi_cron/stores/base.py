"""The interface that a store implements. A store compares and writes; the engine makes every decision.

Instants are integer milliseconds, and the engine supplies them all. Text is any Unicode without NUL, and is compared
exactly: case, accents and trailing spaces count. Empty text stands for "none".

Every operation is safe to repeat after a lost reply, may be called while others are in flight, and gives up promptly
when its task is cancelled. It reports a failure by raising any exception, and works again once the server does.
A call carries from one to `MAX_BATCH` rows, changes, ids or names, and about `MAX_BATCH_TEXT` characters.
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
"""A `skipped` row is not a run, but the note of why a fire made none."""


class Row(NamedTuple):
    """A run as it is stored. `update` may change the fields from `lane` on."""

    id: str
    """32 hexadecimal digits that sort by age."""
    job: str
    """Up to 200 characters, like `queue`."""
    queue: str
    priority: int
    """A signed 32-bit number."""
    group: str
    """Up to 32 ASCII characters that `peek` can pass over."""
    args: str
    """Opaque, like `body`. Either may be a few megabytes."""
    lane: str
    """Up to 410 characters. Queued rows are found by it."""
    state: State
    due: int
    """Queued: when it may start. Running: when its lease ends. Otherwise: when it expires, which may be `NEVER`."""
    since: int
    """When it entered its state."""
    token: str
    """Up to 64 ASCII characters that change with the state. Rows written together may share one."""
    key: str
    """Up to 32 ASCII characters. No two rows in a namespace have the same key, unless it is empty."""
    body: str


class Record(NamedTuple):
    """A small named value: a schedule, a node, a limit or a pause."""

    name: str
    """Up to 210 characters."""
    version: str
    """Up to 64 ASCII characters. In a `Change`, empty means "delete the record"."""
    lane: str = ""
    """If not empty, the record counts in `heads` and is found by `due`. Records and rows never share a lane."""
    due: int = 0
    value: str = ""
    """Opaque. It may be a few megabytes."""


class Change(NamedTuple):
    """A compare-and-swap of a record, with a row to insert in the same atomic step."""

    expected: str
    """The version that the record must have; empty if it must not exist."""
    record: Record
    row: Row | None = None


Verdict = Literal["applied", "stale", "taken"]


@dataclass(frozen=True, slots=True)
class Query:
    """Which rows: those that meet every condition that is given.

    These stay fast however many other rows there are: `states`, with or without `job` and `before`; `due_by` on
    states other than `queued`; any condition on `running` rows.
    """

    states: Sequence[State]
    job: str | None = None
    token: str | None = None
    before: str | None = None
    """The id is less than this."""
    due_from: int | None = None
    due_by: int | None = None
    since_by: int | None = None
    spare: int = 0
    """Pass over the newest so many rows of this `job` and its one state, whatever the other conditions say."""
    limit: int = MAX_BATCH


Wake = Callable[[Mapping[str, int] | None], None]
"""Receives the earliest due instant of newly queued rows by lane, or `None` for "read `heads` again"."""


def in_turn(row: Row) -> tuple[int, int, str]:
    """Sorts queued rows into the order in which they start."""
    return -row.priority, row.due, row.id


def queued_heads(rows: Iterable[Row]) -> dict[str, int]:
    """The earliest due instant of the queued ones among `rows`, by lane: what a `Wake` receives."""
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
    """One namespace of a store, used from the event loop that opened it."""

    @abstractmethod
    async def now(self) -> int:
        """The store's clock, rounded down."""

    @abstractmethod
    async def insert(self, rows: Sequence[Row]) -> list[str]:
        """Add each row, unless its id exists or its key is held, which an earlier row of this call may do.

        Returns, for each row, its own id if it is stored, or else the id of the row that holds its key; or nothing,
        if a user's transaction that is still open is taking the key, in which case the engine asks again.
        """

    @abstractmethod
    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        """For each `(expected, row)`, with distinct ids, write the row and say whether that was done.

        It is done if the stored token is `expected` or already `row.token`, and no other row holds `row.key`.
        """

    @abstractmethod
    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        """For each `(id, token)`, set `due` to `until` if that row still has its claim's token, and say if so."""

    @abstractmethod
    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        """Queued rows in `lanes` that are due by `now`, and whose group is not in `skip`.

        The order is highest priority, then earliest due, then lowest id. Rows in other lanes and rows that are not
        yet due must not slow it down. There may be thousands of lanes.
        """

    @abstractmethod
    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        """Make the rows that `peek` would give `running` since `now`, with `token` and due `until`, and return them.

        Concurrent calls never get the same row. After a lost reply the engine finds the rows by their token.
        """

    @abstractmethod
    async def heads(self) -> dict[str, int]:
        """The earliest `due` of every lane that has queued rows or records. Its cost follows lanes, not rows."""

    @abstractmethod
    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        """The rows with these ids, in any order."""

    @abstractmethod
    async def find(self, query: Query) -> list[Row]:
        """Matching rows, highest id first. With `due_by`, the store chooses which ones fill the limit."""

    @abstractmethod
    async def delete(self, queries: Sequence[Query]) -> list[int]:
        """Delete any matching rows up to each query's limit, and say how many. None is running."""

    @abstractmethod
    async def count(self) -> dict[tuple[str, State], int]:
        """The number of rows by queue and state, without zeros."""

    @abstractmethod
    async def read(self, names: Sequence[str]) -> list[Record]:
        """The records with these names, in any order."""

    @abstractmethod
    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        """Records whose name starts with `prefix` and is greater than `after`, in code point order."""

    @abstractmethod
    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        """Records in `lane` that are due by `now`, earliest first."""

    @abstractmethod
    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        """Make each change wholly or not at all. Their names are distinct, and so are their rows' keys.

        `stale`: the stored version is neither `expected` nor already `record.version`. `taken`: another row holds
        the row's key. `applied`: the record is written, and the row is inserted unless its id exists.
        Of two that create a record at once with the same key, the loser may get either refusal.
        """

    @abstractmethod
    async def listen(self, wake: Wake) -> None:
        """Until `close`, call `wake` on this loop when another connection queues a row or calls `notify`.

        Wake-ups may be lost, repeated or caused by this connection: they only shorten the wait for the next poll.
        """

    @abstractmethod
    async def notify(self) -> None:
        """Wake the namespace's other listeners with `None`. It is called after a write."""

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
    """Where a fleet keeps its runs and schedules. It holds configuration only, so modules may share one."""

    poll_interval: float = 1
    """The default number of seconds between polls."""

    thread_safe: bool = True
    """Whether `connect` works on another thread's event loop. False when built on the user's async client."""

    @abstractmethod
    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        """Open a namespace of up to 200 characters, creating or upgrading the schema first.

        With `create=False`, a store that lives in a file must not create that file.
        """

    def problems(self) -> list[str]:
        """A sentence for each thing about this store that puts work at risk, with its remedy.

        A connected node asks every few seconds, so this must not wait for the server.
        """
        return []

    @abstractmethod
    def __str__(self) -> str:
        """Where the store is, for logs and errors. It never holds a password."""

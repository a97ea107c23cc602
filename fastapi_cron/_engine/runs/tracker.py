"""Following the stored runs that callers on this node are waiting for."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.change_hints import AWAITED, CHANGED, REPEAT
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads, with_prefix
from fastapi_cron._util.clock import NEVER, Clock
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import FINISHED, Row

SHORTEST_PAUSE = 4
COLUMNS_SIZE = 150
"""About how many bytes a brief row has besides its body."""
RUN_BUDGET = 1600
"""Bytes a second that polling may read for one run. A run with a long body is therefore polled less often."""
SWEEP_BUDGET = 100_000
"""Bytes a second that may be read because of wake-ups that name no run."""


@dataclass(slots=True)
class _Followed:
    since: int
    read_at: int
    """When the run is next read."""
    callers: int = 0
    announced: bool = False
    size: int = COLUMNS_SIZE


class Tracker(Service):
    """Reads awaited runs in brief form and in batches: when a hint names them, and at growing intervals otherwise."""

    activity = "Following awaited runs"

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        is_held: Callable[[str], bool],
        poll_interval: int,
        listen: Callable[[], Awaitable[None]],
    ) -> None:
        """`listen` subscribes to the store's wake-ups. It is called once, when a run is first found unfinished."""
        super().__init__(env)
        self.on_read = Hook[str, Row | None]()
        """Called with each result of `read`."""
        self.on_hints = Hook[Heads]()
        """Called with hints for the other nodes."""
        self._clock = Clock()  # Callers wait in real time, even while virtual time stands still.
        self._store = store
        self._is_held = is_held
        self._poll_interval = poll_interval
        self._listen = listen
        self._listening: SingleTask | None = None
        self._followed: dict[str, _Followed] = {}
        self._repeat_at = 0
        self._sweep_at = NEVER
        self._sweep_from = 0

    def add(self, run_id: str) -> None:
        """Follow a run for one more caller, until `remove` is called."""
        now = self._clock.now()
        followed = self._followed.setdefault(run_id, _Followed(now, NEVER))
        followed.callers += 1
        self._read_by(followed, now + self._poll_interval if self._is_held(run_id) else now)

    def remove(self, run_id: str) -> None:
        """Undo `add`."""
        followed = self._followed[run_id]
        followed.callers -= 1
        if not followed.callers:
            del self._followed[run_id]

    def read_soon(self, run_id: str) -> None:
        """Record that a run may have changed. If this node holds the run, its own hooks report the change."""
        if (followed := self._followed.get(run_id)) and not self._is_held(run_id):
            self._read_by(followed, 0)

    def hear(self, hints: Heads | None) -> None:
        """Take a wake-up from the store."""
        if not self._followed:
            return
        if hints is None:
            self._sweep_at = self._sweep_from
            self.wake(self._sweep_at)
        else:
            for run_id in with_prefix(hints, CHANGED):
                self.read_soon(run_id)

    async def read(self, run_ids: Sequence[str]) -> dict[str, Row]:
        """The rows that exist among these, in brief form. A finished run's row has its whole body."""
        return await self._store.bodies_by_id(run_ids, FINISHED)

    async def close(self) -> None:
        """Stop following runs."""
        if step := self.stop():
            step.cancel()
        if self._listening:
            await self._listening.close(0)

    async def step(self) -> None:
        now = self._clock.now()
        if sweeping := self._sweep_at <= now:
            self._sweep_at = NEVER
            self._sweep_from = now + sum(each.size for each in self._followed.values()) * 1000 // SWEEP_BUDGET
        due = {run_id: each for run_id, each in self._followed.items() if sweeping or each.read_at <= now}
        for followed in due.values():  # Before the read, so that a hint which arrives during it is not lost.
            followed.read_at = self._next_poll(followed, now)
        try:
            rows = await self.read(run_ids := [run_id for run_id in due if not self._is_held(run_id)])
        except BaseException:
            for followed in due.values():
                followed.read_at = now
            raise
        for run_id in run_ids:
            self.on_read(run_id, rows.get(run_id))
        unfinished = [row for row in rows.values() if row.state not in FINISHED]
        for row in unfinished:
            due[row.id].size = COLUMNS_SIZE + len(row.body)
        if self._followed:
            self._announce([row.id for row in unfinished if not due[row.id].announced], now)
            self.wake(min(self._sweep_at, self._repeat_at, *(each.read_at for each in self._followed.values())))

    def _read_by(self, followed: _Followed, instant: int) -> None:
        followed.read_at = min(followed.read_at, instant)
        self.wake(instant)

    def _next_poll(self, followed: _Followed, now: int) -> int:
        """The pause grows with the wait. It ends on a multiple of its own length, so that runs are read together."""
        intervals = -(-followed.size * 1000 // (RUN_BUDGET * self._poll_interval))
        growing = max(1 << ((now - followed.since) // 4).bit_length(), SHORTEST_PAUSE)
        pause = min(growing, intervals * self._poll_interval)
        return (now // pause + 1) * pause

    def _announce(self, run_ids: list[str], now: int) -> None:
        """Ask the other nodes to report their writes to these runs, and from time to time repeat earlier requests."""
        if self._repeat_at <= now:
            self._repeat_at = now + REPEAT
            run_ids += [run_id for run_id, each in self._followed.items() if each.announced]
        run_ids = [run_id for run_id in run_ids if run_id in self._followed and not self._is_held(run_id)]
        if not run_ids:
            return
        for run_id in run_ids:
            self._followed[run_id].announced = True
        self.on_hints({AWAITED + run_id: 0 for run_id in run_ids})
        if self._listening is None:
            self._listening = SingleTask(self._start_listening, self._clock)
            self._listening.start()

    async def _start_listening(self) -> None:
        with suppress(StoreError):
            await self._listen()
        self.hear(None)

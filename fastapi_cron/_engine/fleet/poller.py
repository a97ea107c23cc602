"""Learning from the store what is waiting, and telling other nodes when to look."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import islice

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.pauses import Pauses
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import MAX_HINTS, Row, queued_heads


class Poller(Service):
    """Polls the store for the earliest due instant of each lane: when woken, and at intervals in case that fails."""

    activity = "Polling the store"

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        pauses: Pauses,
        interval: int,
        *,
        repair: Callable[[Heads], Awaitable[bool]],
        follow: Callable[[Heads], Awaitable[None]],
    ) -> None:
        """`repair` sees each poll first, and says whether it had to change the store. `follow` sees it last."""
        super().__init__(env)
        self.interval = interval
        self.on_polled = Hook[Heads]()
        """Called with the heads of all lanes."""
        self.on_queued = Hook[Heads]()
        """Called with the heads of runs that have just been queued, by this node or another."""
        self.on_heard = Hook[Heads | None]()
        """Called with every wake-up, as it came."""
        self._store = store
        self._pauses = pauses
        self._repair = repair
        self._follow = follow
        self._behind = False
        self._must_poll = False
        self._hints: dict[str, int] = {}
        self._announcer = SingleTask(self._announce, env.clock)
        store.on_written.add(self._written)
        pauses.on_edited.add(self.announce)

    def hear(self, heads: Heads | None) -> None:
        """Take a wake-up from the store."""
        self.on_heard(heads)
        if heads is None or self._behind:
            # What was announced may be a pause, which has to be known before any later run is claimed.
            self._behind = True
            self.wake()
        else:
            self.on_queued(heads)

    def announce(self, hints: Heads | None = None) -> None:
        """Pass hints on to every node, or else have them all poll soon. Their regular polls make up for a failure."""
        if hints is None:
            self.wake()
            self._must_poll = True
            self._announcer.start()
        else:
            self.hear(hints)
            self.send(hints)

    def send(self, hints: Heads) -> None:
        """Pass hints on to the other nodes. Those that arrive while a message is in flight share the next one."""
        self._hints.update(hints)
        self._announcer.start()

    async def close(self, seconds: float) -> None:
        """Give the last announcement some seconds to go out."""
        await self._announcer.close(seconds)

    async def step(self) -> None:
        while True:
            edits = self._pauses.edits
            heads = await self._store.heads()
            if not await self._repair(heads):
                break
        self._behind = False
        self._pauses.follow(heads, edits)
        self.on_polled(heads)
        await self._follow(heads)

    def _written(self, rows: Sequence[Row]) -> None:
        if not self._env.client and (heads := queued_heads(rows)):
            self.on_queued(heads)

    async def _announce(self) -> None:
        try:
            while (self._must_poll or self._hints) and not self._store.closed:
                hints = None
                if not self._must_poll:
                    hints = {name: self._hints.pop(name) for name in list(islice(self._hints, MAX_HINTS))}
                self._must_poll = False
                await self._store.notify(hints)
        except StoreError:
            self._hints.clear()  # Polls make up for them, and they would pile up during an outage.

"""Handing a key on to the next run that is waiting for it."""

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import RETRY_DELAY, Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import KEY_WAITERS, Heads, with_prefix
from fastapi_cron._util.clock import NEVER


class KeyWaiters(Service):
    """Tries to give each awaited key to its first waiter: when its holder ends here, and at every poll.

    The store refuses the write while another run holds the key. Once the waiter has it, it is an ordinary queued run.
    """

    activity = "Handing on keys"

    def __init__(self, env: Environment, store: StoreClient, intake: Intake) -> None:
        super().__init__(env)
        self._store = store
        self._intake = intake
        self._awaited: dict[str, int] = {}
        """When a hint may next cause a try at each key. A refused try can wake other nodes, which then try too."""
        self._to_try: set[str] = set()

    def hint(self, heads: Heads) -> None:
        """Record which keys these lanes show to have waiters."""
        for key in with_prefix(heads, KEY_WAITERS):
            if self._awaited.setdefault(key, 0) <= self._clock.now():
                self._try_soon(key)

    def ended(self, run: RunData, _: Ending) -> None:
        """Hand on the key of a run that has finished."""
        if run.key in self._awaited:
            self._try_soon(run.key)

    async def step(self) -> None:
        while self._to_try:
            key = self._to_try.pop()
            if rows := await self._store.peek([KEY_WAITERS + key], NEVER, 1):
                run = RunData.load(rows[0], {})
                run.key = key
                run.wait_in("")
                if run.order:
                    run.join_order(self._clock.now())
                if not await self._intake.rewrite(run):
                    self._awaited[key] = self._clock.now() + RETRY_DELAY
            elif key not in self._to_try:
                self._awaited.pop(key, None)

    def _try_soon(self, key: str) -> None:
        self._to_try.add(key)
        self.wake()

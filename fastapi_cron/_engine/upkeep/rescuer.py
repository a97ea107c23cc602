"""Taking back the runs of nodes that have fallen silent."""

import sys
from collections import Counter
from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.claims import Claims
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.clock import SECOND
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import MAX_BATCH, Query


class Rescuer(Service):
    """Queues again, or fails, each running run whose lease has run out."""

    activity = "Rescuing runs"

    def __init__(
        self, env: Environment, store: StoreClient, availability: Availability, claims: Claims, keeper: StoredKeeper
    ) -> None:
        super().__init__(env)
        self.on_taken = Hook[str, str]()
        """Called with a node's id and a run's id, when the run has been taken from that node."""
        self._store = store
        self._availability = availability
        self._claims = claims
        self._keeper = keeper
        self.interval = SECOND

    async def step(self) -> None:
        self.interval = half_lease = self._claims.shortest_lease // 2
        now = self._clock.now()
        if not self._availability.is_steady(now):
            self.interval = min(SECOND, half_lease)
            return
        # A live node renews long before half of a lease has passed, so looking that far ahead rarely finds anything.
        if not await self._store.find(Query(["running"], due_by=now + half_lease, limit=1, brief=True)):
            return
        self.interval = min(SECOND, half_lease)
        rows = await self._store.find(Query(["running"], due_by=now))
        # This node's own claims are late, not lost. Its heartbeat is about to renew them.
        runs = [self._keeper.load(row) for row in rows if not self._claims.is_own(row)]
        casualties = await self._count_by_node(runs)
        # If the store was away during those reads, the other nodes have had no chance to renew.
        if not runs or not self._availability.is_steady(self._clock.now()):
            return

        def rescue(run: RunData, now: int) -> outcomes.Ending:
            return outcomes.rescue(run, now, alone=casualties[run.token.node_id] <= 1)

        owners = [(run.token.node_id, run.id) for run in runs]
        await self._keeper.conclude(runs, rescue)
        for node_id, run_id in owners:
            self.on_taken(node_id, run_id)
        if len(runs) == MAX_BATCH:
            self.wake()

    async def _count_by_node(self, runs: Sequence[RunData]) -> Counter[str]:
        """How many runs each node was executing. That matters only if one of these runs may be blamed for a crash."""
        if not any(run.suspect for run in runs):
            return Counter()
        others = await self._store.find_all(Query(["running"], brief=True), sys.maxsize)
        tokens = {row.id: read_token(row.token) for row in others} | {run.id: run.token for run in runs}
        return Counter(token.node_id for token in tokens.values() if not token.ending)

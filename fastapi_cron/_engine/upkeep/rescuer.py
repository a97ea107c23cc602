"""Taking back the runs of nodes that have fallen silent."""

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Duty
from fastapi_cron._util.clock import SECOND
from fastapi_cron.stores.base import MAX_BATCH


class Rescuer(Duty):
    """Queues again, or fails, each running run whose lease has run out."""

    doing = "Rescuing runs"
    chore = True

    async def step(self) -> int:
        node, link, now = self.node, self.node.link, self.clock.now()
        later = now + min(SECOND, node.shortest_lease // 2)
        if not node.reach.steady(now):
            return later
        rows = await link.expired(now)
        # This node's own claims are late, not lost, and the heartbeat is about to renew them.
        own = {*node.claims.in_flight, *node.claims.doubtful}
        runs = [RunData.load(row) for row in rows if row.id not in node.claims.held and row.token not in own]
        if runs and node.reach.steady(self.clock.now()):
            await node.runs.conclude(runs, outcomes.rescue)
        return now if len(runs) == MAX_BATCH else later

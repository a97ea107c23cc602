"""The stored runs that this node holds, or may hold without knowing it."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.outcomes import LOST
from fastapi_cron._engine.runs.run import CANCEL, RunData
from fastapi_cron._engine.service import Duty
from fastapi_cron._engine.storage.client import Link
from fastapi_cron._jobs.execution import ClaimLost
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import NEVER
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Query, Row

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class Claims(Duty):
    """Read by the heartbeat's thread, and changed only on the node's loop. As a duty, it looks into doubts."""

    doing = "Checking claims"

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self.held: dict[str, Attempt] = {}
        """By run id, from the claim until the outcome is stored."""
        self.in_flight: dict[str, int] = {}
        """The tokens of claims whose answer has not been read yet, and when each was sent."""
        self.doubtful: set[str] = set()
        """The tokens of claims whose answer never came."""
        self._doubted: list[Attempt] = []

    @contextmanager
    def claiming(self) -> Iterator[str]:
        """A new token, watched over while the block claims runs with it and takes them."""
        token = self.node.token()
        self.in_flight[token] = self.node.clock.now()
        try:
            yield token
        except StoreError:
            self.doubtful.add(token)
            self.node.worker.wake()
            raise
        finally:
            del self.in_flight[token]

    def preclaim(self, run: RunData, job: Job, token: str) -> None:
        """Mark a run that is about to be stored, and needs no slot, as claimed, if this node could start it at once."""
        node, policy = self.node, job.policy
        held_up = policy.limited or node.stopping or policy.queue in node.worker.paused
        if node.running and node.settings.works_on(policy.queue) and not held_up:
            run.state, run.token, run.due = "running", token, run.created + node.lease_of(run)
            if run.lease and run.lease < node.shortest_lease:
                node.heartbeat.hurry(run.lease)

    def take(self, run: RunData) -> Attempt:
        """Start executing a run that has just been claimed."""
        node = self.node
        if earlier := self.held.get(run.id):
            self._lose(earlier)
        attempt = self.held[run.id] = Attempt(node, run, node.catalog.jobs[run.target])
        node.runner.start(attempt)
        return attempt

    def drop(self, attempt: Attempt) -> None:
        """Stop renewing an attempt's claim."""
        if self.held.get(attempt.run.id) is attempt:
            del self.held[attempt.run.id]

    async def recover(self) -> list[Row]:
        """The rows that doubtful claims did get, with their leases renewed."""
        node, tokens = self.node, set(self.doubtful)
        rows = await renew_by_token(node.link, tokens, node.clock.now() + node.settings.lease)
        self.doubtful -= tokens
        return [row for row in rows if row.id not in self.held]

    def doubt(self, attempts: Sequence[Attempt]) -> None:
        """Verify these claims soon, however long the store is away."""
        if attempts:
            self._doubted += attempts
            self.wake()

    async def step(self) -> int:
        doubted = self._doubted[:]
        await self.verify(doubted)
        del self._doubted[: len(doubted)]
        return NEVER

    async def verify(self, attempts: Sequence[Attempt]) -> None:
        """Learn why the store refused a write for each of these, and tell those still executing to stop."""
        rows = await self.node.link.fetch_many([attempt.run.id for attempt in attempts])
        for attempt in attempts:
            run, row = attempt.run, rows.get(attempt.run.id)
            if attempt.ending or (row and row.token == run.token):
                continue
            if row and row.token == run.token + CANCEL:
                run.token = row.token
                attempt.cancel()
            else:
                self._lose(attempt)

    def _lose(self, attempt: Attempt) -> None:
        self.drop(attempt)
        attempt.interrupt(ClaimLost(LOST.reason))


async def renew_by_token(link: Link, tokens: Collection[str], until: int) -> list[Row]:
    """Renew whatever rows these claims got, and return them."""
    # A long outage leaves thousands of tokens, and then one pass over the running rows is quicker.
    query = Query(["running"], token=next(iter(tokens)) if len(tokens) == 1 else None)
    rows = [row for row in await link.find(query, sys.maxsize) if row.token in tokens]
    kept = await link.renew_many([(row.id, row.token) for row in rows], until)
    return [row for row, held in zip(rows, kept, strict=True) if held]

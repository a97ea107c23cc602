"""A job's `concurrency` and `rate_limit`, which count the whole fleet.

Each limited job has a ledger in the store. A run is entered in the ledger by compare-and-swap, and only then claimed.
An entry holds a place while its run is running, or is still queued under the token that it had when it was entered.
So a place needs no releasing: it is free as soon as its run moves on, even if a rescuer moved it.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.service import RETRY_DELAY
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.options import Rate
from fastapi_cron._util.clock import HOUR, SECOND
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Change, Record, Row

PREFIX = "limit/"
RECHECK = 250
"""Milliseconds between checks of a full limit. The node that frees a place checks at once."""
ABANDONED_AFTER = 2 * SECOND
"""If an entered run has not been claimed by then, the node that entered it has died or stalled."""
SLOW_CLAIM = SECOND


class _Holder(NamedTuple):
    group: str
    token: str
    entered: int


@dataclass
class _Ledger:
    holders: dict[str, _Holder] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)
    """How many starts stop counting against the rate at each instant."""


_LEDGER = TypeAdapter(_Ledger)


@dataclass
class Offer:
    """The runs of one lane that their job's limits allow to start now."""

    job: Job
    version: str = ""
    ledger: _Ledger = field(default_factory=_Ledger)
    rows: list[Row] = field(default_factory=list)
    blocked_until: int = 0
    """If there are no rows because a limit is full: when to ask again."""


class Limiter:
    """Finds the runs that are within their job's limits, and enters them in its ledger."""

    def __init__(self, env: Environment, store: StoreClient) -> None:
        self._env = env
        self._clock = env.clock
        self._store = store

    async def offer(self, job: Job, lane: str, room: int) -> Offer:
        """Find up to `room` runs of a lane that may start now. A job without limits offers its first runs."""
        policy = job.policy
        if not policy.limited:
            return Offer(job, rows=await self._store.peek([lane], self._clock.now(), room))
        offer = await self._read_ledger(job)
        ledger = offer.ledger
        now = self._clock.now()
        if policy.rate_limit:
            room = min(room, policy.rate_limit.starts - sum(ledger.starts.values()))
            if room <= 0:
                offer.blocked_until = min(ledger.starts)
                return offer
        unclaimed = await self._drop_departed(job, ledger)
        most = policy.concurrency or room + len(ledger.holders)
        used = Counter(holder.group for holder in ledger.holders.values())
        full = [group for group, count in used.items() if count >= most]
        if policy.concurrency_key or not full:
            room = room if policy.concurrency_key else min(room, most - used[""])
            for row in await self._store.peek([lane], now, room + unclaimed, full):
                group = row.group if policy.concurrency_key else ""
                if row.id not in ledger.holders and used[group] < most and len(offer.rows) < room:
                    used[group] += 1
                    offer.rows.append(row)
        if not offer.rows and (full or unclaimed):
            offer.blocked_until = now + RECHECK
        return offer

    async def admit(self, offer: Offer, rows: Sequence[Row]) -> bool:
        """Enter some of an offer's runs in the ledger. Returns false if another node has changed the ledger first."""
        policy = offer.job.policy
        if not policy.limited:
            return True
        for row in rows:
            group = row.group if policy.concurrency_key else ""
            offer.ledger.holders[row.id] = _Holder(group, row.token, self._clock.now())
        return await self._write_ledger(offer, len(rows))

    async def confirm_start(self, job: Job, claimed: int, arrived: int) -> None:
        """Wait until a run that was held up after its claim, say by a child's start-up, may really start.

        Its entry in the ledger is for a moment that has passed, so it needs a new one.
        `arrived` is when this node read the answer to its claim.
        """
        rate = job.policy.rate_limit
        assert rate
        now = self._clock.now()
        margin = self._margin(rate)
        if now - arrived <= margin and now - claimed <= margin + SLOW_CLAIM:
            return
        while True:
            delay = RETRY_DELAY
            with suppress(StoreError):
                offer = await self._read_ledger(job)
                if sum(offer.ledger.starts.values()) >= rate.starts:
                    delay = min(offer.ledger.starts) - self._clock.now()
                elif await self._write_ledger(offer, 1):
                    return
                else:
                    continue
            await self._clock.sleep(delay)

    async def _read_ledger(self, job: Job) -> Offer:
        record = await self._store.read_one(PREFIX + job.ledger)
        offer = Offer(job, record.version if record else "")
        with suppress(ValidationError):
            offer.ledger = _LEDGER.validate_json(record.value if record else "{}")
        now = self._clock.now()
        # A start beyond `latest` was recorded while the clock was far ahead.
        latest = now + 2 * (job.policy.rate_limit.period if job.policy.rate_limit else 0) + HOUR
        offer.ledger.starts = {until: count for until, count in offer.ledger.starts.items() if now < until <= latest}
        return offer

    async def _write_ledger(self, offer: Offer, starts: int) -> bool:
        ledger = offer.ledger
        if rate := offer.job.policy.rate_limit:
            until = self._clock.now() + rate.period
            if margin := self._margin(rate):
                until = (until // margin + 2) * margin  # Rounding up also keeps the ledger small.
            ledger.starts[until] = ledger.starts.get(until, 0) + starts
        record = Record(PREFIX + offer.job.ledger, self._env.unique_id(), value=_LEDGER.dump_json(ledger).decode())
        return await self._store.swap_one(Change(offer.version, record)) == "applied"

    def _margin(self, rate: Rate) -> int:
        margin = self._env.tuning.rate_margin
        return max(int(rate.period * margin), 1) if margin else 0

    async def _drop_departed(self, job: Job, ledger: _Ledger) -> int:
        """Remove the entries that no longer hold a place. Returns how many of the others are yet to be claimed."""
        holders = ledger.holders
        rows = await self._store.fetch(list(holders))
        now = self._clock.now()
        unclaimed = [row for row in rows if row.state == "queued" and row.token == holders[row.id].token]
        # A new token makes sure that the node which entered these can no longer claim them.
        abandoned = [row for row in unclaimed if abs(now - holders[row.id].entered) > ABANDONED_AFTER]
        done = await self._store.update([(row.token, row._replace(token=self._env.unique_id())) for row in abandoned])
        revoked = {row.id for row, written in zip(abandoned, done, strict=True) if written}
        waiting = {row.id for row in unclaimed} - revoked
        running = {row.id for row in rows if row.state == "running" and job.policy.concurrency}
        ledger.holders = {run_id: holders[run_id] for run_id in waiting | running}
        return len(waiting)

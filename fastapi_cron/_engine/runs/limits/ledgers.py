"""Counting a job's `concurrency` and `rate_limit` across the fleet.

Each limited job has a ledger in the store, and so has each value of a `rate_limit_key`. A run is entered in its ledgers
by compare-and-swap, and only then claimed. An entry holds a place while its run is running, or is still queued under
the token that it had when it was entered. So a place needs no releasing: it is free as soon as its run moves on, even
if a rescuer moved it.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.claims import Claims
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import RETRY_DELAY
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import LEFTOVERS
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.options import Rate
from fastapi_cron._util.clock import HOUR, MINUTE, SECOND
from fastapi_cron._util.tasks import await_all
from fastapi_cron._util.text import digest
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Change, Record

ABANDONED_AFTER = 2 * SECOND
"""If an entered run has not been claimed by then, the node that entered it has died or stalled."""
SLOW_CLAIM = SECOND
REMEMBERED_ENDINGS = 5000
KEY_LEDGERS = "rate/"


class _Entry(NamedTuple):
    group: str
    token: str
    entered: int


@dataclass
class _Contents:
    holders: dict[str, _Entry] = field(default_factory=dict)
    starts: dict[int, int] = field(default_factory=dict)
    """How many starts stop counting against the rate at each instant."""


_CONTENTS = TypeAdapter(_Contents)


class Limit(NamedTuple):
    """What one ledger counts."""

    name: str
    concurrency: int | None
    rate: Rate | None

    @classmethod
    def of_job(cls, job: Job) -> "Limit | None":
        """The limit that all of a job's runs share, if there is one."""
        policy = job.policy
        rate = None if policy.rate_limit_key else policy.rate_limit
        return cls(f"limit/{job.ledger}", policy.concurrency, rate) if policy.concurrency or rate else None

    @classmethod
    def of_key(cls, job: Job, args: str) -> "Limit | None":
        """The limit for the value of a run's `rate_limit_key`, if its job has that option."""
        if not (parameter := job.policy.rate_limit_key):
            return None
        return cls(f"{KEY_LEDGERS}{digest(job.ledger, job.key_value(args, parameter))}", None, job.policy.rate_limit)


class Ledger:
    """A ledger as it was read, with the entries that this node is about to add."""

    def __init__(self, limit: Limit, version: str, contents: _Contents, margin: int) -> None:
        self.limit = limit
        self.changed = False
        self._version = version
        self._contents = contents
        self._margin = margin
        self._used = Counter(entry.group for entry in contents.holders.values())
        self._starts = sum(contents.starts.values())

    def has(self, run_id: str) -> bool:
        """Whether a queued run has been entered, and so is about to be claimed by another node."""
        return run_id in self._contents.holders

    def is_full(self, group: str) -> bool:
        """Whether all the places of this value of `concurrency_key` are taken. Without that option, it is empty."""
        return self.limit.concurrency is not None and self._used[group] >= self.limit.concurrency

    def next_start(self) -> int:
        """When the rate allows another start, or 0 if it does now."""
        return min(self._contents.starts) if self.limit.rate and self._starts >= self.limit.rate.starts else 0

    def enter(self, run: RunData, group: str, now: int) -> None:
        """Give a run a place, and count its start."""
        self._contents.holders[run.id] = _Entry(group, run.token.text, now)
        self._used[group] += 1
        self.count_start(now)

    def count_start(self, now: int) -> None:
        """Count a start against the rate."""
        self.changed = True
        if rate := self.limit.rate:
            until = now + rate.period
            if self._margin:
                until = (until // self._margin + 2) * self._margin  # Rounding up also keeps the ledger small.
            self._contents.starts[until] = self._contents.starts.get(until, 0) + 1
            self._starts += 1

    def change(self, version: str) -> Change:
        """The write that stores the ledger. That of a key's value may be deleted once its starts have lapsed."""
        record = Record(self.limit.name, version, value=_CONTENTS.dump_json(self._contents).decode())
        if self.limit.name.startswith(KEY_LEDGERS):
            record = record._replace(lane=LEFTOVERS, due=max(self._contents.starts) + MINUTE)
        return Change(self._version, record)


class Ledgers:
    """Reads ledgers, and leaves out the entries that no longer hold a place."""

    def __init__(
        self, env: Environment, store: StoreClient, claims: Claims, flush: Callable[[], Awaitable[None]]
    ) -> None:
        """`flush` waits until the endings that this node has decided are in the store."""
        self._flush = flush
        self._env = env
        self._clock = env.clock
        self._store = store
        self._claims = claims
        self._admitted: dict[str, str] = {}
        """The token in the entry of each run that this node has admitted and is executing."""
        self._ended: dict[str, str] = {}
        """The same for the latest runs whose ending has been stored. Knowing this saves reading their rows."""
        self._last_written: dict[str, Record] = {}
        """What this node last wrote to each job's ledger."""
        self._uncontested: set[str] = set()
        """The ledgers that this node has just written twice in a row. Their next read is skipped."""

    def written(self, change: Change) -> None:
        """Record that a ledger has been written."""
        name = change.record.name
        if name.startswith(KEY_LEDGERS):  # There may be any number of these.
            return
        if name in self._last_written and self._last_written[name].version == change.expected:
            self._uncontested.add(name)
        self._last_written[name] = change.record

    def admitted(self, run: RunData) -> None:
        """Record that a run has been claimed. It still has the token with which it was entered."""
        self._admitted[run.id] = run.token.text

    def ended(self, run: RunData, ending: Ending) -> None:
        """Record that an attempt's claim has ended."""
        if self._admitted and (token := self._admitted.pop(run.known_id, None)) and not ending.lost:
            self._ended[run.id] = token
            if len(self._ended) > 2 * REMEMBERED_ENDINGS:
                self._ended = dict(list(self._ended.items())[-REMEMBERED_ENDINGS:])

    async def read(self, limit: Limit) -> Ledger:
        """A ledger. If it lacks another node's latest entries, the store will refuse its `change`."""
        record = self._last_written.get(limit.name)
        if limit.name in self._uncontested:
            self._uncontested.remove(limit.name)
        else:
            record = await self._store.read_one(limit.name)
        contents = _Contents()
        if record:
            with suppress(ValidationError):
                contents = _CONTENTS.validate_json(record.value)
        contents.holders = await self._still_holding(limit, contents.holders)
        now = self._clock.now()
        # A start beyond `latest` was recorded while the clock was far ahead.
        latest = now + 2 * (limit.rate.period if limit.rate else 0) + HOUR
        contents.starts = {until: count for until, count in contents.starts.items() if now < until <= latest}
        return Ledger(limit, record.version if record else "", contents, self._margin(limit.rate))

    async def confirm_start(self, run: RunData, job: Job, arrived: int) -> None:
        """If a run's start was delayed after its claim, say by a child's start-up, wait for a new place in the rate.

        `arrived` is when this node read the answer to the claim.
        """
        now = self._clock.now()
        margin = self._margin(job.policy.rate_limit)
        if now - arrived <= margin and now - run.since <= margin + SLOW_CLAIM and not run.recovered:
            return
        limit = Limit.of_key(job, run.args) or Limit.of_job(job)
        while limit:
            delay = RETRY_DELAY
            with suppress(StoreError):
                ledger = await self.read(limit)
                if instant := ledger.next_start():
                    delay = instant - self._clock.now()
                else:
                    ledger.count_start(self._clock.now())
                    if await self._store.swap_one(ledger.change(self._env.unique_id())) == "applied":
                        return
                    continue
            await self._clock.sleep(delay)

    def _margin(self, rate: Rate | None) -> int:
        margin = self._env.tuning.rate_margin
        return max(int(rate.period * margin), 1) if rate and margin else 0

    async def _still_holding(self, limit: Limit, entries: dict[str, _Entry]) -> dict[str, _Entry]:
        claims = [claim for run_id in entries if (claim := self._claims.get(run_id))]
        if limit.concurrency and any(claim.ending for claim in claims):
            await self._flush()  # Those places are about to be freed.
        holding = {}
        unknown = []
        for run_id, entry in entries.items():
            if self._admitted.get(run_id) == entry.token:
                if limit.concurrency:
                    holding[run_id] = entry
            elif self._ended.get(run_id) != entry.token:
                unknown.append(run_id)
        rows = await await_all(*(self._store.fetch_one(run_id, brief=True) for run_id in unknown))
        for row in filter(None, rows):
            entry = entries[row.id]
            if row.state == "queued" and row.token == entry.token:
                if abs(self._clock.now() - entry.entered) <= ABANDONED_AFTER or not await self._revoke(row.id, entry):
                    holding[row.id] = entry
            elif row.state == "running" and limit.concurrency:
                holding[row.id] = entry
        return holding

    async def _revoke(self, run_id: str, entry: _Entry) -> bool:
        """Give a run a new token, so that the node which entered it can no longer claim it."""
        row = await self._store.fetch_one(run_id)
        return row is None or all(await self._store.update([(entry.token, row._replace(token=self._env.unique_id()))]))

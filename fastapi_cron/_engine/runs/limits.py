"""Fleet-wide concurrency and rate limits.

Each limited job has a ledger. A run is entered in it by compare-and-swap, and only then claimed. An entry holds a slot
while its run is running, or is still queued under the token that it had when entered. So a slot needs no releasing:
it is free as soon as its run moves on, even if that was by rescue.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.options import Rate
from fastapi_cron._util.clock import SECOND
from fastapi_cron.stores.base import Change, Record, Row

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

RECHECK = 250
"""Milliseconds between looks at a full limit. The node that frees a slot looks at once."""
ABANDONED = 2 * SECOND
SLICES = 100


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
    """The runs of one lane that its job's limits would let start now."""

    job: Job
    version: str
    ledger: _Ledger
    rows: list[Row] = field(default_factory=list)
    blocked_until: int = 0
    drained: bool = False


async def offer(node: "Node", job: Job, lane: str, room: int) -> Offer:
    """Find up to `room` such runs."""
    link, policy = node.link, job.policy
    record = await link.read(f"limit/{job.ledger}")
    result = Offer(job, record.version if record else "", _load(record))
    ledger, now = result.ledger, node.clock.now()
    ledger.starts = {until: count for until, count in ledger.starts.items() if until > now}
    if policy.rate_limit:
        room = min(room, policy.rate_limit.starts - sum(ledger.starts.values()))
        if room <= 0:
            result.blocked_until = min(ledger.starts)
            return result
    unclaimed = await _drop_departed(node, job, ledger, now)
    most = policy.concurrency or room + len(ledger.holders)
    used = Counter(holder.group for holder in ledger.holders.values())
    full = [group for group, count in used.items() if count >= most]
    if policy.concurrency_key or not full:
        room = room if policy.concurrency_key else min(room, most - used[""])
        for row in await link.peek([lane], now, room + unclaimed, full):
            group = row.group if policy.concurrency_key else ""
            if row.id not in ledger.holders and used[group] < most and len(result.rows) < room:
                used[group] += 1
                result.rows.append(row)
    if not result.rows:
        result.drained = not full and not unclaimed
        result.blocked_until = now + RECHECK
    return result


async def admit(node: "Node", offer: Offer, rows: list[Row], token: str, lease: int) -> list[Row]:
    """Enter some of an offer's runs in the ledger, and claim them. Another node may get there first."""
    link, ledger, policy, now = node.link, offer.ledger, offer.job.policy, node.clock.now()
    for row in rows:
        ledger.holders[row.id] = _Holder(row.group if policy.concurrency_key else "", row.token, now)
    if policy.rate_limit:
        until = _counts_until(policy.rate_limit, now, exact=not node.clock.real)
        ledger.starts[until] = ledger.starts.get(until, 0) + len(rows)
    record = Record(f"limit/{offer.job.ledger}", token, value=_LEDGER.dump_json(ledger).decode())
    if await link.swap(Change(offer.version, record)) != "applied":
        return []
    claims = [(row.token, row._replace(state="running", due=now + lease, since=now, token=token)) for row in rows]
    return [row for (_, row), done in zip(claims, await link.update_many(claims), strict=True) if done]


async def _drop_departed(node: "Node", job: Job, ledger: _Ledger, now: int) -> int:
    """Remove the entries that hold nothing, and return how many of the others are yet to be claimed."""
    rows = await node.link.fetch_many(list(ledger.holders))
    unclaimed = [row for row in rows.values() if row.state == "queued" and row.token == ledger.holders[row.id].token]
    # Whoever entered these has died or stalled. A new token makes sure that it can no longer claim them.
    abandoned = [row for row in unclaimed if now - ledger.holders[row.id].entered > ABANDONED]
    done = await node.link.update_many([(row.token, row._replace(token=node.token())) for row in abandoned])
    waiting = {row.id for row in unclaimed} - {row.id for row, revoked in zip(abandoned, done, strict=True) if revoked}
    running = {row.id for row in rows.values() if row.state == "running" and job.policy.concurrency}
    ledger.holders = {run_id: ledger.holders[run_id] for run_id in waiting | running}
    return len(waiting)


def _counts_until(rate: Rate, now: int, *, exact: bool) -> int:
    # Rounding up keeps the ledger small, and the extra slice covers the moment between entry and start.
    grain = max(rate.period // SLICES, 1)
    return now + rate.period if exact else ((now + rate.period) // grain + 2) * grain


def _load(record: Record | None) -> _Ledger:
    try:
        return _LEDGER.validate_json(record.value) if record else _Ledger()
    except ValidationError:
        return _Ledger()

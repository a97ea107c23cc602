"""Reading many lanes at once, hidden lanes, and hints."""

import asyncio
from collections.abc import Mapping

from fastapi_cron.stores.base import HIDDEN, MAX_HINTS, Connection, Store
from fastapi_cron.stores.conformance.base import Checks, Connect, creation, numbers, row


class LaneChecks(Checks):
    """Covers what lets runs wait behind their keys at no cost."""

    async def test_a_hidden_lane_can_be_read_but_is_not_among_the_heads(self, db: Connection) -> None:
        await db.insert([row(1, lane=f"{HIDDEN}a"), row(2, lane="z"), row(3, lane="\xe9")])
        assert await db.heads() == {"z": 100, "\xe9": 100}
        assert numbers(await db.peek([f"{HIDDEN}a"], 100, 5)) == [1]

    async def test_a_row_moves_between_hidden_and_visible_lanes(self, db: Connection) -> None:
        await db.insert([row(1)])
        await db.update([("new", row(1, lane=f"{HIDDEN}a", token="t1"))])
        assert await db.heads() == {}
        await db.update([("t1", row(1, token="t2"))])
        assert await db.heads() == {"lane": 100}

    async def test_an_update_changes_the_priority(self, db: Connection) -> None:
        await db.insert([row(1), row(2)])
        await db.update([("new", row(2, priority=1, token="t1"))])
        assert numbers(await db.peek(["lane"], 100, 5)) == [2, 1]

    async def test_peek_can_limit_each_lane(self, db: Connection) -> None:
        await db.insert([row(each, lane="ab"[each > 4], priority=int(each == 3)) for each in range(1, 8)])
        assert numbers(await db.peek(["a", "b", "empty"], 100, 2, (), True)) == [3, 1, 5, 6]

    async def test_due_limits_each_lane(self, db: Connection) -> None:
        await db.swap([creation(f"r{due}", "xy"[due > 3], due) for due in range(1, 8)])
        assert [record.due for record in await db.due(["y", "x", "empty"], 6, 2)] == [1, 2, 4, 5]

    async def test_hints_reach_other_listeners_or_ask_them_to_poll(self, store: Store, connect: Connect) -> None:
        sender = await connect()
        listener = await connect()
        heard: asyncio.Queue[Mapping[str, int] | None] = asyncio.Queue()
        await listener.listen(heard.put_nowait)
        hints = {f"r:{number:032x}": number for number in range(MAX_HINTS)}
        for attempt in range(100):  # A wake-up may be lost, above all just after `listen`.
            await sender.swap([creation(f"write {attempt}")])
            await sender.notify(hints)
            await asyncio.sleep(0.05)
            if not heard.empty() or store.poll_interval <= 0.25:  # A store that is polled so often need not wake.
                break
        assert store.poll_interval <= 0.25 or heard.get_nowait() in (hints, None)

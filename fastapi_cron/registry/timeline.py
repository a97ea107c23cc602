"""Which schedules fire in a window of time, and when."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import PREFIX, ScheduleState
from fastapi_cron._engine.storage.lanes import read_added_lane
from fastapi_cron.stores.base import MAX_BATCH

LEAST_OF_A_LANE = 50


async def schedules_due(node: Node, end: int) -> tuple[list[ScheduleState], bool]:
    """This node's own schedules, and the added ones that are due soonest; and whether more are due by `end`."""
    timetable = node.timetable
    schedules = list(timetable)
    await timetable.refresh([schedule for schedule in schedules if not schedule.local])
    lanes = [lane for lane, due in (await node.store.heads()).items() if due <= end and read_added_lane(lane)]
    if not lanes:
        return schedules, False
    most = max(MAX_BATCH // len(lanes), LEAST_OF_A_LANE)
    records = await node.store.due(lanes, end, most)
    for record in records:
        if stored := timetable.read(record):
            schedules.append(timetable.added(record.name.removeprefix(PREFIX), stored, record.version))
    return schedules, most in Counter(record.lane for record in records).values()


def fires_between(schedule: ScheduleState, now: int, start: int, end: int, gap: int) -> Iterator[int]:
    """A schedule's coming fires from `start` to `end`, leaving out those less than `gap` after the one before."""

    def after(instant: int) -> Iterator[int]:
        return fires.upcoming(schedule.rule, schedule.cursor, instant, schedule.exclude)

    if schedule.rule.max_executions:
        # The limit counts from the present, so the last fire is found before any are skipped.
        counted = list(islice(takewhile(lambda fire: fire <= end, after(now)), MAX_BATCH))
        if len(counted) < MAX_BATCH:
            end = counted[-1] if counted else 0
    # A timeout gives its one fire whatever the instant, so the loop checks that the fire is not too early.
    while (fire := next(after(max(start - 1, now)), None)) is not None and start <= fire <= end:
        yield fire
        start = fire + max(gap, 1)

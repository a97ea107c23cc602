"""What has happened to stored runs lately, where a query of the runs themselves could not tell.

Runs are pruned and retried, so they cannot be counted afterwards. And no index finds the runs that wait for a retry,
the runs that a node has lost, or the names of tags. So each node notes these things as runs end.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import KEEP_DEAD
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import LEFTOVERS
from fastapi_cron._engine.upkeep.tallies import Tally, TallyWriter
from fastapi_cron._util.clock import HOUR, MINUTE, SECOND
from fastapi_cron._util.text import digest
from fastapi_cron.events import Event
from fastapi_cron.stores.base import Record

PREFIX = "activity/"
COUNTS = f"{PREFIX}counts/"
"""Followed by a bucket's size and number. The sums are named `outcome job`."""
FAILING = f"{PREFIX}failing"
"""When runs last failed, each named `id job`."""
LOST = f"{PREFIX}lost/"
"""Followed by a digest of a node's id: when each of its runs was taken from it, by the run's id."""
TAGS = f"{PREFIX}tags"
"""When each tag's name was last seen."""

BUCKETS = 60
FINEST = 15 * SECOND
BUCKET_SIZES = (FINEST, MINUTE, 24 * MINUTE, 12 * HOUR)
"""The latest `BUCKETS` of each size are kept. They span 15 minutes, an hour, a day and 30 days."""
MOST_NOTED = 200
"""How many runs or tags one record lists."""


class Activity(TallyWriter):
    """Notes how the stored runs end on this node, and adds that to the store every few seconds."""

    activity = "Recording what has run"

    def __init__(self, env: Environment, store: StoreClient) -> None:
        super().__init__(env, store)
        self.interval = env.tuning.activity_interval
        self._counts: defaultdict[tuple[int, str, str], int] = defaultdict(int)
        """By the number of the finest bucket, the outcome and the job."""

    def ended(self, run: RunData, ending: Ending) -> None:
        """Note the ending of an attempt. This is called for every run, so a success must cost next to nothing."""
        if run.tags:
            self._new[TAGS].latest.update(dict.fromkeys(run.tags, run.since))
        if ending.lost:
            return
        if run.state == "succeeded":
            self._counts[run.since // FINEST, "succeeded", run.target] += 1
        elif run.state != "cancelled":
            self._note_setback(run, ending)

    def lost(self, node_id: str, run_id: str) -> None:
        """Note that a run was taken from a node, because its lease had run out."""
        self._new[LOST + digest(node_id)].latest[run_id] = self._clock.now()
        self.wake()

    async def step(self) -> None:
        self._sort_into_buckets()
        await super().step()

    async def counts(self, size: int, numbers: range, job: str | None) -> list[Counter[str]]:
        """How many attempts had each outcome in these buckets: of one job's code, or of all."""
        buckets = [Counter[str]() for _ in numbers]
        tallies = await self._read([f"{COUNTS}{size}/{number}" for number in numbers])
        for bucket, tally in zip(buckets, tallies, strict=True):
            for name, count in tally.sums.items():
                outcome, _, target = name.partition(" ")
                if job in (None, target):
                    bucket[outcome] += int(count)
        return buckets

    async def failing(self) -> list[str]:
        """The ids of the latest runs that have had an error. Some may have succeeded since."""
        return [name.partition(" ")[0] for name in (await self._listed([FAILING]))[0]]

    async def lost_by(self, node_ids: Sequence[str]) -> list[list[str]]:
        """The ids of the runs that were taken from each of these nodes."""
        return await self._listed([LOST + digest(node_id) for node_id in node_ids])

    async def tag_names(self) -> list[str]:
        """The names of the tags that runs have had, the latest first."""
        return (await self._listed([TAGS]))[0]

    async def _listed(self, names: Sequence[str]) -> list[list[str]]:
        return [list(_trimmed(name, each.latest)) for name, each in zip(names, await self._read(names), strict=True)]

    async def _read(self, names: Sequence[str]) -> list[Tally]:
        """The stored tallies, together with what this node has not written yet."""
        tallies = await super()._read(names)
        self._sort_into_buckets()
        for name, tally in zip(names, tallies, strict=True):
            if name in self._sending and self._write not in tally.writes:
                tally.add(self._sending[name])
            if name in self._new:
                tally.add(self._new[name])
        return tallies

    def _note_setback(self, run: RunData, ending: Ending) -> None:
        if run.state == "failed":
            self._counts[run.since // FINEST, "failed", run.target] += 1
        elif ending.error or ending.event is Event.EXECUTION_RESCUED:
            self._counts[run.since // FINEST, "retried", run.target] += 1
        if run.error:
            self._new[FAILING].latest[f"{run.id} {run.target}"] = run.since

    def _sort_into_buckets(self) -> None:
        now = self._clock.now()
        for (finest, outcome, job), count in self._counts.items():
            for size in BUCKET_SIZES:
                if (number := finest * FINEST // size) > now // size - BUCKETS:
                    self._new[f"{COUNTS}{size}/{number}"].sums[f"{outcome} {job}"] += count
        self._counts.clear()

    def _record(self, name: str, tally: Tally) -> Record:
        tally.latest = _trimmed(name, tally.latest)
        record = super()._record(name, tally)
        if name.startswith(COUNTS):
            size, number = map(int, name.removeprefix(COUNTS).split("/"))
            return record._replace(lane=LEFTOVERS, due=(number + BUCKETS) * size)
        if name.startswith(LOST):
            return record._replace(lane=LEFTOVERS, due=self._clock.now() + KEEP_DEAD)
        return record


def _trimmed(record: str, latest: dict[str, int]) -> dict[str, int]:
    """The newest entries. Among failing runs the jobs take turns, so that one job's flood hides no other job."""
    names = sorted(latest, key=latest.__getitem__, reverse=True)
    if record == FAILING:
        seen: Counter[str] = Counter()
        turns = {}
        for name in names:
            job = name.partition(" ")[2]
            seen[job] += 1
            turns[name] = seen[job]
        names.sort(key=turns.__getitem__)
    return {name: latest[name] for name in names[:MOST_NOTED]}

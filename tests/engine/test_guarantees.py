"""Random lives of a fleet, in which the guarantees must hold at every step."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fastapi_cron import JobContext, RunStateError, interval, task
from tests.support import World

UNFINISHED = ("queued", "running")
nodes = st.integers(0, 2)


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.Runner()
        self.world = world = World()
        self.nodes, self.accepted, self.cancelled, self.revived = [], {}, set(), Counter()
        self.executions, self.runs_of_fire, self.rated = Counter(), defaultdict(set), []

        async def work(ctx: JobContext, lasts: int, fails: int):
            self.executions[ctx.run_id] += 1
            self.rated += [world.elapsed] * (ctx.job == "rated")
            assert world.now >= ctx.scheduled_at
            await world.sleep(lasts)
            if ctx.attempt <= fails:
                raise ValueError

        def job(**options):
            async def job(ctx: JobContext, lasts: int, fails: int):
                await work(ctx, lasts, fails)

            return task(**options)(job)

        @interval(7)
        async def tick(ctx: JobContext):
            self.runs_of_fire[ctx.scheduled_at].add(ctx.run_id)
            await work(ctx, 9 if ctx.scheduled_at.second % 3 == 0 else 1, 0)

        self.jobs = [
            tick,
            job(name="plain", retries=1),
            job(name="fragile", at_most_once=True),
            job(name="limited", concurrency=2, retries=1),
            job(name="rated", rate_limit="2/10s"),
        ]

    def on(self, index):
        return self.nodes[index % len(self.nodes)]

    def runs(self):
        return self.loop.run(self.nodes[0].runs(limit=10_000))

    def start(self):
        self.nodes.append(self.loop.run(self.world.start(*self.jobs, concurrency=3)))

    @initialize()
    def start_two(self):
        self.start()
        self.start()

    @rule(
        node=nodes,
        job=st.sampled_from(["plain", "fragile", "limited", "rated"]),
        calls=st.lists(
            st.fixed_dictionaries({"lasts": st.sampled_from([0, 3, 25]), "fails": st.integers(0, 2)}),
            min_size=1,
            max_size=4,
        ),
        delay=st.sampled_from([None, 5]),
        unique=st.sampled_from([None, None, "key"]),
    )
    def enqueue(self, node, job, calls, delay, unique):
        for kwargs in calls:
            run = self.loop.run(self.on(node).using(delay=delay, unique=unique).enqueue(job, **kwargs))
            self.accepted[run.id] = unique

    @precondition(lambda self: self.accepted)
    @rule(node=nodes, pick=st.integers(0, 99), cancel=st.booleans())
    def cancel_or_retry(self, node, pick, cancel):
        run = self.loop.run(self.on(node).get_run(list(self.accepted)[pick % len(self.accepted)]))
        if cancel and self.loop.run(run.cancel()):
            self.cancelled.add(run.id)
        elif not cancel:
            with suppress(RunStateError):
                self.loop.run(run.retry())
                self.cancelled.discard(run.id)
                self.revived[run.id] += run.state != "queued"

    @rule(node=nodes, crash=st.booleans())
    def restart(self, node, crash):
        leaving = self.on(node)
        self.nodes.remove(leaving)
        self.loop.run((self.world.crash if crash else self.world.stop)(leaving))
        self.start()

    @rule(seconds=st.sampled_from([0, 1, 4, 12]))
    def advance(self, seconds):
        self.loop.run(self.world.advance(seconds, every_chore=True))

    @invariant()
    def guarantees_hold(self):
        runs = self.runs()
        assert self.accepted.keys() <= {run.id for run in runs}
        assert all(len(ids) == 1 for ids in self.runs_of_fire.values())
        assert sum(run.job == "limited" and run.state == "running" for run in runs) <= 2
        assert sum(run.job == "tick" and run.state in UNFINISHED for run in runs) <= 1
        assert all(later - earlier >= 10 for earlier, later in zip(self.rated, self.rated[2:], strict=False))
        holders = Counter(run.job for run in runs if self.accepted.get(run.id) and run.state in UNFINISHED)
        assert max(holders.values(), default=0) <= 1
        for run in runs:
            # Every execution is on record, so none is repeated without a recorded reason.
            assert self.executions[run.id] <= len(run.attempts)
            assert "succeeded" not in [each.outcome for each in run.attempts[:-1]]
            assert run.job != "fragile" or self.executions[run.id] <= 1 + self.revived[run.id]
            assert run.id not in self.cancelled or run.state in ("running", "cancelled")

    def teardown(self):
        with self.loop:
            try:
                for _ in range(200):
                    if not any(run.id in self.accepted and run.state in UNFINISHED for run in self.runs()):
                        break
                    self.advance(15)
                self.guarantees_hold()
                for run in self.runs():
                    if run.id in self.accepted:
                        assert run.state not in UNFINISHED
                        assert self.executions[run.id] or run.state == "cancelled" or run.attempts
                        assert run.state != "succeeded" or run.attempt > run.kwargs["fails"]
            finally:
                self.loop.run(self.world.close())


TestFleet = Fleet.TestCase
TestFleet.settings = settings(derandomize=True, deadline=None, database=None, max_examples=40, stateful_step_count=30)

"""Random lives of a fleet, in which the guarantees must hold at every step. `FLEET_EXAMPLES` sets how many."""

import asyncio
import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from fastapi_cron import Event, JobContext, RunStateError, StoreError, interval, task
from tests.engine.interference import lose_reply, once, real_timers
from tests.support import BREACHES, World

EXAMPLES = int(os.environ.get("FLEET_EXAMPLES", "15"))
UNFINISHED = ("queued", "running")
nodes = st.integers(0, 2)


class Fleet(RuleBasedStateMachine):
    start_on_enqueue = False

    def __init__(self):
        super().__init__()
        self.loop = asyncio.Runner()
        self.world = world = World()
        world.tuning = replace(world.tuning, start_on_enqueue=self.start_on_enqueue)
        self.cut_off = set()
        self.triggered = set()
        self.finished = Counter()
        self.errors = []
        self.checkpoints = Counter()
        """The highest checkpoint that each run has been seen to have in the store."""
        self.choices = {}
        """The next fire that each attempt of `poll` asked for."""
        self.nodes, self.accepted, self.cancelled, self.revived = [], {}, set(), Counter()
        self.executions, self.runs_of_fire, self.rated = Counter(), defaultdict(set), []

        async def work(ctx: JobContext, lasts: int, fails: int):
            self.executions[ctx.run_id] += 1
            self.rated += [world.elapsed] * (ctx.job == "rated")
            assert world.now >= ctx.scheduled_at
            ctx.data["checkpoint"] = ctx.data.get("checkpoint", 0) + 1
            ctx.checkpoint()
            await real_timers()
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

        @interval("1d", immediately=True)
        async def poll(ctx: JobContext):
            await work(ctx, 2, 0)
            ctx.reschedule(6)
            self.choices[ctx.run_id, ctx.attempt] = world.now + timedelta(seconds=6)

        self.jobs = [
            tick,
            poll,
            job(name="plain", retries=1),
            job(name="fragile", at_most_once=True),
            job(name="limited", concurrency=2, retries=1),
            job(name="rated", rate_limit="2/10s"),
        ]

    def on(self, index):
        return self.nodes[index % len(self.nodes)]

    def runs(self):
        return self.loop.run(self.observer.runs(limit=10_000))

    def start(self):
        node = self.loop.run(self.world.start(*self.jobs, concurrency=3))
        node.on(Event.EXECUTION_FINISHED, lambda event: self.finished.update([event.run_id] * (node in self.nodes)))
        node.on(Event.SCHEDULER_ERROR, lambda event: self.errors.append(event.error))
        self.nodes.append(node)

    @initialize()
    def start_two(self):
        self.observer = self.loop.run(self.world.start(work=False))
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
            try:
                run = self.loop.run(self.on(node).using(delay=delay, unique=unique).enqueue(job, **kwargs))
            except StoreError as error:
                if error.run_id in [run.id for run in self.runs()]:
                    self.accepted[error.run_id] = unique
            else:
                self.accepted[run.id] = unique

    @rule(node=nodes)
    def trigger(self, node):
        before = {run.id for run in self.runs()}
        with suppress(StoreError):
            run = self.loop.run(self.loop.run(self.on(node).get("tick")).trigger())
            self.accepted[run.id] = None
        # A triggered run is told from a fire by when it appeared, because a lost reply hides its id.
        self.triggered |= {run.id for run in self.runs()} - before

    @rule(node=nodes, operation=st.sampled_from(["insert", "claim", "update", "swap", "renew"]))
    def lose_a_reply(self, node, operation):
        if self.on(node) not in self.cut_off:
            once(self.world.line(self.on(node)), operation, lose_reply)

    @rule(node=nodes, everywhere=st.booleans(), seconds=st.sampled_from([0, 4, 25]))
    def begin_outage(self, node, everywhere, seconds):
        for each in self.nodes if everywhere else [self.on(node)]:
            self.world.line(each).cut()
            self.cut_off.add(each)
        self.advance(seconds)

    @precondition(lambda self: self.cut_off)
    @rule()
    def end_outage(self):
        while self.cut_off:
            self.world.line(self.cut_off.pop()).mend()

    @precondition(lambda self: self.accepted)
    @rule(node=nodes, pick=st.integers(0, 99), cancel=st.booleans())
    def cancel_or_retry(self, node, pick, cancel):
        with suppress(StoreError, RunStateError):
            run = self.loop.run(self.on(node).get_run(list(self.accepted)[pick % len(self.accepted)]))
            if cancel and self.loop.run(run.cancel()):
                self.cancelled.add(run.id)
            elif not cancel and run.state != "running":
                self.cancelled.discard(run.id)
                self.revived[run.id] += run.state != "queued"
                self.loop.run(run.retry())

    @rule(node=nodes, crash=st.booleans())
    def restart(self, node, crash):
        leaving = self.on(node)
        self.nodes.remove(leaving)
        self.cut_off.discard(leaving)
        self.world.line(leaving).mend()
        self.loop.run((self.world.crash if crash else self.world.stop)(leaving))
        self.start()

    @rule(seconds=st.sampled_from([0, 1, 4, 12]))
    def advance(self, seconds):
        self.loop.run(self.world.advance(seconds, every_chore=True))

    @invariant()
    def guarantees_hold(self):
        runs = self.runs()
        assert self.accepted.keys() <= {run.id for run in runs}
        assert all(len(ids - self.triggered) <= 1 for ids in self.runs_of_fire.values())
        assert sum(run.job == "limited" and run.state == "running" for run in runs) <= 2
        assert sum(run.job == "tick" and run.state == "running" for run in runs) <= 1
        assert sum(run.job == "tick" and run.state in UNFINISHED for run in runs if run.id not in self.triggered) <= 1
        assert max(self.finished.values(), default=0) <= 1
        assert all(isinstance(error, StoreError) for error in self.errors)
        assert not BREACHES
        # Each fire of `poll` is the one that the last attempt of the run before it chose.
        for earlier, later in pairwise(run for run in reversed(runs) if run.job == "poll"):
            assert later.scheduled_at == self.choices[earlier.id, earlier.attempt]
        assert all(later - earlier >= 10 for earlier, later in zip(self.rated, self.rated[2:], strict=False))
        holders = Counter(run.job for run in runs if self.accepted.get(run.id) and run.state in UNFINISHED)
        assert max(holders.values(), default=0) <= 1
        for run in runs:
            # Every execution is on record, so none is repeated without a recorded reason.
            assert self.executions[run.id] <= len(run.attempts)
            assert "succeeded" not in [each.outcome for each in run.attempts[:-1]]
            assert run.job != "fragile" or self.executions[run.id] <= 1 + self.revived[run.id]
            assert run.id not in self.cancelled or run.state in ("running", "cancelled")
            assert run.data.get("checkpoint", 0) >= self.checkpoints[run.id]
            self.checkpoints[run.id] = run.data.get("checkpoint", 0)

    def assert_poll_goes_on(self):
        """If a choice had been lost, the next fire would be a day away."""
        (last,) = self.loop.run(self.observer.runs("poll", limit=1))
        for _ in range(20):
            if last.state == "failed" or self.loop.run(self.observer.runs("poll", limit=1))[0].id != last.id:
                return
            self.advance(5)
            last = self.loop.run(last.refresh())
        raise AssertionError(f"poll has not fired since {last}")

    def teardown(self):
        with self.loop:
            try:
                self.end_outage()
                self.advance(2)
                for _ in range(200):
                    if not any(run.id in self.accepted and run.state in UNFINISHED for run in self.runs()):
                        break
                    self.advance(15)
                self.guarantees_hold()
                for run in self.runs():
                    if run.id in self.accepted:
                        assert run.state not in UNFINISHED
                        assert self.executions[run.id] or run.state == "cancelled" or run.attempts
                        assert run.state != "succeeded" or run.attempt > run.kwargs.get("fails", 0)
                self.assert_poll_goes_on()
            finally:
                self.loop.run(self.world.close())


class FleetThatStartsOnEnqueue(Fleet):
    start_on_enqueue = True


@pytest.mark.parametrize("machine", [Fleet, FleetThatStartsOnEnqueue])
def test_the_guarantees_hold_whatever_happens(machine):
    options = settings(derandomize=True, deadline=None, database=None, max_examples=EXAMPLES, stateful_step_count=30)
    run_state_machine_as_test(machine, settings=options)

"""The one path that every run takes on this node, wherever it came from."""

import asyncio
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Encoded
from fastapi_cron._engine.runs.outcomes import LOST, SUCCESS, Ending
from fastapi_cron._engine.runs.run import CANCEL, DAMAGED
from fastapi_cron._injection.call import call
from fastapi_cron._jobs.arguments import json_object
from fastapi_cron._jobs.execution import ClaimLost, Shutdown
from fastapi_cron._util.clock import Timer
from fastapi_cron._util.text import clip, describe_error
from fastapi_cron.context import current
from fastapi_cron.errors import ArgumentError
from fastapi_cron.schedules import describe_duration

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

AT_ONCE = 64
"""Attempts that begin in one turn of the loop: so few that requests hardly wait, and the collector meets few tasks."""


class Runner:
    """Executes attempts, and hands each outcome to whoever keeps the run."""

    def __init__(self, node: "Node") -> None:
        self.active: set[Attempt] = set()
        self._node = node
        self._closed = False
        self._unbegun = 0
        self._line: deque[Attempt] = deque()
        """Attempts that have no task yet. Each task, as it begins, makes the next."""
        self._limits: dict[Attempt, Timer] = {}

    def start(self, attempt: Attempt) -> None:
        """Begin an attempt at a run that is already marked as running here."""
        self.active.add(attempt)
        if self._unbegun < AT_ONCE:
            self._spawn(attempt)
        else:
            self._line.append(attempt)

    async def wait(self, seconds: float) -> None:
        """Wait until no attempt is executing, or for `seconds`."""
        while self._line:
            self._spawn(self._line.popleft())
        if tasks := [attempt.task for attempt in self.active if attempt.task]:
            await asyncio.wait(tasks, timeout=seconds)

    def interrupt_all(self) -> None:
        """Tell every attempt that the node is shutting down, and any whose claim is answered from now on."""
        self._closed = True
        for attempt in list(self.active):
            attempt.interrupt(Shutdown("The node is shutting down."))

    def _spawn(self, attempt: Attempt) -> None:
        self._unbegun += 1
        attempt.task = self._node.clock.spawn(self._execute(attempt))

    async def _execute(self, attempt: Attempt) -> None:
        self._unbegun -= 1
        if self._line:
            self._spawn(self._line.popleft())
        node, run, job = self._node, attempt.run, attempt.target_job
        if self._closed:
            self._conclude(attempt, outcomes.hand_back(run, node.clock.now()))
            return
        try:
            kwargs = job.arguments.decode(run.args)
            if run.context:
                node.propagation.restore(run.context)
            if run.damaged:
                raise ValueError(DAMAGED)
        except Exception as error:
            self._conclude(attempt, self._refuse(attempt, error))
            return
        if node.events.heard:
            node.reporter.started(attempt)
        current.set(attempt)
        failure: BaseException | None = None
        encoded: Encoded = None
        try:
            if attempt.interruption is None:
                attempt.shielded = False
                if job.policy.background and node.background:
                    context, begin = node.propagation.capture(), partial(self._limit, attempt)
                    attempt.result, encoded = await node.background.execute(attempt, context, begin)
                else:
                    if job.policy.time_limit:
                        self._limit(attempt)
                    attempt.result = await call(job.code, node.injector, attempt, kwargs)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            failure = error
        attempt.finish()
        if self._limits and (timer := self._limits.pop(attempt, None)):
            timer.cancel()
        if node.link.closed:
            return
        try:
            ending = self._judge(attempt, failure, encoded)
        except Exception as error:
            node.report_error(error, f"The outcome of {run.job!r} could not be worked out.")
            ending = outcomes.fail(run, job.policy, node.clock.now(), describe_error(error))
        self._conclude(attempt, ending)

    def _limit(self, attempt: Attempt) -> None:
        if limit := attempt.target_job.policy.time_limit:
            cause = TimeoutError(f"The job ran past its time limit of {describe_duration(limit)}.")
            clock = self._node.clock
            self._limits[attempt] = clock.call_at(clock.now() + limit + 1, partial(attempt.interrupt, cause))

    def _refuse(self, attempt: Attempt, error: Exception) -> Ending:
        """End an attempt whose stored form cannot be turned into a call."""
        run, policy, now = attempt.run, attempt.target_job.policy, self._node.clock.now()
        if isinstance(error, ArgumentError) and not run.damaged and json_object(run.args) is not None:
            return outcomes.misfit(run, policy, now, str(error))
        return outcomes.fail(run, policy, now, DAMAGED)

    def _judge(self, attempt: Attempt, failure: BaseException | None, encoded: Encoded) -> Ending:
        run, policy, clock = attempt.run, attempt.target_job.policy, self._node.clock
        attempt.save_last_data()
        if attempt.saved:
            run.saved = attempt.saved
        if (cause := attempt.interruption) is not None:
            if isinstance(cause, ClaimLost):
                return LOST
            if failure is not cause:
                cause.__cause__ = failure
            failure = cause
        if run.token.endswith(CANCEL):
            return outcomes.cancel(run, policy, clock.now())
        if failure is not None:
            return outcomes.raised(run, policy, clock.now(), failure, jitter=clock.real)
        if encoded or attempt.result is not None:
            self._keep_result(attempt, encoded)
        return outcomes.succeed(run, policy, clock.now())

    def _keep_result(self, attempt: Attempt, encoded: Encoded) -> None:
        run = attempt.run
        try:
            encoded = encoded or attempt.target_job.arguments.encode_result(attempt.result)
        except Exception as error:
            encoded = error
        if isinstance(encoded, str):
            run.result = encoded
            return
        run.result_error = clip(str(encoded), 2000)
        if not run.home:
            self._node.reporter.result_not_kept(run)

    def _conclude(self, attempt: Attempt, ending: Ending) -> None:
        node = self._node
        self.active.discard(attempt)
        attempt.ending, attempt.task = ending, None
        if attempt.run.home:
            node.local.record(attempt, attempt.run.home, ending)
        else:
            if ending is not SUCCESS:
                node.reporter.log(attempt.run, ending)
            node.outbox.record(attempt)
            node.worker.release(attempt)

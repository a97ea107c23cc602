"""Executing attempts: the one path that every run takes on this node, wherever it came from."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Background, Encoded
from fastapi_cron._engine.runs.capacity import Capacity
from fastapi_cron._engine.runs.keeper import Keeper
from fastapi_cron._engine.runs.outcomes import LOST, Ending
from fastapi_cron._engine.runs.reporter import Reporter, log_run
from fastapi_cron._engine.runs.run import DAMAGED, RunData
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._jobs.arguments import json_object
from fastapi_cron._jobs.call import call
from fastapi_cron._jobs.execution import ChildKilled, ClaimLost, Misfit, Progress, Shutdown, Suspended
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import Timer
from fastapi_cron._util.text import clip, describe_error, printable
from fastapi_cron.context import current
from fastapi_cron.errors import ArgumentError, ConfigurationError
from fastapi_cron.schedules import describe_duration

STARTS_PER_TURN = 64
"""How many attempts begin in one turn of the loop. With more, requests would wait behind them."""
SHUTTING_DOWN = "The node is shutting down."
LOOP_DIED = "its event loop was shut down under it, so it is rescued like the run of a node that was killed"


class Runner:
    """Executes attempts, decides how each one ended, and hands that to the run's keeper."""

    def __init__(
        self,
        env: Environment,
        injector: Injector,
        capacity: Capacity,
        confirm_start: Callable[[RunData, Job, int], Awaitable[None]],
        confirm_step: Callable[[Attempt], Awaitable[None]],
        reporter: Reporter,
        background: Background | None,
    ) -> None:
        """Without a `background` executor, background jobs run like any other.

        See `Ledgers.confirm_start` and `Flows.confirm_step`.
        """
        self._env = env
        self._clock = env.clock
        self._injector = injector
        self._capacity = capacity
        self._confirm_start = confirm_start
        self._confirm_step = confirm_step
        self._reporter = reporter
        self._background = background
        self._attempts: dict[RunData, Attempt] = {}
        self._holding_capacity: set[Attempt] = set()
        self._awaited: dict[Attempt, list[str]] = {}
        self._time_limits: dict[Attempt, Timer] = {}
        self._starting = 0
        self._queued: deque[Attempt] = deque()
        """Attempts that have no task yet. As each task begins, it creates the next one."""
        self._sentinel: asyncio.Task[Any] | None = None
        """A task that only waits. If it is cancelled, something is cancelling every task on the loop."""
        self._stop_expected = False
        self._closed = False

    @property
    def attempts(self) -> Collection[Attempt]:
        """The attempts that are executing."""
        return self._attempts.values()

    @property
    def awaited(self) -> Mapping[Attempt, Sequence[str]]:
        """The ids of the runs that each waiting job is waiting for."""
        return self._awaited

    def open(self) -> None:
        """Begin to watch for the loop being shut down."""
        self._sentinel = asyncio.create_task(asyncio.Event().wait(), name="fastapi_cron")

    def start(self, run: RunData, keeper: Keeper, *, lender: RunData | None = None) -> None:
        """Begin an attempt at a run that its keeper has marked as running here. It uses the slot of any `lender`."""
        assert run.job, "a node claims only the runs of its own jobs"
        attempt = self._attempts[run] = Attempt(self._env, self, keeper, run, run.job)
        if lender and (lending := self._attempts.get(lender)):
            lending.borrower = attempt
        elif self._capacity.take(run, run.job):
            self._holding_capacity.add(attempt)
        if self._starting < STARTS_PER_TURN:
            self._create_task(attempt)
        else:
            self._queued.append(attempt)

    def cancel(self, run: RunData) -> None:
        """Stop the attempt at a run that was cancelled."""
        if attempt := self._attempts.get(run):
            attempt.cancel()

    def revoke(self, run: RunData) -> None:
        """Stop the attempt at a run whose claim was lost."""
        if attempt := self._attempts.get(run):
            attempt.interrupt(ClaimLost(LOST.reason))

    def reported(self, attempt: Attempt, progress: Progress | None) -> None:
        """See `Observer.reported`."""
        run = attempt.run
        if self._attempts.get(run) is not attempt:  # The job has ended, but left a thread behind.
            return
        run.saved = attempt.saved
        if progress:
            run.progress, run.message = progress
            self._reporter.progressed(run, attempt.number, progress)
        attempt.keeper.save(run, urgent=progress is None)

    def waits(self, attempt: Attempt, run_id: str, waiting: bool) -> None:
        """Lend out a job's slot and process while it waits for other runs, since those may need them."""
        if self._attempts.get(attempt.run) is not attempt:
            return
        if waiting:
            if attempt not in self._awaited:
                self._capacity.give_back(attempt.run, attempt.job, process=False)
            self._awaited.setdefault(attempt, []).append(run_id)
        else:
            self._awaited[attempt].remove(run_id)
            if not self._awaited[attempt]:
                self._stop_lending(attempt)

    def time(self, attempt: Attempt, running: bool) -> None:
        """See `Observer.time`."""
        if timer := self._time_limits.pop(attempt, None):
            timer.cancel()
        if running and (limit := attempt.job.policy.time_limit):
            cause = TimeoutError(f"The job ran past its time limit of {describe_duration(limit)}.")
            self._time_limits[attempt] = self._clock.call_later(limit + 1, partial(attempt.interrupt, cause))

    def expect_stop(self) -> None:
        """Record that the node has been asked to stop. If its loop ends from now on, no job is to blame."""
        self._stop_expected = self._stop_expected or not self._loop_is_ending()

    async def wait(self, seconds: float) -> None:
        """Wait until no attempt is executing, or for `seconds`."""
        while self._queued:
            self._create_task(self._queued.popleft())
        if tasks := [attempt.task for attempt in self.attempts if attempt.task]:
            await asyncio.wait(tasks, timeout=seconds)

    def interrupt_all(self) -> None:
        """Tell every attempt that the node is shutting down. Runs that arrive from now on are handed back."""
        self._closed = True
        for attempt in list(self.attempts):
            attempt.interrupt(self._reason_to_stop())

    async def close(self) -> None:
        """Deal with the attempts that have not ended, although they were told to stop."""
        for attempt in list(self.attempts):
            run = attempt.run
            if not attempt.begun:
                if attempt.task and attempt.task.done():  # The loop cancelled the task before its first step.
                    self._give_back_capacity(attempt)
                    self._conclude(attempt, outcomes.hand_back(run, self._clock.now()))
            elif not isinstance(self._reason_to_stop(), ClaimLost):
                fate = "It is handed back once its lease ends" if attempt.keeper.shared else "It ends with the process"
                log_run(logging.WARNING, run, f"did not stop when told to. {fate}.")
                attempt.keeper.abandon(run, partial(_end_of_abandoned, attempt))
        if self._sentinel:
            sentinel, self._sentinel = self._sentinel, None
            sentinel.cancel()
            await asyncio.wait([sentinel])

    def _loop_is_ending(self) -> bool:
        return self._sentinel is not None and self._sentinel.cancelling() > 0

    def _reason_to_stop(self) -> Exception:
        """A loop that ends unasked is a crash, and a job may have caused it, for instance with `sys.exit()`."""
        crashed = self._loop_is_ending() and not self._stop_expected
        return ClaimLost(LOOP_DIED) if crashed else Shutdown(SHUTTING_DOWN)

    def _stop_lending(self, attempt: Attempt) -> None:
        del self._awaited[attempt]
        self._capacity.take(attempt.run, attempt.job, process=False)

    def _create_task(self, attempt: Attempt) -> None:
        self._starting += 1
        attempt.task = self._clock.spawn(self._execute(attempt))

    async def _execute(self, attempt: Attempt) -> None:
        self._starting -= 1
        if self._queued:
            self._create_task(self._queued.popleft())
        run = attempt.run
        job = attempt.job
        kwargs = self._prepare(attempt)
        if kwargs is None:
            return
        self._reporter.started(run, attempt.number)
        current.set(attempt)
        result = encoded = failure = None
        try:
            if run.workflow != job.workflow:
                _adopt_version(run, job)
            if run.origin:
                await self._confirm_step(attempt)
            if attempt.cause is None:
                attempt.shielded = False
                if self._background and job.policy.background:
                    begin = partial(self._begin_within_rate, attempt, self._clock.now())
                    result, encoded = await self._background.execute(attempt, begin)
                else:
                    if job.policy.rate_limit:
                        await self._begin_within_rate(attempt, self._clock.now())
                    else:
                        self._begin(attempt)
                    result = await call(job.code, self._injector, attempt, kwargs)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if isinstance(error, GeneratorExit) and asyncio.current_task(self._env.loop) is not attempt.task:
                raise  # The job did not raise it. The loop has gone, and this coroutine is being collected.
            failure = error
        attempt.finish()
        if self._time_limits:
            self.time(attempt, False)
        self._give_back_capacity(attempt)
        try:
            ending = self._decide(attempt, failure, result, encoded)
        except Exception as error:
            self._env.report_error(error, f"The outcome of {run.name!r} could not be worked out.")
            ending = outcomes.fail(run, self._clock.now(), describe_error(error))
        self._conclude(attempt, ending)

    def _prepare(self, attempt: Attempt) -> dict[str, Any] | None:
        """Restore the run's arguments and context variables. If the job cannot be called, end the attempt."""
        run = attempt.run
        problem = None
        expired = run.expires_at is not None and run.expires_at < self._clock.now()
        if not (self._closed or run.damaged or expired):
            try:
                kwargs = attempt.job.arguments.decode(run.args)
                if run.context:
                    self._env.propagation.restore(run.context)
            except Exception as error:
                problem = error
            else:
                return kwargs
        now = self._clock.now()
        self._give_back_capacity(attempt)
        if self._closed:
            self._conclude(attempt, outcomes.hand_back(run, now))
        elif expired:
            self._conclude(attempt, outcomes.expire(run, now))
        elif isinstance(problem, ArgumentError) and json_object(run.args) is not None:
            self._conclude(attempt, outcomes.misfit(run, now, f"its arguments do not fit: {problem}"))
        else:
            self._conclude(attempt, outcomes.fail(run, now, DAMAGED))
        return None

    async def _begin_within_rate(self, attempt: Attempt, arrived: int) -> None:
        if attempt.job.policy.rate_limit and attempt.keeper.shared:
            await self._confirm_start(attempt.run, attempt.job, arrived)
        self._begin(attempt)

    def _begin(self, attempt: Attempt) -> None:
        attempt.begun = True
        if attempt.run.expires_at or attempt.run.misfit:
            attempt.misfit_since = attempt.run.misfit
            attempt.run.expires_at = attempt.run.misfit = None
        if attempt.job.policy.time_limit:
            self.time(attempt, True)

    def _give_back_capacity(self, attempt: Attempt) -> None:
        """Call this before an outcome changes the run, since what a run takes depends on whether it is a suspect."""
        if self._awaited and attempt in self._awaited:
            self._stop_lending(attempt)
        if (borrower := attempt.borrower) and self._attempts.get(borrower.run) is borrower:
            self._capacity.take(borrower.run, borrower.job)
            self._holding_capacity.add(borrower)
        if attempt in self._holding_capacity:
            self._holding_capacity.remove(attempt)
            self._capacity.give_back(attempt.run, attempt.job)

    def _decide(self, attempt: Attempt, failure: BaseException | None, result: Any, encoded: Encoded) -> Ending:
        run = attempt.run
        now = self._clock.now()
        if attempt.data is not None:
            attempt.save_last_data()
        if attempt.saved:
            run.saved = attempt.saved
        cause = attempt.cause
        if cause is None and attempt.task and attempt.task.cancelling() and self._loop_is_ending():
            cause = self._reason_to_stop()
        if cause is not None:
            if isinstance(cause, ClaimLost):
                return LOST._replace(reason=str(cause))
            if failure is not cause:
                cause.__cause__ = failure
            failure = cause
        if attempt.cancel_requested:
            return outcomes.cancel(run, now)
        if failure is None:
            if result is None and not encoded:
                return outcomes.succeed(run, now)
            _keep_result(attempt, result, encoded)
            return Ending(outcomes.succeed(run, now).event, result=result)
        if isinstance(failure, Suspended):
            return outcomes.suspend(run, now, failure)
        if isinstance(failure, Misfit):
            run.misfit = attempt.misfit_since
            return outcomes.misfit(run, now, str(failure))
        if isinstance(failure, Shutdown):
            return outcomes.release(run, now, str(failure)) if attempt.begun else outcomes.hand_back(run, now)
        return self._decide_failure(attempt, failure, now)

    def _decide_failure(self, attempt: Attempt, failure: BaseException, now: int) -> Ending:
        run = attempt.run
        jitter = self._env.tuning.jitter
        if not attempt.begun and isinstance(failure, Exception):
            if not isinstance(failure, ConfigurationError) and run.bypass != "execute":
                return outcomes.unstarted(run, now, failure, jitter=jitter)
        elif isinstance(failure, ChildKilled):
            return outcomes.lose(run, now, str(failure), alone=len(self._attempts) == 1, child=True)
        ending = outcomes.raised(run, now, failure, jitter=jitter)
        if attempt.data_problem and run.state == "queued":
            return outcomes.unsaved(run, now, attempt.data_problem, failure)
        return ending

    def _conclude(self, attempt: Attempt, ending: Ending) -> None:
        del self._attempts[attempt.run]
        attempt.task = None
        if attempt.next_fire is not None or attempt.run.state != "succeeded":
            ending = ending._replace(next_fire=attempt.next_fire, attempt=attempt.number)
        attempt.keeper.finish(attempt.run, ending)


def _adopt_version(run: RunData, job: Job) -> None:
    """The run was enqueued by another version of its job, and only one of the two versions is a workflow."""
    run.workflow = job.workflow
    if job.workflow:
        run.guarded = True
        raise Suspended  # The row has to say that it is a workflow before any step starts.


def _end_of_abandoned(attempt: Attempt, run: RunData, now: int) -> Ending:
    """What becomes of a run whose attempt was still executing when its node shut down."""
    if attempt.cancel_requested:
        return outcomes.cancel(run, now)
    if isinstance(attempt.cause, TimeoutError):
        return outcomes.raised(run, now, attempt.cause, jitter=False)
    return outcomes.release(run, now, SHUTTING_DOWN)


def _keep_result(attempt: Attempt, result: Any, encoded: Encoded) -> None:
    run = attempt.run
    try:
        encoded = encoded or attempt.job.arguments.encode_result(result)
    except Exception as error:
        encoded = error
    if isinstance(encoded, str):
        run.result = encoded
        return
    run.result_error = clip(str(encoded), 2000)
    if attempt.keeper.shared:
        log_run(logging.WARNING, run, f"succeeded, but its result is not kept: {printable(run.result_error)}")

"""What becomes of a run after each way in which an attempt can end. Each function changes the run, and says how."""

import random
import traceback
from typing import NamedTuple

from fastapi_cron._engine.runs.retention import AFTERLIFE, retire
from fastapi_cron._engine.runs.run import CANCEL, Logged, Outcome, RunData
from fastapi_cron._jobs.execution import Shutdown
from fastapi_cron._jobs.job import Policy
from fastapi_cron._util.clock import HOUR, MINUTE, NEVER, SECOND
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import clip, describe_error
from fastapi_cron.errors import Retry, RunFailedError
from fastapi_cron.events import Event
from fastapi_cron.schedules import describe_duration
from fastapi_cron.schedules.milliseconds import to_milliseconds

MAX_LOSSES = 3
LOGGED_ATTEMPTS = 100
LOGGED_TRACEBACKS = 10
MISFIT_PATIENCE = HOUR


class Ending(NamedTuple):
    """What to log and emit."""

    event: Event
    reason: str | None = None
    error: BaseException | None = None


SUCCESS = Ending(Event.EXECUTION_FINISHED)
CANCELLED = Ending(Event.EXECUTION_CANCELLED, "it was cancelled")
LOST = Ending(
    Event.EXECUTION_CANCELLED,
    "its lease ran out, so the fleet has taken the run back and this attempt's outcome is refused. "
    "Raise lease, or use background=True if the job blocks the event loop",
)
"""The end of an attempt only: what becomes of its run is up to another node."""


def succeed(run: RunData, policy: Policy, now: int) -> Ending:
    """The job returned."""
    _log(run, now, "succeeded")
    retire(run, policy, now, "succeeded")
    if run.error is not None:
        run.error = None
    if run.progress is not None:
        run.progress = 100
    return SUCCESS


def raised(run: RunData, policy: Policy, now: int, error: BaseException, jitter: bool) -> Ending:
    """The job raised, or was interrupted."""
    if isinstance(error, Retry):
        _log(run, now, "deferred")
        delay = to_milliseconds(error.after)
        _requeue(run, now, now + delay)
        return Ending(Event.EXECUTION_RETRYING, f"it raised Retry, for {describe_duration(delay)} from now")
    if isinstance(error, Shutdown):
        _log(run, now, "released", str(error))
        if policy.at_most_once:
            return fail(run, policy, now, "it was cut short by a shutdown, and is at_most_once")
        return hand_back(run, now)
    run.error = describe_error(error)
    _log(run, now, "failed", run.error, clip("".join(traceback.format_exception(error)), 8000))
    run.spent += 1
    run.failures += 1
    if run.failures > policy.retries or not isinstance(error, policy.retry_on):
        retire(run, policy, now, "failed")
        return Ending(Event.EXECUTION_FAILED, run.error, error)
    delay = _backoff(run, policy, jitter)
    _requeue(run, now, now + delay)
    return Ending(Event.EXECUTION_RETRYING, f"{run.error}; the next attempt is in {delay / 1000:,.1f} s", error)


def hand_back(run: RunData, now: int) -> Ending:
    """The node is shutting down, and the run keeps its place in line."""
    _requeue(run, now, min(run.ready, now))
    return Ending(Event.EXECUTION_RETRYING, "its node is shutting down, so it is handed back")


def orphan(run: RunData, policy: Policy, now: int) -> Ending | None:
    """The run's schedule was removed during the attempt that has just ended."""
    if run.state == "queued":
        return cancel(run, policy, now, "its schedule was removed")
    if run.due == NEVER:
        run.due = now + AFTERLIFE
    return None


def cancel(run: RunData, policy: Policy, now: int, reason: str | None = None) -> Ending:
    """The run was cancelled: while queued, while running, or just as its attempt ended."""
    if run.state == "running":
        _log(run, now, "cancelled")
    retire(run, policy, now, "cancelled")
    run.result = run.result_error = None
    return Ending(Event.EXECUTION_CANCELLED, reason) if reason else CANCELLED


def rescue(run: RunData, policy: Policy, now: int) -> Ending:
    """The run's lease ran out."""
    if run.token.endswith(CANCEL):
        return cancel(run, policy, now)
    if run.damaged:
        return fail(run, policy, now, str(run.error))
    cause = f"its node {run.node} died or was cut off"
    _log(run, now, "lost", cause)
    run.spent += 1
    run.losses += 1
    if policy.at_most_once or run.at_most_once:
        return fail(run, policy, now, f"{cause}, and it is at_most_once")
    if run.losses >= MAX_LOSSES:
        remedy = "Check its memory use, or use background=True"
        return fail(
            run, policy, now, f"it has lost its node three times, so it may be what kills the process. {remedy}"
        )
    run.suspect = run.losses == MAX_LOSSES - 1
    _requeue(run, now, min(run.ready, now))
    return Ending(Event.EXECUTION_RESCUED, cause)


def misfit(run: RunData, policy: Policy, now: int, problem: str) -> Ending:
    """The arguments do not fit this node's code. They may fit another's, during a deploy."""
    run.misfit = now if run.misfit is None else run.misfit
    waited, reason = now - run.misfit, f"its arguments do not fit: {problem}"
    if waited >= MISFIT_PATIENCE:
        return fail(run, policy, now, reason)
    run.error = reason
    _requeue(run, now, now + min(max(waited // 4, SECOND), MINUTE))
    return Ending(Event.EXECUTION_RETRYING, f"{reason} It is handed back, for up to an hour")


def fail(run: RunData, policy: Policy, now: int, reason: str) -> Ending:
    """The run fails for good, through no exception of its own."""
    run.error = reason
    retire(run, policy, now, "failed")
    return Ending(Event.EXECUTION_FAILED, reason, RunFailedError(reason))


def revive(run: RunData, now: int) -> None:
    """Someone asked for a failed or cancelled run to be tried again. It has its retries anew, and keeps its data."""
    run.failures = run.losses = 0
    run.error = run.misfit = None
    run.suspect, run.key = False, run.unique
    _requeue(run, now, now)


def _backoff(run: RunData, policy: Policy, jitter: bool) -> int:
    if isinstance(policy.backoff, int):
        return policy.backoff
    if policy.backoff is not None:
        try:
            return to_milliseconds(policy.backoff(run.spent))
        except Exception:
            logger.exception("The backoff function of %r raised, so the default backoff applies.", run.job)
    delay = min(SECOND << min(run.failures - 1, 12), HOUR)
    return delay + (random.randrange(delay // 4) if jitter else 0)


def _log(run: RunData, now: int, outcome: Outcome, error: str | None = None, trace: str | None = None) -> None:
    log = run.log
    if len(log) >= LOGGED_TRACEBACKS:
        older = (each._replace(traceback=None) for each in log[1 - LOGGED_ATTEMPTS : 1 - LOGGED_TRACEBACKS])
        log = (*older, *log[1 - LOGGED_TRACEBACKS :])
    run.log = (*log, Logged(run.spent + 1, run.node, run.since, now, outcome, error, trace))


def _requeue(run: RunData, now: int, due: int) -> None:
    run.state, run.since, run.due = "queued", now, due

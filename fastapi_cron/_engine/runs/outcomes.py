"""What becomes of a run after each way in which an attempt can end.

Each function changes the run in memory, and returns an `Ending` that describes the change. None of them uses the store.
"""

import random
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi_cron._engine.runs.body import LogEntry, Outcome
from fastapi_cron._engine.runs.retention import retire
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.lanes import UNTIMED
from fastapi_cron._jobs.execution import Suspended
from fastapi_cron._util.clock import HOUR, MINUTE, SECOND
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import clip, describe_error
from fastapi_cron.errors import Fail, Retry, RunFailedError, StepFailedError
from fastapi_cron.events import Event
from fastapi_cron.schedules import describe_duration
from fastapi_cron.schedules.milliseconds import to_milliseconds

SUSPECT_AFTER = 2
"""After so many losses in a row, a run is tried apart from other such runs."""
MAX_LOSSES_ALONE = 3
MAX_LOSSES = 5
"""When other runs die with it, a run may be innocent, so it gets more attempts before it is blamed."""
MISFIT_PATIENCE = HOUR
LOGGED_ATTEMPTS = 100
LOGGED_TRACEBACKS = 10


class Ending(NamedTuple):
    """How an attempt ended, or how a run ended that had no attempt in progress."""

    event: Event
    reason: str | None = None
    error: BaseException | None = None
    result: Any = None
    """What the job returned, as the object itself."""
    next_fire: int | None = None
    """The instant that the job gave to `ctx.reschedule`."""
    attempt: int | None = None
    """The attempt's number, where the run's log may not have it."""
    lost: bool = False
    """Only the attempt has ended. What becomes of its run is up to another node."""


SUCCESS = Ending(Event.EXECUTION_FINISHED)
LOST = Ending(
    Event.EXECUTION_CANCELLED,
    "its lease ran out, so the fleet has taken the run back and this attempt's outcome is refused. "
    "Raise lease, or use background=True if the job blocks the event loop",
    lost=True,
)


def succeed(run: RunData, now: int) -> Ending:
    """The job returned."""
    _log(run, now, "succeeded")
    retire(run, now, "succeeded")
    if run.error is not None:
        run.error = None
    if run.progress is not None:
        run.progress = 100
    return SUCCESS


def raised(run: RunData, now: int, error: BaseException, *, jitter: bool) -> Ending:
    """The job raised, or ran past its time limit. Either way it did not kill its process."""
    _clear_losses(run)
    errors = [each for each in _leaves(error) if not isinstance(each, Retry)]
    if not errors:
        _log(run, now, "deferred")
        delay = max(to_milliseconds(each.after) for each in _leaves(error) if isinstance(each, Retry))
        _requeue(run, now, now + delay)
        return Ending(Event.EXECUTION_RETRYING, f"it raised Retry, for {describe_duration(delay)} from now")
    refusal = next((each for each in errors if isinstance(each, Fail)), None)
    run.error = describe_error(refusal or error)
    _log(run, now, "failed", run.error, clip("".join(traceback.format_exception(error)), 8000))
    run.spent += 1
    run.failures += 1
    policy = run.policy
    retryable = isinstance(error, policy.retry_on) or all(isinstance(each, policy.retry_on) for each in errors)
    if run.failures > policy.retries or not retryable or refusal:
        if run.origin:
            run.error_type = type(refusal or error).__name__
        if run.workflow:
            run.handled = next((each.step for each in _failed_steps(error) if each.handled), None)
        retire(run, now, "failed")
        return Ending(Event.EXECUTION_FAILED, run.error, error)
    delay = _backoff(run, jitter)
    _requeue(run, now, now + delay)
    return Ending(Event.EXECUTION_RETRYING, f"{run.error}; the next attempt is in {delay / 1000:,.1f} s", error)


def suspend(run: RunData, now: int, wait: Suspended) -> Ending:
    """Every branch of a workflow is waiting. It holds nothing until it is due or is woken."""
    _clear_losses(run)
    _log(run, now, "deferred")
    _requeue(run, now, max(wait.until or 0, now))
    run.error = None
    run.waiting_for = wait.reason
    run.entries = max(run.entries, wait.entries)
    if wait.until is None:
        run.wait_in(UNTIMED)
    if run.woken:
        make_due(run, now)
    return Ending(Event.EXECUTION_WAITING, wait.reason or "its replay")


def make_due(run: RunData, now: int) -> None:
    """A queued run stops waiting, whether for its delay, its backoff or, as a workflow, for anything else."""
    run.due = min(run.due, now)
    if run.waits_in == UNTIMED:
        run.wait_in("")
        run.due = now
    if run.waiting_for:
        run.waiting_for = None


def release(run: RunData, now: int, cause: str) -> Ending:
    """A shutdown cut the attempt short."""
    _log(run, now, "released", cause)
    if run.policy.at_most_once:
        return fail(run, now, "it was cut short by a shutdown, and is at_most_once")
    return hand_back(run, now)


def hand_back(run: RunData, now: int) -> Ending:
    """The node is shutting down, and the run goes back to its place in the queue."""
    _requeue(run, now, min(run.first_due, now))
    return Ending(Event.EXECUTION_RETRYING, "its node is shutting down, so it is handed back")


def cancel(run: RunData, now: int, reason: str | None = None) -> Ending:
    """The run was cancelled: while queued, while running, or just as its attempt ended."""
    if run.executing:
        _log(run, now, "cancelled")
    run.result = run.result_error = None
    retire(run, now, "cancelled")
    return Ending(Event.EXECUTION_CANCELLED, reason)


def cancel_instead(run: RunData, now: int, ending: Ending, reason: str | None = None) -> Ending:
    """Cancel a run whose attempt has just ended in another way."""
    return cancel(run, now, reason)._replace(next_fire=ending.next_fire, attempt=ending.attempt)


def expire(run: RunData, now: int) -> Ending:
    """The run did not begin in time."""
    run.error = f"it expired, as it had not begun {describe_duration(run.expires or 0)} after it was due"
    retire(run, now, "cancelled")
    return Ending(Event.EXECUTION_CANCELLED, run.error)


def rescue(run: RunData, now: int, *, alone: bool) -> Ending:
    """The run's lease ran out. `alone` says that its node was executing no other run."""
    if run.token.ending and run.ending:
        return _complete_saved_ending(run, now)
    if run.token.cancel:
        return cancel(run, now)
    if run.damaged:
        return fail(run, now, str(run.error))
    return lose(run, now, f"its node {run.token.node_id} died or was cut off", alone=alone)


def lose(run: RunData, now: int, cause: str, *, alone: bool, child: bool = False) -> Ending:
    """The attempt's node, or only its `child`, died. `alone` says that the node was executing no other run."""
    _log(run, now, "lost", cause)
    run.spent += 1
    run.losses += 1
    run.misfit = run.expires_at = None
    if run.policy.at_most_once or run.at_most_once:
        return fail(run, now, f"{cause}, and it is at_most_once")
    if run.losses >= (MAX_LOSSES_ALONE if alone else MAX_LOSSES):
        times = {3: "three", 4: "four"}.get(run.losses, "five")
        if child:
            return fail(run, now, f"it has lost its process {times} times in a row: {cause}. Check its memory use")
        blame = f"it has lost its node {times} times in a row, so it may be what kills the process"
        return fail(run, now, f"{blame}. Check its memory use, or use background=True")
    run.suspect = run.losses >= SUSPECT_AFTER
    _requeue(run, now, min(run.first_due, now))
    return Ending(Event.EXECUTION_RESCUED, cause)


def misfit(run: RunData, now: int, reason: str) -> Ending:
    """What is stored for the run does not fit this node's code. During a deploy, it may fit another node's."""
    return _postpone(run, now, reason) or fail(run, now, reason)


def unstarted(run: RunData, now: int, error: Exception, *, jitter: bool) -> Ending:
    """No child could be made ready for the job. That may pass, as when a database is restarting."""
    reason = f"its background process could not start: {describe_error(error).removesuffix('.')}."
    return _postpone(run, now, reason) or raised(run, now, error, jitter=jitter)


def unsaved(run: RunData, now: int, problem: str, error: BaseException) -> Ending:
    """The job was to be retried after `error`, but the retry would get older data than the job left."""
    ending = fail(run, now, f"it is not retried after {describe_error(error)}, because {problem}")
    assert ending.error
    ending.error.__cause__ = error
    return ending


def fail(run: RunData, now: int, reason: str) -> Ending:
    """The run fails for good, although the job raised nothing."""
    run.error = reason
    retire(run, now, "failed")
    return Ending(Event.EXECUTION_FAILED, reason, RunFailedError(reason))


def revive(run: RunData, now: int) -> None:
    """Someone asked for a failed or cancelled run to be tried again. It gets all its retries, and keeps its data."""
    _clear_losses(run)
    run.failures = 0
    run.error = run.misfit = None
    run.key = run.unique
    if run.workflow:
        run.revivals += 1
    if run.error_type:
        run.error_type = None
    _requeue(run, now, now)
    if run.expires:
        run.expire_after(run.expires)


def _postpone(run: RunData, now: int, reason: str) -> Ending | None:
    """Queue a run whose job could not be called, without spending an attempt, unless that has gone on for an hour."""
    run.misfit = now if run.misfit is None else run.misfit
    waited = now - run.misfit
    if waited >= MISFIT_PATIENCE:
        return None
    run.error = reason
    _requeue(run, now, now + min(max(waited // 30, SECOND), MINUTE))
    return Ending(Event.EXECUTION_RETRYING, f"{reason} It is handed back, for up to an hour")


def _complete_saved_ending(run: RunData, now: int) -> Ending:
    """The node had decided how the attempt ended, but stopped before it could complete that."""
    saved = run.ending
    assert saved
    run.ending = None
    run.taken_from = run.token.claim_id
    run.state = saved["state"]
    run.due = saved["due"]
    if run.token.cancel:
        return cancel(run, now)._replace(next_fire=saved["next_fire"])
    if run.waiting_for:  # It may have been woken since.
        make_due(run, now)
    error = RunFailedError(saved["reason"]) if run.state == "failed" else None
    return Ending(saved["event"], saved["reason"], error, next_fire=saved["next_fire"])


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside a group, such as a `TaskGroup` raises. Any other exception stands for itself."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _failed_steps(error: BaseException) -> Iterator[StepFailedError]:
    """The failures of steps that an exception stands for: itself, the members of a group, or what it was raised for."""
    pending = [error]
    seen = set()
    while pending:
        for each in _leaves(pending.pop()):
            if isinstance(each, StepFailedError):
                yield each
            elif (cause := each.__cause__ or each.__context__) and id(cause) not in seen:
                seen.add(id(cause))
                pending.append(cause)


def _clear_losses(run: RunData) -> None:
    if run.losses:
        run.losses = 0
    run.suspect = False


def _backoff(run: RunData, jitter: bool) -> int:
    backoff = run.policy.backoff
    if isinstance(backoff, int):
        return backoff
    if backoff is not None:
        try:
            return to_milliseconds(backoff(run.spent))
        except Exception:
            logger.exception("The backoff function of %r raised, so the default backoff applies.", run.name)
    delay = min(SECOND << min(run.failures - 1, 12), HOUR)
    return delay + (random.randrange(delay // 4) if jitter else 0)


def _log(run: RunData, now: int, outcome: Outcome, error: str | None = None, trace: str | None = None) -> None:
    log = run.log
    if len(log) >= LOGGED_TRACEBACKS:
        older = (each._replace(traceback=None) for each in log[1 - LOGGED_ATTEMPTS : 1 - LOGGED_TRACEBACKS])
        log = (*older, *log[1 - LOGGED_TRACEBACKS :])
    run.log = (*log, LogEntry(run.spent + 1, run.token.node_id, run.since, now, outcome, error, trace))


def _requeue(run: RunData, now: int, due: int) -> None:
    if run.waiting_for:
        run.waiting_for = None
    run.state = "queued"
    run.since = now
    run.due = due

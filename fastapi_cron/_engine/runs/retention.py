"""How long finished runs, and the records of skipped fires, are kept.

A finished row's `due` says when it may be deleted. Some ranges of `due` lie beyond any real instant. They mark
special runs, such as those that may also be trimmed by number, so that a store finds them without reading bodies.
"""

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.clock import DAY, NEVER
from fastapi_cron.stores.base import State

KEEP_SUCCESSES = DAY
KEEP_FAILURES = 30 * DAY
KEEP_LEFTOVERS = DAY
"""For what remains of a schedule that is over: its successes, or a timeout whose run never ended."""

TRIMMABLE = NEVER // 2
"""Added to the expiry of an enqueued run that succeeded with no result."""
HISTORY = NEVER - 1
"""The `due` of a fire's run that succeeded with no result. It is kept while it is among its schedule's newest."""
HISTORY_WITH_RESULT = NEVER
"""The same for a run with a result, which is also kept for `KEEP_SUCCESSES`."""
GUARDED = NEVER + 1
"""Added to the expiry of a run that uses features of format 2. A node of format 1 then leaves that run alone."""
UNRELAYED = 2 * NEVER
"""Added to the `due` of a finished step until its workflow has been told, and to that of a cancelled workflow until its
steps have been told. Such a run is never pruned."""


def retire(run: RunData, now: int, state: State) -> None:
    """Put a run in a final state, and decide how long it is kept."""
    run.state = state
    run.since = now
    if run.waits_in:
        run.wait_in("")
    keep = run.policy.keep
    has_result = run.result is not None or run.result_error is not None
    trimmable = state == "succeeded" and not keep and not run.brief
    if trimmable and run.fire is not None:
        run.due = HISTORY_WITH_RESULT if has_result else HISTORY
        return
    expiry = min(now + (keep or (KEEP_SUCCESSES if state == "succeeded" else KEEP_FAILURES)), TRIMMABLE - 1)
    if run.guarded:
        expiry = max(expiry, (run.unique_until or 0) if state == "succeeded" else 0)
        # Format 1 would trim a `GUARDED` success as part of the history of a schedule that has the same name.
        beside_history = state == "succeeded" and (run.name != run.target or not run.job or run.job.scheduled)
        run.due = min(expiry, TRIMMABLE - 1) if beside_history else GUARDED + expiry
        if run.origin or (run.workflow and run.log and state == "cancelled"):
            run.due += UNRELAYED
    else:
        run.due = TRIMMABLE + expiry if trimmable and not has_result else expiry


def is_history(due: int) -> bool:
    """Whether a finished run with this `due` is kept as part of its schedule's history."""
    return HISTORY <= due <= HISTORY_WITH_RESULT

"""How long finished runs, and the records of skipped fires, are kept.

A finished row's `due` says when it may be deleted. Three ranges of `due` lie beyond any real instant. They mark the
successes that may also be trimmed by number, so that a store can find those without reading their bodies.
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


def retire(run: RunData, now: int, state: State) -> None:
    """Put a run in a final state, and decide how long it is kept."""
    run.state = state
    run.since = now
    if run.next_lane:
        run.next_lane = None
    has_result = run.result is not None or run.result_error is not None
    if keep := run.policy.keep:
        run.due = min(now + keep, TRIMMABLE - 1)
    elif state != "succeeded":
        run.due = now + KEEP_FAILURES
    elif run.fire is not None and not run.brief:
        run.due = HISTORY_WITH_RESULT if has_result else HISTORY
    elif has_result or run.brief:
        run.due = now + KEEP_SUCCESSES
    else:
        run.due = TRIMMABLE + now + KEEP_SUCCESSES

"""How long finished runs, and the notes of skipped fires, are kept."""

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._jobs.job import Policy
from fastapi_cron._util.clock import DAY, MINUTE, NEVER
from fastapi_cron.stores.base import Query, State

SUCCESSES = DAY
FAILURES = 30 * DAY
AFTERLIFE = DAY
"""For what is left of a schedule that is over: its successes, or an added timeout that its run did not clear away."""
SCHEDULE_HISTORY = 100
JOB_HISTORY = 10_000
SETTLING = 10 * MINUTE
"""The age from which runs count against `JOB_HISTORY`."""


def retire(run: RunData, policy: Policy, now: int, state: State) -> None:
    """Put a run in its final state, in which it holds no key and is due to be deleted."""
    run.state, run.since, run.key = state, now, ""
    if policy.keep:
        run.due = now + policy.keep
    elif state != "succeeded":
        run.due = now + FAILURES
    else:
        # A schedule's successes are trimmed by number instead.
        run.due = now + SUCCESSES if run.fire is None or run.brief else NEVER


def surplus(job: str, state: State, by_schedule: bool, now: int, limit: int) -> Query:
    """The rows of one job and state that are too many: its schedule's, or the others."""
    if by_schedule:
        due_from = NEVER if state == "succeeded" else None
        return Query([state], job, due_from=due_from, spare=SCHEDULE_HISTORY, limit=limit)
    return Query([state], job, due_by=NEVER - 1, since_by=now - SETTLING, spare=JOB_HISTORY, limit=limit)

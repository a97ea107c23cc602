"""Names for what a running run holds and a queued one needs: its unique key, its order key and its place in a limit."""

from typing import NamedTuple

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.text import digest

OVERLAP = (
    "the two share a unique key, or must not overlap. Enqueue or trigger it without waiting for the result; or, for a "
    'schedule, set overlap="allow".'
)
ORDER = "the two have the same order_key. Enqueue it without waiting for the result."
PLACE = (
    "the runs that wait for it hold every place under the job's concurrency. Raise concurrency, or enqueue without "
    "waiting for the result."
)


class Need(NamedTuple):
    """Something that a run must have before it can start."""

    key: str
    holders: int
    """How many runs can hold the key at once."""
    explanation: str
    """Why the run cannot start while its waiters hold the key, and the remedy."""


def needs_of(run: RunData, local_to: str | None) -> list[Need]:
    """What the run holds while it is running. `local_to` is the id of its node, if it is a local run."""
    unique = run.unique or run.key
    if local_to:
        return [Need(f"{local_to}/{unique}", 1, OVERLAP)] if unique else []
    needs = [Need(key, 1, explanation) for key, explanation in ((unique, OVERLAP), (run.order, ORDER)) if key]
    if (job := run.job) and job.policy.concurrency:
        place = digest("place", job.ledger, job.key_value(run.args, job.policy.concurrency_key))
        needs.append(Need(place, job.policy.concurrency, PLACE))
    return needs

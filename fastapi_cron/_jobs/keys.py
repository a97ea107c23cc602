"""Checking the keys that callers give: a `unique` key, the key of a workflow's call, or a signal's id."""

from uuid import UUID

from fastapi_cron._jobs.options import expected

MAX_KEY = 1000


def check_key(value: object) -> str:
    """Check a key, and return it as text."""
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_KEY:
        raise expected(f"text of 1 to {MAX_KEY:,} characters", value)
    return str.__str__(value)

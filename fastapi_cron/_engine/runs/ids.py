"""Run ids. They sort by age, and say when their run was created."""

import os

from fastapi_cron._util.clock import NEVER


def created_at(run_id: str) -> int:
    """When the run with this id was created."""
    return min(int(run_id[:14], 16) // 1000, NEVER)


def first_id_at(instant: int) -> str:
    """The lowest id that a run created at `instant` can have."""
    return f"{instant * 1000:014x}".ljust(32, "0")


class _Ids:
    """Makes ids that sort by age, to the microsecond, and end in 72 random bits."""

    def __init__(self) -> None:
        self._last = 0

    def at(self, instant: int) -> str:
        """The id of a run created at `instant`."""
        first = instant * 1000
        self._last = self._last + 1 if first <= self._last < first + 1_000_000 else first
        return f"{self._last:014x}{os.urandom(9).hex()}"


new_id = _Ids().at
late_id = _Ids().at  # For ids that are made long after their runs, and must not disturb the order of the others.

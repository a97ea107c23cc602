"""Reporting data that a store has lost."""

import time

SHOWN_FOR = 3600
"""Seconds for which damage stays among a store's problems after it was last seen."""


class DamageLog:
    """The damage that a store's connections have found lately. Any thread may use it."""

    def __init__(self) -> None:
        self._shown_until: dict[str, float] = {}

    def report(self, problem: str) -> None:
        """Remember a problem. The node logs it when it next asks for the store's problems."""
        self._shown_until[problem] = time.monotonic() + SHOWN_FOR

    def problems(self) -> list[str]:
        """The problems to return from `Store.problems`."""
        return [problem for problem, until in self._shown_until.copy().items() if time.monotonic() < until]

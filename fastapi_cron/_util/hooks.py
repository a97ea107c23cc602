"""Callbacks, for a part that must tell others about something without knowing who they are."""

from collections.abc import Callable
from typing import Generic, TypeVarTuple

Args = TypeVarTuple("Args")


class Hook(Generic[*Args]):
    """A list of callbacks. Calling the hook calls each of them, in the order that they were added."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[[*Args], object]] = []

    def add(self, *callbacks: Callable[[*Args], object]) -> None:
        """Subscribe these callbacks."""
        self._callbacks += callbacks

    def __call__(self, *args: *Args) -> None:
        for callback in self._callbacks:
            callback(*args)

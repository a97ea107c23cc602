"""Carrying a job's result or exception to the parent, whether or not it can be pickled."""

import io
import pickle
import traceback
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi_cron._util.text import clip, describe_error

PART = 256 * 1024
"""A larger result travels in parts of this size, and is unpickled on a thread."""


class ChildTraceback(Exception):
    """The `__cause__` of an exception that was raised in a child. Its text is the traceback there."""


class Failure(NamedTuple):
    """An exception, as pickles from the most faithful to the least, and as text."""

    forms: list[bytes]
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Pack an exception."""
        kind = type(error)
        text = _text(error)
        # Raised in the parent, these would stop its event loop.
        fatal = isinstance(error, KeyboardInterrupt | GeneratorExit)
        bases = [RuntimeError] if fatal else [base for base in kind.__mro__ if issubclass(base, BaseException)]
        args = error.args if pickled(error.args) else (text,)
        state = {name: value for name, value in vars(error).items() if pickled(value)}
        forms = [pickled(_Likeness(base, kind.__name__, text, args, state)) for base in bases]
        if kind in bases and (whole := pickled(error)) and describe_error(pickle.loads(whole)) == describe_error(error):
            forms.insert(0, whole)
        return cls([form for form in forms if form], clip("".join(traceback.format_exception(error)), 100_000))

    def rebuild(self) -> BaseException:
        """The exception, as nearly as this process can make it."""
        error: BaseException = RuntimeError("The job raised an exception that cannot be rebuilt here.")
        for form in self.forms:
            with suppress(Exception):
                error = pickle.loads(form)
                break
        error.__cause__ = ChildTraceback(f"in the background process\n{self.traceback.rstrip()}")
        return error


class _Likeness:
    """Unpickles as an exception of a given class, without calling its `__init__`."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _imitate, self._parts


def _imitate(base: type[BaseException], name: str, text: str, args: Any, state: dict[str, Any]) -> BaseException:
    def make(kind: type[BaseException]) -> BaseException:
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(state)
        return error

    error = make(base)
    if base.__name__ == name and _text(error) == text:
        return error
    return make(type(name, (base,), {"__str__": lambda _: text, "__module__": base.__module__}))


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def pickled(value: object) -> bytes:
    """A pickle that is known to load, or nothing."""
    try:
        pickle.loads(data := pickle.dumps(value))
    except Exception:
        return b""
    return data


def unpickle_parts(parts: Iterable[bytes]) -> Any:
    """Load a large pickle. Reading it piece by piece, in Python, lets other threads have the GIL meanwhile."""
    return pickle.load(io.BufferedReader(_Parts(parts)))


class _Parts(io.RawIOBase):
    def __init__(self, parts: Iterable[bytes]) -> None:
        self._parts = deque(map(io.BytesIO, parts))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._parts:
            if count := self._parts[0].readinto(buffer):
                return count
            self._parts.popleft()
        return 0

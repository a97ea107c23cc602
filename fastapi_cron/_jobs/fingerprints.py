"""Short hashes of argument values. They are stored, in concurrency groups and schedule names, so must never change."""

import dataclasses
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from fastapi_cron._util.text import digest

_ANYTHING = TypeAdapter[Any](Any)


def fingerprint(value: object) -> str:
    """A hash that is the same in every process, whatever the order of the value's sets and dicts.

    The hashed text quotes each level of nesting inside the next, so its length doubles with every level. A value for
    which that gets out of proportion (from about 20 nested lists or 10 nested dicts) is hashed without the quoting.
    """
    unquoted = _write(value, lambda parts: f"[{','.join(parts)}]")
    budget = 4 * 2**20 + 64 * len(unquoted)

    def quote(parts: list[str]) -> str:
        nonlocal budget
        text = str(parts)
        budget -= len(text)
        if budget < 0:
            raise OverflowError
        return text

    try:
        return digest(_write(value, quote) if unquoted.startswith("[") else unquoted)
    except OverflowError:
        return digest(unquoted)


def _write(value: Any, join: Callable[[list[str]], str]) -> str:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        value = _ANYTHING.dump_python(value, warnings=False)
    if isinstance(value, dict):
        return join(sorted([join([_write(key, join), _write(item, join)]) for key, item in value.items()]))
    if isinstance(value, set | frozenset):
        return join(sorted([_write(item, join) for item in value]))
    if isinstance(value, list | tuple):
        return join([_write(item, join) for item in value])
    return repr(to_jsonable_python(value, fallback=repr, bytes_mode="hex"))

"""Checks and conversions for the text that users hand over."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeGuard

MAX_NAME = 200
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_name(value: object) -> str:
    """Return the name of a job, queue or namespace, or raise `ValueError`."""
    if is_name(value):
        return str.__str__(value)
    if not isinstance(value, str) or not value:
        raise ValueError(f"expected text of 1 to {MAX_NAME} characters, got {clip(repr(value), 60)}.")
    if len(value) > MAX_NAME:
        raise ValueError(f"{len(value):,} characters is over the limit of {MAX_NAME}. Shorten it.")
    raise ValueError(f"{value!r} holds a NUL or a lone surrogate, which databases cannot store. Remove it.")


def is_name(value: object) -> TypeGuard[str]:
    """Whether a job could have this name. One that could not need not be looked up."""
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME and not _UNSTORABLE.search(value)


def clip(text: str, limit: int) -> str:
    """Make text storable and at most about `limit` characters long, keeping both ends."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape whatever could forge a log line or steer a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def label(name: object) -> str:
    """A name that has not been checked, made fit to stand in a message."""
    return printable(clip(str(name), MAX_NAME))


def digest(*parts: str) -> str:
    """A short, fixed-length stand-in for any texts."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known spelling, with a leading space, or nothing."""
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def describe_error(error: BaseException) -> str:
    """The exception's type and message, such as `KeyError: 'a'`."""
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ raised)"
    return clip(f"{type(error).__name__}: {message}" if message else type(error).__name__, 2000)

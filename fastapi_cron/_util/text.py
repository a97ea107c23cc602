"""Checks and conversions for the text that users supply."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from typing import TypeGuard

MAX_NAME = 200
UNQUOTED_TIME = "Write a time or a date in quotes: without them, YAML reads 17:00 as the number 1020."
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
    """Whether a job could have this name. An invalid name need not be looked up in the store."""
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME and not _UNSTORABLE.search(value)


def unquote(text: str) -> str:
    """Remove the spaces and one pair of quotes around text. Docker and Kubernetes pass quotes on as they were typed."""
    text = text.strip()
    return text[1:-1].strip() if re.fullmatch(r"\"[^\"]*\"|'[^']*'", text) else text


def split_queues(text: str) -> list[str]:
    """Read queue names that are separated by commas or written as a list. Raises `ValueError` if in doubt."""
    text = unquote(text)
    if text.startswith("[") and text.endswith("]"):
        with suppress(ValueError, RecursionError):
            if names := [check_name(name) for name in json.loads(text)]:
                return names
        text = text[1:-1]  # YAML and Python write lists that are not JSON, and a shell removes JSON's quotes.
    names = [name for part in re.split("[,\n]", text) if (name := unquote(part))]
    if not names:
        raise ValueError("name a queue, or leave it out to work on all.")
    if odd := [name for name in names if re.search(r"""(?i)[][(){}\s;|*"']|^(all|none|null)$""", name)]:
        raise ValueError(
            f"{clip(repr(odd[0]), 80)} does not look like one queue's name. Separate names with commas, as in "
            'default,mail, or leave the setting out to work on all. If it is a name, write a JSON list: ["bulk mail"].'
        )
    return names


def clip(text: str, limit: int) -> str:
    """Make text storable and at most about `limit` characters long, keeping both ends."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape whatever could forge a log line or steer a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def label(name: object) -> str:
    """Shorten and escape an unchecked name, for use in a message."""
    return printable(clip(str(name), MAX_NAME))


def digest(*parts: str) -> str:
    """A 32-character hash of the texts."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def suggest(word: str, known: Iterable[str]) -> str:
    """ " Did you mean ...?" with the nearest known spelling, or empty text if none is near."""
    matches = get_close_matches(word, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def describe_error(error: BaseException) -> str:
    """The exception's type and message, such as `KeyError: 'a'`."""
    try:
        message = str(error)
    except Exception:
        message = "(its __str__ raised)"
    return clip(f"{type(error).__name__}: {message}" if message else type(error).__name__, 2000)


def listing(texts: Iterable[str], most: int = 10) -> str:
    """Texts separated by commas and made printable. Beyond the first few, they are only counted."""
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(printable, texts[:most])) + more

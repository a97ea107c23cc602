"""Cleaning the user's text, and quoting it in errors."""

import unicodedata

from fastapi_cron._util.base_error import SchedulerError

_LONGEST_TEXT = 1000
_LONGEST_QUOTE = 100
_QUOTES = "\"'`"
_LOOKALIKES = {"Pd": "-", "Pi": "'", "Pf": "'", "Cf": ""}
"""What to type in place of a character, by its Unicode category: dashes, quotes and invisible characters."""
_LOOKALIKES |= dict.fromkeys("\N{ASTERISK OPERATOR}\N{LOW ASTERISK}\N{BULLET}\N{MULTIPLICATION SIGN}", "*")
_LOOKALIKES |= dict.fromkeys("\N{FRACTION SLASH}\N{DIVISION SLASH}", "/")
_LOOKALIKES |= dict.fromkeys("\N{DOUBLE LOW-9 QUOTATION MARK}\N{ACUTE ACCENT}", "'")
_LOOKALIKES |= {"\N{MINUS SIGN}": "-", "\N{RATIO}": ":", "\N{IDEOGRAPHIC COMMA}": ","}


class ScheduleError(SchedulerError, ValueError):
    """A schedule, duration, instant or time zone was not understood."""


def quote(text: str) -> str:
    """Put text in quotes, shortened and with control characters escaped."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:_LONGEST_QUOTE])
    return f'"{shown}..."' if len(text) > _LONGEST_QUOTE else f'"{shown}"'


def refusal(what: str, text: str, reason: object) -> ScheduleError:
    """Build the error that names the whole text, then what is wrong with it. A slip in copying is named first."""
    if len(text) <= _LONGEST_TEXT:
        reason = _copying_fault(text) or reason
    return ScheduleError(f"{what} {quote(text)}: {reason}")


def clean(what: str, text: object) -> str:
    """Return text in lower case with single spaces, or refuse what is not short text."""
    if not isinstance(text, str):
        raise ScheduleError(f"{what} must be text, not {type(text).__name__}.")
    if len(text) > _LONGEST_TEXT:
        raise refusal(what, text, f"it is longer than {_LONGEST_TEXT:,} characters. Shorten it.")
    return " ".join(text.lower().split())


def _copying_fault(text: str) -> str | None:
    """Explain the quotes or the typographic characters that came with text when it was copied."""
    text = " ".join(text.split())
    typed = "".join(map(_as_typed, text))
    bare = typed.strip(_QUOTES + " ")
    remedy = f" Write: {bare}" if 0 < len(bare) <= _LONGEST_QUOTE and bare.isprintable() else ""
    if bare != typed.strip() and not any(mark in bare for mark in _QUOTES):
        return f"the quotes are part of the text. Remove them.{remedy}"
    if odd := next((char for char in text if _as_typed(char) != char), None):
        name = unicodedata.name(odd, "control character").lower()
        return f"it holds the character U+{ord(odd):04X} ({name}), as text copied from a document may.{remedy}"
    return None


def _as_typed(char: str) -> str:
    if " " <= char <= "~":
        return char
    plain = _LOOKALIKES.get(char, _LOOKALIKES.get(unicodedata.category(char), unicodedata.normalize("NFKC", char)))
    return plain if plain.isascii() else char

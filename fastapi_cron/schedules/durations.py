"""Lengths of time, from and to text."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import TypeAlias

from fastapi_cron.schedules.text import ScheduleError, clean, quote, refusal
from fastapi_cron.schedules.words import NUMBERS, any_of

Duration: TypeAlias = timedelta | float | str
"""A `timedelta`, a number of seconds, or text such as "90 seconds"."""

LONGEST_DURATION = timedelta(days=36_525)

_SPELLINGS = {
    604_800_000: "week weeks w wk wks",
    86_400_000: "day days d",
    3_600_000: "hour hours h hr hrs",
    60_000: "minute minutes m min mins",
    1000: "second seconds s sec secs",
    1: "millisecond milliseconds ms msec msecs milli millis",
}
_UNITS = {word: size for size, words in _SPELLINGS.items() for word in words.split()}
_AMOUNTS: dict[str, int | Fraction] = {"a": 1, "an": 1, **NUMBERS}
_AMOUNTS |= dict.fromkeys(("half a", "half an", "a half"), Fraction(1, 2))
_AMOUNTS |= dict.fromkeys(("a quarter of an", "quarter of an"), Fraction(1, 4))
_DECIMAL = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_THOUSANDS = r"[1-9][0-9]{0,2}(?:,[0-9]{3})+"
_HALF = " and a half"

UNIT = any_of(_UNITS)
_TERM = (
    rf"(?:(?P<digits>{_THOUSANDS}|{_DECIMAL})|(?P<word>{any_of(_AMOUNTS)})(?= ))"
    rf"(?P<half>{_HALF})? ?(?P<unit>{UNIT})(?![a-z])"
    rf"(?:(?P<half_after>{_HALF})$)?(?:$|(?:,? and |, ?| )?(?=.))"
)
_ISO = rf"p(?=.)(?:({_DECIMAL})w)?(?:({_DECIMAL})d)?(?:t(?=.)(?:({_DECIMAL})h)?(?:({_DECIMAL})m)?(?:({_DECIMAL})s)?)?"


def parse_duration(value: Duration) -> timedelta:
    """Return the length of a `timedelta`, a number of seconds, or text such as "1h30m" or "3 days and 4 hours"."""
    if isinstance(value, str):
        words = clean("duration", value)
        try:
            return read_duration(words)
        except ScheduleError as reason:
            raise refusal("duration", value, reason) from None
    if isinstance(value, timedelta):
        _check_range(value.total_seconds())
        return value
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ScheduleError(
            f'a duration must be a timedelta, a number of seconds or text such as "5m", not {type(value).__name__}.'
        )
    _check_range(value)
    return timedelta(seconds=float(value))


@lru_cache(maxsize=1024)
def read_duration(text: str) -> timedelta:
    """Read cleaned text. An error gives only the reason, for the caller to put in context."""
    if iso := re.fullmatch(_ISO, text):
        amounts = {size: Fraction(amount) for size, amount in zip(_SPELLINGS, iso.groups(), strict=False) if amount}
    else:
        amounts = _terms(text)
    milliseconds = Fraction(sum(size * amount for size, amount in amounts.items()))
    _check_range(milliseconds / 1000)
    return timedelta(microseconds=round(milliseconds * 1000))


def _terms(text: str) -> dict[int, Fraction]:
    amounts: dict[int, Fraction] = {}
    while text or not amounts:
        term = re.match(_TERM, text)
        if not term:
            raise ScheduleError(_explain(text))
        size = _UNITS[term["unit"]]
        if size in amounts:
            raise ScheduleError(f"the unit {quote(term['unit'])} is given twice. Give each unit once.")
        halves = bool(term["half"]) + bool(term["half_after"])
        whole = _AMOUNTS[term["word"]] if term["word"] else Fraction(term["digits"].replace(",", ""))
        amounts[size] = whole + Fraction(halves, 2)
        text = text[term.end() :]
    return amounts


def _explain(text: str) -> str:
    if re.match(r"- ?[0-9.p]", text):
        return "a duration cannot be negative. Remove the minus sign."
    if re.fullmatch(_DECIMAL, text):
        return f"{quote(text)} has no unit. Add one, as in {quote(text + ' seconds')}."
    if re.search(r"(?<![a-z])(?:months?|mos?|years?|yrs?|y)\b|^p[0-9.]+[ym]", text):
        return "months and years have no fixed length. Use days or weeks, or a cron expression for a schedule."
    return f'{quote(text)} is not an amount of time. Write it like "90 seconds", "1h30m" or "3 days and 4 hours".'


def _check_range(seconds: float | Fraction) -> None:
    if not 0 <= seconds <= LONGEST_DURATION.total_seconds():
        raise ScheduleError("a duration must be from zero to 100 years.")


def describe_duration(ms: int) -> str:
    """Put milliseconds into words that `parse_duration` reads back, such as "1 hour 30 minutes"."""
    parts = []
    for size, words in _SPELLINGS.items():
        amount, ms = divmod(ms, size)
        if amount:
            parts.append(f"{amount} {words.split()[amount != 1]}")
    return " ".join(parts) or "0 seconds"

"""Expanding one cron field into the numbers that it allows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from fastapi_cron.schedules.text import ScheduleError, quote
from fastapi_cron.schedules.words import MONTHS, WEEKDAYS


@dataclass(frozen=True, eq=False)
class Field:
    """A position in a cron expression. Its values run from `low` to `high`, and repeat every `size`."""

    name: str
    low: int
    high: int
    size: int
    names: Mapping[str, int] = field(default_factory=dict)

    def value(self, word: str) -> int:
        """Read one number or name."""
        number = int(word) if word.isascii() and word.isdigit() else self.names.get(word.lower())
        if number is None:
            names = f" or a name such as {next(iter(self.names))[:3].upper()}" if self.names else ""
            raise ScheduleError(f"{self.name} {quote(word)} is not a number in {self.low}-{self.high}{names}.")
        if not self.low <= number <= self.high:
            raise ScheduleError(f"{self.name} {number} is outside {self.low}-{self.high}.")
        return number


SECOND = Field("second", 0, 59, 60)
MINUTE = Field("minute", 0, 59, 60)
HOUR = Field("hour", 0, 23, 24)
DAY_OF_MONTH = Field("day of month", 1, 31, 31)
MONTH = Field("month", 1, 12, 12, MONTHS)
WEEKDAY = Field("weekday", 0, 7, 7, WEEKDAYS)


@lru_cache(maxsize=4096)
def expand(field: Field, text: str) -> tuple[int, ...]:
    """Return the sorted values of a list of numbers, names, ranges and steps. Sunday is 0."""
    return tuple(sorted({value for term in text.split(",") for value in _term(field, term)}))


def _term(field: Field, term: str) -> list[int]:
    found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", term)
    if not term:
        raise ScheduleError(f"the {field.name} list has an empty item. Remove the extra comma, or the space beside it.")
    if not found:
        raise ScheduleError(f"{field.name} {quote(term)} is not *, a value, a range (1-5) or a step (*/2).")
    start, stop, stride = found.groups()
    first = field.value(start) if start else field.low
    last = field.value(stop) if stop else first if start and not stride else field.high
    step = int(stride or 1)
    if step == 0:
        raise ScheduleError(f"the {field.name} step is 0. Use 1 or more.")
    if step > field.size:
        raise ScheduleError(
            f"the {field.name} step {step} is larger than its field, which starts again after {field.size}. "
            'For a fixed period use interval, as in @interval("90 minutes").'
        )
    if last < first:
        last += field.size
    return [(value - field.low) % field.size + field.low for value in range(first, last + 1, step)]

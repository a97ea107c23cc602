"""The vocabulary that cron fields, durations, phrases and instants share. All text here is already cleaned."""

import re
from collections.abc import Iterable
from datetime import time

from fastapi_cron.schedules.text import ScheduleError, quote


def any_of(words: Iterable[str]) -> str:
    """Return a pattern for one of these words, trying the longest first."""
    return f"(?:{'|'.join(sorted(words, key=len, reverse=True))})"


def _numbered(words: str, start: int, step: int = 1) -> dict[str, int]:
    return {word: start + index * step for index, word in enumerate(words.split())}


def _with_short_forms(names: dict[str, int]) -> dict[str, int]:
    return names | {name[:3]: number for name, number in names.items()}


def _compounds(ones: dict[str, int]) -> dict[str, int]:
    return {
        f"{ten}{joint}{one}": tens + units
        for ten, tens in _TENS.items()
        for one, units in ones.items()
        for joint in " -"
        if units < 10
    }


WEEKDAYS = _with_short_forms(_numbered("sunday monday tuesday wednesday thursday friday saturday", 0))
WEEKDAYS |= {"tues": 2, "weds": 3, "thur": 4, "thurs": 4}
MONTHS = _with_short_forms(
    _numbered("january february march april may june july august september october november december", 1)
)
MONTHS |= {"sept": 9}

_TENS = _numbered("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_SMALL = _numbered(
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen",
    1,
)
NUMBERS = {"zero": 0} | _SMALL | _TENS | _compounds(_SMALL)
_RANKS = _numbered(
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth "
    "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth",
    1,
)
_ORDINALS = _RANKS | {"thirtieth": 30} | {word: rank for word, rank in _compounds(_RANKS).items() if rank <= 31}

AND = r"(?:,? and |,? & |, ?)"
WEEKDAY = any_of(WEEKDAYS)
MONTH = any_of(MONTHS)
ORDINAL = rf"(?:[0-9]{{1,2}}(?:st|nd|rd|th)|{any_of(_ORDINALS)})"
_DAY = rf"(?:{ORDINAL}|[0-9]{{1,2}})"
DATE = rf"(?:{MONTH} (?:the )?{_DAY}|(?:the )?{_DAY} (?:of )?{MONTH})"

_HOUR_WORD = any_of(word for word, number in _SMALL.items() if number <= 12)
TIME = (
    r"(?:(?:12 )?(?:noon|midday|midnight)"
    rf"|(?:[0-9]{{1,2}}(?:[:.][0-9]{{2}}(?::[0-9]{{2}})?)?|{_HOUR_WORD}) ?[ap]\.?m\.?"
    r"|[0-9]{1,2}(?::[0-9]{2}){1,2})"
)
_AFTER_TIME = 'Name the days first and the time last, as in "monday and friday at 9am".'


def ordinal(word: str) -> int:
    """Return the number in "third", "3rd" or "3"."""
    return _ORDINALS.get(word) or int(word.rstrip("stndrh"))


def month_and_day(text: str) -> tuple[int, int]:
    """Read text that matches `DATE`."""
    words = [word for word in text.split() if word not in ("the", "of")]
    month = words.pop(0 if words[0] in MONTHS else -1)
    return MONTHS[month], ordinal(" ".join(words))


def split_times(text: str) -> tuple[str, list[time]]:
    """Split a phrase into the words that are not times of day, and the times."""
    if bare := re.search(rf"\bat ([0-9]{{1,2}}|{_HOUR_WORD})(?:,| |$)(?![ap]\.?m|noon|mid)", text):
        raise ScheduleError(f'{quote(bare[1])} is not a full time of day. Write it like "9am", "9pm" or "21:00".')
    found = re.search(rf"(?:^|,? )(?:at )?({TIME}(?:{AND}(?:at )?{TIME})*)(?:,? |$)", text)
    if not found:
        return text, []
    before, after = text[: found.start()], text[found.end() :]
    if before and after and not after.startswith("on "):
        raise ScheduleError(f"{quote(after)} is not understood after the time of day. {_AFTER_TIME}")
    return f"{before} {after}".strip(), [read_time(each) for each in re.findall(TIME, found[1])]


def read_time(text: str) -> time:
    """Read text that matches `TIME`."""
    if text.endswith(("noon", "midday", "midnight")):
        return time(0 if text.endswith("midnight") else 12)
    clock, *half = re.split(r" ?([ap])\.?m\.?", text)
    hour, minute, second, *_ = [NUMBERS.get(part) or int(part) for part in re.split("[:.]", clock)] + [0, 0]
    hours = (1, 12) if half else (0, 23)
    for name, value, (low, high) in (("hour", hour, hours), ("minute", minute, (0, 59)), ("second", second, (0, 59))):
        if not low <= value <= high:
            raise ScheduleError(f"in {quote(text)}, {name} {value} is outside {low}-{high}.")
    if half:
        hour = hour % 12 + (12 if half[0] == "p" else 0)
    return time(hour, minute, second)

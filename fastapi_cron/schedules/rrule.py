"""Reading and writing the text of an iCalendar recurrence rule (RFC 5545)."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import EPOCH
from fastapi_cron._util.text import suggest
from fastapi_cron.schedules.text import ScheduleError, quote
from fastapi_cron.schedules.zones import DAY, parse_zone, wall_at

UNITS = {"secondly": 1, "minutely": 60, "hourly": 3600, "daily": DAY, "weekly": 7 * DAY}
UNITS |= {"monthly": 30 * DAY, "yearly": 365 * DAY}
"""The seconds in each frequency's period. Those of months and years are approximate."""
WEEKDAY_CODES = ("mo", "tu", "we", "th", "fr", "sa", "su")
LOOKS_LIKE_RULE = re.compile(r"(?:^|[ ;:]|\\n)(?:freq ?=|rrule ?:|dtstart ?[:;=])")

_LONGEST_STEP = 50 * UNITS["yearly"]
_LONGEST_FILTERED_INTERVAL = 1440
_RANGES = {
    "bymonth": (1, 12),
    "byweekno": (-53, 53),
    "byyearday": (-366, 366),
    "bymonthday": (-31, 31),
    "byhour": (0, 23),
    "byminute": (0, 59),
    "bysecond": (0, 59),
    "bysetpos": (-366, 366),
}
_PARTS = ("freq", "interval", "count", "until", "wkst", "byday", *_RANGES, "x-window")
_OTHER_LINES = "rdate|exrule|begin|end|dtend|dtstamp|duration|summary|uid|description"
_LINE_START = re.compile(rf"(?:^|[ ;])(dtstart|rrule|exdate|{_OTHER_LINES}) ?(?=[:;=])|(?:^| )(?=freq ?=)")


class RRule(NamedTuple):
    """The parts of a rule, under their names in the text. Dates and times are wall times, in seconds."""

    freq: str
    interval: int = 1
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byday: tuple[tuple[int, int], ...] = ()
    """Each has a weekday, with Monday as 0, and its rank in the month or the year. The rank 0 means all."""
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysecond: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()
    wkst: int = 0
    window: tuple[int, int] | None = None
    """Each day's first and last possible time. iCalendar has no such part, so phrases add it as `X-WINDOW`."""
    limit: int | None = None
    """`COUNT`."""
    until: int | None = None
    start: int | None = None
    excluded_days: tuple[int, ...] = ()
    excluded_times: tuple[int, ...] = ()

    @property
    def unit(self) -> int:
        """The seconds in one period."""
        return UNITS[self.freq]

    @property
    def names_days(self) -> bool:
        """Whether it says on which days of a period it fires. Otherwise that follows from its start."""
        return self.unit <= DAY or bool(self.byweekno or self.byyearday or self.bymonthday or self.byday)

    @property
    def filters_times(self) -> bool:
        """Whether it has `BYHOUR`, `BYMINUTE` or `BYSECOND`."""
        return bool(self.byhour or self.byminute or self.bysecond)

    @property
    def text(self) -> str:
        """Canonical text, on one line."""
        parts: dict[str, object] = {"freq": self.freq, "interval": self.interval > 1 and self.interval}
        parts["byday"] = ",".join(f"{rank or ''}{WEEKDAY_CODES[weekday]}" for weekday, rank in self.byday)
        parts |= {name: ",".join(map(str, getattr(self, name))) for name in _RANGES}
        parts["wkst"] = self.wkst and WEEKDAY_CODES[self.wkst]
        parts["x-window"] = self.window and "-".join(f"{to_naive(each):%H%M%S}" for each in self.window)
        parts["count"] = self.limit
        parts["until"] = self.until is not None and _stamp(self.until)
        lines = {
            "dtstart": "" if self.start is None else _stamp(self.start),
            "rrule": ";".join(f"{name}={value}" for name, value in parts.items() if value),
            "exdate;value=date": ",".join(_stamp(day * DAY)[:8] for day in self.excluded_days),
            "exdate": ",".join(map(_stamp, self.excluded_times)),
        }
        return " ".join(f"{name}:{value}" for name, value in lines.items() if value).removeprefix("rrule:").upper()


class _Line(NamedTuple):
    name: str
    value: str
    zone: ZoneInfo | None


def to_naive(wall: int) -> datetime:
    """A wall time as a datetime without a zone."""
    return (EPOCH + timedelta(seconds=wall)).replace(tzinfo=None)


def zone_of_rule(text: str) -> ZoneInfo | None:
    """The zone that a rule's `DTSTART` names, with `TZID` or with a final Z for UTC."""
    for line in _lines(text):
        if line.name == "dtstart":
            return line.zone or (parse_zone("UTC") if line.value.endswith("z") else None)
    return None


def read_rule(text: str, zone: ZoneInfo) -> RRule:
    """Read cleaned text. An error gives only the reason, for the caller to put in context."""
    lines = _lines(text)
    for name in ("rrule", "dtstart"):
        if sum(line.name == name for line in lines) > 1:
            raise ScheduleError(f"it has more than one {name.upper()}. Give each rule a schedule of its own.")
    rule = _read_parts("".join(line.value for line in lines if line.name == "rrule"), zone)
    days: set[int] = set()
    times: set[int] = set()
    for line in lines:
        if line.name == "dtstart":
            rule = rule._replace(start=_read_stamp("DTSTART", line.value, zone, line.zone)[0])
        for value in line.value.split(",") if line.name == "exdate" else ():
            wall, has_time = _read_stamp("EXDATE", value, zone, line.zone)
            (times if has_time else days).add(wall if has_time else wall // DAY)
    return rule._replace(excluded_days=tuple(sorted(days)), excluded_times=tuple(sorted(times)))


def _lines(text: str) -> list[_Line]:
    """Split the text at the names of its lines. Line ends may have become spaces, or been typed as backslash-n."""
    first, *rest = _LINE_START.split(re.sub(r"\\[rn]", " ", text))
    lines = [_Line("rrule", first.replace(" ", "") + ";", None)] if first.strip() else []
    for name, content in zip(rest[::2], rest[1::2], strict=True):
        if name is None and lines and lines[-1].name == "rrule" and "freq" not in lines[-1].value:
            lines[-1] = lines[-1]._replace(value=lines[-1].value + content.replace(" ", ""))
        elif name is None or name == "rrule":
            lines.append(_Line("rrule", content.replace(" ", "").removeprefix(":"), None))
        elif name in ("dtstart", "exdate"):
            # Some libraries write DTSTART=... among the rule's parts.
            found = re.fullmatch(r"((?:; ?[a-z-]+ ?=[^;:]*)*)[:=]([^;]*)(?:;(.*))?", content.strip())
            if not found:
                raise ScheduleError(f"{name.upper()} has no value. Write it like {name.upper()}:20270105T090000.")
            zone = re.search(r"tzid ?= ?\"?([^;\"]*)", found[1])
            lines.append(_Line(name, found[2].replace(" ", ""), parse_zone(zone[1]) if zone else None))
            if found[3]:
                earlier = [lines.pop(index).value for index, line in enumerate(lines) if line.name == "rrule"]
                lines.append(_Line("rrule", ";".join([*earlier, found[3]]).replace(" ", ""), None))
        elif name in ("rdate", "exrule"):
            remedy = "Add a timeout for each extra date" if name == "rdate" else "Use EXDATE, or a calendar"
            raise ScheduleError(f"{name.upper()} is not supported. {remedy}.")
        else:
            raise ScheduleError(
                f"{name.upper()} is part of a whole calendar event. Keep only its DTSTART, RRULE and EXDATE lines."
            )
    return lines


def _read_parts(text: str, zone: ZoneInfo) -> RRule:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            hint = suggest(name.upper(), map(str.upper, _PARTS)) or " Write it like FREQ=WEEKLY;BYDAY=TU;BYHOUR=9."
            raise ScheduleError(f"{quote(name.upper())} is not a part of a rule.{hint}")
        if "=" in value:
            raise ScheduleError(f"{quote(part.upper())} holds several parts. Separate them with semicolons.")
        if name in parts:
            raise ScheduleError(f"{name.upper()} is given twice. Give it once, with commas between its values.")
        parts[name] = value
    if "freq" not in parts:
        raise ScheduleError("it has no FREQ, so it does not repeat. Add a line such as RRULE:FREQ=WEEKLY.")
    if "count" in parts and "until" in parts:
        raise ScheduleError("a rule cannot have both COUNT and UNTIL. Remove one.")
    lists = {name: _numbers(name, parts[name]) for name in _RANGES if name in parts}
    rule = RRule(
        freq=list(UNITS)[_choice("FREQ", parts["freq"], UNITS)],
        interval=_positive("INTERVAL", parts.get("interval", "1")),
        byday=tuple(sorted(set(map(_weekday, parts["byday"].split(","))))) if "byday" in parts else (),
        wkst=_choice("WKST", parts.get("wkst", "mo"), WEEKDAY_CODES),
        window=_window(parts["x-window"]) if "x-window" in parts else None,
        limit=_positive("COUNT", parts["count"]) if "count" in parts else None,
        until=_until(parts["until"], zone) if "until" in parts else None,
        **lists,  # type: ignore[arg-type]
    )
    _check_combination(rule)
    return rule


def _check_combination(rule: RRule) -> None:
    if rule.unit * rule.interval > _LONGEST_STEP:
        raise ScheduleError("its INTERVAL is longer than 50 years. Lower it.")
    if rule.unit < DAY and rule.filters_times and rule.interval > _LONGEST_FILTERED_INTERVAL:
        raise ScheduleError(
            f"with BYHOUR, BYMINUTE or BYSECOND, INTERVAL may be {_LONGEST_FILTERED_INTERVAL:,} at most. "
            "Use a FREQ with a longer period."
        )
    if any(rank for _, rank in rule.byday) and rule.freq not in ("monthly", "yearly"):
        raise ScheduleError("a numbered weekday in BYDAY needs FREQ=MONTHLY or YEARLY. Change it, or drop the number.")
    if (rule.freq == "monthly" or rule.bymonth) and any(abs(rank) > 5 for _, rank in rule.byday):
        raise ScheduleError("a month has each weekday five times at most. Lower the number in BYDAY.")
    if rule.window and (rule.unit >= DAY or rule.filters_times or rule.bysetpos):
        raise ScheduleError("X-WINDOW needs FREQ=HOURLY, MINUTELY or SECONDLY, and no other part that chooses times.")


def _choice(name: str, value: str, choices: Iterable[str]) -> int:
    known = list(choices)
    if value not in known:
        raise ScheduleError(f"{name} {quote(value.upper())} is not one of {', '.join(known).upper()}.")
    return known.index(value)


def _positive(name: str, value: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", value) or not int(value):
        raise ScheduleError(f"{name} {quote(value)} is not a whole number from 1 to 999,999,999.")
    return int(value)


def _numbers(name: str, text: str) -> tuple[int, ...]:
    low, high = _RANGES[name]
    for value in text.split(","):
        if not re.fullmatch("[-+]?[0-9]{1,4}", value):
            raise ScheduleError(f"{name.upper()} {quote(value)} is not a number. List each number, as in 9,10,11.")
        if not low <= int(value) <= high or (low < 0 and not int(value)):
            allowed = f"1 to {high}, or -1 to {low} from the end" if low < 0 else f"{low}-{high}"
            raise ScheduleError(f"{name.upper()} {value} is outside {allowed}.")
    return tuple(sorted(set(map(int, text.split(",")))))


def _weekday(text: str) -> tuple[int, int]:
    found = re.fullmatch(rf"([-+]?0?[1-9][0-9]?)?({'|'.join(WEEKDAY_CODES)})", text)
    if not found or abs(int(found[1] or 0)) > 53:
        raise ScheduleError(f"BYDAY {quote(text.upper())} is not a weekday. Write it like MO,WE or 2TU or -1FR.")
    return WEEKDAY_CODES.index(found[2]), int(found[1] or 0)


def _window(text: str) -> tuple[int, int]:
    clock = "([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])"
    if not (found := re.fullmatch(f"{clock}-{clock}", text)):
        raise ScheduleError(f"X-WINDOW {quote(text)} is not two times of day. Write it like 090000-170000.")
    numbers = list(map(int, found.groups()))
    first, last = (hour * 3600 + minute * 60 + second for hour, minute, second in (numbers[:3], numbers[3:]))
    return first, last


def _until(text: str, zone: ZoneInfo) -> int:
    wall, has_time = _read_stamp("UNTIL", text, zone, None)
    return wall if has_time else wall + DAY - 1


def _read_stamp(name: str, text: str, zone: ZoneInfo, written_in: ZoneInfo | None) -> tuple[int, bool]:
    """Return a date or a date with a time as a wall time in `zone`, and whether it has a time."""
    found = re.fullmatch(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})(?:t([0-9]{2}):?([0-9]{2}):?([0-9]{2})?(z)?)?", text)
    try:
        if not found:
            raise ValueError
        year, month, day, hour, minute, second = (int(number or 0) for number in found.groups()[:6])
        moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        raise ScheduleError(f"{name} {quote(text.upper())} is not a date. Write it like 20270105T090000.") from None
    if not 1600 < year < 9998:
        if name == "UNTIL" and year > 1600:  # Some programs write the year 9999 for "no end".
            return int(datetime(9998, 1, 1, tzinfo=UTC).timestamp()), True
        raise ScheduleError(f"the year of {name} is outside 1601-9997.")
    written_in = parse_zone("UTC") if found[7] else written_in
    if found[4] and written_in not in (None, zone):
        return wall_at(zone, int(moment.replace(tzinfo=written_in).timestamp())), True
    return int(moment.timestamp()), bool(found[4])


def _stamp(wall: int) -> str:
    return f"{to_naive(wall):%Y%m%dT%H%M%S}"

"""Time zones: finding one by name, and where its clocks change."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import EPOCH
from fastapi_cron.schedules.text import ScheduleError, clean, refusal

DAY = 86_400
_BLOCK = 128 * DAY
_ZONE_AT_END = re.compile(
    r",? (?P<in>in )?\(?(?P<name>utc|gmt|(?P<area>[a-z]+)/[a-z][-+a-z0-9_/]*(?: [a-z]+){0,2}?)(?: time)?\)?\.?$"
)


def parse_zone(zone: str | tzinfo) -> ZoneInfo:
    """Return the zone for an IANA name in any case or spacing, a `ZoneInfo`, or `datetime.UTC`."""
    if isinstance(zone, ZoneInfo):
        zone = zone.key or zone
    elif zone == UTC:
        zone = "UTC"
    if not isinstance(zone, str):
        raise ScheduleError(
            f"a time zone must have an IANA name, and this {type(zone).__name__} has none. "
            'Pass a name such as "Europe/Berlin", or ZoneInfo("Europe/Berlin").'
        )
    return _named(zone)


@lru_cache(maxsize=1024)
def _named(text: str) -> ZoneInfo:
    name = clean("time zone", text).replace(" /", "/").replace("/ ", "/").replace(" ", "_")
    names = _names()
    if name in names:
        return ZoneInfo(names[name])
    spellings = {lower.rpartition("/")[2]: key for lower, key in names.items()} | names
    # Etc/GMT+2 is two hours behind UTC, the opposite of what "GMT+2" means, so it is never suggested.
    near = get_close_matches(name, [lower for lower in spellings if "gmt" not in lower], n=1, cutoff=0.8)
    remedy = f'Did you mean "{spellings[near[0]]}"?' if near else 'Use an IANA name such as "Europe/Berlin".'
    raise refusal("time zone", text, f"no zone has this name. {remedy}")


@cache
def _names() -> dict[str, str]:
    # zoneinfo.available_timezones() also opens every system file, and lists "localtime", which differs by host.
    return {key.lower(): key for key in files("tzdata").joinpath("zones").read_text("ascii").split()}


def split_zone(text: str) -> tuple[str, ZoneInfo | None]:
    """Take the zone out of cleaned text: `CRON_TZ=` or `TZ=` at its start, or an IANA name or UTC at its end."""
    if found := re.match(r"(?:cron_)?tz ?= ?([\"']?)([^ \"';]*)\1;? ?", text):
        return text[found.end() :], parse_zone(found[2])
    found = _ZONE_AT_END.search(text)
    # "mon/wed/fri" has the form of a zone's name, and a misspelt zone should be reported as a zone.
    if found and (found["area"] is None or found["area"] in _areas() or found["in"]):
        return text[: found.start()], parse_zone(found["name"])
    return text, None


@cache
def _areas() -> set[str]:
    return {name.partition("/")[0] for name in _names() if "/" in name}


def require_aware(moment: datetime) -> datetime:
    """Return `moment`, or refuse it if it is naive."""
    if moment.utcoffset() is None:
        raise refusal("datetime", str(moment), "it has no time zone. Give it one, such as tzinfo=datetime.UTC.")
    return moment


class Span(NamedTuple):
    """A stretch of real time with one UTC offset. All values are seconds."""

    start: int
    end: int
    offset: int
    offset_before: int


def span_at(zone: ZoneInfo, second: int) -> Span:
    """Return a span that holds this epoch second. It starts at the last clock change, if that was within a day."""
    for span in _spans(zone, second // _BLOCK):
        if second < span.end:
            break
    return span


@lru_cache(maxsize=4096)
def _spans(zone: ZoneInfo, block: int) -> tuple[Span, ...]:
    # zoneinfo does not list its transitions. No zone changes twice in a day, so daily probes find them all.
    def offset_at(second: int) -> int:
        return int(((EPOCH + timedelta(0, second)).astimezone(zone).utcoffset() or timedelta()).total_seconds())

    start, end = block * _BLOCK - 2 * DAY, (block + 1) * _BLOCK
    offset = before = offset_at(start)
    spans = []
    for day in range(start, end, DAY):
        if (after := offset_at(day + DAY)) != offset:
            change = day + bisect_left(range(day, day + DAY), True, key=lambda second: offset_at(second) == after)
            spans.append(Span(start, change, offset, before))
            start, offset, before = change, after, offset
    return (*spans, Span(start, end, offset, before))


def wall_at(zone: ZoneInfo, second: int) -> int:
    """What a zone's clock shows at an epoch second, counted in seconds as if it were UTC."""
    return second + span_at(zone, second).offset


def resolve(wall: datetime, zone: ZoneInfo) -> datetime:
    """Give a naive wall time a zone. A repeated time means its first pass, and a skipped time the end of the gap."""
    real = wall.replace(tzinfo=zone).astimezone(UTC)
    if real.astimezone(zone).replace(tzinfo=None) != wall:
        real = EPOCH + timedelta(seconds=span_at(zone, int(real.timestamp())).start)
    return real.astimezone(zone)

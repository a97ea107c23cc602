"""Single instants, from text."""

import re
from calendar import isleap
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from fastapi_cron.schedules.durations import Duration, parse_duration, read_duration
from fastapi_cron.schedules.text import ScheduleError, clean, quote, refusal
from fastapi_cron.schedules.words import DATE, WEEKDAY, WEEKDAYS, month_and_day, split_times
from fastapi_cron.schedules.zones import parse_zone, require_aware, resolve, split_zone

_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?"
_ISO = rf"({_ISO_DATE})(?:[t ]({_ISO_TIME}) ?(z|utc|[+-][0-9]{{2}}(?::?[0-5][0-9])?)?)?"
_DAYS_AHEAD = {"today": 0, "tomorrow": 1, "day after tomorrow": 2, "the day after tomorrow": 2}
_EXAMPLES = 'Write it like "in 10 minutes", "tomorrow at 5pm" or "2027-03-04 09:00".'


def parse_instant(text: str | datetime, *, now: datetime | None = None, timezone: str | tzinfo = "UTC") -> datetime:
    """Read one instant, such as "in 2 hours", "tomorrow at 5pm" or ISO 8601. An aware datetime passes through."""
    zone = parse_zone(timezone)
    if isinstance(text, datetime):
        return require_aware(text)
    words = clean("instant", text)
    try:
        return _read_instant(words, now, zone)
    except ScheduleError as reason:
        raise refusal("instant", text, reason) from None


def parse_when(
    value: datetime | Duration, *, now: datetime | None = None, timezone: str | tzinfo = "UTC"
) -> timedelta | datetime:
    """Read what may be a delay, such as "5 minutes", or an instant, such as "tomorrow at 5pm"."""
    if not isinstance(value, str):
        return require_aware(value) if isinstance(value, datetime) else parse_duration(value)
    words = clean("time", value)
    zone = parse_zone(timezone)
    try:
        return read_duration(words)
    except ScheduleError as as_delay:
        try:
            return _read_instant(words, now, zone)
        except ScheduleError as as_instant:
            reason = f"it is neither a delay nor an instant. As a delay, {as_delay} As an instant, {as_instant}"
            raise refusal("time", value, reason) from None


def _read_instant(words: str, now: datetime | None, zone: ZoneInfo) -> datetime:
    """Read cleaned text. An error gives only the reason, for the caller to put in context."""
    now = datetime.now(UTC) if now is None else require_aware(now).astimezone(UTC)
    try:
        return _read(words.removesuffix("."), now, zone).astimezone(zone)
    except ScheduleError:
        raise
    except (ValueError, OverflowError) as reason:
        raise ScheduleError(f"there is no such date or time ({reason}). Check the numbers.") from None


def _read(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    if text == "now":
        return now
    if found := re.fullmatch(r"in (.+)|(.+) from now", text):
        return now + read_duration(found[1] or found[2])
    if found := re.fullmatch(_ISO, text):
        offset = "Z" if found[3] in ("z", "utc") else found[3] or ""
        moment = datetime.fromisoformat(f"{found[1]}T{found[2] or '00:00'}{offset}")
        return moment if offset else resolve(moment, zone)
    if re.search(r"\b(?:every|each|daily|weekly|monthly)\b", text):
        raise ScheduleError("it repeats, and one instant is needed. Use it as a schedule, or name a single time.")
    if named := split_zone(text)[1]:
        raise ScheduleError(
            f'an instant in words cannot name its zone. Leave that out, and pass timezone="{named.key}".'
        )
    rest, times = split_times(text)
    days = _days(rest.removeprefix("on "), now.astimezone(zone).date())
    if len(times) != 1:
        raise ScheduleError(f"it needs exactly one time of day. {_EXAMPLES}")
    if rest == "today" and "midnight" in text:
        raise ScheduleError('it may mean the start or the end of today. For the end, write "at midnight".')
    return _first_ahead(days, times[0], now, zone)


def _days(text: str, today: date) -> list[date]:
    """Return the dates that the text may mean, earliest first."""
    coming = [today + timedelta(ahead) for ahead in range(8)]
    if not text:
        return coming
    if text in _DAYS_AHEAD:
        return [coming[_DAYS_AHEAD[text]]]
    if found := re.fullmatch(rf"(next |this )?({WEEKDAY})", text):
        days = [day for day in coming if day.isoweekday() % 7 == WEEKDAYS[found[2]]]
        return {"next ": days[-1:], "this ": days[:1]}.get(found[1], days)
    if re.fullmatch(_ISO_DATE, text):
        return [date.fromisoformat(text)]
    if found := re.fullmatch(rf"({DATE})(?:,? ([0-9]{{4}}))?", text):
        month, number = month_and_day(found[1])
        if found[2]:
            return [date(int(found[2]), month, number)]
        years = range(today.year, today.year + 9)
        return [date(year, month, number) for year in years if (month, number) != (2, 29) or isleap(year)]
    raise ScheduleError(f"{quote(text)} is not a day. {_EXAMPLES}")


def _first_ahead(days: Iterable[date], clock: time, now: datetime, zone: ZoneInfo) -> datetime:
    for day in days:
        moment = resolve(datetime.combine(day, clock), zone)
        if moment > now:
            break
    return moment

"""Explaining refused text that is another tool's way to write a schedule, or has stray spaces.

An error about one field would mislead here: someone who corrects that field may get a different schedule.
"""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches

from fastapi_cron.schedules.expressions import CronExpression
from fastapi_cron.schedules.text import quote
from fastapi_cron.schedules.words import MONTH, TIME, WEEKDAY, WEEKDAYS

Cause = tuple[str, str | None]
"""What is wrong, and the text that means the same here, if that is known."""

_FIELD = rf"(?:[-0-9*?,/#lw]|{WEEKDAY}|{MONTH})+"
_YEAR = r"(?:\*|(?:19|2[01])[0-9]{2})[-0-9,/]*"
_QUARTZ_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_ABBREVIATIONS = "[ecmp][sd]?t|ces?t|ees?t|wes?t|bst|ist|jst|kst|sgt|hkt|msk|a[ecw][sd]t|nz[sd]t|brt|hst|ak[sd]t"
_USE_CRON = 'Write a cron expression such as "30 3 * * MON", or a phrase such as "every monday at 3:30am".'
_USE_IANA = 'Use an IANA name, as in "every day at 9am in America/New_York".'
_FOREIGN = {
    r"\$\{.*\}|^\$\(\w+\)$|\{\{.*\}\}|^\$\w+$|^%\w+%$": "it names a variable that was not expanded. Write its value.",
    r"^(?:at ?\(|@once$|now$|today|tomorrow|next |in [0-9]|[0-9]{4}-[0-9]{2}-[0-9]{2})": (
        "it names a single instant, and a schedule repeats. Use @timeout(at=...) or add_timeout."
    ),
    r"^@continuous$": 'this is Airflow\'s form. Use @interval("1s", after_finish=True).',
    r"^(?:-|none|null|never|off|false|disabled|@never|@manually)$": (
        "it names no time. To turn a schedule off, pass disabled=True."
    ),
    r"^r[0-9]*/": "this is an ISO 8601 repeating interval. Use @interval, with starts_at and max_executions.",
    r"^(?:crontab|crontrigger|timedelta|schedule\.every)\b|\b(?:hour|minute|day_of_week)s? ?=": (
        f"this is Python code, as for Celery or APScheduler. {_USE_CRON}"
    ),
    r"^(?:->)?(?:every[a-z]*|daily|hourly|weekly|monthly|twice[a-z]+)(?:at|on)?\(|^every [0-9]+\.[a-z]": (
        f"this is code for another scheduler. {_USE_CRON}"
    ),
    r"^on(?:boot|startup|active|unitactive|unitinactive)sec ?=": (
        "this is a systemd timer that counts from an event. Use @interval or @timeout with its duration."
    ),
    r"^(?:mailto|shell|path|home|random_delay) ?=": (
        "this line of a crontab sets a variable. Keep only a schedule's five fields."
    ),
    r"^#": "it is a comment. Remove the # and any words.",
    r"^(?:[-0-9*,/]+ ){0,4}[0-9]*~[0-9/]*(?: |$)": (
        "~ is OpenBSD's random value. Write a number, and spread the load with the jitter option."
    ),
    rf"(?:utc|gmt|{TIME} ) ?[-+][0-9]{{1,2}}(?::?[0-9]{{2}})?\)?$": (
        f"an offset from UTC is not a time zone. {_USE_IANA}"
    ),
    rf" \(?(?:{_ABBREVIATIONS})\)?\.?$": f"a time zone's abbreviation can mean several zones. {_USE_IANA}",
    rf"{TIME},? (?:[a-z ]+ time|eastern|central|mountain|pacific|in (?!the |{MONTH}\b)[a-z _]+)\.?$": (
        f"its time zone is not named in full. {_USE_IANA}"
    ),
}
"""The reasons for text that cannot be translated, by the pattern that finds it."""


def explain_dialect(text: str, is_valid: Callable[[str], bool]) -> str | None:
    """Say why cleaned text was refused, if the cause is not in one of its fields. Only valid text is suggested."""
    cause, meant = next(_causes(text, is_valid), (_foreign(text), None))
    if meant and is_valid(meant):
        return f"{cause} Write {quote(meant.upper() if '*' in meant else meant)}."
    return cause


def _causes(text: str, is_valid: Callable[[str], bool]) -> Iterator[Cause]:
    if found := re.fullmatch(r"(?:- )?[\"']?\w*(?:cron|schedule|expression)\w*[\"']? ?[:=] ?(.+)", text):
        yield "it includes the name of the setting. Keep only the value.", found[1].strip("\"', ")
    if found := re.fullmatch(r"rate ?\((.*)\)", text):
        yield "this is AWS's form of an interval.", f"every {found[1].strip()}"
    if found := re.fullmatch(r"@?cron ?\((.*)\)", text):
        inner = found[1].strip("\"' ")
        yield _with_year(inner.split()) or ("it includes cron(...). Keep only the fields.", inner)
    if member := CronExpression.__members__.get(text.upper().removeprefix("CRONEXPRESSION.")):
        yield f"this is the name of CronExpression.{member.name}, and its value is needed.", member.value
    if "\\*" in text:
        yield "its asterisks are escaped, as in Markdown or a shell.", text.replace("\\", "")
    if (closed := re.sub(r" ?([-,/#]) ?", r"\1", text)) != text and "*" in text and is_valid(closed):
        yield "a space splits one of its fields in two.", closed
    if cause := _with_year(text.split()) or _jenkins(text) or _systemd(text):
        yield cause
    if (opened := re.sub(r"(?<=[0-9a-z*?])(?=[*?])|(?<=\*)(?=[0-9a-z])", " ", text)) != text and is_valid(opened):
        yield "a space is missing between two of its fields.", opened
    if (found := re.fullmatch(r"(.+?) #.*", text)) and is_valid(found[1]):
        yield "it ends in a comment.", found[1]
    found = re.fullmatch(rf"((?:{_FIELD} ){{4,5}}{_FIELD}|@[a-z]+) (?!{_FIELD}(?: |$))(.+)", text)
    if found and is_valid(found[1]) and not _resembles_weekday(found[2]) and not _foreign(text):
        yield "this is a whole line of a crontab, with a user or a command after the schedule.", found[1]


def _foreign(text: str) -> str | None:
    return next((reason for pattern, reason in _FOREIGN.items() if re.search(pattern, text)), None)


def _resembles_weekday(text: str) -> bool:
    """Whether what follows five fields may be a sixth field that is mistyped."""
    return " " not in text and bool(re.search(rf"^[0-9*]|^{WEEKDAY}", text) or get_close_matches(text, WEEKDAYS))


def _with_year(fields: list[str]) -> Cause | None:
    """AWS writes five fields and a year. Quartz writes seconds, five fields and a year."""
    if len(fields) not in (6, 7) or not re.fullmatch(_YEAR, fields[-1]):
        return None
    *kept, year = fields
    is_marked = "?" in (kept[-1], kept[-3])
    if len(fields) == 6 and not is_marked and year[0] == "*":
        return None
    if not all(re.fullmatch(_FIELD, field) for field in kept):
        return None
    cause = f"this is {'AWS' if len(fields) == 6 else 'Quartz'}'s form, whose last field is the year."
    if year != "*":
        cause += " To keep to certain years, use starts_at and ends_at."
    if is_marked:
        named = re.sub(r"(?<![#/0-9])[1-7](?![0-9])", lambda day: _QUARTZ_WEEKDAYS[int(day[0]) - 1], kept[-1])
        if named != kept[-1]:
            cause += " It also numbers the weekdays from Sunday as 1."
        kept[-1] = "sat" if named == "l" else named
    elif re.search("[0-9]", kept[-1]):
        return f"{cause} Leave the year out, and write the weekdays' names.", None
    return cause, " ".join(kept).replace("?", "*")


def _jenkins(text: str) -> Cause | None:
    fields = text.split()
    if len(fields) != 5 or not any(re.match(r"h(?:$|[/(,])", field) for field in fields):
        return None
    lowest = (0, 0, 1, 1, 0)
    for index, field in enumerate(fields):
        ranged = re.sub(r"h\(([0-9]+)(-[0-9]+)\)(/)?", lambda each: each[1] + (each[2] + "/" if each[3] else ""), field)
        fields[index] = re.sub(r"\bh\b", str(lowest[index]), re.sub(r"\bh/", "*/", ranged))
    cause = "H is Jenkins's way to spread the load. Choose a value for it, and spread the load with the jitter option."
    return cause, " ".join(fields)


def _systemd(text: str) -> Cause | None:
    cause = "this is systemd's OnCalendar form."
    event = re.sub(r"^oncalendar ?= ?", "", text)
    part = r"[0-9*][0-9*,./]*"
    found = re.fullmatch(
        rf"(?:(?P<weekdays>{WEEKDAY}[a-z,.-]*) ?)?"
        rf"(?:(?:(?P<year>{part})-)?(?P<month>{part})(?P<joint>[-~])(?P<day>{part}) ?)?"
        rf"(?:(?P<hour>{part}):(?P<minute>{part})(?::(?P<second>{part}))?)?",
        event,
    )
    if not found or not (event != text or re.search(r"\*[-:~]|[-:]\*|\.\.|:[0-9]+/", event)):
        # systemd's weeks begin on Monday.
        return (cause, {"weekly": "0 0 * * mon"}.get(event, event)) if event != text else None
    parts = {name: (value or "").replace("..", "-") for name, value in found.groupdict().items()}
    # systemd needs both the weekday and the date to match, and cron needs either.
    if parts["year"] not in ("", "*") or parts["joint"] == "~" or (parts["weekdays"] and parts["day"] not in ("", "*")):
        return f"{cause} {_USE_CRON}", None
    times = [parts[name] or "0" for name in ("second", "minute", "hour")]
    days = [parts[name] or "*" for name in ("day", "month", "weekdays")]
    meant = " ".join([*(times if times[0].strip("0") else times[1:]), *days])
    return cause, re.sub(r"\b0(?=[0-9])", "", meant)

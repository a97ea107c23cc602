"""A schedule's timing and options, as plain data that can be stored and read by any node."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from fastapi_cron._jobs import options
from fastapi_cron._util.clock import SECOND, to_datetime, to_instant
from fastapi_cron.schedules import (
    Interval,
    Schedule,
    ScheduleError,
    describe_duration,
    parse_instant,
    parse_schedule,
    parse_zone,
)
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.schedules.parser import parse_accepted_schedule

Kind = Literal["cron", "interval", "timeout"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass
class Rule:
    """When a job fires, and how its fires are handled. Do not modify a rule: equal schedules share one object."""

    kind: Kind
    expression: str
    """The schedule's text. For a timeout, it is an instant's text."""
    timezone: str = "UTC"
    distributed: bool = True
    overlap: Literal["skip", "queue", "allow"] = "skip"
    missed: Literal["once", "skip", "all"] = "once"
    grace: int = SECOND
    jitter: int = 0
    initial_delay: int = 0
    starts_at: str | None = None
    ends_at: str | None = None
    max_executions: int | None = None
    disabled: bool = False
    lease: int | None = None
    immediately: bool = False
    after_finish: bool = False
    tags: dict[str, str] | None = None
    """The tags of its runs."""
    target: str = ""
    """The name of the job that runs. It is empty if the job and the schedule have the same name."""
    args: str = "{}"
    added: bool = False
    """Whether the schedule was added at run time, rather than declared in code or settings."""
    heeds_exclude: bool = True
    """Whether the module's default `exclude` function applies. A function cannot be stored, but every node has it."""

    @cached_property
    def schedule(self) -> Schedule | None:
        """The series of fires. A timeout has none."""
        return None if self.kind == "timeout" else parse_accepted_schedule(self.expression, self.timezone)

    @cached_property
    def zone(self) -> ZoneInfo:
        """The schedule's time zone."""
        return parse_zone(self.timezone)

    @cached_property
    def json(self) -> str:
        """The stored form, on one line."""
        return _RULE.dump_json(self, exclude_defaults=True).decode()

    @cached_property
    def follows_runs(self) -> bool:
        """Whether the end of a run concerns the schedule: a fire may be waiting, or the schedule may be removed."""
        waits = self.overlap == "queue" or self.missed == "all"
        return waits or self.after_finish or self.added

    def timing(self, origin: int) -> tuple[object, ...]:
        """The values that decide the fires of a schedule registered at `origin`. A change restarts the schedule."""
        schedule = self.schedule
        start = self.starts_at and self.instant(self.starts_at, origin)
        if schedule is None:
            return self.instant(self.expression, origin), start
        return schedule.expression if isinstance(schedule, Interval) else schedule, start

    def instant(self, text: str, origin: int) -> int:
        """The instant that `text`, such as "in 5 minutes", meant when the schedule was registered at `origin`."""
        return _instant(text, origin, self.timezone)


_RULE = TypeAdapter(Rule)


@lru_cache(maxsize=1024)
def _instant(text: str, origin: int, zone: str) -> int:
    return to_instant(parse_instant(text, now=to_datetime(origin), timezone=zone))


@lru_cache(maxsize=64)
def load_rule(text: str) -> Rule:
    """Read a stored rule, or raise `ValueError`."""
    rule = _RULE.validate_json(text)
    rule.json = text  # Keeping the text preserves any fields of a later release when the rule is written back.
    if not rule.schedule:
        parse_instant(rule.expression, timezone=rule.zone)
    return rule


def write_expression(kind: Kind, when: Any, *, at: bool = False) -> str:
    """Check what was given to a decorator or an `add_` call, and return a rule's expression for it."""
    if kind == "cron":
        parse_schedule(when)
        return " ".join(when.split())
    if at:
        return options.instant(when)
    try:
        if kind == "interval":
            return f"every {describe_duration(options.period(when))}"
        return f"in {describe_duration(to_milliseconds(when))}"
    except ScheduleError:
        if kind == "timeout" and _parses(parse_instant, when):
            raise ScheduleError(f"{str(when)!r} is an instant, not a duration. Use @timeout(at=...).") from None
        if _parses(parse_schedule, when):
            raise ScheduleError(f"{when!r} is a schedule, not a duration. Use @cron or add_cron.") from None
        raise


def _parses(parse: Callable[[Any], object], value: object) -> bool:
    try:
        parse(value)
    except ScheduleError:
        return False
    return True


def make_rule(kind: Kind, expression: str, own: Mapping[str, Any], inherited: Mapping[str, Any], **more: Any) -> Rule:
    """Build a rule from checked options. The schedule's `own` win, and `inherited` ones apply only where they can."""
    merged = {**inherited, **own, **more}
    rule = Rule(kind, expression, **{name: merged[name] for name in merged.keys() & Rule.__annotations__})
    if not isinstance(rule.schedule, Interval):
        rule.immediately = rule.after_finish = False
    if "jitter" not in own and rule.jitter and rule.schedule:
        rule.jitter = min(rule.jitter, rule.schedule.shortest_gap - 1)
    if merged.get("coordinator") is not None and rule.distributed and rule.schedule and not rule.added:
        # By the time that a late node asks, the coordinator may have forgotten that another one ran the fire.
        rule.missed = own.get("missed", "skip")
    if rule.after_finish:
        rule.overlap = "skip"
        rule.missed = "once" if rule.missed == "all" else rule.missed
    return rule


def contradictions(rule: Rule, own: Mapping[str, Any], now: int) -> list[str]:
    """A sentence for each way in which a schedule's own options cannot be honoured together."""
    faults = []
    for name in ("immediately", "after_finish"):
        if own.get(name) and not getattr(rule, name):
            faults.append(f"{name} applies only to intervals. Use @interval, or remove it.")
    if rule.after_finish and (own.get("overlap", "skip") != "skip" or own.get("missed") == "all"):
        faults.append('after_finish waits for each run, so it cannot go with overlap= or missed="all". Remove one.')
    if rule.jitter and rule.schedule and rule.jitter >= (gap := rule.schedule.shortest_gap):
        faults.append(f"jitter must be shorter than the {describe_duration(gap)} between fires. Lower it.")
    if rule.starts_at and rule.ends_at and rule.instant(rule.starts_at, now) > rule.instant(rule.ends_at, now):
        faults.append("ends_at is before starts_at, so the job would never fire. Swap or correct them.")
    return faults

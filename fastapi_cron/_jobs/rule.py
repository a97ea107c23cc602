"""A schedule's timing and options, as plain data that can be stored and read by any node."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import Field, InstanceOf, TypeAdapter
from pydantic_core import from_json, to_json

from fastapi_cron._jobs import options
from fastapi_cron._util.clock import SECOND, to_datetime, to_instant
from fastapi_cron.schedules import (
    Interval,
    Schedule,
    ScheduleError,
    describe_duration,
    describe_schedule,
    parse_instant,
    parse_schedule,
    parse_when,
    parse_zone,
)
from fastapi_cron.schedules.calendars import Calendar, Calendars, OnHoliday, Shifted
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.schedules.parser import choose_zone, parse_accepted_schedule
from fastapi_cron.schedules.recurrence import FloatingRecurrence, Recurrence
from fastapi_cron.schedules.wall import WallSchedule

Kind = Literal["cron", "interval", "timeout"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_MASK = "(needs a newer release) "
_ON_HOLIDAY = {
    "skip": "skipped",
    "before": "moved to the working day before",
    "after": "moved to the working day after",
}


class _Caching:
    """Gives a class with slots the `__dict__` that `cached_property` needs."""


@dataclass(slots=True)  # With this many fields, a dict that held them would take 1.5 kB for each rule.
class Rule(_Caching):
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
    calendar: str | None = None
    on_holiday: OnHoliday = "skip"
    holidays: Annotated[InstanceOf[Calendar] | None, Field(exclude=True)] = field(default=None, compare=False)
    """The calendar of that name, if this node has it."""
    start: int | None = field(default=None, compare=False)
    """The instant from which a recurrence rule without `DTSTART` counts. See `registered`."""
    chosen_by: tuple[int, str] | None = field(default=None, compare=False)
    """Under `overlap="allow"`, the end and the id of the latest run that called `ctx.reschedule`.

    It is kept here because the stored cursor cannot gain a field.
    """
    text: str | None = None
    """Only in the stored form: the schedule's text, if `expression` has been replaced for release 0.1.0."""

    @cached_property
    def series(self) -> Schedule | None:
        """What the text means by itself, without a start or a calendar. A timeout has no series."""
        return None if self.kind == "timeout" else parse_accepted_schedule(self.expression, self.timezone)

    @cached_property
    def schedule(self) -> Schedule | None:
        """The series of fires. Those that a calendar moves are in their new places, but those that it skips remain."""
        if not self.guarded:
            return self.series
        schedule = self._started
        if self.holidays and self.on_holiday != "skip" and isinstance(schedule, WallSchedule):
            return Shifted(schedule, self.holidays, self.on_holiday)
        return schedule

    @property
    def _started(self) -> Schedule | None:
        series = self.series
        if isinstance(series, FloatingRecurrence) and (self.start is not None or not series.needs_start):
            return series.starting(self.start or 0, exact=self.start is not None and bool(self.starts_at))
        return series

    @cached_property
    def guarded(self) -> bool:
        """Whether it has a recurrence rule or a calendar, so that release 0.1.0 must not fire it."""
        return self.calendar is not None or type(self.series) in (Recurrence, FloatingRecurrence)

    @property
    def lacks_calendar(self) -> bool:
        """Whether it names a calendar that this node does not have."""
        return self.calendar is not None and self.holidays is None

    @property
    def counts_fires(self) -> bool:
        """Whether it has a `COUNT` that begins at its registration."""
        return isinstance(self.series, FloatingRecurrence) and bool(self.series.rule.limit) and not self.starts_at

    @property
    def stored_target(self) -> str:
        """`target` as it is stored. Release 0.1.0 fires nothing whose target it lacks, so a guarded one is masked."""
        return f"{_MASK}{self.calendar or ''}\t{self.target}" if self.guarded else self.target

    @property
    def description(self) -> str:
        """The schedule in words."""
        if (schedule := self._started) is None:
            delay = self.expression.removeprefix("in ")
            return f"Once: {delay}" if delay == self.expression else f"Once, after {delay}"
        holidays = f'; {_ON_HOLIDAY[self.on_holiday]} on holidays of "{self.calendar}"' if self.calendar else ""
        return describe_schedule(schedule) + holidays

    @cached_property
    def zone(self) -> ZoneInfo:
        """The schedule's time zone."""
        return parse_zone(self.timezone)

    @cached_property
    def json(self) -> str:
        """The stored form, on one line.

        Release 0.1.0 overwrites or deletes a schedule that it cannot read, so `expression` is always text that it can.
        """
        stored = self
        readable = self.series.expression if self.series else self.expression
        if self.guarded and not isinstance(self.series, Interval):
            readable = "* * * * * *"  # If that release starts the schedule, this one then finds the true next fire.
        if self.guarded or readable.lower() != self.expression.lower():
            stored = copy(self)
            stored.expression = readable
            stored.text = self.expression
            stored.target = self.stored_target
        return _RULE.dump_json(stored, exclude_defaults=True).decode()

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
        if isinstance(schedule, Interval):
            return schedule.expression, start
        return schedule, start, self.on_holiday != "skip" and (self.calendar, self.on_holiday)

    def registered(self, now: int, previous: "Rule | None" = None) -> "Rule":
        """This rule with its `start`, if it needs one. It keeps the `previous` rule's rhythm and `chosen_by`."""
        if previous and previous.chosen_by and previous.chosen_by != self.chosen_by:
            return self.with_chosen_by(previous.chosen_by).registered(now, previous)
        series = self.series
        if not (self.guarded and isinstance(series, FloatingRecurrence) and (self.starts_at or series.needs_start)):
            return self
        if previous and previous.start is not None and self._rhythm() == previous._rhythm():
            return replace(self, start=previous.start)
        return replace(self, start=self.instant(self.starts_at, now) if self.starts_at else now)

    def with_chosen_by(self, chosen_by: tuple[int, str]) -> "Rule":
        """This rule with another `chosen_by`. Its stored form keeps any fields of a later release."""
        rule = copy(self)
        rule.chosen_by = chosen_by
        rule.json = to_json({**from_json(self.json), "chosen_by": chosen_by}).decode()
        return rule

    def _rhythm(self) -> object:
        """What must stay the same for a changed recurrence rule to go on counting from the same start."""
        rule = self.series.rule if isinstance(self.series, FloatingRecurrence) else None
        periods = (rule.freq, rule.interval) if rule and not rule.limit else rule
        return periods, self.starts_at and (self.starts_at, self.timezone)

    def instant(self, text: str, origin: int) -> int:
        """The instant that `text`, such as "in 5 minutes", meant when the schedule was registered at `origin`."""
        return _instant(text, origin, self.timezone)


_RULE = TypeAdapter(Rule)


@lru_cache(maxsize=1024)
def _instant(text: str, origin: int, zone: str) -> int:
    return to_instant(parse_instant(text, now=to_datetime(origin), timezone=zone))


@lru_cache(maxsize=64)
def load_rule(text: str, calendars: Calendars) -> Rule:
    """Read a stored rule, or raise `ValueError`."""
    rule = _RULE.validate_json(text)
    if rule.text is not None:
        rule.expression = rule.text
        rule.text = None
        rule.target = unmask(rule.target)[0]
        rule.holidays = calendars.get(rule.calendar) if rule.calendar else None
    rule.json = text  # Keeping the text preserves any fields of a later release when the rule is written back.
    if not rule.series:
        parse_instant(rule.expression, timezone=rule.zone)
    return rule


def unmask(stored_target: str) -> tuple[str, str]:
    """The job and the calendar in a rule's `stored_target`. The calendar's name is empty if there is none."""
    calendar, tab, target = stored_target.removeprefix(_MASK).partition("\t")
    return (target, calendar) if tab and stored_target.startswith(_MASK) else (stored_target, "")


def write_added_expression(kind: Kind, when: Any) -> str:
    """`write_expression` for an `add_` call, where a timeout takes a duration or an instant in the same argument."""
    return write_expression(kind, when, at=kind == "timeout" and isinstance(parse_when(when), datetime))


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
    if kind == "cron" and (zone := choose_zone(expression, own.get("timezone"))):
        merged["timezone"] = zone.key
    rule = Rule(kind, expression, **{name: merged[name] for name in merged.keys() & Rule.__annotations__})
    if not isinstance(rule.series, Interval):
        rule.immediately = rule.after_finish = False
    if rule.calendar and rule.series:
        rule.holidays = merged["calendars"].require(rule.calendar)
    rule.calendar = rule.holidays.name if rule.holidays else None
    if not (rule.calendar and rule.series) or isinstance(rule.series, Interval):
        rule.on_holiday = "skip"
    if "jitter" not in own and rule.jitter and rule.series:
        rule.jitter = min(rule.jitter, rule.series.shortest_gap - 1)
    if merged.get("coordinator") is not None and rule.distributed and rule.series and not rule.added:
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
    if own.get("calendar") and not rule.calendar:
        faults.append("calendar applies only to schedules that repeat. Remove it.")
    elif own.get("on_holiday", rule.on_holiday) != rule.on_holiday:
        if rule.calendar:
            faults.append(
                'an interval can only skip holidays. To move fires, use a time of day: "every 3 days at 9am".'
            )
        else:
            faults.append("on_holiday needs a calendar. Add calendar=, or remove it.")
    if rule.after_finish and (own.get("overlap", "skip") != "skip" or own.get("missed") == "all"):
        faults.append('after_finish waits for each run, so it cannot go with overlap= or missed="all". Remove one.')
    if rule.jitter and rule.schedule and rule.jitter >= (gap := rule.schedule.shortest_gap):
        faults.append(f"jitter must be shorter than the {describe_duration(gap)} between fires. Lower it.")
    if rule.starts_at and rule.ends_at and rule.instant(rule.starts_at, now) > rule.instant(rule.ends_at, now):
        faults.append("ends_at is before starts_at, so the job would never fire. Swap or correct them.")
    return faults

"""What a schedule does at an instant: pure functions from a rule and a cursor to the next cursor."""

import inspect
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

from fastapi_cron._engine.runs.retention import KEEP_LEFTOVERS
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import NEVER, SECOND, to_datetime
from fastapi_cron._util.text import describe_error
from fastapi_cron.events import Event
from fastapi_cron.schedules import Interval
from fastapi_cron.schedules.milliseconds import end_of_day

MAX_WAITING = 1000
LOOKAHEAD = 10_000
"""How many excluded fires in a row are searched for one that is not."""
LEAST_GRACE = 25
"""No timer is more punctual than this."""
_OVERLAP = {
    "skip": 'skipped, as the previous run has not finished. Set overlap="queue" or "allow" to run such fires',
    "queue": 'skipped, as the previous run has not finished and a fire is waiting. Set overlap="allow" to run both',
}

Halt = Literal["", "stopped", "disabled", "removed"]
Exclude = Callable[[datetime], bool] | None


class Cursor(NamedTuple):
    """How far a schedule has got. It is stored as a list: never add a field, as earlier releases would start afresh."""

    origin: int
    """When it was registered. Relative text in the rule counts from here."""
    due: int
    """The next fire."""
    last: int = 0
    """The last fire. It only moves forward."""
    runs: int = 0
    """Counted only under `max_executions`."""
    waiting: tuple[int, ...] = ()
    """Fires that will run in turn, once the current run has ended."""
    look: int = NEVER
    """When to check whether a waiting fire can start, or whether a timeout that has fired can be deleted."""
    moved: bool = False
    """Whether `due` was chosen by the job, with `ctx.reschedule`."""
    halt: Halt = ""

    @property
    def spent(self) -> bool:
        """Whether no fire is left."""
        return self.due == NEVER and not self.waiting


class Note(NamedTuple):
    """Something to report about a fire."""

    event: Event
    fire: int
    reason: str
    fires: int | None = None
    error: Exception | None = None


class Decision(NamedTuple):
    """The next cursor, and the fire to run if there is one. An `exclusive` run must not overlap another."""

    cursor: Cursor
    fire: int | None
    exclusive: bool
    notes: tuple[Note, ...]


def begin(rule: Rule, now: int, last: int = 0, *, from_epoch: bool = False) -> Cursor:
    """The cursor of a new schedule. No fire from before `now` is run."""
    schedule = rule.schedule
    floor = max(now + rule.initial_delay, last)
    start = rule.instant(rule.starts_at, now) if rule.starts_at else None
    if schedule is None:
        due = rule.instant(rule.expression, now + rule.initial_delay)
        # A declared instant that is already past is reported as missed. An added one runs, like an overdue task.
        due = max(due, start or 0, floor if rule.added or due >= now - _grace(rule) else 0)
    elif not isinstance(schedule, Interval):
        due = schedule.following(max(floor, (start or 0) - 1))
    elif start is not None and start > floor and not from_epoch:
        due = start
    elif rule.immediately:
        due = max(floor, last + 1)
    else:
        anchor = 0 if from_epoch else floor if start is None else start
        due = schedule.following(schedule.latest(anchor, max(floor, (start or 0) - 1)) or anchor)
    return Cursor(now, due if due <= _end(rule, now) else NEVER, last)


def redefine(old: Rule, cursor: Cursor, new: Rule, now: int) -> Cursor:
    """The cursor after a schedule's rule changes. Its phase survives unless the fires themselves change."""
    # The stored cursor of a schedule that was local has never moved, and must not be caught up from.
    if old.timing(cursor.origin) != new.timing(cursor.origin) or (new.distributed and not old.distributed):
        return begin(new, now, cursor.last)._replace(halt=cursor.halt)
    if (old.max_executions, old.ends_at) == (new.max_executions, new.ends_at):
        return cursor
    runs = cursor.runs if old.max_executions == new.max_executions else 0
    due = begin(new, now, cursor.last).due if cursor.due == NEVER and new.schedule else cursor.due
    ended = due > _end(new, now) or runs == new.max_executions
    return cursor._replace(origin=now, due=NEVER if ended else due, runs=runs)


def start_over(rule: Rule, cursor: Cursor, now: int) -> Cursor:
    """The cursor of a schedule whose position can no longer be trusted. It keeps a stop, and its count of runs."""
    is_over = cursor.spent and (not rule.schedule or cursor.runs == rule.max_executions)
    fresh = begin(rule, now, min(cursor.last, now))
    return fresh._replace(due=NEVER if is_over else fresh.due, runs=cursor.runs, halt=cursor.halt)


def stop(rule: Rule, cursor: Cursor, halt: Halt) -> Cursor:
    """The cursor of a schedule that is stopped or removed. Only a timeout keeps a fire that was waiting."""
    return cursor._replace(halt=halt, waiting=() if rule.schedule else cursor.waiting)


def dropped(before: Cursor, after: Cursor | None) -> Note | None:
    """The note for the waiting fires that a stop, a removal or a change has dropped, if there were any."""
    if not before.waiting or (after and after.waiting):
        return None
    count = len(before.waiting)
    halt = after.halt if after else "removed"
    fires = "1 waiting fire was" if count == 1 else f"{count:,} waiting fires were"
    reason = f"{fires} dropped, as the schedule was {halt or 'changed'}"
    return Note(Event.EXECUTION_SKIPPED, before.waiting[0], reason, count)


def resume(rule: Rule, cursor: Cursor, now: int) -> Cursor:
    """The cursor of a stopped schedule that is started. Fires that passed meanwhile are skipped, but a timeout runs."""
    due = cursor.due
    if due <= now and rule.lacks_calendar and rule.on_holiday != "skip":
        due = now + 1  # The node that fires it finds the true next fire. See `_realigned`.
    elif due <= now:
        due = _after(rule, cursor, next(_backwards(rule, due, now))) if rule.schedule else now
    return cursor._replace(due=due, halt="")


def reboot(rule: Rule, cursor: Cursor, now: int, disabled: bool) -> Cursor:
    """The cursor when a node starts. `disabled` in the code applies again, but an operator's stop stays."""
    cursor = _realigned(rule, cursor)
    if cursor.halt == "stopped" or not (disabled or cursor.halt):
        return cursor
    return cursor._replace(halt="disabled") if disabled else resume(rule, cursor, now)


def move(rule: Rule, cursor: Cursor, due: int, *, chosen: bool) -> Cursor:
    """The cursor when a run's end sets the next fire. A schedule that is over stays over."""
    due = max(due, cursor.last + 1)
    if cursor.runs == rule.max_executions:
        return cursor
    due = due if due <= _end(rule, cursor.origin) else NEVER
    return cursor._replace(due=due, moved=chosen, look=cursor.look if cursor.waiting else NEVER)


def next_look(name: str, rule: Rule, cursor: Cursor, use_jitter: bool) -> int:
    """When a schedule next needs a decision."""
    if cursor.halt:
        return NEVER
    due = cursor.due + jitter(name, rule, cursor.due) if rule.jitter and use_jitter else cursor.due
    return min(due, cursor.look)


def jitter(name: str, rule: Rule, fire: int) -> int:
    """A fire's extra delay. Every node must compute the same delay, or the shortest would always win."""
    return zlib.crc32(f"{fire}{name}".encode()) * 2654435761 % 2**32 * rule.jitter >> 32


def upcoming(rule: Rule, cursor: Cursor, now: int, exclude: Exclude) -> Iterator[int]:
    """The fires after `now`, as far as the schedule's limits allow."""
    cursor = _realigned(rule, cursor)
    due = cursor.due if cursor.due > now or not rule.schedule else resume(rule, cursor, now).due
    if cursor.halt or rule.lacks_calendar:
        return iter(())
    left = (rule.max_executions or NEVER) - cursor.runs - len(cursor.waiting)
    return islice(_wanted(rule, due, _end(rule, cursor.origin), exclude), max(left, 0))


def between(rule: Rule, cursor: Cursor, start: int, end: int, exclude: Exclude) -> Iterator[int]:
    """The fires of a repeating schedule from `start` to `end`, including any from before it was registered."""
    schedule = rule.schedule
    assert schedule
    if rule.starts_at:
        start = max(start, rule.instant(rule.starts_at, cursor.origin))
    if isinstance(schedule, Interval):
        phase = cursor.due if cursor.due < NEVER and not cursor.moved else cursor.last or cursor.origin
        first = start + (phase - start) % schedule.period
    else:
        first = schedule.following(start - 1)
    return _wanted(rule, first, min(end, _end(rule, cursor.origin)), exclude)


def _wanted(rule: Rule, fire: int, end: int, exclude: Exclude) -> Iterator[int]:
    """The fires from `fire` to `end`, without those that are excluded or on a holiday."""
    passed_over = 0
    while fire <= end and fire < NEVER and passed_over < LOOKAHEAD:
        if note := _excluded(rule, fire, exclude):
            passed_over = LOOKAHEAD if note.error else passed_over + 1
            fire = _last_skipped(rule, fire)
        else:
            passed_over = 0
            yield fire
        fire = rule.schedule.following(fire) if rule.schedule else NEVER


def decide(rule: Rule, cursor: Cursor, now: int, delay: int, busy: bool, exclude: Exclude) -> Decision:
    """Decide what to do at `now`. `delay` is the fire's jitter. `busy` says that an earlier run is unfinished."""
    notes: list[Note] = []
    if rule.guarded:
        cursor = _realigned(rule, cursor)
    due = cursor.due
    last = cursor.last
    waiting = cursor.waiting
    start = None
    exclusive = True
    if due + delay <= now and busy and rule.after_finish:
        return Decision(cursor._replace(due=_after(rule, cursor, now)), None, True, ())
    if due + delay <= now:
        late = now - delay - due > _grace(rule)
        last, fresh = _catch_up(rule, cursor, now - delay, exclude, notes) if late else (due, [due])
        due = _after(rule, cursor, last)
        if not late and (note := _excluded(rule, last, exclude)):
            notes.append(note)
            due = _after(rule, cursor, _last_skipped(rule, last))
        elif rule.missed == "all" and (late or waiting):
            waiting = (*waiting, *fresh)
            if len(waiting) > MAX_WAITING:
                notes.append(Note(Event.EXECUTION_SKIPPED, waiting[0], f"{MAX_WAITING:,} later fires are waiting"))
                waiting = waiting[-MAX_WAITING:]
        elif fresh and (rule.overlap == "allow" or not (busy or waiting)):
            start = fresh[0]
            exclusive = rule.overlap != "allow"
        elif (
            fresh
            and len(waiting) < (1 if busy else 2)
            and (rule.overlap == "queue" or cursor.moved or not rule.schedule)
        ):
            waiting = (*waiting, fresh[0])
        elif fresh:
            notes.append(Note(Event.EXECUTION_OVERLAP, fresh[0], _OVERLAP[rule.overlap]))
    if start is None and waiting and not busy:
        start, waiting = waiting[0], waiting[1:]
    runs = cursor.runs + 1 if start is not None and rule.max_executions else cursor.runs
    if start is not None and runs == rule.max_executions:
        due = NEVER
        waiting = ()
        notes.append(Note(Event.EXECUTION_MAX_REACHED, start, f"this is the last of its {runs} runs"))
    look = NEVER
    if waiting:
        look = now + SECOND
    elif due == NEVER and rule.added and not rule.schedule:
        look = now + KEEP_LEFTOVERS
    moved = cursor.moved and due == cursor.due
    return Decision(Cursor(cursor.origin, due, last, runs, waiting, look, moved), start, exclusive, tuple(notes))


def _realigned(rule: Rule, cursor: Cursor) -> Cursor:
    """The cursor with a next fire that the schedule really has.

    The stored one may be no fire: the calendar has changed, or a node that cannot work out the fires has started it.
    """
    schedule = rule.schedule
    due = cursor.due
    if not rule.guarded or not schedule or isinstance(schedule, Interval) or rule.lacks_calendar:
        return cursor
    if cursor.moved or due == NEVER or (true := schedule.following(due - 1)) == due:
        return cursor
    # The fire has moved earlier if its day has become a holiday under "before", or has stopped being one under "after".
    if rule.on_holiday == ("before" if _holiday(rule, due) else "after"):
        floor = max(cursor.last, begin(rule, cursor.origin).due - 1)
        earlier = schedule.latest(floor, due)
        if earlier and to_datetime(earlier, rule.zone).time() == to_datetime(due, rule.zone).time():
            true = earlier
    return cursor._replace(due=true if true <= _end(rule, cursor.origin) else NEVER)


def _catch_up(rule: Rule, cursor: Cursor, now: int, exclude: Exclude, notes: list[Note]) -> tuple[int, list[int]]:
    """Apply `missed`. Returns the last fire dealt with, and those to run."""
    end = _end(rule, cursor.origin)
    cutoff = min(now - _grace(rule) - 1, end)
    count = 1 + (rule.schedule.count(cursor.due, cutoff) if rule.schedule else 0)
    out_of_force = now > end + _grace(rule) or cursor.due < cursor.origin
    missed = "skip" if out_of_force else rule.missed
    # "once" looks as far as the present, so that a late fire and a punctual one do not both run.
    until = min(now, end) if missed == "once" else cutoff
    wanted = {"once": 1, "skip": 0, "all": MAX_WAITING}[missed]
    fires = islice(_backwards(rule, cursor.due, until), LOOKAHEAD)
    fresh = list(islice((fire for fire in fires if not _excluded(rule, fire, exclude)), wanted))[::-1]
    action = (
        "none is run" if not fresh else "the latest runs now" if missed == "once" else f"{len(fresh):,} run in turn"
    )
    reason = f"{count:,} {'fire was' if count == 1 else 'fires were'} missed; {action}"
    notes.append(Note(Event.EXECUTION_MISSED, cursor.due, reason, count))
    return next(_backwards(rule, cursor.due, until)), fresh


def _backwards(rule: Rule, first: int, until: int) -> Iterator[int]:
    """The fires from `first` to `until`, latest first. `first` is always among them."""
    while rule.schedule and (fire := rule.schedule.latest(first, until)) is not None:
        yield fire
        until = fire - 1
    yield first


def _after(rule: Rule, cursor: Cursor, fire: int) -> int:
    due = rule.schedule.following(fire) if rule.schedule else NEVER
    return due if due <= _end(rule, cursor.origin) else NEVER


def _end(rule: Rule, origin: int) -> int:
    return rule.instant(rule.ends_at, origin) if rule.ends_at else NEVER


def _grace(rule: Rule) -> int:
    return max(rule.grace, LEAST_GRACE)


def _holiday(rule: Rule, fire: int) -> Note | None:
    if rule.holidays is None:
        return None
    day = to_datetime(fire, rule.zone).date()
    try:
        if day in rule.holidays.dates:
            return Note(Event.EXECUTION_SKIPPED, fire, f"skipped, as {day} is in the calendar {rule.calendar!r}")
    except Exception as error:
        reason = f"skipped, as the calendar {rule.calendar!r} raised {describe_error(error)}"
        return Note(Event.EXECUTION_SKIPPED, fire, reason, error=error)
    return None


def _last_skipped(rule: Rule, fire: int) -> int:
    """The last fire that is skipped together with this one. A holiday's fires are all skipped at once."""
    if not (rule.schedule and _holiday(rule, fire)):
        return fire
    return rule.schedule.latest(fire, end_of_day(fire, rule.zone)) or fire


def _excluded(rule: Rule, fire: int, exclude: Exclude) -> Note | None:
    if rule.holidays and (note := _holiday(rule, fire)):
        return note
    try:
        if inspect.isawaitable(answer := exclude and exclude(to_datetime(fire, rule.zone))):
            raise TypeError("it gave an awaitable, not a bool")
        if answer:
            return Note(Event.EXECUTION_SKIPPED, fire, "skipped, as it is excluded")
    except Exception as error:
        return Note(Event.EXECUTION_SKIPPED, fire, f"skipped, as exclude raised {describe_error(error)}", error=error)
    return None

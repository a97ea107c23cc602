"""The module's options: from arguments, then the environment, then the defaults."""

import os
import re
import sys
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from types import ModuleType
from typing import Any, TypedDict

from fastapi import params
from pydantic import ByteSize, TypeAdapter, ValidationError
from starlette.types import Lifespan

from fastapi_cron._injection.plan import Need, read_marker
from fastapi_cron._jobs import options
from fastapi_cron._jobs.options import (
    ScheduledJobOptions,
    check_options,
    expected,
    optional,
    unknown_options,
)
from fastapi_cron._jobs.spec import ScheduleSpec
from fastapi_cron._util.clock import SECOND
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import check_name, split_queues, suggest, unquote
from fastapi_cron._util.variables import PREFIX, read_variables
from fastapi_cron.coordinators import RunCoordinator
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.dsn import StoreURL, unwrap_url
from fastapi_cron.stores.urls import SCHEMES

DEFAULT_CONCURRENCY = 10


class ModuleOptions(TypedDict, total=False):
    """The keyword options of `ScheduleModule`."""

    services: Iterable[type | Callable[..., Any] | ModuleType | str | object]
    lifespan: Lifespan[Any] | None
    store: StoreURL | Store | params.Depends | None
    namespace: str
    coordinator: RunCoordinator | params.Depends | None
    timezone: str | tzinfo
    schedules: Iterable[ScheduleSpec | Mapping[str, Any]]
    calendars: Mapping[str, Container[date]] | None
    defaults: ScheduledJobOptions | None
    dependencies: Iterable[Any]
    propagate: Iterable[ContextVar[Any]]
    cron_jobs: bool
    intervals: bool
    timeouts: bool
    work: bool
    queues: Iterable[str] | None
    concurrency: int | Mapping[str, int]
    processes: int
    max_runs_per_process: int | None
    max_process_memory: int | str | None
    child_lifespan: Lifespan[Any] | None
    lease: Duration
    poll_interval: Duration | None
    shutdown_timeout: Duration


LISTS = ("services", "schedules", "dependencies", "propagate", "queues")
"""The options that take a list."""


def _usable_cpus() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 4)


class Workplace:
    """Base class for the settings of a node and for its description in the fleet, which both list its queues."""

    __slots__ = ()
    work: bool
    queues: Collection[str] | None

    def works_on(self, queue: str) -> bool:
        """Whether the node takes this queue's runs from the store."""
        return self.work and (self.queues is None or queue in self.queues)


@dataclass(frozen=True)
class Settings(Workplace):
    """The module's options, after they have been checked. Durations are in milliseconds."""

    services: Sequence[object] = ()
    lifespan: Lifespan[Any] | None = None
    store: str | Store | params.Depends | None = None
    namespace: str = "default"
    namespace_named: bool = False
    """Whether the user chose the namespace, in code or in the environment."""
    coordinator: RunCoordinator | params.Depends | None = None
    timezone: str = "UTC"
    schedules: Sequence[ScheduleSpec | Mapping[str, Any]] = ()
    calendars: Mapping[str, Container[date]] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    dependencies: Sequence[Need] = ()
    propagate: Sequence[ContextVar[Any]] = ()
    cron_jobs: bool = True
    intervals: bool = True
    timeouts: bool = True
    work: bool = True
    queues: frozenset[str] | None = None
    concurrency: int | Mapping[str, int] = DEFAULT_CONCURRENCY
    processes: int = field(default_factory=_usable_cpus)
    max_runs_per_process: int | None = None
    max_process_memory: int | None = None
    child_lifespan: Lifespan[Any] | None = None
    lease: int = 10 * SECOND
    poll_interval: int | None = None
    shutdown_timeout: int = 8 * SECOND

    def fires(self, kind: str) -> bool:
        """Whether this node fires schedules of this kind."""
        return {"cron": self.cron_jobs, "interval": self.intervals, "timeout": self.timeouts}[kind]

    def slots(self, queue: str) -> int:
        """How many of this queue's enqueued runs the node executes at once."""
        limits = self.concurrency
        return limits if isinstance(limits, int) else limits.get(queue, DEFAULT_CONCURRENCY)


def listed(value: object) -> object:
    """A collection or a single item as a tuple, which can be read again at every startup. Text is left as it is."""
    if value is None or isinstance(value, str):
        return value
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, Mapping | ScheduleSpec) else (value,)


def read_settings(given: Mapping[str, Any], faults: list[str]) -> Settings:
    """Check the options. An invalid option gets its default value, and adds a sentence to `faults`."""
    checked = check_options(given, faults, _CHECKS)
    checked |= _read_environment(given, faults)
    if "defaults" in checked:
        problems: list[str] = []
        checked["defaults"] = check_options(checked["defaults"], problems)
        faults += [f"defaults: {problem}" for problem in problems]
    return Settings(**checked, namespace_named="namespace" in checked)


def _read_environment(given: Mapping[str, Any], faults: list[str]) -> dict[str, Any]:
    """The options that variables set and arguments do not. A mistake that would split the fleet is a fault."""
    checked = {}
    variables = read_variables()
    has_store = given.get("store") is not None or f"{PREFIX}STORE" in variables
    for variable, value in variables.items():
        name = variable.upper().removeprefix(PREFIX).lower()
        if given.get(name) is not None:
            continue
        text = unquote(value)
        if not text:
            if name in ("store", "namespace"):
                faults.append(f"{variable} is empty. Give it a value, or unset it to use the default {name}.")
        elif name in _FROM_TEXT and variable.startswith(PREFIX):
            try:
                _refuse_leftover_syntax(name, value)
                checked[name] = _CHECKS[name](_FROM_TEXT[name](text))
            except ValueError as error:
                faults.append(f"{variable}: {error}")
        elif name in _FROM_TEXT and variable.upper() not in variables:
            faults.append(f"{variable} is not read, as names are in upper case. Rename it to {variable.upper()}.")
        elif not has_store and re.match(rf"(?i)({'|'.join(['sqlite', *SCHEMES])})(\+\w+)?://", text):
            faults.append(f"{variable} holds a store's URL, but is not a setting. Rename it to {PREFIX}STORE.")
        else:
            # This is not a fault, because Kubernetes sets variables like these for a service named fastapi-cron.
            hint = suggest(variable, (PREFIX + known.upper() for known in _FROM_TEXT))
            logger.warning("%s is not a setting, and is ignored.%s", variable, hint)
    return checked


def _refuse_leftover_syntax(name: str, value: str) -> None:
    """Refuse what a shell or a dotenv loader would have removed. The value is not shown, as it may hold a password."""
    if re.search(r"\$\{\w+\}|\$\(\w+\)", value):
        raise ValueError("it refers to another variable, which was not expanded. Set that one, or write its value.")
    if re.search(r"\s#", value):
        raise ValueError("it ends in a comment. Move the comment to a line of its own.")
    if name == "namespace" and unquote(value) != value.strip():
        # Dropping them silently would move a running fleet away from the runs that it has stored.
        raise ValueError("its quotes would become part of the name. Remove them.")


def _items(value: Iterable[object]) -> tuple[object, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _queues(value: Iterable[object]) -> frozenset[str]:
    return frozenset(map(check_name, split_queues(value) if isinstance(value, str) else value))


def _store(value: object) -> object:
    if not isinstance(value := unwrap_url(value), str | Store | params.Depends):
        raise ValueError(
            f"expected a URL, a Store or Depends(factory), got {type(value).__name__}. "
            "Wrap a client in its store, as in RedisStore(client) or SQLStore(engine)."
        )
    return value


def _defaults(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise expected("a dict of job options", value)
    elsewhere = "{0} cannot be a default. Set it on each job's decorator."
    if sentences := unknown_options(value, options.ALL_OPTIONS - {"name", *options.KEY_OPTIONS}, elsewhere=elsewhere):
        raise ValueError(" ".join(sentences))
    return value


def _calendars(value: object) -> dict[str, Container[date]]:
    if not isinstance(value, Mapping) or hasattr(value, "years"):  # A calendar from `holidays` is a dict too.
        raise expected('a dict of named calendars, such as {"de": holidays.Germany()}', value)
    calendars = {options.calendar_name(name): _dates(name, dates) for name, dates in value.items()}
    if len({name.casefold() for name in calendars}) < len(value):
        raise ValueError("two names differ only in case or spacing. Rename one.")
    return calendars


def _dates(name: str, dates: object) -> Container[date]:
    """Check a calendar. Text and datetimes are never equal to a date, so they would match no day."""
    if isinstance(dates, str | type) or not isinstance(dates, Container):
        raise expected(f"a container of dates for {name!r}, such as a set or holidays.Germany()", dates)
    if not isinstance(dates, list | tuple | set | frozenset | dict) or all(map(_is_date, dates)):
        return dates
    converted = set()
    for each in dates:
        try:
            converted.add(each if _is_date(each) else date.fromisoformat(each.strip()))
        except (AttributeError, ValueError):
            raise expected(f'dates, or text such as "2027-12-25", in {name!r}', each) from None
    return converted


def _is_date(value: object) -> bool:
    return isinstance(value, date) and not isinstance(value, datetime)


def _dependency(value: object) -> Need:
    if (need := read_marker(value)) is None:
        raise expected("Depends(function)", value)
    return need


def _variables(values: Sequence[object]) -> Sequence[object]:
    names: dict[str, object] = {}
    for value in _items(values):
        if not isinstance(value, ContextVar):
            raise expected("ContextVar objects", value)
        if names.setdefault(value.name, value) is not value:
            raise ValueError(f"two variables are named {value.name!r}. Rename one.")
    return values


def _concurrency(value: object) -> int | dict[str, int]:
    check = options.whole(1)
    if isinstance(value, Mapping):
        return {check_name(queue): check(limit) for queue, limit in value.items()}
    return check(value)


def _memory(value: object) -> int:
    if sys.platform == "win32":
        raise ValueError("it is not available on Windows. Use max_runs_per_process.")
    if isinstance(value, str):
        value = re.sub(r"(?i)i$", "iB", value.strip())  # Kubernetes writes 512Mi.
    try:
        size = int(TypeAdapter(ByteSize).validate_python(value))
    except ValidationError:
        size = 0
    if size < 1_000_000:  # A number that small was meant as megabytes.
        raise expected('a size of 1 MB or more, such as "500MB"', value)
    return size


def _parsed(kind: type) -> Callable[[str], object]:
    """A function that converts text to `kind`. It returns other text unchanged, for the option's check to refuse."""

    def parse(text: str) -> object:
        try:
            return TypeAdapter(kind).validate_strings(text)
        except ValidationError:
            return text

    return parse


_CHECKS: dict[str, options.Check] = {
    "services": optional(_items, ()),
    "lifespan": optional(options.function),
    "store": optional(_store),
    "namespace": check_name,
    "coordinator": optional(options.coordinator),
    "timezone": options.zone,
    "schedules": optional(_items, ()),
    "calendars": optional(_calendars, {}),
    "defaults": optional(_defaults, {}),
    "dependencies": optional(lambda values: tuple(map(_dependency, _items(values))), ()),
    "propagate": optional(_variables, ()),
    "cron_jobs": options.flag,
    "intervals": options.flag,
    "timeouts": options.flag,
    "work": options.flag,
    "queues": optional(_queues),
    "concurrency": _concurrency,
    "processes": options.whole(1),
    "max_runs_per_process": optional(options.whole(1)),
    "max_process_memory": optional(_memory),
    "child_lifespan": optional(options.function),
    "lease": options.lease,
    "poll_interval": optional(options.positive),
    "shutdown_timeout": to_milliseconds,
}

_FROM_TEXT: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("store", "namespace", "timezone", "queues", "max_process_memory"), str),
    **dict.fromkeys(("cron_jobs", "intervals", "timeouts", "work"), _parsed(bool)),
    **dict.fromkeys(("concurrency", "processes", "max_runs_per_process"), _parsed(int)),
    **dict.fromkeys(("lease", "poll_interval", "shutdown_timeout"), _parsed(float)),
}

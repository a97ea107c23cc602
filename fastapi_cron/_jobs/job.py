"""A job: a named function, and the options that govern each of its runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from fastapi_cron._injection.code import Code
from fastapi_cron._jobs.arguments import Arguments
from fastapi_cron._jobs.options import Rate
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ArgumentError
from fastapi_cron.schedules import Duration


class TakenByWorkflows:
    """The base of `Flow`. A job that has a parameter of this class is a workflow."""


@dataclass(frozen=True)
class Policy:
    """Checked job options. Durations are in milliseconds."""

    background: bool = False
    time_limit: int | None = None
    retries: int = 0
    backoff: int | Callable[[int], Duration] | None = None
    retry_on: tuple[type[BaseException], ...] = (Exception,)
    at_most_once: bool = False
    queue: str = "default"
    priority: int = 0
    concurrency: int | None = None
    concurrency_key: str | None = None
    rate_limit: Rate | None = None
    rate_limit_key: str | None = None
    order_key: str | None = None
    fairness_key: str | None = None
    expires: int | None = None
    keep: int | None = None

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> "Policy":
        """The policy that the job options among `options` describe."""
        return cls(**{name: options[name] for name in options.keys() & cls.__annotations__})

    @cached_property
    def limited(self) -> bool:
        """Whether a run must be admitted before it starts, because of a limit or of fairness."""
        return bool(self.concurrency or self.rate_limit or self.fairness_key)

    @cached_property
    def keyed(self) -> bool:
        """Whether admission depends on a run's arguments."""
        return bool(self.concurrency_key or self.rate_limit_key or self.fairness_key)

    @property
    def grouped_by(self) -> str | None:
        """The parameter whose value is a run's `group` in the store."""
        return self.concurrency_key or self.fairness_key or self.rate_limit_key

    @cached_property
    def guarded(self) -> bool:
        """Whether it has an option that release 0.1.0 would ignore."""
        return bool(self.rate_limit_key or self.order_key or self.fairness_key or self.expires)


@dataclass(slots=True, eq=False)
class Job:
    """A registered job."""

    name: str
    code: Code
    policy: Policy
    arguments: Arguments
    lender: str = ""
    """The name of the task whose limits it shares, as a schedule stacked on that task."""
    scheduled: bool = False
    """Whether a schedule has the job's name, so that the runs of its fires are listed among the job's own."""
    workflow: bool = field(init=False)

    def __post_init__(self) -> None:
        self.workflow = any(_is_flow(need.dependency) for need in self.code.plan.needs)

    @property
    def ledger(self) -> str:
        """The name under which its limits are counted."""
        return self.lender or self.name

    def encode(self, kwargs: Mapping[str, Any], args: Sequence[object] = (), *, coerce: bool = False) -> str:
        """A call's arguments as JSON. Raises an `ArgumentError` that names the job."""
        try:
            return self.arguments.encode(self.arguments.bind(args, kwargs) if args else kwargs, coerce=coerce)
        except ArgumentError as error:
            raise ArgumentError(f"{printable(self.name)}: {error}") from None

    def encode_item(self, index: int, kwargs: object) -> str:
        """Like `encode`, for one dict in a list of calls."""
        if not isinstance(kwargs, Mapping):
            raise ArgumentError(f"Give a list of dicts of arguments: item {index} is a {type(kwargs).__name__}.")
        try:
            return self.encode(kwargs)
        except ArgumentError as error:
            raise ArgumentError(f"Item {index}: {error}") from None

    def key_value(self, args: str, parameter: str | None) -> str:
        """A short hash of the argument that a key option names, or nothing if the job does not have that option."""
        return self.arguments.fingerprint(args, parameter) if parameter else ""


@dataclass(slots=True, eq=False)
class ScheduleDefinition:
    """A schedule as this node's code or settings define it: its rule, and the code that goes with it."""

    name: str
    job: Job
    rule: Rule
    exclude: Callable[[datetime], bool] | None = None
    coordinator: Any = None

    @property
    def local(self) -> bool:
        """Whether its fires come from this process's timer, not from the store."""
        return not self.rule.distributed or self.coordinator is not None


def _is_flow(dependency: object) -> bool:
    return isinstance(dependency, type) and issubclass(dependency, TakenByWorkflows)


def default_name(function: object) -> str:
    """`Class.method` or `function`, wherever it was defined."""
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]

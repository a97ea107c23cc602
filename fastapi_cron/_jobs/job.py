"""A job: a named function, and the options that govern each of its runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastapi_cron._injection.code import Code
from fastapi_cron._jobs.arguments import Arguments
from fastapi_cron._jobs.options import Rate
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ArgumentError
from fastapi_cron.schedules import Duration


@dataclass(frozen=True, slots=True)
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
    keep: int | None = None

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> "Policy":
        """The policy that the job options among `options` describe."""
        return cls(**{name: options[name] for name in options.keys() & cls.__annotations__})

    @property
    def limited(self) -> bool:
        """Whether a run must be admitted by the fleet before it starts."""
        return self.concurrency is not None or self.rate_limit is not None


@dataclass(slots=True, eq=False)
class Job:
    """A registered job."""

    name: str
    code: Code
    policy: Policy
    arguments: Arguments
    lender: str = ""
    """The name of the task whose limits it shares, as a schedule stacked on that task."""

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

    def group(self, args: str) -> str:
        """What a run with these arguments shares its concurrency limit with."""
        key = self.policy.concurrency_key
        return self.arguments.fingerprint(args, key) if key else ""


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


def default_name(function: object) -> str:
    """`Class.method` or `function`, wherever it was defined."""
    return str(getattr(function, "__qualname__", type(function).__name__)).rpartition("<locals>.")[2]

"""A job's function, and how a run obtains the instance to call it on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastapi_cron._injection.plan import Plan


@dataclass(slots=True, eq=False)
class Code:
    """A job's function or method, with the plan for its parameters."""

    function: Callable[..., Any]
    """The callable. If there is a `provider`, it is the unbound method."""
    plan: Plan
    owner: type | None = None
    """The class that `function` was found on."""
    attribute: str = ""
    provider: Callable[..., Any] | None = None
    """The dependency that gives each run its instance of `owner`."""
    bare: bool = field(init=False)
    """Whether the job has no dependencies of its own, and so can be called without resolving any."""

    def __post_init__(self) -> None:
        self.bare = self.provider is None and self.plan.only_context

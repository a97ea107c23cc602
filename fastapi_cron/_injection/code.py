"""The code behind a job, and how a run gets hold of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastapi_cron._injection.plan import Plan


@dataclass(slots=True, eq=False)
class Code:
    """The code behind a job."""

    function: Callable[..., Any]
    """What is called; or, if there is a `provider`, the unbound method."""
    plan: Plan
    owner: type | None = None
    """The class that `function` was found on."""
    attribute: str = ""
    provider: Callable[..., Any] | None = None
    """The dependency that gives each run its instance of `owner`."""
    bare: bool = field(init=False)
    """Calling it resolves no dependency, so it needs no scope unless the module has `dependencies`."""

    def __post_init__(self) -> None:
        self.bare = self.provider is None and self.plan.only_context

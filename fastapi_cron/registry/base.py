"""What the registry and its handles have in common."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, ClassVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from fastapi_cron._engine.node import Node
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.events import Listener


class Bound:
    """The base of the objects that act through a node."""

    _owner: Node

    @property
    def _node(self) -> Node:
        """The node, after checking that its store can be used from here."""
        self._owner.store.check()
        return self._owner


class Listening(Bound):
    """Gives access to the node's clock, and to its events: those of one job, or all."""

    _hears: str | None = None

    def now(self) -> datetime:
        """The present, on the store's clock."""
        return to_datetime(self._owner.env.clock.now())

    def on(self, event: str, listener: Listener) -> Callable[[], None]:
        """Call `listener`, which may be async, for each such event. Returns a function that removes it."""
        return self._owner.env.events.on(event, listener, self._hears)

    def once(self, event: str, listener: Listener) -> Callable[[], None]:
        """Like `on`, for the next such event only."""
        return self._owner.env.events.on(event, listener, self._hears, once=True)

    def off(self, event: str, listener: Listener) -> None:
        """Remove a listener."""
        self._owner.env.events.off(event, listener, self._hears)


class Returnable:
    """The base of the handles that a route may return. The response has the fields of `_shown`, a `TypedDict`."""

    _shown: ClassVar[type]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """FastAPI encodes the result of a route that has no annotation through this."""
        for name in self._shown.__annotations__:
            value = getattr(self, name)
            yield name, value() if callable(value) else value

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        """Lets a route, or a field of its response model, be annotated with the class."""

        def as_dict(value: object) -> object:
            return dict(value) if isinstance(value, Returnable) else value

        return core_schema.no_info_before_validator_function(as_dict, handler.generate_schema(cls._shown))

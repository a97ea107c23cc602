"""One instance of a class per node, for routes as well as jobs."""

from functools import wraps
from inspect import Parameter, Signature
from typing import Any, TypeVar

from fastapi import params
from starlette.requests import HTTPConnection

from fastapi_cron._injection.plan import SINGLETON
from fastapi_cron._injection.resolver import injector_for
from fastapi_cron.errors import ConfigurationError

C = TypeVar("C", bound=type)

INSTANCE = "fastapi_cron_instance"


def singleton(cls: C) -> C:
    """Build this class once per node, at startup, and give that instance to routes and jobs.

    Its dependencies are torn down at shutdown. If it is a context manager, it is entered and left too.
    """
    if not isinstance(cls, type):
        raise ConfigurationError(f'@singleton goes on a class. For {cls!r}, use Depends(..., scope="lifespan").')
    create: Any = cls.__new__

    # FastAPI builds a dependency by calling the class with the arguments in its signature. So the class gets a
    # signature that asks for the node's instance. Given that argument, `__new__` returns the instance and `__init__`
    # does nothing. Any other call builds an ordinary instance.
    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        if INSTANCE in kwargs:
            return kwargs[INSTANCE]
        return create(kind) if create is object.__new__ else create(kind, *args, **kwargs)

    for name, value in (("__new__", staticmethod(new)), ("__signature__", _RouteSignature()), (SINGLETON, True)):
        setattr(cls, name, value)
    return cls


class _RouteSignature:
    """The `__signature__` that FastAPI sees.

    It wraps `__init__` when it is first read, because subclasses and `@dataclass` define theirs after `@singleton`.
    """

    def __get__(self, instance: object, cls: Any) -> Signature | None:
        if instance is not None:
            return None
        initialize = cls.__init__
        if not hasattr(initialize, INSTANCE):

            @wraps(initialize)
            def initialize_once(self: object, *args: Any, **kwargs: Any) -> None:
                if INSTANCE not in kwargs:
                    initialize(self, *args, **kwargs)

            setattr(initialize_once, INSTANCE, True)
            cls.__init__ = initialize_once

        async def shared(connection: HTTPConnection) -> Any:
            return await injector_for(connection).share(cls, cls)

        return Signature([Parameter(INSTANCE, Parameter.KEYWORD_ONLY, default=params.Depends(shared))])

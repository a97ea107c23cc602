"""Finding the app and its module from `package.module:attribute`."""

import inspect
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.types import ASGIApp
from uvicorn.importer import ImportFromStringError, import_from_string

from fastapi_cron.cli.exits import CommandError, Exit, reporting
from fastapi_cron.module import ScheduleModule


@dataclass(frozen=True)
class Target:
    """What the command acts on."""

    module: ScheduleModule
    app: Starlette
    outermost: ASGIApp
    """What a server would run: `app`, or the middleware around it."""


def load(text: str, folder: Path, factory: bool) -> Target:
    """Import the target as uvicorn does. A fault in the app's own code keeps its traceback."""
    sys.path.insert(0, str(folder.resolve()))
    with reporting(starting=True):
        found = _import(text.strip())
        if factory:
            if not _takes_no_arguments(found):
                raise CommandError(f"{text} is not a function without arguments. Leave out --factory.", Exit.USAGE)
            found = found()
    if isinstance(found, ScheduleModule):
        app = found.app or FastAPI(lifespan=found)
        return Target(found, app, app)
    inner = found
    while not isinstance(inner, Starlette) and hasattr(inner, "app") and callable(inner):
        inner = inner.app
    if not isinstance(inner, Starlette):
        remedy = " If it makes one, add --factory." if _takes_no_arguments(found) else ""
        raise CommandError(f"{text} is not a FastAPI app or a ScheduleModule.{remedy}", Exit.USAGE)
    if (module := ScheduleModule.of(inner) or _referenced_module(inner)) is None:
        raise CommandError(
            f"Found no ScheduleModule on {text}. Name the module itself, as in main:scheduler.", Exit.USAGE
        )
    return Target(module, inner, found)


def _import(text: str) -> Any:
    name, _, attribute = text.partition(":")
    if not attribute or not all(name.split(".")) or "/" in name:
        raise CommandError(
            f"{text!r} does not name an app. Write package.module:attribute, as in main:app.", Exit.USAGE
        )
    try:
        return import_from_string(text)
    except (ImportFromStringError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not name.startswith(f"{error.name}."):
            raise
        raise CommandError(f"{str(error).removesuffix('.')}. Check the name, and --app-dir.", Exit.USAGE) from error


def _takes_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _referenced_module(app: Starlette) -> ScheduleModule | None:
    """The nearest module that the app's own lifespan or middleware refers to.

    Such a module is tied to the app only when the app starts, and most commands do not start it. So this function
    follows the variables that the app's code refers to.
    """
    given = (value for middleware in app.user_middleware for value in middleware.kwargs.values())
    waiting = deque[object]([*given, app.router.lifespan_context])
    seen = set()
    while waiting:
        item = waiting.popleft()
        if isinstance(item, ScheduleModule):
            return item
        if inspect.ismethod(item):
            waiting.append(item.__self__)
        elif isinstance(item, partial):
            waiting += [item.func, *item.args, *item.keywords.values()]
        elif inspect.isfunction(item) and item not in seen:
            seen.add(item)
            with suppress(ValueError):  # One of its closure's variables is not set yet.
                names = inspect.getclosurevars(item)
                waiting += [*names.nonlocals.values(), *names.globals.values()]
    return None

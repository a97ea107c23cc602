"""Naming an object in the parent so that a child can import its own."""

import inspect
import multiprocessing.spawn
import sys
from contextvars import ContextVar
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_MAIN = ("__main__", "__mp_main__")


class Reference(NamedTuple):
    """A module, and the attributes or dict keys that lead from it to an object."""

    module: str
    path: tuple[str, ...]
    script: dict[str, Any] | None = None
    """How to run the main script again under another name, if that is the module."""

    def load(self) -> Any:
        """Import the object."""
        if self.script and not hasattr(sys.modules["__main__"], "__file__"):
            multiprocessing.spawn.prepare(self.script)
        return _follow(import_module(self.module), self.path)


class References:
    """Finds objects by their qualified names, or else among the globals of every module."""

    def to(self, value: object) -> Reference | None:
        """A reference to `value`, if a child could import it."""
        if inspect.ismethod(value):
            owner = self.to(value.__self__) if isinstance(value.__self__, type) else None
            return owner and owner._replace(path=(*owner.path, value.__name__))
        module, path = getattr(value, "__module__", ""), tuple(getattr(value, "__qualname__", "").split("."))
        try:
            if _follow(sys.modules[module], path) is value:
                return _reference(module, path)
        except (AttributeError, KeyError):
            pass
        if found := self._holders.get(id(value)):
            return _reference(found[0], (found[1],))
        return self._within_global(value) if isinstance(value, ContextVar) else None

    def to_app(self, app: object) -> list[Reference]:
        """Every global that is the app, or is middleware around it. Some may have been set after their import."""
        found = []
        for module, name, value in self._globals:
            path: tuple[str, ...] = (name,)
            while name in ("app", "application") and value is not app and value is not None and len(path) < 10:
                value, path = inspect.getattr_static(value, "app", None), (*path, "app")
            if value is app and (reference := _reference(module, path)):
                found.append(reference)
        return found

    def _within_global(self, value: object) -> Reference | None:
        for module, name, holder in self._globals:
            members = vars(holder) if issubclass(type(holder), type) else holder if type(holder) is dict else {}
            for key, member in list(members.items()):
                if member is value and isinstance(key, str):
                    return _reference(module, (name, key))
        return None

    @cached_property
    def _globals(self) -> list[tuple[str, str, Any]]:
        """Modules are in the order that they finished importing, so an object's maker comes before its users."""
        modules = sorted(sys.modules.copy().items(), key=lambda each: each[0] in _MAIN)
        return [
            (module, name, value)
            for module, holder in modules
            if issubclass(type(holder), ModuleType)
            for name, value in object.__getattribute__(holder, "__dict__").copy().items()  # `vars` loads a lazy one.
        ]

    @cached_property
    def _holders(self) -> dict[int, tuple[str, str]]:
        return {id(value): (module, name) for module, name, value in reversed(self._globals)}


def _reference(module: str, path: tuple[str, ...]) -> Reference | None:
    if module not in _MAIN:
        return Reference(module, path)
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        # A package's `__main__` has no guard, as a rule, so it cannot be run again.
        importable = spec.name.rpartition(".")[2] != "__main__"
        return Reference("__main__", path, {"init_main_from_name": spec.name}) if importable else None
    file = Path(getattr(main, "__file__", ""))
    return Reference("__main__", path, {"init_main_from_path": str(file.absolute())}) if file.is_file() else None


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        value = value[step] if type(value) is dict else getattr(value, step)
    return value

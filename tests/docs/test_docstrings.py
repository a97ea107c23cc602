"""Every public class, function and method says what it is for. A conformance test says so by its name."""

import inspect
from functools import cached_property
from importlib import import_module
from pkgutil import walk_packages

import fastapi_cron

NOT_IMPORTABLE = {"fastapi_cron._processes.windows"}


def is_documented(owner, name):
    """Whether the member has a docstring, or overrides one that has."""
    versions = [vars(base)[name] for base in getattr(owner, "__mro__", [owner]) if name in vars(base)]
    return any(version.__doc__ for version in versions)


def undocumented(owner, module):
    for name, member in vars(owner).items():
        definition = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        is_code = inspect.isclass(definition) or inspect.isfunction(definition) or isinstance(member, cached_property)
        if name.startswith(("_", "test_")) or not is_code or definition.__module__ != module.__name__:
            continue
        if inspect.isclass(member):
            if not inspect.getdoc(member):
                yield name
            yield from (f"{name}.{each}" for each in undocumented(member, module))
        elif not is_documented(owner, name):
            yield name


def test_every_public_name_has_a_docstring():
    names = {found.name for found in walk_packages(fastapi_cron.__path__, "fastapi_cron.")} - NOT_IMPORTABLE
    modules = [import_module(name) for name in sorted(names)]
    missing = [f"{module.__name__}.{name}" for module in modules for name in undocumented(module, module)]
    assert not missing, "\n".join(missing)

"""The variables that configure the package: those in the environment, and those in the app's own `.env` file."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PREFIX = "FASTAPI_CRON_"


def read_variables() -> dict[str, str]:
    """The variables whose names start with `PREFIX`, in any case. The environment overrides the files.

    pydantic-settings reads an `env_file` without exporting it. So the files that the app's settings classes name are
    read here too. No other file is, because it may be meant for another program, such as Docker Compose.
    """
    found: dict[str, str] = {}
    if library := sys.modules.get("pydantic_settings"):
        from dotenv import dotenv_values  # pydantic-settings depends on it.

        for path, encoding in dict.fromkeys(_env_files(library.BaseSettings)):
            values = dotenv_values(path, encoding=encoding or "utf-8")
            found |= {name.upper(): value for name, value in values.items() if value}
    found |= os.environ
    return {name: value for name, value in found.items() if name.upper().startswith(PREFIX)}


def _env_files(settings: Any) -> Iterator[tuple[Path, str | None]]:
    """The path and encoding of each file that a settings class, or one of its subclasses, names."""
    named = settings.model_config.get("env_file") or ()
    for name in [named] if isinstance(named, str | os.PathLike) else named:
        if (path := Path(name).expanduser()).is_file():
            yield path, settings.model_config.get("env_file_encoding")
    for subclass in settings.__subclasses__():
        yield from _env_files(subclass)

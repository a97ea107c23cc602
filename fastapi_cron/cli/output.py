"""Text for terminals. Whatever comes from a store or a user is escaped here."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from fastapi_cron._util.text import printable


@dataclass(frozen=True)
class Output:
    """A command's output: `data` for --json, `text` for people, and the exit code."""

    data: object
    text: str
    code: int = 0


def lines(text: str) -> str:
    """Escape everything but line ends."""
    return "\n".join(map(printable, text.split("\n")))


def cell(value: object) -> str:
    """A value on one line."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S %Z}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return "-" if value is None else printable(str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns. Without rows, nothing."""
    body = [list(map(cell, row)) for row in rows]
    grid = [[heading.upper() for heading in headings], *body] if headings and body else body
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)


def fields(values: Mapping[str, object]) -> str:
    """A name and a value on each line, leaving out those that are empty."""
    return table((), ((name, value) for name, value in values.items() if value not in (None, {}, [])))


def paragraphs(*parts: str) -> str:
    """The parts that are not empty, with blank lines between."""
    return "\n\n".join(filter(None, parts))

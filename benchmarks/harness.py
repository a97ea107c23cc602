"""Runs each side of a comparison in fresh processes, in turn, and prints medians, spread and ratios.

A side is a module-level function, sync or async, that takes plain arguments and returns a dict of figures. It checks
for itself that every job really ran. A benchmark module lists its comparisons in a generator named `comparisons`.
"""

import asyncio
import inspect
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil
import uvloop

ROOT = Path(__file__).parent.parent
OURS = "fastapi_cron"


@dataclass
class Figure:
    """Something that sides measure. `target` is how many times better than the first peer ours should be."""

    name: str
    unit: str
    more_is_better: bool = False
    target: float | None = None


@dataclass
class Comparison:
    """The first side is ours, and the others are compared with it. A side may be a `partial`.

    A single `Figure` stands for one like it for each name that the sides return.
    """

    title: str
    figures: Sequence[Figure] | Figure
    sides: dict[str, Callable]
    settings: str = ""
    results: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    stolen: float = 0
    """The percentage of the CPU that a virtual machine's host kept back meanwhile."""

    def run(self, repeats: int) -> None:
        psutil.cpu_times_percent()
        for _ in range(repeats):
            for name, side in self.sides.items():
                self.results.setdefault(name, []).append(in_fresh_process(side))
        self.stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
        if isinstance(self.figures, Figure):
            self.figures = [replace(self.figures, name=each) for each in self.results[name][0]]

    def median(self, side: str, figure: Figure) -> float | None:
        values = [result[figure.name] for result in self.results[side] if figure.name in result]
        return statistics.median(values) if values else None

    def advantage(self, side: str, figure: Figure) -> float | None:
        """How many times better ours is than `side`."""
        ours, theirs = self.median(next(iter(self.sides)), figure), self.median(side, figure)
        if not ours or not theirs:
            return None
        return ours / theirs if figure.more_is_better else theirs / ours

    def report(self) -> str:
        lines = [f"\n{self.title}", *([f"  ({self.settings})"] if self.settings else [])]
        if self.stolen >= 1:
            lines.append(f"  The host took {self.stolen:g}% of the CPU, so these are noisy.")
        for figure in self.figures:
            lines.append(f"  {figure.name}, {figure.unit}")
            for index, (side, results) in enumerate(self.results.items()):
                if (median := self.median(side, figure)) is None:
                    continue
                values = [result[figure.name] for result in results]
                line = f"    {side:<38}{number(median):>10}  [{number(min(values))} - {number(max(values))}]"
                if index and (times := self.advantage(side, figure)):
                    line = f"{line:<76}ours {times:.2f}x"
                    if index == 1 and figure.target:
                        line += f", target {figure.target:g}x: {'met' if times >= figure.target else 'MISSED'}"
                lines.append(line)
        return "\n".join(lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(int(len(values) * percent / 100), len(values) - 1)]


async def until(check: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "the work was not all done"
        await asyncio.sleep(0.002)


def in_fresh_process(side: Callable) -> dict[str, float]:
    """Call a side in a new process, whose working folder is new and empty."""
    call = side if isinstance(side, partial) else partial(side)
    request = json.dumps([call.func.__module__, call.func.__name__, call.args, call.keywords])
    program = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from benchmarks.harness import serve; serve()"
    with tempfile.TemporaryDirectory(prefix="fastapi-cron-") as folder:
        done = subprocess.run([sys.executable, "-c", program, request], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{request} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def serve() -> None:
    module, name, args, kwargs = json.loads(sys.argv[1])
    side = getattr(import_module(module), name)
    figures = side(*args, **kwargs)
    if inspect.isawaitable(figures):
        figures = uvloop.new_event_loop().run_until_complete(figures)
    print(f"\n{json.dumps(figures)}", flush=True)
    os._exit(0)  # Some peers' workers cannot be stopped from within.

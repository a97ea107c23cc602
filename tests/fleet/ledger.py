"""What the nodes really did, written outside the store: a file of JSON lines for each."""

import asyncio
import json
import os
import threading
import time
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace


def true_time():
    """The host's clock, even in a node whose `time.time` is skewed."""
    return time.clock_gettime(time.CLOCK_REALTIME)


class Pen:
    """A node's end. Each line is with the kernel before `note` returns, so it survives `kill -9`."""

    def open(self, folder, node):
        self.folder, self.node, self._serial = folder, node, count(1)
        self._file = os.open(folder / f"{node}.ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

    def note(self, what, **details):
        line = json.dumps({"what": what, "node": self.node, "at": true_time(), **details})
        os.write(self._file, f"{line}\n".encode())

    @contextmanager
    def execution(self, ctx, **details):
        """Note the `start` of a job's body and its `end`, or that it was `interrupted`. Yields a name for it."""
        name, fire = f"{self.node}#{next(self._serial)}", ctx.scheduled_at.timestamp()
        details |= {"execution": name, "job": ctx.job, "run": ctx.run_id, "attempt": ctx.attempt, "fire": fire}
        self.note("start", **details)
        try:
            yield name
        except asyncio.CancelledError:
            self.note("interrupted", **details)
            raise
        self.note("end", **details)


pen = Pen()


class Ledger:
    """The test's end."""

    def __init__(self, folder):
        self._folder, self._offsets, self._entries, self._lock = folder, {}, {}, threading.Lock()

    def find(self, what, **details):
        """The entries of one kind that have these details, oldest first."""
        with self._lock:
            self._catch_up()
            found = [each for each in self._entries.get(what, ()) if details.items() <= vars(each).items()]
        return sorted(found, key=lambda each: each.at)

    def _catch_up(self):
        for path in self._folder.glob("*.ledger"):
            with path.open("rb") as file:
                file.seek(self._offsets.setdefault(path, 0))
                *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._offsets[path] += len(line) + 1
                entry = SimpleNamespace(**json.loads(line))
                self._entries.setdefault(entry.what, []).append(entry)


def most_at_once(spans):
    """The greatest number of `(start, end)` pairs that overlap."""
    return max((sum(start <= moment < end for start, end in spans) for moment, _ in spans), default=0)

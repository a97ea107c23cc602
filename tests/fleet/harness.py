"""Starting node processes, talking to them, and harming them."""

import json
import subprocess
import sys
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

from fastapi_cron import StoreError
from tests.fleet.ledger import Ledger
from tests.support import wait_until

PATIENCE = 60
ROOT = Path(__file__).parents[2]


class NodeExited(Exception):
    pass


class Node:
    def __init__(self, folder, name, **config):
        self.name, self.log = name, folder / f"{name}.log"
        config = json.dumps({"folder": str(folder), "name": name, **config})
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.fleet.node", config],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def call(self, command, *args, **kwargs):
        """Call a method of `Commands` in the node."""
        print(json.dumps([command, args, kwargs]), file=self.process.stdin, flush=True)
        return self.reply()

    def reply(self):
        """The next answer. The first says that the node is up."""
        if not (line := self.process.stdout.readline()):
            raise NodeExited(self.log.read_text()[-3000:])
        reply = json.loads(line)
        if "error" in reply:
            raise StoreError(reply["error"], reply["run_ids"])
        return reply["result"]

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()[-3000:]

    def kill(self):
        self.process.kill()
        self.process.wait()


class Fleet:
    """Nodes in a namespace of their own. On leaving, it kills them and checks that none met an error of its own."""

    def __init__(self, folder, store, app="tests.fleet.jobs", **options):
        self.folder, self.ledger, self.nodes = folder, Ledger(folder), {}
        self.options = {"namespace": uuid.uuid4().hex, **options}
        self._usual, self._serial = {"store": store, "app": app}, count(1)

    def launch(self, options=None, **config):
        """A node that is starting."""
        name = f"node{next(self._serial)}"
        self.nodes[name] = Node(self.folder, name, options=self.options | (options or {}), **self._usual | config)
        return self.nodes[name]

    def start(self, *configs):
        """A node for each dict of arguments to `launch`, once all are up."""
        nodes = [self.launch(**config) for config in configs]
        for node in nodes:
            node.reply()
        return nodes

    def wait_for(self, what, times=1, **details):
        """The ledger's matching entries, once there are so many."""
        return wait_until(lambda: len(found := self.ledger.find(what, **details)) >= times and found, PATIENCE)

    def open_gate(self, gate):
        """Let the runs that wait at `gate` finish."""
        (self.folder / gate).touch()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for node in self.nodes.values():
            node.kill()
            node.process.stdout.close()
            with suppress(BrokenPipeError):
                node.process.stdin.close()
        if failure:
            for node in self.nodes.values():
                print(f"--- {node.log}\n{node.log.read_text()[-1000:]}")
            return
        assert [each for each in self.ledger.find("scheduler:error") if each.error != "StoreError"] == []
        assert [node.log for node in self.nodes.values() if "exception was never" in node.log.read_text()] == []

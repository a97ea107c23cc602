"""Starting node processes, talking to them, and ending them."""

import multiprocessing
import re
import uuid
from itertools import count

from fastapi_cron import StoreError
from tests.fleet.ledger import Ledger
from tests.fleet.node import main
from tests.support import wait_until

PATIENCE = 60
# asyncpg leaves a future of its own unread if it is cancelled just as it connects. Any other one is a fault.
UNRETRIEVED = re.compile(r"exception was never retrieved\n(?!future: <Future .*unexpected connection_lost)")

# Forking from a server that has done the imports saves a second of CPU for every node.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        main.__module__,
        "asyncmy",
        "asyncpg",
        "pymongo",
        "sqlalchemy.dialects.mysql",
        "sqlalchemy.dialects.postgresql",
        "sqlalchemy.ext.asyncio",
    ]
)


class NodeExited(Exception):
    pass


class Node:
    def __init__(self, folder, name, **config):
        self.name, self.log = name, folder / f"{name}.log"
        self.log.touch()
        self.pipe, theirs = PROCESSES.Pipe()
        with theirs:
            self.process = self._spawn(theirs, folder, **config)

    def _spawn(self, pipe, folder, **config):
        process = PROCESSES.Process(target=main, args=(pipe, folder, self.name), kwargs=config)
        process.start()
        return process

    def call(self, command, *args, **kwargs):
        """Call a method of `Commands` in the node."""
        self.pipe.send((command, args, kwargs))
        return self.reply()

    def reply(self):
        """The next answer. The first says that the node is up, and the last that it has shut down."""
        assert self.pipe.poll(2 * PATIENCE), f"{self.name} does not answer"
        try:
            answer = self.pipe.recv()
        except EOFError:
            self.process.join()
            raise NodeExited(self.log.read_text()[-3000:]) from None
        if isinstance(answer, StoreError):
            raise answer
        return answer

    def stop(self):
        self.pipe.send(None)
        self.reply()
        self.process.join()

    def kill(self):
        self.process.kill()
        self.process.join()


class Fleet:
    """Nodes in a namespace of their own. On leaving, it kills them and checks that none met an error of its own."""

    def __init__(self, folder, store, app="tests.fleet.jobs", **options):
        self.folder, self.ledger, self.nodes = folder, Ledger(folder), {}
        self.options = {"namespace": uuid.uuid4().hex, **options}
        self._usual, self._serial = {"store": store, "app": app}, count(1)

    def launch(self, options=None, node_class=Node, **config):
        """A node that is starting."""
        name = f"node{next(self._serial)}"
        options = self.options | (options or {})
        self.nodes[name] = node_class(self.folder, name, options=options, **self._usual | config)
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
            node.pipe.close()
        if failure:
            for node in self.nodes.values():
                print(f"--- {node.log}\n{node.log.read_text()[-1000:]}")
            return
        errors = [each for each in self.ledger.find("scheduler:error") if each.error != "StoreError"]
        errors += [node.log for node in self.nodes.values() if UNRETRIEVED.search(node.log.read_text())]
        assert not errors, errors

"""Three nodes, and the things that are done to them."""

import os
import signal
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from random import Random

from tests.fleet.harness import PATIENCE, Node, NodeExited
from tests.fleet.ledger import true_time
from tests.fleet.proxy import Proxy
from tests.support import wait_until

LEASE = 2


@dataclass
class Host:
    """A place for one node at a time."""

    config: dict
    proxy: Proxy | None = None
    node: Node | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Chaos:
    """Each fault is a method that takes the dice, and returns once it has been undone."""

    def __init__(self, fleet, hosts, server):
        self.fleet, self.hosts, self.server = fleet, hosts, server
        self.version, self.inflicted = 1, Counter()
        for host, node in zip(hosts, fleet.start(*(host.config for host in hosts)), strict=True):
            host.node = node

    def play(self, faults, seed):
        """Inflict each fault once, two at a time. The seed decides their order, victims and lengths."""
        faults = Random(seed).sample(faults, len(faults))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda fault: getattr(self, fault)(Random(f"{seed} {fault}")), faults))
        self.inflicted.update(faults)

    def kill(self, dice):
        with self._victim(dice) as host:
            host.node.kill()
            self._replace(host)

    def freeze(self, dice):
        with self._victim(dice) as host:
            os.kill(host.node.process.pid, signal.SIGSTOP)
            time.sleep(LEASE + dice.uniform(1.2, 2))
            os.kill(host.node.process.pid, signal.SIGCONT)

    def block_loop(self, dice):
        with self._victim(dice) as host:
            host.node.call("block", 3 * LEASE)

    def drop_traffic(self, dice):
        with self._victim(dice) as host:
            host.proxy.drop()
            time.sleep(dice.uniform(LEASE + 1, 6))
            host.proxy.restore(forget=dice.random() < 0.5)

    def lose_replies(self, dice):
        with self._victim(dice) as host:
            host.proxy.reply_loss = dice.uniform(0.05, 0.3)
            time.sleep(1.5 * LEASE)
            host.proxy.reply_loss = 0

    def fail_calls(self, dice):
        """For a store that no proxy can front: replies are lost, and then every call raises."""
        with self._victim(dice) as host:
            host.node.call("lose_replies", dice.uniform(0.1, 0.5))
            time.sleep(LEASE)
            host.node.call("cut")
            time.sleep(LEASE + dice.uniform(0, 1.5))
            host.node.call("mend")

    def restart_store(self, dice):
        self.server.kill()
        time.sleep(dice.uniform(0, LEASE + 1))
        self.server.start()

    def lock_file(self, dice):
        with closing(sqlite3.connect(self.fleet.folder / "jobs.db", timeout=PATIENCE, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            time.sleep(dice.uniform(LEASE, 5))

    def fail_over(self, dice):
        self.server.failover()

    def deploy(self, dice):
        self.version += 1
        for host in dice.sample(self.hosts, len(self.hosts)):
            with host.lock:
                host.node.stop()
                host.config["version"] = self.version
                self._replace(host)

    @contextmanager
    def _victim(self, dice):
        """A host that no other fault is using, at a moment when it has a run to lose."""
        host = dice.choice(self.hosts)

        def busy():
            starts = self.fleet.ledger.find("start", node=host.node.name)
            return any(each.at + each.seconds > true_time() + 0.3 for each in starts[-20:])

        with host.lock:
            wait_until(busy, PATIENCE)
            yield host

    def _replace(self, host):
        """Start a node, again and again while the store is away, as a supervisor would."""

        def started():
            try:
                (host.node,) = self.fleet.start(host.config)
            except NodeExited as error:
                if "The store" not in str(error):
                    raise
                return False
            return True

        wait_until(started, PATIENCE)

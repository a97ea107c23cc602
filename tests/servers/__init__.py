"""Real servers that the tests start for themselves, on free loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import pytest

from tests.support import free_port, wait_until

SERVERS = ("redis", "postgresql", "mysql", "mongodb")
SHARED_STORES = ("sqlite", *SERVERS)
STORES = ("memory", *SHARED_STORES)


def missing(what):
    """Skip the test for want of a program. In CI, that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed: run `make servers`")


class Server(ABC):
    """A server with a folder of its own. It keeps its port and its data across `kill` and `start`."""

    user = None
    """Whom to run as when the tests run as root."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="fastapi-cron-"))
        self.process = None
        self.as_user = {"user": self.user} if self.user and os.geteuid() == 0 else {}
        if self.as_user:
            shutil.chown(self.folder, self.user)

    @abstractmethod
    def command(self):
        """The command line, after whatever must be done to the folder first."""

    @abstractmethod
    def url(self, port=None):
        """The store's URL; through another loopback port, if one is given."""

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def start(self):
        command, log = self.command(), self.folder / "server.log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=self.folder, start_new_session=True, **self.as_user
            )
        wait_until(lambda: self.process.poll() is not None or self.ready(), 90)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def new_server(kind):
    """A server that has not been started. Each kind's module has a class named `Main`."""
    return import_module(f"tests.servers.{kind}").Main()


@contextmanager
def shared_servers():
    """A function from a kind to its server, which is started at first use."""
    started = {}

    def server(kind):
        if kind not in started:
            started[kind] = new_server(kind).__enter__()
        return started[kind]

    try:
        yield server
    finally:
        for each in started.values():
            each.__exit__()

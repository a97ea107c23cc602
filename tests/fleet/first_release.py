"""Nodes that run the first release's own code, taken from the repository's history."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.fleet.harness import Node
from tests.serving import ROOT

COMMIT = "1568896"

BOOT = """
import os, sys
from dataclasses import replace
from multiprocessing.connection import Connection
from fastapi_cron.engine import pruner
from fastapi_cron.stores.base import Query
from tests.fleet.node import Commands, main

assert pruner.__file__.startswith(os.getcwd()), pruner.__file__
# So that no test has to wait, the pruner works every 300 ms, and takes it to be two minutes later than it is.
pruner.INTERVAL = 300
pruner.Query = lambda states, due_by, limit: Query(states, due_by=due_by + 120_000, limit=limit)
# It also keeps only one success of the schedule `trimmed`, instead of 100.
surplus = pruner.surplus
pruner.surplus = lambda job, *rest: replace(surplus(job, *rest), **{"spare": 1} if job == "trimmed" else {})

async def connect_again(self):
    # As the heartbeat and background children do.
    node = self._registry._node
    try:
        await (await node.store.connect(node.settings.namespace, create=False)).close()
    except Exception as error:
        return str(error)

Commands.connect_again = connect_again
pipe = Connection(int(sys.argv[1]))
folder, name, config = pipe.recv()
main(pipe, folder, name, **config)
"""


def extract(folder, *paths):
    """Put some of the release's files in a folder."""
    command = ["git", "-C", ROOT, "archive", COMMIT, *paths]
    archive = subprocess.run(command, capture_output=True, check=False) if shutil.which("git") else None
    if archive is None or archive.returncode:
        reason = f"this checkout lacks commit {COMMIT}, the first release: run `git fetch --unshallow`"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def check_out(folder):
    """Put the release in a folder, with today's node program and jobs."""
    extract(folder, "fastapi_cron", "tests")
    shutil.copytree(ROOT / "tests/fleet", folder / "tests/fleet", dirs_exist_ok=True)
    return folder


class _Process(subprocess.Popen):
    join = subprocess.Popen.wait


class OldNode(Node):
    """A node in an interpreter of its own, which imports the package from `release`."""

    def _spawn(self, pipe, folder, *, release, **config):
        self.pipe.send((folder, self.name, config))
        with self.log.open("a") as log:
            return _Process(
                [sys.executable, "-c", BOOT, str(pipe.fileno())],
                cwd=release,
                env={**os.environ, "PYTHONPATH": str(release)},
                pass_fds=[pipe.fileno()],
                stderr=log,
            )

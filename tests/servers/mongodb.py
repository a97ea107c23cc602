"""A standalone MongoDB: the `mongod` on PATH, or the one that `make servers` installs."""

import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from tests.servers import Server, missing

INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fastapi-cron" / "mongodb"


def mongod():
    if found := shutil.which("mongod"):
        return [found]
    program = INSTALLED / "bin" / "mongod"
    if not program.exists():
        missing("MongoDB")
    if platform.machine() == "x86_64":
        return [program]
    emulator = shutil.which("qemu-x86_64") or missing("qemu-user")
    return [emulator, "-cpu", "max", "-L", INSTALLED / "x86_64-conda-linux-gnu" / "sysroot", program]


class Main(Server):
    options = ()
    """More for the command line."""

    def command(self):
        return [
            *mongod(),
            *("--dbpath", self.folder, "--bind_ip", "127.0.0.1", "--port", str(self.port), "--nounixsocket"),
            *("--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false"),
            *self.options,
        ]

    def url(self, port=None):
        return f"mongodb://127.0.0.1:{port or self.port}/jobs"

    def ready(self):
        # The port opens some time before the server answers on it.
        if not super().ready():
            return False
        with suppress(PyMongoError), MongoClient(self.url(), directConnection=True, timeoutMS=2000) as client:
            return client.admin.command("ping")
        return False

"""A standalone MongoDB: the `mongod` on PATH, or the one that `make servers` installs."""

import asyncio
import shutil
from contextlib import suppress

from pymongo import MongoClient, pool_shared
from pymongo.errors import PyMongoError

from tests.servers import Server
from tests.servers.conda import installed


def mongod():
    return [found] if (found := shutil.which("mongod")) else installed("mongodb", "mongod")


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


async def _connect_or_close(*args, connect=pool_shared._async_create_connection):
    """If pymongo is cancelled while connecting, it leaves its socket to the collector, which fails some later test."""
    try:
        return await connect(*args)
    except asyncio.CancelledError as error:
        if sock := error.__traceback__.tb_next.tb_frame.f_locals.get("sock"):
            sock.close()
        raise


pool_shared._async_create_connection = _connect_or_close

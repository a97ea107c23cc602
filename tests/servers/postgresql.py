"""PostgreSQL, and PgBouncer in front of it."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.servers import Server, missing
from tests.servers.certificates import certificate
from tests.support import wait_until


def program(name):
    """Debian keeps these off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=":".join(map(str, [*folders, "/usr/sbin"]))) or shutil.which(name) or missing(name)


class Main(Server):
    """It does not sync: the operating system outlives `kill`, so no commit is lost."""

    user = "postgres"

    def settings(self):
        """Further settings, which override the usual ones."""
        return []

    def command(self):
        data = self.folder / "data"
        if not data.exists():
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            subprocess.run(
                [program("initdb"), *options, data], check=True, capture_output=True, cwd=self.folder, **self.as_user
            )
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=300"]
        settings.append("max_prepared_transactions=2")
        # Shared memory in files goes with the folder, even after a kill.
        settings.append("dynamic_shared_memory_type=mmap")
        settings += self.settings()
        return [program("postgres"), "-D", data, "-p", str(self.port), *(f"--{each}" for each in settings)]

    def url(self, port=None):
        return f"postgresql://postgres@127.0.0.1:{port or self.port}/postgres"

    def ready(self):
        probe = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres"]
        return super().ready() and subprocess.run(probe).returncode == 0

    def kill(self):
        """Each backend leads a process group of its own, and one that lingers keeps the server from starting."""
        backends = []
        if self.process:
            with suppress(psutil.NoSuchProcess):
                postmaster = psutil.Process(self.process.pid)
                postmaster.suspend()
                backends = postmaster.children()
        for backend in backends:
            with suppress(psutil.NoSuchProcess):
                backend.kill()
        super().kill()
        wait_until(lambda: all(map(_ended, backends)))


class WithTLS(Main):
    """It also has a Unix socket in its folder."""

    def settings(self):
        pem = certificate(self)
        return ["ssl=on", f"ssl_cert_file={pem}", f"ssl_key_file={pem}", f"unix_socket_directories={self.folder}"]


def _ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class PgBouncer(Server):
    """By default in transaction mode, handing each transaction to another server connection if it can."""

    user = "postgres"

    def __init__(self, server, **settings):
        super().__init__()
        self.server = server
        self.settings = {"auth_type": "any", "pool_mode": "transaction", "server_round_robin": 1, **settings}

    def command(self):
        settings = self.folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            + "".join(f"{name} = {value}\n" for name, value in self.settings.items())
        )
        return [program("pgbouncer"), settings]

    def url(self, port=None):
        return self.server.url(port or self.port)

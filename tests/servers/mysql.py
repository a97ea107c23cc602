"""MariaDB; or MySQL itself, if `MYSQL_FLAVOUR` is `mysql`."""

import os
import shutil
import subprocess
from contextlib import suppress

import pymysql

from tests.servers import Server, missing
from tests.servers.certificates import certificate
from tests.servers.conda import installed

# Each commit is written but not synced: the operating system outlives `kill`, so none is lost.
SETTINGS = ["--innodb-flush-log-at-trx-commit=2", "--innodb-log-file-size=32M", "--debug-no-sync"]
# The default from MariaDB 11.6 on. Releases that lack the variable ignore it.
SETTINGS.append("--loose-innodb-snapshot-isolation=ON")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(name)


class MariaDB(Server):
    user = "mysql"

    def command(self):
        data = self.folder / "data"
        options = ["--no-defaults", f"--datadir={data}", f"--tmpdir={self.folder}", *SETTINGS]
        if not data.exists():
            install = [program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal"]
            subprocess.run(
                [*install, "--skip-test-db"], check=True, capture_output=True, cwd=self.folder, **self.as_user
            )
            (data / "jobs").mkdir()
            if self.as_user:
                shutil.chown(data / "jobs", self.user)
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [program("mariadbd"), *options, *address, "--max-connections=300"]

    def url(self, port=None):
        return f"mysql://root@127.0.0.1:{port or self.port}/jobs"

    def ready(self):
        """It listens before it has finished starting, and greets only afterwards."""
        probe = [program("mariadb-admin"), "--no-defaults", f"--socket={self.folder}/socket", "--user=root", "ping"]
        return super().ready() and subprocess.run(probe, capture_output=True).returncode == 0


class WithTLS(MariaDB):
    def command(self):
        return [*super().command(), f"--ssl-cert={certificate(self)}", f"--ssl-key={certificate(self)}"]


class MySQL(Server):
    def command(self):
        data = self.folder / "data"
        command = [*installed("mysql", "mysqld"), "--no-defaults", f"--datadir={data}", f"--tmpdir={self.folder}"]
        command += ["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-flush-method=nosync"]
        # The emulator has no asynchronous I/O.
        command += ["--innodb-use-native-aio=0", "--performance-schema=0", "--innodb-log-writer-threads=0"]
        command += ["--user=root"] if os.geteuid() == 0 else []
        if not data.exists():
            (script := self.folder / "setup.sql").write_text("CREATE DATABASE jobs;\n")
            subprocess.run([*command, "--initialize-insecure", f"--init-file={script}"], check=True, cwd=self.folder)
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket", "--mysqlx=0"]
        return [*command, *address, "--max-connections=300"]

    url = MariaDB.url

    def ready(self):
        with suppress(pymysql.OperationalError), pymysql.connect(host="127.0.0.1", port=self.port, user="root"):
            return True
        return False


Main = {"mariadb": MariaDB, "mysql": MySQL}[os.environ.get("MYSQL_FLAVOUR", "mariadb")]

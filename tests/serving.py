"""Real uvicorn, in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support import free_port, wait_until

ROOT = Path(__file__).parent.parent


class Served:
    def __init__(self, process, port, log):
        self.process, self.url, self._log = process, f"http://127.0.0.1:{port}", log

    @property
    def log(self):
        return self._log.read_text()

    def request(self, method, path, **options):
        """Each request has its own connection, so that any worker may answer."""
        return httpx.request(method, self.url + path, timeout=60, trust_env=False, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def terminate(self):
        """Send SIGTERM, and return the exit code."""
        self.process.terminate()
        return self.process.wait(30)


@contextmanager
def launched(arguments, folder, ready, env=None, python=sys.executable):
    """Run Python in `folder` with `arguments(port)`, and wait until `ready(served)`."""
    port, log = free_port(), folder / "server.log"
    command, environment = [python, *arguments(port)], {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    served = Served(process, port, log)

    def started():
        assert process.poll() is None, served.log
        return ready(served)

    try:
        wait_until(started, 90)
        yield served
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def uvicorn(target, folder, *arguments, workers=1, env=None, python=sys.executable):
    """Serve `target` from `folder`, and wait until every worker has started."""
    command = ["-m", "uvicorn", target, "--no-access-log", *arguments]
    command += ["--workers", str(workers), "--timeout-worker-healthcheck", "60"] if workers > 1 else []

    def ready(served):
        return served.log.count("startup complete") >= workers and "Uvicorn running" in served.log

    return launched(lambda port: [*command, "--port", str(port)], folder, ready, env, python)

"""Starting a child as a new interpreter, and signalling everything that it has started."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_PROGRAM = """\
import sys
entry, descriptors, *sys.path[:] = sys.argv[1:]
from fastapi_cron._processes.entry import {0} as fastapi_cron
fastapi_cron(entry, descriptors)"""


class Process(NamedTuple):
    """A process that leads a group of its own. When it exits, the rest of the group is killed."""

    pid: int
    exited: "asyncio.Future[int | None]"
    """Its exit code, or minus its signal; `None` if it was killed because its fork server had died."""


def signal_group(pid: int, *, force: bool) -> None:
    """Send SIGTERM, or SIGKILL, to a process and its descendants. Windows has only the one way to end a process."""
    with suppress(OSError):  # They have all gone.
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)


def start_interpreter(role: str, entry: str, ends: Sequence[socket.socket]) -> "subprocess.Popen[bytes]":
    """Run a function of the `entry` module. It inherits no descriptor but `ends` and the output, and no Ctrl-C."""
    descriptors = [end.fileno() for end in ends]
    options: dict[str, Any]
    if sys.platform == "win32":
        for end in ends:
            end.set_inheritable(True)
        handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": descriptors})
        options = {"startupinfo": handles, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        options = {"pass_fds": descriptors, "start_new_session": True}
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    arguments = [entry, ",".join(map(str, descriptors)), *map(str, sys.path)]
    command = [sys.executable, *flags, "-c", _PROGRAM.format(role), *arguments]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)


def watch(process: "subprocess.Popen[bytes]", clean_up: Callable[[], object] | None = None) -> Process:
    """Reap a process from a thread, which works on every platform and with every event loop."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int | None] = loop.create_future()

    def wait() -> None:
        code = process.wait()
        if clean_up:
            clean_up()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(exited.set_result, code)

    threading.Thread(target=wait, name=f"fastapi_cron process {process.pid}", daemon=True).start()
    return Process(process.pid, exited)


class Spawner:
    """Starts each child afresh, where forking is unavailable or unsafe."""

    alive = True

    def __init__(self, entry: str) -> None:
        self._entry = entry

    async def launch(self, ends: Sequence[socket.socket]) -> Process:
        """Start a child, which calls the entry function with its copies of `ends`."""
        process = start_interpreter("be_child", self._entry, ends)
        try:
            return watch(process, _tether(process.pid))
        except BaseException:
            with process:
                process.kill()
            raise

    async def was_terminated(self) -> bool:
        """There is no server whose end could tell of a signal to the whole tree."""
        return False

    async def close(self) -> None:
        """There is nothing to release."""


def _tether(pid: int) -> Callable[[], object]:
    """Have a process and its descendants killed when the result is called, or when this process dies."""
    if sys.platform == "win32":
        from fastapi_cron._processes.windows import tether

        return tether(pid)
    # A thread of the child's own could not do it while C code holds the GIL.
    command = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(pid)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ).communicate

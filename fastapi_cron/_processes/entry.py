"""Where a new interpreter begins: as a child, or as the server that forks children."""

import gc
import os
import selectors
import signal
import socket
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import NoReturn

from fastapi_cron._processes.pipe import BlockingPipe
from fastapi_cron._processes.spawning import signal_group

_PR_SET_CHILD_SUBREAPER = 36


def be_child(entry: str, descriptors: str) -> None:
    """Call the function named by `entry` with the inherited sockets."""
    resolve_name(entry)(*(_adopt(int(each)) for each in descriptors.split(",")))


def be_fork_server(entry: str, descriptor: str) -> None:
    """Fork a child for each request. It imports this package, but none of the app, so children share nothing of it."""
    function = resolve_name(entry)
    gc.freeze()  # Or each child's collector would copy every page.
    if sys.platform == "linux":
        import ctypes

        # Grandchildren are then reaped here, which the first process of a container may never do.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with _adopt(int(descriptor)) as control:
        descriptors = _Server(control).serve()
    function(*map(_adopt, descriptors))


def _adopt(descriptor: int) -> socket.socket:
    end = socket.socket(fileno=descriptor)
    end.set_inheritable(False)
    return end


class _Server:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._pipe = BlockingPipe(control)
        self._parent = os.getppid()
        self._children: set[int] = set()

    def serve(self) -> list[int]:
        """Returns only in a child, with its descriptors. The server exits when its parent has gone."""
        alarm, bell = socket.socketpair()
        with alarm, bell, selectors.PollSelector() as selector:
            bell.setblocking(False)
            signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda *_: None)
            for end in (alarm, self._control):
                selector.register(end, selectors.EVENT_READ)
            while True:
                ready = [key.fileobj for key, _ in selector.select(1)]
                if os.getppid() != self._parent:  # A fork of the parent may be keeping the socket open.
                    self._exit()
                if alarm in ready:
                    alarm.recv(4096)
                    self._reap()
                if self._control in ready and self._fork(descriptors := self._request()):
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    signal.set_wakeup_fd(-1)
                    return descriptors

    def _request(self) -> list[int]:
        try:
            request, descriptors, *_ = socket.recv_fds(self._control, 1, 8)
        except ConnectionError:
            request = b""
        if not request:
            self._exit()
        return descriptors

    def _fork(self, descriptors: list[int]) -> bool:
        """Says whether this is now the child."""
        try:
            pid = os.fork()
        except OSError as error:
            self._pipe.send(("refused", error))
        else:
            with suppress(OSError):  # Both sides do it, so that neither depends on which runs first.
                os.setpgid(pid, pid)
            if not pid:
                return True
            self._children.add(pid)
            self._pipe.send(("forked", pid))
        for descriptor in descriptors:
            os.close(descriptor)
        return False

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = found
                if pid in self._children:
                    self._children.remove(pid)
                    signal_group(pid, force=True)
                    self._pipe.send(("exited", pid, os.waitstatus_to_exitcode(status)))

    def _exit(self) -> NoReturn:
        for pid in self._children:
            signal_group(pid, force=True)
        for pid in self._children:
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-pid, 0)
        os._exit(0)

"""The parent's side of the fork server."""

import asyncio
import signal
import socket
from collections import deque
from collections.abc import Sequence
from contextvars import Context

from fastapi_cron._processes.pipe import Message, Pipe
from fastapi_cron._processes.spawning import Process, signal_group, start_interpreter, watch

SWEEP = 0.5
"""Seconds within which a signal that is sent to a whole tree of processes has ended the server."""


class ForkServer:
    """A clean process that forks children, reports their exits, and kills their groups if this process dies."""

    def __init__(self, entry: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._control, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = watch(start_interpreter("be_fork_server", entry, [theirs]))
            except BaseException:
                self._control.close()
                raise
        self._control.setblocking(False)
        self._requests: deque[asyncio.Future[Process]] = deque()
        self._children: dict[int, Process] = {}
        self.alive = True
        self._task = self._loop.create_task(self._listen(), context=Context())

    async def launch(self, ends: Sequence[socket.socket]) -> Process:
        """Start a child, which calls the entry function with its copies of `ends`."""
        socket.send_fds(self._control, [b"+"], [end.fileno() for end in ends])
        request: asyncio.Future[Process] = self._loop.create_future()
        self._requests.append(request)
        return await request

    async def was_terminated(self) -> bool:
        """Whether SIGTERM has just ended the server. Only a supervisor sends it one, along with the whole tree."""
        exited = self._process.exited
        await asyncio.wait([exited], timeout=SWEEP)
        return exited.done() and exited.result() == -signal.SIGTERM

    async def close(self) -> None:
        """End the server. Call it once its children have exited."""
        if not self._process.exited.done():
            signal_group(self._process.pid, force=True)
        await asyncio.wait([self._task])

    async def _listen(self) -> None:
        try:
            with self._control:
                pipe = await Pipe.open(self._control.dup(), self._hear)
                try:
                    await asyncio.wait([pipe.ended])
                finally:
                    pipe.close()
        finally:
            self.alive = False
            # Nothing else would reap these children, or end them with this process.
            for child in self._children.values():
                signal_group(child.pid, force=True)
                child.exited.set_result(None)
            for request in self._requests:
                if not request.done():
                    request.set_exception(
                        ChildProcessError("The fork server has exited. The next run starts a new one.")
                    )
        await asyncio.wait([self._process.exited])

    def _hear(self, message: Message) -> None:
        match message:
            case "exited", pid, code:
                self._children.pop(pid).exited.set_result(code)
            case "forked", pid:
                self._children[pid] = Process(pid, self._loop.create_future())
                if not (request := self._requests.popleft()).done():
                    request.set_result(self._children[pid])
            case "refused", error:
                if not (request := self._requests.popleft()).done():
                    request.set_exception(error)

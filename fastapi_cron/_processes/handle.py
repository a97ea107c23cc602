"""The parent's handle on one child: asking it things, and stopping it in stages."""

import asyncio
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from fastapi_cron._processes.forking import ForkServer
from fastapi_cron._processes.pipe import Message, Pipe
from fastapi_cron._processes.spawning import Process, Spawner, signal_group

LAST_WORDS = 0.25
"""Seconds for an exited child's pipe to close. Only a descendant that has left its group can hold it longer."""


class Stages(NamedTuple):
    """Seconds from the message that asks a child to stop until each signal."""

    terminate: float
    kill: float


RETIRE = Stages(3, 4.5)
INTERRUPT = Stages(1.5, 3.5)
HURRY = Stages(0.5, 0.8)


class Child:
    """A child has three pipes: one that its event loop reads, one that a thread reads, and one that it sends on.

    The third is separate because the thread would otherwise be woken whenever the parent read a message.

    It sends `("answer", value)` once for each `ask`, and obeys `("quit", cause)`. Other messages go to `hear`.
    """

    pid: int
    _process: Process
    _to_loop: Pipe
    _to_thread: Pipe
    _back: Pipe

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.dismissed = False
        """Whether it has been asked to exit."""
        self.answers = 0
        self.answer: Any = None
        """The answer to the last `ask`, even if the caller has stopped waiting."""
        self.gone: asyncio.Future[str] = self._loop.create_future()
        """How it ended, in words, once it has been reaped and all that it sent has been heard."""
        self._asked: asyncio.Future[Any] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._launcher: ForkServer | Spawner | None = None

    def hear(self, message: Message) -> None:
        """Take a message that is not an answer."""

    async def launch(self, launcher: ForkServer | Spawner) -> None:
        """Start the process."""
        self._launcher = launcher
        with ExitStack() as theirs, ExitStack() as ours:
            pipes, ends = [], []
            for _ in range(3):
                near, far = socket.socketpair()
                ends.append(theirs.enter_context(far))
                pipes.append(await Pipe.open(near, self._receive))
                ours.callback(pipes[-1].close)
            self._process = await launcher.launch(ends)
            ours.pop_all()
        self.pid = self._process.pid
        self._to_loop, self._to_thread, self._back = pipes
        self._process.exited.add_done_callback(self._exited)
        self._back.ended.add_done_callback(lambda _: self.stop(RETIRE))

    @property
    def usable(self) -> bool:
        """Whether it may be asked for more."""
        return not (self.dismissed or self._back.closing or self._process.exited.done())

    @property
    def fate(self) -> str:
        """How it ended, in words that follow the name of a process. Read this only once it has gone."""
        code = self._process.exited.result()
        if code is None:
            return "was killed, as its fork server had died"
        if code >= 0:
            return f"exited with code {code}"
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        meaning = "the signal that the out-of-memory killer sends" if name == "SIGKILL" else signal.strsignal(-code)
        return f"was killed by {name} ({meaning})"

    @property
    def was_killed(self) -> bool:
        """Whether SIGKILL from outside ended it, or its fork server. Read this only once it has gone."""
        code = self._process.exited.result()
        return not self.dismissed and sys.platform != "win32" and code in (None, -signal.SIGKILL)

    async def was_swept(self) -> bool:
        """Whether it ended, or failed to start, because a supervisor such as systemd is terminating the whole tree."""
        if hasattr(self, "_process"):
            exited = self._process.exited
            if not exited.done() or exited.result() not in (None, -signal.SIGTERM):
                return False
        return self._launcher is not None and await self._launcher.was_terminated()

    def tell(self, message: Message) -> None:
        """Send a message to its event loop."""
        self._to_loop.send(message)

    def ask(self, message: Message, *, thread: bool = False) -> "asyncio.Future[Any]":
        """Its answer to a message; or `ChildProcessError` if it exits first. Ask one thing at a time."""
        self.answer = None
        self._asked = self._loop.create_future()
        if self.gone.done():
            self._fail()
        (self._to_thread if thread else self._to_loop).send(message)
        return self._asked

    def stop(self, stages: Stages, cause: BaseException | None = None) -> None:
        """Ask it to exit, and signal its group if it does not. A second call can only bring the signals forward."""
        if self._process.exited.done():
            return
        if self.usable:
            self.dismissed = True
            for pipe in (self._to_loop, self._to_thread):
                pipe.send(("quit", cause))
        for delay, force in ((stages.terminate, False), (stages.kill, True)):
            self._timers.append(self._loop.call_later(delay, partial(signal_group, self.pid, force=force)))

    def _receive(self, message: Message) -> None:
        if message[0] != "answer":
            self.hear(message)
            return
        self.answer = message[1]
        self.answers += 1
        if self._asked and not self._asked.done():
            self._asked.set_result(self.answer)

    def _exited(self, _: object) -> None:
        for timer in self._timers:
            timer.cancel()
        self._to_loop.close()
        self._to_thread.close()
        self._timers = [self._loop.call_later(LAST_WORDS, self._back.close)]
        self._back.ended.add_done_callback(self._conclude)

    def _conclude(self, _: object) -> None:
        self._timers.pop().cancel()
        self.gone.set_result(f"The background process {self.pid} {self.fate}.")
        self._fail()

    def _fail(self) -> None:
        if self._asked and not self._asked.done():
            self._asked.set_exception(ChildProcessError(self.gone.result()))

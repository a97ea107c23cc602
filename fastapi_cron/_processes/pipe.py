"""Messages over a socket: pickled tuples, each after its length. Both ends belong to the same program."""

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from struct import Struct
from typing import Any, Self, cast

Message = tuple[Any, ...]

BURST = 16
"""How many messages are handled before the loop gets a turn."""
_LENGTH = Struct("!Q")


def frame(message: Message) -> bytes:
    """A message as it travels."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def _take(buffer: bytearray) -> Message | None:
    """Remove the first message from `buffer`, if all of it has arrived."""
    if len(buffer) < _LENGTH.size or len(buffer) < (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
        return None
    data = buffer[_LENGTH.size : end]
    del buffer[:end]
    message: Message = pickle.loads(data)
    return message


class Pipe(asyncio.Protocol):
    """An end that lives on an event loop, and never blocks it."""

    _transport: asyncio.Transport

    def __init__(self, hear: Callable[[Message], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        """Done once the pipe has closed and every message has been heard."""
        self._hear = hear
        self._buffer = bytearray()
        self._paused = self._lost = False

    @classmethod
    async def open(cls, end: socket.socket, hear: Callable[[Message], None]) -> Self:
        """Take over a connected socket."""
        return (await asyncio.get_running_loop().create_connection(lambda: cls(hear), sock=end))[1]

    @property
    def closing(self) -> bool:
        """Whether nothing more can be sent."""
        return self._transport.is_closing()

    def send(self, message: Message) -> None:
        """Send a message, or keep it until the other end reads. It is dropped if the pipe has closed."""
        if not self._transport.is_closing():
            self._transport.write(frame(message))

    def close(self) -> None:
        """Close at once, whatever is unsent."""
        if not self._lost:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if not self._paused:
            self._deliver()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = True
        if not self._paused:
            self._deliver()

    def _deliver(self) -> None:
        for _ in range(BURST):
            if not self._buffer or (message := _take(self._buffer)) is None:
                break
            self._hear(message)
        else:
            # While reading is paused the socket fills up, and that holds the sender back.
            if not self._paused and not self.closing:
                self._transport.pause_reading()
            self._paused = True
            self._loop.call_soon(self._deliver)
            return
        if self._lost:
            self.ended.set_result(None)
        elif self._paused and not self.closing:
            self._transport.resume_reading()
        self._paused = False


class BlockingPipe:
    """An end that any thread may send on, and that one thread reads."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        self._end = end
        self._lock = threading.RLock()
        self._unsent: list[bytes] = []
        self._buffer = bytearray()

    def send(self, message: Message) -> None:
        """Send a message, waiting while the other end is behind. It is dropped if the pipe has closed."""
        data, unsent = frame(message), self._unsent
        with self._lock:
            unsent.append(data)
            if len(unsent) > 1:  # A signal handler or a finalizer is logging, in the middle of this thread's send.
                return
            try:
                while unsent:
                    self._end.sendall(unsent[0])
                    del unsent[0]
            except OSError:
                pass
            finally:
                unsent.clear()

    def disown(self) -> None:
        """In a fork of the process that owns the pipe: send nothing more, and do not keep it open."""
        self._lock = threading.RLock()
        self._end.close()

    def __iter__(self) -> Iterator[Message]:
        """Messages, until the pipe closes."""
        while True:
            if self._buffer and (message := _take(self._buffer)):
                yield message
                continue
            try:
                data = self._end.recv(65536)
            except OSError:
                return
            if not data:
                return
            self._buffer += data

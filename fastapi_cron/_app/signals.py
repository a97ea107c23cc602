"""Learning that the server has been told to stop.

A server ends the lifespan only when its last request has ended. An open stream can put that off until the process is
killed, so a node listens for the server's signals itself.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class _Chained:
    """A signal handler that calls `notify`, and then the server's own handler."""

    def __init__(self, handler: Callable[[int, FrameType | None], object], notify: Callable[[int], None]) -> None:
        self.handler = handler
        self._notify = notify

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._notify(number)
        self.handler(number, frame)

    def __getattr__(self, name: str) -> Any:
        """Some libraries find the server through its handler's `__self__`, which therefore stays visible."""
        return getattr(self.handler, name)


@contextmanager
def on_stop_signal(notify: Callable[[int], None]) -> Iterator[None]:
    """Call `notify` with the signal's number, from the handler, when the server gets SIGTERM or Ctrl-C.

    A server is recognised by its having a handler for SIGTERM. Without one, or off the main thread, nothing is done.
    """
    chained: dict[int, _Chained] = {}
    if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGTERM)):
        for number in (signal.SIGTERM, signal.SIGINT):
            if callable(handler := signal.getsignal(number)) and handler is not signal.default_int_handler:
                chained[number] = _Chained(handler, notify)
                signal.signal(number, chained[number])
    try:
        yield
    finally:
        for each, ours in chained.items():
            if signal.getsignal(each) is ours:
                signal.signal(each, chained[each].handler)

"""A loopback TCP proxy that fails as networks do."""

import random
import socket
import threading
from contextlib import suppress


class Proxy:
    """Forwards its `port` to the loopback port of a server that the test started."""

    def __init__(self, target, seed=0):
        self.lost_replies = 0
        self.reply_loss = 0
        """The share of replies that never arrive: the connection breaks after the server has acted."""
        self._target, self._random = target, random.Random(seed)
        self._flowing, self._sockets, self._forgotten = threading.Event(), [], set()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def drop(self):
        """Pass nothing either way, and reset nothing."""
        self._flowing.clear()

    def restore(self, *, forget=False):
        """What was sent meanwhile arrives late, as TCP sends it again.

        With `forget`, as when a firewall has lost its state, the old connections stay silent for ever instead.
        """
        if forget:
            self._forgotten.update(self._sockets)
        self._flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._flowing.set()
        _hang_up(self._listener)
        self._acceptor.join()
        _hang_up(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket()
                self._sockets += client, server
                if server.connect_ex(("127.0.0.1", self._target)):
                    _hang_up(client, server)
                    continue
                for source, sink in (client, server), (server, client):
                    threading.Thread(target=self._pump, args=(source, sink, sink is client), daemon=True).start()

    def _pump(self, source, sink, replies):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and self._passes(source):
                if replies and self._random.random() < self.reply_loss:
                    self.lost_replies += 1
                    break
                sink.sendall(data)
        if self._passes(source):
            _hang_up(source, sink)

    def _passes(self, source):
        self._flowing.wait()
        return source not in self._forgotten


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()

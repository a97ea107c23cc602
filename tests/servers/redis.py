"""Redis: one server, a Sentinel group and a Cluster."""

import shutil
from contextlib import ExitStack, suppress

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from tests.servers import Server, missing
from tests.support import free_port, wait_until

SERVICE = "jobs"


class Main(Server):
    """It loses nothing when killed. `settings` are further lines of its configuration."""

    def __init__(self, *settings):
        self.program = shutil.which("redis-server") or missing("redis-server")
        super().__init__()
        # The log is written before each reply. Syncing it too would only matter if the machine went down.
        self.settings = ["appendonly yes", "appendfsync no", 'save ""', *settings]

    def command(self):
        # Written once, as Sentinel keeps its state there.
        if not (file := self.folder / "redis.conf").exists():
            file.write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", *self.settings, ""]))
        return [self.program, str(file)]

    def take_tls(self, pem):
        """Before the start, add a `tls_port`, which presents the certificate in this file."""
        self.tls_port = free_port()
        self.settings += f"tls-port {self.tls_port}", f"tls-cert-file {pem}", f"tls-key-file {pem}"
        self.settings.append("tls-auth-clients no")

    def url(self, port=None):
        return f"redis://127.0.0.1:{port or self.port}/0"

    def ask(self, *command):
        """The reply to one command, as RESP2 gives it."""
        connection = redis.Connection("127.0.0.1", self.port, protocol=2, decode_responses=True, socket_timeout=20)
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def ready(self):
        with suppress(redis.ConnectionError):  # Which it also is while the log is being loaded.
            return self.ask("PING")
        return False


def resending_client(proxy, **options):
    """An async client that sends a command again when the proxy loses its reply, which happens once."""

    class Mend(NoBackoff):
        def compute(self, failures):
            proxy.reply_loss = 0
            return 0

    retries = {"retry": Retry(Mend(), 3), "retry_on_error": [redis.ConnectionError]}
    return redis.asyncio.Redis(host="127.0.0.1", port=proxy.port, **retries, **options)


class Watcher(Main):
    """A sentinel. With the file of a certificate as `tls`, it also takes TLS, and watches the master's `tls_port`."""

    def __init__(self, master, tls=None):
        super().__init__()
        self.settings = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {master.tls_port if tls else master.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} 3000",
            f"sentinel failover-timeout {SERVICE} 3000",
        ]
        if tls:
            self.take_tls(tls)
            self.settings += "tls-replication yes", f"tls-ca-cert-file {tls}"

    def command(self):
        return [*super().command(), "--sentinel"]


class _Group:
    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack.enter_context)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()


def sentinel_client(port, **options):
    """An async client of the master that the sentinel on `port` names. Any process may call this."""
    return redis.asyncio.Sentinel([("127.0.0.1", int(port))]).master_for(SERVICE, redis_class=_Master, **options)


class _Master(redis.asyncio.Redis):
    async def aclose(self, *args):
        """Close the connection to the sentinel too."""
        await super().aclose(*args)
        await self.connection_pool.sentinel_manager.sentinels[0].aclose()


class Sentinel(_Group):
    """A master, a replica and a sentinel. Another process gets a client from `sentinel_client(group.port)`."""

    def _start(self, enter):
        self.master = enter(Main("repl-diskless-sync-delay 0"))
        self.replica = enter(Main("repl-diskless-sync-delay 0", f"replicaof 127.0.0.1 {self.master.port}"))
        self._wait_for_replica()
        self.watcher = enter(Watcher(self.master))
        self.port = self.watcher.port

    def url(self):
        return f"redis+sentinel://127.0.0.1:{self.port}/{SERVICE}"

    def client(self, **options):
        """An async client, for the caller to close."""
        return sentinel_client(self.port, **options)

    def failover(self):
        """Kill the master, wait until the replica is promoted, and bring the old master back as its replica.

        Replication is asynchronous, so writes are held until the replica has them all. This blocks for seconds.
        """
        old, new = self.master, self.replica
        self._wait_for_replica()
        wait_until(lambda: "ok" in str(self.watcher.ask("SENTINEL", "REPLICAS", SERVICE)).split("'"), 60)
        old.ask("CLIENT", "PAUSE", 60_000, "WRITE")
        offset = old.ask("ROLE")[1]
        wait_until(lambda: new.ask("ROLE")[4] >= offset)
        old.kill()
        wait_until(lambda: self.watcher.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1] == str(new.port), 60)
        with (old.folder / "redis.conf").open("a") as file:
            file.write(f"replicaof 127.0.0.1 {new.port}\n")
        old.start()
        self.master, self.replica = new, old

    def _wait_for_replica(self):
        wait_until(lambda: "state=online" in self.master.ask("INFO", "replication"))
        wait_until(lambda: self.replica.ask("ROLE")[3] == "connected")


class Cluster(_Group):
    """Two masters, with half of the slots each."""

    def _start(self, enter):
        buses = free_port(), free_port()
        self.nodes = first, second = [enter(Main("cluster-enabled yes", f"cluster-port {bus}")) for bus in buses]
        for epoch, (node, slots) in enumerate([(first, (0, 8191)), (second, (8192, 16383))], 1):
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            node.ask("CLUSTER", "ADDSLOTSRANGE", *slots)
        first.ask("CLUSTER", "MEET", "127.0.0.1", second.port, buses[1])
        wait_until(lambda: all("cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in self.nodes))

    def url(self):
        return "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    def move(self, slot, source, target):
        """Begin to move a slot. The result is a function that finishes the move."""
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.ask("CLUSTER", "MYID"))
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.ask("CLUSTER", "MYID"))

        def finish():
            keys = source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1000)
            source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            for node in target, source:
                node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.ask("CLUSTER", "MYID"))

        return finish

    def client(self, **options):
        """An async client, for the caller to close."""
        return redis.asyncio.RedisCluster("127.0.0.1", self.nodes[0].port, **options)

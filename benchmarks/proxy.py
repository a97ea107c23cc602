"""A proxy that puts a loopback server some milliseconds away. It runs in a process of its own."""

import asyncio
import sys
import time
from contextlib import suppress

import uvloop


async def relay(reader, writer, delay):
    """Pass data on after `delay`. Later data does not wait for earlier data's delay, as on a real network."""
    queue = asyncio.Queue()

    async def deliver():
        while item := await queue.get():
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivering = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await reader.read(1 << 20):
            queue.put_nowait((time.monotonic() + delay, data))
    queue.put_nowait(None)
    await delivering


async def serve(port, delay):
    async def connect(reader, writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, server_writer, delay), relay(server_reader, writer, delay))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def main():
    """The arguments are the server's port and the seconds in each direction. It prints its own port."""
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2])))

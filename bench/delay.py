"""A relay on loopback that makes a server seem far away. The TCP handshake is not delayed, only what follows it."""

import asyncio
import copy
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from greenpool.lab.servers.postgres import PostgresServer


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, data = await on_the_way.get()
            await asyncio.sleep(due - loop.time())
            if not data:
                return
            writer.write(data)

    delivery = asyncio.create_task(deliver())
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                on_the_way.put_nowait((loop.time() + delay, data))
        on_the_way.put_nowait((loop.time() + delay, b""))
        await delivery
    finally:
        writer.close()


@contextmanager
def far_away(server: PostgresServer, round_trip: float) -> Iterator[PostgresServer]:
    """The same server under another port, where an answer takes `round_trip` seconds longer."""
    port: Future[int] = Future()
    stop: Future[None] = Future()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            answers, requests = await asyncio.open_connection(server.host, server.port)
            await asyncio.gather(_carry(reader, requests, round_trip / 2), _carry(answers, writer, round_trip / 2))
        writer.close()

    async def serve() -> None:
        listener = await asyncio.start_server(relay, server.host, 0)
        port.set_result(listener.sockets[0].getsockname()[1])
        await asyncio.wrap_future(stop)
        listener.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    try:
        distant = copy.copy(server)
        distant.port = port.result(30)
        yield distant
    finally:
        stop.set_result(None)
        thread.join(30)
